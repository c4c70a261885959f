//! Plans and launches of the bitonic sort.

use super::job::{Job, Outputs};
use crate::{
    Capabilities, Result,
    kernels::{
        collective::cube::bitonic::Network,
        numeric::key::Key,
        sort::{
            bitonic::{
                MergeAcross, MergeAcrossLaunch, Phase, RecordsLaunch, SortTiles, SortTilesLaunch, SourceKeysLaunch,
            },
            packed::{SortPacked, SortPackedLaunch},
            records::{Packing, REACH},
            remainder::RemaindersLaunch,
        },
    },
    launch::{Grid, Launch},
};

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    network: Network,
    /// A row's slots in a tile.
    slots: usize,
    /// Absent for records of several words.
    packing: Option<Packing>,
    across: bool,
    /// The slots for a row's remainder, if `slots` holds only its head.
    remainder: Option<usize>,
}

/// Whether the rows are too few to fill the device, so that launches and waiting cost more than work.
fn are_few(rows: usize, len: usize, capabilities: &Capabilities) -> bool {
    rows * len.next_power_of_two() < 1024 * capabilities.parallelism
}

/// The network whose tile is the first of at least `size` slots, or the largest whose `sections` fit.
fn network(words: usize, items: usize, sections: usize, size: usize, capabilities: &Capabilities) -> Network {
    let most = MAX_UNITS.min(capabilities.max_units as usize);
    let mut network = Network { words, items, units: 32 };
    loop {
        let larger = Network { units: 2 * network.units, ..network };
        if network.tile() >= size || larger.units > most || 4 * sections * larger.section() > capabilities.shared_bytes
        {
            return network;
        }
        network = larger;
    }
}

impl Plan {
    pub fn new(key: Key, rows: usize, len: usize, capabilities: &Capabilities) -> Self {
        Self::with_remainder(key, rows, len, capabilities)
            .unwrap_or_else(|| Self::with_rows(1, key, rows, len, capabilities))
    }

    /// For many rows that are a little longer than a power of two. Never for a single row, which may have a counter.
    fn with_remainder(key: Key, rows: usize, len: usize, capabilities: &Capabilities) -> Option<Self> {
        let head: usize = 1 << len.ilog2();
        // A key costs more in a remainder than in a network, most of all in a short one.
        let longest = match head {
            ..MIN_HEAD => 0,
            MIN_HEAD..1024 => head / 16,
            1024..4096 => head / 8,
            _ => head / 4,
        };
        let pays = (1..=longest).contains(&(len - head)) && rows > 1 && !are_few(rows, head, capabilities);
        let plan = pays.then(|| Self::with_rows(1, key, rows, head, capabilities))?;
        let network = plan.network;
        // Only two sizes, so that lengths share their kernels.
        let remainder = if len - head <= head / 16 { head / 16 } else { longest }.max(head / network.items);
        let words = plan.packing?.sections() * network.section() + network.tile() / head * remainder;
        (4 * words < capabilities.shared_bytes).then_some(Self { remainder: Some(remainder), ..plan })
    }

    /// One launch for rows that are neighbours in memory, if a tile holds enough of them to read and write whole sectors.
    pub fn across(key: Key, rows: usize, len: usize, capabilities: &Capabilities) -> Option<Self> {
        let plan = Self::with_rows(NEIGHBOURS, key, rows, len, capabilities);
        let fits = NEIGHBOURS * plan.slots <= plan.network.tile();
        // A tile that had to grow leaves fewer cubes, which must still fill the device.
        let grew = plan.network.tile() > Self::with_rows(1, key, rows, len, capabilities).network.tile();
        let fills = rows >= if grew { capabilities.parallelism.max(NEIGHBOURS) } else { NEIGHBOURS };
        (fits && fills && plan.packing.is_some()).then_some(Self { across: true, ..plan })
    }

