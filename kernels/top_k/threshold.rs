//! The first few of short rows with one-word codes, with no serial rounds.
//!
//! Each unit holds one *heat* of a row in registers. At least `k` keys are as good as the `k`th best heat's winner, and
//! seldom many more. Those make the shortlist, and each finds its place by counting the ones that beat it.

use cubecl::prelude::*;

use crate::kernels::{
    io::rows::Lines,
    launch::{Kernel, KernelExpand},
    numeric::key::{Key, encode},
    sort::{bitonic::Tiles, results::Results},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub key: Key,
    pub units: usize,
    /// Keys in a heat, and heats in a row. Both are powers of two.
    pub items: usize,
    pub heats: usize,
}

impl Config {
    /// Rows in a cube.
    pub const fn rows(&self) -> usize {
        self.units / self.heats
    }

    /// Entries from one row's shortlist to the next, which starts in another bank. Only `k` heats have keys on it.
    pub const fn pitch(&self) -> usize {
        self.heats / 2 * self.items + 1
    }
}

/// The column of a heat's key. Heats cross the row askew, so that a pattern that repeats does not gather in a few.
#[cube]
fn column(heat: usize, item: usize, #[comptime] config: Config) -> usize {
    item * config.heats + (heat ^ (item % config.heats))
}

/// The code in a column. Past the row's end it is all ones.
#[cube]
fn code_at(keys: &Lines, row: usize, column: usize, len: usize, #[comptime] key: Key) -> u32 {
    let code = encode(&keys.read(row, min(column, len - 1)), key);
    select(column < len, code[0], u32::MAX)
}

/// Whether one code and column come before another.
#[cube]
fn beats(one: (u32, u32), other: (u32, u32)) -> bool {
    one.0 < other.0 || (one.0 == other.0 && one.1 < other.1)
}

/// Writes the first `k` of each row. `k` is less than a row's length, and at most half its heats.
#[derive(CubeType, CubeLaunch)]
pub struct Shortlist {
    pub keys: Lines,
    pub results: Results,
    pub tiles: Tiles,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Shortlist {
    fn run(&mut self) {
        let (keys, results, tiles) = (&self.keys, &mut self.results, &self.tiles);
        let config = comptime!(self.config);
        let tile = tiles.own(comptime!(config.units * config.items));
        if tile.is_empty() {
            terminate!();
        }
        // A row's list holds its heats' winners, until the shortlist replaces them.
        let mut codes = Shared::<[u32]>::new_slice(comptime!(config.rows() * config.pitch()));
        let mut columns = Shared::<[u32]>::new_slice(comptime!(config.rows() * config.pitch()));
        let mut limits = Shared::<[u32]>::new_slice(comptime!(2 * config.rows()));
        let lengths = Shared::<[Atomic<u32>]>::new_slice(comptime!(config.rows()));
        let (team, heat) = (UNIT_POS as usize / config.heats, UNIT_POS as usize % config.heats);
        let (row, list) = (tile.first_row + min(team, tile.rows - 1), team * comptime!(config.pitch()));

        let mut own = Sequence::<u32>::new();
        #[unroll]
        for item in 0..config.items {
            own.push(code_at(keys, row, column(heat, item, config), tile.len, config.key));
        }
        let mut best = own[0usize];
        let mut best_item = 0usize;
        #[unroll]
        for item in 1..config.items {
            best_item = select(own[item] < best, item, best_item);
            best = min(best, own[item]);
        }
        let winner = (best, column(heat, best_item, config) as u32);
        codes[list + heat] = winner.0;
        columns[list + heat] = winner.1;
        sync_cube();

        let mut ahead = 0usize;
        #[unroll]
        for other in 0..config.heats {
            ahead += usize::cast_from(beats((codes[list + other], columns[list + other]), winner));
        }
        if ahead + 1 == results.keep {
            limits[2 * team] = winner.0;
            limits[2 * team + 1] = winner.1;
            lengths[team].store(0u32);
        }
        sync_cube();

        let limit = (limits[2 * team], limits[2 * team + 1]);
        let mut listed = 0u32;
        #[unroll]
        for item in 0..config.items {
            listed |=
                select(beats(limit, (own[item], column(heat, item, config) as u32)), 0u32, comptime!(1u32 << item));
        }
        // The list's order depends on timing, but no entry's place does.
        let mut entry = list + lengths[team].fetch_add(listed.count_ones()) as usize;
        while listed != 0 {
            let column = column(heat, (!listed & (listed - 1)).count_ones() as usize, config);
            codes[entry] = code_at(keys, row, column, tile.len, config.key);
            columns[entry] = column as u32;
            entry += 1;
            listed &= listed - 1;
        }
        sync_cube();

        let end = list + lengths[team].load() as usize;
        for entry in range_stepped(list + heat, end, config.heats.runtime()) {
            let candidate = (codes[entry], columns[entry]);
            let mut place = 0usize;
            for other in list..end {
                place += usize::cast_from(beats((codes[other], columns[other]), candidate));
            }
            if team < tile.rows && place < results.keep {
                results.write_coded(keys, row, place, candidate.0, candidate.1, config.key);
            }
        }
    }
}
