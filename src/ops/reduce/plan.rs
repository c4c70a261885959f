//! How a reduction is shared among units, cubes and launches.

use smallvec::SmallVec;

use crate::kernels::collective::ReductionGroup;
use crate::kernels::io::{Access, VEC128_BYTES};
use crate::kernels::numeric::{Reducer, Rule};
use crate::kernels::reduce::{A, OUT, SIDE};
use crate::tensor::layout::{Axes, Axis, merge, volume};
use crate::{Capabilities, Strategy, Tuning};

/// Steps of one unit before its sum loses accuracy, or a software driver cuts its loop short.
const MAX_STEPS: usize = 1024;
/// Steps in a chunk, at least.
const MIN_CHUNK: usize = 256;
/// States that a unit holds in registers.
const MAX_STATES: usize = 32;
/// Outputs that share each vector of a batch.
const STACK: usize = 4;

/// The most operands of an expression that is reduced in the same pass.
pub(super) const MAX_OPERANDS: usize = 6;
/// The views that an axis has strides for, and the operand after `a`.
pub(super) const VIEWS: usize = A + MAX_OPERANDS;
pub(super) const B: usize = A + 1;

/// The axes of a reduction.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub kept: Axes<VIEWS>,
    pub reduced: Axes<VIEWS>,
    /// A kept axis along which `a` repeats, so that one read of it can serve several outputs.
    pub batch: Axis<VIEWS>,
    /// Where each view starts.
    pub offsets: [usize; VIEWS],
    /// Bytes in an element of each operand, as the kernel sees it.
    pub sizes: SmallVec<[usize; MAX_OPERANDS]>,
    /// Those of `a` in memory, which are less if the device converts it.
    pub stored: usize,
    pub reducer: Reducer,
    /// `a` holds the partial states of an earlier launch.
    pub is_partial: bool,
}

/// An axis with the strides of the first views. Those of the others are 0.
pub(super) fn axis(extent: usize, strides: impl IntoIterator<Item = usize>) -> Axis<VIEWS> {
    let mut strides = strides.into_iter().fuse();
    Axis { extent, strides: std::array::from_fn(|_| strides.next().unwrap_or(0)) }
}

impl Problem {
    /// The views that are operands.
    pub fn operands(&self) -> std::ops::Range<usize> {
        A..A + self.sizes.len()
    }

    /// With its axes merged, in the memory order of `a`.
    fn ordered(mut self) -> Self {
        self.kept.sort_by_key(|axis| axis.strides[A].wrapping_sub(1));
        self.reduced.sort_by_key(|axis| axis.strides[A].wrapping_sub(1));
        let (mut kept, mut reduced) = (merge(self.kept), merge(self.reduced));
        kept.extend(kept.is_empty().then_some(Axis::UNIT));
        reduced.extend(reduced.is_empty().then_some(Axis::UNIT));
        Self { kept, reduced, ..self }
    }

    /// Makes this write dense partial states, in the order of the kept axes, then by batch, then by chunk. Gives the
    /// problem of combining them.
    fn split(&mut self, chunks: usize) -> Self {
        let (mut kept, mut states) = (Axes::new(), 1);
        for own in self.kept.iter_mut().chain([&mut self.batch]) {
            kept.push(axis(own.extent, [own.strides[OUT], own.strides[SIDE], states]));
            own.strides[OUT] = states;
            states *= own.extent;
        }
        let reduced = Axes::from_slice(&[axis(chunks, [0, 0, states])]);
        let offsets = axis(0, [std::mem::take(&mut self.offsets[OUT]), self.offsets[SIDE]]).strides;
        let (stored, reducer) = (self.reducer.dtype.widened().size(), self.reducer);
        Self {
            kept,
            reduced,
            batch: Axis::UNIT,
            offsets,
            sizes: [stored][..].into(),
            stored,
            reducer,
            is_partial: true,
        }
    }

    /// The outputs, or the partial states of a chunk.
    pub fn outputs(&self) -> usize {
        volume(&self.kept) * self.batch.extent
    }

