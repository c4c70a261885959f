//! The kernels that loop over any number of taps: [`Direct`] for every layout, and [`Shrink`] for a resized inner axis.

use cubecl::{prelude::*, std::FastDivmod};

use super::taps::Taps;
use crate::kernels::{
    element::{Bits, Format, Real, bits, compute_in, decode, encode, real},
    index::Walk,
    launch::{Kernel, KernelExpand},
    memory::{Access, Binding, Sink, banked, banked_len, lane},
};

/// The input, read `run` elements at a time.
#[derive(CubeType, CubeLaunch)]
pub struct Source {
    pub buffer: Binding,
    #[cube(comptime)]
    pub format: Format,
    #[cube(comptime)]
    pub run: usize,
    #[cube(comptime)]
    pub access: Access,
}

#[cube]
impl Source {
    pub fn words(&self, index: usize) -> Array<u32> {
        self.buffer.gather(
            index,
            1usize,
            comptime!(self.access),
            comptime!(self.run),
            comptime!(self.format.dtype.size()),
        )
    }

    /// The value of element `j` of a run.
    pub fn value(&self, run: &Array<u32>, #[comptime] j: usize) -> Real {
        let value = decode(run, j, comptime!(self.format));
        if comptime!(self.format.dtype.is_float()) {
            Real::reinterpret(value)
        } else {
            // Quicker than a conversion: near 1.5 * 2^23 an f32's bits count in ones.
            Real::reinterpret(value + bits(0x4b40_0000u64)) - real(12_582_912.0f64)
        }
    }

    fn values(&self, index: usize) -> Array<Real> {
        let run = self.words(index);
        let mut values = Array::new(comptime!(self.run));
        #[unroll]
        for j in 0..comptime!(self.run) {
            values[j] = self.value(&run, j);
        }
        values
    }
}

/// `sum + weight * value`. A weight of 0 adds nothing, even to an infinity or a NaN.
#[cube]
pub fn weigh(sum: Real, weight: Real, value: Real) -> Real {
    select(weight == real(0.0f64), sum, sum + weight * value)
}

/// The run of `count` results. Integers round to nearest even, then clamp.
#[cube]
pub fn round(values: &Array<Real>, #[comptime] count: usize, #[comptime] format: Format) -> Array<u32> {
    let mut results = Sequence::<Bits>::new();
    #[unroll]
    for j in 0..count {
        if comptime!(format.dtype.is_float()) {
            results.push(Bits::reinterpret(values[j]));
        } else {
            // Near 3072 an f32 counts in 1/4096ths, and near 196,608 in 1/64ths. Snapping to those keeps a tie a tie,
            // however the device rounded on the way to it. Near 2^23 it counts in ones, with the integer at the bottom
            // of its bits.
            let values_of_type = comptime!((1u32 << format.dtype.bits()) as f32);
            let zero = comptime!(if format.dtype.size() == 1 { 3072.0f32 } else { 196_608.0f32 });
            let least = comptime!(if format.dtype.is_signed() { zero - values_of_type / 2.0 } else { zero });
            let snapped = clamp(f32::cast_from(values[j]) + zero, least, comptime!(least + values_of_type - 1.0));
            // The 2 keeps an integer step before the store: driver 580 converts a float whose low byte alone is stored.
            results.push(Bits::cast_from(u32::reinterpret(snapped + 8_388_610.0) - 2));
        }
    }
    encode(&results, format)
}

/// A resized axis.
#[derive(CubeType, CubeLaunch)]
pub struct Resized {
    pub taps: Taps,
    /// The input's stride.
    pub stride: usize,
    /// Which coordinate of the walk runs along it.
    #[cube(comptime)]
    pub axis: usize,
    /// Taps that are loaded at once.
    #[cube(comptime)]
    pub unroll: usize,
}

/// Taps in one part of a span that is too long for one unit.
pub const PART: usize = 128;

/// Some axes of the output.
#[derive(CubeType, CubeLaunch)]
pub struct Grid {
    /// To the input's offset along the axes that are not resized, and to the output's.
    pub walk: Walk,
    pub count: usize,
    pub resized: Sequence<Resized>,
    /// The coordinate that numbers the parts of the only resized axis, if its spans are split.
    #[cube(comptime)]
    pub parts: Option<usize>,
}

