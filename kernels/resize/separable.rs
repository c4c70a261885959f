//! The kernel for many taps along an inner axis, which is what shrinking has.

use cubecl::{prelude::*, std::FastDivmod};

use super::direct::{Grid, Source, weigh};
use super::epilogue::{Epilogue, OPERANDS};
use super::taps::Taps;
use crate::kernels::{expr::Value, io::*, launch::*, numeric::*};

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

/// What one cube of [`Separable`] makes: `columns` results of each of `rows` lines.
#[derive(CubeType, CubeLaunch)]
pub struct Patch {
    pub across: FastDivmod<usize>,
    pub rows: FastDivmod<usize>,
    pub row_count: usize,
    pub columns: usize,
    /// The most vectors that the results of one line read, and their elements in the output.
    pub vectors: usize,
    pub outputs: FastDivmod<usize>,
    pub output_count: usize,
    /// Vectors of a line that neighbouring units take before the same vectors of the next, and all lines' vectors with
    /// padding.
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

/// Resizes the grid's axes first, by whole vectors into shared memory, and then the line from there.
#[derive(CubeType, CubeLaunch)]
pub struct Separable {
    pub x: Source,
    pub out: Writer,
    pub table: Box<[u32]>,
    pub grid: Grid,
    pub line: Line,
    pub patch: Patch,
    pub epilogue: Epilogue,
}

#[cube]
impl Kernel for Separable {
    fn run(&mut self) {
        let (x, out, table, grid) = (&self.x, &mut self.out, &self.table, &self.grid);
        let (line, patch, epilogue) = (&self.line, &self.patch, &self.epilogue);
        let (down, across) = patch.across.div_mod(CUBE_POS);
        let (first_row, first_column) = (down * patch.row_count, across * patch.columns);
        if first_row >= grid.count {
            terminate!();
        }
        compute_in(comptime!(x.format.dtype));
        let width = comptime!(x.width);
        let mut lines = Shared::<[Real]>::new_slice(comptime!(banked_len(patch.capacity)));
        let rows = min(patch.row_count, grid.count - first_row);
        let columns = min(patch.columns, line.results - first_column);
        let (last_start, last_count) = line.taps.span(table, first_column + columns - 1);
        let first = line.taps.span(table, first_column).0 * line.channel_count / width * width;
        let end = (last_start + last_count) * line.channel_count;
        let pitch = banked(patch.vectors * width);

        // The lines go on side by side, so an input that two of them weigh is still in the first-level cache for the
        // second.
        for item in range_stepped(UNIT_POS as usize, patch.items, CUBE_DIM as usize) {
            let (piece, within) = patch.weave.div_mod(item);
            let (part, row) = patch.rows.div_mod(piece);
            let index = part * patch.weave_len + within;
            let element = first + index * width;
            if element < end && row < rows {
                let at = grid.offsets.coordinates(first_row + row);
                let sums = grid.sum(x, table, &at, element);
                #[unroll]
                for j in 0..width {
                    lines[row * pitch + banked(index * width) + j] = sums[j];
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
                let last_origin = patch.vectors * width - 1 - (count - 1) * line.channel_count;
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
                            let value = lines[min(group * together + j, rows - 1) * pitch + place];
                            totals[j] = weigh(totals[j], weight, value, comptime!(!x.format.dtype.is_float()));
                        }
                    }
                }
                let address = result * line.result_stride + channel * line.channel_stride;
                let mut addresses = Sequence::<usize>::new();
                let mut values = Sequence::<Value>::new();
                #[unroll]
                for j in 0..together {
                    let at = grid.offsets.coordinates(first_row + min(group * together + j, rows - 1));
                    addresses.push(grid.offsets.offset(&at, 1usize) + address);
                    #[unroll]
                    for which in 0..epilogue.operands.len() {
                        let operand = &epilogue.operands[which];
                        let first = grid.offsets.offset(&at, comptime!(OPERANDS + which));
                        epilogue.load(&mut values, which, first + result * operand.along + channel * operand.inner);
                    }
                }
                let results = epilogue.apply(&totals, &values, together);
                #[unroll]
                for j in 0..together {
                    if group * together + j < rows {
                        out.write(addresses[j], &extract(&results, j, comptime!(epilogue.format.dtype.size())));
                    }
                }
            }
        }
    }
}
