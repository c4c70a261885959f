//! The element-wise kernels, behind `binary` and every layout operation.
//!
//! They walk the output by its contiguous rows. A row is written as aligned runs, and what is left at its two ends
//! as single elements. [`Stream`] reads its inputs where they lie. [`tile::Tiled`] first stages those that lie in another
//! order in shared memory, and [`square::Transposed`] turns the simplest of those in registers.

pub mod input;
pub mod square;
pub mod staged;
pub mod tile;

use cubecl::{prelude::*, std::FastDivmod};

use self::{
    input::Input,
    staged::{Word, stage_in},
};
use super::{
    expr::{Function, apply},
    io::{binding::words, offsets::Walk, vector::to_multiple, writer::Sink},
    launch::{Kernel, KernelExpand},
    numeric::element::compute_in,
};

/// The output's rows, or those of one tile.
#[derive(CubeType, CubeLaunch)]
pub struct Rows {
    /// To a row's address and position; in a tile, also to its place in shared memory and its two cut coordinates.
    pub walk: Walk,
    pub count: usize,
    pub len: usize,
    /// Slots for runs in each row: at least 1.
    pub runs: FastDivmod<usize>,
    /// Slots for single elements in each row, if any row has them.
    pub singles: ComptimeOption<FastDivmod<usize>>,
    pub singles_per_row: usize,
    pub slots: usize,
    /// Elements in a run.
    #[cube(comptime)]
    pub run: usize,
    /// Every row starts on a run's boundary.
    #[cube(comptime)]
    pub aligned: bool,
    /// Tiles overlap along the rows, and each row passes to the next tile at a multiple of this many elements.
    #[cube(comptime)]
    pub seams: Option<usize>,
}

/// Where a cube's rows start, and how much of them lies inside the tensor.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Block {
    origin: Spot,
    len: usize,
    /// With seams: whether a tile comes before along the rows, and where the next one starts.
    follows: bool,
    seam: usize,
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
    /// Its first column, and the elements from there to the first run.
    first: usize,
    head: usize,
    runs: usize,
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
    fn row(&self, index: usize, block: Block) -> Row {
        let at = self.walk.coordinates(index);
        let address = block.origin.address + self.walk.offset(&at, 0usize);
        let position = block.origin.position + self.walk.offset(&at, 1usize);
        let mut shared = block.origin.shared;
        let mut len = select(index < self.count, block.len, 0usize);
        if comptime!(self.walk.offsets > 2) {
            shared += self.walk.offset(&at, 2usize);
            let cuts = self.walk.offset(&at, 3usize);
            len = select(cuts & 0xffff < block.left.0 && cuts >> 16 < block.left.1, len, 0usize);
        }
        let run = comptime!(self.run);
        let mut first = 0usize;
        if comptime!(self.seams.is_some()) {
            let grain = comptime!(self.seams.unwrap());
            len = min(len, block.seam + to_multiple(address + block.seam, grain));
            first = min(select(block.follows, to_multiple(address, grain), 0usize), len);
        }
        let head = if comptime!(self.aligned) {
            0usize.runtime()
        } else {
            min(to_multiple(address + first, run), len - first)
        };
        Row {
            start: Spot { address, position, shared, column: 0usize },
            len,
            first,
            head,
            runs: (len - first - head) / run,
        }
    }
}

/// The inputs, and what is computed from them.
#[derive(CubeType, CubeLaunch)]
pub struct Job {
    pub a: Input,
    pub b: Input,
    pub rows: Rows,
    #[cube(comptime)]
    pub function: Function,
}

/// A run whose inputs are on their way.
#[derive(CubeType)]
struct Pending {
    wanted: bool,
    address: usize,
    a: Array<u32>,
    b: Array<u32>,
}

