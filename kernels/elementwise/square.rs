//! The kernel that transposes in registers, for small work and for devices that are short of shared memory.

use cubecl::prelude::*;

use super::Spot;
use super::input::Inputs;
use super::output::{Output, write_all};
use super::staged::{Word, stage_in};
use crate::kernels::expr::Expression;
use crate::kernels::io::*;
use crate::kernels::launch::*;

/// A cube has `side` by `side` units, each of which writes a `Vec128` of each of `height` rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub side: usize,
    pub height: usize,
}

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

#[cube]
impl Squares {
    /// The element so many `rows` after the one with this address and position.
    fn spot(&self, address: usize, position: usize, rows: usize) -> Spot {
        let (address, position) = (address + rows * self.row_stride, position + rows * self.row_positions);
        Spot { address, position, shared: 0usize, column: 0usize }
    }
}

/// Each unit loads its part of a [`Block`] of `x`, and writes it transposed. `x` is operand number `lead`.
#[derive(CubeType, CubeLaunch)]
pub struct Transposed {
    pub x: Reader,
    /// The other operands, in their order.
    pub others: Inputs,
    pub expression: Expression,
    pub outputs: Sequence<Output>,
    pub squares: Squares,
    #[cube(comptime)]
    pub lead: usize,
    #[cube(comptime)]
    pub block: Block,
}

#[cube]
impl Kernel for Transposed {
    fn run(&mut self) {
        let (x, others, outputs, squares) = (&self.x, &self.others, &mut self.outputs, &self.squares);
        let (lead, program) = (comptime!(self.lead), comptime!(self.expression.program));
        stage_in(4usize);
        let size = comptime!(x.size);
        let (count, side, height) =
            (comptime!(VEC128_BYTES / size), comptime!(self.block.side), comptime!(self.block.height));
        // Every 32 neighbours take 4 squares along the output's rows by 8 along the input's: whole sectors of both.
        let unit = UNIT_POS as usize;
        let (column, row) = ((unit % 4 + unit / (4 * side) * 4) * count, unit / 4 % side * height);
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
        let mut rows = Sequence::<Sequence<Array<u32>>>::new();
        #[unroll]
        for i in 0..count {
            columns.push(x.read_vector(origin + (column + i) * squares.column_stride, 1usize, height));
        }
        #[unroll]
        for i in 0..height {
            let spot = squares.spot(address, position, row + i);
            let mut vectors = Sequence::<Array<u32>>::new();
            #[unroll]
            for which in 0..comptime!(program.operands.len()) {
                let own = comptime!(program.operands[which].dtype.size());
                let mut vector = Array::new(comptime!(words(count, own)));
                if comptime!(which != lead) {
                    let other = comptime!(which - usize::from(which > lead));
                    others.fetch(other, spot, &*outputs, no_tile.as_slice(), &mut vector, count);
                }
                vectors.push(vector);
            }
            rows.push(vectors);
        }
        #[unroll]
        for i in 0..height {
            let vectors = &mut rows[i];
            #[unroll]
            for j in 0..count {
                insert(&mut vectors[lead], j, &extract(&columns[j], i, size), size);
            }
            write_all(outputs, squares.spot(address, position, row + i), &self.expression.map(&*vectors, count), count);
        }
    }
}
