//! The kernel for a few taps an axis, which is what enlarging has.
//!
//! A unit keeps a few *items* of an output line, with their weights in registers, and slides down a strip of lines.
//! It filters each input line once, and holds the last few for all the output lines that mix them.

use cubecl::{prelude::*, std::FastDivmod};

use super::direct::{Grid, Source, weigh};
use super::epilogue::{Epilogue, OPERANDS};
use super::realigned_store::{RealignedStore, staging_words};
use super::{table::Table, taps::Taps};
use crate::kernels::expr::Value;
use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::{math::is_finite, *};

/// Where a unit's items lie in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// They are one aligned vector.
    Aligned,
    /// They are one vector, and the so many units of a cube trade elements to write aligned ones.
    Shifted(usize),
    /// They lie a line's units apart.
    Apart,
}

/// When a unit loads an input line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loading {
    /// As it enters the window.
    InTurn,
    /// While the one before is in use.
    Ahead,
    /// With all the others of an output line, which keeps none of the last one's.
    Together,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub items: usize,
    pub packing: Packing,
    /// Taps along the line, down the strip, and along the one resized axis outside it.
    pub taps: [usize; 3],
    /// The items' taps overlap so much that this many loads serve them all.
    pub shared: Option<usize>,
    /// The input's stride along the line's resized axis is 1.
    pub unit_stride: bool,
    pub loading: Loading,
    /// The filters pick elements, which are copied.
    pub picks: bool,
}

impl Config {
    /// Groups of loads in a line, and loads in each, if the input is read in vectors of `width`.
    pub fn loads(&self, width: usize) -> (usize, usize) {
        self.shared.map_or((self.items / width, self.taps[0]), |loads| (1, loads))
    }

    /// All the loads of an input line.
    pub fn line_loads(&self, width: usize) -> usize {
        self.taps[2] * self.loads(width).0 * self.loads(width).1
    }

    /// The words that those fill, for elements of `size` bytes.
    pub fn line_words(&self, width: usize, size: usize) -> usize {
        self.line_loads(width) * words(width, size)
    }
}

/// The axis that units slide along.
#[derive(CubeType, CubeLaunch)]
pub struct Strips {
    /// Absent if it is not resized.
    pub taps: ComptimeOption<Taps>,
    /// Lines of the input and of the output, and their strides.
    pub inputs: usize,
    pub results: usize,
    pub stride: usize,
    pub out_stride: usize,
    /// Lines in a strip.
    pub len: usize,
    pub count: FastDivmod<usize>,
    /// Units that share a line.
    pub units: FastDivmod<usize>,
    pub unit_count: usize,
    /// Where shared loads may start in a line, at most.
    pub last_start: usize,
}

#[cube]
impl Strips {
    fn start(&self, table: &[u32], line: usize) -> usize {
        #[comptime]
        match &self.taps {
            ComptimeOption::Some(taps) => taps.span(table, line).0,
            ComptimeOption::None => line,
        }
    }

    /// One output line, from the input lines in `window`.
    fn mix(
        &self,
        window: &Array<Real>,
        table: &[u32],
        line: usize,
        #[comptime] finite: bool,
        #[comptime] config: Config,
    ) -> Array<Real> {
        let mut sums = Array::<Real>::new(config.items);
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            #[unroll]
            for j in 0..config.items {
                let value = window[tap * config.items + j];
                #[comptime]
                match &self.taps {
                    ComptimeOption::Some(taps) => {
                        let weight = taps.weight(table, line, 0usize, tap);
                        sums[j] = weigh(sums[j], weight, value, finite);
                    }
                    ComptimeOption::None => sums[j] = value,
                }
            }
        }
        sums
    }
}

/// The stride of a grid's first resized axis, or 0 if it has none.
#[cube]
fn stride_of(grid: &Grid) -> usize {
    if grid.resized.len().comptime() > 0 {
        let axis = &grid.resized[0usize];
        axis.stride
    } else {
        0usize.runtime()
    }
}

