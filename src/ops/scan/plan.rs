//! How rows are cut into tiles, and how a tile learns what comes before it.

use std::iter::successors;

use crate::kernels::collective::ReductionGroup;
use crate::kernels::io::{Access, VEC128_BYTES};
use crate::kernels::numeric::Reducer;
use crate::kernels::scan::{Config, OUT, TERMS};
use crate::tensor::layout::{Axes, Axis, Dims, halvings, merge, volume};
use crate::{Capabilities, Tuning};

/// The most elements that a unit holds, and the most vectors but for a few columns.
const MAX_ELEMENTS: usize = 32;
const MAX_ITEMS: usize = 8;
/// Vectors of a unit where a smaller tile serves.
const FEW_ITEMS: usize = 4;
/// Units of a row in the smaller of the two general configs. The other has a whole cube.
const GENERAL_GROUP: usize = 16;
/// From one size of group to the next, in the other configs.
const FITTED_GROWTH: usize = 4;
/// The most words in the state of a vector's rows. A scan of more would not fit the least shared memory.
const MAX_WORDS: usize = 8;
/// Bytes that a cube takes side by side from rows that are neighbours: a cache line.
const LINE: usize = 128;

/// Words that a node of a look-back has to itself. Where nodes share a sector, writing one stalls the cubes that wait
/// for the others: a long scan then takes 1.3 times as long on Hopper.
const NODE_WORDS: usize = 16;

/// Rows that are not empty. Strides and offsets are the output's, and then those of the terms' operand.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// The other axes, in any order.
    pub kept: Axes<2>,
    pub axis: Axis<2>,
    pub offsets: [usize; 2],
    /// Bytes in the widest element that moves.
    pub size: usize,
    pub reducer: Reducer,
    pub reverse: bool,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub problem: Problem,
    pub config: Config,
    /// The kept axes, over the rows of one vector.
    pub groups: Axes<2>,
    /// Of the operand.
    pub access: Access,
    /// Tiles in a row, and then the nodes in each further level of its tree, but for the root.
    pub levels: Dims,
    pub looks_back: bool,
}

impl Problem {
    /// Along the middle axis of two dense tensors of one type.
    pub fn dense([outer, len, inner]: [usize; 3], reducer: Reducer) -> Self {
        let axis = |extent, stride| Axis { extent, strides: [stride; 2] };
        let kept = Axes::from_slice(&[axis(inner, 1), axis(outer, len * inner)]);
        Self { kept, axis: axis(len, inner), offsets: [0; 2], size: reducer.dtype.size(), reducer, reverse: false }
    }

    fn ordered(mut self) -> Self {
        self.kept.sort_by_key(|axis| axis.strides[OUT]);
        self.kept = merge(self.kept);
        self.axis = if self.axis.extent == 1 { Axis::UNIT } else { self.axis };
        self
    }

    /// The vectors of a unit, at most. A software driver compiles a few much sooner.
    fn items(width: usize, tuning: Tuning) -> usize {
        if tuning.unrolls { (MAX_ELEMENTS / width).min(MAX_ITEMS) } else { (8 / width).clamp(1, 2) }
    }

    /// The config for vectors of `width` along the rows, and one unit a row.
    fn along(&self, width: usize, capabilities: &Capabilities) -> Config {
        let group = ReductionGroup { units: capabilities.units(), stride: 1, size: 1, plane: capabilities.plane };
        let (reducer, reverse, ragged) = (self.reducer, self.reverse, !self.axis.extent.is_multiple_of(width));
        let (across, peels, skips_absent) = (false, false, false);
        Config { reducer, group, items: 1, width, across, lanes: 1, peels, ragged, skips_absent, reverse }
    }

    /// Whether a view's rows start at multiples of `width`.
    fn starts_on(&self, view: usize, width: usize) -> bool {
        self.kept.iter().map(|axis| axis.strides[view]).chain([self.offsets[view]]).all(|start| start % width == 0)
    }