    /// The most chunks whose partial states stay within 5% of what they read.
    fn most_chunks(&self) -> usize {
        (volume(&self.reduced) * self.stored / (20 * self.reducer.state_size() * self.batch.extent)).max(1)
    }
}

/// One launch, and the plan that combines its partial states if it leaves any.
#[derive(Debug)]
pub(super) struct Plan {
    pub problem: Problem,
    pub partition: Partition,
    /// How each operand is read.
    pub reads: SmallVec<[Read; 2]>,
    /// A group's outputs are one aligned vector.
    pub whole_vectors: bool,
    pub rest: Option<Box<Plan>>,
}

/// Vectors of `width` elements, which are `step` apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub access: Access,
    pub width: usize,
    pub step: usize,
}

impl Plan {
    pub fn new(problem: Problem, strategy: Strategy, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let mut problem = problem.ordered();
        let mut partition = Partition::new(&problem, strategy, capabilities, tuning);
        let Partition { items, chunks, .. } = partition;
        let rest = (chunks > 1 && !partition.collects)
            .then(|| Box::new(Self::new(problem.split(chunks), Strategy::Auto, capabilities, tuning)));
        for (group, moved) in partition.groups.iter_mut().zip(grouped(&problem.kept, items)) {
            group.strides = moved.strides;
        }
        let axes = partition.groups.iter().chain([&problem.batch]).filter(|axis| axis.extent > 1);
        let aligned = axes
            .map(|axis| axis.strides[OUT])
            .chain([problem.offsets[OUT], problem.kept[0].extent])
            .all(|start| start.is_multiple_of(items));
        let whole_vectors = problem.kept[0].strides[OUT] == 1 && aligned;
        Self {
            reads: problem.operands().map(|which| partition.read(&problem, which)).collect(),
            problem,
            partition,
            whole_vectors,
            rest,
        }
    }
}

/// How one launch's work is shared. The first fields are those of the kernel's `Config`.
#[derive(Debug)]
pub(super) struct Partition {
    pub width: usize,
    pub items: usize,
    pub stacked: bool,
    pub batch: usize,
    pub unroll: usize,
    pub group: ReductionGroup,
    /// The kept axes over groups of items, and the reduced ones over steps.
    pub groups: Axes<VIEWS>,
    pub steps: Axes<VIEWS>,
    /// Steps in a chunk.
    pub chunk: usize,
    pub chunks: usize,
    /// Its kernel makes no use of alignment, or of a length that vectors divide, and so serves any.
    pub is_general: bool,
    /// The cube of an output's first chunk collects the others, so there is no second launch.
    pub collects: bool,
}

/// `axes`, with the innermost walked in groups of `size`.
fn grouped<const N: usize>(axes: &Axes<N>, size: usize) -> Axes<N> {
    let mut axes = axes.clone();
    axes[0] = Axis { extent: axes[0].extent.div_ceil(size), strides: axes[0].strides.map(|stride| stride * size) };
    axes
}

fn floor_power(value: usize) -> usize {
    1 << value.max(1).ilog2()
}

impl Partition {
    fn new(problem: &Problem, strategy: Strategy, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let is_plain = strategy == Strategy::Auto && problem.sizes.len() == 1 && problem.batch.extent == 1;
        let general = || {
            Self::small(problem, capabilities, tuning).or_else(|| Self::short_columns(problem, capabilities, tuning))
        };
        is_plain.then(general).flatten().unwrap_or_else(|| Self::fitted(problem, strategy, capabilities, tuning))
    }

    /// With one item for each group, and no use of alignment. A few chunks meet within the launch.
    fn general(problem: &Problem, width: usize, group: ReductionGroup, unroll: usize, chunk: usize) -> Self {
        let (groups, steps) = (problem.kept.clone(), grouped(&problem.reduced, width));
        let chunks = volume(&steps).div_ceil(chunk).max(1);
        let (items, stacked, batch, is_general, collects) = (1, false, 1, true, chunks > 1);
        Self { width, items, stacked, batch, unroll, group, groups, steps, chunk, chunks, is_general, collects }
    }