#[cube]
impl Job {
    /// Writes `batch` runs for this unit, a cube's width apart from slot `first`. All loads go out before any is used.
    pub(super) fn write_runs(
        &self,
        out: &mut Sink,
        block: Block,
        tile: &[Word],
        first: usize,
        #[comptime] batch: usize,
    ) {
        let count = comptime!(self.rows.run);
        let size = comptime!(self.function.input.dtype.size());
        let mut pending = Sequence::<Pending>::new();
        #[unroll]
        for i in 0..batch {
            let slot = first + i * CUBE_DIM as usize;
            let (index, run) = if comptime!(self.rows.walk.rank == 0) {
                (0usize.runtime(), slot)
            } else {
                self.rows.runs.div_mod(slot)
            };
            let row = self.rows.row(index, block);
            let spot = row.at(row.first + row.head + run * count);
            let wanted = run < row.runs;
            let mut a = Array::new(comptime!(words(count, size)));
            let mut b = Array::new(comptime!(words(count, size)));
            if wanted {
                let output = if count == 1 { &out.singles } else { &out.runs };
                self.a.fetch(spot, output, tile, &mut a, count, size);
                self.b.fetch(spot, output, tile, &mut b, count, size);
            }
            pending.push(Pending { wanted, address: spot.address, a, b });
        }
        #[unroll]
        for i in 0..batch {
            let run = &pending[i];
            if run.wanted {
                out.write_run(run.address, &apply(&run.a, &run.b, count, comptime!(self.function)), count);
            }
        }
    }

    /// Writes the ends of rows `first..end`. The whole cube calls it.
    pub(super) fn write_singles(&self, out: &mut Sink, block: Block, tile: &[Word], first: usize, end: usize) {
        #[comptime]
        if let ComptimeOption::Some(singles) = &self.rows.singles {
            let size = comptime!(self.function.input.dtype.size());
            for slot in range_stepped(UNIT_POS as usize, (end - first) * self.rows.singles_per_row, CUBE_DIM as usize) {
                let (index, single) = singles.div_mod(slot);
                let row = self.rows.row(first + index, block);
                let column =
                    row.first + select(single < row.head, single, single + row.runs * comptime!(self.rows.run));
                if column < row.len {
                    let spot = row.at(column);
                    let mut a = Array::new(comptime!(words(1, size)));
                    let mut b = Array::new(comptime!(words(1, size)));
                    self.a.fetch(spot, &out.singles, tile, &mut a, 1usize, size);
                    self.b.fetch(spot, &out.singles, tile, &mut b, 1usize, size);
                    out.write(spot.address, &apply(&a, &b, 1usize, comptime!(self.function)));
                }
            }
        }
    }
}

/// Each unit writes `batch` runs. A cube also writes the ends of the rows whose first slot it holds.
#[derive(CubeType, CubeLaunch)]
pub struct Stream {
    pub job: Job,
    pub out: Sink,
    #[cube(comptime)]
    pub batch: usize,
}

#[cube]
impl Kernel for Stream {
    fn run(&mut self) {
        let (job, out) = (&self.job, &mut self.out);
        let batch = comptime!(self.batch);
        compute_in(comptime!(job.function.input.dtype));
        stage_in(4usize);
        let no_tile = Array::<Word>::new(1usize);
        let origin = Spot { address: 0usize, position: 0usize, shared: 0usize, column: 0usize };
        let block = Block {
            origin,
            len: job.rows.len,
            follows: false,
            seam: 0usize,
            left: (0usize.runtime(), 0usize.runtime()),
        };
        let first = CUBE_POS * CUBE_DIM as usize * batch;
        job.write_runs(out, block, no_tile.as_slice(), first + UNIT_POS as usize, batch);

        let first_row = select(first == 0, 0usize, job.rows.runs.div(max(first, 1usize) - 1) + 1);
        let end_row = job.rows.runs.div(first + CUBE_DIM as usize * batch - 1) + 1;
        job.write_singles(out, block, no_tile.as_slice(), first_row, end_row);
    }
}
