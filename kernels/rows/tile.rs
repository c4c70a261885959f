//! Where a unit's part of a row lies, and loading its terms.

use cubecl::{prelude::*, std::FastDivmod};

use super::statistics::Kind;
use crate::kernels::collective::*;
use crate::kernels::expr::{Expression, Value};
use crate::kernels::{io::*, numeric::*};

/// The offsets of a row and of a vector: the output's, and from there on those of the sources.
pub const OUT: usize = 0;
pub const SOURCES: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub kind: Kind,
    pub dtype: DType,
    pub group: ReductionGroup,
    /// Vectors of a unit, which are a group's size apart, and elements of a vector.
    pub items: usize,
    pub width: usize,
    /// So many of a unit's vectors are in every tile.
    pub sure: usize,
    /// A bit for each view whose vectors follow one another.
    pub dense: u32,
    /// Otherwise terms that are not finite are told by their bits.
    pub keeps_infinities: bool,
    /// The epilogue's parameters are loaded with the terms, which takes registers and saves a wait.
    pub loads_early: bool,
}

impl Config {
    /// Its state holds the statistics of a tile or of a row.
    pub fn reducer(&self) -> Reducer {
        let rule = match self.kind {
            Kind::Softmax | Kind::LogSoftmax => Rule::LogSumExp,
            Kind::Layer => Rule::Moments,
            Kind::Rms => Rule::Sum,
        };
        Reducer { rule, dtype: self.dtype }
    }
}

/// An operand, and its stride within a vector.
#[derive(CubeType, CubeLaunch)]
pub struct Source {
    pub reader: Reader,
    pub step: usize,
}

/// Rows of terms, each of whole vectors.
#[derive(CubeType, CubeLaunch)]
pub struct Rows {
    pub sources: Sequence<Source>,
    pub terms: Expression,
    pub rows: OffsetCalculator,
    pub row_count: usize,
    pub vectors: OffsetCalculator,
    pub vector_count: usize,
    /// Elements in a row.
    pub length: Number,
    /// Cubes are numbered by tile, and then by their rows. Absent if a row is one tile.
    pub tiles: ComptimeOption<FastDivmod<usize>>,
    pub cubes: usize,
    #[cube(comptime)]
    pub config: Config,
}

/// A unit's part of its tile.
#[derive(CubeType)]
pub struct Tile {
    /// A unit that has no row of its own has the last.
    pub row: usize,
    pub is_own: bool,
    at: Sequence<usize>,
    /// Along the row.
    pub number: usize,
    first: usize,
}

#[cube]
impl Rows {
    /// It gives [`Bits`] the width of the terms.
    pub fn tile(&self, cube: usize) -> Tile {
        let config = comptime!(self.config);
        compute_in(config.dtype);
        let (set, number) = #[comptime]
        match &self.tiles {
            ComptimeOption::Some(tiles) => tiles.div_mod(cube),
            ComptimeOption::None => (cube, 0usize.runtime()),
        };
        let (member, group) = place_in(set, config.group);
        let (row, first) =
            (min(group, self.row_count - 1), number * comptime!(config.group.size * config.items) + member);
        Tile { row, is_own: group < self.row_count, at: self.rows.coordinates(row), number, first }
    }

    /// Elements in a tile.
    pub fn count(&self, tile: &Tile) -> Real {
        let size = comptime!(self.config.group.size * self.config.items);
        let vectors = min(self.vector_count - tile.number * size, size.runtime());
        Real::cast_from(vectors as u32 * comptime!(self.config.width as u32))
    }

    /// Whether the row has this unit's vector `i`.
    pub fn has(&self, tile: &Tile, #[comptime] i: usize) -> bool {
        comptime!(i < self.config.sure) || tile.first + comptime!(i * self.config.group.size) < self.vector_count
    }

    /// Where that vector lies in a `view`, or else the row's last.
    pub fn offset(&self, tile: &Tile, #[comptime] i: usize, #[comptime] view: usize) -> usize {
        let (config, row) = (comptime!(self.config), self.rows.offset(&tile.at, view));
        let (ahead, dense) = (comptime!(i * config.group.size), comptime!(config.dense >> view & 1 == 1));
        let vector = if comptime!(i < config.sure) {
            tile.first + ahead
        } else {
            min(tile.first + ahead, self.vector_count - 1)
        };
        if comptime!(dense && i < config.sure) {
            unwrapping(row + tile.first * config.width) + comptime!(ahead * config.width)
        } else if dense {
            row + vector * config.width
        } else {
            row + self.vectors.offset(&self.vectors.coordinates(vector), view)
        }
    }

    /// That vector of each of some `sources`, whose views are numbered from `first`.
    pub fn read(
        &self,
        sources: &Sequence<Source>,
        tile: &Tile,
        #[comptime] i: usize,
        #[comptime] first: usize,
    ) -> Sequence<Array<u32>> {
        let mut vectors = Sequence::<Array<u32>>::new();
        #[unroll]
        for which in 0..sources.len() {
            let (source, offset) = (&sources[which], self.offset(tile, i, comptime!(first + which)));
            vectors.push(source.reader.read_vector(offset, source.step, comptime!(self.config.width)));
        }
        vectors
    }

    /// This unit's terms. All loads go out before any is used.
    pub fn load(&self, tile: &Tile) -> Sequence<Real> {
        let config = comptime!(self.config);
        let mut loaded = Sequence::<Sequence<Array<u32>>>::new();
        #[unroll]
        for i in 0..config.items {
            loaded.push(self.read(&self.sources, tile, i, SOURCES));
        }
        let mut terms = Sequence::<Real>::new();
        #[unroll]
        for k in 0..comptime!(config.items * config.width) {
            let (vectors, mut operands) = (&loaded[comptime!(k / config.width)], Sequence::<Value>::new());
            #[unroll]
            for which in 0..vectors.len() {
                operands.push(self.terms.operand(&vectors[which], comptime!(k % config.width), which));
            }
            terms.push(Real::reinterpret(self.terms.result(&operands).get(config.dtype)));
        }
        terms
    }
}
