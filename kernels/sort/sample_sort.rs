//! Sorting a few rows of one-word ordered keys, or selecting their first keys, in one launch whose cubes never meet.
//!
//! A cube *lists* some keys in shared memory, and ranks them there. A short row is listed whole. Of a longer one the first
//! list is a sample, which cuts the wanted ranks into *shares*. Each cube then reads the whole row, counts the keys before
//! its share, and lists those within it.
//!
//! A sample only decides the speed. A share that overflows the list is cut at the list's median, and one that ends too soon
//! goes on.

use cubecl::{prelude::*, std::FastDivmod};

use super::parts::Parts;
use super::results::{LENGTH_WORDS, Length, Results};
use crate::kernels::collective::{cube::reduce::reduce, monoid::Sum, *};
use crate::kernels::{io::*, launch::*, numeric::*};

/// A part of at most so many keys is listed whole. No list holds less, and no sample more.
pub const WHOLE: usize = 1024;
/// Units that load adjacent keys.
const LANES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SampleConfig {
    pub key: Key,
    pub units: usize,
    /// Slots of the list for each unit.
    pub items: usize,
    /// Keys that a unit loads at once while it reads a row.
    pub batch: usize,
    pub plane: Option<u32>,
    /// The device has 64-bit integers.
    pub wide: bool,
}

impl SampleConfig {
    pub const fn capacity(&self) -> usize {
        self.units * self.items
    }

    /// Adjacent keys that [`LANES`] units load at once. It is at most a quarter of the capacity.
    pub const fn block(&self) -> usize {
        LANES * self.batch
    }

    /// Words of shared memory that a cube takes.
    pub const fn shared_words(&self) -> usize {
        sample_rank_words(self.capacity(), self.units) + self.units + 16 + LENGTH_WORDS
    }
}

/// How a part's ranks are dealt to cubes.
#[derive(CubeType, CubeLaunch)]
pub struct Shares {
    pub count: FastDivmod<usize>,
    /// The sample has a key for each unit, and the shares cover the first `ranks` of those.
    pub ranks: usize,
    pub per_part: usize,
}

/// The keys that a cube chooses from.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Part {
    row: usize,
    first: usize,
    len: usize,
    /// Where its results start, and how many there are.
    column: usize,
    keep: usize,
}

/// Each part's first `results.keep` keys go in order after those of the parts before.
#[derive(CubeType, CubeLaunch)]
pub struct SampleSort {
    pub keys: RowReader,
    pub results: Results,
    pub parts: Parts,
    pub length: Length,
    pub shares: Shares,
    #[cube(comptime)]
    pub config: SampleConfig,
}

/// The bounds of the keys that are listed next, and the end of the cube's share.
const LOW: usize = 0;
const HIGH: usize = 1;
const END: usize = 2;
/// What a reading of the row finds: how many keys lie before those bounds, and within them.
const BEFORE: usize = 0;
const WITHIN: usize = 1;
/// And whether the cube has more to do.
const GOES_ON: usize = 2;

#[cube]
impl Kernel for SampleSort {
    fn run(&mut self) {
        let config = comptime!(self.config);
        let (unit, capacity) = (UNIT_POS as usize, comptime!(config.capacity()).runtime());
        let (index, share) = self.shares.count.div_mod(CUBE_POS);
        let (row, number, first, len) = self.parts.locate(index);
        let len = min(len, self.length.uniform());
        let is_whole = len <= WHOLE;
        if row >= self.parts.rows || len == 0 || (is_whole && share > 0) {
            terminate!();
        }
        let part = Part { row, first, len, column: number * self.results.keep, keep: min(self.results.keep, len) };
        let mut ranking = SampleRank::new(comptime!(config.capacity()), config.units, config.plane, config.wide);
        let mut bounds = Shared::<[Record]>::new_slice(3usize);
        let found = Shared::<[Atomic<u32>]>::new_slice(3usize);
        if unit < 3 {
            bounds[unit] = Record::new(select(unit == LOW, 0u32, u32::MAX));
        }

        if is_whole {
            for slot in range_stepped(unit, len, config.units.runtime()) {
                ranking.records[slot] = record(0u32, slot as u32);
            }
        } else {
            let position = sample_of(unit, len, comptime!(config.units.ilog2() as usize)).0;
            ranking.records[unit] = record(0u32, position as u32);
        }
        sync_cube();

        // The ranks within the list of the next bounds, unless the list is exact and so written.
        let mut is_exact = is_whole;
        let mut low_rank = select(share == 0, capacity, share * self.shares.ranks / self.shares.per_part);
        let mut high_rank = (share + 1) * self.shares.ranks / self.shares.per_part;
        let mut listed = select(is_whole, len, config.units.runtime());
        let mut before = 0usize;
        let mut is_first = true;
        loop {
            let wanted = min(select(is_exact, part.keep - min(before, part.keep), high_rank + 1), listed);
            if wanted > 0 {
                let slots = self.distribute(&mut ranking, part, listed, wanted);
                for slot in range_stepped(unit, slots, config.units.runtime()) {
                    let (record, rank) = ranking.rank(slot);
                    if is_exact {
                        if rank < wanted {
                            self.write(part, before + rank, record);
                        }
                    } else if rank == low_rank {
                        bounds[LOW] = record;
                    } else if rank == high_rank {
                        bounds[HIGH] = record;
                    }
                }
            }
            if is_whole {
                break;
            }
            sync_cube();
            if unit == 0 {
                let (high, end) = (bounds[HIGH], bounds[END]);
                let is_done = is_exact && (before + listed >= part.keep || !is_before(high, end, false));
                found[GOES_ON].store(u32::cast_from(!is_done));
                found[WITHIN].store(0u32);
                if is_exact {
                    bounds[LOW] = high;
                    bounds[HIGH] = end;
                } else if is_first && share + 1 < self.shares.per_part {
                    bounds[END] = high;
                }
            }
            if workgroup_uniform_load_atomic(&found[GOES_ON]) == 0 {
                break;
            }
            self.list(&mut ranking, part, (bounds[LOW], bounds[HIGH]), &found);
            before = workgroup_uniform_load_atomic(&found[BEFORE]) as usize;
            let within = workgroup_uniform_load_atomic(&found[WITHIN]) as usize;
            is_exact = within <= capacity;
            listed = min(within, capacity);
            low_rank = capacity;
            high_rank = capacity / 2;
            is_first = false;
        }
    }
}

