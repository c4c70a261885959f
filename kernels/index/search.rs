//! Finding where values belong in a sorted list.
//!
//! Each step of a binary search fetches a sector of memory for one key. For many values the list is first rearranged as
//! a B-tree whose nodes are one `Vec128`, which takes less than half the steps and keeps its upper levels in the cache.

use cubecl::prelude::*;

use crate::kernels::{io::*, launch::*, numeric::*};

/// Keys in a node, and its children. In the level whose children span `s` keys each, node `k` has keys number
/// `(5k + j) * s - 1`, for `j` from 1 to 4. The levels are stored from the root down.
pub const NODE_KEYS: usize = 4;
pub const FAN_OUT: usize = NODE_KEYS + 1;

/// Values that a unit searches for at once.
pub const SEARCHES: usize = 4;

/// The nodes of the level whose children `span` so many of `len` keys.
pub const fn level_nodes(len: usize, span: usize) -> usize {
    len / span / FAN_OUT + 1
}

/// A list that is not empty.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Haystack {
    List(RowReader),
    /// Its nodes, a `Vec128` for each word of a key, and the span of the root's children.
    Tree(Reader, usize),
}

/// A unit writes one key of a node. Those past the list's end are all ones.
#[derive(CubeType, CubeLaunch)]
pub struct BuildTree {
    pub sorted: RowReader,
    pub len: usize,
    pub tree: Box<[u32]>,
    pub nodes: usize,
    pub span: usize,
    #[cube(comptime)]
    pub key: Key,
}

#[cube]
impl Kernel for BuildTree {
    fn run(&mut self) {
        let (number, j) = (ABSOLUTE_POS / NODE_KEYS, ABSOLUTE_POS % NODE_KEYS);
        if number < self.nodes {
            let mut node = number;
            let mut span = self.span;
            while node > self.len / span / FAN_OUT {
                node -= self.len / span / FAN_OUT + 1;
                span /= FAN_OUT;
            }
            let (key, rank) = (comptime!(self.key), node * FAN_OUT + j + 1);
            let present = rank <= self.len / span;
            let ordered = to_ordered(&self.sorted.read(0usize, select(present, rank * span - 1, 0usize)), key);
            #[unroll]
            for word in 0..comptime!(key.words()) {
                self.tree[(number * comptime!(key.words()) + word) * NODE_KEYS + j] =
                    select(present, ordered[word], u32::MAX);
            }
        }
    }
}

/// Writes how many of the keys come before each value, or if `right` not after it.
#[derive(CubeType, CubeLaunch)]
pub struct Search {
    pub haystack: Haystack,
    pub len: usize,
    pub values: Reader,
    pub out: Writer,
    /// To the output's offset, and to the value's.
    pub offsets: OffsetCalculator,
    pub count: usize,
    #[cube(comptime)]
    pub key: Key,
    #[cube(comptime)]
    pub right: bool,
}

#[cube]
impl Search {
    /// Whether a key counts for a value. Its words lie `apart` in `keys`, from number `first`.
    fn counts(
        &self,
        keys: &Array<u32>,
        #[comptime] first: usize,
        #[comptime] apart: usize,
        value: &Array<u32>,
    ) -> bool {
        let low = if comptime!(self.right) { keys[first] <= value[0] } else { keys[first] < value[0] };
        if comptime!(self.key.words() == 1) {
            low
        } else {
            keys[first + apart] < value[1] || (keys[first + apart] == value[1] && low)
        }
    }

    fn bisect(&self, sorted: &RowReader, values: &Sequence<Array<u32>>, found: &mut Array<usize>) {
        let mut left = self.len;
        while left > 0 {
            let half = left - left / 2;
            #[unroll]
            for i in 0..SEARCHES {
                let key = to_ordered(&sorted.read(0usize, found[i] + half - 1), comptime!(self.key));
                found[i] += select(self.counts(&key, 0usize, 1usize, &values[i]), half, 0usize);
            }
            left -= half;
        }
    }

    fn descend(&self, tree: &Reader, root_span: usize, values: &Sequence<Array<u32>>, found: &mut Array<usize>) {
        let node_words = comptime!(NODE_KEYS * self.key.words());
        let mut span = root_span;
        let mut level = 0usize;
        while span > 0 {
            let last = self.len / span;
            #[unroll]
            for i in 0..SEARCHES {
                let keys = tree.read_vector((level + found[i]) * node_words, 1usize, node_words);
                let mut child = found[i] * FAN_OUT;
                #[unroll]
                for j in 0..NODE_KEYS {
                    child += usize::cast_from(self.counts(&keys, j, NODE_KEYS, &values[i]));
                }
                found[i] = min(child, last);
            }
            level += last / FAN_OUT + 1;
            span /= FAN_OUT;
        }
    }
}

#[cube]
impl Kernel for Search {
    fn run(&mut self) {
        let first = CUBE_POS * CUBE_DIM as usize * SEARCHES + UNIT_POS as usize;
        let mut values = Sequence::<Array<u32>>::new();
        let mut addresses = Sequence::<usize>::new();
        #[unroll]
        for i in 0..SEARCHES {
            let at = self.offsets.coordinates(min(first + i * CUBE_DIM as usize, self.count - 1));
            addresses.push(self.offsets.offset(&at, 0usize));
            values.push(to_ordered(&self.values.read(self.offsets.offset(&at, 1usize)), comptime!(self.key)));
        }
        let mut found = Array::<usize>::new(SEARCHES);
        #[comptime]
        match &self.haystack {
            Haystack::List(sorted) => self.bisect(sorted, &values, &mut found),
            Haystack::Tree(tree, span) => self.descend(tree, *span, &values, &mut found),
        }
        #[unroll]
        for i in 0..SEARCHES {
            if first + i * (CUBE_DIM as usize) < self.count {
                self.out.write(addresses[i], &element(found[i] as u32, 0u32, comptime!(self.out.size)));
            }
        }
    }
}
