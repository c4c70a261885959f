//! A unit's items of a line: where they read and write, and their weights along the line.

use cubecl::prelude::*;

use super::{Config, Packing, Strips};
use crate::kernels::expr::Value;
use crate::kernels::io::*;
use crate::kernels::numeric::{math::is_finite, *};
use crate::kernels::resize::{Epilogue, Grid, OPERANDS, Source, weigh};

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
pub struct Items {
    /// Where each group of loads starts, and the strides between its loads and between outer slices.
    offsets: Sequence<usize>,
    stride: usize,
    slice_stride: usize,
    /// For each vector of items, a weight for each load of its group; and one for each outer slice.
    weights: Sequence<Real>,
    slice_weights: Sequence<Real>,
    pub addresses: Sequence<usize>,
    wanted: Sequence<bool>,
    /// For each vector of items, the offset of each operand of the epilogue.
    operands: Sequence<usize>,
}

#[cube]
impl Items {
    pub fn new(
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
    pub fn load(&self, x: &Source, offset: usize, loaded: &mut Array<u32>, #[comptime] config: Config) {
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
    pub fn advance(&self, x: &Source, loaded: &Array<u32>, window: &mut Array<Real>, #[comptime] config: Config) {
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

    /// The values of the epilogue's operands in output line `row`. Those that lines share come from `shared`, unless
    /// that is empty.
    pub fn operand_values(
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

    pub fn write(&self, out: &mut Writer, offset: usize, line: &Array<u32>, #[comptime] config: Config) {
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
