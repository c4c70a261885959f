//! How a row is shared among units and cubes. Its vectors and tiles follow from its own shape, layout and type.

use crate::kernels::collective::ReductionGroup;
use crate::kernels::io::{Access, VEC128_BYTES};
use crate::kernels::rows::{Config, Kind, OUT, SOURCES};
use crate::tensor::layout::{Axes, Axis, halvings, merge, volume};
use crate::{Capabilities, DType, Tuning};

/// The most operands of the terms, and the views: the output, those, a weight and a bias.
pub(super) const MAX_SOURCES: usize = 4;
pub(super) const VIEWS: usize = SOURCES + MAX_SOURCES + 2;

/// The vectors that a unit may hold. There are few choices, so that lengths share their kernels.
const ITEMS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// More units could not each have the registers for their terms.
const MAX_UNITS: usize = 512;
/// Units in a cube, unless a row needs more. Small cubes spread a single row over the device.
const UNITS: usize = 128;

/// Rows that are not empty.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub kind: Kind,
    pub dtype: DType,
    /// In any order: the axes that number the rows, and those within one.
    pub kept: Axes<VIEWS>,
    pub reduced: Axes<VIEWS>,
    pub offsets: [usize; VIEWS],
    /// So many are in use.
    pub views: usize,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub config: Config,
    /// Merged. The second are over vectors.
    pub rows: Axes<VIEWS>,
    pub vectors: Axes<VIEWS>,
    pub offsets: [usize; VIEWS],
    /// Each view's stride within a vector.
    pub steps: [usize; VIEWS],
    pub tiles: usize,
    /// A launch of its own merges the tiles' statistics, which changes no bit.
    pub merges: bool,
}

impl Plan {
    pub fn new(problem: Problem, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let Problem { kind, dtype, mut kept, mut reduced, offsets, views } = problem;
        kept.sort_by_key(|axis| axis.strides[OUT]);
        reduced.sort_by_key(|axis| axis.strides[OUT]);
        let (rows, mut vectors) = (merge(kept), merge(reduced));
        vectors.extend(vectors.is_empty().then_some(Axis::UNIT));
        let Axis { extent, strides: steps } = vectors[0];
        let width = halvings(VEC128_BYTES / dtype.size()).find(|&width| extent.is_multiple_of(width)).unwrap_or(1);
        vectors[0] = Axis { extent: extent / width, strides: steps.map(|step| step * width) };

        // A software driver compiles a few terms much sooner.
        let held = if tuning.unrolls { 128 } else { 64 } / dtype.widened().size();
        let (count, most) = (volume(&vectors), (held / width).max(1));
        let inner = rows.first().filter(|inner| inner.strides[OUT] < steps[OUT] || count * width == 1);
        // Neighbouring units take neighbouring memory: other rows if those are closer, and otherwise up to a cache line.
        let line = if inner.is_some() { 1 } else { (128 / (width * dtype.size())).min(16) };
        let size = count.div_ceil(most).max(line.min(count)).next_power_of_two();
        let (units, plane) = (UNITS, capabilities.plane);
        let largest = MAX_UNITS.min(1 << capabilities.max_units.ilog2());
        // Rows that leave the device half idle take a cube each, in one of three sizes, so that new lengths compile little.
        // Very few rows end soonest with fewer terms a unit.
        let is_few = volume(&rows) <= tuning.parallelism / 4;
        let smallest = if is_few { (2 * UNITS, (most / 8).max(1)) } else { (UNITS, most / 8) };
        let general = [smallest, (2 * UNITS, most / 2), (largest, most)]
            .into_iter()
            .find(|&(size, items)| size <= largest && size * items >= count)
            .filter(|&(size, _)| inner.is_none() && volume(&rows) <= tuning.units(capabilities) / (2 * size));
        let (group, items) = if let Some((size, items)) = general {
            (ReductionGroup { units: size, stride: 1, size, plane }, items)
        } else if size <= largest {
            let stride = inner.map_or(1, |inner| inner.extent.next_power_of_two().min(32).min(units.max(size) / size));
            let items = ITEMS.into_iter().find(|&items| items * size >= count).expect("a unit holds 32 at most");
            (ReductionGroup { units: units.max(size), stride, size, plane }, items)
        } else {
            (ReductionGroup { units, stride: 1, size: units, plane }, most)
        };
        let tiles = count.div_ceil(group.size * items);
        let sure = match ITEMS.into_iter().rfind(|&fewer| fewer < items) {
            _ if general.is_some() => 0,
            _ if count == tiles * group.size * items => items,
            Some(fewer) if tiles == 1 => fewer,
            _ => 0,
        };
        let is_dense = |&view: &usize| match merge(vectors.iter().map(|axis| axis.pick([view])))[..] {
            [] => steps[view] == 1,
            [only] => steps[view] == 1 && only.strides == [width],
            _ => false,
        };
        let dense = (0..views).filter(is_dense).map(|view| 1 << view).sum();
        let keeps_infinities = capabilities.keeps_infinities;
        // A unit with the most terms has no registers to spare.
        let loads_early = general.is_some() && items < most;
        let config = Config { kind, dtype, group, items, width, sure, dense, keeps_infinities, loads_early };
        let merges = tiles > 1 && tiles * tiles * volume(&rows) > UNITS * tuning.parallelism;
        Self { config, rows, vectors, offsets, steps, tiles, merges }
    }

