//! Combining the updates that go to one place, in a fixed order and with bounded work for each unit.
//!
//! The updates' positions are sorted by their places, so those of one place are a *run* of that list. An aligned
//! *block* of the list that lies within one run is combined beforehand, and so is a block of such blocks. A unit then
//! combines only the ends of its run at each level.

use cubecl::prelude::*;

use crate::kernels::collective::{monoid::append, *};
use crate::kernels::{io::*, launch::*, numeric::*};

/// Entries in a block, and blocks in one of the next level.
pub const BLOCK: usize = 16;
/// Entries that are loaded at once.
const UNROLL: usize = 2;

/// The offsets of [`Updates::grid`]. `LIST` is where the unit's list of indices starts, `ITEM` its number along the
/// scattered axis, `COLUMN` its number along all the others, and `INNER` its first vector's along the innermost.
pub const OUT: usize = 0;
pub const X: usize = 1;
pub const UPDATES: usize = 2;
pub const LIST: usize = 3;
pub const ITEM: usize = 4;
pub const COLUMN: usize = 5;
pub const INNER: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    /// Without one, the last update replaces the element.
    pub rule: Option<Rule>,
    pub format: Format,
    /// A unit's *share* of a slice is so many vectors of `width` elements.
    pub vectors: usize,
    pub width: usize,
}

impl Config {
    pub fn reducer(&self) -> Reducer {
        Reducer { rule: self.rule.unwrap_or(Rule::Sum), dtype: self.format.dtype }
    }

    /// Words in the state of a share.
    pub fn words(&self) -> usize {
        self.vectors * self.width * self.reducer().state_size() / 4
    }
}

/// A view's strides: along the scattered axis, and along the innermost.
#[derive(CubeType, CubeLaunch)]
pub struct Strides {
    pub axis: usize,
    pub inner: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Updates {
    pub reader: Reader,
    pub strides: Strides,
    /// Along the scattered axis.
    pub len: usize,
    pub grid: OffsetCalculator,
    pub units: usize,
    /// Vectors along the innermost axis, and between those of a share.
    pub inner: usize,
    pub apart: usize,
    #[cube(comptime)]
    pub config: Config,
}

/// The sorted list, and the states of its blocks.
#[derive(CubeType, CubeLaunch)]
pub struct Runs {
    pub positions: Box<[u32]>,
    /// By level, by block, by word, and by column.
    pub blocks: Box<[u32]>,
    pub columns: usize,
    pub levels: usize,
}

/// Some consecutive entries, but for a gap.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Ends {
    first: usize,
    count: usize,
    /// Entries before the gap, and in it.
    head: usize,
    gap: usize,
}

#[cube]
impl Ends {
    /// The entries from `first` to `end` that fill no block, or with `all` every one.
    fn of(first: usize, end: usize, all: bool) -> Ends {
        let from = select(all, end, min((first + BLOCK - 1) / BLOCK * BLOCK, end));
        let gap = max(end / BLOCK * BLOCK, from) - from;
        Ends { first, count: end - first - gap, head: from - first, gap }
    }

    fn entry(&self, k: usize) -> usize {
        self.first + k + select(k < self.head, 0usize, self.gap)
    }
}

#[cube]
impl Updates {
    /// It gives [`Bits`] the reducer's width.
    pub fn monoid(&self) -> Reducing {
        compute_in(comptime!(self.config.format.dtype));
        Reducing {
            reducer: comptime!(self.config.reducer()),
            count: comptime!(self.config.vectors * self.config.width),
        }
    }

    /// Whether the slice has vector `i` of this unit's share, and how many elements after the first that starts.
    pub fn vector(&self, at: &Sequence<usize>, #[comptime] i: usize) -> (bool, usize) {
        let present = i == 0 || self.grid.offset(at, INNER) + i * self.apart < self.inner;
        (present, select(present, i * self.apart * comptime!(self.config.width), 0usize))
    }

    /// This unit's share of the slice of a view that starts at `origin`.
    pub fn share(&self, reader: &Reader, origin: usize, step: usize, at: &Sequence<usize>) -> Sequence<Array<u32>> {
        let mut vectors = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..comptime!(self.config.vectors) {
            vectors.push(reader.read_vector(origin + self.vector(at, i).1 * step, step, comptime!(self.config.width)));
        }
        vectors
    }

    /// This unit's share of update number `position`, which may come from memory.
    pub fn load(&self, position: usize, at: &Sequence<usize>) -> Sequence<Array<u32>> {
        let origin = self.grid.offset(at, UPDATES) + min(position, self.len - 1) * self.strides.axis;
        self.share(&self.reader, origin, self.strides.inner, at)
    }

