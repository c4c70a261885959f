//! Drawing among the kept tokens, by position.

use cubecl::prelude::*;

use super::cut::{Cut, Held, Limits, cut, limit, live_range};
use super::logits::{Config, ITEMS, Logits, MASKED, Setting, Weights, first_of};
use super::sums::{Workspace, least};
use crate::kernels::{collective::*, io::*, launch::*, numeric::*};

/// A call's operands, and its result.
#[derive(CubeType, CubeLaunch)]
pub struct Request {
    pub logits: Logits,
    pub uniform: Setting,
    pub temperature: Setting,
    pub top_k: Setting,
    pub top_p: Setting,
    pub min_p: Setting,
    /// One row of them.
    pub tokens: RowWriter,
    pub rows: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Request {
    pub fn limits(&self, row: usize) -> Limits {
        Limits { top_k: self.top_k.word(row), top_p: self.top_p.share(row), earlier: 0.0f32, later: 0.0f32 }
    }

    /// Before any unit is chosen.
    pub fn start(&self, row: usize, weights: Weights, kept: Cut) -> Drawing {
        let goal = select(weights.greedy, 0.0f32, self.uniform.share(row));
        Drawing { weights, min_p: self.min_p.share(row), kept, goal }
    }

    /// Writes the token that a `drawing` comes to among each unit's `keys`, which are of the columns from its `first`.
    pub fn finish(
        &mut self,
        row: usize,
        space: &mut Workspace,
        drawing: Drawing,
        keys: &Sequence<u32>,
        first: usize,
        #[comptime] whole_row: bool,
    ) {
        let (mut ties, mut mass, mut weights) = (0.0f32, 0.0f32, Sequence::<f32>::new());
        #[unroll]
        for i in 0..ITEMS {
            weights.push(drawing.weights.at_least(keys[i], drawing.min_p));
            ties += select(keys[i] == drawing.kept.bound, 1.0f32, 0.0f32);
            mass += select(keys[i] < drawing.kept.bound, weights[i], 0.0f32);
        }
        let (unit, own) = drawing.choose(space, ties, mass, whole_row);
        if UNIT_POS == unit {
            let (mut left, mut ties, mut token) = (own.goal, own.kept.ties, 0u32);
            #[unroll]
            for i in 0..ITEMS {
                let tied = keys[i] == own.kept.bound;
                if (keys[i] < own.kept.bound || (tied && ties > 0.0f32)) && weights[i] > 0.0f32 && left >= 0.0f32 {
                    token = (first + i) as u32;
                    left -= weights[i];
                }
                ties -= select(tied, 1.0f32, 0.0f32);
            }
            self.tokens.write(0usize, row, &element(token, 0u32, comptime!(self.tokens.writer.size)));
        }
    }
}

/// The search for the first kept token whose running mass exceeds a `goal`.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Drawing {
    pub weights: Weights,
    pub min_p: f32,
    pub kept: Cut,
    pub goal: f32,
}

#[cube]
impl Drawing {
    /// Each unit stands for a part of the row, with so many `ties` with the cut and so much `mass` before it. Gives the
    /// unit whose part has the token, and what is left of the search in this unit's own.
    ///
    /// For a `whole_row`, the goal is a share of its mass.
    pub fn choose(&self, space: &mut Workspace, ties: f32, mass: f32, #[comptime] whole_row: bool) -> (u32, Drawing) {
        let config = comptime!(space.config);
        let spare = if comptime!(config.top_k || config.top_p) {
            let before = space.running(ties).before;
            sync_cube();
            min(max(self.kept.ties - before, 0.0f32), ties)
        } else {
            0.0f32.runtime()
        };
        let running = space.running(mass + spare * self.weights.at_least(self.kept.bound, self.min_p));
        let goal = if whole_row { self.goal * running.total } else { self.goal };
        let (kept, left) = (Cut { bound: self.kept.bound, ties: spare }, max(goal - running.before, 0.0f32));
        let unit = running.first(running.before + running.own > goal, config);
        (unit, Drawing { weights: self.weights, min_p: self.min_p, kept, goal: left })
    }
}

