//! The *radix rank* of each of a tile's keys: its place in a stable sort by one digit.
//!
//! The keys' order is by sub-plane, then by the call of [`RadixRank::count`], then by lane. The whole cube calls each
//! method, in the order in which they stand here.

use cubecl::prelude::*;

use super::histogram::Histogram;
use super::scan::{exclusive_sums, scan_words};
use crate::kernels::collective::plane::{match_any, sub_plane_size, sync_sub_plane};
use crate::kernels::io::*;

/// Values of a digit.
pub const DIGITS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ranking {
    /// At most one for each digit.
    pub units: usize,
    pub plane: Option<u32>,
    /// Lanes find those with their digit by ballots, and not in shared memory.
    pub ballots: bool,
}

impl Ranking {
    /// The consecutive digits that each unit keeps the counts of.
    pub const fn digits(&self) -> usize {
        DIGITS / self.units
    }

    const fn sub_planes(&self) -> usize {
        self.units / sub_plane_size(self.plane)
    }

    /// Words of shared memory that a [`RadixRank`] and its scan take.
    pub const fn shared_words(&self) -> usize {
        self.sub_planes() * DIGITS * if self.ballots { 1 } else { 2 } + scan_words(self.units)
    }
}

#[derive(CubeType)]
pub struct RadixRank {
    /// For each sub-plane and digit: its keys so far, and after the scan the rank of its first.
    pub counts: Histogram,
    /// Without ballots, lanes with one digit meet here. It is zero between calls.
    masks: Shared<[Atomic<u32>]>,
    #[cube(comptime)]
    config: Ranking,
}

/// The counts of a unit's digits: in the tile, and in the sub-planes before each.
#[derive(CubeType)]
pub struct DigitCounts {
    pub totals: Array<u32>,
    earlier: Sequence<u32>,
}

#[cube]
impl RadixRank {
    pub fn new(#[comptime] config: Ranking) -> RadixRank {
        let len = comptime!(config.sub_planes() * DIGITS);
        let masks = Shared::<[Atomic<u32>]>::new_slice(comptime!(if config.ballots { 1 } else { len }));
        RadixRank { counts: Histogram::new(len), masks, config }
    }

    /// Starts a tile. It ends with a barrier.
    pub fn clear(&self) {
        let config = comptime!(self.config);
        self.counts.clear(config.units);
        if !config.ballots {
            #[unroll]
            for i in 0..comptime!(config.sub_planes() * config.digits()) {
                self.masks[i * config.units + UNIT_POS as usize].store(0u32);
            }
        }
        sync_cube();
    }

    fn bin(&self, digit: u32) -> usize {
        UNIT_POS as usize / comptime!(sub_plane_size(self.config.plane)) * DIGITS + digit as usize
    }

    /// Counts a key, and gives its *mark*: its rank within its sub-plane and digit, above that digit.
    pub fn count(&self, digit: u32) -> u32 {
        let config = comptime!(self.config);
        let (bin, own) = (self.bin(digit), 1u32 << (UNIT_POS % comptime!(sub_plane_size(config.plane) as u32)));
        let matching = if config.ballots {
            match_any(digit, comptime!(config.plane.unwrap()))
        } else {
            self.masks[bin].fetch_or(own);
            sync_sub_plane(config.plane);
            self.masks[bin].load()
        };
        let rank = self.counts.get(bin) + (matching & (own - 1)).count_ones();
        sync_sub_plane(config.plane);
        // The last of them knows how many they are.
        if matching >> 1 < own {
            self.counts.set(bin, rank + 1);
            if !config.ballots {
                self.masks[bin].store(0u32);
            }
        }
        sync_sub_plane(config.plane);
        (rank << 8) | digit
    }

    /// The counts of this unit's digits. It starts with a barrier.
    pub fn totals(&self) -> DigitCounts {
        let digits = comptime!(self.config.digits());
        let mut counts = DigitCounts { totals: Array::<u32>::new(digits), earlier: Sequence::<u32>::new() };
        sync_cube();
        #[unroll]
        for i in 0..digits {
            #[unroll]
            for sub_plane in 0..comptime!(self.config.sub_planes()) {
                counts.earlier.push(counts.totals[i]);
                counts.totals[i] += self.counts.get(sub_plane * DIGITS + UNIT_POS as usize * digits + i);
            }
        }
        counts
    }

    /// The rank of the first key with each of this unit's digits. It ends with a barrier.
    pub fn scan(&self, counts: &DigitCounts, scratch: &mut [u32]) -> Array<u32> {
        let config = comptime!(self.config);
        let digits = comptime!(config.digits());
        let sub_planes = comptime!(config.sub_planes());
        let mut firsts = Array::<u32>::new(digits);
        copy_words(&counts.totals, &mut firsts, digits);
        exclusive_sums(&mut firsts, scratch, digits, config.units, config.plane);
        #[unroll]
        for i in 0..digits * sub_planes {
            let bin = comptime!(i % sub_planes * DIGITS + i / sub_planes) + UNIT_POS as usize * digits;
            self.counts.set(bin, firsts[comptime!(i / sub_planes)] + counts.earlier[i]);
        }
        sync_cube();
        firsts
    }

    /// The rank of the key with this mark.
    pub fn rank(&self, mark: u32) -> usize {
        (self.counts.get(self.bin(mark & 255)) + (mark >> 8)) as usize
    }
}
