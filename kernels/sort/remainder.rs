//! The *remainder* of a row that is a little longer than a power of two: the keys past that *head*.
//!
//! An earlier launch sorts the remainders. The network then sorts only the heads, and each key of either part is written as
//! many places further on as the other part has keys before it.

use cubecl::prelude::*;

use super::{bitonic::Tile, records::Packing, results::Results};
use crate::kernels::{collective::*, io::*, numeric::*};

#[derive(CubeType, CubeLaunch)]
pub struct Remainders {
    /// For each row, `len` positions within its remainder, in sorted order.
    pub order: RowReader,
    pub len: usize,
    /// The base-two logarithm of `len`, rounded up.
    pub halvings: usize,
    /// A remainder's slots in shared memory: a power of two, and enough for each unit to fill some.
    #[cube(comptime)]
    pub slots: usize,
    /// Rows in a tile. Their remainders are interleaved there.
    #[cube(comptime)]
    pub rows: usize,
}

/// Shared memory with the sorted ordered keys of a tile's remainders, and all ones after them. It needs a barrier before use.
#[cube]
pub fn load(
    remainders: &ComptimeOption<Remainders>,
    keys: &RowReader,
    tile: &Tile,
    #[comptime] key: Key,
    #[comptime] units: usize,
) -> Shared<[u32]> {
    #[comptime]
    match remainders {
        ComptimeOption::Some(remainders) => {
            let (rows, unit) = (comptime!(remainders.rows), UNIT_POS as usize);
            let mut ordered_keys = Shared::<[u32]>::new_slice(comptime!(remainders.slots * rows));
            let row = min(unit % rows, tile.rows - 1);
            #[unroll]
            for i in 0..comptime!(remainders.slots * rows / units) {
                let index = unit / rows + comptime!(i * units / rows);
                let position = remainders.position(tile, row, min(index, remainders.len - 1));
                let ordered = to_ordered(&keys.pick(tile.first_row + row, position), key);
                ordered_keys[i * units + unit] = select(index < remainders.len, ordered[0], u32::MAX);
            }
            ordered_keys
        }
        ComptimeOption::None => Shared::<[u32]>::new_slice(1usize),
    }
}

/// How many columns of a row are written, if the results `keep` so many.
#[cube]
pub fn kept(remainders: &ComptimeOption<Remainders>, keep: usize, tile: &Tile) -> usize {
    #[comptime]
    match remainders {
        ComptimeOption::Some(_) => keep,
        ComptimeOption::None => min(keep, tile.len),
    }
}

/// For each of some heads' keys, given as a row and an ordered key, how many of the `ordered_keys` of that row's remainder are less.
#[cube]
pub fn count_less(
    remainders: &ComptimeOption<Remainders>,
    ordered_keys: &[u32],
    heads: &Sequence<(usize, u32)>,
) -> Array<usize> {
    let count = heads.len().comptime();
    let mut places = Array::<usize>::new(count);
    #[comptime]
    match remainders {
        ComptimeOption::Some(remainders) => {
            let rows = comptime!(remainders.rows);
            #[unroll]
            for i in 0..count {
                places[i] = heads[i].0;
            }
            // A binary search, whose last step comes twice so that it can pass every slot.
            for level in 1..remainders.halvings + 2 {
                let step = max((1usize << remainders.halvings) >> level, 1usize) * rows;
                #[unroll]
                for i in 0..count {
                    places[i] += select(ordered_keys[places[i] + step - rows] < heads[i].1, step, 0usize);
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
impl Remainders {
    /// The position in its whole row of a remainder's key, by its place in sorted order.
    fn position(&self, tile: &Tile, row: usize, index: usize) -> u32 {
        self.order.word(tile.first_row + row, index) + comptime!(tile.slots as u32)
    }
}

/// Writes the remainders' keys, from their `ordered_keys`, among those of the `heads` that the last `pass` has sorted.
#[cube]
pub fn write(
    remainders: &Remainders,
    keys: &RowReader,
    results: &mut Results,
    tile: &Tile,
    ordered_keys: &[u32],
    heads: &[u32],
    pass: usize,
    #[comptime] key: Key,
    #[comptime] network: Network,
    #[comptime] packing: Packing,
) {
    let (rows, unit) = (comptime!(remainders.rows), UNIT_POS as usize);
    let row = unit % rows;
    for slot in range_stepped(unit, select(row < tile.rows, remainders.len * rows, 0usize), network.units.runtime()) {
        let (position, ordered) = (remainders.position(tile, row, slot / rows), ordered_keys[slot]);
        let column = slot / rows + tile.row(row, network).count_up_to(heads, ordered, pass, packing);
        if column < results.keep {
            results.write_decoded(keys, tile.first_row + row, column, ordered, position, key);
        }
    }
}
