//! The combination of all the tiles before one, in an order that never depends on timing.
//!
//! Each tile's total is a leaf of a tree. A node combines as many children as a group has units. A tile's prefix is the
//! combination, at each level, of the earlier siblings of its ancestor: one load a unit, and one scan. So no chain of
//! waits or of roundings is longer than the tree is deep.
//!
//! With a look-back, the tiles of one launch write the nodes and wait for them. Otherwise earlier launches have.

use cubecl::prelude::*;

use super::look_back::next_tile;
use crate::kernels::collective::{Monoid, MonoidExpand, ReductionGroup, cube::scan::scan, monoid::append};
use crate::kernels::io::*;

/// A tree for each row. A cube's units are one set of groups side by side, whose trees are interleaved.
#[derive(CubeType, CubeLaunch)]
pub struct PrefixTree {
    /// The counter that hands out tiles, and then the nodes: each word of a state for all the trees of a set.
    ///
    /// With a look-back it starts as zeros, and each word is also stored inverted. A pair that agrees is right in
    /// whichever order the two stores arrive, so no fence is needed.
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

    /// Where a `node` of this unit's tree starts.
    fn slot(&self, set: usize, node: usize) -> usize {
        (1 + set * self.nodes + node) * comptime!(self.pitch) + UNIT_POS as usize % comptime!(self.group.stride)
    }

    /// Writes a `node` of each tree of set number `set`, from the first unit of its group.
    pub fn publish<M: Monoid>(&self, monoid: &M, set: usize, node: usize, state: &Array<u32>) {
        let (unit, stride) = (UNIT_POS as usize, comptime!(self.group.stride));
        if unit < stride {
            let slot = self.slot(set, node);
            #[unroll]
            for i in 0..monoid.words() {
                self.words[slot + i * stride].store(state[i]);
                if comptime!(self.looks_back) {
                    self.words[slot + (monoid.words() + i) * stride].store(!state[i]);
                }
            }
        }
    }

    /// Reads a slot into `state`, and says whether it has been written.
    fn poll<M: Monoid>(&self, monoid: &M, slot: usize, state: &mut Array<u32>) -> bool {
        let stride = comptime!(self.group.stride);
        let mut agreeing = u32::MAX.runtime();
        #[unroll]
        for i in 0..monoid.words() {
            state[i] = self.words[slot + i * stride].load();
            if comptime!(self.looks_back) {
                agreeing &= state[i] ^ self.words[slot + (monoid.words() + i) * stride].load();
            }
        }
        agreeing == u32::MAX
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
        // No loop unless it may wait: CubeCL writes invalid SPIR-V for one whose condition becomes a constant.
        if comptime!(self.looks_back) {
            while pending {
                pending = !self.poll::<M>(monoid, self.slot(set, first + unit / stride), &mut state);
            }
        } else if pending {
            self.poll::<M>(monoid, self.slot(set, first + unit / stride), &mut state);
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
