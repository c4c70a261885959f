//! The one kernel behind `reduce` and `dense`.
//!
//! A team of units shares a few neighbouring outputs, its *lanes*. Each member takes every so-manieth *step* of the
//! reduction, which is one run of the input, or one for each lane. A launch writes the outputs, or one partial state for
//! each chunk of steps.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    collective::cube::reduce::{Team, reduce_team},
    expr::{finish, operate},
    io::{
        binding::{Access, Binding, words},
        offsets::Walk,
        vector::{copy_words, lane, set_lane},
        writer::Sink,
    },
    launch::{Kernel, KernelExpand},
    numeric::{
        element::{Bits, Format, Number, bits, compute_in, decode, decode_as, element, encode},
        math,
        operator::{Activation, BinaryOp},
        reducer::{Fold, States, identity, lift, lower, mean},
    },
};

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
    pub fold: Fold,
    pub stage: Stage,
    pub team: Team,
    /// Elements of `a` in a step, over all its runs. Element `j` belongs to lane `j % lanes`.
    pub run: usize,
    pub lanes: usize,
    /// Each lane has a run of `a` to itself, and they all meet one run of `b`.
    pub stacked: bool,
    /// Steps that a unit loads at once.
    pub unroll: usize,
    /// Rows of `b` that meet each run of `a`.
    pub batch: usize,
}

