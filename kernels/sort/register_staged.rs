//! The two passes of `Packing::RegisterStaged`, in one section of shared memory.
//!
//! Each unit holds in registers its items of whatever the pass does not need, and swaps that in when it is looked up.

use cubecl::prelude::*;

use super::bitonic::{Tile, place};
use super::packed::{SortPacked, SortPackedExpand};
use super::records::{HIGH, LOW, columns};
use super::striping::{Striping, first_slot, split};

#[cube]
impl SortPacked {
    /// Sorts and writes the rows of a tile that is not empty. The whole cube calls it.
    pub(super) fn sort_register_staged(&mut self, tile: &Tile) {
        let config = comptime!(self.config);
        let network = config.network;
        let (slots, items) = (comptime!(tile.slots), network.items);
        let (shift, columns) = (comptime!(columns(slots).count_ones()).runtime(), comptime!(columns(slots)).runtime());
        let (first, own) = (UNIT_POS as usize * items, UNIT_POS as usize * comptime!(items + 1));
        let mut shared = Shared::<[u32]>::new_slice(comptime!(network.section()));
        let remainder_keys = self.load_remainders(tile);
        let striping = comptime!(Striping::new(network.units, items, 16, slots, config.across));
        tile.fill(&self.keys, shared.as_mut_slice(), 0usize, striping, config.key, network);
        sync_cube();

        // The ordered keys during the low pass, and that pass's records during the high one.
        let mut held = Array::<u32>::new(items);
        for pass in LOW.runtime()..HIGH + 1 {
            let mut registers = Array::new(items);
            #[unroll]
            for i in 0..items {
                let found = shared[own + i];
                if pass == HIGH {
                    shared[own + i] = held[i];
                }
                held[i] = found;
                registers[i] = ((found & columns) << shift) + tile.position(i, network);
            }
            if pass == HIGH {
                sync_cube();
                #[unroll]
                for i in 0..items {
                    let row = tile.row(first / slots + comptime!(i / slots), network);
                    let ordered = row.record(shared.as_slice(), (held[i] & columns) as usize);
                    registers[i] = (ordered & !columns) + tile.position(i, network);
                }
                sync_cube();
            }
            tile.sort_records(shared.as_mut_slice(), &mut registers, 0usize, network);
        }

        let striping = comptime!(Striping::new(network.units, items, 10, slots, config.across));
        let mut highs = Array::<u32>::new(items);
        #[unroll]
        for i in 0..items {
            let first = first_slot(comptime!(i / striping.batch).runtime(), striping);
            highs[i] = shared[place(first, comptime!(striping.ahead(i % striping.batch)), network)];
        }
        sync_cube();
        #[unroll]
        for i in 0..items {
            shared[own + i] = held[i];
        }
        sync_cube();
        let keep = self.kept(tile);
        let mut ordered_keys = Sequence::<u32>::new();
        #[unroll]
        for round in 0..striping.rounds {
            let first = first_slot(round.runtime(), striping);
            let mut records = Sequence::<u32>::new();
            let mut found = Sequence::<(usize, u32)>::new();
            #[unroll]
            for i in 0..striping.batch {
                let (row, high) = (split(first, i, striping).0, highs[comptime!(round * striping.batch + i)]);
                let record = tile.row(row, network).record(shared.as_slice(), (high & columns) as usize);
                let ordered = (high & !columns) | (record >> shift);
                records.push(record);
                found.push((row, ordered));
                ordered_keys.push(ordered);
            }
            let passed = self.count_less(remainder_keys.as_slice(), &found);
            #[unroll]
            for i in 0..striping.batch {
                let (row, column) = split(first, i, striping);
                let column = column + passed[i];
                if row < tile.rows && column < keep {
                    self.write(tile.first_row + row, column, found[i].1, records[i] & columns);
                }
            }
        }
        #[comptime]
        if let ComptimeOption::Some(_remainders) = &self.remainders {
            sync_cube();
            #[unroll]
            for i in 0..items {
                let first = first_slot(comptime!(i / striping.batch).runtime(), striping);
                shared[place(first, comptime!(striping.ahead(i % striping.batch)), network)] = ordered_keys[i];
            }
            sync_cube();
        }
        self.write_remainders(tile, remainder_keys.as_slice(), shared.as_slice(), HIGH.runtime());
    }
}
