//! Choosing a bitonic network for rows of some length.

use super::plan::Problem;
use crate::Capabilities;
use crate::kernels::sort::results::LENGTH_WORDS;
use crate::kernels::{collective::Network, sort::Packing};

/// The fewest units in a cube of packed records. Smaller cubes of several rows are no quicker.
const MIN_UNITS: usize = 128;
/// The most units in a cube. More could not each have the registers for their window.
const MAX_UNITS: usize = 512;

/// A shorter row is quicker padded than sorted in two parts.
const MIN_HEAD: usize = 128;

/// Columns whose words fill a sector of memory.
const NEIGHBOURS: usize = 8;

/// A tile of whole records. Larger ones save a launch, but leave too few cubes for a million keys.
const RECORDS_TILE: usize = 4096;

/// A cube's network, and how rows lie in its tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub network: Network,
    /// A row's slots in a tile.
    pub slots: usize,
    /// Absent for records of several words.
    pub packing: Option<Packing>,
}

/// Whether the rows are too few to fill the device, so that launches and waiting cost more than work.
fn are_few(problem: Problem) -> bool {
    problem.rows * problem.len.next_power_of_two() < 1024 * problem.tuning.parallelism
}

/// The network whose tile is the first of at least `size` slots, or the largest whose `sections` fit.
fn network(words: usize, items: usize, sections: usize, size: usize, capabilities: &Capabilities) -> Network {
    let most = MAX_UNITS.min(capabilities.max_units as usize);
    let mut network = Network { words, items, units: 32 };
    loop {
        let larger = Network { units: 2 * network.units, ..network };
        if network.tile() >= size
            || larger.units > most
            || 4 * (sections * larger.section() + LENGTH_WORDS) > capabilities.shared_bytes
        {
            return network;
        }
        network = larger;
    }
}

impl Tiling {
    /// Tiles that hold `together` rows, or as many as they can.
    pub fn new(problem: Problem, together: usize) -> Self {
        let Problem { key, len, capabilities, tuning, .. } = problem;
        let power = len.next_power_of_two();
        let packing = (key.words() == 1).then(|| match power {
            _ if key.width + power.ilog2() <= 32 => Packing::Whole,
            // Floats seldom share their high digit, where small integers all do. A shorter row's pass costs less than
            // looking for ties, and a longer row has too many.
            128..=1024 if key.dtype.is_float() && !tuning.short_of_shared => Packing::HighDigit,
            _ => Packing::RegisterStaged,
        });
        // Many items a unit trade least through shared memory. Few spread a few rows over more units.
        let choices: &[usize] = match (tuning.unrolls, are_few(problem), packing) {
            (false, _, Some(_)) => &[4, 8],
            (false, _, None) => &[4],
            (true, true, Some(_)) => &[8, 16, 32],
            (true, true, None) => &[8],
            // Sixteen let more units run at once, where shared memory is short or a pass mostly waits for memory.
            (true, false, Some(Packing::HighDigit)) => &[20, 24, 16, 32],
            (true, false, Some(Packing::RegisterStaged)) if power <= 256 => &[20, 24, 16, 32],
            (true, false, Some(_)) if tuning.short_of_shared => &[20, 24, 16, 32],
            (true, false, Some(_)) => &[20, 24, 32],
            (true, false, None) => &[10, 12, 8],
        };
        let words = if packing.is_some() { 1 } else { key.words() + 1 };
        let sections = packing.map_or(words, Packing::sections);
        let tilings = choices.iter().map(|&items| {
            let odd = items >> items.trailing_zeros();
            let slots = odd * len.div_ceil(odd).next_power_of_two();
            let network = network(words, items, sections, (together * slots).max(MIN_UNITS * items), capabilities);
            Self { network, slots, packing }
        });
        let fitting = tilings.filter(|tiling| tiling.slots <= tiling.network.tile());
        fitting.min_by_key(|tiling| (together * tiling.slots > tiling.network.tile(), tiling.slots)).unwrap_or_else(
            || {
                // A unit holds 32 words at most.
                let (words, items) = (key.words() + 1, if tuning.unrolls { 16 / key.words() } else { 4 });
                let network = network(words, items, words, RECORDS_TILE, capabilities);
                Self { network, slots: network.tile(), packing: None }
            },
        )
    }

    /// For many rows that are a little longer than a power of two: tiles for that head, and the slots for the
    /// remainder. Never for a single row, which may have a counter.
    pub fn with_remainder(problem: Problem) -> Option<(Self, usize)> {
        let head: usize = 1 << problem.len.ilog2();
        let (heads, rest) = (Problem { len: head, ..problem }, problem.len - head);
        // A key costs more in a remainder than in a network, most of all in a short one.
        let longest = match head {
            ..MIN_HEAD => 0,
            MIN_HEAD..1024 => head / 16,
            1024..4096 => head / 8,
            _ => head / 4,
        };
        let pays = (1..=longest).contains(&rest) && problem.rows > 1 && !are_few(heads);
        let tiling @ Self { network, .. } = pays.then(|| Self::new(heads, 1))?;
        // Only two sizes, so that lengths share their kernels.
        let slots = if rest <= head / 16 { head / 16 } else { longest }.max(head / network.items);
        let words = tiling.packing?.sections() * network.section() + network.tile() / head * slots;
        (4 * (words + LENGTH_WORDS) < problem.capabilities.shared_bytes).then_some((tiling, slots))
    }

    /// For rows that are neighbours in memory, if a tile holds enough of them to read and write whole sectors.
    pub fn of_columns(problem: Problem) -> Option<Self> {
        let tiling = Self::new(problem, NEIGHBOURS);
        // A tile that had to grow leaves fewer cubes, which must still fill the device.
        let grew = tiling.network.tile() > Self::new(problem, 1).network.tile();
        let fills = problem.rows >= if grew { problem.tuning.parallelism.max(NEIGHBOURS) } else { NEIGHBOURS };
        (NEIGHBOURS * tiling.slots <= tiling.network.tile() && fills).then_some(tiling)
    }
}
