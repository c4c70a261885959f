//! A row of one-word records in shared memory: a digit of a key's code above its position.

use cubecl::prelude::*;

use super::bitonic::{Tile, TileExpand};
use crate::kernels::collective::cube::bitonic::{Network, Pattern, Rows, compare, padded};

/// How the codes become records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// A code fits beside a position.
    Whole,
    /// It takes two passes, low digit first, as a radix sort would.
    Digits,
    /// One pass by the high digit leaves a few short *ties*, which are settled as they are written. If a long one is
    /// out of order, the two passes follow after all.
    HighDigit,
    /// As `Digits`, with the second plane held in registers.
    Held,
}

impl Packing {
    /// Planes of shared memory: one of records, and for some packings one of the codes by their position.
    pub fn planes(self) -> usize {
        if matches!(self, Self::Whole | Self::Held) { 1 } else { 2 }
    }
}

/// The passes, in their order.
pub const HIGH_ALONE: usize = 0;
pub const LOW: usize = 1;
pub const HIGH: usize = 2;

/// How far a key looks for those that it ties with.
pub const REACH: usize = 16;

/// A row in shared memory.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Row {
    /// Its first slot.
    start: usize,
    len: usize,
    /// Ones over the position in a record.
    #[cube(comptime)]
    columns: u32,
    #[cube(comptime)]
    network: Network,
}

#[cube]
impl Row {
    pub fn record(&self, shared: &[u32], column: usize) -> u32 {
        shared[padded(self.start + column, comptime!(self.network))]
    }

    /// The code of the key whose position a record holds.
    pub fn code(&self, shared: &[u32], record: u32) -> u32 {
        let network = comptime!(self.network);
        shared[comptime!(network.plane()) + padded(self.start + (record & comptime!(self.columns)) as usize, network)]
    }

    /// The record and the code at a `place` in shared memory, after the last `pass`. `Held` leaves only codes there.
    pub fn sorted(&self, shared: &[u32], place: usize, pass: usize, #[comptime] packing: Packing) -> (u32, u32) {
        let (shift, columns) = (comptime!(self.columns.count_ones()).runtime(), comptime!(self.columns).runtime());
        let mut record = shared[place];
        let mut code = record >> shift;
        if comptime!(packing == Packing::Held) {
            code = record;
        } else if comptime!(packing != Packing::Whole) {
            if comptime!(packing == Packing::Digits) || pass == HIGH {
                let high = shared[comptime!(self.network.plane()) + place];
                record = self.record(shared, (high & columns) as usize);
                code = (high & !columns) | (record >> shift);
            } else {
                code = self.code(shared, record);
            }
        }
        (record, code)
    }

    /// How many keys of a sorted row, whose length is a power of two, are not above `code`.
    pub fn count_up_to(&self, shared: &[u32], code: u32, pass: usize, #[comptime] packing: Packing) -> usize {
        let mut found = 0usize;
        for level in 1..comptime!(self.columns.count_ones() as usize + 2).runtime() {
            let step = max(self.len >> level, 1usize);
            let place = padded(self.start + found + step - 1, comptime!(self.network));
            found += select(self.sorted(shared, place, pass, packing).1 <= code, step, 0usize);
        }
        let mut count = found;
        if comptime!(packing == Packing::HighDigit) && pass == HIGH_ALONE {
            // The search ends anywhere in a short tie, which is not in order.
            let mut other = found;
            while other < found + REACH && self.ties(shared, other, code) {
                count += usize::cast_from(self.code(shared, self.record(shared, other)) <= code);
                other += 1;
            }
            other = found - 1;
            while found - other < REACH + 1 && self.ties(shared, other, code) {
                count -= usize::cast_from(self.code(shared, self.record(shared, other)) > code);
                other -= 1;
            }
        }
        count
    }

    /// Whether the row has a `column`, with the high digit of `record`. One before its start wraps past its end.
    fn ties(&self, shared: &[u32], column: usize, record: u32) -> bool {
        let other = self.record(shared, min(column, self.len - 1));
        column < self.len && other ^ record <= comptime!(self.columns)
    }