/// Appends the weights of `count` loads along a grid's one resized axis, for a result whose taps start at load `first`.
#[cube]
fn push_weights(
    weights: &mut Sequence<Real>,
    grid: &Grid,
    table: &[u32],
    at: &Sequence<usize>,
    first: usize,
    #[comptime] taps: usize,
    #[comptime] count: usize,
) {
    #[unroll]
    for load in 0..count {
        let mut weight = real(1.0f64);
        if grid.resized.len().comptime() > 0 {
            let axis = &grid.resized[0usize];
            weight = real(0.0f64);
            #[unroll]
            for tap in 0..comptime!(taps.min(load + 1)) {
                let own = axis.taps.weight(table, at[comptime!(axis.axis)], 0usize, tap);
                weight = select(first == comptime!(load - tap), own, weight);
            }
        }
        weights.push(weight);
    }
}

/// What a unit keeps for its whole strip.
#[derive(CubeType)]
struct Items {
    /// Where each group of loads starts, and the strides between its loads and between outer slices.
    offsets: Sequence<usize>,
    stride: usize,
    slice_stride: usize,
    /// For each vector of items, a weight for each load of its group; and one for each outer slice.
    weights: Sequence<Real>,
    slice_weights: Sequence<Real>,
    addresses: Sequence<usize>,
    wanted: Sequence<bool>,
    /// For each vector of items, the offset of each operand of the epilogue.
    operands: Sequence<usize>,
}

#[cube]
impl Items {
    fn new(
        x: &Source,
        table: &[u32],
        grids: (&Grid, &Grid),
        strips: &Strips,
        unit: usize,
        slice: usize,
        #[comptime] config: Config,
    ) -> Items {
        let (line, outer) = grids;
        let filters = comptime!(!config.picks);
        let at = outer.offsets.coordinates(slice);
        let (origin, out_origin) = (outer.pick(table, &at), outer.offsets.offset(&at, 1usize));
        let mut items = Items {
            offsets: Sequence::<usize>::new(),
            stride: if config.unit_stride { 1usize.runtime() } else { stride_of(line) },
            slice_stride: stride_of(outer),
            weights: Sequence::<Real>::new(),
            slice_weights: Sequence::<Real>::new(),
            addresses: Sequence::<usize>::new(),
            wanted: Sequence::<bool>::new(),
            operands: Sequence::<usize>::new(),
        };
        if filters {
            let taps = comptime!(config.taps[2]);
            push_weights(&mut items.slice_weights, outer, table, &at, 0usize, taps, taps);
        }
        let mut shared_start = 0usize;
        #[unroll]
        for j in 0..config.items / comptime!(x.width) {
            let index = match config.packing {
                Packing::Aligned => unit * config.items + j,
                Packing::Shifted(_) => min(unit * config.items + j, line.count - 1),
                Packing::Apart => min(unit + j * strips.unit_count, line.count - 1),
            };
            let place = line.offsets.coordinates(index);
            let mut first = 0usize;
            if comptime!(config.shared.is_some()) {
                let axis = &line.resized[0usize];
                let start = axis.taps.span(table, place[0usize]).0;
                if j == 0 {
                    shared_start = min(start, strips.last_start);
                    items.offsets.push(origin + line.offsets.offset(&place, 0usize) + shared_start * items.stride);
                }
                first = start - shared_start;
            } else {
                items.offsets.push(origin + line.pick(table, &place));
            }
            if filters {
                let loads = comptime!(config.loads(x.width).1);
                push_weights(&mut items.weights, line, table, &place, first, comptime!(config.taps[0]), loads);
            }
            items.addresses.push(out_origin + line.offsets.offset(&place, 1usize));
            items.wanted.push(unit + j * strips.unit_count < line.count);
            #[unroll]
            for which in OPERANDS..comptime!(line.offsets.outputs) {
                items.operands.push(outer.offsets.offset(&at, which) + line.offsets.offset(&place, which));
            }
        }
        items
    }

    /// Puts in `loaded` what the items read of the input line at `offset`: by slice, then by group, then by load.
    fn load(&self, x: &Source, offset: usize, loaded: &mut Array<u32>, #[comptime] config: Config) {
        let groups = comptime!(config.loads(x.width).0);
        let loads = comptime!(config.loads(x.width).1);
        let len = comptime!(words(x.width, x.format.dtype.size()));
        #[unroll]
        for group in 0..comptime!(config.taps[2] * config.loads(x.width).0) {
            let origin = unwrapping(offset + self.offsets[group % groups] + group / groups * self.slice_stride);
            #[unroll]
            for load in 0..loads {
                let vector = x.words(origin + load * self.stride);
                #[unroll]
                for i in 0..len {
                    loaded[(group * loads + load) * len + i] = vector[i];
                }
            }
        }
    }

