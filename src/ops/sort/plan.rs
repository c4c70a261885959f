//! Which kernels sort some rows. [`Plan::new`] shows the whole choice.

use super::{network::Tiling, radix::Radix, sample::Sample};
use crate::kernels::{
    numeric::Key,
    sort::{PackedConfig, Packing, REACH},
};
use crate::{Algorithm, Capabilities, Tuning};

/// One cube sorts a row this long in about the time of two launches.
pub(crate) const SHORT_ROW: usize = 4096;

/// Rows that are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    /// Bytes in an element.
    pub size: usize,
    /// Nothing needs them once the sort has read them.
    pub is_scratch: bool,
}

/// All that a plan depends on: `rows` of `len` keys, of which the first `keep` are wanted. None of those is 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem<'a> {
    pub key: Key,
    pub rows: usize,
    pub len: usize,
    pub keep: usize,
    pub algorithm: Algorithm,
    pub keys: Source,
    pub payload: Option<Source>,
    pub writes_keys: bool,
    /// Bytes in a position or an element of the payload, if those are written.
    pub value_size: Option<usize>,
    pub capabilities: &'a Capabilities,
    pub tuning: Tuning,
}

impl Problem<'_> {
    /// The same rows with another length, for their positions alone.
    pub fn positions_of(self, len: usize) -> Self {
        let keys = Source { is_scratch: false, ..self.keys };
        Self { len, keep: self.keep.min(len), keys, payload: None, writes_keys: false, value_size: Some(4), ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub step: Step,
    /// The most that it allocates.
    pub scratch_bytes: usize,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// One launch, with `slots` for each row. A `remainder` has its own slots, and the sort that it gets first.
    Packed {
        config: PackedConfig,
        slots: usize,
        remainder: Option<(usize, Box<Plan>)>,
    },
    /// Records of several words, merged through device memory if a row has several tiles.
    Bitonic {
        tiling: Tiling,
        stores_keys: bool,
    },
    Radix(Radix),
    Sample(Sample),
}

impl From<Sample> for Plan {
    fn from(sample: Sample) -> Self {
        Self { step: Step::Sample(sample), scratch_bytes: 0 }
    }
}

impl Plan {
    pub fn new(problem: Problem) -> Self {
        let Problem { rows, len, capabilities, tuning, .. } = problem;
        if let Some(sample) = Sample::plan(problem, 1) {
            return sample.into();
        }
        let bitonic = Self::bitonic(problem);
        // Onesweep spreads a few long rows over the device, and ends before one cube each would.
        let spreads = capabilities.look_back && len > SHORT_ROW && rows < (len * tuning.parallelism) >> 18;
        match problem.algorithm {
            Algorithm::Auto if bitonic.is_in_one_cube(len) && !spreads => bitonic,
            Algorithm::Bitonic => bitonic,
            Algorithm::Auto | Algorithm::Radix => Radix::plan(problem),
        }
    }

    /// The plan that sorts short columns where they lie, side by side in memory.
    pub fn of_columns(problem: Problem) -> Option<Self> {
        let applies = problem.keep == problem.len && problem.algorithm != Algorithm::Radix;
        let tiling = applies.then(|| Tiling::of_columns(problem))??;
        Some(Self::packed(problem, tiling, tiling.packing?, true, None))
    }

    pub fn bitonic(problem: Problem) -> Self {
        let (tiling, remainder) = Tiling::with_remainder(problem).unwrap_or_else(|| (Tiling::new(problem, 1), 0));
        if let Some(packing) = tiling.packing {
            let rest = || Box::new(Self::bitonic(problem.positions_of(problem.len - tiling.slots)));
            return Self::packed(problem, tiling, packing, false, (remainder > 0).then(|| (remainder, rest())));
        }
        // For bytes without values, a word for each ordered key would pass the limit on scratch memory.
        let stores_keys = problem.keys.size > 1 || problem.value_size.is_some();
        let words = if stores_keys { tiling.network.words } else { 1 };
        let records = if problem.len > tiling.slots { problem.rows * problem.len } else { 0 };
        Self { step: Step::Bitonic { tiling, stores_keys }, scratch_bytes: 4 * words * records }
    }

    fn packed(
        problem: Problem,
        tiling: Tiling,
        packing: Packing,
        across: bool,
        remainder: Option<(usize, Box<Self>)>,
    ) -> Self {
        let order = |rest: &Self| 4 * problem.rows * problem.keep.min(problem.len - tiling.slots) + rest.scratch_bytes;
        let scratch_bytes = remainder.as_ref().map_or(0, |(_, rest)| order(rest));
        // Staging in registers makes no use of this, so it is spared a second kernel.
        let early = packing != Packing::RegisterStaged && 2 * (problem.keep + REACH) <= tiling.slots;
        let config = PackedConfig {
            key: problem.key,
            network: tiling.network,
            packing,
            across,
            early,
            plane: problem.capabilities.plane,
        };
        Self { step: Step::Packed { config, slots: tiling.slots, remainder }, scratch_bytes }
    }

    /// Whether one cube sorts a whole row of `len`.
    pub fn is_in_one_cube(&self, len: usize) -> bool {
        match &self.step {
            Step::Packed { .. } => true,
            Step::Bitonic { tiling, .. } => len <= tiling.slots,
            Step::Radix(_) | Step::Sample(_) => false,
        }
    }
}