    /// Marks the records of this unit's block, from `first`, that lie in short ties: a bit for each, in the gap after the
    /// block. Returns whether a long tie is out of order there.
    pub fn mark_ties(&self, shared: &mut [u32], first: usize) -> bool {
        let block = comptime!(self.network.block);
        let own = UNIT_POS as usize * comptime!(block + 1);
        let mut marks = u32::cast_from(self.ties(&*shared, first - 1, shared[own]));
        marks |=
            u32::cast_from(self.ties(&*shared, first + block, shared[own + block - 1])) << comptime!(block as u32 - 1);
        #[unroll]
        for i in 0..block - 1 {
            marks |=
                select(shared[own + i] ^ shared[own + i + 1] <= comptime!(self.columns), comptime!(3u32 << i), 0u32);
        }
        let mut tangled = false;
        let mut left = select(first < self.len, marks, 0u32);
        while left != 0 {
            let i = 31 - left.leading_zeros();
            let (column, record) = (first + i as usize, shared[own + i as usize]);
            left ^= 1u32 << i;
            if self.ties(&*shared, column - REACH, record) || self.ties(&*shared, column + REACH, record) {
                marks ^= 1u32 << i;
            }
            let next = self.record(&*shared, min(column + 1, self.len - 1));
            if column < self.len && self.code(&*shared, record) > self.code(&*shared, next) {
                let half = comptime!(REACH / 2);
                tangled = tangled
                    || self.ties(&*shared, column - half, record)
                    || self.ties(&*shared, column + 1 + half, record);
            }
        }
        shared[own + block] = marks;
        tangled
    }

    /// Where the record at `column` belongs, among those that it ties with.
    pub fn settle(&self, shared: &[u32], column: usize, record: u32, code: u32) -> usize {
        let mut settled = column;
        let mut other = column + 1;
        while self.ties(shared, other, record) {
            settled += usize::cast_from(self.code(shared, self.record(shared, other)) < code);
            other += 1;
        }
        other = column - 1;
        while self.ties(shared, other, record) {
            settled -= usize::cast_from(self.code(shared, self.record(shared, other)) > code);
            other -= 1;
        }
        settled
    }
}

/// Whether the record in the slot `ahead` of `first` was marked as lying in a short tie.
#[cube]
pub fn is_marked(shared: &[u32], first: usize, #[comptime] ahead: usize, #[comptime] block: usize) -> bool {
    let slot = first + comptime!(ahead % block);
    let marks = shared[slot / block * comptime!(block + 1) + comptime!(ahead / block * (block + 1) + block)];
    marks >> (slot % block) as u32 & 1 != 0
}

/// Ones over the positions in a row of `slots`.
pub fn columns(slots: usize) -> u32 {
    slots.next_power_of_two() as u32 - 1
}

#[cube]
impl Tile {
    pub fn row(&self, index: usize, #[comptime] network: Network) -> Row {
        let slots = comptime!(self.slots);
        Row { start: index * slots, len: self.len, columns: comptime!(columns(slots)), network }
    }

    /// The position in its row of record `i` of this unit's block.
    pub fn position(&self, #[comptime] i: usize, #[comptime] network: Network) -> u32 {
        let slots = comptime!(self.slots);
        (UNIT_POS as usize * network.block % slots + comptime!(i % slots)) as u32
    }

    /// Sorts the rows in the plane at `base`, to which each unit brings its block of `records`.
    ///
    /// The whole cube calls it, and it ends with a barrier.
    pub fn sort_records(
        &self,
        shared: &mut [u32],
        records: &mut Array<u32>,
        base: usize,
        #[comptime] network: Network,
    ) {
        let (slots, unit) = (comptime!(self.slots), UNIT_POS as usize);
        if unit * network.block % slots < self.len {
            compare(records, comptime!(Pattern::Sort(slots.min(network.block))), network.block, 1usize);
        }
        #[unroll]
        for i in 0..network.block {
            shared[base + unit * comptime!(network.block + 1) + i] = records[i];
        }
        sync_cube();
        Rows { base, len: self.len, slots, network }.merge(shared);
    }
}
