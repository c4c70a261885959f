//! Sorting short rows whose codes are one word.
//!
//! A record is one word too, so that a comparison is a `min` and a `max`: a digit of the code above a position.

use cubecl::prelude::*;

use super::{
    bitonic::{Tile, TileExpand, Tiles, place},
    key::Key,
    lines::{Lines, Results},
    network::{Network, Pattern, Rows, compare, padded},
    sweep::{Sweep, first_slot, split},
};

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
}

impl Packing {
    /// Planes of shared memory: one of records, and one of the codes by their position.
    pub fn planes(self) -> usize {
        if self == Self::Whole { 1 } else { 2 }
    }
}

/// The passes, in their order.
const HIGH_ALONE: usize = 0;
const LOW: usize = 1;
const HIGH: usize = 2;

/// How far a key looks for those that it ties with.
pub const REACH: usize = 16;

/// A row in shared memory.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Row {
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
    fn record(&self, shared: &[u32], column: usize) -> u32 {
        shared[padded(self.start + column, comptime!(self.network))]
    }

    /// The code of the key whose position a record holds.
    fn code(&self, shared: &[u32], record: u32) -> u32 {
        let network = comptime!(self.network);
        shared[comptime!(network.plane()) + padded(self.start + (record & comptime!(self.columns)) as usize, network)]
    }

    /// Whether the row has a `column`, with the high digit of `record`. One before its start wraps past its end.
    fn ties(&self, shared: &[u32], column: usize, record: u32) -> bool {
        let other = self.record(shared, min(column, self.len - 1));
        column < self.len && other ^ record <= comptime!(self.columns)
    }

    /// Marks the records of this unit's block, from `first`, that lie in short ties: a bit for each, in the gap after the
    /// block. Returns whether a long tie is out of order there.
    fn mark_ties(&self, shared: &mut [u32], first: usize) -> bool {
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
    fn settle(&self, shared: &[u32], column: usize, record: u32, code: u32) -> usize {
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
fn is_marked(shared: &[u32], first: usize, #[comptime] ahead: usize, #[comptime] block: usize) -> bool {
    let slot = first + comptime!(ahead % block);
    let marks = shared[slot / block * comptime!(block + 1) + comptime!(ahead / block * (block + 1) + block)];
    marks >> (slot % block) as u32 & 1 != 0
}

/// Ones over the positions in a row of `slots`.
fn columns(slots: usize) -> u32 {
    slots.next_power_of_two() as u32 - 1
}

#[cube]
impl Tile {
    fn row(&self, index: usize, #[comptime] network: Network) -> Row {
        let slots = comptime!(self.slots);
        Row { start: index * slots, len: self.len, columns: comptime!(columns(slots)), network }
    }

    /// Sorts every row's records for one pass. The whole cube calls it, after a barrier, and it ends with one.
    fn sort(&self, shared: &mut [u32], pass: usize, #[comptime] network: Network, #[comptime] packing: Packing) {
        let (slots, plane) = (comptime!(self.slots), comptime!(network.plane()));
        let (shift, columns) = (comptime!(columns(slots).count_ones()).runtime(), comptime!(columns(slots)).runtime());
        let (first, own) = (UNIT_POS as usize * network.block, UNIT_POS as usize * comptime!(network.block + 1));
        let mut registers = Array::new(network.block);
        if comptime!(packing != Packing::Whole) && pass == HIGH {
            #[unroll]
            for i in 0..network.block {
                let code = self.row(first / slots + comptime!(i / slots), network).code(&*shared, shared[own + i]);
                registers[i] = (code & !columns) + (first % slots + comptime!(i % slots)) as u32;
            }
            sync_cube();
        } else {
            let digit = select(pass == LOW, columns, !columns);
            #[unroll]
            for i in 0..network.block {
                let code = shared[comptime!((packing.planes() - 1) * plane) + own + i];
                let above = if comptime!(packing == Packing::Whole) {
                    code << shift
                } else {
                    (code & digit) << select(pass == LOW, shift, 0u32)
                };
                registers[i] = above + (first % slots + comptime!(i % slots)) as u32;
            }
        }
        if first % slots < self.len {
            compare(&mut registers, comptime!(Pattern::Sort(slots.min(network.block))), network.block, 1usize);
        }
        let base = select(pass == HIGH, plane, 0usize);
        #[unroll]
        for i in 0..network.block {
            shared[base + own + i] = registers[i];
        }
        sync_cube();
        Rows { base, len: self.len, slots, network }.merge(shared);
    }
}

/// Each cube sorts the rows of one tile. It goes `across` them where they, and not their keys, are neighbours in memory.
///
/// `early` promises that the kept keys, and [`REACH`] more, lie in the first half of a row's slots.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn sort_packed(
    keys: &Lines,
    results: &mut Results,
    tiles: &Tiles,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] packing: Packing,
    #[comptime] across: bool,
    #[comptime] early: bool,
) {
    let tile = tiles.own(comptime!(network.tile()));
    if tile.is_empty() {
        terminate!();
    }
    let (slots, plane) = (comptime!(tile.slots), comptime!(network.plane()));
    let (shift, columns) = (comptime!(columns(slots).count_ones()).runtime(), comptime!(columns(slots)).runtime());
    let mut shared = Shared::<[u32]>::new_slice(comptime!(packing.planes() * plane));
    let tangled = Shared::<[Atomic<u32>]>::new_slice(1usize);
    let unit = UNIT_POS as usize;

    let sweep = comptime!(Sweep::new(network.units, network.block, (network.block / 2).max(10), slots, across));
    tile.fill(keys, shared.as_mut_slice(), comptime!(packing.planes() - 1), sweep, key, network);
    if comptime!(packing == Packing::HighDigit) && unit == 0 {
        tangled[0].store(0u32);
    }
    sync_cube();

    let mut pass = comptime!(if packing == Packing::Digits { LOW } else { HIGH_ALONE }).runtime();
    if comptime!(packing == Packing::Whole) {
        // Not in the loop: for one that never repeats, CubeCL 0.11 writes SPIR-V that crashes NVIDIA's driver and Mesa's.
        tile.sort(shared.as_mut_slice(), pass, network, packing);
    } else {
        // A loop, so that all passes share their code.
        loop {
            tile.sort(shared.as_mut_slice(), pass, network, packing);
            let mut done = pass == HIGH;
            if comptime!(packing == Packing::HighDigit) {
                if pass == HIGH_ALONE {
                    let first = unit * network.block;
                    if tile.row(first / slots, network).mark_ties(shared.as_mut_slice(), first % slots) {
                        tangled[0].store(1u32);
                    }
                    // A barrier too. It tells a compiler that the whole cube leaves the loop together.
                    done = workgroup_uniform_load_atomic(&tangled[0]) == 0;
                }
            }
            if done {
                break;
            }
            pass += 1;
        }
    }

    let keep = min(results.keep, tile.len);
    let sweep = comptime!(Sweep::new(network.units, network.block, 10, slots, across));
    let wanted = comptime!((0..sweep.batch).filter(|&i| !(early && sweep.is_late(i))).collect::<Vec<usize>>());
    for round in 0..comptime!(sweep.rounds).runtime() {
        let first = first_slot(round, sweep);
        let mut found = Sequence::<(u32, u32)>::new();
        #[unroll]
        for j in 0..comptime!(wanted.len()) {
            let i = comptime!(wanted[j]);
            let place = place(first, comptime!(sweep.ahead(i)), network);
            let row = tile.row(split(first, i, sweep).0, network);
            let mut record = shared[place];
            let mut code = record >> shift;
            if comptime!(packing != Packing::Whole) {
                if comptime!(packing == Packing::Digits) || pass == HIGH {
                    let high = shared[plane + place];
                    record = row.record(shared.as_slice(), (high & columns) as usize);
                    code = (high & !columns) | (record >> shift);
                } else {
                    code = row.code(shared.as_slice(), record);
                }
            }
            found.push((record, code));
        }
        #[unroll]
        for j in 0..comptime!(wanted.len()) {
            let i = comptime!(wanted[j]);
            let (row, column) = split(first, i, sweep);
            let (record, code) = found[j];
            let mut settled = column;
            if comptime!(packing == Packing::HighDigit) {
                let marked = is_marked(shared.as_slice(), first, comptime!(sweep.ahead(i)), network.block);
                if pass == HIGH_ALONE && column < min(keep + REACH, tile.len) && marked {
                    settled = tile.row(row, network).settle(shared.as_slice(), column, record, code);
                }
            }
            if row < tile.rows && settled < keep {
                results.write_coded(keys, tile.first_row + row, settled, code, record & columns, key);
            }
        }
    }
}
