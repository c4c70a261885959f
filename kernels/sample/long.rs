//! Drawing from a row of several tiles, at most one for each unit of a cube. It is read twice.
//!
//! | Kernel | A cube for each | Does |
//! |---|---|---|
//! | [`Tally`] | tile | Finds its peak, and a histogram of its logits |
//! | [`Locate`] | row | Adds those up, and finds the *window* of bins in which the cuts lie |
//! | [`Collect`] | tile | Lists its tokens in the window as *candidates*, and weighs those before it |
//! | [`DrawLong`] | row | Cuts the candidates, chooses a tile by its mass, and draws from it |
//!
//! The bins divide the range of a few of the row's logits evenly. So they follow its scale, and any choice is right.

use cubecl::{prelude::*, std::FastDivmod};

use super::cut::{Cut, Entries, EntriesExpand, Entry, Limits, limit};
use super::draw::{Drawing, Request};
use super::logits::{Config, ITEMS, Logits, MASKED, Setting, Weights, first_of, logit_of};
use super::sums::{Workspace, least, sums};
use crate::kernels::{launch::*, numeric::*};

/// The words of a row's *summary*: its [`Bins`], its peak, the ends of its window, the `top_k` and the masses of
/// its candidates' [`Limits`], and each tile's peak.
const BINS: usize = 0;
const PEAK: usize = 2;
const WINDOW: usize = 3;
const LIMITS: usize = 5;
pub const TILE_PEAKS: usize = 8;
/// Logits that place the bins.
const PROBES: u32 = 256;
/// The window leaves so much room for the rounding of masses.
const MARGIN: f32 = 1e-5;

/// Rows of `count` tiles, and where each has its words in the tables.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub rows: usize,
    pub per_row: FastDivmod<usize>,
    pub count: usize,
    /// Candidates that a row has room for. With more, all its tokens are candidates.
    pub room: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Tiles {
    fn summary(&self, row: usize) -> usize {
        row * (TILE_PEAKS + self.count)
    }

    /// This unit's count in a tile's histogram. Its mass is in the last of the table's rows for that tile.
    fn bin(&self, row: usize, tile: usize) -> (usize, usize) {
        let config = comptime!(self.config);
        let others = comptime!(if config.top_k && config.top_p { config.units } else { 0 });
        let count = (row * self.count + tile) * comptime!(config.units + others) + UNIT_POS as usize;
        (count, count + others)
    }

    /// The number of a row's candidates. After it come the mass before the window in each tile, and the candidates.
    fn list(&self, row: usize) -> usize {
        row * (1 + self.count + 2 * self.room)
    }

    /// A key, and then its tile above its count.
    fn candidate(&self, row: usize, place: usize) -> usize {
        self.list(row) + 1 + self.count + 2 * place
    }
}

/// Bins that descend from the logit `top`, with `scale` of them in a unit. The first and the last are open.
#[derive(CubeType)]
struct Bins {
    top: f32,
    scale: f32,
}

#[cube]
impl Bins {
    /// Around the logits of two keys, with room above them for the row's likeliest.
    fn around(first: u32, last: u32, #[comptime] units: usize) -> Bins {
        let top = Bins::finite(first);
        Bins { top, scale: comptime!(0.75 * units as f32 - 2.0) / max(top - Bins::finite(last), 1e-17f32) }
    }

    fn finite(key: u32) -> f32 {
        // These are the keys of ±2^60.
        logit_of(clamp(key, 0x227f_ffffu32, 0xdd7f_ffffu32))
    }

