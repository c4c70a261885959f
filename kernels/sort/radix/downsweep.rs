//! One pass of the radix sort: ranking a tile's keys by a digit, and moving them to their places.

use cubecl::prelude::*;

use super::schedule::{COUNTED_TILES, Schedule, VARYING};
use super::{Config, Offsets, Segments, digit, entry};
use crate::kernels::collective::look_back::LookBack;
use crate::kernels::{collective::*, io::*, launch::*, numeric::*, sort::results::Results};

/// What the upsweep has made.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Tables {
    Absent,
    /// The running sums along the row of each segment's counts.
    Sums(Box<[u32]>),
    /// The table of a look-back (see [`entry`]), and the polls after which a missing tile is counted again, if any.
    LookBack(Box<[Atomic<u32>]>, ComptimeOption<usize>),
}

/// Moves every key, and its value, to its place by the digit of one pass. Without `values` that is the key's
/// position.
#[derive(CubeType, CubeLaunch)]
pub struct Downsweep {
    pub keys: RowReader,
    pub values: ComptimeOption<RowReader>,
    pub results: Results,
    pub tables: Tables,
    pub segments: Segments,
    pub schedule: Schedule,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Downsweep {
    fn run(&mut self) {
        let config = comptime!(self.config);
        let ranking = RadixRank::new(config.ranking);
        let mut sorted = Shared::<[u32]>::new_slice(comptime!(config.tile_words()));
        let mut shifts = Shared::<[u32]>::new_slice(DIGITS);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.ranking.units)));
        let (len, size) = (self.segments.length.uniform(), self.segments.size);
        let (row, segment) = self.segments.per_row.div_mod(CUBE_POS);
        if row >= self.segments.rows || segment * size >= len {
            terminate!();
        }

        let (index, pass) = self.claim_segment(shifts.as_mut_slice());
        if config.skips && pass == config.passes() {
            terminate!();
        }
        let (row, segment) = self.segments.per_row.div_mod(index);
        let mut starts = self.digit_starts(row, segment, pass, scratch.as_mut_slice());
        let end = min((segment + 1) * size, len);
        for tile in 0..self.tiles_in(end - segment * size) {
            let first = segment * size + tile * comptime!(config.tile());
            let stripes = self.stripes(row, first, end);
            let keys = stripes.load(&self.keys);
            let marks = self.count_digits(&ranking, &keys, stripes, pass);
            let counts = ranking.totals();
            self.publish_counts(self.state(self.segments.rows + index, pass), segment, &starts, &counts.totals);
            let firsts = ranking.scan(&counts, scratch.as_mut_slice());
            let ranks = self.stage_keys(&ranking, &keys, &marks, sorted.as_mut_slice());
            // The values take the registers that the keys have left, and arrive during the look-back.
            let values = self.load_values(stripes);
            self.look_back(&ranking.counts, (index, pass), &mut starts, &counts.totals, scratch.as_mut_slice());
            self.place_digits(&mut starts, &firsts, &counts.totals, shifts.as_mut_slice());
            self.write_tile((row, end - first, pass), &ranks, &values, sorted.as_mut_slice(), shifts.as_slice());
        }
    }
}

/// The phases. The whole cube calls each. An array of counts or starts has those of this unit's digits.
#[cube]
impl Downsweep {
    /// The number of this cube's segment, among those of all rows, and its pass.
    fn claim_segment(&self, scratch: &mut [u32]) -> (usize, usize) {
        let passes = comptime!(self.config.passes());
        let mut index = CUBE_POS;
        let mut pass = self.schedule.slot;
        #[comptime]
        if let Tables::LookBack(table, _patience) = &self.tables {
            let counted = look_back::next_tile(table, self.schedule.counter(), scratch);
            index = min(counted % COUNTED_TILES, self.segments.rows * self.segments.count - 1);
            if comptime!(self.config.skips) {
                pass = self.schedule.pass(counted as u32 >> VARYING, passes);
            }
        }
        (index, pass)
    }

