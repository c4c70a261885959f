//! The rank of each of a list of distinct records, by a sample sort in shared memory.
//!
//! A few records, the *splitters*, rank themselves by counting. Every record then finds its *bucket* between two of them,
//! moves there, and counts the records of that bucket that are less. It has few barriers, and no code that depends on
//! the list's length.

use cubecl::prelude::*;

use super::histogram::Histogram;
use super::reduce::ReductionGroup;
use super::scan::{scan, scan_words};
use crate::kernels::collective::monoid::Sum;
use crate::kernels::numeric::*;

/// An ordered key, and a position below [`POSITIONS`] that breaks its ties.
pub type Record = Vector<u32, Const<2>>;

/// In shared memory a record's bucket lies above its position.
const POSITION_BITS: u32 = 24;
pub const POSITIONS: usize = 1 << POSITION_BITS;
/// Records that a unit compares with its own at once.
const AT_ONCE: usize = 4;

#[cube]
pub fn record(key: u32, position: u32) -> Record {
    let mut record = Record::new(key);
    record.insert(1usize, position);
    record
}

/// Whether one ordered key and position come before another.
#[cube]
pub fn beats(one: (u32, u32), other: (u32, u32)) -> bool {
    one.0 < other.0 || (one.0 == other.0 && one.1 < other.1)
}

/// The same of records. With `wide` it compares them as 64-bit integers, which takes an instruction less.
#[cube]
pub fn is_before(one: Record, other: Record, #[comptime] wide: bool) -> bool {
    let (key, other_key) = (one.extract(0usize), other.extract(0usize));
    let (position, other_position) = (one.extract(1usize), other.extract(1usize));
    if wide {
        (u64::cast_from(key) << 32) + u64::cast_from(position)
            < (u64::cast_from(other_key) << 32) + u64::cast_from(other_position)
    } else {
        beats((key, position), (other_key, other_position))
    }
}

/// Sample `index` of 2^`bits` from `0..len`: one from each equal stretch, at a place that follows no period. It also says
/// whether that stretch has any.
#[cube]
pub fn sample_of(index: usize, len: usize, #[comptime] bits: usize) -> (usize, bool) {
    let (first, end) = ((index * len) >> bits, ((index + 1) * len) >> bits);
    let mixed = (index as u32 + 1) * 0x9e37_79b9u32;
    (first + u32::mul_hi((mixed ^ (mixed >> 15)) * 0x85eb_ca6bu32, (end - first) as u32) as usize, first < end)
}

/// The splitters of a cube of so many `units`, each of which compares one with 16 or 32 others.
pub const fn buckets(units: usize) -> usize {
    if units < 512 { 64 } else { 128 }
}

/// Words of shared memory that a [`SampleRank`] takes.
pub const fn sample_rank_words(capacity: usize, units: usize) -> usize {
    2 * (capacity + AT_ONCE) + 4 * buckets(units) + 1 + scan_words(units)
}

/// The whole cube calls each method but [`rank`](Self::rank).
#[derive(CubeType)]
pub struct SampleRank {
    /// The list: anything of the caller's before [`distribute`](Self::distribute), and then the records by bucket.
    pub records: Shared<[Record]>,
    /// Once ordered, a search tree from slot 1, level by level: neighbours in a level lie in different banks.
    splitters: Shared<[Record]>,
    /// The splitters' ranks, and later where each bucket starts.
    starts: Histogram,
    counts: Histogram,
    scratch: Shared<[u32]>,
    /// Units with a bucket each.
    #[cube(comptime)]
    group: ReductionGroup,
    #[cube(comptime)]
    wide: bool,
}

#[cube]
impl SampleRank {
    pub fn new(
        #[comptime] capacity: usize,
        #[comptime] units: usize,
        #[comptime] plane: Option<u32>,
        #[comptime] wide: bool,
    ) -> SampleRank {
        let size = comptime!(buckets(units));
        SampleRank {
            records: Shared::<[Record]>::new_slice(comptime!(capacity + AT_ONCE)),
            splitters: Shared::<[Record]>::new_slice(size),
            starts: Histogram::new(comptime!(size + 1)),
            counts: Histogram::new(size),
            scratch: Shared::<[u32]>::new_slice(comptime!(scan_words(units))),
            group: comptime!(ReductionGroup { units, stride: 1, size, plane }),
            wide,
        }
    }

