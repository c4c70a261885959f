//! The *tail* of a row that is a little longer than a power of two: the keys past that *head*.
//!
//! An earlier launch sorts the tails. The network then sorts only the heads, and each key of either part is written as
//! many places further on as the other part has keys before it.

use cubecl::prelude::*;

use super::{bitonic::Tile, records::Packing, results::Results};
use crate::kernels::{
    collective::cube::bitonic::Network,
    io::rows::Lines,
    numeric::key::{Key, encode},
};

#[derive(CubeType, CubeLaunch)]
pub struct Tails {
    /// For each row, `len` positions within its tail, in sorted order.
    pub order: Lines,
    pub len: usize,
    /// The base-two logarithm of `len`, rounded up.
    pub halvings: usize,
    /// A tail's slots in shared memory: a power of two, and enough for each unit to fill some.
    #[cube(comptime)]
    pub slots: usize,
    /// Rows in a tile. Their tails are interleaved there.
    #[cube(comptime)]
    pub rows: usize,
}

/// Shared memory with the sorted codes of a tile's tails, and all ones after them. It needs a barrier before use.
#[cube]
pub fn load(
    tails: &ComptimeOption<Tails>,
    keys: &Lines,
    tile: &Tile,
    #[comptime] key: Key,
    #[comptime] units: usize,
) -> Shared<[u32]> {
    #[comptime]
    match tails {
        ComptimeOption::Some(tails) => {
            let (rows, unit) = (comptime!(tails.rows), UNIT_POS as usize);
            let mut codes = Shared::<[u32]>::new_slice(comptime!(tails.slots * rows));
            let row = min(unit % rows, tile.rows - 1);
            #[unroll]
            for i in 0..comptime!(tails.slots * rows / units) {
                let rank = unit / rows + comptime!(i * units / rows);
                let position = tails.position(tile, row, min(rank, tails.len - 1));
                let code = encode(&keys.pick(tile.first_row + row, position), key);
                codes[i * units + unit] = select(rank < tails.len, code[0], u32::MAX);
            }
            codes
        }
        ComptimeOption::None => Shared::<[u32]>::new_slice(1usize),
    }
}

/// How many columns of a row are written, if the results `keep` so many.
#[cube]
pub fn kept(tails: &ComptimeOption<Tails>, keep: usize, tile: &Tile) -> usize {
    #[comptime]
    match tails {
        ComptimeOption::Some(_) => keep,
        ComptimeOption::None => min(keep, tile.len),
    }
}

/// For each of some heads' keys, given as a row and a code, how many of the `codes` of that row's tail are less.
#[cube]
pub fn count_less(tails: &ComptimeOption<Tails>, codes: &[u32], heads: &Sequence<(usize, u32)>) -> Array<usize> {
    let count = heads.len().comptime();
    let mut places = Array::<usize>::new(count);
    #[comptime]
    match tails {
        ComptimeOption::Some(tails) => {
            let rows = comptime!(tails.rows);
            #[unroll]
            for i in 0..count {
                places[i] = heads[i].0;
            }
            // A binary search, whose last step comes twice so that it can pass every slot.
            for level in 1..tails.halvings + 2 {
                let step = max((1usize << tails.halvings) >> level, 1usize) * rows;
                #[unroll]
                for i in 0..count {
                    places[i] += select(codes[places[i] + step - rows] < heads[i].1, step, 0usize);
                }
            }
            #[unroll]
            for i in 0..count {
                places[i] /= rows;
            }
        }
        ComptimeOption::None =>
        {
            #[unroll]
            for i in 0..count {
                places[i] = 0usize;
            }
        }
    }
    places
}

#[cube]
impl Tails {
    /// The position in its whole row of a tail's key, by rank.
    fn position(&self, tile: &Tile, row: usize, rank: usize) -> u32 {
        self.order.word(tile.first_row + row, rank) + comptime!(tile.slots as u32)
    }
}

/// Writes the tails' keys, from their `codes`, among those of the `heads` that the last `pass` has sorted.
#[cube]
pub fn write(
    tails: &Tails,
    keys: &Lines,
    results: &mut Results,
    tile: &Tile,
    codes: &[u32],
    heads: &[u32],
    pass: usize,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] packing: Packing,
) {
    let (rows, unit) = (comptime!(tails.rows), UNIT_POS as usize);
    let row = unit % rows;
    for slot in range_stepped(unit, select(row < tile.rows, tails.len * rows, 0usize), network.units.runtime()) {
        let (position, code) = (tails.position(tile, row, slot / rows), codes[slot]);
        let column = slot / rows + tile.row(row, network).count_up_to(heads, code, pass, packing);
        if column < results.keep {
            results.write_coded(keys, tile.first_row + row, column, code, position, key);
        }
    }
}