    /// For dense rows that leave the device half idle. It serves any length and alignment, so new lengths compile little.
    fn general(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<Config> {
        let config = self.along(VEC128_BYTES / self.size, capabilities);
        // A row may take a whole cube.
        let vectors = self.axis.extent.div_ceil(config.width).max(config.group.units);
        let is_small = volume(&self.kept).saturating_mul(vectors) <= tuning.units(capabilities) / 2;
        let group = ReductionGroup { size: GENERAL_GROUP, ..config.group };
        (is_small && self.axis.strides[OUT] == 1).then_some(Config { group, peels: true, ragged: true, ..config })
    }

    /// For rows that lie one after another.
    fn rows(&self, capabilities: &Capabilities) -> Config {
        let widest = VEC128_BYTES / self.size;
        let is_whole = |width: &usize| self.starts_on(OUT, *width) && self.axis.extent.is_multiple_of(*width);
        let width = match self.axis {
            Axis { strides: [1, _], extent } if extent >= 4 * widest => widest,
            // A short row would be mostly ends.
            Axis { strides: [1, _], .. } => halvings(widest).find(is_whole).unwrap_or(1),
            _ => 1,
        };
        let (config, peels) = (self.along(width, capabilities), !self.starts_on(OUT, width));
        Config { peels, ragged: peels || config.ragged, ..config }
    }

    /// For rows that lie side by side, along the `inner` axis.
    fn columns(&self, inner: Axis<2>, capabilities: &Capabilities, tuning: Tuning) -> Config {
        let outer = self.kept[1..].iter().chain([&self.axis]).map(|axis| axis.strides[OUT]);
        let starts = outer.chain([self.offsets[OUT], inner.extent]);
        let fits = |width: &usize| inner.strides[OUT] == 1 && starts.clone().all(|start| start % width == 0);
        let widest = (VEC128_BYTES / self.size).min(4 * MAX_WORDS / self.reducer.state_size());
        let (width, units) = (halvings(widest).find(fits).unwrap_or(1), capabilities.units());
        let mut stride = (inner.extent / width).next_power_of_two().min(LINE / self.size / width).min(32);
        // With so little work, a launch costs more than reading parts of lines. So a row is one tile if it can be.
        let one_tile = units / self.axis.extent.div_ceil(Self::items(width, tuning)).next_power_of_two();
        if one_tile > 0 && volume(&self.kept) * self.axis.extent <= 2 * tuning.units(capabilities) {
            stride = stride.min(one_tile);
        }
        let config = self.along(width, capabilities);
        Config { group: ReductionGroup { stride, ..config.group }, across: true, ragged: false, ..config }
    }

    /// How the operand's vectors lie beside the output's.
    fn access(&self, config: &Config) -> Access {
        let inner = if config.across { self.kept[0] } else { self.axis };
        let mut pairs = self.kept.iter().chain([&self.axis]).map(|axis| axis.strides).chain([self.offsets]);
        Access::of(inner.strides[TERMS], pairs.all(|pair| pair[OUT] % config.width == pair[TERMS] % config.width))
    }
}

impl Plan {
    pub fn new(problem: Problem, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let problem = problem.ordered();
        let Axis { extent: len, strides } = problem.axis;
        let (config, is_general) = match problem.kept.first() {
            Some(&inner) if len == 1 || inner.strides[OUT] < strides[OUT] => {
                (problem.columns(inner, capabilities, tuning), false)
            }
            _ => match problem.general(capabilities, tuning) {
                Some(config) => (config, true),
                None => (problem.rows(capabilities), false),
            },
        };
        Self::tiled(problem, config, is_general, capabilities, tuning)
    }