    /// How a view's vectors lie.
    pub fn access(&self, view: usize) -> Access {
        let strides = self.rows.iter().chain(&self.vectors[1..]).map(|axis| axis.strides[view]);
        let aligned = strides.chain([self.offsets[view]]).all(|start| start.is_multiple_of(self.config.width));
        Access::of(self.steps[view], aligned)
    }

    pub fn cubes(&self) -> usize {
        volume(&self.rows).div_ceil(self.config.group.units / self.config.group.size) * self.tiles
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn plan([outer, len, inner]: [usize; 3], dtype: DType) -> Plan {
        let axis = |extent, stride| Axis { extent, strides: [stride; VIEWS] };
        let kept = Axes::from_slice(&[axis(inner, 1), axis(outer, len * inner)]);
        let (reduced, offsets) = (Axes::from_slice(&[axis(len, inner)]), [0; VIEWS]);
        let capabilities = Capabilities { plane: Some(32), max_units: 1024, ..Capabilities::minimal() };
        Plan::new(Problem { kind: Kind::Softmax, dtype, kept, reduced, offsets, views: 2 }, &capabilities, Tuning::CUDA)
    }

    /// A row's units, each one's vectors, and its tiles.
    #[rstest]
    #[case([65_536, 768, 1], DType::BF16, [32, 3, 1])]
    #[case([16_384, 4096, 1], DType::F16, [128, 4, 1])]
    #[case([10_000, 197, 1], DType::F16, [16, 16, 1])]
    #[case([1000, 197, 1], DType::F16, [128, 4, 1])]
    #[case([1, 768, 1], DType::F32, [256, 1, 1])]
    #[case([400, 768, 1], DType::F32, [256, 4, 1])]
    #[case([8, 21, 1 << 18], DType::F32, [1, 24, 1])]
    #[case([1, 151_936, 1], DType::F32, [128, 8, 38])]
    fn plans(#[case] shape: [usize; 3], #[case] dtype: DType, #[case] expected: [usize; 3]) {
        let Plan { config, tiles, .. } = plan(shape, dtype);
        assert_eq!([config.group.size, config.items, tiles], expected);
    }

    #[test]
    fn what_orders_the_sums_of_a_row_does_not_depend_on_its_batch() {
        for len in (1..600).chain((600..70_000).step_by(97)) {
            let order = |outer, inner| {
                let Plan { config, tiles, .. } = plan([outer, len, inner], DType::F16);
                (config.width, (tiles > 1).then_some((config.group, config.items)))
            };
            assert!(
                [order(1000, 1), order(100_000, 1), order(1, 7), order(3, 64)]
                    .iter()
                    .all(|other| *other == order(1, 1)),
                "{len}"
            );
        }
    }
}