impl Config {
    /// Runs of `a` in a step.
    pub fn stack(&self) -> usize {
        if self.stacked { self.lanes } else { 1 }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Source {
    pub buffer: Binding,
    /// Between the elements of a run, between lanes, and between the rows of a batch.
    pub step: usize,
    pub lane: usize,
    pub row: usize,
    #[cube(comptime)]
    pub access: Access,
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
    /// Over groups of lanes, which are its innermost axis.
    pub kept: Walk,
    pub groups: usize,
    pub lanes: Grouped,
    /// Over steps.
    pub steps: Walk,
    pub step_count: usize,
    pub runs: Grouped,
    pub batch: Grouped,
    /// Cubes are numbered by batch, then by groups, then by chunk.
    pub batches: FastDivmod<usize>,
    pub blocks: FastDivmod<usize>,
    pub chunks: usize,
    pub chunk: usize,
    pub skew: ComptimeOption<Skew>,
}

/// Aligned reads of rows that are not aligned. A chunk takes every so-manieth step, whose rows all start equally far past a
/// multiple of `grain`, and its groups of lanes move back that far.
#[derive(CubeType, CubeLaunch)]
pub struct Skew {
    /// The extent of the lanes' axis.
    pub columns: usize,
    #[cube(comptime)]
    pub grain: usize,
}

/// The strides of an output or a bias: between lanes, between the rows of a batch, and between chunks.
#[derive(CubeType, CubeLaunch)]
pub struct Strides {
    pub lane: usize,
    pub row: usize,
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
    pub values: Sink,
    /// For the extras of partial states.
    pub extras: ComptimeOption<Sink>,
    pub strides: Strides,
    /// Absent for partial states.
    pub epilogue: ComptimeOption<Epilogue>,
    #[cube(comptime)]
    pub format: Format,
    /// The lanes are consecutive and aligned.
    #[cube(comptime)]
    pub whole_runs: bool,
}

#[cube]
impl Source {
    fn load(&self, index: usize, #[comptime] count: usize) -> Array<u32> {
        self.buffer.gather(index, self.step, comptime!(self.access), count, comptime!(self.format.dtype.size()))
    }
}

#[cube]
impl Epilogue {
    /// `lane` counts from the one whose bias is at `bias_at`, and wraps below it.
    fn apply(&self, state: (Bits, Bits), bias_at: usize, lane: usize, #[comptime] fold: Fold) -> Bits {
        let mut value = #[comptime]
        match &self.divisor {
            ComptimeOption::Some(divisor) => mean(state.0, state.1, divisor.get(), fold),
            ComptimeOption::None => lower(state.0, state.1, fold),
        };
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let format = comptime!(bias.format);
            let element = bias.buffer.read(bias_at + lane * bias.lane, format.dtype.size());
            value = math::add(value, decode(&element, 0usize, format), fold.dtype);
        }
        finish(value, comptime!(self.activation), fold.dtype)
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
    fn fold_into(&self, states: &mut States, a: &Source, b: &Source, #[comptime] config: Config) {
        let fold = config.fold;
        #[unroll]
        for j in 0..config.run {
            let within = comptime!(j / config.stack());
            let format = comptime!(a.format);
            let first =
                decode_as(&self.a[comptime!(j % config.stack())], within, format, comptime!(config.stage.cast(format)));
            #[unroll]
            for row in 0..config.batch {
                let position = (self.position + j / config.lanes) as u32;
                let (value, extra) = match config.stage {
                    Stage::Values(_) => lift(first, position, fold),
                    Stage::Combined(_) => {
                        let op = comptime!(config.stage.operator().unwrap());
                        lift(
                            operate(decode(&self.b[row], within, comptime!(b.format)), first, op, fold.dtype),
                            position,
                            fold,
                        )
                    }
                    Stage::Partials => {
                        (first, if comptime!(fold.has_extras()) { decode(&self.b[row], j, format) } else { bits(0u64) })
                    }
                };
                let (counts, nothing) = (within >= self.overlap, identity(fold));
                let i = comptime!(row * config.lanes + j % config.lanes);
                states.absorb(i, select(counts, value, nothing.0), select(counts, extra, nothing.1));
            }
        }
    }
}

/// One unit's share of the steps from `first` to `end`, which are `apart` apart, from the given offsets in `a` and `b`.
#[cube]
fn accumulate(
    a: &Source,
    b: &Source,
    work: &Work,
    origins: (usize, usize),
    first: usize,
    end: usize,
    apart: usize,
    #[comptime] config: Config,
) -> States {
    let count = comptime!(config.batch * config.lanes);
    let has_b = comptime!(
        matches!(config.stage, Stage::Combined(_)) || (config.stage == Stage::Partials && config.fold.has_extras())
    );
    let run = comptime!(config.run / config.stack());
    let mut states = States::new(count, config.fold);
    for base in range_stepped(first, end, apart * comptime!(config.team.size * config.unroll)) {
        let mut steps = Sequence::<Step>::new();
        #[unroll]
        for i in 0..config.unroll {
            let index = base + apart * comptime!(i * config.team.size);
            let at = work.steps.coordinates(min(index, end - 1));
            let overlap = work.runs.overlap(at[0usize]);
            let mut runs = Sequence::<Array<u32>>::new();
            #[unroll]
            for lane in 0..comptime!(config.stack()) {
                runs.push(a.load(origins.0 + work.steps.offset(&at, A) - overlap * a.step + lane * a.lane, run));
            }
            let mut rows = Sequence::<Array<u32>>::new();
            if has_b {
                #[unroll]
                for row in 0..config.batch {
                    rows.push(b.load(origins.1 + work.steps.offset(&at, B) - overlap * b.step + row * b.row, run));
                }
            }
            steps.push(Step {
                wanted: index < end,
                position: index * comptime!(config.run / config.lanes) - overlap,
                overlap,
                a: runs,
                b: rows,
            });
        }
        // Summing each round apart shortens the chain of roundings.
        let mut round = States::new(count, config.fold);
        #[unroll]
        for i in 0..config.unroll {
            let step = &steps[i];
            if step.wanted {
                step.fold_into(&mut round, a, b, config);
            }
        }
        #[unroll]
        for i in 0..count {
            states.absorb(i, round.values[i], round.extras[i]);
        }
    }
    states
}

#[cube]
impl Target {
    /// Writes one row of a batch, but for its first `overlap` lanes and those from `end` on.
    fn write(
        &mut self,
        states: &States,
        at: (usize, usize),
        overlap: usize,
        end: usize,
        #[comptime] row: usize,
        #[comptime] config: Config,
    ) {
        let format = comptime!(self.format);
        let size = format.dtype.size();
        let mut values = Sequence::<Bits>::new();
        let mut run = Array::new(comptime!(words(config.lanes, size)));
        #[unroll]
        for j in 0..config.lanes {
            let i = comptime!(row * config.lanes + j);
            #[comptime]
            match &self.epilogue {
                ComptimeOption::Some(epilogue) => {
                    if comptime!(config.fold.has_positions()) {
                        set_lane(&mut run, j, &element(u32::cast_from(states.extras[i]), 0u32, size), size);
                    } else {
                        values.push(epilogue.apply(
                            (states.values[i], states.extras[i]),
                            at.1,
                            j - overlap,
                            config.fold,
                        ));
                    }
                }
                ComptimeOption::None => values.push(states.values[i]),
            }
        }
        if values.len().comptime() > 0 {
            copy_words(&encode(&values, format), &mut run, comptime!(words(config.lanes, size)));
        }
        if comptime!(self.whole_runs) {
            self.values.write_run(at.0, &run, config.lanes);
        } else {
            #[unroll]
            for j in 0..config.lanes {
                if j >= overlap && j < end {
                    let index = at.0 + j * self.strides.lane;
                    self.values.write(index, &lane(&run, j, size));
                    #[comptime]
                    if let ComptimeOption::Some(extras) = &mut self.extras {
                        let mut extra = Sequence::<Bits>::new();
                        extra.push(states.extras[comptime!(row * config.lanes + j)]);
                        extras.write(index, &encode(&extra, format));
                    }
                }
            }
        }
    }
}

/// Reduces one chunk of steps for each of a cube's teams.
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
        compute_in(config.fold.dtype);
        let team = config.team;
        let (rest, batch) = work.batches.div_mod(CUBE_POS);
        let (chunk, block) = work.blocks.div_mod(rest);
        if chunk >= work.chunks {
            terminate!();
        }
        let unit = UNIT_POS as usize;
        let member = unit / team.stride % team.size;
        let group =
            block * (team.units / team.size) + unit / (team.stride * team.size) * team.stride + unit % team.stride;
        let at = work.kept.coordinates(min(group, work.groups - 1));
        let repeated_rows = work.batch.overlap(batch);
        let first_row = batch * config.batch - repeated_rows;

        // How far the group moves back, which of its lanes it writes, and which steps the chunk has.
        let mut back = work.lanes.overlap(at[0usize]);
        let mut overlap = back;
        let mut end_lane = config.lanes.runtime();
        let mut first = chunk * work.chunk;
        let mut end = min(first + work.chunk, work.step_count);
        let mut apart = 1usize;
        #[comptime]
        if let ComptimeOption::Some(skew) = &work.skew {
            let column = at[0usize] * config.lanes;
            back = (work.kept.offset(&at, A) - column + work.steps.locate(chunk)) % comptime!(skew.grain);
            overlap = max(back, column) - column;
            end_lane = max(skew.columns + back, column) - column;
            first = chunk;
            end = select(overlap < config.lanes && end_lane > 0, work.step_count, 0usize);
            apart = work.chunks;
        }
        let origins =
            (work.kept.offset(&at, A) - back * a.lane, work.kept.offset(&at, B) - back * b.lane + first_row * b.row);
        let end = select(group < work.groups, end, 0usize);
        let mut states = accumulate(a, b, work, origins, first + member * apart, end, apart, config);
        reduce_team(&mut states, comptime!(config.batch * config.lanes), team);

        if member == 0 && group < work.groups {
            let out = work.kept.offset(&at, OUT) - back * target.strides.lane + chunk * target.strides.chunk;
            let bias = work.kept.offset(&at, BIAS);
            #[unroll]
            for row in 0..config.batch {
                if row >= repeated_rows {
                    let out = out + (first_row + row) * target.strides.row;
                    target.write(&states, (out, bias), overlap, end_lane, row, config);
                }
            }
        }
    }
}