/// The greatest logit of each whole group of `2^bits` columns. A unit's columns lie in one group.
///
/// The first `k` tokens of a row lie in its first `k` groups by those, or among the columns after the last group.
#[derive(CubeType, CubeLaunch)]
pub struct Groups {
    pub peaks: Logits,
    pub bits: usize,
}

#[cube]
impl Groups {
    /// This unit's first column of those that may hold the first `k`, in their order, and a key that all those precede.
    fn columns(&self, row: usize, space: &mut Workspace, k: u32) -> (usize, u32) {
        let (config, unit) = (comptime!(space.config), UNIT_POS as usize);
        let peaks = Held { keys: self.peaks.keys(row, unit * ITEMS, 1usize) };
        let range = live_range::<Held>(&peaks, &*space, MASKED);
        let kept = cut::<Held>(&peaks, space, Weights::new(range.0, 0u32), range, f32::cast_from(k), false);

        let mut counts = 0u32;
        #[unroll]
        for i in 0..ITEMS {
            counts += u32::cast_from(peaks.keys[i] < kept.bound) + (u32::cast_from(peaks.keys[i] == kept.bound) << 16);
        }
        // The entry after the chosen groups is the rest of the row, and any later one lies past its end.
        let mut chosen = Shared::<[u32]>::new_slice(config.units);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        chosen[unit] = self.peaks.columns as u32 + u32::cast_from(UNIT_POS != k);
        let (before, ties) =
            (exclusive_sum(counts, scratch.as_mut_slice(), config.units, config.plane), u32::cast_from(kept.ties));
        let mut spare = ties - min(before >> 16, ties);
        let mut place = ((before & 0xffff) + ties - spare) as usize;
        #[unroll]
        for i in 0..ITEMS {
            let tied = peaks.keys[i] == kept.bound && spare > 0;
            if peaks.keys[i] < kept.bound || tied {
                chosen[place] = (unit * ITEMS + i) as u32;
                place += 1;
                spare -= u32::cast_from(tied);
            }
        }
        sync_cube();
        let (slot, bits) = (unit * ITEMS, self.bits);
        let first = ((chosen[slot >> bits] as usize) << bits) + (slot & ((1usize << bits) - 1));
        // With fewer than `k` groups left, a group's lesser tokens count too.
        (first, select(chosen[k as usize - 1] < self.peaks.columns as u32, min(kept.bound + 1, MASKED), MASKED))
    }
}

/// A cube draws from a row of one tile, or from a tile of its `groups`.
#[derive(CubeType, CubeLaunch)]
pub struct DrawShort {
    pub request: Request,
    pub groups: ComptimeOption<Groups>,
}

#[cube]
impl Kernel for DrawShort {
    fn run(&mut self) {
        let (request, row) = (&mut self.request, CUBE_POS);
        if row >= request.rows {
            terminate!();
        }
        let config = comptime!(request.config);
        let (mut space, limits) = (Workspace::new(config), request.limits(row));
        let (first, end) = #[comptime]
        match &self.groups {
            ComptimeOption::Some(groups) => groups.columns(row, &mut space, limits.top_k),
            ComptimeOption::None => (UNIT_POS as usize * ITEMS, MASKED.runtime()),
        };
        let held = Held { keys: request.logits.keys(row, first, 1usize) };
        let (peak, _) = least(first_of(&held.keys), 0u32, config);
        let weights = Weights::new(peak, request.temperature.word(row));
        let kept = limit::<Held>(&held, &mut space, weights, min(weights.end, end), limits);
        let drawing = request.start(row, weights, kept);
        request.finish(row, &mut space, drawing, &held.keys, first, true);
    }
}