    /// A plan whose tiles hold `together` rows, or as many as they can.
    fn with_rows(together: usize, key: Key, rows: usize, len: usize, capabilities: &Capabilities) -> Self {
        let power = len.next_power_of_two();
        let packing = (key.words() == 1).then(|| match power {
            _ if key.width + power.ilog2() <= 32 => Packing::Whole,
            _ if capabilities.short_of_shared => Packing::RegisterStaged,
            // Floats seldom share their high digit, where small integers all do. A shorter row's pass costs less than
            // looking for ties, and a longer row has too many.
            128..=1024 if key.dtype.is_float() => Packing::HighDigit,
            _ => Packing::Digits,
        });
        // Many items a unit trade least through shared memory. Few spread a few rows over more units.
        let choices: &[usize] = match (capabilities.unrolls, are_few(rows, len, capabilities), packing) {
            (false, _, Some(_)) => &[4, 8],
            (false, _, None) => &[4],
            (true, true, Some(_)) => &[8, 16, 32],
            (true, true, None) => &[8],
            // Sixteen let more units run at once, where shared memory is short or one pass mostly waits for memory.
            (true, false, Some(packing)) if capabilities.short_of_shared || packing == Packing::HighDigit => {
                &[20, 24, 16, 32]
            }
            (true, false, Some(_)) => &[20, 24, 32],
            (true, false, None) => &[10, 12, 8],
        };
        let words = if packing.is_some() { 1 } else { key.words() + 1 };
        let plans = choices.iter().map(|&items| {
            let odd = items >> items.trailing_zeros();
            let slots = odd * len.div_ceil(odd).next_power_of_two();
            Self {
                network: network(
                    words,
                    items,
                    packing.map_or(words, Packing::sections),
                    (together * slots).max(MIN_UNITS * items),
                    capabilities,
                ),
                slots,
                packing,
                across: false,
                remainder: None,
            }
        });
        plans
            .filter(|plan| plan.slots <= plan.network.tile())
            .min_by_key(|plan| (together * plan.slots > plan.network.tile(), plan.slots))
            .unwrap_or_else(|| {
                // A unit holds 32 words at most.
                let (words, items) = (
                    key.words() + 1,
                    if !capabilities.unrolls {
                        4
                    } else if key.words() == 1 {
                        16
                    } else {
                        8
                    },
                );
                let network = network(words, items, words, RECORDS_TILE, capabilities);
                Self { network, slots: network.tile(), packing: None, across: false, remainder: None }
            })
    }

    /// Whether one cube writes a whole row of `len`.
    pub fn holds(&self, len: usize) -> bool {
        len <= self.network.tile() + self.remainder.unwrap_or(0)
    }

    pub fn needs_scratch(&self, len: usize) -> bool {
        self.remainder.is_some() || !self.holds(len)
    }

    /// Sorts the rows' remainders, which have `slots` each.
    fn sort_remainders(&self, launch: &mut Launch, job: &Job, slots: usize) -> Result<RemaindersLaunch> {
        let remainders = job.part(self.slots, job.len() - self.slots);
        let keep = job.outputs.keep.min(remainders.len());
        let order = job.scratch(keep, 4)?;
        let remainders = Job { outputs: Outputs { values: Some(order.clone()), keep, ..Outputs::NONE }, ..remainders };
        Self::new(job.key, job.rows(), remainders.len(), job.capabilities()).launch(&remainders)?;
        let (halvings, rows) = (keep.next_power_of_two().ilog2() as usize, self.network.tile() / self.slots);
        Ok(RemaindersLaunch { order: order.reader(launch), len: keep, halvings, slots, rows })
    }