    /// One of a few partitions, for work that leaves the device mostly idle. A launch then costs more than a close fit
    /// would gain, and a stream of new lengths compiles few kernels.
    fn small(problem: &Problem, capabilities: &Capabilities, tuning: Tuning) -> Option<Self> {
        let (reduced, widest, units) = (problem.reduced[0], VEC128_BYTES / problem.sizes[0], capabilities.units());
        // Partial states lie by output. A few outputs waste little of a cache line.
        let reads_well = reduced.strides[A] == 1 || problem.outputs() * volume(&problem.reduced) <= 64 * units;
        if !reads_well {
            return None;
        }
        let width = if reduced.strides[A] == 1 && reduced.extent >= widest && !problem.is_partial { widest } else { 1 };
        let step_count = volume(&grouped(&problem.reduced, width));
        let size = match step_count {
            ..=16 if !problem.is_partial => 4,
            ..=128 => 32,
            _ => units,
        };
        // An inbox holds each state twice, and has a slot for each unit.
        let least = step_count.div_ceil((problem.most_chunks() / 2).clamp(1, units));
        let unroll = if size == units { 2 } else { 4 };
        let chunk = if step_count <= 8 * units { step_count.max(1) } else { (size * unroll).max(least) };
        let is_small = problem.outputs().saturating_mul(step_count.max(size)) <= tuning.units(capabilities) / 2;
        let group = ReductionGroup { units, stride: 1, size, plane: capabilities.plane };
        (is_small && chunk <= size * MAX_STEPS).then(|| Self::general(problem, width, group, unroll, chunk))
    }

    /// For a few short columns. Each item of a vector would cross its group and be finished by itself, which takes longer
    /// than reading them by scalars.
    fn short_columns(problem: &Problem, capabilities: &Capabilities, tuning: Tuning) -> Option<Self> {
        let (kept, step_count, units) = (problem.kept[0], volume(&problem.reduced), capabilities.units());
        // Many columns hide that, unless the sum is guarded, and so twice as long.
        let is_slow =
            problem.outputs() <= tuning.parallelism || (problem.reducer.rule == Rule::GuardedSum && step_count >= 128);
        let suits = is_slow
            && kept.strides[A] == 1
            && kept.extent >= 32
            && (17..=512).contains(&step_count)
            && problem.outputs().saturating_mul(step_count) <= 6 * tuning.units(capabilities);
        // Whole cache lines, if that leaves enough cubes.
        let stride = if problem.outputs() >= 4 * tuning.parallelism { 32 } else { 8 };
        let group = ReductionGroup { units, stride, size: units / stride, plane: capabilities.plane };
        suits.then(|| Self::general(problem, 1, group, 8, step_count))
    }

