//! The kernel for every layout and any number of taps, and the parts that the others share with it.

use cubecl::prelude::*;

use super::epilogue::{Epilogue, OPERANDS};
use super::{table::Table, taps::Taps};
use crate::kernels::expr::Value;
use crate::kernels::{io::*, launch::*, numeric::*};

/// The input, read `width` elements at a time.
#[derive(CubeType, CubeLaunch)]
pub struct Source {
    pub reader: Reader,
    #[cube(comptime)]
    pub format: Format,
    #[cube(comptime)]
    pub width: usize,
}

#[cube]
impl Source {
    pub fn words(&self, index: usize) -> Array<u32> {
        self.reader.read_vector(index, 1usize, comptime!(self.width))
    }

    /// The value of element `j` of a vector.
    pub fn value(&self, vector: &Array<u32>, #[comptime] j: usize) -> Real {
        let value = decode(vector, j, comptime!(self.format));
        if comptime!(self.format.dtype.is_float()) {
            Real::reinterpret(value)
        } else {
            // Quicker than a conversion: near 1.5 * 2^23 an f32's bits count in ones.
            Real::reinterpret(value + bits(0x4b40_0000u64)) - real(12_582_912.0f64)
        }
    }

    fn values(&self, index: usize) -> Array<Real> {
        let vector = self.words(index);
        let mut values = Array::new(comptime!(self.width));
        #[unroll]
        for j in 0..comptime!(self.width) {
            values[j] = self.value(&vector, j);
        }
        values
    }
}

/// `sum + weight * value`. A weight of 0 adds nothing, even to a value that is not `finite`.
#[cube]
pub fn weigh(sum: Real, weight: Real, value: Real, #[comptime] finite: bool) -> Real {
    if finite { sum + weight * value } else { select(weight == real(0.0f64), sum, sum + weight * value) }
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
    /// To the input's offset along the axes that are not resized, to the output's, and to each operand's.
    pub offsets: OffsetCalculator,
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
        let mut offset = self.offsets.offset(at, 0usize);
        #[unroll]
        for i in 0..self.resized.len() {
            let axis = &self.resized[i];
            offset += axis.taps.span(table, at[comptime!(axis.axis)]).0 * axis.stride;
        }
        offset
    }

    /// The weighted sum of the vectors under all the taps, `offset` along the axes that are not the grid's.
    pub fn sum(&self, x: &Source, table: &[u32], at: &Sequence<usize>, offset: usize) -> Array<Real> {
        // Finding a span can take loops, whose turns must not multiply with those over the taps.
        let mut spans = Sequence::<(usize, usize)>::new();
        #[unroll]
        for i in 0..self.resized.len() {
            let axis = &self.resized[i];
            spans.push(axis.taps.span(table, at[comptime!(axis.axis)]));
        }
        sum(x, table, self, at, &spans, self.offsets.offset(at, 0usize) + offset, self.resized.len().comptime())
    }
}

/// The weighted sum of vectors from `offset`, over the `spans` of the grid's first `axes` resized axes.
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
        let mut sums = Array::<Real>::new(comptime!(x.width));
        for base in range_stepped(first, end, unroll.runtime()) {
            #[unroll]
            for i in 0..unroll {
                let tap = min(base + i, end - 1);
                let weight = select(base + i < end, axis.taps.weight(table, index, start, tap), real(0.0f64));
                let values = sum(x, table, grid, at, spans, offset + (start + tap) * axis.stride, comptime!(axes - 1));
                #[unroll]
                for j in 0..comptime!(x.width) {
                    sums[j] = weigh(sums[j], weight, values[j], comptime!(!x.format.dtype.is_float()));
                }
            }
        }
        sums
    }
}

/// Each unit makes one vector of the output. With no `epilogue` it copies the elements that it picks.
#[derive(CubeType, CubeLaunch)]
pub struct Direct {
    pub x: Source,
    pub out: Writer,
    pub table: Table,
    pub grid: Grid,
    pub epilogue: ComptimeOption<Epilogue>,
}

#[cube]
impl Kernel for Direct {
    fn run(&mut self) {
        let (x, out, grid, own) = (&self.x, &mut self.out, &self.grid, self.table.own());
        let table = self.table.words(own.as_slice());
        if ABSOLUTE_POS < grid.count {
            let width = comptime!(x.width);
            let at = grid.offsets.coordinates(ABSOLUTE_POS);
            let address = grid.offsets.offset(&at, 1usize);
            #[comptime]
            match &self.epilogue {
                ComptimeOption::Some(epilogue) => {
                    compute_in(comptime!(x.format.dtype));
                    let mut values = Sequence::<Value>::new();
                    #[unroll]
                    for j in 0..width {
                        #[unroll]
                        for which in 0..epilogue.operands.len() {
                            let first = grid.offsets.offset(&at, comptime!(OPERANDS + which));
                            let operand = &epilogue.operands[which];
                            epilogue.load(&mut values, which, first + j * operand.inner);
                        }
                    }
                    let sums = grid.sum(x, table, &at, 0usize);
                    out.write_vector(address, &epilogue.apply(&sums, &values, width), width);
                }
                ComptimeOption::None => out.write_vector(address, &x.words(grid.pick(table, &at)), width),
            }
        }
    }
}
