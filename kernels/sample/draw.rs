//! Drawing among the kept tokens, by position.

use cubecl::prelude::*;

use super::cut::{Cut, Held, Limits, limit, live_range};
use super::logits::{Config, ITEMS, Logits, MASKED, Setting, Weights};
use super::{groups::Groups, sums::Workspace};
use crate::kernels::{io::*, launch::*, numeric::*};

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
        Limits { top_k: self.top_k.word(row), top_p: self.top_p.share(row), earlier: 0.0f32, total: 0.0f32 }
    }

    /// Before any unit is chosen.
    pub fn start(&self, row: usize, weights: Weights, kept: Cut) -> Drawing {
        let goal = select(weights.greedy, 0.0f32, self.uniform.share(row));
        Drawing { weights, kept: kept.or(Cut::before(weights.end_at(self.min_p.share(row))), true), goal }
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
            let mut weight = 0.0f32;
            if keys[i] <= drawing.kept.bound {
                weight = drawing.weights.of(keys[i]);
                ties += select(keys[i] == drawing.kept.bound, 1.0f32, 0.0f32);
                mass += select(keys[i] < drawing.kept.bound, weight, 0.0f32);
            }
            weights.push(weight);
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
        let spare = if comptime!(config.limits()) {
            let before = space.running(ties).before;
            sync_cube();
            min(max(self.kept.ties - before, 0.0f32), ties)
        } else {
            0.0f32.runtime()
        };
        let running = space.running(mass + spare * self.weights.of(self.kept.bound));
        let goal = if whole_row { self.goal * running.total } else { self.goal };
        let (kept, left) = (Cut { bound: self.kept.bound, ties: spare }, max(goal - running.before, 0.0f32));
        let unit = running.first(running.before + running.own > goal, config);
        (unit, Drawing { weights: self.weights, kept, goal: left })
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
        let held = Held { keys: request.logits.keys(row, first) };
        let (peak, last) = live_range::<Held>(&held, &space, end);
        let weights = Weights::new(peak, request.temperature.word(row));
        let kept = limit::<Held>(&held, &mut space, weights, (peak, min(last, weights.end - 1)), limits, true);
        let drawing = request.start(row, weights, kept);
        request.finish(row, &mut space, drawing, &held.keys, first, true);
    }
}
