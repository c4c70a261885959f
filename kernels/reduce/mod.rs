//! The one kernel behind `reduce` and `dense`.
//!
//! A group of units shares a few neighbouring outputs, its *items*. Each member takes every so-manieth *step* of the
//! reduction, which is one vector of the input, or one for each item. A launch writes the outputs, or one partial state
//! for each chunk of steps.

mod accumulators;

use cubecl::{prelude::*, std::FastDivmod};

use self::accumulators::Accumulators;
use super::collective::*;
use super::expr::{finish, operate};
use super::io::*;
use super::launch::*;
use super::numeric::*;

/// The offsets of [`Work::kept`]. [`Work::steps`] has the first two.
pub const A: usize = 0;
pub const B: usize = 1;
pub const OUT: usize = 2;
pub const BIAS: usize = 3;

/// What the inputs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// `a` holds the values, once they are cast to this.
    Values(Format),
    /// The values are `a op b`.
    Combined(BinaryOp),
    /// `a` holds partial states, and `b` their extras if the rule has them.
    Partials,
}

impl Stage {
    /// What the elements of an input in `format` are read as.
    fn cast(self, format: Format) -> Format {
        if let Self::Values(to) = self { to } else { format }
    }

    fn operator(self) -> Option<BinaryOp> {
        if let Self::Combined(op) = self { Some(op) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub reducer: Reducer,
    pub stage: Stage,
    pub group: ReductionGroup,
    /// Elements of `a` in a step, over all its vectors. Element `j` belongs to item `j % items`.
    pub width: usize,
    pub items: usize,
    /// Each item has a vector of `a` to itself, and they all meet one vector of `b`.
    pub stacked: bool,
    /// Steps that a unit loads at once.
    pub unroll: usize,
    /// Rows of `b` that meet each vector of `a`.
    pub batch: usize,
}

impl Config {
    /// Vectors of `a` in a step.
    pub fn stack(&self) -> usize {
        if self.stacked { self.items } else { 1 }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Source {
    pub reader: Reader,
    /// Between the elements of a vector, between items, and between the rows of a batch.
    pub step: usize,
    pub item: usize,
    pub row: usize,
    #[cube(comptime)]
    pub format: Format,
}

/// An axis that is walked in groups of `size`. If they do not divide it, the last overlaps the one before.
#[derive(CubeType, CubeLaunch)]
pub struct Grouped {
    pub last_start: ComptimeOption<usize>,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Grouped {
    /// How far group `index` is moved back, which is how many of its first elements are repeats.
    fn overlap(&self, index: usize) -> usize {
        #[comptime]
        match &self.last_start {
            ComptimeOption::Some(last) => max(index * comptime!(self.size), *last) - *last,
            ComptimeOption::None => 0usize.runtime(),
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Work {
    /// Over groups of items, which are its innermost axis.
    pub kept: OffsetCalculator,
    pub groups: usize,
    pub items: Grouped,
    /// Over steps.
    pub steps: OffsetCalculator,
    pub step_count: usize,
    pub vectors: Grouped,
    pub batch: Grouped,
    /// Cubes are numbered by batch, then by groups, then by chunk.
    pub batches: FastDivmod<usize>,
    pub cubes: FastDivmod<usize>,
    pub chunks: usize,
    pub chunk: usize,
}

/// What turns a finished state into an output.
#[derive(CubeType, CubeLaunch)]
pub struct Epilogue {
    pub divisor: ComptimeOption<Number>,
    pub bias: ComptimeOption<Source>,
    #[cube(comptime)]
    pub activation: Option<Activation>,
}

#[derive(CubeType, CubeLaunch)]
pub struct Target {
    pub values: Writer,
    /// For the extras of partial states.
    pub extras: ComptimeOption<Writer>,
    /// Between items, between the rows of a batch, and between chunks.
    pub item: usize,
    pub row: usize,
    pub chunk: usize,
    /// Absent for partial states.
    pub epilogue: ComptimeOption<Epilogue>,
    #[cube(comptime)]
    pub format: Format,
    /// The items are consecutive and aligned.
    #[cube(comptime)]
    pub whole_vectors: bool,
}

#[cube]
impl Epilogue {
    /// `item` counts from the one whose bias is at `bias_at`, and wraps below it.
    fn apply(&self, state: (Bits, Bits), bias_at: usize, item: usize, #[comptime] reducer: Reducer) -> Bits {
        let mut value = #[comptime]
        match &self.divisor {
            ComptimeOption::Some(divisor) => mean(state.0, state.1, divisor.get(), reducer),
            ComptimeOption::None => lower(state.0, state.1, reducer),
        };
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let element = bias.reader.read(bias_at + item * bias.item);
            value = math::add(value, decode(&element, 0usize, comptime!(bias.format)), reducer.dtype);
        }
        finish(value, comptime!(self.activation), reducer.dtype)
    }
}

/// A step whose loads are on their way.
#[derive(CubeType)]
struct Step {
    wanted: bool,
    /// Its first element's position, and how many of its elements the step before has counted.
    position: usize,
    overlap: usize,
    a: Sequence<Array<u32>>,
    b: Sequence<Array<u32>>,
}

#[cube]
impl Step {
    fn combine_into(&self, accumulators: &mut Accumulators, a: &Source, b: &Source, #[comptime] config: Config) {
        let reducer = config.reducer;
        #[unroll]
        for j in 0..config.width {
            let within = comptime!(j / config.stack());
            let format = comptime!(a.format);
            let first =
                decode_as(&self.a[comptime!(j % config.stack())], within, format, comptime!(config.stage.cast(format)));
            #[unroll]
            for row in 0..config.batch {
                let position = (self.position + j / config.items) as u32;
                let (value, extra) = match config.stage {
                    Stage::Values(_) => lift(first, position, reducer),
                    Stage::Combined(_) => {
                        let op = comptime!(config.stage.operator().unwrap());
                        let second = decode(&self.b[row], within, comptime!(b.format));
                        lift(operate(second, first, op, reducer.dtype), position, reducer)
                    }
                    Stage::Partials => (
                        first,
                        if comptime!(reducer.has_extras()) { decode(&self.b[row], j, format) } else { bits(0u64) },
                    ),
                };
                let (counts, nothing) = (within >= self.overlap, identity(reducer));
                let i = comptime!(row * config.items + j % config.items);
                accumulators.add(i, select(counts, value, nothing.0), select(counts, extra, nothing.1));
            }
        }
    }
}

/// One unit's share of a chunk: every so-manieth step from `first` to `end`, from these `origins` in `a` and `b`.
#[cube]
fn accumulate(
    a: &Source,
    b: &Source,
    work: &Work,
    origins: (usize, usize),
    first: usize,
    end: usize,
    #[comptime] config: Config,
) -> Accumulators {
    let count = comptime!(config.batch * config.items);
    let has_b = comptime!(
        matches!(config.stage, Stage::Combined(_)) || (config.stage == Stage::Partials && config.reducer.has_extras())
    );
    let width = comptime!(config.width / config.stack());
    let mut accumulators = Accumulators::new(count, config.reducer);
    for base in range_stepped(first, end, comptime!(config.group.size * config.unroll).runtime()) {
        let mut steps = Sequence::<Step>::new();
        #[unroll]
        for i in 0..config.unroll {
            let index = base + comptime!(i * config.group.size);
            let at = work.steps.coordinates(min(index, end - 1));
            let overlap = work.vectors.overlap(at[0usize]);
            let mut vectors = Sequence::<Array<u32>>::new();
            #[unroll]
            for item in 0..comptime!(config.stack()) {
                let index = origins.0 + work.steps.offset(&at, A) - overlap * a.step + item * a.item;
                vectors.push(a.reader.read_vector(index, a.step, width));
            }
            let mut rows = Sequence::<Array<u32>>::new();
            if has_b {
                #[unroll]
                for row in 0..config.batch {
                    let index = origins.1 + work.steps.offset(&at, B) - overlap * b.step + row * b.row;
                    rows.push(b.reader.read_vector(index, b.step, width));
                }
            }
            let position = index * comptime!(config.width / config.items) - overlap;
            steps.push(Step { wanted: index < end, position, overlap, a: vectors, b: rows });
        }
        // Summing each round apart shortens the chain of roundings.
        let mut round = Accumulators::new(count, config.reducer);
        #[unroll]
        for i in 0..config.unroll {
            let step = &steps[i];
            if step.wanted {
                step.combine_into(&mut round, a, b, config);
            }
        }
        #[unroll]
        for i in 0..count {
            accumulators.add(i, round.values[i], round.extras[i]);
        }
    }
    accumulators
}

#[cube]
impl Target {
    /// Writes one row of a batch, but for its first `overlap` items.
    fn write(
        &mut self,
        accumulators: &Accumulators,
        at: (usize, usize),
        overlap: usize,
        #[comptime] row: usize,
        #[comptime] config: Config,
    ) {
        let format = comptime!(self.format);
        let size = format.dtype.size();
        let mut values = Sequence::<Bits>::new();
        let mut vector = Array::new(comptime!(words(config.items, size)));
        #[unroll]
        for j in 0..config.items {
            let i = comptime!(row * config.items + j);
            #[comptime]
            match &self.epilogue {
                ComptimeOption::Some(epilogue) => {
                    if comptime!(config.reducer.has_positions()) {
                        insert(&mut vector, j, &element(u32::cast_from(accumulators.extras[i]), 0u32, size), size);
                    } else {
                        let state = (accumulators.values[i], accumulators.extras[i]);
                        values.push(epilogue.apply(state, at.1, j - overlap, config.reducer));
                    }
                }
                ComptimeOption::None => values.push(accumulators.values[i]),
            }
        }
        if values.len().comptime() > 0 {
            copy_words(&encode(&values, format), &mut vector, comptime!(words(config.items, size)));
        }
        if comptime!(self.whole_vectors) {
            self.values.write_vector(at.0, &vector, config.items);
        } else {
            #[unroll]
            for j in 0..config.items {
                if j >= overlap {
                    let index = at.0 + j * self.item;
                    self.values.write(index, &extract(&vector, j, size));
                    #[comptime]
                    if let ComptimeOption::Some(extras) = &mut self.extras {
                        let mut extra = Sequence::<Bits>::new();
                        extra.push(accumulators.extras[comptime!(row * config.items + j)]);
                        extras.write(index, &encode(&extra, format));
                    }
                }
            }
        }
    }
}

/// Reduces one chunk of steps for each of a cube's groups.
#[derive(CubeType, CubeLaunch)]
pub struct Reduce {
    pub a: Source,
    pub b: Source,
    pub target: Target,
    pub work: Work,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Reduce {
    fn run(&mut self) {
        let (a, b, target, work) = (&self.a, &self.b, &mut self.target, &self.work);
        let config = comptime!(self.config);
        compute_in(config.reducer.dtype);
        let shape = config.group;
        let (rest, batch) = work.batches.div_mod(CUBE_POS);
        let (chunk, cube) = work.cubes.div_mod(rest);
        if chunk >= work.chunks {
            terminate!();
        }
        let unit = UNIT_POS as usize;
        let member = unit / shape.stride % shape.size;
        let group =
            cube * (shape.units / shape.size) + unit / (shape.stride * shape.size) * shape.stride + unit % shape.stride;
        let at = work.kept.coordinates(min(group, work.groups - 1));
        let repeated_rows = work.batch.overlap(batch);
        let first_row = batch * config.batch - repeated_rows;

        let (back, first) = (work.items.overlap(at[0usize]), chunk * work.chunk);
        let origins =
            (work.kept.offset(&at, A) - back * a.item, work.kept.offset(&at, B) - back * b.item + first_row * b.row);
        let end = select(group < work.groups, min(first + work.chunk, work.step_count), 0usize);
        let mut accumulators = accumulate(a, b, work, origins, first + member, end, config);
        accumulators.reduce(comptime!(config.batch * config.items), shape);

        if member == 0 && group < work.groups {
            let out = work.kept.offset(&at, OUT) - back * target.item + chunk * target.chunk;
            let bias = work.kept.offset(&at, BIAS);
            #[unroll]
            for row in 0..config.batch {
                if row >= repeated_rows {
                    let out = out + (first_row + row) * target.row;
                    target.write(&accumulators, (out, bias), back, row, config);
                }
            }
        }
    }
}
