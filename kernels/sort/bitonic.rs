//! Bitonic sorting of whole records: in one cube, and for long rows by tiles and merges through device memory.

use cubecl::{prelude::*, std::FastDivmod};

use super::results::{Length, Results};
use super::striping::{Striping, first_slot, split};
use crate::kernels::{collective::*, io::*, launch::*, numeric::*};

/// How rows are dealt to cubes: several to a tile, or several tiles to each.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub rows: usize,
    pub length: Length,
    pub per_row: FastDivmod<usize>,
    /// A row's slots in a tile.
    #[cube(comptime)]
    pub slots: usize,
}

/// The part of the rows that one cube has.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Tile {
    pub first_row: usize,
    pub first_column: usize,
    /// How many rows, and how many slots of each, hold keys. Either may be 0.
    pub rows: usize,
    pub len: usize,
    /// The keys of a whole row.
    pub row_len: usize,
    #[cube(comptime)]
    pub slots: usize,
}

#[cube]
impl Tiles {
    /// This cube's tile, of `size` slots. The whole cube calls it.
    pub fn own(&self, #[comptime] size: usize) -> Tile {
        let (group, part) = self.per_row.div_mod(CUBE_POS);
        let (first_row, first_column) = (group * comptime!(size / self.slots), part * size);
        let (rows, row_len) = (max(self.rows, first_row) - first_row, self.length.uniform());
        let len = min(max(row_len, first_column) - first_column, size);
        Tile { first_row, first_column, rows, len, row_len, slots: comptime!(self.slots) }
    }
}

#[cube]
impl Tile {
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.len == 0
    }

    /// The ordered keys of the batch from slot `first`. Those of slots without a key are all ones.
    pub fn load(
        &self,
        keys: &RowReader,
        first: usize,
        #[comptime] striping: Striping,
        #[comptime] key: Key,
    ) -> Sequence<Array<u32>> {
        let mut ordered_keys = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..striping.batch {
            let (row, column) = split(first, i, striping);
            let stored =
                keys.read(self.first_row + min(row, self.rows - 1), self.first_column + min(column, self.len - 1));
            let mut ordered = to_ordered(&stored, key);
            #[unroll]
            for word in 0..comptime!(key.words()) {
                ordered[word] = select(column < self.len, ordered[word], u32::MAX);
            }
            ordered_keys.push(ordered);
        }
        ordered_keys
    }

    /// Puts the ordered keys in shared memory from section `key_section` on, and the positions in section 0 if records
    /// have several words.
    pub fn fill(
        &self,
        keys: &RowReader,
        shared: &mut [u32],
        #[comptime] key_section: usize,
        #[comptime] striping: Striping,
        #[comptime] key: Key,
        #[comptime] network: Network,
    ) {
        for round in 0..comptime!(striping.rounds).runtime() {
            let first = first_slot(round, striping);
            let ordered_keys = self.load(keys, first, striping, key);
            #[unroll]
            for i in 0..striping.batch {
                let place = place(first, comptime!(striping.ahead(i)), network);
                if comptime!(network.words > 1) {
                    shared[place] = (self.first_column + split(first, i, striping).1) as u32;
                }
                #[unroll]
                for word in 0..comptime!(key.words()) {
                    shared[comptime!((key_section + word) * network.section()) + place] = ordered_keys[i][word];
                }
            }
        }
    }
}

/// As [`padded`] of `slot + ahead`.
#[cube]
pub fn place(slot: usize, #[comptime] ahead: usize, #[comptime] network: Network) -> usize {
    padded(slot + comptime!(ahead % network.items), network) + comptime!(ahead / network.items * (network.items + 1))
}

/// Whole records in device memory, between the launches of a long sort: a position, then an ordered key.
#[derive(CubeType, CubeLaunch)]
pub struct Records {
    pub positions: Box<[u32]>,
    /// One of these two is present: the ordered keys, or the keys that give a position's ordered key again.
    pub ordered_keys: ComptimeOption<Box<[u32]>>,
    pub keys: ComptimeOption<SourceKeys>,
    /// Records from one row to the next.
    pub pitch: usize,
    /// Words in an ordered key.
    #[cube(comptime)]
    pub words: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct SourceKeys {
    pub reader: RowReader,
    #[cube(comptime)]
    pub key: Key,
}

#[cube]
impl Records {
    fn read(&self, row: usize, column: usize, #[comptime] word: usize) -> u32 {
        let index = row * self.pitch + column;
        let mut value = self.positions[index];
        if word > 0 {
            #[comptime]
            if let ComptimeOption::Some(ordered_keys) = &self.ordered_keys {
                value = ordered_keys[index * comptime!(self.words) + comptime!(word - 1)];
            }
            #[comptime]
            if let ComptimeOption::Some(keys) = &self.keys {
                let ordered = to_ordered(&keys.reader.pick(row, value), comptime!(keys.key));
                value = ordered[comptime!(word - 1)];
            }
        }
        value
    }

    fn write(&mut self, row: usize, column: usize, value: u32, #[comptime] word: usize) {
        let index = row * self.pitch + column;
        if word == 0 {
            self.positions[index] = value;
        } else {
            #[comptime]
            if let ComptimeOption::Some(ordered_keys) = &mut self.ordered_keys {
                ordered_keys[index * comptime!(self.words) + comptime!(word - 1)] = value;
            }
        }
    }
}

/// What a launch of [`SortTiles`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phase {
    /// Sort the keys; otherwise finish a merge of the records.
    pub first: bool,
    /// Write the results; otherwise the records.
    pub last: bool,
}

