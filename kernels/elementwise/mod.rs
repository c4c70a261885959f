//! The element-wise kernels, behind expressions, gathers and every layout operation.
//!
//! They walk the first output by its contiguous rows. A row is written as aligned vectors, and what is left at its two
//! ends as scalars. [`Stream`] reads its inputs where they lie. [`tile::Tiled`] first stages those that lie in another
//! order in shared memory, and [`square::Transposed`] turns the simplest of those in registers.

pub mod gathered;
pub mod input;
pub mod output;
pub mod square;
pub mod staged;
pub mod tile;

use cubecl::{prelude::*, std::FastDivmod};

pub use self::gathered::*;
pub use self::input::*;
pub use self::output::*;
pub use self::square::*;
pub use self::staged::*;
pub use self::tile::{CutLaunch, Tiled, TiledLaunch, TilingLaunch, tile_words};
use super::expr::Expression;
use super::io::*;
use super::launch::*;

/// The output's rows, or those of one tile.
#[derive(CubeType, CubeLaunch)]
pub struct Rows {
    /// To a row's address and position; in a tile, also to its place in shared memory and its two cut coordinates.
    pub offsets: OffsetCalculator,
    pub count: usize,
    pub len: usize,
    /// Slots for vectors in each row: at least 1.
    pub vectors: FastDivmod<usize>,
    /// Slots for scalars in each row, if any row has them.
    pub scalars: ComptimeOption<FastDivmod<usize>>,
    pub scalars_per_row: usize,
    pub slots: usize,
    /// Elements in a vector.
    #[cube(comptime)]
    pub width: usize,
    /// Every row starts on a vector's boundary.
    #[cube(comptime)]
    pub aligned: bool,
    /// Tiles overlap along the rows, and each row passes to the next tile at a multiple of this many elements.
    #[cube(comptime)]
    pub halo: Option<usize>,
}

/// Where a cube's rows start, and how much of them lies inside the tensor.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Region {
    origin: Spot,
    len: usize,
    /// With a halo: whether a tile comes before along the rows, and where the next one starts.
    follows: bool,
    next_tile: usize,
    /// What is left of the two cut axes.
    left: (usize, usize),
}

/// An element of the output.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Spot {
    address: usize,
    /// Its flat index in the output's order.
    position: usize,
    /// Where its row starts in shared memory.
    shared: usize,
    column: usize,
}

#[derive(CubeType)]
struct Row {
    start: Spot,
    /// 0 for a row outside the tensor.
    len: usize,
    /// Its first column, and the elements from there to the first vector.
    first: usize,
    head: usize,
    vectors: usize,
}

#[cube]
impl Row {
    fn at(&self, column: usize) -> Spot {
        Spot {
            address: self.start.address + column,
            position: self.start.position + column,
            shared: self.start.shared,
            column,
        }
    }
}

#[cube]
impl Rows {
    fn row(&self, index: usize, region: Region) -> Row {
        let at = self.offsets.coordinates(index);
        let address = region.origin.address + self.offsets.offset(&at, 0usize);
        let position = region.origin.position + self.offsets.offset(&at, 1usize);
        let mut shared = region.origin.shared;
        let mut len = select(index < self.count, region.len, 0usize);
        if comptime!(self.offsets.outputs > 2) {
            shared += self.offsets.offset(&at, 2usize);
            let cuts = self.offsets.offset(&at, 3usize);
            len = select(cuts & 0xffff < region.left.0 && cuts >> 16 < region.left.1, len, 0usize);
        }
        let width = comptime!(self.width);
        let mut first = 0usize;
        if comptime!(self.halo.is_some()) {
            let grain = comptime!(self.halo.unwrap());
            len = min(len, region.next_tile + to_multiple(address + region.next_tile, grain));
            first = min(select(region.follows, to_multiple(address, grain), 0usize), len);
        }
        let head = if comptime!(self.aligned) {
            0usize.runtime()
        } else {
            min(to_multiple(address + first, width), len - first)
        };
        Row {
            start: Spot { address, position, shared, column: 0usize },
            len,
            first,
            head,
            vectors: (len - first - head) / width,
        }
    }
}

/// The inputs, and what is computed from them.
#[derive(CubeType, CubeLaunch)]
pub struct Job {
    pub inputs: Inputs,
    pub expression: Expression,
    pub rows: Rows,
}