    fn of(&self, key: u32, #[comptime] units: usize) -> u32 {
        let above = comptime!(units as f32 / 4.0);
        let place = min(max((self.top - Bins::finite(key)) * self.scale, -above), comptime!(3.0 * above - 1.0));
        u32::cast_from(place + above)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Tally {
    pub logits: Logits,
    pub temperature: Setting,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    /// Masses are over the weight of their tile's peak.
    pub histograms: Box<[u32]>,
}

#[cube]
impl Kernel for Tally {
    fn run(&mut self) {
        let (config, (row, tile)) = (comptime!(self.tiles.config), self.tiles.per_row.div_mod(CUBE_POS));
        if row >= self.tiles.rows {
            terminate!();
        }
        let (space, temperature, summary) =
            (Workspace::new(config), self.temperature.word(row), self.tiles.summary(row));
        let (keys, limited) = (self.logits.striped(row, tile, config), comptime!(config.top_k || config.top_p));
        let mut probe = MASKED.runtime();
        if limited && UNIT_POS < PROBES {
            // At uneven places, so as not to fall in step with a pattern.
            let apart = self.logits.columns as u32 / PROBES;
            probe = self.logits.key(row, (UNIT_POS * apart + ((UNIT_POS * 40_503 % 256 * apart) >> 8)) as usize);
        }
        let (peak, first) = least(first_of(&keys), probe, config);
        if UNIT_POS == 0 {
            self.summaries[summary + TILE_PEAKS + tile] = peak;
        }
        if limited {
            let (flipped, _) = least(!select(probe < Weights::new(first, temperature).end, probe, first), 0u32, config);
            let bins = Bins::around(first, !flipped, config.units);
            if UNIT_POS == 0 && tile == 0 {
                self.summaries[summary + BINS] = u32::reinterpret(bins.top);
                self.summaries[summary + BINS + 1] = u32::reinterpret(bins.scale);
            }
            fill_bins(&space, &keys, &bins, Weights::new(peak, temperature));
            let ((count, mass), (count_at, mass_at)) = (space.take(), self.tiles.bin(row, tile));
            if comptime!(config.top_k) {
                self.histograms[count_at] = u32::reinterpret(count);
            }
            if comptime!(config.top_p) {
                self.histograms[mass_at] = u32::reinterpret(mass);
            }
        }
    }
}

/// Adds a unit's live keys to their bins. Neighbours in one bin go together, so equal logits do not queue up for it.
#[cube]
fn fill_bins(space: &Workspace, keys: &Sequence<u32>, bins: &Bins, weights: Weights) {
    let config = comptime!(space.config);
    let (mut count, mut mass, mut bin) = (0u32, 0.0f32, bins.of(keys[0usize], config.units));
    #[unroll]
    for i in 0..ITEMS {
        count += u32::cast_from(keys[i] < weights.end);
        mass += select(keys[i] < weights.end, weights.of(keys[i]), 0.0f32);
        let next =
            if comptime!(i + 1 < ITEMS) { bins.of(keys[comptime!(i + 1)], config.units) } else { u32::MAX.runtime() };
        if next != bin && count > 0 {
            if comptime!(config.top_k) {
                space.count(bin, count);
            }
            if comptime!(config.top_p) {
                space.weigh(bin, mass);
            }
            count = 0u32;
            mass = 0.0f32;
        }
        bin = next;
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Locate {
    pub temperature: Setting,
    pub top_k: Setting,
    pub top_p: Setting,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub histograms: Box<[u32]>,
    pub lists: Box<[u32]>,
}

#[cube]
impl Locate {
    /// The count and the mass in this unit's bin, over all tiles. It gives the weight of that tile's `peak`.
    fn merged(&self, row: usize, peak: f32) -> (f32, f32) {
        let config = comptime!(self.tiles.config);
        let mut factors = Shared::<[f32]>::new_slice(config.units);
        factors[UNIT_POS as usize] = peak;
        sync_cube();
        let mut count = 0.0f32;
        let mut mass = 0.0f32;
        // Many loads go out at once. The tiles past the last have no weight.
        for first in range_stepped(0usize, self.tiles.count, ITEMS.runtime()) {
            #[unroll]
            for i in 0..ITEMS {
                let (count_at, mass_at) = self.tiles.bin(row, min(first + i, self.tiles.count - 1));
                count += select(factors[first + i] > 0.0f32, f32::reinterpret(self.histograms[count_at]), 0.0f32);
                mass += factors[first + i] * f32::reinterpret(self.histograms[mass_at]);
            }
        }
        (count, mass)
    }
}

#[cube]
impl Kernel for Locate {
    fn run(&mut self) {
        let (config, row, unit) = (comptime!(self.tiles.config), CUBE_POS, UNIT_POS as usize);
        if row >= self.tiles.rows {
            terminate!();
        }
        let (mut space, summary) = (Workspace::new(config), self.tiles.summary(row));
        let own = select(
            unit < self.tiles.count,
            self.summaries[summary + TILE_PEAKS + min(unit, self.tiles.count - 1)],
            MASKED,
        );
        let (peak, _) = least(own, 0u32, config);
        let nowhere = comptime!(config.units as u32).runtime();
        let (mut first, mut last) = (nowhere, nowhere);
        if comptime!(config.top_k || config.top_p) {
            let (count, mass) = self.merged(row, Weights::new(peak, self.temperature.word(row)).at_least(own, 0.0f32));
            let (top_k, mut earlier) = (self.top_k.word(row), 0.0f32);
            if comptime!(config.top_k) {
                let (counts, goal) = (space.running(count), f32::cast_from(top_k));
                last = select(top_k > 0 && goal < counts.total, counts.first_to_reach(goal, config), nowhere);
                first = last;
                earlier = counts.before;
            }
            let by_count = last != nowhere;
            if comptime!(config.top_p) {
                // The mass that `top_k` keeps is at least that of the bins before its own.
                let (kept, _) = sums(select(UNIT_POS < last, mass, 0.0f32), 0.0f32, config);
                let (masses, top_p) = (space.running(mass), self.top_p.share(row));
                let early = masses.first_to_reach(kept * top_p * comptime!(1.0 - MARGIN), config);
                let late = masses.first_to_reach(kept * top_p * comptime!(1.0 + MARGIN), config);
                first = select(top_p < 1.0f32, min(early, last), first);
                last = select(top_p < 1.0f32 && !by_count, late, last);
            }
            let (before, later) = sums(
                select(UNIT_POS < first, mass, 0.0f32),
                select(UNIT_POS > last && !by_count, mass, 0.0f32),
                config,
            );
            if UNIT_POS == min(first, nowhere - 1) {
                self.summaries[summary + LIMITS] = select(by_count, top_k - u32::cast_from(earlier), 0u32);
                self.summaries[summary + LIMITS + 1] = u32::reinterpret(before);
                self.summaries[summary + LIMITS + 2] = u32::reinterpret(later);
            }
        }
        if UNIT_POS == 0 {
            self.summaries[summary + PEAK] = peak;
            self.summaries[summary + WINDOW] = first;
            self.summaries[summary + WINDOW + 1] = last;
            self.lists[self.tiles.list(row)] = 0u32;
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Collect {
    pub logits: Logits,
    pub temperature: Setting,
    pub min_p: Setting,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub lists: Box<[Atomic<u32>]>,
}

#[cube]
impl Collect {
    /// Reserves places for so many candidates, and gives the first.
    fn reserve(&self, row: usize, count: u32) -> usize {
        self.lists[self.tiles.list(row)].fetch_add(count) as usize
    }

    fn write(&self, row: usize, place: usize, entry: Entry) {
        if place < self.tiles.room {
            let at = self.tiles.candidate(row, place);
            self.lists[at].store(entry.key);
            self.lists[at + 1].store(entry.tile << 16 | entry.count);
        }
    }

    /// Lists those of a unit's keys that lie after the `first` of their tile, up to [`MASKED`].
    fn list(&self, row: usize, tile: u32, candidates: &Sequence<u32>, first: u32) {
        let mut count = 0u32;
        #[unroll]
        for i in 0..ITEMS {
            count += u32::cast_from(candidates[i] != first && candidates[i] != MASKED);
        }
        if count > 0 {
            let mut place = self.reserve(row, count);
            #[unroll]
            for i in 0..ITEMS {
                if candidates[i] != first && candidates[i] != MASKED {
                    self.write(row, place, Entry { key: candidates[i], count: 1u32, tile });
                    place += 1;
                }
            }
        }
    }
}

#[cube]
impl Kernel for Collect {
    fn run(&mut self) {
        let (config, cubes) = (comptime!(self.tiles.config), self.tiles.rows * self.tiles.count);
        if CUBE_POS >= cubes {
            terminate!();
        }
        compute_in(DType::F32);
        // Backwards, since the first reading leaves its last tiles in the cache.
        let (row, tile) = self.tiles.per_row.div_mod(cubes - 1 - CUBE_POS);
        let (keys, summary) = (self.logits.striped(row, tile, config), self.tiles.summary(row));
        let (weights, min_p) =
            (Weights::new(self.summaries[summary + PEAK], self.temperature.word(row)), self.min_p.share(row));
        let bins = Bins {
            top: f32::reinterpret(self.summaries[summary + BINS]),
            scale: f32::reinterpret(self.summaries[summary + BINS + 1]),
        };
        let (first, last) = (self.summaries[summary + WINDOW], self.summaries[summary + WINDOW + 1]);

        let limited = comptime!(config.top_k || config.top_p);
        let (mut mass, mut ties, mut candidates) = (0.0f32, 0.0f32, Sequence::<u32>::new());
        #[unroll]
        for i in 0..ITEMS {
            let bin = if limited { bins.of(keys[i], config.units) } else { 0u32.runtime() };
            mass += select(bin < first, weights.at_least(keys[i], min_p), 0.0f32);
            candidates.push(select(bin - first <= last - first && keys[i] < weights.end, keys[i], MASKED));
        }
        // The ties of its first candidate are one entry, so that equal logits make a short list.
        let mut key = MASKED.runtime();
        if limited {
            let (found, _) = least(first_of(&candidates), 0u32, config);
            key = found;
            self.list(row, tile as u32, &candidates, key);
            #[unroll]
            for i in 0..ITEMS {
                ties += select(candidates[i] == key, 1.0f32, 0.0f32);
            }
        }
        let (mass, ties) = sums(mass, ties, config);
        if UNIT_POS == 0 {
            self.lists[self.tiles.list(row) + 1 + tile].store(u32::reinterpret(mass));
            if key != MASKED {
                self.write(row, self.reserve(row, 1u32), Entry { key, count: u32::cast_from(ties), tile: tile as u32 });
            }
        }
    }
}

/// Candidates that a unit loads at once.
const BATCH: usize = 4;

#[derive(CubeType, CubeLaunch)]
pub struct DrawLong {
    pub request: Request,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub lists: Box<[u32]>,
}

#[cube]
impl DrawLong {
    /// The number of candidates in this cube's row, and whether its list holds them.
    fn candidates(&self) -> (usize, bool) {
        let count = self.lists[self.tiles.list(CUBE_POS)] as usize;
        (select(count <= self.tiles.room, count, self.request.logits.columns), count <= self.tiles.room)
    }

    /// The row's cut, and this unit's tile's ties with it and mass before it, among the candidates.
    fn cut_candidates(&self, space: &mut Workspace, weights: Weights) -> (Cut, f32, f32) {
        let (row, (_, listed)) = (CUBE_POS, self.candidates());
        let (at, own) = (self.tiles.summary(row) + LIMITS, self.request.limits(row));
        let limits = Limits {
            top_k: select(listed, self.summaries[at], own.top_k),
            top_p: own.top_p,
            earlier: select(listed, f32::reinterpret(self.summaries[at + 1]), 0.0f32),
            later: select(listed, f32::reinterpret(self.summaries[at + 2]), 0.0f32),
        };
        let (kept, min_p) =
            (limit::<DrawLong>(self, space, weights, weights.end, limits), self.request.min_p.share(row));
        for number in 0..self.rounds() {
            let round = self.round(number);
            #[unroll]
            for i in 0..BATCH {
                let entry = &round[i];
                if entry.key < kept.bound {
                    space.weigh(entry.tile, weights.at_least(entry.key, min_p) * f32::cast_from(entry.count));
                } else if entry.key == kept.bound && kept.ties > 0.0f32 {
                    space.count(entry.tile, entry.count);
                }
            }
        }
        let (ties, mass) = space.take();
        (kept, ties, mass)
    }
}

#[cube]
impl Entries for DrawLong {
    fn rounds(&self) -> usize {
        let (count, _) = self.candidates();
        count.div_ceil(comptime!(BATCH * self.tiles.config.units))
    }

    fn round(&self, number: usize) -> Sequence<Entry> {
        let (config, (count, listed)) = (comptime!(self.tiles.config), self.candidates());
        let mut entries = Sequence::<Entry>::new();
        #[unroll]
        for i in 0..BATCH {
            let place = (number * BATCH + i) * config.units + UNIT_POS as usize;
            let at = self.tiles.candidate(CUBE_POS, select(listed, min(place, count - 1), 0usize));
            let (mut key, mut tag) = (select(place < count, self.lists[at], MASKED), self.lists[at + 1]);
            if !listed {
                key = self.request.logits.key(CUBE_POS, place);
                tag = ((place / comptime!(config.tile())) as u32) << 16 | 1;
            }
            entries.push(Entry { key, count: tag & 0xffff, tile: (tag >> 16) % comptime!(config.units as u32) });
        }
        entries
    }
}

#[cube]
impl Kernel for DrawLong {
    fn run(&mut self) {
        let (config, row, unit) = (comptime!(self.tiles.config), CUBE_POS, UNIT_POS as usize);
        if row >= self.tiles.rows {
            terminate!();
        }
        let (mut space, (_, listed)) = (Workspace::new(config), self.candidates());
        let weights = Weights::new(self.summaries[self.tiles.summary(row) + PEAK], self.request.temperature.word(row));
        let earlier = f32::reinterpret(self.lists[self.tiles.list(row) + 1 + min(unit, self.tiles.count - 1)]);
        let (kept, ties, mass) = if comptime!(config.top_k || config.top_p) {
            self.cut_candidates(&mut space, weights)
        } else {
            (Cut::before(weights.end), 0.0f32.runtime(), 0.0f32.runtime())
        };
        let mass = mass + select(listed && unit < self.tiles.count, earlier, 0.0f32);
        let (tile, own) = self.request.start(row, weights, kept).choose(&mut space, ties, mass, true);

        let first = tile as usize * comptime!(config.tile()) + unit * ITEMS;
        let (keys, mut chosen) = (self.request.logits.keys(row, first, 1usize), Shared::<[f32]>::new_slice(2usize));
        if UNIT_POS == tile {
            chosen[0] = own.kept.ties;
            chosen[1] = own.goal;
        }
        sync_cube();
        let drawing =
            Drawing { weights, min_p: own.min_p, kept: Cut { bound: kept.bound, ties: chosen[0] }, goal: chosen[1] };
        self.request.finish(row, &mut space, drawing, &keys, first, false);
    }
}