    /// Orders distinct splitters, of which each of the first units brings one. It ends with a barrier.
    pub fn split(&mut self, splitter: Record) {
        let (unit, buckets) = (UNIT_POS as usize, comptime!(self.group.size));
        if unit < buckets {
            self.splitters[unit] = splitter;
            self.starts.set(unit, 0u32);
            self.counts.set(unit, 0u32);
        }
        sync_cube();
        let (own, others) = (self.splitters[unit % buckets], comptime!(buckets * buckets / self.group.units));
        let mut rank = 0u32;
        #[unroll]
        for i in 0..others {
            rank += u32::cast_from(is_before(self.splitters[unit / buckets * others + i], own, comptime!(self.wide)));
        }
        self.starts.add_many(unit % buckets, rank);
        sync_cube();
        if unit < buckets {
            let place = self.starts.get(unit) + 1;
            let levels_below = ((place - 1) & !place).count_ones();
            self.splitters[((place | comptime!(buckets as u32)) >> (levels_below + 1)) as usize] = own;
        }
        sync_cube();
    }

    /// Moves `len` records to their buckets. This unit's are a cube's units apart. It gives the slots that hold the first
    /// `wanted`, and ends with a barrier.
    pub fn distribute(&mut self, own: &Array<Record>, len: usize, wanted: usize, #[comptime] items: usize) -> usize {
        let (unit, units, buckets) = (UNIT_POS as usize, comptime!(self.group.units), comptime!(self.group.size));
        let mut marks = Array::<u32>::new(items);
        #[unroll]
        for i in 0..items {
            if i * units + unit < len {
                let mut node = 1usize;
                #[unroll]
                for _ in 0..comptime!(buckets.ilog2()) {
                    node = 2 * node + usize::cast_from(is_before(self.splitters[node], own[i], comptime!(self.wide)));
                }
                let bucket = node - buckets;
                marks[i] = self.counts.add_many(bucket, 1u32) | (bucket as u32) << POSITION_BITS;
            }
        }
        sync_cube();
        let count = self.counts.get(unit % buckets);
        let scanned =
            scan::<Sum>(&Sum {}, &element(count, 0u32, 4usize), self.scratch.as_mut_slice(), comptime!(self.group));
        let (start, end) = (scanned.before[0], scanned.before[0] + count);
        if unit < buckets {
            self.starts.set(unit + 1, end);
            if (start as usize) < wanted && wanted <= end as usize {
                self.splitters[0] = record(end, 0u32);
            }
        }
        if unit < AT_ONCE {
            self.starts.set(0usize, 0u32);
            self.records[len + unit] = Record::new(u32::MAX);
        }
        sync_cube();
        #[unroll]
        for i in 0..items {
            if i * units + unit < len {
                let (bucket, place, own) = (marks[i] >> POSITION_BITS, marks[i] % comptime!(POSITIONS as u32), own[i]);
                self.records[(self.starts.get(bucket as usize) + place) as usize] =
                    record(own.extract(0usize), own.extract(1usize) | bucket << POSITION_BITS);
            }
        }
        sync_cube();
        self.splitters[0].extract(0usize) as usize
    }

    /// The record in a `slot`, and its rank.
    pub fn rank(&self, slot: usize) -> (Record, usize) {
        let own = self.records[slot];
        let bucket = (own.extract(1usize) >> POSITION_BITS) as usize;
        let (start, end) = (self.starts.get(bucket) as usize, self.starts.get(bucket + 1) as usize);
        let mut rank = start;
        // Records past the bucket's end are greater.
        for first in range_stepped(start, end, AT_ONCE.runtime()) {
            #[unroll]
            for i in 0..AT_ONCE {
                rank += usize::cast_from(is_before(self.records[first + i], own, comptime!(self.wide)));
            }
        }
        (record(own.extract(0usize), own.extract(1usize) % comptime!(POSITIONS as u32)), rank)
    }
}