    fn fitted(problem: &Problem, strategy: Strategy, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let (kept, reduced) = (problem.kept[0], problem.reduced[0]);
        // A vector is a `Vec128` of the widest operand that moves along it.
        let inner = if reduced.strides[A] == 1 { reduced } else { kept };
        let moving = problem.operands().filter(|&input| inner.strides[input] > 0).map(|input| problem.sizes[input - A]);
        let widest = VEC128_BYTES / moving.fold(problem.sizes[0], usize::max);
        // A few interleaved items, such as RGBA, leave room in a vector for several of their steps.
        let interleaved = kept.extent < widest
            && kept.extent.is_power_of_two()
            && problem.operands().all(|input| reduced.strides[input] == kept.strides[input] * kept.extent)
            && (reduced.extent * kept.extent).is_multiple_of(widest);
        // With a batch, converting `b` costs more than reading `a`, unless several outputs share that work too.
        let stacks = problem.batch.extent > 1 && reduced.strides[A] == 1 && kept.strides[B] == 0;
        let stack = if stacks { floor_power(kept.extent).min(STACK) } else { 1 };
        let stacked = stack > 1;
        let (width, items) = match (kept.strides[A], reduced.strides[A]) {
            (_, 1) => (floor_power(reduced.extent).min(widest) * stack, stack),
            (1, _) if interleaved => (widest, kept.extent),
            (1, _) => (floor_power(kept.extent).min(widest), floor_power(kept.extent).min(widest)),
            _ => (1, 1),
        };
        let (groups, steps) = (grouped(&problem.kept, items), grouped(&problem.reduced, width / items));
        let batch = problem.batch.extent.min(8).min(MAX_STATES / items);
        let (step_count, group_count) = (volume(&steps), volume(&groups) * problem.batch.extent.div_ceil(batch));
        let work = group_count.saturating_mul(step_count);

        // A stack takes so many registers that small cubes fit a multiprocessor better.
        let units = if stacked { capabilities.units().min(128) } else { capabilities.units() };
        let least = MIN_CHUNK.max(step_count.div_ceil(problem.most_chunks()));
        // A group needs this many members to add up such a chunk accurately.
        let members = least.div_ceil(MAX_STEPS).next_power_of_two().min(units);
        // Neighbouring units read neighbouring memory: across a plane's worth of groups if those lie closer than steps.
        let across = kept.extent > 1 && kept.strides[A].wrapping_sub(1) < reduced.strides[A].wrapping_sub(1);
        // With too little work to fill the device, larger groups in more cubes end sooner than wide ones.
        let little = work < tuning.parallelism * 64;
        // With a step or two for each of the device's units, narrower groups and shorter chunks still gain.
        let is_brief = work <= 2 * tuning.units(capabilities);
        let widest_group = match little {
            true if 8 * group_count <= tuning.parallelism => 1,
            true => 2,
            false if is_brief => 8,
            false if items > 4 => 16,
            false => 32,
        };
        let stride = if across { groups[0].extent.next_power_of_two().min(widest_group) } else { 1 };
        // A batch may have few chunks, and then needs more cubes for each. Eight `Vec128`s still span a cache line.
        let filling = floor_power(group_count.saturating_mul(2 * problem.most_chunks()) / tuning.parallelism).max(8);
        let stride = stride.min(units / members).min(if batch > 1 { filling } else { stride });
        // A unit's fair share when the device is filled a few times over, so that the last cubes leave it idle briefly.
        let share = work / (4 * tuning.parallelism * units);
        // A few groups with little to do take 32 units or a whole cube, so new lengths share their kernels.
        let is_few = share < 8 && step_count >= 16 && group_count <= 4 * tuning.parallelism;
        let coarse_size = (is_few && problem.sizes.len() == 1 && problem.batch.extent == 1).then(|| {
            // Cubes that all run at once repay their crossing sooner.
            let most_steps = if group_count <= tuning.parallelism { 256 } else { 512 };
            if step_count <= most_steps / stride { 32 } else { units }
        });
        // A guarded sum takes twice as long to cross its group, which more steps repay once the device is full. Until
        // then its steps, which are longer too, set the pace.
        let guarded = if little { 2 } else { 8 };
        let fewest = if problem.reducer.rule == Rule::GuardedSum { guarded } else { 4 };
        // The many sums of a stack are slow to cross a group too.
        let share = share.clamp(if stacked && !little { 8 } else { fewest }, 32);
        // A group reads whole cache lines at a time if each member still gets a few steps.
        let coalesced = (8 / stride).min(floor_power(step_count / 4));
        // Groups in one cube find the `b` that they share in the first-level cache. Those side by side do so anyway.
        let sharing =
            groups.iter().find(|axis| axis.extent > 1).filter(|axis| axis.strides[B] == 0 && reduced.strides[B] != 0);
        let many = strategy != Strategy::Fused && work >= tuning.parallelism * units * 32;
        let largest = sharing
            .filter(|_| many && !stacked && stride == 1)
            .map_or(units, |axis| (units / floor_power(axis.extent)).max(32).min(units));
        let size = coarse_size.unwrap_or(floor_power(step_count / share).max(coalesced));
        let size = size.min(largest / stride).max(members);

        let fills = group_count * size >= tuning.parallelism * units * 2 / 3;
        // Small groups with long chunks leave the device half full, so each unit keeps more loads in flight.
        let sparse = largest < units && !fills;
        let deep = batch == 1 && tuning.unrolls;
        let unroll = if deep && little && width <= 4 {
            16
        } else if sparse || (deep && stride >= 16 && reduced.strides[B] == 0) {
            8
        } else {
            4
        };
        // With weights in columns a step has only one element of each row of `b`, which leaves registers for more
        // steps.
        let repeats = batch > 1 && across && kept.strides[B] == 0 && tuning.unrolls;
        let unroll = if repeats { (32 / width).clamp(2, 8) } else { (unroll / floor_power(batch)).max(1) };
        // With little work, loading a step again costs less than a kernel for each number of them.
        let own_steps = step_count.div_ceil(size).max(1);
        let unroll = match own_steps {
            ..=8 if coarse_size.is_some() => 4,
            _ if little => unroll.min(own_steps.next_power_of_two().max(4)),
            _ => unroll.min(own_steps),
        };
        // A group with few members takes more steps each, which leaves fewer partial states.
        let steps_each = match (sparse, stride) {
            (true, _) => 64,
            // Moments are slow to cross a group.
            _ if problem.reducer.rule == Rule::Moments => 64,
            // Wide groups take long chunks once those leave enough cubes. A batch's many states repay them sooner.
            (_, 16..) if work.saturating_mul(batch) >= 8 * tuning.units(capabilities) => 32,
            _ => share.max(if is_brief && !little { 8 } else { 16 }),
        };
        let fair = (size * steps_each).max(least).next_multiple_of(size * unroll);
        let chunk = match strategy {
            Strategy::Staged => fair.min(step_count.div_ceil(2)),
            Strategy::Auto if !fills && step_count > 2 * fair => fair,
            _ => size * MAX_STEPS,
        };
        let chunk = chunk.clamp(1, size * MAX_STEPS);

        // A cube that is wider than all the groups loses its idle units.
        let narrowed = if size * stride == units { stride.min(volume(&groups)) } else { stride };
        let group =
            ReductionGroup { units: units / stride * narrowed, stride: narrowed, size, plane: capabilities.plane };
        let chunks = step_count.div_ceil(chunk).max(1);
        let (is_general, collects) = (false, false);
        Self { width, items, stacked, batch, unroll, group, groups, steps, chunk, chunks, is_general, collects }
    }

