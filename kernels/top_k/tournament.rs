//! The first few of short rows, by a tournament tree in shared memory.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::{
    io::{
        rows::Lines,
        vector::{banked, banked_len},
    },
    launch::{Kernel, KernelExpand},
    numeric::key::Key,
    sort::{bitonic::Tiles, results::Results, striping::Sweep},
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
