//! Picking keys: the first few of short rows, the candidates of long ones, and those that a list of indices names.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    bitonic::Tiles,
    key::{Key, encode},
    lines::{Length, Lines, Results, Target},
    sweep::Sweep,
};
use crate::kernels::{
    element::element,
    launch::{Kernel, KernelExpand},
    memory::{banked, banked_len, copy_words},
};

/// Keys in a heat of a [`Tournament`].
pub const HEAT: usize = 16;
/// A tournament has room for one winner in this many slots.
pub const SLOTS_PER_WINNER: usize = 8;

/// Words of shared memory that a [`Tournament`] takes.
pub const fn tournament_words(slots: usize) -> usize {
    banked_len(slots) + 2 * banked_len(slots / HEAT) + slots / SLOTS_PER_WINNER
}

/// The least code of a heat and its slot. If `resumes`, the least after the one in `last`, or all ones if none is.
#[cube]
fn run_heat(codes: &[u32], heat: usize, last: (u32, u32), #[comptime] resumes: bool) -> (u32, u32) {
    let first = banked(heat * HEAT);
    let mut best = u32::MAX.runtime();
    let mut winner = u32::MAX.runtime();
    #[unroll]
    for i in 0..HEAT {
        let j = comptime!(HEAT - 1 - i);
        let (code, slot) = (codes[first + j], (heat * HEAT + j) as u32);
        let open = !resumes || code > last.0 || (code == last.0 && slot > last.1);
        let wins = open && code <= best;
        best = select(wins, code, best);
        winner = select(wins, slot, winner);
    }
    (best, winner)
}

/// The first `k` of short rows with one-word codes. One unit a row takes the best heat's winner and reruns that heat.
#[derive(CubeType, CubeLaunch)]
pub struct Tournament {
    pub keys: Lines,
    pub results: Results,
    pub tiles: Tiles,
    pub k: FastDivmod<usize>,
    #[cube(comptime)]
    pub key: Key,
    #[cube(comptime)]
    pub slots: usize,
    #[cube(comptime)]
    pub units: usize,
}

#[cube]
impl Kernel for Tournament {
    fn run(&mut self) {
        let (keys, results, tiles, k) = (&self.keys, &mut self.results, &self.tiles, &self.k);
        let key = comptime!(self.key);
        let slots = comptime!(self.slots);
        let units = comptime!(self.units);
        let tile = tiles.own(slots);
        if tile.is_empty() {
            terminate!();
        }
        let mut codes = Shared::<[u32]>::new_slice(comptime!(banked_len(slots)));
        let mut heat_codes = Shared::<[u32]>::new_slice(comptime!(banked_len(slots / HEAT)));
        let mut heat_slots = Shared::<[u32]>::new_slice(comptime!(banked_len(slots / HEAT)));
        let mut winners = Shared::<[u32]>::new_slice(comptime!(slots / SLOTS_PER_WINNER));
        let unit = UNIT_POS as usize;
        let loaded =
            tile.load(keys, unit, comptime!(Sweep::new(units, slots / units, slots / units, tile.slots, false)), key);
        #[unroll]
        for i in 0..slots / units {
            codes[banked(unit + i * units)] = loaded[i][0];
        }
        sync_cube();
        for heat in range_stepped(unit, comptime!(slots / HEAT).runtime(), units.runtime()) {
            let (code, slot) = run_heat(codes.as_slice(), heat, (0u32.runtime(), 0u32.runtime()), false);
            heat_codes[banked(heat)] = code;
            heat_slots[banked(heat)] = slot;
        }
        sync_cube();

        let rows = min(tile.rows, comptime!(slots / tile.slots));
        if unit < rows {
            let first = unit * comptime!(tile.slots / HEAT);
            for round in 0..results.keep {
                let mut best = u32::MAX.runtime();
                let mut winner = u32::MAX.runtime();
                for four in range_stepped(first, first + (tile.len + HEAT - 1) / HEAT, 4usize) {
                    let place = banked(four);
                    #[unroll]
                    for i in 0..4usize {
                        let (code, slot) = (heat_codes[place + i], heat_slots[place + i]);
                        winner = select(code < best || (code == best && slot < winner), slot, winner);
                        best = min(best, code);
                    }
                }
                winners[unit * results.keep + round] = winner;
                let heat = winner as usize / HEAT;
                let (code, slot) = run_heat(codes.as_slice(), heat, (best, winner), true);
                heat_codes[banked(heat)] = code;
                heat_slots[banked(heat)] = slot;
            }
        }
        sync_cube();

        for index in range_stepped(unit, rows * results.keep, units.runtime()) {
            let (row, column) = k.div_mod(index);
            let slot = winners[index] as usize;
            results.write_coded(
                keys,
                tile.first_row + row,
                column,
                codes[banked(slot)],
                (slot % comptime!(tile.slots)) as u32,
                key,
            );
        }
    }
}

/// Copies the `chosen` groups of `2^bits` keys from each row, then its keys from `tail` on, which are in no group.
#[derive(CubeType, CubeLaunch)]
pub struct GatherGroups {
    pub keys: Lines,
    pub chosen: Lines,
    pub results: Results,
    pub rows: usize,
    pub candidates: FastDivmod<usize>,
    pub groups: usize,
    pub bits: usize,
    pub tail: usize,
}

#[cube]
impl Kernel for GatherGroups {
    fn run(&mut self) {
        let (keys, chosen, results) = (&self.keys, &self.chosen, &mut self.results);
        let (groups, bits) = (self.groups, self.bits);
        let (row, column) = self.candidates.div_mod(ABSOLUTE_POS);
        if row < self.rows {
            let mut position = self.tail + column - (groups << bits);
            if column >> bits < groups {
                position = ((chosen.word(row, column >> bits) as usize) << bits) + (column & ((1usize << bits) - 1));
            }
            results.write_key(row, column, &keys.pick(row, position as u32));
            results.write_tag(row, column, position as u32);
        }
    }
}

/// Copies a list of `indices`, and the `coded` codes of the keys that it names. An index past `key_count` gets all ones.
///
/// Without a `key`, every other gets 0.
#[derive(CubeType, CubeLaunch)]
pub struct GatherCodes {
    pub keys: Lines,
    pub indices: Lines,
    pub codes: Target,
    pub copy: Target,
    pub length: Length,
    pub key_count: usize,
    #[cube(comptime)]
    pub key: Option<Key>,
    #[cube(comptime)]
    pub coded: Key,
}

#[cube]
impl Kernel for GatherCodes {
    fn run(&mut self) {
        let (keys, indices, codes, copy) = (&self.keys, &self.indices, &mut self.codes, &mut self.copy);
        let key = comptime!(self.key);
        let coded = comptime!(self.coded);
        for place in range_stepped(ABSOLUTE_POS, self.length.get(), CUBE_COUNT * CUBE_DIM as usize) {
            let index = indices.word(0usize, place);
            let mut code = Array::new(coded.stored);
            if (index as usize) < self.key_count {
                if comptime!(key.is_some()) {
                    copy_words(
                        &encode(&keys.read(0usize, index as usize), comptime!(key.unwrap())),
                        &mut code,
                        coded.stored,
                    );
                }
            } else {
                #[unroll]
                for word in 0..coded.stored {
                    code[word] = comptime!(coded.mask(word));
                }
            }
            codes.write(0usize, place, &code);
            copy.write(0usize, place, &element(index, 0u32, 4usize));
        }
    }
}
