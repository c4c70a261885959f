//! The phases of a scan: claiming a tile, loading it, and scanning it.
//!
//! A group of units takes part of a row. Each has a few vectors, which lie along the row, or across neighbouring rows
//! where those lie side by side. The whole cube calls each phase.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::collective::{cube::scan::scan, monoid::append, *};
use crate::kernels::expr::Expression;
use crate::kernels::{io::*, numeric::*};

/// The views that [`Tiles::rows`] has offsets for.
pub const OUT: usize = 0;
pub const TERMS: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub reducer: Reducer,
    pub group: ReductionGroup,
    /// Vectors of a unit, and elements of a vector.
    pub items: usize,
    pub width: usize,
    /// A vector has one element of several rows.
    pub across: bool,
    /// So many units of a plane take neighbouring vectors in turn. With 1, a unit's vectors are consecutive.
    pub lanes: usize,
    /// Rows start within vectors of the output, and so their first vectors start before them.
    pub peels: bool,
    /// A vector may lie partly outside its row.
    pub ragged: bool,
    /// A vector past its row's end is not loaded. Otherwise the row's first stands in for it, which takes no branch.
    pub skips_absent: bool,
    pub reverse: bool,
}

impl Config {
    /// Rows that a vector meets.
    pub fn rows(&self) -> usize {
        if self.across { self.width } else { 1 }
    }

    /// Elements that a vector has of each.
    pub fn steps(&self) -> usize {
        self.width / self.rows()
    }

    /// Where element `j` of a vector comes among those of its row, in the scan's order. It is its own inverse.
    pub fn step_of(&self, j: usize) -> usize {
        if self.reverse { self.steps() - 1 - j / self.rows() } else { j / self.rows() }
    }

    /// Elements of a row in a tile.
    pub fn tile(&self) -> usize {
        self.group.size * self.items * self.steps()
    }

    /// Words in the state of a vector's rows.
    pub fn words(&self) -> usize {
        self.rows() * self.reducer.state_size() / 4
    }

    /// The last one is for a tile's number.
    pub fn scratch_words(&self) -> usize {
        self.words() * scan_words(self.group.units) + 1
    }
}

/// Rows of terms, cut into tiles.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub operand: Reader,
    pub terms: Expression,
    /// From a group's number to where its rows start.
    pub rows: OffsetCalculator,
    pub groups: usize,
    pub len: usize,
    /// The strides along a row.
    pub out_step: usize,
    pub step: usize,
    /// The operand's stride within a vector.
    pub inner: usize,
    /// A *set* is the groups of one cube. Tiles are numbered by set, and then along the rows.
    pub sets: FastDivmod<usize>,
    pub count: usize,
    /// Absent if a row is one tile.
    pub tree: ComptimeOption<PrefixTree>,
    #[cube(comptime)]
    pub config: Config,
}

/// A unit's part of its tile.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Tile {
    set: usize,
    /// Along the row.
    number: usize,
    /// Where the row starts.
    out: usize,
    terms: usize,
    /// Elements before the row in its first vector.
    head: usize,
    /// The unit's first vector, and those of the row, which are none if the unit is idle.
    first: usize,
    vectors: usize,
}

/// What comes before each of a unit's vectors within its tile, and the whole tile.
#[derive(CubeType)]
pub struct TileScan {
    pub before: Sequence<Array<u32>>,
    pub total: Array<u32>,
}

#[cube]
impl Tiles {
    /// It gives [`Bits`] the reducer's width.
    pub fn monoid(&self) -> Reducing {
        compute_in(comptime!(self.config.reducer.dtype));
        Reducing { reducer: comptime!(self.config.reducer), count: comptime!(self.config.rows()) }
    }

    pub fn scratch(&self) -> Shared<[u32]> {
        Shared::<[u32]>::new_slice(comptime!(self.config.scratch_words()))
    }

    pub fn claim(&self, scratch: &mut [u32]) -> Tile {
        let config = comptime!(self.config);
        let index = #[comptime]
        match &self.tree {
            ComptimeOption::Some(tree) => {
                let last = comptime!(config.scratch_words() - 1);
                tree.claim(self.count, scratch.slice_mut(last, last + 1))
            }
            ComptimeOption::None => CUBE_POS,
        };
        let (number, set) = self.sets.div_mod(index);
        let (member, group) = place_in(set, config.group);
        let at = self.rows.coordinates(min(group, self.groups - 1));
        let (out, steps) = (self.rows.offset(&at, OUT), comptime!(config.steps()));
        let head = if config.peels { out % steps } else { 0usize.runtime() };
        Tile {
            set,
            number,
            out,
            terms: self.rows.offset(&at, TERMS),
            head,
            first: (number * config.group.size + member / config.lanes * config.lanes) * config.items
                + member % config.lanes,
            vectors: select(group < self.groups, (head + self.len + steps - 1) / steps, 0usize),
        }
    }

    /// Whether the row has this unit's vector `i`, and the column that it starts at. That wraps below 0.
    fn vector(&self, tile: Tile, #[comptime] i: usize) -> (bool, usize) {
        let config = comptime!(self.config);
        let slot = tile.first + comptime!(i * config.lanes);
        let place = if config.reverse { tile.vectors - 1 - slot } else { slot };
        (slot < tile.vectors, place * comptime!(config.steps()) - tile.head)
    }

