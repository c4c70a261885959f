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
    memory::{Access, Binding, QUAD, Quad, Sink, banked, copy_words, narrow, set_lane, splat, word_of, words},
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
    /// If it is read from shared memory, `walk` leads there from a column of the tile's row.
    pub staged: ComptimeOption<Staged>,
}

/// An input's copy of the tile in shared memory, which has gaps so that neighbouring runs meet different banks.
#[derive(CubeType, CubeLaunch)]
pub struct Staged {
    /// A gap follows every so many words, and none lies within a run. Without it the gaps are those of [`banked`].
    pub block: ComptimeOption<FastDivmod<usize>>,
    /// From one `period` of a run to the next.
    pub leap: usize,
    /// A run's elements are a step apart in groups of this many.
    #[cube(comptime)]
    pub period: usize,
    /// With a `block`: the step is whole words.
    #[cube(comptime)]
    pub word_steps: bool,
    /// Its first word.
    #[cube(comptime)]
    pub base: usize,
}

#[cube]
impl Staged {
    fn place(&self, word: usize) -> usize {
        #[comptime]
        match &self.block {
            ComptimeOption::Some(block) => comptime!(self.base) + word + block.div(word),
            ComptimeOption::None => comptime!(self.base) + banked(word),
        }
    }

    /// Puts in `run` the `count` elements from `index`.
    fn read(
        &self,
        tile: &[u32],
        index: usize,
        step: usize,
        run: &mut Array<u32>,
        #[comptime] count: usize,
        #[comptime] size: usize,
    ) {
        let period = comptime!(self.period);
        let gaps = self.place(word_of(index, size)) - word_of(index, size);
        #[unroll]
        for j in 0..count {
            let start = index + j / period * self.leap;
            let at = start + j % period * step;
            let word = if comptime!(self.word_steps) {
                word_of(start, size) + j % period * word_of(step, size)
            } else {
                word_of(at, size)
            };
            let place = if self.block.is_some() { word + gaps } else { self.place(word) };
            let mut element = Array::new(comptime!(words(1, size)));
            #[unroll]
            for i in 0..comptime!(words(1, size)) {
                element[i] = if size < 4 {
                    narrow(tile[place], if comptime!(self.word_steps) { start } else { at }, size)
                } else {
                    tile[place + i]
                };
            }
            set_lane(run, j, &element, size);
        }
    }
}

#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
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
    /// Tiles overlap along the rows, and each row passes to the next tile at a multiple of this many elements.
    #[cube(comptime)]
    pub seams: Option<usize>,
}

/// Where a cube's rows start, and how much of them lies inside the tensor.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Block {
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