#[cube]
impl Grid {
    /// The input's offset, for filters that pick one element.
    pub fn pick(&self, table: &[u32], at: &Sequence<usize>) -> usize {
        let mut offset = self.walk.offset(at, 0usize);
        #[unroll]
        for i in 0..self.resized.len() {
            let axis = &self.resized[i];
            offset += axis.taps.span(table, at[comptime!(axis.axis)]).0 * axis.stride;
        }
        offset
    }

    /// The weighted sum of the runs under all the taps, `offset` along the axes that are not the grid's.
    fn sum(&self, x: &Source, table: &[u32], at: &Sequence<usize>, offset: usize) -> Array<Real> {
        // Finding a span can take loops, whose turns must not multiply with those over the taps.
        let mut spans = Sequence::<(usize, usize)>::new();
        #[unroll]
        for i in 0..self.resized.len() {
            let axis = &self.resized[i];
            spans.push(axis.taps.span(table, at[comptime!(axis.axis)]));
        }
        sum(x, table, self, at, &spans, self.walk.offset(at, 0usize) + offset, self.resized.len().comptime())
    }
}

/// The weighted sum of runs from `offset`, over the `spans` of the grid's first `axes` resized axes.
#[cube]
fn sum(
    x: &Source,
    table: &[u32],
    grid: &Grid,
    at: &Sequence<usize>,
    spans: &Sequence<(usize, usize)>,
    offset: usize,
    #[comptime] axes: usize,
) -> Array<Real> {
    if axes == 0 {
        x.values(offset)
    } else {
        let axis = &grid.resized[comptime!(axes - 1)];
        let index = at[comptime!(axis.axis)];
        let (start, count) = spans[comptime!(axes - 1)];
        let mut first = 0usize;
        let mut end = count;
        if comptime!(grid.parts.is_some()) {
            first = at[comptime!(grid.parts.unwrap())] * PART;
            end = min(first + PART, count);
        }
        let unroll = comptime!(axis.unroll);
        let mut sums = Array::<Real>::new(comptime!(x.run));
        for base in range_stepped(first, end, unroll.runtime()) {
            #[unroll]
            for i in 0..unroll {
                let tap = min(base + i, end - 1);
                let weight = select(base + i < end, axis.taps.weight(table, index, start, tap), real(0.0f64));
                let values = sum(x, table, grid, at, spans, offset + (start + tap) * axis.stride, comptime!(axes - 1));
                #[unroll]
                for j in 0..comptime!(x.run) {
                    sums[j] = weigh(sums[j], weight, values[j]);
                }
            }
        }
        sums
    }
}

/// Each unit makes one run of the output. With no `output` format it copies the elements that it picks.
#[derive(CubeType, CubeLaunch)]
pub struct Direct {
    pub x: Source,
    pub out: Sink,
    pub table: Box<[u32]>,
    pub grid: Grid,
    #[cube(comptime)]
    pub output: Option<Format>,
}

#[cube]
impl Kernel for Direct {
    fn run(&mut self) {
        let (x, out, table, grid) = (&self.x, &mut self.out, &self.table, &self.grid);
        let output = comptime!(self.output);
        if ABSOLUTE_POS < grid.count {
            let run = comptime!(x.run);
            let at = grid.walk.coordinates(ABSOLUTE_POS);
            if comptime!(output.is_some()) {
                compute_in(comptime!(x.format.dtype));
                let sums = grid.sum(x, table, &at, 0usize);
                out.write_run(grid.walk.offset(&at, 1usize), &round(&sums, run, comptime!(output.unwrap())), run);
            } else {
                out.write_run(grid.walk.offset(&at, 1usize), &x.words(grid.pick(table, &at)), run);
            }
        }
    }
}

/// The innermost resized axis and the few channels inside it, which together are contiguous in the input.
#[derive(CubeType, CubeLaunch)]
pub struct Line {
    pub taps: Taps,
    pub results: usize,
    pub channels: FastDivmod<usize>,
    pub channel_count: usize,
    /// The output's strides.
    pub channel_stride: usize,
    pub result_stride: usize,
    /// Taps that are loaded at once.
    #[cube(comptime)]
    pub unroll: usize,
}