    /// Whether element `j` of this unit's vector `i` is a term. A vector that the row lacks may count: it comes last in the
    /// scan's order, so it reaches only the last tile's total, which nothing reads.
    fn counts(&self, tile: Tile, #[comptime] i: usize, #[comptime] j: usize) -> bool {
        comptime!(!self.config.ragged) || self.vector(tile, i).1 + j < self.len
    }

    /// Starts the loads of this unit's vectors of the operand. Elements outside the row hold anything.
    pub fn load(&self, tile: Tile) -> Sequence<Array<u32>> {
        let (reader, config, size) = (&self.operand, comptime!(self.config), comptime!(self.operand.size));
        let mut vectors = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..config.items {
            let (present, column) = self.vector(tile, i);
            let mut vector = Array::new(comptime!(words(config.width, size)));
            if comptime!(config.ragged && reader.access != Access::Aligned) {
                #[unroll]
                for j in 0..config.width {
                    insert(&mut vector, j, &reader.read(tile.terms + min(column + j, self.len - 1) * self.step), size);
                }
            } else if comptime!(!config.skips_absent) || present {
                let column = select(present, column, 0 - tile.head);
                let loaded = reader.read_vector(tile.terms + column * self.step, self.inner, config.width);
                copy_words(&loaded, &mut vector, comptime!(words(config.width, size)));
            }
            vectors.push(vector);
        }
        vectors
    }

    /// For each vector, the states after each of its steps.
    pub fn running_states(&self, tile: Tile, vectors: &Sequence<Array<u32>>) -> Sequence<Array<u32>> {
        let (config, monoid) = (comptime!(self.config), self.monoid());
        let mut running = Sequence::<Array<u32>>::new();
        #[unroll]
        for k in 0..comptime!(config.items * config.steps()) {
            let (i, step) = (comptime!(k / config.steps()), comptime!(k % config.steps()));
            let first = comptime!(config.step_of(step));
            let mut terms = Sequence::<Bits>::new();
            #[unroll]
            for row in 0..comptime!(config.rows()) {
                terms.push(self.terms.of_element(&vectors[i], comptime!(first + row)).get(config.reducer.dtype));
            }
            let own = monoid.of(&terms, self.counts(tile, i, first));
            if step == 0 {
                running.push(own);
            } else {
                let state = monoid.combine(&running[comptime!(k - 1)], &own);
                running.push(state);
            }
        }
        running
    }

    /// Scans the last `running` states of a tile's vectors: first among the lanes that take turns, and then among such sets of lanes.
    pub fn scan(&self, running: &Sequence<Array<u32>>, scratch: &mut [u32]) -> TileScan {
        let (config, monoid) = (comptime!(self.config), self.monoid());
        let stride = config.group.stride;
        let mut carry = monoid.identity();
        let mut near = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..config.items {
            let lanes = plane::scan::<Reducing>(
                &monoid,
                &running[comptime!((i + 1) * config.steps() - 1)],
                stride,
                config.lanes,
            );
            near.push(monoid.combine(&carry, &lanes.before));
            append::<Reducing>(&monoid, &mut carry, &lanes.total, true);
        }
        if comptime!(config.lanes == config.group.size) {
            TileScan { before: near, total: carry }
        } else {
            // All those lanes have the carry, and the last speaks for them.
            let mut own = monoid.identity();
            let is_last = UNIT_POS as usize / stride % config.lanes == comptime!(config.lanes - 1);
            append::<Reducing>(&monoid, &mut own, &carry, is_last);
            let far = scan::<Reducing>(&monoid, &own, scratch, config.group);
            let mut before = Sequence::<Array<u32>>::new();
            #[unroll]
            for i in 0..config.items {
                before.push(monoid.combine(&far.before, &near[i]));
            }
            TileScan { before, total: far.total }
        }
    }

    /// Writes a tile's `total` as its leaf.
    pub fn publish(&self, tile: Tile, total: &Array<u32>) {
        #[comptime]
        if let ComptimeOption::Some(tree) = &self.tree {
            tree.publish::<Reducing>(&self.monoid(), tile.set, tile.number, total);
        }
    }

    /// The state of the row's tiles before this one, which has this `total`.
    pub fn prefix(&self, tile: Tile, total: &Array<u32>, scratch: &mut [u32]) -> Array<u32> {
        let monoid = self.monoid();
        #[comptime]
        match &self.tree {
            ComptimeOption::Some(tree) => tree.prefix::<Reducing>(&monoid, tile.set, tile.number, total, scratch),
            ComptimeOption::None => monoid.identity(),
        }
    }

    /// Writes what the row has of this unit's vector `i`.
    pub fn store(&self, out: &mut Writer, tile: Tile, vector: &Array<u32>, #[comptime] i: usize) {
        let (present, column) = self.vector(tile, i);
        let (index, width) = (tile.out + column * self.out_step, comptime!(self.config.width));
        if present {
            if comptime!(self.config.ragged) {
                out.write_clipped(index, vector, (column, self.len), width);
            } else {
                out.write_vector(index, vector, width);
            }
        }
    }
}