/// Sorts each tile, or finishes the merge of sequences of `half` records there. `records` is absent if a row is one
/// tile.
#[derive(CubeType, CubeLaunch)]
pub struct SortTiles {
    pub keys: RowReader,
    pub records: ComptimeOption<Records>,
    pub results: Results,
    pub tiles: Tiles,
    pub half: usize,
    #[cube(comptime)]
    pub key: Key,
    #[cube(comptime)]
    pub network: Network,
    #[cube(comptime)]
    pub phase: Phase,
}

#[cube]
impl Kernel for SortTiles {
    fn run(&mut self) {
        let (keys, records, results, tiles) = (&self.keys, &mut self.records, &mut self.results, &self.tiles);
        let key = comptime!(self.key);
        let network = comptime!(self.network);
        let phase = comptime!(self.phase);
        let tile = tiles.own(comptime!(network.tile()));
        let merges = phase.first || self.half < tile.row_len;
        let idle = tile.is_empty();
        if idle || (!merges && !phase.last) {
            terminate!();
        }
        let slots = comptime!(tile.slots);
        let section = comptime!(network.section());
        let striping = comptime!(Striping::new(network.units, network.items, 10, slots, false));
        let mut shared = Shared::<[u32]>::new_slice(comptime!(network.words * section));
        let unit = UNIT_POS as usize;
        let rows = Rows { base: 0usize, len: tile.len, slots, network };

        if phase.first {
            tile.fill(keys, shared.as_mut_slice(), 1usize, striping, key, network);
            sync_cube();
            rows.within_units(shared.as_mut_slice(), comptime!(Pattern::Sort(slots.min(network.items))));
            rows.merge(shared.as_mut_slice());
        } else {
            #[comptime]
            if let ComptimeOption::Some(records) = &*records {
                #[unroll]
                for i in 0..network.words * network.items {
                    let ahead = comptime!(i % network.items * network.units);
                    let word = comptime!(i / network.items);
                    let value = records.read(tile.first_row, tile.first_column + min(unit + ahead, tile.len - 1), word);
                    shared[word * section + place(unit, ahead, network)] =
                        select(unit + ahead < tile.len, value, u32::MAX);
                }
            }
            sync_cube();
            if merges {
                rows.across_units(shared.as_mut_slice(), comptime!(network.units.ilog2() as usize), false);
                rows.within_units(shared.as_mut_slice(), Pattern::Clean);
            }
        }

        for slot in range_stepped(unit, comptime!(network.tile()).runtime(), network.units.runtime()) {
            let (row, column, place) = (slot / slots, slot % slots, padded(slot, network));
            if row < tile.rows && column < tile.len {
                let (row, column) = (tile.first_row + row, tile.first_column + column);
                if phase.last {
                    if column < results.keep {
                        results.write_decoded(keys, row, column, shared[section + place], shared[place], key);
                    }
                } else {
                    #[comptime]
                    if let ComptimeOption::Some(records) = records {
                        #[unroll]
                        for word in 0..network.words {
                            records.write(row, column, shared[word * section + place], word);
                        }
                    }
                }
            }
        }
    }
}

/// Some steps of the merge of sequences of `half` records, in windows of a unit's items, `2^low` apart.
///
/// A `mirrored` launch starts the merge. Each row has `cubes` cubes.
#[derive(CubeType, CubeLaunch)]
pub struct MergeAcross {
    pub records: Records,
    pub length: Length,
    pub rows: usize,
    pub cubes: FastDivmod<usize>,
    pub half: usize,
    pub low: usize,
    #[cube(comptime)]
    pub network: Network,
    #[cube(comptime)]
    pub mirrored: bool,
}

#[cube]
impl Kernel for MergeAcross {
    fn run(&mut self) {
        let (records, low) = (&mut self.records, self.low);
        let network = comptime!(self.network);
        let mirrored = comptime!(self.mirrored);
        let count = network.items;
        let len = self.length.get();
        let (row, part) = self.cubes.div_mod(CUBE_POS);
        let (index, below) = (part * network.units + UNIT_POS as usize, (1usize << low) - 1);
        let lower = (index & !below) * count + (index & below);
        let upper = if mirrored { lower ^ below } else { lower };
        if row >= self.rows || self.half >= len || lower >= len {
            terminate!();
        }
        let mut registers = Array::new(comptime!(network.words * count));
        let mut columns = Sequence::<usize>::new();
        #[unroll]
        for i in 0..count {
            let column = (if i < count / 2 { lower } else { upper }) + (i.runtime() << low);
            #[unroll]
            for word in 0..network.words {
                registers[word * count + i] =
                    select(column < len, records.read(row, min(column, len - 1), word), u32::MAX);
            }
            columns.push(column);
        }
        let pattern = comptime!(if mirrored { Pattern::Merge } else { Pattern::Clean });
        compare(&mut registers, pattern, count, network.words);
        #[unroll]
        for i in 0..count {
            if columns[i] < len {
                #[unroll]
                for word in 0..network.words {
                    records.write(row, columns[i], registers[word * count + i], word);
                }
            }
        }
    }
}
