//! The combination of all the tiles before one, in an order that never depends on timing.
//!
//! Each tile's total is a leaf of a tree. A node combines as many children as a group has units. A tile's prefix is the
//! combination, at each level, of the earlier siblings of its ancestor: one load a unit, and one scan. So no chain of
//! waits or of roundings is longer than the tree is deep.
//!
//! With a look-back, the tiles of one launch write the nodes and wait for them. Otherwise earlier launches have.

use cubecl::prelude::*;

use super::{look_back::next_tile, slot::Slot};
use crate::kernels::collective::{Monoid, MonoidExpand, ReductionGroup, cube::scan::scan, monoid::append};
use crate::kernels::io::*;

/// A tree for each row. A cube's units are one set of groups side by side, whose trees are interleaved.
#[derive(CubeType, CubeLaunch)]
pub struct PrefixTree {
    /// The counter that hands out tiles, and then the nodes: each word of a state for all the trees of a set.
    /// With a look-back it starts as zeros.
    pub words: Box<[Atomic<u32>]>,
    /// Of one tree, whose levels follow each other from the leaves up. The root has none.
    pub nodes: usize,
    pub leaves: usize,
    pub levels: usize,
    #[cube(comptime)]
    pub group: ReductionGroup,
    #[cube(comptime)]
    pub looks_back: bool,
    /// Words from node to node.
    #[cube(comptime)]
    pub pitch: usize,
}

#[cube]
impl PrefixTree {
    /// The number of this cube's tile, among `tiles`. It has a barrier, and `scratch` is free after the next.
    pub fn claim(&self, tiles: usize, scratch: &mut [u32]) -> usize {
        if comptime!(self.looks_back) { min(next_tile(&self.words, 0usize, scratch), tiles - 1) } else { CUBE_POS }
    }

    /// That of a `node` of this unit's tree.
    fn slot<M: Monoid>(&self, monoid: &M, set: usize, node: usize) -> Slot {
        let stride = comptime!(self.group.stride);
        let start = (1 + set * self.nodes + node) * comptime!(self.pitch) + UNIT_POS as usize % stride;
        Slot { start, stride: stride.runtime(), len: monoid.words(), is_awaited: comptime!(self.looks_back) }
    }

    /// Writes a `node` of each tree of set number `set`, from the first unit of its group.
    pub fn publish<M: Monoid>(&self, monoid: &M, set: usize, node: usize, state: &Array<u32>) {
        if (UNIT_POS as usize) < comptime!(self.group.stride) {
            self.slot::<M>(monoid, set, node).write(&self.words, state);
        }
    }

    /// The combination of `count` nodes from `first`. It starts with a barrier.
    pub fn combine<M: Monoid>(
        &self,
        monoid: &M,
        set: usize,
        first: usize,
        count: usize,
        scratch: &mut [u32],
    ) -> Array<u32> {
        let (unit, stride) = (UNIT_POS as usize, comptime!(self.group.stride));
        let mut state = monoid.identity();
        let mut pending = unit / stride < count;
        let slot = self.slot::<M>(monoid, set, first + unit / stride);
        // No loop unless it may wait: CubeCL writes invalid SPIR-V for one whose condition becomes a constant.
        if comptime!(self.looks_back) {
            while pending {
                pending = !slot.poll(&self.words, &mut state);
            }
        } else if pending {
            slot.poll(&self.words, &mut state);
        }
        sync_cube();
        scan::<M>(monoid, &state, scratch, comptime!(self.group)).total
    }

    /// The combination of the tiles before this `tile`, which has this `total`. It starts with a barrier.
    pub fn prefix<M: Monoid>(
        &self,
        monoid: &M,
        set: usize,
        tile: usize,
        total: &Array<u32>,
        scratch: &mut [u32],
    ) -> Array<u32> {
        let size = comptime!(self.group.size);
        let mut before = monoid.identity();
        // The ancestor within its level, where that level starts, and its length.
        let mut node = tile;
        let mut start = 0usize;
        let mut len = self.leaves;
        let mut is_last_leaf = comptime!(self.looks_back).runtime();
        for _ in 0..self.levels {
            if is_last_leaf {
                self.publish::<M>(monoid, set, start + node, &monoid.combine(&before, total));
            }
            let mut siblings = self.combine::<M>(monoid, set, start + node / size * size, node % size, scratch);
            append::<M>(monoid, &mut siblings, &before, true);
            copy_words(&siblings, &mut before, monoid.words());
            is_last_leaf = is_last_leaf && node % size == size - 1;
            node /= size;
            start += len;
            len = (len + size - 1) / size;
        }
        before
    }
}