    /// The state of a share, or of nothing unless it `counts`.
    pub fn state(&self, share: &Sequence<Array<u32>>, counts: bool) -> Array<u32> {
        let (config, monoid) = (comptime!(self.config), self.monoid());
        let mut terms = Sequence::<Bits>::new();
        #[unroll]
        for k in 0..comptime!(monoid.count) {
            terms.push(decode(&share[comptime!(k / config.width)], comptime!(k % config.width), config.format));
        }
        monoid.of(&terms, counts)
    }

    /// This unit's share of the update at an entry of the sorted list.
    pub fn load_entry(&self, runs: &Runs, entry: usize, at: &Sequence<usize>) -> Sequence<Array<u32>> {
        self.load(runs.positions[self.grid.offset(at, LIST) + entry] as usize, at)
    }

    fn combine_entries(&self, state: &mut Array<u32>, runs: &Runs, ends: Ends, at: &Sequence<usize>) {
        let monoid = self.monoid();
        for first in range_stepped(0usize, ends.count, UNROLL.runtime()) {
            let mut shares = Sequence::<Sequence<Array<u32>>>::new();
            #[unroll]
            for i in 0..UNROLL {
                shares.push(self.load_entry(runs, ends.entry(min(first + i, ends.count - 1)), at));
            }
            #[unroll]
            for i in 0..UNROLL {
                append::<Reducing>(&monoid, state, &self.state(&shares[i], first + i < ends.count), true);
            }
        }
    }

    /// Where a word of this unit's state of a block lies. Blocks are numbered through all levels.
    fn block_word(&self, runs: &Runs, block: usize, #[comptime] word: usize, at: &Sequence<usize>) -> usize {
        (block * comptime!(self.config.words()) + word) * runs.columns + self.grid.offset(at, COLUMN)
    }

    /// `ends` are blocks of the level that starts at `level`.
    fn combine_blocks(&self, state: &mut Array<u32>, runs: &Runs, level: usize, ends: Ends, at: &Sequence<usize>) {
        let monoid = self.monoid();
        for k in 0..ends.count {
            let mut block = Array::new(monoid.words());
            #[unroll]
            for word in 0..monoid.words() {
                block[word] = runs.blocks[self.block_word(runs, level + ends.entry(k), word, at)];
            }
            append::<Reducing>(&monoid, state, &block, true);
        }
    }

    /// Combines into `state` a `run` of the sorted list, given by its first entry and its end.
    pub fn combine_run(&self, state: &mut Array<u32>, runs: &Runs, run: (usize, usize), at: &Sequence<usize>) {
        let ends = Ends::of(run.0, run.1, runs.levels == 0);
        self.combine_entries(state, runs, ends, at);
        let mut first = (ends.first + ends.head) / BLOCK;
        let mut count = ends.gap / BLOCK;
        // The levels above this one, where it starts, and its blocks.
        let mut above = runs.levels - 1;
        let mut level = 0usize;
        let mut blocks = self.len / BLOCK;
        while count > 0 {
            let ends = Ends::of(first, first + count, above == 0);
            self.combine_blocks(state, runs, level, ends, at);
            first = (first + ends.head) / BLOCK;
            count = ends.gap / BLOCK;
            above -= 1;
            level += blocks;
            blocks /= BLOCK;
        }
    }
}

/// Writes the states of one level's blocks that lie within a run. An item is a block.
#[derive(CubeType, CubeLaunch)]
pub struct CombineBlocks {
    pub updates: Updates,
    pub runs: Runs,
    /// The sorted places, and the extent of their axis.
    pub places: Box<[u32]>,
    pub extent: u32,
    /// Entries under a block, and where its level and the one below start.
    pub span: usize,
    pub level: usize,
    pub below: usize,
}

#[cube]
impl Kernel for CombineBlocks {
    fn run(&mut self) {
        let updates = &self.updates;
        if ABSOLUTE_POS >= updates.units {
            terminate!();
        }
        let at = updates.grid.coordinates(ABSOLUTE_POS);
        let block = updates.grid.offset(&at, ITEM);
        let first = updates.grid.offset(&at, LIST) + block * self.span;
        if self.places[first] < self.extent && self.places[first] == self.places[first + self.span - 1] {
            let (monoid, children) = (updates.monoid(), Ends::of(block * BLOCK, block * BLOCK + BLOCK, true));
            let mut state = monoid.identity();
            if self.span == BLOCK {
                updates.combine_entries(&mut state, &self.runs, children, &at);
            } else {
                updates.combine_blocks(&mut state, &self.runs, self.below, children, &at);
            }
            #[unroll]
            for word in 0..monoid.words() {
                let index = updates.block_word(&self.runs, self.level + block, word, &at);
                self.runs.blocks[index] = state[word];
            }
        }
    }
}
