//! Fetching the elements of an input that one vector of the output needs.

use cubecl::prelude::*;

use super::Spot;
use super::staged::{Staged, Word};
use crate::kernels::{io::*, numeric::*};

/// A view that is indexed by position in the output's order.
#[derive(CubeType, CubeLaunch)]
pub struct Operand {
    pub reader: Reader,
    pub offsets: OffsetCalculator,
    /// The innermost extent of `offsets`, if a vector can cross its end.
    pub row: ComptimeOption<usize>,
    /// It repeats one value along each row, and rows are long enough that a vector meets two at most.
    #[cube(comptime)]
    pub two_values: bool,
}

#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Input {
    Absent,
    /// The two words of a host scalar.
    Scalar(u32, u32),
    /// The bits of a host scalar in `f32`, beside inputs of a half type.
    Single(u32),
    /// The output itself.
    Output,
    View(Operand),
    Staged(Staged),
}

#[cube]
impl Operand {
    /// `count` elements that lie within one row of the operand.
    fn read(&self, index: usize, vector: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        let loaded = self.reader.read_vector(index, self.offsets.stride(0usize), count);
        copy_words(&loaded, vector, comptime!(words(count, size)));
    }

    fn fetch(&self, position: usize, vector: &mut Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
        let at = self.offsets.coordinates(position);
        let index = self.offsets.offset(&at, 0usize);
        #[comptime]
        match &self.row {
            ComptimeOption::None => self.read(index, vector, count, size),
            ComptimeOption::Some(row) => {
                if comptime!(self.two_values && count > 1) {
                    let first = self.reader.read(index);
                    let second = self.reader.read(self.offsets.locate(position + comptime!(count - 1)));
                    #[unroll]
                    for j in 0..count {
                        let mut element = Array::new(comptime!(words(1, size)));
                        #[unroll]
                        for i in 0..comptime!(words(1, size)) {
                            element[i] = select(j < *row - at[0usize], first[i], second[i]);
                        }
                        insert(vector, j, &element, size);
                    }
                } else if count == 1 || at[0usize] + count <= *row {
                    self.read(index, vector, count, size);
                } else {
                    #[unroll]
                    for j in 0..count {
                        let mut element = Array::new(comptime!(words(1, size)));
                        self.read(self.offsets.locate(position + j), &mut element, 1usize, size);
                        insert(vector, j, &element, size);
                    }
                }
            }
        }
    }
}

#[cube]
impl Input {
    /// Puts the `count` elements for `spot` in `vector`. `output` is the binding that they will be written through.
    pub fn fetch(
        &self,
        spot: Spot,
        output: &Binding,
        tile: &[Word],
        vector: &mut Array<u32>,
        #[comptime] count: usize,
        #[comptime] size: usize,
    ) {
        match self {
            Input::Absent => {}
            Input::Scalar(low, high) => splat(vector, &element(*low, *high, size), count, size),
            Input::Single(bits) => vector[0] = *bits,
            Input::Output => {
                copy_words(&output.read_vector(spot.address, count, size, true), vector, comptime!(words(count, size)))
            }
            Input::View(operand) => operand.fetch(spot.position, vector, count, size),
            Input::Staged(staged) => staged.fetch(spot, tile, vector, count, size),
        }
    }
}
