//! Listing a long row's candidates, and drawing with their help.

use cubecl::{prelude::*, std::FastDivmod};

use super::{BY_COUNT, COMMON, PEAK, Tiles, WEIGHTS, WINDOW};
use crate::kernels::sample::cut::{Cut, Entries, EntriesExpand, Entry, Limits, limit};
use crate::kernels::sample::draw::{Drawing, Request};
use crate::kernels::sample::logits::{ITEMS, Logits, MASKED, Weights, key_of, weight};
use crate::kernels::sample::sums::{Workspace, sum, sums};
use crate::kernels::{collective::*, launch::*, numeric::*};

#[derive(CubeType, CubeLaunch)]
pub struct Collect {
    pub per_row: FastDivmod<usize>,
    pub logits: Logits,
    pub tiles: Tiles,
    pub summaries: Box<[u32]>,
    pub lists: Box<[Atomic<u32>]>,
}

#[cube]
impl Collect {
    fn number(&self, word: usize) -> f32 {
        f32::reinterpret(self.summaries[word])
    }

    fn write(&self, row: usize, place: usize, entry: Entry) {
        if place < self.tiles.room {
            let at = self.tiles.candidate(row, place);
            self.lists[at].store(entry.key);
            self.lists[at + 1].store(entry.tile << 16 | entry.count);
        }
    }

    /// Lists the logits of a tile that this unit has `marked`, from a `first` place.
    fn list(&self, row: usize, tile: usize, marked: u32, first: u32) {
        let (units, mut left, mut place) = (comptime!(self.tiles.config.units), marked, first as usize);
        while left != 0 {
            let column = self.logits.striped(tile, (!left & (left - 1)).count_ones() as usize, units);
            self.write(row, place, Entry { key: self.logits.key(row, column), count: 1u32, tile: tile as u32 });
            place += 1;
            left &= left - 1;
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
        let (row, tile) = self.per_row.div_mod(cubes - 1 - CUBE_POS);
        let logits = self.logits.load(row, self.logits.striped(tile, 0usize, config.units), config.units);
        let summary = self.tiles.summary(row);
        let (top, scale) = (self.number(summary + WEIGHTS), self.number(summary + WEIGHTS + 1));
        let (start, end) = (self.number(summary + WINDOW), self.number(summary + WINDOW + 1));

        let (common, listed) = (self.number(summary + COMMON), Histogram::new(1usize));
        if comptime!(config.limits()) {
            listed.clear(config.units);
            sync_cube();
        }

        let (mut earlier, mut total, mut count, mut ties, mut marked) =
            (0.0f32, 0.0f32, 0.0f32, 0.0f32, 0u32.runtime());
        #[unroll]
        for i in 0..ITEMS {
            let (logit, weight) = (logits[i], weight(logits[i] - top, scale));
            total += weight;
            if logit > start {
                earlier += weight;
                count += 1.0f32;
            } else if comptime!(config.limits()) && logit > end {
                ties += select(logit == common, 1.0f32, 0.0f32);
                marked |= select(logit == common, 0u32, comptime!(1u32 << i));
            }
        }
        let mut place = 0u32;
        if marked != 0 {
            place = listed.add_many(0usize, marked.count_ones());
        }
        let mut values = Sequence::<Bits>::new();
        values.push(Bits::reinterpret(ties));
        values.push(Bits::reinterpret(earlier));
        values.push(Bits::reinterpret(total));
        if comptime!(config.top_k) {
            values.push(Bits::reinterpret(count));
        }
        let sums = sums(&values, config);
        if UNIT_POS == 0 {
            #[unroll]
            for i in 1..sums.len() {
                self.lists[self.tiles.sums(row, tile) + comptime!(i - 1)].store(u32::cast_from(sums[i]));
            }
        }
        if comptime!(config.limits()) {
            let mut first = Shared::<[u32]>::new_slice(1usize);
            if UNIT_POS == 0 {
                // The tokens with the common logit are one entry, so that equal logits make a short list.
                let count = u32::cast_from(f32::reinterpret(sums[0usize]));
                let key = select(count > 0, key_of(common), MASKED);
                self.write(row, tile, Entry { key, count, tile: tile as u32 });
                first[0] = self.lists[self.tiles.list(row)].fetch_add(listed.get(0usize));
            }
            sync_cube();
            self.list(row, tile, marked, first[0] + place);
        }
    }
}

/// Candidates that a unit loads at once.
const BATCH: usize = 8;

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

