//! Filling a table of taps: by a launch of its own, or by each cube for itself.

use cubecl::{prelude::*, std::FastDivmod};

use super::taps::{Computed, Section};
use crate::kernels::{launch::*, numeric::*};

/// The most words in a table that a cube fills for itself.
pub const OWN_TABLE: usize = 2048;

/// One axis's part of a table.
#[derive(CubeType, CubeLaunch)]
pub struct Entry {
    pub taps: Computed,
    pub section: Section,
    pub results: FastDivmod<usize>,
}

#[cube]
impl Entry {
    /// Writes one tap of result `index`, and with the first its span.
    fn write(&self, table: &mut [u32], index: usize, tap: usize) {
        let (section, (start, count)) = (&self.section, self.taps.span(index));
        let weight = Bits::reinterpret(self.taps.weight(index, start + tap));
        if tap == 0 {
            table[section.base + index] = start as u32;
            table[section.base + section.results + index] = count as u32;
        }
        if tap < section.taps {
            let mut low = u32::cast_from(weight);
            if comptime!(section.dtype.size() == 8) {
                // The low word is not stored plain, for the reason that `Binding::Pairs` gives.
                let high = u32::cast_from(weight >> bits(32u64));
                table[section.place(index, tap, 1usize)] = high;
                low ^= high;
            }
            table[section.place(index, tap, 0usize)] = low;
        }
    }
}

/// Fills the table. A unit works out one tap of one result of each axis.
#[derive(CubeType, CubeLaunch)]
pub struct Tabulate {
    pub table: Box<[u32]>,
    pub entries: Sequence<Entry>,
    #[cube(comptime)]
    pub dtype: DType,
}

#[cube]
impl Kernel for Tabulate {
    fn run(&mut self) {
        compute_in(comptime!(self.dtype));
        #[unroll]
        for axis in 0..self.entries.len() {
            let entry = &self.entries[axis];
            let (tap, index) = entry.results.div_mod(ABSOLUTE_POS);
            if tap < entry.section.taps {
                entry.write(&mut self.table, index, tap);
            }
        }
    }
}

/// Where a kernel's tabled taps are.
#[derive(CubeType, CubeLaunch)]
pub struct Table {
    /// What [`Tabulate`] has written.
    pub words: ComptimeOption<Box<[u32]>>,
    /// Or what each cube writes to shared memory, with at most so many `taps`. With neither, no taps are tabled.
    pub entries: Sequence<Entry>,
    #[cube(comptime)]
    pub taps: usize,
}

#[cube]
impl Table {
    /// The cube's own table, if it has one. The whole cube calls it, after `compute_in`.
    pub fn own(&self) -> Shared<[u32]> {
        let axes = self.entries.len().comptime();
        let mut table = Shared::<[u32]>::new_slice(comptime!(if axes > 0 { OWN_TABLE } else { 1 }));
        #[unroll]
        for axis in 0..axes {
            let entry = &self.entries[axis];
            // Short axes fall to different planes.
            let first = (UNIT_POS + comptime!(96 * axis as u32)) % CUBE_DIM;
            for index in range_stepped(first as usize, entry.section.results, CUBE_DIM as usize) {
                #[unroll]
                for tap in 0..comptime!(self.taps) {
                    entry.write(table.as_mut_slice(), index, tap.runtime());
                }
            }
        }
        if axes > 0 {
            sync_cube();
        }
        table
    }

    /// The words of the table, given the cube's [`own`](Self::own).
    pub fn words<'a>(&'a self, own: &'a [u32]) -> &'a [u32] {
        #[comptime]
        match &self.words {
            ComptimeOption::Some(words) => words,
            ComptimeOption::None => own,
        }
    }
}
