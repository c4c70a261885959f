//! A row of one-word records in shared memory: a digit of an ordered key above its position.

use cubecl::prelude::*;

use super::bitonic::{Tile, TileExpand};
use crate::kernels::collective::*;

/// How the ordered keys become records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// An ordered key fits beside a position.
    Whole,
    /// One pass by the high bits of each key's place in its row's range leaves a few short *ties* or none, which are settled
    /// as they are written. If a long one is out of order, two passes follow after all.
    HighDigit,
    /// Two passes, low digit first, as a radix sort would. Registers hold what a pass does not need.
    RegisterStaged,
}

impl Packing {
    /// Sections of shared memory: one of records, and for `HighDigit` one of the ordered keys by their position.
    pub fn sections(self) -> usize {
        if matches!(self, Self::Whole | Self::RegisterStaged) { 1 } else { 2 }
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

    /// The ordered key of the key whose position a record holds.
    pub fn ordered(&self, shared: &[u32], record: u32) -> u32 {
        let network = comptime!(self.network);
        shared[comptime!(network.section()) + padded(self.start + (record & comptime!(self.columns)) as usize, network)]
    }

    /// The record and the ordered key at a `place` in shared memory, after the last `pass`. `RegisterStaged` leaves
    /// only ordered keys there.
    pub fn sorted(&self, shared: &[u32], place: usize, pass: usize, #[comptime] packing: Packing) -> (u32, u32) {
        let (shift, columns) = (comptime!(self.columns.count_ones()).runtime(), comptime!(self.columns).runtime());
        let mut record = shared[place];
        let mut ordered = record >> shift;
        if comptime!(packing == Packing::RegisterStaged) {
            ordered = record;
        } else if comptime!(packing != Packing::Whole) {
            if pass == HIGH {
                let high = shared[comptime!(self.network.section()) + place];
                record = self.record(shared, (high & columns) as usize);
                ordered = (high & !columns) | (record >> shift);
            } else {
                ordered = self.ordered(shared, record);
            }
        }
        (record, ordered)
    }

    /// How many keys of a sorted row, whose length is a power of two, are not above `ordered`.
    pub fn count_up_to(&self, shared: &[u32], ordered: u32, pass: usize, #[comptime] packing: Packing) -> usize {
        let mut found = 0usize;
        for level in 1..comptime!(self.columns.count_ones() as usize + 2).runtime() {
            let step = max(self.len >> level, 1usize);
            let place = padded(self.start + found + step - 1, comptime!(self.network));
            found += select(self.sorted(shared, place, pass, packing).1 <= ordered, step, 0usize);
        }
        let mut count = found;
        if comptime!(packing == Packing::HighDigit) && pass == HIGH_ALONE {
            // The search ends anywhere in a short tie, which is not in order.
            let mut other = found;
            let after = self.record(shared, min(found, self.len - 1));
            while other < found + REACH && self.ties(shared, other, after) {
                count += usize::cast_from(self.ordered(shared, self.record(shared, other)) <= ordered);
                other += 1;
            }
            other = found - 1;
            let before = self.record(shared, min(other, self.len - 1));
            while found - other < REACH + 1 && self.ties(shared, other, before) {
                count -= usize::cast_from(self.ordered(shared, self.record(shared, other)) > ordered);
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

    /// Marks the records of this unit's items, from `first`, that lie in short ties: a bit for each, in the gap after
    /// the items. Returns whether a long tie is out of order there.
    pub fn mark_ties(&self, shared: &mut [u32], first: usize) -> bool {
        let items = comptime!(self.network.items);
        let own = UNIT_POS as usize * comptime!(items + 1);
        let mut marks = u32::cast_from(self.ties(&*shared, first - 1, shared[own]));
        marks |=
            u32::cast_from(self.ties(&*shared, first + items, shared[own + items - 1])) << comptime!(items as u32 - 1);
        #[unroll]
        for i in 0..items - 1 {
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
            if column < self.len && self.ordered(&*shared, record) > self.ordered(&*shared, next) {
                let half = comptime!(REACH / 2);
                tangled = tangled
                    || self.ties(&*shared, column - half, record)
                    || self.ties(&*shared, column + 1 + half, record);
            }
        }
        shared[own + items] = marks;
        tangled
    }

    /// Where the record at `column` belongs, among those that it ties with.
    pub fn settle(&self, shared: &[u32], column: usize, record: u32, ordered: u32) -> usize {
        let mut settled = column;
        let mut other = column + 1;
        while self.ties(shared, other, record) {
            settled += usize::cast_from(self.ordered(shared, self.record(shared, other)) < ordered);
            other += 1;
        }
        other = column - 1;
        while self.ties(shared, other, record) {
            settled -= usize::cast_from(self.ordered(shared, self.record(shared, other)) > ordered);
            other -= 1;
        }
        settled
    }
}

/// Whether the record in the slot `ahead` of `first` was marked as lying in a short tie.
#[cube]
pub fn is_marked(shared: &[u32], first: usize, #[comptime] ahead: usize, #[comptime] items: usize) -> bool {
    let slot = first + comptime!(ahead % items);
    let marks = shared[slot / items * comptime!(items + 1) + comptime!(ahead / items * (items + 1) + items)];
    marks >> (slot % items) as u32 & 1 != 0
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

    /// The position in its row of record `i` of this unit's items.
    pub fn position(&self, #[comptime] i: usize, #[comptime] network: Network) -> u32 {
        let slots = comptime!(self.slots);
        (UNIT_POS as usize * network.items % slots + comptime!(i % slots)) as u32
    }

    /// Sorts the rows in the section at `base`, to which each unit brings its items of `records`.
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
        if unit * network.items % slots < self.len {
            compare(records, comptime!(Pattern::Sort(slots.min(network.items))), network.items, 1usize);
        }
        #[unroll]
        for i in 0..network.items {
            shared[base + unit * comptime!(network.items + 1) + i] = records[i];
        }
        sync_cube();
        Rows { base, len: self.len, slots, network }.merge(shared);
    }
}
