//! Narrowing a long row to one tile, for a small `top_k`.
//!
//! Cut a row into groups, and order those by their peaks and then by position. Its first `k` tokens all lie in the first
//! `k` groups.

use cubecl::{prelude::*, std::FastDivmod};

use super::cut::{Held, cut, live_range};
use super::logits::{Config, ITEMS, Logits, MASKED, Weights, logit_of, peak_of};
use super::sums::{Workspace, least_in};
use crate::kernels::{collective::*, launch::*, numeric::*};

/// A cube writes the peaks of one tile's groups, as logits. Those past the row's end are -inf.
#[derive(CubeType, CubeLaunch)]
pub struct GroupPeaks {
    pub logits: Logits,
    pub peaks: Box<[u32]>,
    pub rows: usize,
    pub tiles: FastDivmod<usize>,
    /// Columns in a group.
    #[cube(comptime)]
    pub size: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for GroupPeaks {
    fn run(&mut self) {
        let ((row, tile), size) = (self.tiles.div_mod(CUBE_POS), comptime!(self.size));
        if row >= self.rows {
            terminate!();
        }
        compute_in(DType::F32);
        let units = comptime!(ReductionGroup { size: size / ITEMS, ..self.config.cube() });
        let ((member, group), (_, place)) = (place_in(tile, units), place_in(CUBE_POS, units));
        let logits = self.logits.load(row, group * size + member * comptime!(self.logits.width), units.size);
        let (peak, _) = least_in(peak_of(&logits), 0u32, units);
        if member == 0 {
            self.peaks[place] = u32::reinterpret(logit_of(peak));
        }
    }
}

/// The peaks of groups of `2^bits` columns. A unit's columns of a tile lie in one group.
#[derive(CubeType, CubeLaunch)]
pub struct Groups {
    pub peaks: Logits,
    pub bits: usize,
}

#[cube]
impl Groups {
    /// This unit's first column of the first `k` groups by position, and a key that the first `k` tokens precede.
    pub fn columns(&self, row: usize, space: &mut Workspace, k: u32) -> (usize, u32) {
        let (config, unit) = (comptime!(space.config), UNIT_POS as usize);
        let peaks = Held { keys: self.peaks.keys(row, unit * ITEMS) };
        let range = live_range::<Held>(&peaks, &*space, MASKED);
        let kept = cut::<Held>(&peaks, space, Weights::new(range.0, 0u32), range, f32::cast_from(k), false);

        let mut marks = Marks { before: 0u32, ties: 0u32, first: (unit * ITEMS) as u32 };
        #[unroll]
        for i in 0..ITEMS {
            marks.before |= select(peaks.keys[i] < kept.bound, comptime!(1u32 << i), 0u32);
            marks.ties |= select(peaks.keys[i] == kept.bound, comptime!(1u32 << i), 0u32);
        }
        let mut chosen = Shared::<[u32]>::new_slice(config.units);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        let none = self.peaks.columns as u32;
        chosen[unit] = none;
        marks.list(
            u32::cast_from(kept.ties),
            chosen.as_mut_slice(),
            scratch.as_mut_slice(),
            config.units,
            config.plane,
        );
        let (slot, bits) = (unit * ITEMS, self.bits);
        let first = ((chosen[slot >> bits] as usize) << bits) + (slot & ((1usize << bits) - 1));
        // With fewer than `k` groups that are not masked, their lesser tokens count too.
        (first, select(chosen[k as usize - 1] == none, MASKED, min(kept.bound + 1, MASKED)))
    }
}