    fn read(&self, problem: &Problem, which: usize) -> Read {
        let (kept, reduced) = (problem.kept[0], problem.reduced[0]);
        let (width, step) = match self.items {
            _ if self.stacked => (self.width / self.items, reduced.strides[which]),
            1 => (self.width, reduced.strides[which]),
            _ => (self.width, kept.strides[which]),
        };
        let groups = if self.stacked { &problem.kept } else { &self.groups };
        let groups = groups.iter().chain([&problem.batch]).map(|axis| axis.pick([which]));
        let mut starts = groups.chain(self.steps.iter().map(|axis| axis.pick([which]))).filter(|axis| axis.extent > 1);
        let aligned = !self.is_general
            && (self.stacked || kept.extent.is_multiple_of(self.items))
            && reduced.extent.is_multiple_of(self.width / self.items)
            && problem.offsets[which].is_multiple_of(width)
            && starts.all(|axis| axis.strides[0].is_multiple_of(width));
        Read { access: Access::of(step, aligned), width, step }
    }

    /// Cubes that share the groups of one chunk and one batch.
    pub fn cubes(&self) -> usize {
        volume(&self.groups).div_ceil(self.group.units / self.group.size)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest, sample::select, strategy::Strategy as _};
    use rstest::rstest;

    use super::*;
    use crate::{DType, seeded};

    fn problem(kept: &[Axis<VIEWS>], reduced: Axis<VIEWS>, batch: Axis<VIEWS>) -> Problem {
        let (kept, reduced) = (Axes::from_slice(kept), Axes::from_slice(&[reduced]));
        let reducer = Reducer { rule: Rule::Sum, dtype: DType::F32 };
        Problem {
            kept,
            reduced,
            batch,
            offsets: [0; VIEWS],
            sizes: [4, 4][..].into(),
            stored: 4,
            reducer,
            is_partial: false,
        }
    }

