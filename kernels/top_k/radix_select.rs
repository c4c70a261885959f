//! Finding the first `k` keys of a row without ordering them: a radix selection in one cube.
//!
//! Counts of one byte after another narrow down the `k`th ordered key. The keys below it win, and so do the
//! first few that equal it.

use cubecl::prelude::*;

use crate::kernels::sort::{parts::Parts, results::Results};
use crate::kernels::{collective::*, io::*, launch::*, numeric::*};

/// The largest `k`.
pub const MAX_WINNERS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    /// Its ordered key is one word.
    pub key: Key,
    /// At least one for each digit.
    pub units: usize,
    /// Keys that a unit holds, `units` apart: at most 32.
    pub items: usize,
    pub plane: Option<u32>,
}

/// What the counts of some digits have shown of the `k`th least ordered key.
#[derive(CubeType)]
pub struct Threshold {
    /// Those digits of it, with zeros below them.
    pub least: u32,
    /// How many of the keys that share those digits are among the first `k`.
    pub wanted: u32,
}

#[cube]
impl Threshold {
    /// Counts a key's digit at `shift`, if its higher ones are the threshold's.
    pub fn count(&self, histogram: &Histogram, ordered: u32, shift: u32) {
        let digit = ((ordered ^ self.least) >> shift) as usize;
        if digit < DIGITS {
            histogram.add(digit);
        }
    }

    /// Learns the digit at `shift`, from the `count` of this unit's. The whole cube calls it, and it ends with a barrier.
    pub fn narrow(&mut self, count: u32, shift: u32, scratch: &mut [u32], #[comptime] config: Config) {
        let mut found = Shared::<[u32]>::new_slice(2usize);
        let before = exclusive_sum(count, scratch, config.units, config.plane);
        if before < self.wanted && self.wanted <= before + count {
            found[0] = UNIT_POS;
            found[1] = before;
        }
        sync_cube();
        self.least |= found[0] << shift;
        self.wanted -= found[1];
    }

    /// That of the first `k` of the cube's ordered keys.
    fn of(ordered_keys: &Sequence<u32>, k: u32, scratch: &mut [u32], #[comptime] config: Config) -> Threshold {
        let (histogram, unit) = (Histogram::new(DIGITS), UNIT_POS as usize);
        histogram.clear(config.units);
        sync_cube();
        let passes = comptime!(config.key.digits() as u32).runtime();
        let mut threshold = Threshold { least: 0u32, wanted: k };
        for pass in 0..passes {
            let shift = 8 * (passes - 1 - pass);
            #[unroll]
            for i in 0..config.items {
                threshold.count(&histogram, ordered_keys[i], shift);
            }
            sync_cube();
            let mut count = 0u32;
            if unit < DIGITS {
                count = histogram.get(unit);
                histogram.set(unit, 0u32);
            }
            threshold.narrow(count, shift, scratch, config);
        }
        threshold
    }
}

/// From a bit for each of a unit's items to a bit for each of the 32 slots from `32 * UNIT_POS`. The whole cube calls
/// it.
#[cube]
fn by_slot(by_item: u32, #[comptime] config: Config) -> u32 {
    let mut shared = Shared::<[u32]>::new_slice(comptime!(banked_len(config.units)));
    let unit = UNIT_POS as usize;
    shared[banked(unit)] = by_item;
    sync_cube();
    let (item, first) = ((32 * unit / config.units) as u32, banked(32 * unit % config.units));
    let mut marks = 0u32;
    if item < comptime!(config.items as u32) {
        #[unroll]
        for i in 0..32usize {
            marks |= ((shared[first + i] >> item) & 1) << comptime!(i as u32);
        }
    }
    marks
}

/// Each cube writes the first `results.keep` keys of one part, in the order of their positions, after those of the
/// parts before.
#[derive(CubeType, CubeLaunch)]
pub struct RadixSelect {
    pub keys: RowReader,
    pub results: Results,
    pub parts: Parts,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for RadixSelect {
    fn run(&mut self) {
        let (keys, results, parts) = (&self.keys, &mut self.results, &self.parts);
        let config = comptime!(self.config);
        let (row, part, first, len) = parts.locate(CUBE_POS);
        if row >= parts.rows {
            terminate!();
        }
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        let mut winners = Shared::<[u32]>::new_slice(MAX_WINNERS);
        let (unit, k) = (UNIT_POS as usize, results.keep);

        // Slots past the end have the last ordered key and the last positions, so they never win.
        let end = first + len;
        let stripes =
            Stripes { row, first: first + unit, end, items: config.items, stride: config.units, width: 1usize };
        let loaded = stripes.load(keys);
        let mut ordered_keys = Sequence::<u32>::new();
        #[unroll]
        for i in 0..config.items {
            let ordered = to_ordered(&loaded[i], config.key);
            ordered_keys.push(select(stripes.column(i) < end, ordered[0], u32::MAX));
        }
        let threshold = Threshold::of(&ordered_keys, k as u32, scratch.as_mut_slice(), config);
        let (last, wanted) = (threshold.least, threshold.wanted);

        let mut below = 0u32;
        let mut ties = 0u32;
        #[unroll]
        for i in 0..config.items {
            below |= select(ordered_keys[i] < last, comptime!(1u32 << i), 0u32);
            ties |= select(ordered_keys[i] == last, comptime!(1u32 << i), 0u32);
        }
        let marks = Marks { before: by_slot(below, config), ties: by_slot(ties, config), first: 32 * UNIT_POS };
        marks.list(wanted, winners.as_mut_slice(), scratch.as_mut_slice(), config.units, config.plane);

        for column in range_stepped(unit, k, config.units.runtime()) {
            let position = first + winners[column] as usize;
            results.write_key(row, part * k + column, &keys.read(row, position));
            results.write_value(row, part * k + column, position as u32);
        }
    }
}
