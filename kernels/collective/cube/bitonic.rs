//! Bitonic networks over *records*: distinct unsigned numbers of one or more words.
//!
//! Every comparison is between records that one unit holds in registers. A unit sorts its *items*, which are
//! consecutive records, by itself. A merge of longer sequences trades records through shared memory: first for
//! *windows* of records that lie whole units apart, and last for each unit's own again.
//!
//! A unit may have 3 or 5 times a power of two, so that a row just past a power of two is not padded to the next.
//! Each merge starts by comparing mirrored positions, so all comparators point one way. The padding at a row's end
//! therefore never moves, and work on it alone is skipped.

use cubecl::prelude::*;

use crate::kernels::io::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network {
    /// Words in a record, lowest first.
    pub words: usize,
    /// Records for each unit.
    pub items: usize,
    pub units: usize,
}

impl Network {
    /// Records that a cube holds.
    pub const fn tile(&self) -> usize {
        self.units * self.items
    }

    /// Words of shared memory for one word of each record. A gap after each unit's keeps them on different banks.
    pub const fn section(&self) -> usize {
        self.tile() + self.units
    }

    /// The most steps that a window takes. It has two to that power records.
    pub const fn steps(&self) -> usize {
        self.items.next_power_of_two().ilog2() as usize
    }
}

/// Comparators among a unit's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Sorts each so many records.
    Sort(usize),
    /// Sorts them all, if they are a bitonic sequence.
    Clean,
    /// Merges their two sorted halves.
    Merge,
}

/// Batcher's odd-even merge sort of `len` records from `first`.
fn sort_pairs(first: usize, len: usize, pairs: &mut Vec<(usize, usize)>) {
    for half in (0..len.next_power_of_two().ilog2()).map(|bit| 1usize << bit) {
        for gap in (0..=half.ilog2()).rev().map(|bit| 1usize << bit) {
            let compared = |i: &usize| (i / gap % 2 == 0) == (gap == half) && i / (2 * half) == (i + gap) / (2 * half);
            pairs.extend((0..len - gap).filter(compared).map(|i| (first + i, first + i + gap)));
        }
    }
}

/// The half-cleaners of a bitonic sequence, down to parts of odd length, which are then sorted.
fn clean_pairs(first: usize, len: usize, mirrored: bool, pairs: &mut Vec<(usize, usize)>) {
    if len % 2 == 1 {
        return sort_pairs(first, len, pairs);
    }
    pairs.extend((0..len / 2).map(|i| (first + i, first + if mirrored { len - 1 - i } else { len / 2 + i })));
    clean_pairs(first, len / 2, false, pairs);
    clean_pairs(first + len / 2, len / 2, false, pairs);
}

impl Pattern {
    fn pairs(self, count: usize) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        match self {
            Self::Sort(len) => (0..count).step_by(len).for_each(|first| sort_pairs(first, len, &mut pairs)),
            _ => clean_pairs(0, count, self == Self::Merge, &mut pairs),
        }
        pairs
    }
}

/// Applies a pattern to `count` records. Word `w` of record `i` is register `w * count + i`.
#[cube]
pub fn compare(
    registers: &mut Array<u32>,
    #[comptime] pattern: Pattern,
    #[comptime] count: usize,
    #[comptime] words: usize,
) {
    let pairs = comptime!(pattern.pairs(count));
    #[unroll]
    for pair in 0..comptime!(pairs.len()) {
        let i = comptime!(pairs[pair].0);
        let j = comptime!(pairs[pair].1);
        if words == 1 {
            let (a, b) = (registers[i], registers[j]);
            registers[i] = min(a, b);
            registers[j] = max(a, b);
        } else {
            let mut swap = registers[i] > registers[j];
            #[unroll]
            for word in 1..words {
                let (a, b) = (registers[word * count + i], registers[word * count + j]);
                swap = a > b || (a == b && swap);
            }
            #[unroll]
            for word in 0..words {
                let (a, b) = (registers[word * count + i], registers[word * count + j]);
                registers[word * count + i] = select(swap, b, a);
                registers[word * count + j] = select(swap, a, b);
            }
        }
    }
}

/// Where a slot lies within a section of shared memory.
#[cube]
pub fn padded(slot: usize, #[comptime] network: Network) -> usize {
    slot + slot / network.items
}

/// The rows of a tile in shared memory.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Rows {
    /// Where the records' first section starts.
    pub base: usize,
    /// A row's slots from here on hold ascending padding.
    pub len: usize,
    #[cube(comptime)]
    pub slots: usize,
    #[cube(comptime)]
    pub network: Network,
}

