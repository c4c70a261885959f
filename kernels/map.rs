//! The two element-wise kernels, behind `binary` and every layout operation.
//!
//! Both walk the output by its contiguous rows. A row is written as aligned runs, and what is left at its two ends
//! as single elements. [`stream`] reads its inputs where they lie. [`tiled`] first stages those that lie in another
//! order in shared memory.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    binary::{Function, apply},
    element::{compute_in, element},
    index::Walk,
    memory::{Access, Binding, QUAD, Quad, Sink, banked, banked_len, copy_words, narrow, set_lane, splat, word_of, words},
};

/// A view that is indexed by position in the output's order.
#[derive(CubeType, CubeLaunch)]
pub struct Operand {
    pub buffer: Binding,
    pub walk: Walk,
    /// The innermost extent of `walk`, if a run can cross its end.
    pub row: ComptimeOption<usize>,
    #[cube(comptime)]
    pub access: Access,
    /// It is read from this copy of the tile, and `walk` leads from a column of the tile's row to shared memory.
    #[cube(comptime)]
    pub staged: Option<usize>,
}

#[derive(CubeType, CubeLaunch)]
pub enum Input {
    Absent,
    /// The two words of a host scalar.
    Scalar(u32, u32),
    /// The output itself.
    Output,
    View(Operand),
}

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
}

/// Where a cube's rows start, and how much of them lies inside the tensor.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Block {
    origin: Spot,
    len: usize,
    /// What is left of the two cut axes.
    left: (usize, usize),
}

/// An element of the output.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Spot {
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
    /// Elements before the first run.
    head: usize,
    runs: usize,
}

#[cube]
impl Row {
    fn at(&self, column: usize) -> Spot {
        Spot { address: self.start.address + column, position: self.start.position + column, shared: self.start.shared, column }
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
        let head = if comptime!(self.aligned) { 0usize.runtime() } else { min((run - address % run) % run, len) };
        Row { start: Spot { address, position, shared, column: 0usize }, len, head, runs: (len - head) / run }
    }
}

#[cube]
impl Operand {
    /// Where the operand holds the element `ahead` places after `spot`, and its innermost coordinate.
    fn find(&self, spot: Spot, ahead: usize) -> (usize, Sequence<usize>) {
        let staged = comptime!(self.staged.is_some());
        let at = self.walk.coordinates(if staged { spot.column + ahead } else { spot.position + ahead });
        let offset = self.walk.offset(&at, 0usize);
        (if staged { spot.shared + offset } else { offset }, at)
    }

    fn read(&self, index: usize, tile: &[u32], #[comptime] size: usize) -> Array<u32> {
        let len = comptime!(words(1, size));
        let mut element = Array::new(len);
        if comptime!(self.staged.is_some()) {
            let copy = comptime!(self.staged.unwrap());
            #[unroll]
            for i in 0..len {
                let word = tile[copy + banked(word_of(index, size)) + i];
                element[i] = if size < 4 { narrow(word, index, size) } else { word };
            }
        } else {
            copy_words(&self.buffer.read(index, size), &mut element, len);
        }
        element
    }

    /// A run that lies within one row of the operand.
    fn read_run(&self, index: usize, tile: &[u32], run: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        let step = self.walk.step(0usize);
        if comptime!(self.staged.is_some()) {
            #[unroll]
            for j in 0..count {
                set_lane(run, j, &self.read(index + j * step, tile, size), size);
            }
        } else {
            let loaded = self.buffer.gather(index, step, comptime!(self.access), count, size);
            copy_words(&loaded, run, comptime!(words(count, size)));
        }
    }

    fn fetch(&self, spot: Spot, tile: &[u32], run: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        let (index, at) = self.find(spot, 0usize);
        if count == 1 {
            copy_words(&self.read(index, tile, size), run, comptime!(words(1, size)));
        } else {
            #[comptime]
            match &self.row {
                ComptimeOption::None => self.read_run(index, tile, run, count, size),
                ComptimeOption::Some(row) => {
                    if at[0usize] + count <= *row {
                        self.read_run(index, tile, run, count, size);
                    } else {
                        #[unroll]
                        for j in 0..count {
                            set_lane(run, j, &self.read(self.find(spot, j).0, tile, size), size);
                        }
                    }
                }
            }
        }
    }
}