    pub fn launch(&self, job: &Job) -> Result<()> {
        let (network, key, units) = (self.network, job.key, self.network.units);
        if let Some(packing) = self.packing {
            let mut launch = job.launch();
            let remainders = self.remainder.map(|slots| self.sort_remainders(&mut launch, job, slots)).transpose()?;
            let heads = self.remainder.map(|_| job.part(0, self.slots));
            let (tiles, cubes) = heads.as_ref().unwrap_or(job).tiles(&mut launch, network.tile(), self.slots);
            let arguments = SortPackedLaunch {
                keys: job.keys.reader(&mut launch),
                results: job.outputs.args(&mut launch),
                tiles,
                remainders: remainders.into(),
                key,
                network,
                packing,
                across: self.across,
                // `RegisterStaged` makes no use of this, so it is spared a second kernel.
                early: packing != Packing::RegisterStaged && 2 * (job.outputs.keep + REACH) <= self.slots,
            };
            // SAFETY: a tile reads and writes only the rows and columns that exist.
            return unsafe { launch.run::<SortPacked>(Grid { cubes, units }, arguments) };
        }

        // A tile is a power of two wherever a row has several.
        let tile_bits = network.tile().ilog2() as usize;
        let row_bits = tile_bits + job.len().div_ceil(network.tile()).next_power_of_two().ilog2() as usize;
        let words = network.words - 1;
        let scratch = |size: usize| job.scratch(job.len(), size).map(|rows| rows.tensor);
        let positions = (!self.holds(job.len())).then(|| scratch(4)).transpose()?;
        // For the values of bytes alone, a word for each ordered key would pass the limit on scratch memory.
        let stores_keys = job.keys.size() > 1 || job.outputs.values.is_some();
        let ordered_keys = (positions.is_some() && stores_keys).then(|| scratch(4 * words)).transpose()?;
        let records = |launch: &mut Launch| {
            positions.as_ref().map(|positions| RecordsLaunch {
                positions: launch.words_mut(positions),
                ordered_keys: ordered_keys.as_ref().map(|ordered_keys| launch.words_mut(ordered_keys)).into(),
                keys: (!stores_keys).then(|| SourceKeysLaunch { reader: job.keys.reader(launch), key }).into(),
                pitch: job.len(),
                words,
            })
        };
        for bits in tile_bits..=row_bits {
            let half = 1 << (bits - 1);
            for top in (tile_bits + 1..=bits).rev().step_by(network.steps()) {
                let (mut launch, cubes) = (job.launch(), 1 << (row_bits - tile_bits));
                let arguments = MergeAcrossLaunch {
                    records: records(&mut launch).expect("a row of several tiles has records"),
                    length: job.length(&mut launch),
                    rows: job.rows(),
                    cubes,
                    half,
                    low: top - network.steps(),
                    network,
                    mirrored: top == bits,
                };
                // SAFETY: a window reads and writes only the positions before the row's end.
                unsafe { launch.run::<MergeAcross>(Grid { cubes: job.rows() * cubes, units }, arguments) }?;
            }
            let (mut launch, phase) = (job.launch(), Phase { first: bits == tile_bits, last: bits >= row_bits });
            let (tiles, cubes) = job.tiles(&mut launch, network.tile(), self.slots);
            let arguments = SortTilesLaunch {
                keys: job.keys.reader(&mut launch),
                records: records(&mut launch).into(),
                results: if phase.last { &job.outputs } else { &Outputs::NONE }.args(&mut launch),
                tiles,
                half,
                key,
                network,
                phase,
            };
            // SAFETY: a tile reads and writes only the rows and columns that exist.
            unsafe { launch.run::<SortTiles>(Grid { cubes, units }, arguments) }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn every_network_fits_the_least_shared_memory() {
        let capabilities = Capabilities::minimal();
        for dtype in DType::ALL {
            for (rows, len) in
                [(1, 1), (1 << 20, 33), (3, 1024), (1 << 20, 2049), (1 << 20, 2304), (3, 5000), (1, 1 << 24)]
            {
                let plan = Plan::new(Key::new(dtype, false), rows, len, &capabilities);
                let Plan { network, packing, slots, remainder, .. } = plan;
                let remainders = network.tile() / slots * remainder.unwrap_or(0);
                let words = packing.map_or(network.words, Packing::sections) * network.section() + remainders;
                assert!(4 * words <= 16 << 10 && network.units <= 256, "{plan:?}");
                assert!(packing.is_none() || plan.holds(len), "{plan:?}");
            }
        }
    }

    #[test]
    fn only_many_rows_have_remainders() {
        let capabilities = Capabilities { parallelism: 1, ..Capabilities::minimal() };
        let remainder = |rows, len| Plan::new(Key::new(DType::F32, false), rows, len, &capabilities).remainder;
        assert_eq!([remainder(2, 2049), remainder(2, 2304)], [Some(128), Some(256)]);
        assert_eq!([remainder(1, 2049), remainder(2, 129), remainder(2, 2048), remainder(2, 2305)], [None; 4]);
    }
}
