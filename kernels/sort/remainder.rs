//! The *remainder* of a row that is a little longer than a power of two: the keys past that *head*.
//!
//! An earlier launch sorts the remainders. The network then sorts only the heads, and each key of either part is
//! written as many places further on as the other part has keys before it.

use cubecl::prelude::*;

use super::bitonic::Tile;
use super::packed::{SortPacked, SortPackedExpand};
use crate::kernels::{io::*, numeric::*};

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

#[cube]
impl Remainders {
    /// The position in its whole row of a remainder's key, by its place in sorted order.
    fn position(&self, tile: &Tile, row: usize, index: usize) -> u32 {
        self.order.word(tile.first_row + row, index) + comptime!(tile.slots as u32)
    }
}

#[cube]
impl SortPacked {
    /// Shared memory with the ordered keys of a tile's remainders, sorted, and then all ones. It needs a barrier.
    pub(super) fn load_remainders(&self, tile: &Tile) -> Shared<[u32]> {
        #[comptime]
        match &self.remainders {
            ComptimeOption::Some(remainders) => {
                let rows = comptime!(remainders.rows);
                let units = comptime!(self.config.network.units);
                let mut ordered_keys = Shared::<[u32]>::new_slice(comptime!(remainders.slots * remainders.rows));
                let (unit, row) = (UNIT_POS as usize, min(UNIT_POS as usize % rows, tile.rows - 1));
                #[unroll]
                for i in 0..comptime!(remainders.slots * rows / units) {
                    let index = unit / rows + comptime!(i * units / rows);
                    let position = remainders.position(tile, row, min(index, remainders.len - 1));
                    let ordered =
                        to_ordered(&self.keys.pick(tile.first_row + row, position), comptime!(self.config.key));
                    ordered_keys[i * units + unit] = select(index < remainders.len, ordered[0], u32::MAX);
                }
                ordered_keys
            }
            ComptimeOption::None => Shared::<[u32]>::new_slice(1usize),
        }
    }

    /// How many columns of a row are written.
    pub(super) fn kept(&self, tile: &Tile) -> usize {
        #[comptime]
        match &self.remainders {
            ComptimeOption::Some(_) => self.results.keep,
            ComptimeOption::None => min(self.results.keep, tile.len),
        }
    }

    /// For some heads' keys, each a row and an ordered key, how many `ordered_keys` of that row's remainder are less.
    pub(super) fn count_less(&self, ordered_keys: &[u32], heads: &Sequence<(usize, u32)>) -> Array<usize> {
        let count = heads.len().comptime();
        let mut places = Array::<usize>::new(count);
        #[comptime]
        if let ComptimeOption::Some(remainders) = &self.remainders {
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
        places
    }

    /// Writes the remainders' keys, from their `ordered_keys`, among the `heads` that the last `pass` has sorted.
    pub(super) fn write_remainders(&mut self, tile: &Tile, ordered_keys: &[u32], heads: &[u32], pass: usize) {
        let config = comptime!(self.config);
        #[comptime]
        if let ComptimeOption::Some(remainders) = &self.remainders {
            let (rows, unit) = (comptime!(remainders.rows), UNIT_POS as usize);
            let (row, end) = (unit % rows, select(unit % rows < tile.rows, remainders.len * rows, 0usize));
            for slot in range_stepped(unit, end, config.network.units.runtime()) {
                let (position, ordered) = (remainders.position(tile, row, slot / rows), ordered_keys[slot]);
                let column =
                    slot / rows + tile.row(row, config.network).count_up_to(heads, ordered, pass, config.packing);
                if column < self.results.keep {
                    self.results.write_decoded(&self.keys, tile.first_row + row, column, ordered, position, config.key);
                }
            }
        }
    }
}