#[cube]
impl SampleSort {
    /// The record of the position in a `slot` of the list.
    fn listed(&self, ranking: &SampleRank, part: Part, slot: usize) -> Record {
        let position = ranking.records[slot].extract(1usize);
        let stored = self.keys.read(part.row, part.first + position as usize);
        let ordered = to_ordered(&stored, comptime!(self.config.key));
        record(ordered[0], position)
    }

    /// Moves a list of `len` to its buckets, and gives the slots that hold the first `wanted`.
    fn distribute(&self, ranking: &mut SampleRank, part: Part, len: usize, wanted: usize) -> usize {
        let (config, unit) = (comptime!(self.config), UNIT_POS as usize);
        let buckets = comptime!(buckets(config.units));
        let mut own = Array::<Record>::new(config.items);
        #[unroll]
        for i in 0..config.items {
            if i == 0 || i * config.units < len {
                own[i] = self.listed(&*ranking, part, min(i * config.units + unit, len - 1));
            }
        }
        // A list that is too short for all the splitters has some that are past every record.
        let mut splitter = record(u32::MAX, comptime!(POSITIONS as u32) + UNIT_POS);
        if unit < buckets {
            let (slot, exists) = sample_of(unit, len, comptime!(buckets.ilog2() as usize));
            if exists {
                splitter = self.listed(&*ranking, part, slot);
            }
        }
        ranking.split(splitter);
        ranking.distribute(&own, len, wanted, config.items)
    }

    /// Reads the part, and lists the positions of as many keys within the `bounds` as there is room for.
    fn list(&self, ranking: &mut SampleRank, part: Part, bounds: (Record, Record), found: &[Atomic<u32>]) {
        let (config, unit) = (comptime!(self.config), UNIT_POS as usize);
        let (block, step) = (comptime!(config.block()), self.keys.layout.step());
        let mut before = 0u32;
        for start in range_stepped(unit / LANES * block, part.len, comptime!(config.batch * config.units).runtime()) {
            // The last block overlaps the one before.
            let first = min(start, part.len - block) + unit % LANES;
            let repeats = (start + comptime!(LANES - 1) - first) / LANES;
            let origin = unwrapping(self.keys.layout.of(part.row, part.first + first));
            let mut keys = Array::<u32>::new(config.batch);
            #[unroll]
            for i in 0..config.batch {
                let ordered = to_ordered(&self.keys.reader.read(origin + comptime!(i * LANES) * step), config.key);
                keys[i] = ordered[0];
            }
            let below = marks_before(&keys, start, bounds.0, config.batch) >> repeats as u32;
            before += below.count_ones();
            let mut within = marks_before(&keys, start, bounds.1, config.batch) >> repeats as u32 & !below;
            if within != 0 {
                // The list's order depends on timing, but no record's rank does.
                let mut slot = found[WITHIN].fetch_add(within.count_ones()) as usize;
                while within != 0 && slot < comptime!(config.capacity()) {
                    let item = 31 - within.leading_zeros();
                    ranking.records[slot] = record(0u32, (first + (repeats + item as usize) * LANES) as u32);
                    within ^= 1u32 << item;
                    slot += 1;
                }
            }
        }
        let mut sums = Sequence::<Array<u32>>::new();
        sums.push(element(before, 0u32, 4usize));
        let group =
            comptime!(ReductionGroup { units: config.units, stride: 1, size: config.units, plane: config.plane });
        reduce::<Sum>(&Sum {}, &mut sums, group);
        if UNIT_POS == 0 {
            found[BEFORE].store(sums[0usize][0]);
        }
    }

    fn write(&mut self, part: Part, rank: usize, record: Record) {
        let position = part.first as u32 + record.extract(1usize);
        let (ordered, key) = (record.extract(0usize), comptime!(self.config.key));
        self.results.write_decoded(&self.keys, part.row, part.column + rank, ordered, position, key);
    }
}

/// A bit for each of some ordered `keys` that is before a `bound`. Ties go by the `start` of their block, which spares each
/// key a comparison, and moves a bound by less than a block.
#[cube]
fn marks_before(keys: &Array<u32>, start: usize, bound: Record, #[comptime] count: usize) -> u32 {
    let takes_ties = (start as u32) < bound.extract(1usize);
    let limit = bound.extract(0usize) + u32::cast_from(takes_ties);
    let mut marks = select(takes_ties && limit == 0, comptime!((1u32 << count) - 1), 0u32);
    #[unroll]
    for i in 0..count {
        marks |= select(keys[i] < limit, comptime!(1u32 << i), 0u32);
    }
    marks
}
