//! Finding the bins in which a long row's cuts must lie.
//!
//! The bins divide the range of a few of the row's logits evenly, so they follow its scale. Any choice is right, and a
//! poor one only makes a long list. They hold counts, which with their edges bound their masses.

use cubecl::{prelude::*, std::FastDivmod};

use super::{BINS, BY_COUNT, COMMON, PEAK, PROBED, PROBES, SPAN, Tiles, WEIGHTS, WINDOW};
use crate::kernels::launch::*;
use crate::kernels::sample::logits::*;
use crate::kernels::sample::sums::{Workspace, least, sum};

/// The shares of the bins that lie above the probes, and among them.
const ABOVE: f32 = 0.25;
const AMONG: f32 = 0.625;
/// The window leaves room for rounding: this share of a mass, and a hundredth of it of the whole row's.
const MARGIN: f32 = 1e-4;

/// The bin of a limit that cuts nothing.
const NOWHERE: u32 = 1 << 16;

/// `count` bins of descending logits, with `scale` of them in a unit. The first and the last are open.
#[derive(CubeType)]
struct Bins {
    /// The greatest probe.
    top: f32,
    scale: f32,
    #[cube(comptime)]
    count: usize,
}

#[cube]
impl Bins {
    /// Around the logits of two keys.
    fn around(first: u32, last: u32, #[comptime] count: usize) -> Bins {
        // The keys of ±2^60, so that all of this is finite.
        let (greatest, least) = (0x227f_ffffu32, 0xdd7f_ffffu32);
        let (top, bottom) = (logit_of(clamp(first, greatest, least)), logit_of(clamp(last, greatest, least)));
        Bins { top, scale: comptime!(AMONG * count as f32) / max(top - bottom, 1e-17f32), count }
    }

    /// Those of the summary at word `at`.
    fn read(summaries: &[u32], at: usize, #[comptime] count: usize) -> Bins {
        Bins { top: f32::reinterpret(summaries[at + BINS]), scale: f32::reinterpret(summaries[at + BINS + 1]), count }
    }

    /// A logit's bin, with a fraction.
    fn place(&self, logit: f32) -> f32 {
        let count = comptime!(self.count as f32);
        min(max(fma(self.top - logit, self.scale, comptime!(ABOVE * count).runtime()), 0.0f32), comptime!(count - 1.0))
    }

    /// How far above `top` a place lies.
    fn height(&self, place: f32) -> f32 {
        (comptime!(ABOVE * self.count as f32) - place) / self.scale
    }

    /// The weight at a bin's upper edge.
    fn edge(&self, bin: u32, weights: Weights) -> f32 {
        weight(self.top - weights.top + self.height(f32::cast_from(bin)), weights.scale)
    }

