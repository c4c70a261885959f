//! The one kernel behind `reduce` and `dense`.
//!
//! A group of units shares a few neighbouring outputs, its *items*. Each member takes every so-manieth *step* of the
//! reduction, which is one vector of the input, or one for each item. A launch writes the outputs, or one partial state
//! for each chunk of steps. A few chunks meet within the launch, through an [`Inbox`].

mod accumulators;
mod target;

use cubecl::{prelude::*, std::FastDivmod};

use self::accumulators::Accumulators;
pub use self::target::*;
use super::collective::*;
use super::expr::{Expression, Value};
use super::io::*;
use super::launch::*;
use super::numeric::*;

/// The offsets of [`Work::kept`] and [`Work::steps`]: the output's, that of a bias or of the means, and then each
/// source's. The first source, `a`, is the one that plans follow.
pub const OUT: usize = 0;
pub const SIDE: usize = 1;
pub const A: usize = 2;

/// What the sources are.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Stage {
    /// The operands of the terms.
    Terms(Expression),
    /// `a` alone, which holds partial states, with their values so far apart.
    Partials(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub reducer: Reducer,
    pub group: ReductionGroup,
    /// Elements of `a` in a step, over all its vectors. Element `j` belongs to item `j % items`.
    pub width: usize,
    pub items: usize,
    /// Each item has a vector of `a` to itself, and they all meet one vector of each other source.
    pub stacked: bool,
    /// Steps that a unit loads at once.
    pub unroll: usize,
    /// Rows of the other sources that meet each vector of `a`.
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

#[cube]
impl Work {
    fn steps_of(&self, chunk: usize) -> (usize, usize) {
        (chunk * self.chunk, min((chunk + 1) * self.chunk, self.step_count))
    }
}

/// A step whose loads are on their way.
#[derive(CubeType)]
struct Step {
    wanted: bool,
    /// Its first element's position, and how many of its elements the step before has counted.
    position: usize,
    overlap: usize,
    /// One vector for each of a stack, or for each value of a partial state.
    a: Sequence<Array<u32>>,
    /// For each row of the batch, one of each other source.
    others: Sequence<Array<u32>>,
}

#[cube]
impl Step {
    /// Starts the loads of step `index`, or of the last before `end`, from each source's origin.
    fn load(
        sources: &Sequence<Source>,
        stage: &Stage,
        work: &Work,
        origins: &Sequence<usize>,
        range: (usize, usize),
        #[comptime] config: Config,
    ) -> Step {
        let (index, end) = range;
        let width = comptime!(config.width / config.stack());
        let at = work.steps.coordinates(min(index, end - 1));
        let overlap = work.vectors.overlap(at[0usize]);
        let a = &sources[0usize];
        let first = origins[0usize] + work.steps.offset(&at, A) - overlap * a.step;
        let mut vectors = Sequence::<Array<u32>>::new();
        #[comptime]
        match stage {
            Stage::Terms(_) =>
            {
                #[unroll]
                for item in 0..comptime!(config.stack()) {
                    vectors.push(a.reader.read_vector(first + item * a.item, a.step, width));
                }
            }
            Stage::Partials(pitch) =>
            {
                #[unroll]
                for k in 0..comptime!(config.reducer.values()) {
                    vectors.push(a.reader.read_vector(first + k * *pitch, a.step, width));
                }
            }
        }
        let mut others = Sequence::<Array<u32>>::new();
        #[unroll]
        for row in 0..config.batch {
            #[unroll]
            for which in 1..sources.len() {
                let source = &sources[which];
                let first = origins[which] + work.steps.offset(&at, comptime!(A + which)) - overlap * source.step;
                others.push(source.reader.read_vector(first + row * source.row, source.step, width));
            }
        }
        let position = index * comptime!(config.width / config.items) - overlap;
        Step { wanted: index < end, position, overlap, a: vectors, others }
    }

    /// The term that element `j` gives with a row of the batch.
    fn term(
        &self,
        terms: &Expression,
        #[comptime] j: usize,
        #[comptime] row: usize,
        #[comptime] config: Config,
    ) -> Bits {
        let (within, others) = (comptime!(j / config.stack()), comptime!(terms.program.operands.len() - 1));
        let mut operands = Sequence::<Value>::new();
        operands.push(terms.operand(&self.a[comptime!(j % config.stack())], within, 0usize));
        #[unroll]
        for k in 0..others {
            operands.push(terms.operand(&self.others[comptime!(row * others + k)], within, comptime!(k + 1)));
        }
        terms.result(&operands).get(config.reducer.dtype)
    }

    /// Partial state `j`, or the state over nothing unless it `counts`.
    fn partial(&self, counts: bool, #[comptime] j: usize, #[comptime] reducer: Reducer) -> Sequence<Bits> {
        let format = comptime!(Format { dtype: reducer.dtype.widened().unsigned(), native: false });
        let nothing = identity(reducer);
        let mut state = Sequence::<Bits>::new();
        #[unroll]
        for k in 0..comptime!(reducer.values()) {
            state.push(select(counts, decode(&self.a[k], j, format), nothing[k]));
        }
        state
    }

    /// `opens` says that it is the first step of its `round`.
    fn combine_into(
        &self,
        round: &mut Accumulators,
        stage: &Stage,
        #[comptime] opens: bool,
        #[comptime] config: Config,
    ) {
        #[unroll]
        for j in 0..config.width {
            let counts = comptime!(j / config.stack()) >= self.overlap;
            #[unroll]
            for row in 0..config.batch {
                let i = comptime!(row * config.items + j % config.items);
                #[comptime]
                match stage {
                    Stage::Terms(terms) => {
                        let (term, position) = (self.term(terms, j, row, config), self.position + j / config.items);
                        let first = comptime!(opens && j < config.items);
                        let state = include(&round.get(i), term, position as u32, counts, first, config.reducer);
                        round.set(i, &state);
                    }
                    Stage::Partials(_) => round.add(i, &self.partial(counts, j, config.reducer)),
                }
            }
        }
    }
}

/// One unit's share of a chunk: every so-manieth step of a `range`, from these `origins` in the sources.
#[cube]
fn accumulate(
    sources: &Sequence<Source>,
    stage: &Stage,
    work: &Work,
    origins: &Sequence<usize>,
    range: (usize, usize),
    #[comptime] config: Config,
) -> Accumulators {
    let count = comptime!(config.batch * config.items);
    let mut accumulators = Accumulators::new(count, config.reducer);
    for base in range_stepped(range.0, range.1, comptime!(config.group.size * config.unroll).runtime()) {
        let mut steps = Sequence::<Step>::new();
        #[unroll]
        for i in 0..config.unroll {
            let index = base + comptime!(i * config.group.size);
            steps.push(Step::load(sources, stage, work, origins, (index, range.1), config));
        }
        // Summing each round apart shortens the chain of roundings.
        let mut round = Accumulators::new(count, config.reducer);
        #[unroll]
        for i in 0..config.unroll {
            let step = &steps[i];
            if step.wanted {
                step.combine_into(&mut round, stage, comptime!(i == 0), config);
            }
        }
        #[unroll]
        for i in 0..count {
            accumulators.add(i, &round.get(i));
        }
    }
    accumulators
}

/// Reduces the chunk at `place`, which has an output and a chunk. Each unit of the first chunk's cube gets one chunk's state.
#[cube]
fn accumulate_chunks(
    sources: &Sequence<Source>,
    stage: &Stage,
    work: &Work,
    origins: &Sequence<usize>,
    inbox: &Inbox,
    place: (usize, usize),
    #[comptime] config: Config,
) -> Accumulators {
    let (output, own) = place;
    let monoid = Reducing { reducer: config.reducer, count: 1usize };
    let mut collected = inbox.open::<Reducing>(&monoid, output, own);
    let mut chunk = own;
    while chunk < work.chunks {
        let (first, end) = work.steps_of(chunk);
        let share = accumulate(sources, stage, work, origins, (first + UNIT_POS as usize, end), config);
        let mut states = share.states(1usize);
        all_reduce::<Reducing>(&monoid, &mut states, config.group);
        if own == 0 {
            chunk = inbox.collect::<Reducing>(&monoid, output, chunk, &states[0usize], &mut collected);
        } else {
            if UNIT_POS == 0 {
                inbox.send::<Reducing>(&monoid, output, own, &states[0usize]);
            }
            chunk = work.chunks;
        }
    }
    let mut accumulators = Accumulators::new(1usize, config.reducer);
    accumulators.set(0usize, &monoid.get(&collected.state, 0usize));
    accumulators
}

/// Reduces one chunk of steps for each of a cube's groups.
#[derive(CubeType, CubeLaunch)]
pub struct Reduce {
    pub sources: Sequence<Source>,
    pub stage: Stage,
    pub target: Target,
    pub work: Work,
    /// With it, a group is a whole cube with one item, and the cube of the first chunk writes the output.
    pub inbox: ComptimeOption<Inbox>,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Reduce {
    fn run(&mut self) {
        let (sources, target, work) = (&self.sources, &mut self.target, &self.work);
        let config = comptime!(self.config);
        compute_in(config.reducer.dtype);
        let shape = config.group;
        let (rest, batch) = work.batches.div_mod(CUBE_POS);
        let (chunk, cube) = work.cubes.div_mod(rest);
        if chunk >= work.chunks {
            terminate!();
        }
        let (member, group) = place_in(cube, shape);
        let at = work.kept.coordinates(min(group, work.groups - 1));
        let repeated_rows = work.batch.overlap(batch);
        let first_row = batch * config.batch - repeated_rows;

        let back = work.items.overlap(at[0usize]);
        let mut origins = Sequence::<usize>::new();
        #[unroll]
        for which in 0..sources.len() {
            let source = &sources[which];
            origins.push(work.kept.offset(&at, comptime!(A + which)) - back * source.item + first_row * source.row);
        }
        let mut accumulators = #[comptime]
        match &self.inbox {
            ComptimeOption::Some(inbox) => {
                let collected = accumulate_chunks(sources, &self.stage, work, &origins, inbox, (cube, chunk), config);
                // Only the collector has more to do.
                if chunk > 0 {
                    terminate!();
                }
                collected
            }
            ComptimeOption::None => {
                let (first, end) = work.steps_of(chunk);
                let range = (first + member, select(group < work.groups, end, 0usize));
                accumulate(sources, &self.stage, work, &origins, range, config)
            }
        };
        accumulators.reduce(comptime!(config.batch * config.items), shape);

        if member == 0 && group < work.groups {
            let out = work.kept.offset(&at, OUT) - back * target.item + chunk * target.chunk;
            let side = work.kept.offset(&at, SIDE);
            #[unroll]
            for row in 0..config.batch {
                if row >= repeated_rows {
                    let out = out + (first_row + row) * target.row;
                    target.write(&accumulators, (out, side), back, row, config);
                }
            }
        }
    }
}
