//! The kernel that stages its inputs in shared memory, a box of several axes at a time.

use cubecl::prelude::*;

use super::input::{Input, InputExpand};
use super::staged::{Word, stage_in};
use super::{Job, Output, Region, Spot};
use crate::kernels::{io::*, launch::*};

/// An axis that tiles do not cover whole.
#[derive(CubeType, CubeLaunch)]
pub struct Cut {
    pub extent: usize,
    pub tile: usize,
    /// Its stride within an output row, or 0 if it lies across the rows.
    pub in_row: usize,
}

/// How the tensor is cut into tiles, and how one is loaded.
#[derive(CubeType, CubeLaunch)]
pub struct Tiling {
    /// To a tile's origin in the staged inputs, its address and position, and its start along the two cut axes.
    pub grid: OffsetCalculator,
    pub tiles: usize,
    pub first_cut: Cut,
    pub second_cut: Cut,
    /// From a `Vec128` of the tile to its offset in a staged input and in shared memory. These agree modulo a `Vec128`.
    pub loads: OffsetCalculator,
    pub vec128s: usize,
    /// With a halo, which are along the first cut: a row's elements from one tile to the next.
    pub next_tile: usize,
    /// `Vec128`s that each unit loads of a staged input. Shared memory holds as many.
    #[cube(comptime)]
    pub depth: usize,
    #[cube(comptime)]
    pub units: usize,
    #[cube(comptime)]
    pub copies: usize,
    /// Bytes in a staged element, and bytes that shared memory is read by.
    #[cube(comptime)]
    pub size: usize,
    #[cube(comptime)]
    pub cell: usize,
}

/// Words between the copies of a tile in shared memory.
pub const fn tile_words(depth: usize, units: usize) -> usize {
    banked_len(4 * depth * units)
}

#[cube]
impl Tiling {
    /// The offsets of this unit's `Vec128` number `i` in a staged input and in shared memory, from a tile's origin.
    fn vec128(&self, #[comptime] i: usize) -> (usize, usize) {
        let at = self.loads.coordinates(min(UNIT_POS as usize + i * comptime!(self.units), self.vec128s - 1));
        (self.loads.offset(&at, 0usize), self.loads.offset(&at, 1usize))
    }

    /// Puts in shared memory the aligned `Vec128`s that cover a staged input's tile. Those past its edge hold anything.
    fn stage(&self, input: &Input, origin: usize, tile: &mut [Word]) {
        #[comptime]
        if let Input::Staged(staged) = input {
            let per_vec128 = comptime!(VEC128_BYTES / self.size);
            let mut vec128s = Sequence::<Vec128>::new();
            #[unroll]
            for i in 0..comptime!(self.depth) {
                let index = staged.first_vec128 + (origin + self.vec128(i).0) / per_vec128;
                vec128s.push(staged.reader.binding.vec128(min(index, staged.last_vec128)));
            }
            #[unroll]
            for i in 0..comptime!(self.depth) {
                if UNIT_POS as usize + i * comptime!(self.units) < self.vec128s {
                    staged.store(tile, (origin % per_vec128 + self.vec128(i).1) / per_vec128, vec128s[i]);
                }
            }
        }
    }

    /// Writes the tile at `at` from shared memory. The whole cube calls it, after a barrier.
    fn write(&self, job: &Job, outputs: &mut Sequence<Output>, at: &Sequence<usize>, tile: &[Word]) {
        let (p, q) = (&self.first_cut, &self.second_cut);
        let start = self.grid.offset(at, 3usize);
        let left = (min(p.extent - start, p.tile), min(q.extent - self.grid.offset(at, 4usize), q.tile));
        let origin = Spot {
            address: self.grid.offset(at, 1usize),
            position: self.grid.offset(at, 2usize),
            shared: self.grid.offset(at, 0usize) % comptime!(VEC128_BYTES / self.size),
            column: 0usize,
        };
        let len = job.rows.len - (p.tile - left.0) * p.in_row - (q.tile - left.1) * q.in_row;
        let region = Region { origin, len, follows: start > 0, next_tile: self.next_tile, left };
        for slot in range_stepped(UNIT_POS as usize, job.rows.slots, 2 * CUBE_DIM as usize) {
            job.write_vectors(outputs, region, tile, slot, 2usize);
        }
        if comptime!(job.rows.halo.is_none()) || start == 0 || start + p.tile >= p.extent {
            job.write_edges(outputs, region, tile, 0usize, job.rows.count);
        }
    }
}

/// A cube loads a tile in the inputs' order and writes it in the output's.
#[derive(CubeType, CubeLaunch)]
pub struct Tiled {
    pub job: Job,
    pub outputs: Sequence<Output>,
    pub tiling: Tiling,
}

#[cube]
impl Kernel for Tiled {
    fn run(&mut self) {
        let (job, outputs, tiling) = (&self.job, &mut self.outputs, &self.tiling);
        if CUBE_POS >= tiling.tiles {
            terminate!();
        }
        stage_in(comptime!(tiling.cell));
        let len = comptime!(tiling.copies * tile_words(tiling.depth, tiling.units));
        let mut tile = Shared::<[Word]>::new_aligned_slice(len, VEC128_BYTES);
        let at = tiling.grid.coordinates(CUBE_POS);
        #[unroll]
        for which in 0..job.inputs.each.len() {
            tiling.stage(&job.inputs.each[which], tiling.grid.offset(&at, 0usize), tile.as_mut_slice());
        }
        sync_cube();
        tiling.write(job, outputs, &at, tile.as_slice());
    }
}