    /// The first key of some bins and the one after them, with a little to spare.
    fn keys(&self, first: u32, last: u32) -> (u32, u32) {
        let start = key_of(self.top + self.height(f32::cast_from(first) - 0.01f32));
        let end = key_after(self.top + self.height(f32::cast_from(last) + 1.01f32));
        (select(first == 0, INFINITY, start), select(last + 1 >= comptime!(self.count as u32), MASKED, end))
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Tally {
    pub per_row: FastDivmod<usize>,
    pub logits: Logits,
    pub temperature: Setting,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub histograms: Box<[u32]>,
}

#[cube]
impl Tally {
    /// This unit's probe. They lie at uneven places, so as not to fall in step with a pattern.
    fn probe(&self, row: usize) -> u32 {
        let (number, apart) = (UNIT_POS % PROBES, self.logits.columns as u32 / PROBES);
        self.logits.key(row, (number * apart + number * number * 167 % 251 * apart / 251) as usize)
    }
}

#[cube]
impl Kernel for Tally {
    fn run(&mut self) {
        let (config, (row, span)) = (comptime!(self.tiles.config), self.per_row.div_mod(CUBE_POS));
        if row >= self.tiles.rows {
            terminate!();
        }
        let (space, temperature) = (Workspace::new(config), self.temperature.word(row));
        let mut logits = Sequence::<f32>::new();
        #[unroll]
        for tile in 0..SPAN {
            let own =
                self.logits.load(row, self.logits.striped(span * SPAN + tile, 0usize, config.units), config.units);
            #[unroll]
            for i in 0..ITEMS {
                logits.push(own[i]);
            }
        }
        let (own, probe) = (peak_of(&logits), self.probe(row));
        let (peak, first) = least(own, probe, config);
        if UNIT_POS == 0 {
            self.summaries[self.tiles.pair(row, span)] = peak;
        }
        if comptime!(config.limits()) {
            // What weighs nothing beside a probe does so beside the row's peak too.
            let probed = Weights::new(first, temperature);
            let (flipped, _) = least(!select(probe < probed.end, probe, first), 0u32, config);
            let bins = Bins::around(first, !flipped, config.units);
            #[unroll]
            for i in 0..logits.len() {
                if probed.is_live(logits[i]) {
                    space.count(u32::cast_from(bins.place(logits[i])), 1u32);
                }
            }
            if comptime!(config.top_p) && bins.place(logit_of(own)) < 1.0f32 {
                let (weights, mut mass) = (Weights::new(peak, temperature), 0.0f32);
                #[unroll]
                for i in 0..logits.len() {
                    let counts = bins.place(logits[i]) < 1.0f32 && weights.is_live(logits[i]);
                    mass += select(counts, weight(logits[i] - weights.top, weights.scale), 0.0f32);
                }
                space.weigh(0u32, mass);
            }
            if span == 0 {
                self.summaries[self.tiles.summary(row) + PROBED + (UNIT_POS % PROBES) as usize] = probe;
            }
            let (count, mass) = space.take();
            self.histograms[self.tiles.bin(row, span)] = u32::reinterpret(count);
            if UNIT_POS == 0 {
                self.summaries[self.tiles.pair(row, span) + 1] = u32::reinterpret(mass);
                if span == 0 {
                    self.summaries[self.tiles.summary(row) + BINS] = u32::reinterpret(bins.top);
                    self.summaries[self.tiles.summary(row) + BINS + 1] = u32::reinterpret(bins.scale);
                }
            }
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Locate {
    pub temperature: Setting,
    pub top_k: Setting,
    pub top_p: Setting,
    pub min_p: Setting,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub histograms: Box<[u32]>,
    pub lists: Box<[u32]>,
}

#[cube]
impl Locate {
    /// The count in this unit's bin, over all spans. Many loads go out at once.
    fn count(&self, row: usize) -> f32 {
        let mut count = 0.0f32;
        for first in range_stepped(0usize, self.tiles.spans(), ITEMS.runtime()) {
            #[unroll]
            for i in 0..ITEMS {
                let own = f32::reinterpret(self.histograms[self.tiles.bin(row, first + i)]);
                count += select(first + i < self.tiles.spans(), own, 0.0f32);
            }
        }
        count
    }

    /// The least and the most mass in this unit's bin, which has a `count`. `peak` is that of this unit's span.
    fn masses(&self, row: usize, weights: Weights, count: f32, peak: u32) -> (f32, f32) {
        let config = comptime!(self.tiles.config);
        let bins = Bins::read(&self.summaries, self.tiles.summary(row), config.units);
        let own = f32::reinterpret(self.summaries[self.tiles.pair(row, UNIT_POS as usize) + 1]);
        let first = sum(select(peak < weights.end, own * weights.of(peak), 0.0f32), config);
        let least = select(UNIT_POS + 1 == CUBE_DIM, 0.0f32, count * bins.edge(UNIT_POS + 1, weights));
        (select(UNIT_POS == 0, first, least), select(UNIT_POS == 0, first, count * bins.edge(UNIT_POS, weights)))
    }

    /// The window's first key and the one after it, and whether `top_k` cuts the row.
    fn window(&self, row: usize, space: &mut Workspace, weights: Weights, count: f32, peak: u32) -> (u32, u32, bool) {
        let config = comptime!(self.tiles.config);
        let (mut first, mut last) = (NOWHERE.runtime(), NOWHERE.runtime());
        if comptime!(config.top_k) {
            let (counts, goal) = (space.running(count), f32::cast_from(self.top_k.word(row)));
            last = select(goal > 0.0f32 && goal < counts.total, counts.first_to_reach(goal, config), NOWHERE);
            first = last;
        }
        let by_count = last != NOWHERE;
        if comptime!(config.top_p) {
            let ((least, most), top_p) = (self.masses(row, weights, count, peak), self.top_p.share(row));
            let (least, most) = (select(UNIT_POS < last, least, 0.0f32), select(UNIT_POS <= last, most, 0.0f32));
            let (early, late) = reaching(space, top_p, least, most);
            first = select(top_p < 1.0f32, early, first);
            last = select(top_p < 1.0f32 && !by_count, late, last);
        }
        let (start, end) = Bins::read(&self.summaries, self.tiles.summary(row), config.units).keys(first, last);
        (select(first == NOWHERE || weights.greedy, MASKED, start), end, by_count)
    }
}

/// The first and the last bin in which the running share may reach `top_p`, if each has from `least` to `most` mass.
#[cube]
fn reaching(space: &mut Workspace, top_p: f32, least: f32, most: f32) -> (u32, u32) {
    let (config, lower) = (comptime!(space.config), space.running(least));
    sync_cube();
    let upper = space.running(most * comptime!(1.0 + MARGIN));
    let (low, high, slack) =
        (lower.before + lower.own, upper.before + upper.own, upper.total * comptime!(MARGIN / 100.0));
    let possibly = (1.0f32 - top_p) * high + slack >= top_p * (lower.total - low);
    let surely = (1.0f32 - top_p) * low >= top_p * (upper.total - high) + slack;
    (upper.first(possibly, config), upper.first(surely, config))
}

#[cube]
impl Kernel for Locate {
    fn run(&mut self) {
        let (config, row, unit) = (comptime!(self.tiles.config), CUBE_POS, UNIT_POS as usize);
        if row >= self.tiles.rows {
            terminate!();
        }
        let (mut space, summary) = (Workspace::new(config), self.tiles.summary(row));
        let own = select(unit < self.tiles.spans(), self.summaries[self.tiles.pair(row, unit)], MASKED);
        let count = if comptime!(config.limits()) { self.count(row) } else { 0.0f32.runtime() };
        let (peak, _) = least(own, 0u32, config);
        let weights = Weights::new(peak, self.temperature.word(row));

        let kept = weights.end_at(self.min_p.share(row));
        let (start, end, by_count) = if comptime!(config.limits()) {
            self.window(row, &mut space, weights, count, own)
        } else {
            (kept, kept, false.runtime())
        };
        // A logit that many tokens share is among the probes.
        let probe = self.summaries[summary + PROBED + (UNIT_POS % PROBES) as usize];
        let (common, _) = least(select(comptime!(config.limits()) && probe >= start, probe, MASKED), 0u32, config);
        if UNIT_POS == 0 {
            self.summaries[summary + PEAK] = peak;
            self.summaries[summary + COMMON] = u32::reinterpret(logit_of(common));
            self.summaries[summary + WEIGHTS] = u32::reinterpret(weights.top);
            self.summaries[summary + WEIGHTS + 1] = u32::reinterpret(weights.scale);
            // If `min_p` ends the row before the window, it does not matter where in that the cuts lie.
            self.summaries[summary + WINDOW] = u32::reinterpret(logit_of(min(start, kept)));
            self.summaries[summary + WINDOW + 1] =
                u32::reinterpret(logit_of(select(kept <= start, kept, min(end, weights.end))));
            self.summaries[summary + BY_COUNT] = u32::cast_from(by_count);
            self.lists[self.tiles.list(row)] = self.tiles.count as u32;
        }
    }
}