/// What one cube of [`Shrink`] makes: `columns` results of each of `rows` lines.
#[derive(CubeType, CubeLaunch)]
pub struct Patch {
    pub across: FastDivmod<usize>,
    pub rows: FastDivmod<usize>,
    pub row_count: usize,
    pub columns: usize,
    /// The most runs that the results of one line read, and their elements in the output.
    pub runs: usize,
    pub outputs: FastDivmod<usize>,
    pub output_count: usize,
    /// Runs of a line that neighbouring units take before the same runs of the next, and all lines' runs with padding.
    pub weave: FastDivmod<usize>,
    pub weave_len: usize,
    pub items: usize,
    /// Values in shared memory.
    #[cube(comptime)]
    pub capacity: usize,
    /// Lines that a unit resizes together.
    #[cube(comptime)]
    pub together: usize,
}

/// Resizes the grid's axes first, by whole runs into shared memory, and then the line from there.
#[derive(CubeType, CubeLaunch)]
pub struct Shrink {
    pub x: Source,
    pub out: Sink,
    pub table: Box<[u32]>,
    pub grid: Grid,
    pub line: Line,
    pub patch: Patch,
    #[cube(comptime)]
    pub output: Format,
}

#[cube]
impl Kernel for Shrink {
    fn run(&mut self) {
        let (x, out, table, grid) = (&self.x, &mut self.out, &self.table, &self.grid);
        let (line, patch) = (&self.line, &self.patch);
        let output = comptime!(self.output);
        let (down, across) = patch.across.div_mod(CUBE_POS);
        let (first_row, first_column) = (down * patch.row_count, across * patch.columns);
        if first_row >= grid.count {
            terminate!();
        }
        compute_in(comptime!(x.format.dtype));
        let run = comptime!(x.run);
        let mut lines = Shared::<[Real]>::new_slice(comptime!(banked_len(patch.capacity)));
        let rows = min(patch.row_count, grid.count - first_row);
        let columns = min(patch.columns, line.results - first_column);
        let (last_start, last_count) = line.taps.span(table, first_column + columns - 1);
        let first = line.taps.span(table, first_column).0 * line.channel_count / run * run;
        let end = (last_start + last_count) * line.channel_count;
        let pitch = banked(patch.runs * run);

        // The lines go on side by side, so an input that two of them weigh is still in the first-level cache for the second.
        for item in range_stepped(UNIT_POS as usize, patch.items, CUBE_DIM as usize) {
            let (piece, within) = patch.weave.div_mod(item);
            let (part, row) = patch.rows.div_mod(piece);
            let index = part * patch.weave_len + within;
            let element = first + index * run;
            if element < end && row < rows {
                let at = grid.walk.coordinates(first_row + row);
                let sums = grid.sum(x, table, &at, element);
                #[unroll]
                for j in 0..run {
                    lines[row * pitch + banked(index * run) + j] = sums[j];
                }
            }
        }
        sync_cube();

        let together = comptime!(patch.together);
        let groups = (rows + comptime!(together - 1)) / together;
        for item in range_stepped(UNIT_POS as usize, groups * patch.output_count, CUBE_DIM as usize) {
            let (group, index) = patch.outputs.div_mod(item);
            let (column, channel) = line.channels.div_mod(index);
            if column < columns {
                let result = first_column + column;
                let (start, count) = line.taps.span(table, result);
                let last_origin = patch.runs * run - 1 - (count - 1) * line.channel_count;
                let origin = min(start * line.channel_count + channel - first, last_origin);
                let mut totals = Array::<Real>::new(together);
                for base in range_stepped(0usize, count, comptime!(line.unroll).runtime()) {
                    #[unroll]
                    for i in 0..comptime!(line.unroll) {
                        let tap = min(base + i, count - 1);
                        let weight =
                            select(base + i < count, line.taps.weight(table, result, start, tap), real(0.0f64));
                        let place = banked(origin + tap * line.channel_count);
                        #[unroll]
                        for j in 0..together {
                            totals[j] =
                                weigh(totals[j], weight, lines[min(group * together + j, rows - 1) * pitch + place]);
                        }
                    }
                }
                let address = result * line.result_stride + channel * line.channel_stride;
                let rounded = round(&totals, together, output);
                #[unroll]
                for j in 0..together {
                    if group * together + j < rows {
                        let at = grid.walk.coordinates(first_row + group * together + j);
                        out.write(
                            grid.walk.offset(&at, 1usize) + address,
                            &lane(&rounded, j, comptime!(output.dtype.size())),
                        );
                    }
                }
            }
        }
    }
}
