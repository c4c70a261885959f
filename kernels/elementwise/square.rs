//! The kernel that transposes in registers, for devices that are short of shared memory.

use cubecl::prelude::*;

use super::Spot;
use super::input::Input;
use super::staged::{Word, stage_in};
use crate::kernels::expr::{Function, apply};
use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::*;

/// Units along each side of a cube.
pub const SIDE: usize = 16;

/// The two axes that trade places. A *column* runs along the output's rows, and a *row* along the input's.
#[derive(CubeType, CubeLaunch)]
pub struct Squares {
    /// To a cube's origin in the input, its address and position in the output, and its first column and row.
    pub grid: OffsetCalculator,
    pub cubes: usize,
    pub columns: usize,
    pub rows: usize,
    /// From column to column in the input, and from row to row in the output's addresses and positions.
    pub column_stride: usize,
    pub row_stride: usize,
    pub row_positions: usize,
}

/// Each unit loads a square of `x`, a `Vec128` on each side, and writes it transposed. `x` is operand number `lead`.
#[derive(CubeType, CubeLaunch)]
pub struct Transposed {
    pub x: Reader,
    pub other: Input,
    pub out: Writer,
    pub squares: Squares,
    #[cube(comptime)]
    pub function: Function,
    #[cube(comptime)]
    pub lead: usize,
}

#[cube]
impl Kernel for Transposed {
    fn run(&mut self) {
        let (x, other, out, squares) = (&self.x, &self.other, &mut self.out, &self.squares);
        let function = comptime!(self.function);
        let lead = comptime!(self.lead);
        compute_in(function.input.dtype);
        stage_in(4usize);
        let size = function.input.dtype.size();
        let count = comptime!(VEC128_BYTES / size);
        // Every 32 neighbours take 4 squares along the output's rows by 8 along the input's: whole sectors of both.
        let unit = UNIT_POS as usize;
        let (column, row) = ((unit % 4 + unit / (4 * SIDE) * 4) * count, unit / 4 % SIDE * count);
        let at = squares.grid.coordinates(CUBE_POS);
        let (first_column, first_row) = (squares.grid.offset(&at, 3usize), squares.grid.offset(&at, 4usize));
        if CUBE_POS >= squares.cubes || first_column + column >= squares.columns || first_row + row >= squares.rows {
            terminate!();
        }

        let no_tile = Array::<Word>::new(1usize);
        let origin = squares.grid.offset(&at, 0usize) + row;
        let address = squares.grid.offset(&at, 1usize) + column;
        let position = squares.grid.offset(&at, 2usize) + column;
        let mut columns = Sequence::<Array<u32>>::new();
        let mut others = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..count {
            columns.push(x.read_vector(origin + (column + i) * squares.column_stride, 1usize, count));
            let spot = Spot {
                address: address + (row + i) * squares.row_stride,
                position: position + (row + i) * squares.row_positions,
                shared: 0usize,
                column: 0usize,
            };
            let mut vector = Array::new(4usize);
            other.fetch(spot, &out.vectors, no_tile.as_slice(), &mut vector, count, size);
            others.push(vector);
        }
        #[unroll]
        for i in 0..count {
            let mut vector = Array::new(4usize);
            #[unroll]
            for j in 0..count {
                insert(&mut vector, j, &extract(&columns[j], i, size), size);
            }
            let results = if lead == 0 {
                apply(&vector, &others[i], count, function)
            } else {
                apply(&others[i], &vector, count, function)
            };
            out.write_vector(address + (row + i) * squares.row_stride, &results, count);
        }
    }
}