    /// Grows the group of a `config`, and then each unit's share, until a tile holds a row. Few sizes let
    /// lengths share their kernels.
    fn tiled(
        problem: Problem,
        mut config: Config,
        is_general: bool,
        capabilities: &Capabilities,
        tuning: Tuning,
    ) -> Self {
        let (mut groups, most) = (problem.kept.clone(), Problem::items(config.width, tuning));
        if let Some(inner) = groups.first_mut() {
            *inner = Axis { extent: inner.extent / config.rows(), strides: inner.strides.map(|s| s * config.rows()) };
        }
        let has_heads = config.peels && !problem.starts_on(OUT, config.width);
        let len = problem.axis.extent + if has_heads { config.width - 1 } else { 0 };
        let (vectors, ReductionGroup { units, stride, .. }) = (len.div_ceil(config.steps()), config.group);
        let factor = if is_general { GENERAL_GROUP } else { FITTED_GROWTH };
        config.items = most.min(FEW_ITEMS);
        while config.tile() < len && config.group.size * stride < units {
            config.group.size = (factor * config.group.size).min(units / stride);
        }
        let fills = volume(&groups) * vectors >= tuning.units(capabilities) * FEW_ITEMS;
        if config.tile() < len && (fills || vectors <= config.group.size * most) {
            config.items = most;
        }
        // A cube to itself scans a short row soonest with a vector a unit.
        if is_general && config.group.size == units && vectors <= units {
            config.items = 1;
        }
        // Lanes take turns where that makes their accesses neighbours.
        let is_narrow =
            !config.across || (groups[0].extent <= stride && stride * config.width * problem.size < LINE / 2);
        // A few columns of single words make small tiles, and the look-back would set their pace.
        let waits = capabilities.look_back && fills && config.tile() < len && tuning.unrolls;
        if waits && is_narrow && config.across && config.words() == 1 {
            config.items = MAX_ELEMENTS;
        }
        config.lanes = capabilities.plane.filter(|_| is_narrow).map_or(1, |plane| plane as usize / stride);
        config.lanes = config.lanes.clamp(1, config.group.size);
        // With branches NVIDIA's assembler takes fewer registers here, which makes room for another cube.
        config.skips_absent = capabilities.look_back && config.lanes > 1 && !config.ragged;

        let parents = |nodes: &usize| Some(nodes.div_ceil(config.group.size));
        let levels = successors(Some(len.div_ceil(config.tile())), parents).take_while(|&nodes| nodes > 1).collect();
        let access = problem.access(&config);
        Self { problem, config, groups, access, levels, looks_back: capabilities.look_back }
    }

    /// The cubes that share one tile of every row.
    pub fn sets(&self) -> usize {
        volume(&self.groups).div_ceil(self.config.group.units / self.config.group.size)
    }

    pub fn cubes(&self) -> usize {
        self.sets() * self.levels.first().unwrap_or(&1)
    }

    /// Words from node to node of the trees.
    pub fn pitch(&self) -> usize {
        let words = self.config.words() * self.config.group.stride;
        if self.looks_back { (2 * words).next_multiple_of(NODE_WORDS) } else { words }
    }

    /// All that it allocates.
    pub fn scratch_words(&self) -> usize {
        if self.levels.is_empty() { 0 } else { (1 + self.sets() * self.levels.iter().sum::<usize>()) * self.pitch() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest, sample::select};
    use rstest::rstest;

    use super::*;
    use crate::kernels::numeric::Rule;
    use crate::{DType, seeded};

    /// The units of a row, their lanes that take turns, and the tree's levels.
    #[rstest]
    #[case([1, 1 << 26, 1], 256, 32, &[8192, 32])]
    #[case([64, 151_936, 1], 256, 32, &[19])]
    #[case([1 << 20, 64, 1], 4, 4, &[])]
    #[case([8, 64, 1], 16, 16, &[])]
    #[case([1500, 300, 1], 64, 32, &[])]
    #[case([8, 8192, 1], 256, 32, &[])]
    #[case([1, 8192, 8192], 32, 1, &[32])]
    #[case([1, 1 << 24, 3], 64, 8, &[32_768, 512, 8])]
    #[case([1, 2048, 256], 256, 1, &[])]
    fn plans(#[case] shape: [usize; 3], #[case] size: usize, #[case] lanes: usize, #[case] levels: &[usize]) {
        let capabilities = Capabilities { plane: Some(32), ..Capabilities::minimal() };
        let plan = Plan::new(
            Problem::dense(shape, Reducer { rule: Rule::Sum, dtype: DType::F32 }),
            &capabilities,
            Tuning::CUDA,
        );
        assert_eq!((plan.config.group.size, plan.config.lanes, &plan.levels[..]), (size, lanes, levels));
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn a_plan_fits_the_least_device_and_takes_less_scratch_than_its_output(
            shape in [select(&[1, 3, 64]), select(&[1, 5, 17, 65, 300, 2049, 8193, 70_001]), select(&[1, 2, 3, 8, 33, 256])],
            (rule, dtype) in select(&[(Rule::Sum, DType::F32), (Rule::Sum, DType::U8), (Rule::ScaledProduct, DType::F16), (Rule::ScaledProduct, DType::F64)]),
            look_back: bool,
        ) {
            let capabilities = Capabilities { look_back, ..Capabilities::minimal() };
            let plan = Plan::new(Problem::dense(shape, Reducer { rule, dtype }), &capabilities, Tuning::WGPU);
            prop_assert!(4 * plan.config.scratch_words() <= capabilities.shared_bytes);
            prop_assert!(4 * plan.scratch_words() <= shape.iter().product::<usize>() * dtype.size());
        }
    }
}