/// A vector whose inputs are on their way.
#[derive(CubeType)]
struct Pending {
    wanted: bool,
    spot: Spot,
    vectors: Sequence<Array<u32>>,
}

#[cube]
impl Job {
    /// A vector of `count` elements of each input, if those at `spot` are `wanted`.
    fn fetch(
        &self,
        spot: Spot,
        wanted: bool,
        outputs: &Sequence<Output>,
        tile: &[Word],
        #[comptime] count: usize,
    ) -> Sequence<Array<u32>> {
        let operands = comptime!(self.expression.program.operands.clone());
        let mut vectors = Sequence::<Array<u32>>::new();
        #[unroll]
        for which in 0..comptime!(operands.len()) {
            vectors.push(Array::new(comptime!(words(count, operands[which].dtype.size()))));
        }
        if wanted {
            #[unroll]
            for which in 0..comptime!(operands.len()) {
                self.inputs.fetch(which, spot, outputs, tile, &mut vectors[which], count);
            }
        }
        vectors
    }

    /// Writes `batch` vectors for this unit, a cube's width apart from slot `first`. All loads go out before any is
    /// used.
    pub(super) fn write_vectors(
        &self,
        outputs: &mut Sequence<Output>,
        region: Region,
        tile: &[Word],
        first: usize,
        #[comptime] batch: usize,
    ) {
        let count = comptime!(self.rows.width);
        let mut pending = Sequence::<Pending>::new();
        #[unroll]
        for i in 0..batch {
            let slot = first + i * CUBE_DIM as usize;
            let (index, column) = if comptime!(self.rows.offsets.rank == 0) {
                (0usize.runtime(), slot)
            } else {
                self.rows.vectors.div_mod(slot)
            };
            let row = self.rows.row(index, region);
            let spot = row.at(row.first + row.head + column * count);
            let wanted = column < row.vectors;
            pending.push(Pending { wanted, spot, vectors: self.fetch(spot, wanted, &*outputs, tile, count) });
        }
        #[unroll]
        for i in 0..batch {
            let vector = &pending[i];
            if vector.wanted {
                write_all(outputs, vector.spot, &self.expression.map(&vector.vectors, count), count);
            }
        }
    }

    /// Writes the ends of rows `first..end`. The whole cube calls it.
    pub(super) fn write_edges(
        &self,
        outputs: &mut Sequence<Output>,
        region: Region,
        tile: &[Word],
        first: usize,
        end: usize,
    ) {
        #[comptime]
        if let ComptimeOption::Some(scalars) = &self.rows.scalars {
            for slot in range_stepped(UNIT_POS as usize, (end - first) * self.rows.scalars_per_row, CUBE_DIM as usize) {
                let (index, edge) = scalars.div_mod(slot);
                let row = self.rows.row(first + index, region);
                let column = row.first + select(edge < row.head, edge, edge + row.vectors * comptime!(self.rows.width));
                if column < row.len {
                    let spot = row.at(column);
                    let elements = self.fetch(spot, true, &*outputs, tile, 1usize);
                    write_all(outputs, spot, &self.expression.map(&elements, 1usize), 1usize);
                }
            }
        }
    }
}

/// Each unit writes `batch` vectors. A cube also writes the ends of the rows whose first slot it holds.
#[derive(CubeType, CubeLaunch)]
pub struct Stream {
    pub job: Job,
    pub outputs: Sequence<Output>,
    #[cube(comptime)]
    pub batch: usize,
}

#[cube]
impl Kernel for Stream {
    fn run(&mut self) {
        let (job, outputs) = (&self.job, &mut self.outputs);
        let batch = comptime!(self.batch);
        stage_in(4usize);
        let no_tile = Array::<Word>::new(1usize);
        let origin = Spot { address: 0usize, position: 0usize, shared: 0usize, column: 0usize };
        let region = Region {
            origin,
            len: job.rows.len,
            follows: false,
            next_tile: 0usize,
            left: (0usize.runtime(), 0usize.runtime()),
        };
        let first = CUBE_POS * CUBE_DIM as usize * batch;
        job.write_vectors(outputs, region, no_tile.as_slice(), first + UNIT_POS as usize, batch);

        let first_row = select(first == 0, 0usize, job.rows.vectors.div(max(first, 1usize) - 1) + 1);
        let end_row = job.rows.vectors.div(first + CUBE_DIM as usize * batch - 1) + 1;
        job.write_edges(outputs, region, no_tile.as_slice(), first_row, end_row);
    }
}
