//! Fetching the elements of an input that one vector of the output needs.

use cubecl::prelude::*;

use super::Spot;
use super::gathered::Gathered;
use super::output::Output;
use super::staged::{Staged, Word};
use crate::kernels::io::*;

/// What a vector meets where it crosses the end of an operand's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Crossing {
    Anything,
    /// Each row repeats one value, and rows are long enough that a vector meets two at most.
    TwoValues,
    /// All rows are the same so few elements, such as a value for each of interleaved channels.
    Period(usize),
    /// Each row is so many copies of one value. A vector has whole rows, whose values are an aligned vector themselves.
    Copies(usize),
}

impl Crossing {
    /// The elements of a vector that each of the operand's makes.
    pub fn copies(self) -> usize {
        if let Self::Copies(copies) = self { copies } else { 1 }
    }

    /// The elements of a vector of `count` after which it repeats.
    fn period(self, count: usize) -> usize {
        if let Self::Period(period) = self { period.min(count) } else { count }
    }
}

/// A view that is indexed by position in the output's order.
#[derive(CubeType, CubeLaunch)]
pub struct Operand {
    pub reader: Reader,
    pub origin: usize,
    /// Which calculator gives its offsets from there. Operands that lie alike share one, and its divisions.
    #[cube(comptime)]
    pub calculator: usize,
    /// The innermost extent of those offsets, if a vector can cross its end.
    pub row: ComptimeOption<usize>,
    #[cube(comptime)]
    pub crossing: Crossing,
}

/// The number of an output.
#[derive(CubeType, CubeLaunch)]
pub struct Which {
    #[cube(comptime)]
    pub number: usize,
}

#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Input {
    /// One of the outputs, which is written in place.
    Output(Which),
    View(Operand),
    Staged(Staged),
    Gathered(Gathered),
}

#[cube]
impl Operand {
    /// `count` elements that lie within one row of the operand.
    pub fn read(&self, index: usize, step: usize, vector: &mut Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.reader.size);
        let loaded = self.reader.read_vector(self.origin + index, step, count);
        copy_words(&loaded, vector, comptime!(words(count, size)));
    }

    /// Whether the `count` elements from `position` do.
    pub fn holds(&self, offsets: &OffsetCalculator, position: usize, #[comptime] count: usize) -> bool {
        #[comptime]
        match &self.row {
            ComptimeOption::Some(row) => {
                let at = offsets.coordinates(position);
                at[0usize] + count <= *row
            }
            ComptimeOption::None => true.runtime(),
        }
    }

    pub fn fetch(
        &self,
        offsets: &OffsetCalculator,
        position: usize,
        vector: &mut Array<u32>,
        #[comptime] count: usize,
    ) {
        let size = comptime!(self.reader.size);
        let at = offsets.coordinates(position);
        let (index, step) = (offsets.offset(&at, 0usize), offsets.stride(0usize));
        #[comptime]
        match &self.row {
            ComptimeOption::None => self.read(index, step, vector, count),
            ComptimeOption::Some(row) => {
                if comptime!(matches!(self.crossing, Crossing::Period(_))) {
                    let period = comptime!(self.crossing.period(count));
                    let mut elements = Sequence::<Array<u32>>::new();
                    #[unroll]
                    for j in 0..count {
                        if comptime!(j < period) {
                            let column = at[0usize] + j;
                            elements.push(
                                self.reader.read(self.origin + select(column < *row, column, column - *row) * step),
                            );
                        }
                        insert(vector, j, &elements[comptime!(j % period)], size);
                    }
                } else if comptime!(self.crossing.copies() > 1 && count > 1) {
                    let copies = comptime!(self.crossing.copies());
                    let values = self.reader.read_vector(self.origin + index, 1usize, comptime!(count / copies));
                    #[unroll]
                    for j in 0..count {
                        insert(vector, j, &extract(&values, comptime!(j / copies), size), size);
                    }
                } else if comptime!(self.crossing == Crossing::TwoValues && count > 1) {
                    let first = self.reader.read(self.origin + index);
                    let second = self.reader.read(self.origin + offsets.locate(position + comptime!(count - 1)));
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
                    self.read(index, step, vector, count);
                } else {
                    #[unroll]
                    for j in 0..count {
                        let mut element = Array::new(comptime!(words(1, size)));
                        self.read(offsets.locate(position + j), step, &mut element, 1usize);
                        insert(vector, j, &element, size);
                    }
                }
            }
        }
    }
}

/// The operands of an expression.
#[derive(CubeType, CubeLaunch)]
pub struct Inputs {
    pub each: Sequence<Input>,
    pub calculators: Sequence<OffsetCalculator>,
}

#[cube]
impl Inputs {
    /// Puts the `count` elements of input `which` for `spot` in `vector`.
    pub fn fetch(
        &self,
        #[comptime] which: usize,
        spot: Spot,
        outputs: &Sequence<Output>,
        tile: &[Word],
        vector: &mut Array<u32>,
        #[comptime] count: usize,
    ) {
        #[comptime]
        match &self.each[which] {
            Input::Output(output) => outputs[comptime!(output.number)].fetch(spot, vector, count),
            Input::View(operand) => {
                operand.fetch(&self.calculators[comptime!(operand.calculator)], spot.position, vector, count)
            }
            Input::Staged(staged) => staged.fetch(spot, tile, vector, count),
            Input::Gathered(gathered) => gathered.fetch(&self.calculators, spot.position, vector, count),
        }
    }
}