#[cube]
impl Rows {
    /// Applies a pattern to `count` records that are `stride` words apart. Their lower and upper halves each count from
    /// one of the `starts`, and so many words `ahead` of it. Kept apart as constants, those take no registers.
    fn exchange(
        &self,
        shared: &mut [u32],
        starts: (usize, usize),
        #[comptime] ahead: [usize; 2],
        #[comptime] stride: usize,
        #[comptime] pattern: Pattern,
        #[comptime] count: usize,
    ) {
        let network = comptime!(self.network);
        let (lower, upper) = (unwrapping(self.base + starts.0), unwrapping(self.base + starts.1));
        let offsets = comptime!(
            (0..network.words * count)
                .map(|i| i / count * network.section() + i % count * stride + ahead[2 * (i % count) / count])
                .collect::<Vec<usize>>()
        );
        let mut registers = Array::new(comptime!(network.words * count));
        #[unroll]
        for i in 0..network.words * count {
            let start = if comptime!(i % count < count / 2) { lower } else { upper };
            registers[i] = shared[start + comptime!(offsets[i])];
        }
        compare(&mut registers, pattern, count, network.words);
        #[unroll]
        for i in 0..network.words * count {
            let start = if comptime!(i % count < count / 2) { lower } else { upper };
            shared[start + comptime!(offsets[i])] = registers[i];
        }
    }

    /// Applies a pattern to each unit's items, then a barrier. The whole cube calls it.
    pub fn within_units(&self, shared: &mut [u32], #[comptime] pattern: Pattern) {
        let items = comptime!(self.network.items);
        if UNIT_POS as usize * items % comptime!(self.slots) < self.len {
            let first = UNIT_POS as usize * comptime!(items + 1);
            self.exchange(shared, (first, first), comptime!([0, 0]), 1usize, pattern, items);
        }
        sync_cube();
    }

    /// The steps of a merge between units that are under `2^bits` apart. The whole cube calls it.
    ///
    /// A `mirrored` one starts the merge. Each window ends with a barrier.
    pub fn across_units(&self, shared: &mut [u32], #[comptime] bits: usize, #[comptime] mirrored: bool) {
        let network = comptime!(self.network);
        let items = network.items;
        let steps = comptime!(bits.div_ceil(bits.div_ceil(network.steps())));
        let count = comptime!(1usize << steps);
        let apart = comptime!(1usize << (bits - steps));
        // A unit takes as many windows as make up its items, if that comes out even: their places then differ by
        // constants.
        let parts = comptime!(if items % count == 0 { count } else { items });
        let tasks = comptime!(network.units / count * parts);
        #[unroll]
        for round in 0..comptime!(tasks.div_ceil(network.units)) {
            let task = UNIT_POS as usize + round * network.units;
            let (part, column) = (task % parts, task / parts % apart);
            let first = task / comptime!(parts * apart) * comptime!(count * apart);
            if task < tasks && (first + column) * items % comptime!(self.slots) < self.len {
                let lower = (first + column) * comptime!(items + 1) + part;
                let opposite = (first + apart - 1 - column) * comptime!(items + 1) + comptime!(parts - 1) - part;
                #[unroll]
                for i in 0..items / parts {
                    let pattern = comptime!(if mirrored { Pattern::Merge } else { Pattern::Clean });
                    self.exchange(
                        shared,
                        (lower, if mirrored { opposite } else { lower }),
                        comptime!([i * parts, if mirrored { items - (i + 1) * parts } else { i * parts }]),
                        comptime!(apart * (items + 1)),
                        pattern,
                        count,
                    );
                }
            }
        }
        sync_cube();
        if bits > steps {
            self.across_units(shared, comptime!(bits - steps), false);
        }
    }

    /// Sorts rows in which each unit's items are sorted. The whole cube calls it, after a barrier, and it ends with
    /// one.
    pub fn merge(&self, shared: &mut [u32]) {
        let merges = comptime!((self.slots / self.network.items).max(1).ilog2() as usize);
        if merges > 0 {
            // A loop, so that all merges share the code for a unit's own items.
            for merge in 0..merges.runtime() {
                #[unroll]
                for bits in 1..merges + 1 {
                    if merge + 1 == bits {
                        self.across_units(shared, bits, true);
                    }
                }
                self.within_units(shared, Pattern::Clean);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorts(pairs: &[(usize, usize)], len: usize, mut ones: u32) -> bool {
        for &(i, j) in pairs {
            if ones >> i & 1 > ones >> j & 1 {
                ones ^= 1 << i | 1 << j;
            }
        }
        ones.count_ones() + ones.trailing_zeros().min(len as u32) == len as u32
    }

    /// A network that sorts every sequence of zeros and ones sorts everything.
    #[test]
    fn patterns_sort_all_zeros_and_ones() {
        for len in [1, 2, 3, 5, 6, 8, 10, 12, 16, 20] {
            let pairs = Pattern::Sort(len).pairs(len);
            assert!((0..1 << len).all(|ones| sorts(&pairs, len, ones)), "{len}");
        }
        for len in [4, 8, 20, 24] {
            let (pairs, all) = (Pattern::Clean.pairs(len), (1 << len) - 1);
            let mut humps = (0..=len).flat_map(|end| (0..=end).map(move |start| (1u32 << end) - (1 << start)));
            assert!(humps.all(|ones| sorts(&pairs, len, ones) && sorts(&pairs, len, all ^ ones)), "{len}");
        }
    }
}
