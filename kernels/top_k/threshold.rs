//! The first few of short rows with one-word ordered keys, with no serial rounds.
//!
//! Each unit holds one *group* of a row in registers. At least `k` keys are as good as the `k`th best group's winner,
//! and seldom many more. Those make the candidate list, and each finds its place by counting the ones that beat it.

use cubecl::prelude::*;

use crate::kernels::collective::beats;
use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::*;
use crate::kernels::sort::{parts::Parts, results::Results};

/// Winners that a unit compares with its own in one turn of a loop. More would compile slowly.
const AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub key: Key,
    pub units: usize,
    /// Keys in a group, and groups in a row. Both are powers of two.
    pub items: usize,
    pub groups: usize,
}

impl Config {
    /// Rows in a cube.
    pub const fn rows(&self) -> usize {
        self.units / self.groups
    }

    /// Entries from one row's candidate list to the next, which starts in another bank. Only `k` groups have keys on
    /// it.
    pub const fn pitch(&self) -> usize {
        self.groups / 2 * self.items + 1
    }
}

/// The column of a group's key. Groups cross the row askew, so that a pattern that repeats does not gather in a few.
#[cube]
fn column(group: usize, item: usize, #[comptime] config: Config) -> usize {
    item * config.groups + (group ^ (37 * item % config.groups))
}

/// The ordered key in a column of a `part`, which has a row, a first column and a length. Past its end it is all ones.
#[cube]
fn ordered_at(keys: &RowReader, part: (usize, usize, usize), column: usize, #[comptime] key: Key) -> u32 {
    let (row, first, len) = part;
    let ordered = to_ordered(&keys.read(row, first + min(column, len - 1)), key);
    select(column < len, ordered[0], u32::MAX)
}

/// Writes the first `k` of each part of a row, after those of the parts before. `k` is less than a part's length, and at most
/// half its groups.
#[derive(CubeType, CubeLaunch)]
pub struct ThresholdSelect {
    pub keys: RowReader,
    pub results: Results,
    pub parts: Parts,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for ThresholdSelect {
    fn run(&mut self) {
        let (keys, results, parts) = (&self.keys, &mut self.results, &self.parts);
        let config = comptime!(self.config);
        // A row's list holds its groups' winners, until the candidate list replaces them.
        let mut ordered_keys = Shared::<[u32]>::new_slice(comptime!(config.rows() * config.pitch()));
        let mut columns = Shared::<[u32]>::new_slice(comptime!(config.rows() * config.pitch()));
        let mut limits = Shared::<[u32]>::new_slice(comptime!(2 * config.rows()));
        let lengths = Shared::<[Atomic<u32>]>::new_slice(comptime!(config.rows()));
        let (own_row, group) = (UNIT_POS as usize / config.groups, UNIT_POS as usize % config.groups);
        let (row, number, first, len) = parts.locate(CUBE_POS * comptime!(config.rows()) + own_row);
        let (part, list) = ((min(row, parts.rows - 1), first, len), own_row * comptime!(config.pitch()));

        let mut own = Sequence::<u32>::new();
        #[unroll]
        for item in 0..config.items {
            own.push(ordered_at(keys, part, column(group, item, config), config.key));
        }
        let mut best = own[0usize];
        let mut best_item = 0usize;
        #[unroll]
        for item in 1..config.items {
            best_item = select(own[item] < best, item, best_item);
            best = min(best, own[item]);
        }
        let winner = (best, column(group, best_item, config) as u32);
        ordered_keys[list + group] = winner.0;
        columns[list + group] = winner.1;
        sync_cube();

        let mut ahead = 0usize;
        let at_once = comptime!(config.groups.min(AT_ONCE));
        for turn in 0..comptime!(config.groups / at_once) {
            #[unroll]
            for i in 0..at_once {
                let other = unwrapping(list + turn * at_once) + i;
                ahead += usize::cast_from(beats((ordered_keys[other], columns[other]), winner));
            }
        }
        if ahead + 1 == results.keep {
            limits[2 * own_row] = winner.0;
            limits[2 * own_row + 1] = winner.1;
            lengths[own_row].store(0u32);
        }
        sync_cube();

        let limit = (limits[2 * own_row], limits[2 * own_row + 1]);
        let mut listed = 0u32;
        #[unroll]
        for item in 0..config.items {
            listed |=
                select(beats(limit, (own[item], column(group, item, config) as u32)), 0u32, comptime!(1u32 << item));
        }
        // The list's order depends on timing, but no entry's place does.
        let mut entry = list + lengths[own_row].fetch_add(listed.count_ones()) as usize;
        while listed != 0 {
            let column = column(group, (!listed & (listed - 1)).count_ones() as usize, config);
            ordered_keys[entry] = ordered_at(keys, part, column, config.key);
            columns[entry] = column as u32;
            entry += 1;
            listed &= listed - 1;
        }
        sync_cube();

        let end = list + lengths[own_row].load() as usize;
        for entry in range_stepped(list + group, end, config.groups.runtime()) {
            let candidate = (ordered_keys[entry], columns[entry]);
            let mut place = 0usize;
            for other in list..end {
                place += usize::cast_from(beats((ordered_keys[other], columns[other]), candidate));
            }
            if row < parts.rows && place < results.keep {
                let (column, position) = (number * results.keep + place, first as u32 + candidate.1);
                results.write_decoded(keys, row, column, candidate.0, position, config.key);
            }
        }
    }
}
