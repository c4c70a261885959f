//! Scans along any axis.
//!
//! A row that is longer than a tile gets its prefix from a [`PrefixTree`]. With a look-back that takes one launch.
//! Otherwise [`TileTotals`] and [`NodeTotals`] fill the tree first.

mod tile;

use cubecl::{prelude::*, std::FastDivmod};

pub use self::tile::*;
use super::collective::*;
use super::{io::*, launch::*, numeric::*};

/// Writes the running results of a tile.
#[derive(CubeType, CubeLaunch)]
pub struct Scan {
    pub tiles: Tiles,
    pub out: Writer,
    #[cube(comptime)]
    pub format: Format,
    /// For an exclusive scan: the bits of the value that it starts from.
    #[cube(comptime)]
    pub start: Option<u64>,
}

#[cube]
impl Kernel for Scan {
    fn run(&mut self) {
        if CUBE_POS >= self.tiles.count {
            terminate!();
        }
        let (config, monoid) = (comptime!(self.tiles.config), self.tiles.monoid());
        let mut scratch = self.tiles.scratch();
        let tile = self.tiles.claim(scratch.as_mut_slice());
        let running = self.tiles.running_states(tile, &self.tiles.load(tile));
        let scanned = self.tiles.scan(&running, scratch.as_mut_slice());
        let prefix = self.started(&self.tiles.prefix(tile, &scanned.total, scratch.as_mut_slice()));
        #[unroll]
        for i in 0..config.items {
            let vector = self.results(&monoid.combine(&prefix, &scanned.before[i]), &running, i);
            self.tiles.store(&mut self.out, tile, &vector, i);
        }
    }
}

#[cube]
impl Scan {
    /// A `prefix`, after the value that the scan starts from.
    fn started(&self, prefix: &Array<u32>) -> Array<u32> {
        let monoid = self.tiles.monoid();
        let mut starts = Sequence::<Bits>::new();
        #[unroll]
        for _ in 0..comptime!(monoid.count) {
            starts.push(bits(comptime!(self.start.unwrap_or(0))));
        }
        monoid.combine(&monoid.of(&starts, comptime!(self.start.is_some()).runtime()), prefix)
    }

    /// Vector `i` of the results, from the state of all that comes `before` it.
    fn results(&self, before: &Array<u32>, running: &Sequence<Array<u32>>, #[comptime] i: usize) -> Array<u32> {
        let (config, monoid) = (comptime!(self.tiles.config), self.tiles.monoid());
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for j in 0..config.width {
            let taken = comptime!(config.step_of(j) + usize::from(self.start.is_none()));
            let row = comptime!(j % config.rows());
            if taken == 0 {
                values.push(monoid.value(before, row));
            } else {
                let state = monoid.combine(before, &running[comptime!(i * config.steps() + taken - 1)]);
                values.push(monoid.value(&state, row));
            }
        }
        encode(&values, comptime!(self.format))
    }
}

/// Writes a tile's total as a leaf.
#[derive(CubeType, CubeLaunch)]
pub struct TileTotals {
    pub tiles: Tiles,
}

#[cube]
impl Kernel for TileTotals {
    fn run(&mut self) {
        let tiles = &self.tiles;
        if CUBE_POS >= tiles.count {
            terminate!();
        }
        let mut scratch = tiles.scratch();
        let tile = tiles.claim(scratch.as_mut_slice());
        let running = tiles.running_states(tile, &tiles.load(tile));
        tiles.publish(tile, &tiles.scan(&running, scratch.as_mut_slice()).total);
    }
}

/// Writes the nodes of one level that have all their children. A cube writes one of each tree of a set.
#[derive(CubeType, CubeLaunch)]
pub struct NodeTotals {
    pub tree: PrefixTree,
    pub sets: FastDivmod<usize>,
    /// Such nodes in a tree, and where their level and the one below start.
    pub count: usize,
    pub start: usize,
    pub children: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for NodeTotals {
    fn run(&mut self) {
        let (tree, config) = (&self.tree, comptime!(self.config));
        let (node, set) = self.sets.div_mod(CUBE_POS);
        if node >= self.count {
            terminate!();
        }
        compute_in(config.reducer.dtype);
        let (monoid, size) = (Reducing { reducer: config.reducer, count: comptime!(config.rows()) }, config.group.size);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(config.scratch_words()));
        let first = self.children + node * size;
        let total = tree.combine::<Reducing>(&monoid, set, first, size.runtime(), scratch.as_mut_slice());
        tree.publish::<Reducing>(&monoid, set, self.start + node, &total);
    }
}
