//! The first few of short rows, by a tournament tree in shared memory.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::*;
use crate::kernels::sort::{bitonic::Tiles, results::Results, striping::Striping};

/// Keys in a group of a [`Tournament`].
pub const GROUP: usize = 16;
/// A tournament has room for one winner in this many slots.
pub const SLOTS_PER_WINNER: usize = 8;

/// Words of shared memory that a [`Tournament`] takes.
pub const fn tournament_words(slots: usize) -> usize {
    banked_len(slots) + 2 * banked_len(slots / GROUP) + slots / SLOTS_PER_WINNER
}

/// The least ordered key of a group and its slot. If `resumes`, the least after the one in `last`, or all ones if none
/// is.
#[cube]
fn best_of_group(ordered_keys: &[u32], group: usize, last: (u32, u32), #[comptime] resumes: bool) -> (u32, u32) {
    let first = unwrapping(banked(group * GROUP));
    let mut best = u32::MAX.runtime();
    let mut winner = u32::MAX.runtime();
    #[unroll]
    for i in 0..GROUP {
        let j = comptime!(GROUP - 1 - i);
        let (ordered, slot) = (ordered_keys[first + j], (group * GROUP + j) as u32);
        let open = !resumes || ordered > last.0 || (ordered == last.0 && slot > last.1);
        let wins = open && ordered <= best;
        best = select(wins, ordered, best);
        winner = select(wins, slot, winner);
    }
    (best, winner)
}

/// The first `k` of short rows with one-word ordered keys. One unit a row takes the best group's winner and reruns that
/// group.
#[derive(CubeType, CubeLaunch)]
pub struct Tournament {
    pub keys: RowReader,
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
        let mut ordered_keys = Shared::<[u32]>::new_slice(comptime!(banked_len(slots)));
        let mut group_keys = Shared::<[u32]>::new_slice(comptime!(banked_len(slots / GROUP)));
        let mut group_slots = Shared::<[u32]>::new_slice(comptime!(banked_len(slots / GROUP)));
        let mut winners = Shared::<[u32]>::new_slice(comptime!(slots / SLOTS_PER_WINNER));
        let unit = UNIT_POS as usize;
        let striping = comptime!(Striping::new(units, slots / units, slots / units, tile.slots, false));
        let loaded = tile.load(keys, unit, striping, key);
        #[unroll]
        for i in 0..slots / units {
            ordered_keys[banked(unit + i * units)] = loaded[i][0];
        }
        sync_cube();
        for group in range_stepped(unit, comptime!(slots / GROUP).runtime(), units.runtime()) {
            let (ordered, slot) =
                best_of_group(ordered_keys.as_slice(), group, (0u32.runtime(), 0u32.runtime()), false);
            group_keys[banked(group)] = ordered;
            group_slots[banked(group)] = slot;
        }
        sync_cube();

        let rows = min(tile.rows, comptime!(slots / tile.slots));
        if unit < rows {
            let first = unit * comptime!(tile.slots / GROUP);
            for round in 0..results.keep {
                let mut best = u32::MAX.runtime();
                let mut winner = u32::MAX.runtime();
                for four in range_stepped(first, first + (tile.len + GROUP - 1) / GROUP, 4usize) {
                    let place = unwrapping(banked(four));
                    #[unroll]
                    for i in 0..4usize {
                        let (ordered, slot) = (group_keys[place + i], group_slots[place + i]);
                        winner = select(ordered < best || (ordered == best && slot < winner), slot, winner);
                        best = min(best, ordered);
                    }
                }
                winners[unit * results.keep + round] = winner;
                let group = winner as usize / GROUP;
                let (ordered, slot) = best_of_group(ordered_keys.as_slice(), group, (best, winner), true);
                group_keys[banked(group)] = ordered;
                group_slots[banked(group)] = slot;
            }
        }
        sync_cube();

        for index in range_stepped(unit, rows * results.keep, units.runtime()) {
            let (row, column) = k.div_mod(index);
            let slot = winners[index] as usize;
            let position = (slot % comptime!(tile.slots)) as u32;
            results.write_decoded(keys, tile.first_row + row, column, ordered_keys[banked(slot)], position, key);
        }
    }
}