    /// Fills the last line of `window` from the `values` of the loads. `finite` says that all of them are.
    fn filter(
        &self,
        values: &Sequence<Real>,
        window: &mut Array<Real>,
        #[comptime] width: usize,
        #[comptime] finite: bool,
        #[comptime] config: Config,
    ) {
        let loads = comptime!(config.loads(width).1);
        #[unroll]
        for j in 0..config.items {
            let mut total = real(0.0f64);
            #[unroll]
            for slice in 0..comptime!(config.taps[2]) {
                let group = comptime!(slice * config.loads(width).0 + j / width % config.loads(width).0);
                let mut sum = real(0.0f64);
                #[unroll]
                for load in 0..loads {
                    let weight = self.weights[j / width * loads + load];
                    let value = values[comptime!((group * loads + load) * width + j % width)];
                    sum = weigh(sum, weight, value, finite);
                }
                let weight = self.slice_weights[slice];
                total = if comptime!(config.taps[2] == 1) { weight * sum } else { weigh(total, weight, sum, finite) };
            }
            window[comptime!((config.taps[1] - 1) * config.items + j)] = total;
        }
    }

    /// Moves `window` on by the line in `loaded`.
    fn advance(&self, x: &Source, loaded: &Array<u32>, window: &mut Array<Real>, #[comptime] config: Config) {
        #[unroll]
        for i in 0..comptime!((config.taps[1] - 1) * config.items) {
            window[i] = window[i + config.items];
        }
        let len = comptime!(words(x.width, x.format.dtype.size()));
        let mut values = Sequence::<Real>::new();
        let mut check = real(0.0f64);
        #[unroll]
        for load in 0..comptime!(config.line_loads(x.width)) {
            #[unroll]
            for j in 0..comptime!(x.width) {
                let value = x.value(loaded, comptime!(load * len * 4 / x.format.dtype.size() + j));
                check += value;
                values.push(value);
            }
        }
        if comptime!(!x.format.dtype.is_float()) || is_finite(Bits::reinterpret(check), comptime!(x.format.dtype)) {
            self.filter(&values, window, comptime!(x.width), true, config);
        } else {
            self.filter(&values, window, comptime!(x.width), false, config);
        }
    }

    /// Fills `window` with the input lines from `start`. All their loads go out before any is used.
    fn refill(&self, x: &Source, strips: &Strips, start: usize, window: &mut Array<Real>, #[comptime] config: Config) {
        let mut lines = Sequence::<Array<u32>>::new();
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            let mut loaded = Array::<u32>::new(comptime!(config.line_words(x.width, x.format.dtype.size())));
            self.load(x, (start + tap) * strips.stride, &mut loaded, config);
            lines.push(loaded);
        }
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            self.advance(x, &lines[tap], window, config);
        }
    }

    /// The values of the epilogue's operands in output line `row`. Those that lines share come from `shared`, unless
    /// that is empty.
    fn operand_values(
        &self,
        epilogue: &Epilogue,
        shared: &Sequence<Value>,
        row: usize,
        #[comptime] width: usize,
        #[comptime] items: usize,
    ) -> Sequence<Value> {
        let (each, known) = (epilogue.operands.len().comptime(), shared.len().comptime());
        let mut values = Sequence::<Value>::new();
        #[unroll]
        for i in 0..comptime!(items * each) {
            let (j, which) = (comptime!(i / each), comptime!(i % each));
            let operand = &epilogue.operands[which];
            if comptime!(known > 0 && !operand.varies[1]) {
                values.push(shared[i].copied());
            } else if comptime!(j > 0 && !operand.varies[0]) {
                let value = values[which].copied();
                values.push(value);
            } else {
                let first = self.operands[comptime!(j / width * each + which)] + row * operand.along;
                epilogue.load(&mut values, which, first + comptime!(j % width) * operand.inner);
            }
        }
        values
    }

    fn write(&self, out: &mut Writer, offset: usize, line: &Array<u32>, #[comptime] config: Config) {
        if comptime!(config.packing == Packing::Aligned) {
            out.write_vector(offset + self.addresses[0usize], line, config.items);
        } else {
            #[unroll]
            for j in 0..config.items {
                if self.wanted[j] {
                    let element = extract(line, j, comptime!(out.size));
                    out.write(offset + self.addresses[j], &element);
                }
            }
        }
    }
}