#[cube]
impl Input {
    /// Puts the `count` elements for `spot` in `run`. `output` is the binding that they will be written through.
    fn fetch(&self, spot: Spot, output: &Binding, tile: &[u32], run: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        match self {
            Input::Absent => {}
            Input::Scalar(low, high) => splat(run, &element(*low, *high, size), count, size),
            Input::Output => copy_words(&output.read_run(spot.address, count, size, true), run, comptime!(words(count, size))),
            Input::View(operand) => operand.fetch(spot, tile, run, count, size),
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
    fn write_runs(&self, out: &mut Sink, block: Block, tile: &[u32], first: usize, #[comptime] batch: usize) {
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
            let spot = row.at(row.head + run * count);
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
    fn write_singles(&self, out: &mut Sink, block: Block, tile: &[u32], first: usize, end: usize) {
        #[comptime]
        if let ComptimeOption::Some(singles) = &self.rows.singles {
            let size = comptime!(self.function.input.dtype.size());
            for slot in range_stepped(UNIT_POS as usize, (end - first) * self.rows.singles_per_row, CUBE_DIM as usize) {
                let (index, single) = singles.div_mod(slot);
                let row = self.rows.row(first + index, block);
                let column = select(single < row.head, single, single + row.runs * comptime!(self.rows.run));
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
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn stream(job: &Job, out: &mut Sink, #[comptime] batch: usize) {
    compute_in(comptime!(job.function.input.dtype));
    let no_tile = Array::<u32>::new(1usize);
    let origin = Spot { address: 0usize, position: 0usize, shared: 0usize, column: 0usize };
    let block = Block { origin, len: job.rows.len, left: (0usize.runtime(), 0usize.runtime()) };
    let first = CUBE_POS * CUBE_DIM as usize * batch;
    job.write_runs(out, block, no_tile.as_slice(), first + UNIT_POS as usize, batch);

    let first_row = select(first == 0, 0usize, job.rows.runs.div(max(first, 1usize) - 1) + 1);
    let end_row = job.rows.runs.div(first + CUBE_DIM as usize * batch - 1) + 1;
    job.write_singles(out, block, no_tile.as_slice(), first_row, end_row);
}

/// An axis that tiles do not cover whole.
#[derive(CubeType, CubeLaunch)]
pub struct Cut {
    pub extent: usize,
    pub tile: usize,
    /// Its stride within an output row, or 0 if it lies across the rows.
    pub in_row: usize,
}

/// How the tensor is cut into tiles, and how one is loaded.
#[derive(CubeType, CubeLaunch)]
pub struct Tiling {
    /// To a tile's origin in `a` and in `b`, its address and position, and its start along the two cut axes.
    pub grid: Walk,
    pub tiles: usize,
    pub first_cut: Cut,
    pub second_cut: Cut,
    /// From a quad of the tile to its offset in a staged input and in shared memory. These agree modulo a quad.
    pub loads: Walk,
    pub quads: usize,
    /// Quads that each unit loads of a staged input. Shared memory holds as many.
    #[cube(comptime)]
    pub depth: usize,
    #[cube(comptime)]
    pub units: usize,
    #[cube(comptime)]
    pub copies: usize,
}

/// Words between the copies of a tile in shared memory.
pub const fn tile_words(depth: usize, units: usize) -> usize {
    banked_len(4 * depth * units)
}

#[cube]
impl Tiling {
    /// Copies the aligned quads that cover a staged input's tile. Those past the tensor's edge hold anything.
    fn stage(&self, input: &Input, origin: usize, tile: &mut [u32], #[comptime] size: usize) {
        #[comptime]
        if let Input::View(operand) = input {
            if comptime!(operand.staged.is_some()) {
                let per_quad = comptime!(QUAD / size);
                let mut places = Sequence::<usize>::new();
                let mut quads = Sequence::<Quad>::new();
                #[unroll]
                for i in 0..comptime!(self.depth) {
                    let at = self.loads.coordinates(min(UNIT_POS as usize + i * CUBE_DIM as usize, self.quads - 1));
                    quads.push(operand.buffer.quad_clamped((origin + self.loads.offset(&at, 0usize)) / per_quad));
                    places.push((origin % per_quad + self.loads.offset(&at, 1usize)) / per_quad);
                }
                #[unroll]
                for i in 0..comptime!(self.depth) {
                    if UNIT_POS as usize + i * (CUBE_DIM as usize) < self.quads {
                        let first = comptime!(operand.staged.unwrap()) + banked(4 * places[i]);
                        #[unroll]
                        for j in 0..4usize {
                            tile[first + j] = quads[i].extract(j);
                        }
                    }
                }
            }
        }
    }
}

/// Each cube loads one tile in the inputs' order and writes it in the output's. `lead` is an input that is staged.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn tiled(job: &Job, out: &mut Sink, tiling: &Tiling, #[comptime] lead: usize) {
    if CUBE_POS >= tiling.tiles {
        terminate!();
    }
    compute_in(comptime!(job.function.input.dtype));
    let size = comptime!(job.function.input.dtype.size());
    let mut tile = Shared::<[u32]>::new_slice(comptime!(tiling.copies * tile_words(tiling.depth, tiling.units)));
    let at = tiling.grid.coordinates(CUBE_POS);
    tiling.stage(&job.a, tiling.grid.offset(&at, 0usize), tile.as_mut_slice(), size);
    tiling.stage(&job.b, tiling.grid.offset(&at, 1usize), tile.as_mut_slice(), size);
    sync_cube();

    let (p, q) = (&tiling.first_cut, &tiling.second_cut);
    let left = (min(p.extent - tiling.grid.offset(&at, 4usize), p.tile), min(q.extent - tiling.grid.offset(&at, 5usize), q.tile));
    let origin = Spot {
        address: tiling.grid.offset(&at, 2usize),
        position: tiling.grid.offset(&at, 3usize),
        shared: tiling.grid.offset(&at, lead) % comptime!(QUAD / size),
        column: 0usize,
    };
    let block = Block { origin, len: job.rows.len - (p.tile - left.0) * p.in_row - (q.tile - left.1) * q.in_row, left };
    for slot in range_stepped(UNIT_POS as usize, job.rows.slots, 2 * CUBE_DIM as usize) {
        job.write_runs(out, block, tile.as_slice(), slot, 2usize);
    }
    job.write_singles(out, block, tile.as_slice(), 0usize, job.rows.count);
}