    fn partition(problem: Problem, strategy: Strategy) -> Partition {
        Plan::new(problem, strategy, &Capabilities::minimal(), Tuning::WGPU).partition
    }

    #[test]
    fn every_shape_fills_the_device_and_bounds_a_units_work() {
        let total = 1 << 26;
        for length in [4, 12, 1 << 10, 1 << 16, 1 << 22, total] {
            for (output, input) in [(length, 1), (1, total / length)] {
                let kept = [axis(total / length, [1, 0, output, 0])];
                let problem = problem(&kept, axis(length, [0, 0, input, 0]), Axis::UNIT);
                let [auto, fused] =
                    [Strategy::Auto, Strategy::Fused].map(|strategy| partition(problem.clone(), strategy));
                assert!(auto.cubes() * auto.chunks >= 512, "{auto:?}");
                assert!(fused.chunk <= fused.group.size * MAX_STEPS, "{fused:?}");
            }
        }
    }

    #[rstest]
    #[case([1, 1024, 8192], 256)]
    #[case([1, 15_000, 1024], 256)]
    #[case([1, 17_000, 1024], 512)]
    #[case([4, 4096, 2048], 512)]
    fn columns_of_halves_take_short_chunks_until_they_fill_the_device(#[case] shape: [usize; 3], #[case] chunk: usize) {
        let [batch, rows, columns] = shape;
        let batch = axis(batch, [columns, 0, 0, rows]);
        let floats = problem(&[axis(columns, [1, 0, 1])], axis(rows, [0, 0, columns, 1]), batch);
        assert_eq!(partition(Problem { sizes: [2, 2][..].into(), stored: 2, ..floats }, Strategy::Auto).chunk, chunk);
    }

    #[test]
    fn a_batch_with_few_chunks_takes_more_cubes() {
        let (kept, batch) = ([axis(1000, [1, 0, 1, 0])], axis(64, [1000, 0, 0, 3000]));
        let plan = partition(problem(&kept, axis(3000, [0, 0, 1000, 1]), batch), Strategy::Auto);
        assert!(plan.cubes() * plan.chunks * 64 / plan.batch >= 256, "{plan:?}");
    }

    proptest! {
        #![proptest_config(seeded(20_000))]

        /// Of layers with their weights in rows or in columns.
        #[test]
        fn partial_states_take_a_twentieth_of_the_input_at_most(
            inputs in (1..150usize).prop_map(|root| root.pow(3) + 1),
            (outputs, items) in select(&[(1, 1), (3, 1), (4096, 1), (2, 3), (64, 4), (5, 128)]),
            batch in select(&[1, 2, 16, 64, 1000]),
            (dtype, stored) in select(&[(DType::U8, 1), (DType::F16, 2), (DType::F32, 2), (DType::F32, 4), (DType::F64, 8)]),
            (strategy, spared) in select(&[(Strategy::Auto, 1), (Strategy::Fused, 1), (Strategy::Staged, 2)]),
            in_rows: bool,
            operands in 1..=2usize,
        ) {
            let batch = if operands == 1 { 1 } else { batch };
            let (output, input) = if in_rows { (inputs * items, items) } else { (items, outputs * items) };
            let channels = axis(items, [1, 0, 1, 1]);
            let kept = [channels, axis(outputs, [items, 0, output, 0])];
            let rows = axis(batch, [outputs * items, 0, 0, inputs * items]);
            let layer = problem(&kept, axis(inputs, [0, 0, input, items]), rows);
            let reducer = Reducer { rule: if dtype.is_float() { Rule::GuardedSum } else { Rule::Sum }, dtype };
            let sizes = [dtype.size(); 2][..operands].into();
            let plan = partition(Problem { sizes, stored, reducer, ..layer }, strategy);
            prop_assert!(plan.chunks <= spared || 20 * plan.chunks * reducer.state_size() * batch <= inputs * stored);
            prop_assert!(plan.group.size * plan.group.stride <= plan.group.units);
            prop_assert!(plan.chunk <= plan.group.size * MAX_STEPS);
        }
    }
}