/// Packs the elements that the items have picked.
#[cube]
fn pack(x: &Source, loaded: &Array<u32>, line: &mut Array<u32>, #[comptime] config: Config) {
    let size = comptime!(x.format.dtype.size());
    if comptime!(x.width > 1 || size >= 4) {
        copy_words(loaded, line, comptime!(words(config.items, size)));
    } else {
        #[unroll]
        for j in 0..config.items {
            insert(line, j, &extract(loaded, j, 4usize), size);
        }
    }
}

/// `line` holds the axes inside the strips', and `outer` those outside. Spans are padded.
#[derive(CubeType, CubeLaunch)]
pub struct SlidingWindow {
    pub x: Source,
    pub out: Writer,
    pub table: Table,
    pub line: Grid,
    pub strips: Strips,
    pub outer: Grid,
    pub epilogue: Epilogue,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for SlidingWindow {
    fn run(&mut self) {
        let (x, out) = (&self.x, &mut self.out);
        let (line, strips, outer) = (&self.line, &self.strips, &self.outer);
        let config = comptime!(self.config);
        let filters = comptime!(!config.picks);
        compute_in(comptime!(if filters { x.format.dtype } else { DType::U32 }));
        let own = self.table.own();
        let table = self.table.words(own.as_slice());
        let (rest, unit) = strips.units.div_mod(ABSOLUTE_POS);
        let (slice, strip) = strips.count.div_mod(rest);
        // Units that trade elements all take the same turns, even past the end of their strips.
        let realigning = comptime!(if let Packing::Shifted(units) = config.packing { units } else { 0 });
        if realigning == 0 && slice >= outer.count {
            terminate!();
        }
        let size = comptime!(x.format.dtype.size());
        let items = Items::new(x, table, (line, outer), strips, unit, min(slice, outer.count - 1), config);

        let depth = comptime!(config.taps[1]);
        let mut loaded = Array::<u32>::new(comptime!(config.line_words(x.width, size)));
        let mut window = Array::<Real>::new(comptime!(depth * config.items));
        let len = comptime!(words(config.items, out.size));
        let mut result = Array::<u32>::new(len);
        let mut staging = Shared::<[u32]>::new_slice(comptime!(staging_words(realigning, len)));
        let first = strip * strips.len;
        let end = min(first + strips.len, strips.results);
        let shared =
            items.operand_values(&self.epilogue, &Sequence::<Value>::new(), first, comptime!(x.width), config.items);
        // The input line after the last one in the window.
        let mut next = strips.start(table, first);
        let ahead = comptime!(config.loading == Loading::Ahead);
        if ahead {
            items.load(x, next * strips.stride, &mut loaded, config);
        }
        for turn in 0..if realigning == 0 { end - first } else { strips.len } {
            let row = if realigning == 0 { first + turn } else { min(first + turn, end - 1) };
            let start = strips.start(table, row);
            if comptime!(config.loading == Loading::Together) {
                items.refill(x, strips, start, &mut window, config);
            } else {
                if !ahead {
                    next = max(next, start);
                }
                while next < start + depth {
                    if !ahead {
                        items.load(x, next * strips.stride, &mut loaded, config);
                    }
                    if filters {
                        items.advance(x, &loaded, &mut window, config);
                    } else {
                        pack(x, &loaded, &mut result, config);
                    }
                    next += 1;
                    if ahead {
                        items.load(x, min(next, strips.inputs - 1) * strips.stride, &mut loaded, config);
                    }
                }
            }
            if filters {
                let mixed = strips.mix(&window, table, row, comptime!(!x.format.dtype.is_float()), config);
                let values = items.operand_values(&self.epilogue, &shared, row, comptime!(x.width), config.items);
                copy_words(&self.epilogue.apply(&mixed, &values, config.items), &mut result, len);
            }
            if realigning == 0 {
                items.write(out, row * strips.out_stride, &result, config);
            } else {
                let store = RealignedStore {
                    address: row * strips.out_stride + items.addresses[0usize],
                    column: unit * config.items,
                    len: select(first + turn < end && slice < outer.count, line.count, 0usize),
                    count: config.items,
                    units: realigning,
                };
                store.write(out, &result, staging.as_mut_slice(), turn);
            }
        }
    }
}
