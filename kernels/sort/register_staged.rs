//! The two passes of [`Packing::Digits`] in half the shared memory, for a device that is short of it.
//!
//! Each unit holds in registers its block of whatever the pass does not need, and swaps that in when it is looked up.

use cubecl::prelude::*;

use super::{
    bitonic::{Tile, place},
    records::{HIGH, LOW, Packing, columns},
    remainder::{self, Tails},
    results::Results,
    striping::{Sweep, first_slot, split},
};
use crate::kernels::{collective::cube::bitonic::Network, io::rows::Lines, numeric::key::Key};

/// Sorts and writes the rows of a tile that is not empty. The whole cube calls it.
#[cube]
pub fn sort_held(
    keys: &Lines,
    results: &mut Results,
    tile: &Tile,
    tails: &ComptimeOption<Tails>,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] across: bool,
) {
    let (slots, block) = (comptime!(tile.slots), network.block);
    let (shift, columns) = (comptime!(columns(slots).count_ones()).runtime(), comptime!(columns(slots)).runtime());
    let (first, own) = (UNIT_POS as usize * block, UNIT_POS as usize * comptime!(block + 1));
    let mut shared = Shared::<[u32]>::new_slice(comptime!(network.plane()));
    let tail_codes = remainder::load(tails, keys, tile, key, network.units);
    let sweep = comptime!(Sweep::new(network.units, block, 16, slots, across));
    tile.fill(keys, shared.as_mut_slice(), 0usize, sweep, key, network);
    sync_cube();

    // The codes during the low pass, and that pass's records during the high one.
    let mut held = Array::<u32>::new(block);
    for pass in LOW.runtime()..HIGH + 1 {
        let mut registers = Array::new(block);
        #[unroll]
        for i in 0..block {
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
            for i in 0..block {
                let row = tile.row(first / slots + comptime!(i / slots), network);
                let code = row.record(shared.as_slice(), (held[i] & columns) as usize);
                registers[i] = (code & !columns) + tile.position(i, network);
            }
            sync_cube();
        }
        tile.sort_records(shared.as_mut_slice(), &mut registers, 0usize, network);
    }

    let sweep = comptime!(Sweep::new(network.units, block, 10, slots, across));
    let mut highs = Array::<u32>::new(block);
    #[unroll]
    for i in 0..block {
        let first = first_slot(comptime!(i / sweep.batch).runtime(), sweep);
        highs[i] = shared[place(first, comptime!(sweep.ahead(i % sweep.batch)), network)];
    }
    sync_cube();
    #[unroll]
    for i in 0..block {
        shared[own + i] = held[i];
    }
    sync_cube();
    let keep = remainder::kept(tails, results.keep, tile);
    let mut codes = Sequence::<u32>::new();
    #[unroll]
    for round in 0..sweep.rounds {
        let first = first_slot(round.runtime(), sweep);
        let mut records = Sequence::<u32>::new();
        let mut found = Sequence::<(usize, u32)>::new();
        #[unroll]
        for i in 0..sweep.batch {
            let (row, high) = (split(first, i, sweep).0, highs[comptime!(round * sweep.batch + i)]);
            let record = tile.row(row, network).record(shared.as_slice(), (high & columns) as usize);
            let code = (high & !columns) | (record >> shift);
            records.push(record);
            found.push((row, code));
            codes.push(code);
        }
        let passed = remainder::count_less(tails, tail_codes.as_slice(), &found);
        #[unroll]
        for i in 0..sweep.batch {
            let (row, column) = split(first, i, sweep);
            let column = column + passed[i];
            if row < tile.rows && column < keep {
                results.write_coded(keys, tile.first_row + row, column, found[i].1, records[i] & columns, key);
            }
        }
    }
    #[comptime]
    if let ComptimeOption::Some(tails) = tails {
        sync_cube();
        #[unroll]
        for i in 0..block {
            let first = first_slot(comptime!(i / sweep.batch).runtime(), sweep);
            shared[place(first, comptime!(sweep.ahead(i % sweep.batch)), network)] = codes[i];
        }
        sync_cube();
        let (codes, heads) = (tail_codes.as_slice(), shared.as_slice());
        remainder::write(tails, keys, results, tile, codes, heads, HIGH.runtime(), key, network, Packing::Held);
    }
}