    /// One of the sums of this unit's tile. Only its whole mass is of use if all tokens are candidates.
    fn sum(&self, which: usize) -> f32 {
        let ((_, listed), tile) = (self.candidates(), UNIT_POS as usize);
        let sum = f32::reinterpret(self.lists[self.tiles.sums(CUBE_POS, tile) + which]);
        select((listed || which == 1) && tile < self.tiles.count, sum, 0.0f32)
    }

    /// Those of the candidates.
    fn limits(&self) -> Limits {
        let (config, own) = (comptime!(self.tiles.config), self.request.limits(CUBE_POS));
        let by_count = comptime!(config.top_k) && self.summaries[self.tiles.summary(CUBE_POS) + BY_COUNT] != 0;
        let (earlier, other) = (self.sum(0usize), self.sum(select(by_count, 2usize, 1usize)));
        let (earlier, other) = (sum(earlier, config), sum(other, config));
        let top_k = select(by_count, own.top_k - u32::cast_from(other), 0u32);
        Limits { top_k, top_p: own.top_p, earlier, total: select(by_count, 0.0f32, other) }
    }

    /// The key of the first candidate that there may be, and the key after the last.
    fn window(&self, weights: Weights) -> (u32, u32) {
        let (summary, (_, listed)) = (self.tiles.summary(CUBE_POS), self.candidates());
        let start = key_of(f32::reinterpret(self.summaries[summary + WINDOW]));
        let end = key_of(f32::reinterpret(self.summaries[summary + WINDOW + 1]));
        (max(select(listed, start, 0u32), self.summaries[summary + PEAK]), select(listed, end, weights.end))
    }

    /// The row's cut, and this unit's tile's ties with it and mass before it, among the candidates.
    fn cut_candidates(&self, space: &mut Workspace, weights: Weights) -> (Drawing, f32, f32) {
        let (limits, (start, end)) = (self.limits(), self.window(weights));
        let cut = limit::<DrawLong>(self, space, weights, (start, max(start, end - 1)), limits, false);
        let drawing = self.request.start(CUBE_POS, weights, Cut::before(weights.end).or(cut, start < end));
        let kept = drawing.kept;
        for number in 0..self.rounds() {
            let round = self.round(number);
            #[unroll]
            for i in 0..BATCH {
                let entry = &round[i];
                if entry.key < kept.bound {
                    space.weigh(entry.tile, weights.of(entry.key) * f32::cast_from(entry.count));
                } else if entry.key == kept.bound && kept.ties > 0.0f32 {
                    space.count(entry.tile, entry.count);
                }
            }
        }
        let (ties, mass) = space.take();
        (drawing, ties, mass)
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
        let (mut space, earlier) = (Workspace::new(config), self.sum(0usize));
        let weights = Weights::new(self.summaries[self.tiles.summary(row) + PEAK], self.request.temperature.word(row));
        let (whole, ties, mass) = if comptime!(config.limits()) {
            self.cut_candidates(&mut space, weights)
        } else {
            (self.request.start(row, weights, Cut::before(weights.end)), 0.0f32.runtime(), 0.0f32.runtime())
        };
        let (tile, own) = whole.choose(&mut space, ties, earlier + mass, true);

        let first = tile as usize * comptime!(config.tile()) + unit * ITEMS;
        let (keys, mut chosen) = (self.request.logits.keys(row, first), Shared::<[f32]>::new_slice(2usize));
        if UNIT_POS == tile {
            chosen[0] = own.kept.ties;
            chosen[1] = own.goal;
        }
        sync_cube();
        let drawing = Drawing { weights, kept: Cut { bound: own.kept.bound, ties: chosen[0] }, goal: chosen[1] };
        self.request.finish(row, &mut space, drawing, &keys, first, false);
    }
}