    /// Where in its row the segment's first key with each digit goes. Under a look-back only the first segment learns
    /// that.
    fn digit_starts(&self, row: usize, segment: usize, pass: usize, scratch: &mut [u32]) -> Array<u32> {
        let config = comptime!(self.config);
        let digits = comptime!(config.ranking.digits());
        let own = UNIT_POS as usize * digits;
        let mut starts = Array::<u32>::new(digits);
        #[comptime]
        match &self.tables {
            Tables::Absent => {}
            Tables::Sums(sums) => {
                let origin = row * self.segments.count * DIGITS + own;
                let used = (self.segments.length.get() + self.segments.size - 1) / self.segments.size;
                #[unroll]
                for i in 0..digits {
                    starts[i] = sums[origin + (used - 1) * DIGITS + i];
                }
                exclusive_sums(&mut starts, scratch, digits, config.ranking.units, config.ranking.plane);
                #[unroll]
                for i in 0..digits {
                    starts[i] += select(segment == 0, 0u32, sums[origin + (max(segment, 1usize) - 1) * DIGITS + i]);
                }
            }
            Tables::LookBack(table, _patience) => {
                if segment == 0 {
                    #[unroll]
                    for i in 0..digits {
                        starts[i] = table[self.state(row, pass) + i].load();
                    }
                    exclusive_sums(&mut starts, scratch, digits, config.ranking.units, config.ranking.plane);
                }
            }
        }
        starts
    }

    /// Where this unit's digits of a pass lie, in entry `number` of a look-back's table.
    fn state(&self, number: usize, pass: usize) -> usize {
        let config = comptime!(self.config);
        entry(number, config) + pass * DIGITS + UNIT_POS as usize * comptime!(config.ranking.digits())
    }

    fn tiles_in(&self, keys: usize) -> usize {
        let tile = comptime!(self.config.tile());
        if comptime!(self.config.offsets == Offsets::LookBack) { 1usize.runtime() } else { (keys + tile - 1) / tile }
    }

    /// Each sub-plane has consecutive keys of the tile, which is the order that they are ranked in.
    fn stripes(&self, row: usize, first: usize, end: usize) -> Stripes {
        let items = comptime!(self.config.items);
        let stride = comptime!(sub_plane_size(self.config.ranking.plane));
        let first = first + UNIT_POS as usize / stride * comptime!(stride * items) + UNIT_POS as usize % stride;
        Stripes { row, first, end, items, stride, width: 1usize }
    }

    /// Slots past the row's end take the last digit, and so the last ranks.
    fn count_digits(
        &self,
        ranking: &RadixRank,
        keys: &Sequence<Array<u32>>,
        stripes: Stripes,
        pass: usize,
    ) -> Sequence<u32> {
        let mut marks = Sequence::<u32>::new();
        ranking.clear();
        #[unroll]
        for i in 0..comptime!(self.config.items) {
            let digit = digit(&keys[i], pass, comptime!(self.config.key));
            marks.push(ranking.count(select(stripes.column(i) < stripes.end, digit, 255u32)));
        }
        marks
    }

    fn publish_counts(&self, state: usize, segment: usize, starts: &Array<u32>, counts: &Array<u32>) {
        #[comptime]
        if let Tables::LookBack(table, _patience) = &self.tables {
            #[unroll]
            for i in 0..comptime!(self.config.ranking.digits()) {
                look_back::publish(table, state + i, starts[i] + counts[i], segment == 0);
            }
        }
    }

    /// Puts the keys in shared memory by rank, and gives those ranks.
    fn stage_keys(
        &self,
        ranking: &RadixRank,
        keys: &Sequence<Array<u32>>,
        marks: &Sequence<u32>,
        sorted: &mut [u32],
    ) -> Sequence<usize> {
        let config = comptime!(self.config);
        let mut ranks = Sequence::<usize>::new();
        #[unroll]
        for i in 0..config.items {
            ranks.push(ranking.rank(marks[i]));
            #[unroll]
            for word in 0..config.key.stored {
                sorted[comptime!(word * config.tile()) + ranks[i]] = keys[i][word];
            }
        }
        ranks
    }

