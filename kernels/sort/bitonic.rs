//! Bitonic sorting of whole records: in one cube, and for long rows by tiles and merges through device memory.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    key::{Key, encode},
    lines::{Length, Lines, Results},
    network::{Network, Pattern, Rows, compare, padded},
};

/// Loads that a unit has in flight while a tile is filled.
pub fn at_once(network: Network) -> usize {
    (1..=10).rfind(|count| network.block % count == 0).unwrap_or(1)
}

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
    #[cube(comptime)]
    pub slots: usize,
}

#[cube]
impl Tiles {
    /// This cube's tile, of `size` slots.
    pub fn own(&self, #[comptime] size: usize) -> Tile {
        let (group, part) = self.per_row.div_mod(CUBE_POS);
        let (first_row, first_column) = (group * comptime!(size / self.slots), part * size);
        let len = min(max(self.length.get(), first_column) - first_column, size);
        Tile { first_row, first_column, rows: max(self.rows, first_row) - first_row, len, slots: comptime!(self.slots) }
    }
}

#[cube]
impl Tile {
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.len == 0
    }

    /// The row and column within the tile of `slot + ahead`, where the two have no bits in common if the tile is a power of two.
    pub fn split(&self, slot: usize, #[comptime] ahead: usize) -> (usize, usize) {
        let slots = comptime!(self.slots);
        if comptime!(slots.is_power_of_two()) {
            (slot / slots + ahead / slots, slot % slots + ahead % slots)
        } else {
            ((slot + ahead) / slots, (slot + ahead) % slots)
        }
    }

    /// The codes of `count` slots, `units` apart. Those of slots without a key are all ones.
    pub fn load(
        &self,
        keys: &Lines,
        first: usize,
        #[comptime] count: usize,
        #[comptime] units: usize,
        #[comptime] key: Key,
    ) -> Sequence<Array<u32>> {
        let mut codes = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..count {
            let (row, column) = self.split(first, comptime!(i * units));
            let stored =
                keys.read(self.first_row + min(row, self.rows - 1), self.first_column + min(column, self.len - 1));
            let mut code = encode(&stored, key);
            #[unroll]
            for word in 0..comptime!(key.words()) {
                code[word] = select(column < self.len, code[word], u32::MAX);
            }
            codes.push(code);
        }
        codes
    }
}

/// As [`padded`] of `slot + ahead`.
#[cube]
pub fn place(slot: usize, #[comptime] ahead: usize, #[comptime] network: Network) -> usize {
    if comptime!(ahead % network.block == 0) {
        padded(slot, network) + comptime!(ahead + ahead / network.block)
    } else {
        padded(slot + ahead, network)
    }
}

/// Whole records in device memory, between the launches of a long sort: a position, then a code.
#[derive(CubeType, CubeLaunch)]
pub struct Records {
    pub positions: Box<[u32]>,
    pub codes: Box<[u32]>,
    /// Records from one row to the next.
    pub pitch: usize,
    /// Words in a code.
    #[cube(comptime)]
    pub words: usize,
}

#[cube]
impl Records {
    fn read(&self, row: usize, column: usize, #[comptime] word: usize) -> u32 {
        let index = row * self.pitch + column;
        if word == 0 { self.positions[index] } else { self.codes[index * comptime!(self.words) + comptime!(word - 1)] }
    }

    fn write(&mut self, row: usize, column: usize, value: u32, #[comptime] word: usize) {
        let index = row * self.pitch + column;
        if word == 0 {
            self.positions[index] = value;
        } else {
            self.codes[index * comptime!(self.words) + comptime!(word - 1)] = value;
        }
    }
}

/// What a launch of [`sort_tiles`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phase {
    /// Sort the keys; otherwise finish a merge of the records.
    pub first: bool,
    /// Write the results; otherwise the records.
    pub last: bool,
}

