//! The kernel that stages its inputs in shared memory, a box of several axes at a time.

use cubecl::prelude::*;

use super::{
    Block, Job, Spot,
    input::{Input, InputExpand},
    staged::{Word, stage_in},
};
use crate::kernels::{
    io::{
        binding::{QUAD, Quad},
        offsets::Walk,
        writer::Sink,
    },
    launch::{Kernel, KernelExpand},
    numeric::element::compute_in,
};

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
    /// To a tile's origin in `a` and in `b`, its address and position, and its start along the two cut axes.
    pub grid: Walk,
    pub tiles: usize,
    pub first_cut: Cut,
    pub second_cut: Cut,
    /// From a quad of the tile to its offset in a staged input and in shared memory. These agree modulo a quad.
    pub loads: Walk,
    pub quads: usize,
    /// With seams, which are along the first cut: a row's elements from one tile to the next.
    pub seam: usize,
    /// Quads that each unit loads of a staged input. Shared memory holds as many.
    #[cube(comptime)]
    pub depth: usize,
    #[cube(comptime)]
    pub units: usize,
    #[cube(comptime)]
    pub copies: usize,
    /// Bytes that shared memory is read by.
    #[cube(comptime)]
    pub cell: usize,
}

/// The fewest words between two gaps.
pub const LEAST_BLOCK: usize = 12;

/// Words between the copies of a tile in shared memory.
pub const fn tile_words(depth: usize, units: usize) -> usize {
    4 * depth * units * (LEAST_BLOCK + 1) / LEAST_BLOCK
}

#[cube]
impl Tiling {
    /// The offsets of this unit's quad number `i` in a staged input and in shared memory, from a tile's origin.
    fn quad(&self, #[comptime] i: usize) -> (usize, usize) {
        let at = self.loads.coordinates(min(UNIT_POS as usize + i * comptime!(self.units), self.quads - 1));
        (self.loads.offset(&at, 0usize), self.loads.offset(&at, 1usize))
    }

    /// Loads the aligned quads that cover a staged input's tile. Those past the tensor's edge hold anything.
    fn load(&self, input: &Input, origin: usize, quads: &mut Array<Quad>, #[comptime] size: usize) {
        #[comptime]
        if let Input::Staged(staged) = input {
            #[unroll]
            for i in 0..comptime!(self.depth) {
                quads[i] =
                    staged.buffer.quad(min((origin + self.quad(i).0) / comptime!(QUAD / size), staged.last_quad));
            }
        }
    }

    /// Puts them in shared memory.
    fn stage(&self, input: &Input, origin: usize, quads: &Array<Quad>, tile: &mut [Word], #[comptime] size: usize) {
        #[comptime]
        if let Input::Staged(staged) = input {
            let per_quad = comptime!(QUAD / size);
            #[unroll]
            for i in 0..comptime!(self.depth) {
                if UNIT_POS as usize + i * comptime!(self.units) < self.quads {
                    staged.store(tile, (origin % per_quad + self.quad(i).1) / per_quad, quads[i]);
                }
            }
        }
    }

    /// Writes the tile at `at` from shared memory. The whole cube calls it, after a barrier.
    fn write(&self, job: &Job, out: &mut Sink, at: &Sequence<usize>, tile: &[Word], #[comptime] lead: usize) {
        let (p, q) = (&self.first_cut, &self.second_cut);
        let start = self.grid.offset(at, 4usize);
        let left = (min(p.extent - start, p.tile), min(q.extent - self.grid.offset(at, 5usize), q.tile));
        let origin = Spot {
            address: self.grid.offset(at, 2usize),
            position: self.grid.offset(at, 3usize),
            shared: self.grid.offset(at, lead) % comptime!(QUAD / job.function.input.dtype.size()),
            column: 0usize,
        };
        let len = job.rows.len - (p.tile - left.0) * p.in_row - (q.tile - left.1) * q.in_row;
        let block = Block { origin, len, follows: start > 0, seam: self.seam, left };
        for slot in range_stepped(UNIT_POS as usize, job.rows.slots, 2 * CUBE_DIM as usize) {
            job.write_runs(out, block, tile, slot, 2usize);
        }
        if comptime!(job.rows.seams.is_none()) || start == 0 || start + p.tile >= p.extent {
            job.write_singles(out, block, tile, 0usize, job.rows.count);
        }
    }
}

/// A cube loads a tile in the inputs' order and writes it in the output's. `lead` is an input that is staged.
///
/// If it takes several tiles in `turns`, it loads each while it writes the one before.
#[derive(CubeType, CubeLaunch)]
pub struct Tiled {
    pub job: Job,
    pub out: Sink,
    pub tiling: Tiling,
    #[cube(comptime)]
    pub lead: usize,
    #[cube(comptime)]
    pub turns: usize,
}

#[cube]
impl Kernel for Tiled {
    fn run(&mut self) {
        let (job, out, tiling) = (&self.job, &mut self.out, &self.tiling);
        let lead = comptime!(self.lead);
        let turns = comptime!(self.turns);
        let first = CUBE_POS * turns;
        if first >= tiling.tiles {
            terminate!();
        }
        compute_in(comptime!(job.function.input.dtype));
        let size = comptime!(job.function.input.dtype.size());
        stage_in(comptime!(tiling.cell));
        let mut tile = Shared::<[Word]>::new_aligned_slice(
            comptime!(tiling.copies * tile_words(tiling.depth, tiling.units)),
            QUAD,
        );
        let mut a = Array::<Quad>::new(comptime!(tiling.depth));
        let mut b = Array::<Quad>::new(comptime!(tiling.depth));
        let at = tiling.grid.coordinates(first);
        tiling.load(&job.a, tiling.grid.offset(&at, 0usize), &mut a, size);
        tiling.load(&job.b, tiling.grid.offset(&at, 1usize), &mut b, size);
        let count = if turns == 1 { 1usize.runtime() } else { min(tiling.tiles - first, turns) };
        for turn in 0..count {
            let at = tiling.grid.coordinates(first + turn);
            tiling.stage(&job.a, tiling.grid.offset(&at, 0usize), &a, tile.as_mut_slice(), size);
            tiling.stage(&job.b, tiling.grid.offset(&at, 1usize), &b, tile.as_mut_slice(), size);
            sync_cube();
            if turn + 1 < count {
                let next = tiling.grid.coordinates(first + turn + 1);
                tiling.load(&job.a, tiling.grid.offset(&next, 0usize), &mut a, size);
                tiling.load(&job.b, tiling.grid.offset(&next, 1usize), &mut b, size);
            }
            tiling.write(job, out, &at, tile.as_slice(), lead);
            if turns > 1 {
                sync_cube();
            }
        }
    }
}