    fn load_values(&self, stripes: Stripes) -> Sequence<Array<u32>> {
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => stripes.load(values),
            ComptimeOption::None => {
                // Only a first launch has none, so this adds 0. It stops LLVM from keeping the keys' columns in registers
                // until here, which would leave room for half as many cubes.
                let first = stripes.first + self.schedule.is_first - 1;
                let mut positions = Sequence::<Array<u32>>::new();
                #[unroll]
                for i in 0..comptime!(self.config.items) {
                    positions.push(element((first + comptime!(i * stripes.stride)) as u32, 0u32, 4usize));
                }
                positions
            }
        }
    }

    /// Learns the `starts` of a `tile`, which has a number and a pass. The ranking is done with its `histogram`.
    fn look_back(
        &self,
        histogram: &Histogram,
        tile: (usize, usize),
        starts: &mut Array<u32>,
        counts: &Array<u32>,
        scratch: &mut [u32],
    ) {
        let (config, (index, pass)) = (comptime!(self.config), tile);
        let (digits, stride) = (comptime!(config.ranking.digits()), comptime!(config.passes() * DIGITS));
        let (row, segment) = self.segments.per_row.div_mod(index);
        let state = self.state(self.segments.rows + index, pass);
        #[comptime]
        if let Tables::LookBack(table, patience) = &self.tables {
            if segment != 0 {
                let mut before = LookBack::new(state, segment, digits, stride);
                before.advance(table, counts, patience);
                #[comptime]
                if let ComptimeOption::Some(_polls) = patience {
                    let mut back = before.awaited();
                    while back <= segment {
                        before.supply(back, &self.recount(histogram, (row, segment - back, pass), scratch));
                        before.advance(table, counts, patience);
                        back = before.awaited();
                    }
                }
                copy_words(&before.sums, starts, digits);
            }
        }
    }

    /// What an earlier `tile`, which has a row, a segment and a pass, publishes first.
    fn recount(&self, histogram: &Histogram, tile: (usize, usize, usize), scratch: &mut [u32]) -> Array<u32> {
        let (config, (row, segment, pass)) = (comptime!(self.config), tile);
        let (units, digits) = (config.ranking.units, comptime!(config.ranking.digits()));
        histogram.clear(units);
        sync_cube();
        let first = segment * self.segments.size;
        for column in range_stepped(first + UNIT_POS as usize, first + self.segments.size, units.runtime()) {
            histogram.add(digit(&self.keys.read(row, column), pass, config.key) as usize);
        }
        sync_cube();
        let mut counts = self.digit_starts(row, segment, pass, scratch);
        #[unroll]
        for i in 0..digits {
            counts[i] += histogram.get(UNIT_POS as usize * digits + i);
        }
        counts
    }

    /// Shares how far each digit's keys move from their ranks, and advances the `starts` to the next tile's.
    fn place_digits(&self, starts: &mut Array<u32>, firsts: &Array<u32>, counts: &Array<u32>, shifts: &mut [u32]) {
        let digits = comptime!(self.config.ranking.digits());
        let alone = comptime!(self.config.offsets == Offsets::Alone);
        #[unroll]
        for i in 0..digits {
            shifts[UNIT_POS as usize * digits + i] = if alone { 0u32.runtime() } else { starts[i] - firsts[i] };
            starts[i] += counts[i];
        }
    }

    /// Writes a `tile`, which has a row, a length and a pass, with neighbouring units at neighbouring ranks. It starts with a
    /// barrier.
    fn write_tile(
        &mut self,
        tile: (usize, usize, usize),
        ranks: &Sequence<usize>,
        values: &Sequence<Array<u32>>,
        sorted: &mut [u32],
        shifts: &[u32],
    ) {
        let config = comptime!(self.config);
        let (row, len, pass) = tile;
        sync_cube();
        let mut columns = Sequence::<usize>::new();
        #[unroll]
        for i in 0..config.items {
            let rank = i * config.ranking.units + UNIT_POS as usize;
            let mut key = Array::new(config.key.stored);
            #[unroll]
            for word in 0..config.key.stored {
                key[word] = sorted[comptime!(word * config.tile()) + rank];
            }
            let column = (shifts[digit(&key, pass, config.key) as usize] + rank as u32) as usize;
            if rank < len && column < self.results.keep {
                self.results.write_key(row, column, &key);
            }
            columns.push(select(rank < len, column, self.results.keep));
        }
        // The values follow through the place that the keys have left.
        if config.has_values {
            sync_cube();
            #[unroll]
            for i in 0..config.items {
                sorted[ranks[i]] = values[i][0];
            }
            sync_cube();
            #[unroll]
            for i in 0..config.items {
                if columns[i] < self.results.keep {
                    self.results.write_value(row, columns[i], sorted[i * config.ranking.units + UNIT_POS as usize]);
                }
            }
        }
    }
}