/// The distance from `address` up to a multiple of `grain`, a power of two.
#[cube]
fn to_multiple(address: usize, #[comptime] grain: usize) -> usize {
    (0 - address) % grain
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

#[cube]
impl Operand {
    /// Where the operand holds the element `ahead` places after `spot`, and its coordinates.
    fn find(&self, spot: Spot, ahead: usize) -> (usize, Sequence<usize>) {
        let staged = self.staged.is_some().comptime();
        let at = self.walk.coordinates(if staged { spot.column + ahead } else { spot.position + ahead });
        let offset = self.walk.offset(&at, 0usize);
        (if staged { spot.shared + offset } else { offset }, at)
    }

    /// `count` elements that lie within one row of the operand.
    fn read(
        &self,
        index: usize,
        tile: &[u32],
        run: &mut Array<u32>,
        #[comptime] count: usize,
        #[comptime] size: usize,
    ) {
        let step = self.walk.step(0usize);
        #[comptime]
        match &self.staged {
            ComptimeOption::Some(staged) => staged.read(tile, index, step, run, count, size),
            ComptimeOption::None => {
                let loaded = self.buffer.gather(index, step, comptime!(self.access), count, size);
                copy_words(&loaded, run, comptime!(words(count, size)));
            }
        }
    }

    fn fetch(&self, spot: Spot, tile: &[u32], run: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        let (index, at) = self.find(spot, 0usize);
        #[comptime]
        match &self.row {
            ComptimeOption::None => self.read(index, tile, run, count, size),
            ComptimeOption::Some(row) => {
                if count == 1 || at[0usize] + count <= *row {
                    self.read(index, tile, run, count, size);
                } else {
                    #[unroll]
                    for j in 0..count {
                        let mut element = Array::new(comptime!(words(1, size)));
                        self.read(self.find(spot, j).0, tile, &mut element, 1usize, size);
                        set_lane(run, j, &element, size);
                    }
                }
            }
        }
    }
}

#[cube]
impl Input {
    /// Puts the `count` elements for `spot` in `run`. `output` is the binding that they will be written through.
    fn fetch(
        &self,
        spot: Spot,
        output: &Binding,
        tile: &[u32],
        run: &mut Array<u32>,
        #[comptime] count: usize,
        #[comptime] size: usize,
    ) {
        match self {
            Input::Absent => {}
            Input::Scalar(low, high) => splat(run, &element(*low, *high, size), count, size),
            Input::Output => {
                copy_words(&output.read_run(spot.address, count, size, true), run, comptime!(words(count, size)))
            }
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
    fn write_singles(&self, out: &mut Sink, block: Block, tile: &[u32], first: usize, end: usize) {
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
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn stream(job: &Job, out: &mut Sink, #[comptime] batch: usize) {
    compute_in(comptime!(job.function.input.dtype));
    let no_tile = Array::<u32>::new(1usize);
    let origin = Spot { address: 0usize, position: 0usize, shared: 0usize, column: 0usize };
    let block =
        Block { origin, len: job.rows.len, follows: false, seam: 0usize, left: (0usize.runtime(), 0usize.runtime()) };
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
    /// With seams, which are along the first cut: a row's elements from one tile to the next.
    pub seam: usize,
    /// Quads that each unit loads of a staged input. Shared memory holds as many.
    #[cube(comptime)]
    pub depth: usize,
    #[cube(comptime)]
    pub units: usize,
    #[cube(comptime)]
    pub copies: usize,
}

/// The fewest words between two gaps.
pub const LEAST_BLOCK: usize = 12;

/// Words between the copies of a tile in shared memory.
pub const fn tile_words(depth: usize, units: usize) -> usize {
    4 * depth * units * (LEAST_BLOCK + 1) / LEAST_BLOCK
}

#[cube]
impl Tiling {
    /// The offsets of this unit's quad number `i` in a staged input and in shared memory, from a tile's origin.
    fn quad(&self, #[comptime] i: usize) -> (usize, usize) {
        let at = self.loads.coordinates(min(UNIT_POS as usize + i * comptime!(self.units), self.quads - 1));
        (self.loads.offset(&at, 0usize), self.loads.offset(&at, 1usize))
    }

    /// Loads the aligned quads that cover a staged input's tile. Those past the tensor's edge hold anything.
    fn load(&self, input: &Input, origin: usize, quads: &mut Array<Quad>, #[comptime] size: usize) {
        #[comptime]
        if let Input::View(operand) = input {
            if operand.staged.is_some() {
                #[unroll]
                for i in 0..comptime!(self.depth) {
                    quads[i] = operand.buffer.quad((origin + self.quad(i).0) / comptime!(QUAD / size), true);
                }
            }
        }
    }

    /// Puts them in shared memory.
    fn stage(&self, input: &Input, origin: usize, quads: &Array<Quad>, tile: &mut [u32], #[comptime] size: usize) {
        #[comptime]
        if let Input::View(operand) = input {
            #[comptime]
            if let ComptimeOption::Some(staged) = &operand.staged {
                let per_quad = comptime!(QUAD / size);
                #[unroll]
                for i in 0..comptime!(self.depth) {
                    if UNIT_POS as usize + i * comptime!(self.units) < self.quads {
                        let first = staged.place((origin % per_quad + self.quad(i).1) / per_quad * 4);
                        #[unroll]
                        for j in 0..4usize {
                            tile[first + j] = quads[i].extract(j);
                        }
                    }
                }
            }
        }
    }

    /// Writes the tile at `at` from shared memory. The whole cube calls it, after a barrier.
    fn write(&self, job: &Job, out: &mut Sink, at: &Sequence<usize>, tile: &[u32], #[comptime] lead: usize) {
        let (p, q) = (&self.first_cut, &self.second_cut);
        let start = self.grid.offset(at, 4usize);
        let left = (min(p.extent - start, p.tile), min(q.extent - self.grid.offset(at, 5usize), q.tile));
        let origin = Spot {
            address: self.grid.offset(at, 2usize),
            position: self.grid.offset(at, 3usize),
            shared: self.grid.offset(at, lead) % comptime!(QUAD / job.function.input.dtype.size()),
            column: 0usize,
        };
        let len = job.rows.len - (p.tile - left.0) * p.in_row - (q.tile - left.1) * q.in_row;
        let block = Block { origin, len, follows: start > 0, seam: self.seam, left };
        for slot in range_stepped(UNIT_POS as usize, job.rows.slots, 2 * CUBE_DIM as usize) {
            job.write_runs(out, block, tile, slot, 2usize);
        }
        if comptime!(job.rows.seams.is_none()) || start == 0 || start + p.tile >= p.extent {
            job.write_singles(out, block, tile, 0usize, job.rows.count);
        }
    }
}

/// A cube loads a tile in the inputs' order and writes it in the output's. `lead` is an input that is staged.
///
/// If it takes several tiles in `turns`, it loads each while it writes the one before.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn tiled(job: &Job, out: &mut Sink, tiling: &Tiling, #[comptime] lead: usize, #[comptime] turns: usize) {
    let first = CUBE_POS * turns;
    if first >= tiling.tiles {
        terminate!();
    }
    compute_in(comptime!(job.function.input.dtype));
    let size = comptime!(job.function.input.dtype.size());
    let mut tile = Shared::<[u32]>::new_slice(comptime!(tiling.copies * tile_words(tiling.depth, tiling.units)));
    let mut a = Array::<Quad>::new(comptime!(tiling.depth));
    let mut b = Array::<Quad>::new(comptime!(tiling.depth));
    let at = tiling.grid.coordinates(first);
    tiling.load(&job.a, tiling.grid.offset(&at, 0usize), &mut a, size);
    tiling.load(&job.b, tiling.grid.offset(&at, 1usize), &mut b, size);
    let count = if turns == 1 { 1usize.runtime() } else { min(tiling.tiles - first, turns) };
    for turn in 0..count {
        let at = tiling.grid.coordinates(first + turn);
        tiling.stage(&job.a, tiling.grid.offset(&at, 0usize), &a, tile.as_mut_slice(), size);
        tiling.stage(&job.b, tiling.grid.offset(&at, 1usize), &b, tile.as_mut_slice(), size);
        sync_cube();
        if turn + 1 < count {
            let next = tiling.grid.coordinates(first + turn + 1);
            tiling.load(&job.a, tiling.grid.offset(&next, 0usize), &mut a, size);
            tiling.load(&job.b, tiling.grid.offset(&next, 1usize), &mut b, size);
        }
        tiling.write(job, out, &at, tile.as_slice(), lead);
        if turns > 1 {
            sync_cube();
        }
    }
}
