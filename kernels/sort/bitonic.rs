//! Bitonic sorting: of whole short rows in one cube, and of long ones by tiles and merges through device memory.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    key::{Key, encode},
    lines::{Length, Lines, Results},
    network::{Network, Rows, Window, finish_merge, merge_registers, merge_rows, padded, sort_registers},
};

/// Loads that a unit has in flight while a tile is filled.
const AT_ONCE: usize = 8;

/// How rows are dealt to cubes: several to a tile, or several tiles to each.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub rows: usize,
    pub length: Length,
    pub per_row: FastDivmod<usize>,
    /// A row has `2^bits` slots in a tile.
    #[cube(comptime)]
    pub bits: usize,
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
    pub bits: usize,
}

#[cube]
impl Tiles {
    /// This cube's tile, of `slots` slots.
    pub fn own(&self, #[comptime] slots: usize) -> Tile {
        let (group, part) = self.per_row.div_mod(CUBE_POS);
        let (first_row, first_column) = (group * comptime!(slots >> self.bits), part * slots);
        let len = min(max(self.length.get(), first_column) - first_column, slots);
        Tile { first_row, first_column, rows: max(self.rows, first_row) - first_row, len, bits: comptime!(self.bits) }
    }
}

#[cube]
impl Tile {
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.len == 0
    }

    /// A slot's row and column within the tile.
    pub fn split(&self, slot: usize) -> (usize, usize) {
        (slot >> comptime!(self.bits), slot % comptime!(1usize << self.bits))
    }

    /// As `split` of `slot + ahead`, where the two have no bits in common.
    fn split_next(&self, slot: usize, #[comptime] ahead: usize) -> (usize, usize) {
        let (row, column) = self.split(slot);
        (row + comptime!(ahead >> self.bits), column + comptime!(ahead % (1 << self.bits)))
    }

    /// The codes of `AT_ONCE` slots, `units` apart. Those of slots without a key are all ones.
    pub fn load(
        &self,
        keys: &Lines,
        first: usize,
        #[comptime] units: usize,
        #[comptime] key: Key,
    ) -> Sequence<Array<u32>> {
        let mut codes = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..AT_ONCE {
            let (row, column) = self.split_next(first, comptime!(i * units));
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

/// The slots between one unit's batches of [`Tile::load`].
pub const fn batch(units: usize) -> usize {
    AT_ONCE * units
}

/// Sorts short rows whose codes are one word.
///
/// A record is one word too, so that a comparison is a `min` and a `max`: a digit of the code above a position.
/// A code that does not fit beside a position takes `passes` of 2, low digit first, as a radix sort would.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn sort_packed(
    keys: &Lines,
    results: &mut Results,
    tiles: &Tiles,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] passes: usize,
) {
    let tile = tiles.own(comptime!(network.tile()));
    if tile.is_empty() {
        terminate!();
    }
    let (held, plane) = (comptime!(network.held()).runtime(), comptime!(network.plane()).runtime());
    let mut shared = Shared::<[u32]>::new_slice(comptime!(passes * network.plane()));
    let unit = UNIT_POS as usize;
    let bits = comptime!(tile.bits);
    let (shift, columns) = (comptime!(bits as u32).runtime(), comptime!((1u32 << bits) - 1).runtime());

    // The first plane gets records of the low digit, and the second the high digits, which are the rest of the code.
    for first in range_stepped(unit, comptime!(network.tile()).runtime(), comptime!(batch(network.units)).runtime()) {
        let codes = tile.load(keys, first, network.units, key);
        #[unroll]
        for i in 0..AT_ONCE {
            let slot = first + i * network.units;
            let code = codes[i][0];
            let place = padded(first) + padded(comptime!(i * network.units));
            if passes == 1 {
                shared[place] = (code << shift) | (slot as u32 & columns);
            } else {
                shared[place] = ((code & columns) << shift) | (slot as u32 & columns);
                shared[plane + place] = code & !columns;
            }
        }
    }
    sync_cube();

    for pass in 0..passes.runtime() {
        let (first, own) = (unit * held, padded(unit * held));
        let mut registers = Array::new(comptime!(network.held()));
        #[unroll]
        for i in 0..comptime!(network.held()) {
            registers[i] = shared[own + i];
        }
        if passes == 2 {
            if pass == 1 {
                #[unroll]
                for i in 0..comptime!(network.held()) {
                    let row = (first as u32 & !columns) + comptime!((i >> bits << bits) as u32);
                    let column = (first as u32 & columns) + comptime!((i % (1 << bits)) as u32);
                    registers[i] = shared[plane + padded((row + (registers[i] & columns)) as usize)] + column;
                }
            }
            sync_cube();
        }
        if first & (columns as usize) < tile.len {
            sort_registers(&mut registers, bits, network);
        }
        #[unroll]
        for i in 0..comptime!(network.held()) {
            shared[pass * plane + own + i] = registers[i];
        }
        sync_cube();
        merge_rows(shared.as_mut_slice(), Rows { base: pass * plane, len: tile.len, bits }, network);
    }

    let keep = min(results.keep, tile.len);
    for first in range_stepped(unit, comptime!(network.tile()).runtime(), comptime!(batch(network.units)).runtime()) {
        let mut codes = Sequence::<u32>::new();
        let mut positions = Sequence::<u32>::new();
        #[unroll]
        for i in 0..AT_ONCE {
            let slot = first + i * network.units;
            let record = shared
                [comptime!((passes - 1) * network.plane()) + padded(first) + padded(comptime!(i * network.units))];
            let low = if passes == 2 {
                shared[padded(slot - tile.split(slot).1 + (record & columns) as usize)]
            } else {
                record
            };
            codes.push(if passes == 2 { (record & !columns) | (low >> shift) } else { record >> shift });
            positions.push(low & columns);
        }
        #[unroll]
        for i in 0..AT_ONCE {
            let (row, column) = tile.split_next(first, comptime!(i * network.units));
            if row < tile.rows && column < keep {
                results.write_coded(keys, tile.first_row + row, column, codes[i], positions[i], key);
            }
        }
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

/// Sorts each tile, or finishes the merge of blocks of `half` records there. `records` is absent if a row is one tile.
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
    let (held, plane) = (comptime!(network.held()), comptime!(network.plane()));
    let mut shared = Shared::<[u32]>::new_slice(comptime!(network.words * network.plane()));
    let unit = UNIT_POS as usize;
    let bits = comptime!(tile.bits);
    let rows = Rows { base: 0usize, len: tile.len, bits };

    if phase.first {
        for first in range_stepped(unit, comptime!(network.tile()).runtime(), comptime!(batch(network.units)).runtime())
        {
            let codes = tile.load(keys, first, network.units, key);
            #[unroll]
            for i in 0..AT_ONCE {
                let slot = first + i * network.units;
                shared[padded(slot)] = (tile.first_column + tile.split(slot).1) as u32;
                #[unroll]
                for word in 1..network.words {
                    shared[word * plane + padded(slot)] = codes[i][comptime!(word - 1)];
                }
            }
        }
        sync_cube();
        let own = padded(unit * held);
        let mut registers = Array::new(comptime!(network.words * held));
        #[unroll]
        for i in 0..network.words * held {
            registers[i] = shared[own + comptime!(i / held * plane + i % held)];
        }
        sort_registers(&mut registers, bits, network);
        #[unroll]
        for i in 0..network.words * held {
            shared[own + comptime!(i / held * plane + i % held)] = registers[i];
        }
        sync_cube();
        merge_rows(shared.as_mut_slice(), rows, network);
    } else {
        #[comptime]
        if let ComptimeOption::Some(records) = &*records {
            #[unroll]
            for i in 0..network.words * held {
                let slot = unit + comptime!(i % held * network.units);
                let value =
                    records.read(tile.first_row, tile.first_column + min(slot, tile.len - 1), comptime!(i / held));
                shared[comptime!(i / held * plane) + padded(slot)] = select(slot < tile.len, value, u32::MAX);
            }
        }
        sync_cube();
        if merges {
            finish_merge(shared.as_mut_slice(), rows, bits, network);
        }
    }

    for slot in range_stepped(unit, comptime!(network.tile()).runtime(), network.units.runtime()) {
        let (row, column) = tile.split(slot);
        if row < tile.rows && column < tile.len {
            let (row, column) = (tile.first_row + row, tile.first_column + column);
            if phase.last {
                if column < results.keep {
                    results.write_coded(keys, row, column, shared[plane + padded(slot)], shared[padded(slot)], key);
                }
            } else {
                #[comptime]
                if let ComptimeOption::Some(records) = records {
                    #[unroll]
                    for word in 0..network.words {
                        records.write(row, column, shared[word * plane + padded(slot)], word);
                    }
                }
            }
        }
    }
}

/// One window's steps, from bit `low`, of the merge of blocks of `half` records. Each row has `cubes` cubes.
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
    let held = comptime!(network.held());
    let len = length.get();
    let (row, part) = cubes.div_mod(CUBE_POS);
    let window = Window::new(part * network.units + UNIT_POS as usize, low, mirrored, network);
    if row >= rows || half >= len || window.lower >= len {
        terminate!();
    }
    let mut registers = Array::new(comptime!(network.words * held));
    #[unroll]
    for i in 0..held {
        let (own, common) = window.position(i, network);
        #[unroll]
        for word in 0..network.words {
            registers[word * held + i] =
                select(own + common < len, records.read(row, min(own + common, len - 1), word), u32::MAX);
        }
    }
    merge_registers(&mut registers, network.window, mirrored, network);
    #[unroll]
    for i in 0..held {
        let (own, common) = window.position(i, network);
        if own + common < len {
            #[unroll]
            for word in 0..network.words {
                records.write(row, own + common, registers[word * held + i], word);
            }
        }
    }
}