/// Sorts each tile, or finishes the merge of sequences of `half` records there. `records` is absent if a row is one tile.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn sort_tiles(
    keys: &Lines,
    records: &mut ComptimeOption<Records>,
    results: &mut Results,
    tiles: &Tiles,
    half: usize,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] phase: Phase,
) {
    let tile = tiles.own(comptime!(network.tile()));
    let merges = phase.first || half < tiles.length.get();
    let idle = tile.is_empty();
    if idle || (!merges && !phase.last) {
        terminate!();
    }
    let slots = comptime!(tile.slots);
    let plane = comptime!(network.plane());
    let batch = comptime!(at_once(network));
    let mut shared = Shared::<[u32]>::new_slice(comptime!(network.words * plane));
    let unit = UNIT_POS as usize;
    let rows = Rows { base: 0usize, len: tile.len, slots, network };

    if phase.first {
        for first in
            range_stepped(unit, comptime!(network.tile()).runtime(), comptime!(batch * network.units).runtime())
        {
            let codes = tile.load(keys, first, batch, network.units, key);
            #[unroll]
            for i in 0..batch {
                let place = place(first, comptime!(i * network.units), network);
                shared[place] = (tile.first_column + tile.split(first, comptime!(i * network.units)).1) as u32;
                #[unroll]
                for word in 1..network.words {
                    shared[word * plane + place] = codes[i][comptime!(word - 1)];
                }
            }
        }
        sync_cube();
        rows.within_blocks(shared.as_mut_slice(), comptime!(Pattern::Sort(slots.min(network.block))));
        rows.merge(shared.as_mut_slice());
    } else {
        #[comptime]
        if let ComptimeOption::Some(records) = &*records {
            #[unroll]
            for i in 0..network.words * network.block {
                let ahead = comptime!(i % network.block * network.units);
                let word = comptime!(i / network.block);
                let value = records.read(tile.first_row, tile.first_column + min(unit + ahead, tile.len - 1), word);
                shared[word * plane + place(unit, ahead, network)] = select(unit + ahead < tile.len, value, u32::MAX);
            }
        }
        sync_cube();
        if merges {
            rows.across_blocks(shared.as_mut_slice(), comptime!(network.units.ilog2() as usize), false);
            rows.within_blocks(shared.as_mut_slice(), Pattern::Clean);
        }
    }

    for slot in range_stepped(unit, comptime!(network.tile()).runtime(), network.units.runtime()) {
        let (row, column) = tile.split(slot, 0usize);
        if row < tile.rows && column < tile.len {
            let (row, column) = (tile.first_row + row, tile.first_column + column);
            if phase.last {
                if column < results.keep {
                    results.write_coded(
                        keys,
                        row,
                        column,
                        shared[plane + padded(slot, network)],
                        shared[padded(slot, network)],
                        key,
                    );
                }
            } else {
                #[comptime]
                if let ComptimeOption::Some(records) = records {
                    #[unroll]
                    for word in 0..network.words {
                        records.write(row, column, shared[word * plane + padded(slot, network)], word);
                    }
                }
            }
        }
    }
}

/// Some steps of the merge of sequences of `half` records, in windows of a block's records `2^low` apart.
///
/// A `mirrored` launch starts the merge. Each row has `cubes` cubes.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn merge_across(
    records: &mut Records,
    length: &Length,
    rows: usize,
    cubes: FastDivmod<usize>,
    half: usize,
    low: usize,
    #[comptime] network: Network,
    #[comptime] mirrored: bool,
) {
    let count = network.block;
    let len = length.get();
    let (row, part) = cubes.div_mod(CUBE_POS);
    let (index, below) = (part * network.units + UNIT_POS as usize, (1usize << low) - 1);
    let lower = (index & !below) * count + (index & below);
    let upper = if mirrored { lower ^ below } else { lower };
    if row >= rows || half >= len || lower >= len {
        terminate!();
    }
    let mut registers = Array::new(comptime!(network.words * count));
    let mut columns = Sequence::<usize>::new();
    #[unroll]
    for i in 0..count {
        let column = (if i < count / 2 { lower } else { upper }) + (i.runtime() << low);
        #[unroll]
        for word in 0..network.words {
            registers[word * count + i] = select(column < len, records.read(row, min(column, len - 1), word), u32::MAX);
        }
        columns.push(column);
    }
    compare(&mut registers, comptime!(if mirrored { Pattern::Merge } else { Pattern::Clean }), count, network.words);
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
