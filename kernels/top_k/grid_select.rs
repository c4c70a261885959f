//! A radix selection across the cubes of several launches, for more winners than one cube can hold.
//!
//! Each launch of [`CountDigit`] narrows the threshold by a byte. [`CopyWinners`] then writes the winners in the order of
//! their positions.

use cubecl::prelude::*;

use super::radix_select::{Config, Threshold};
use crate::kernels::sort::{parts::Parts, results::Results};
use crate::kernels::{collective::*, io::*, launch::*, numeric::*};

/// Words that a part leaves: for each last digit, and for one past the greatest, how many of its keys are less.
pub const PART_WORDS: usize = DIGITS + 1;

/// Rows, and what is known of their thresholds. A cube has one part, and a unit for each digit.
#[derive(CubeType, CubeLaunch)]
pub struct Selection {
    pub keys: RowReader,
    pub parts: Parts,
    pub k: usize,
    /// The counts of each row, pass and digit, which start as zeros.
    pub totals: Box<[Atomic<u32>]>,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Selection {
    fn total(&self, row: usize, pass: usize) -> usize {
        (row * comptime!(self.config.key.digits()) + pass) * DIGITS + UNIT_POS as usize
    }

    fn shift(&self, pass: usize) -> u32 {
        8 * (comptime!(self.config.key.digits() - 1) - pass) as u32
    }

    /// A row's threshold after so many `passes`. The whole cube calls it.
    fn threshold(&self, row: usize, passes: usize, scratch: &mut [u32]) -> Threshold {
        let mut threshold = Threshold { least: 0u32, wanted: self.k as u32 };
        for pass in 0..passes {
            let count = self.totals[self.total(row, pass)].load();
            threshold.narrow(count, self.shift(pass), scratch, comptime!(self.config));
        }
        threshold
    }
}

/// Counts the digit of one `pass`. The last also fills `counts`, with [`PART_WORDS`] for each part.
#[derive(CubeType, CubeLaunch)]
pub struct CountDigit {
    pub selection: Selection,
    pub counts: Box<[u32]>,
    pub pass: usize,
}

#[cube]
impl Kernel for CountDigit {
    fn run(&mut self) {
        let (selection, unit) = (&self.selection, UNIT_POS as usize);
        let config = comptime!(selection.config);
        let (row, _, first, len) = selection.parts.locate(CUBE_POS);
        if row >= selection.parts.rows {
            terminate!();
        }
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        let histogram = Histogram::new(DIGITS);
        histogram.clear(config.units);
        sync_cube();
        let threshold = selection.threshold(row, self.pass, scratch.as_mut_slice());
        let (shift, end) = (selection.shift(self.pass), first + len);
        let mut less = 0u32;
        for first in range_stepped(first + unit, end, comptime!(config.items * config.units).runtime()) {
            let stripes = Stripes { row, first, end, items: config.items, stride: config.units, width: 1usize };
            let loaded = stripes.load(&selection.keys);
            #[unroll]
            for i in 0..config.items {
                let ordered = to_ordered(&loaded[i], config.key);
                if stripes.column(i) < end {
                    threshold.count(&histogram, ordered[0], shift);
                    less += u32::cast_from(ordered[0] < threshold.least);
                }
            }
        }
        sync_cube();
        let count = histogram.get(unit);
        if count > 0 {
            selection.totals[selection.total(row, self.pass)].fetch_add(count);
        }
        if shift == 0 {
            let less = sums(less, scratch.as_mut_slice(), config).1;
            let before = less + sums(count, scratch.as_mut_slice(), config).0;
            self.counts[CUBE_POS * PART_WORDS + unit + 1] = before + count;
            if unit == 0 {
                self.counts[CUBE_POS * PART_WORDS] = less;
            }
        }
    }
}

/// The sum of `value` over the units before this one, and over all. It starts with a barrier.
#[cube]
fn sums(value: u32, scratch: &mut [u32], #[comptime] config: Config) -> (u32, u32) {
    sync_cube();
    sum_and_total(value, scratch, config.units, config.plane)
}

/// Writes the keys below the threshold, and the first few that equal it.
#[derive(CubeType, CubeLaunch)]
pub struct CopyWinners {
    pub selection: Selection,
    pub counts: Box<[u32]>,
    pub results: Results,
}

#[cube]
impl Kernel for CopyWinners {
    fn run(&mut self) {
        let (selection, unit) = (&self.selection, UNIT_POS as usize);
        let config = comptime!(selection.config);
        let (row, part, first, len) = selection.parts.locate(CUBE_POS);
        if row >= selection.parts.rows {
            terminate!();
        }
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        let threshold = selection.threshold(row, comptime!(config.key.digits()).runtime(), scratch.as_mut_slice());

        // The keys of the parts before that are less than the threshold, and that equal it.
        let mut less = 0u32;
        let mut ties = 0u32;
        for other in range_stepped(CUBE_POS - part + unit, CUBE_POS, config.units.runtime()) {
            let place = other * PART_WORDS + (threshold.least & 255) as usize;
            less += self.counts[place];
            ties += self.counts[place + 1] - self.counts[place];
        }
        less = sums(less, scratch.as_mut_slice(), config).1;
        ties = sums(ties, scratch.as_mut_slice(), config).1;

        let end = first + len;
        for first in range_stepped(first, end, comptime!(config.items * config.units).runtime()) {
            let stripes = Stripes {
                row,
                first: first + unit * config.items,
                end,
                items: config.items,
                stride: 1usize,
                width: 1usize,
            };
            let loaded = stripes.load(&selection.keys);
            // Each is 1 for a key that is less, and 2^16 for a tie.
            let mut marks = Sequence::<u32>::new();
            let mut own = 0u32;
            #[unroll]
            for i in 0..config.items {
                let ordered = to_ordered(&loaded[i], config.key);
                let mark =
                    select(ordered[0] == threshold.least, 65_536u32, u32::cast_from(ordered[0] < threshold.least));
                marks.push(select(stripes.column(i) < end, mark, 0u32));
                own += marks[i];
            }
            let (before, total) = sums(own, scratch.as_mut_slice(), config);
            let mut earlier = before;
            #[unroll]
            for i in 0..config.items {
                let earlier_ties = ties + (earlier >> 16);
                let column = (less + (earlier & 0xffff) + min(earlier_ties, threshold.wanted)) as usize;
                if (marks[i] == 1 || (marks[i] > 1 && earlier_ties < threshold.wanted)) && column < selection.k {
                    self.results.write_key(row, column, &loaded[i]);
                    self.results.write_value(row, column, stripes.column(i) as u32);
                }
                earlier += marks[i];
            }
            less += total & 0xffff;
            ties += total >> 16;
        }
    }
}
