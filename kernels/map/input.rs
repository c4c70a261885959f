//! Fetching the elements of an input that one run of the output needs.

use cubecl::{prelude::*, std::FastDivmod};

use super::Spot;
use crate::kernels::{
    element::element,
    index::Walk,
    memory::{Access, Binding, banked, copy_words, narrow, set_lane, splat, word_of, words},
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
    /// It repeats one value along each row, and rows are long enough that a run meets two at most.
    #[cube(comptime)]
    pub two_values: bool,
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
    pub fn place(&self, word: usize) -> usize {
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
                if comptime!(self.two_values && count > 1) {
                    let first = self.buffer.read(index, size);
                    let second = self.buffer.read(self.find(spot, comptime!(count - 1)).0, size);
                    #[unroll]
                    for j in 0..count {
                        let mut element = Array::new(comptime!(words(1, size)));
                        #[unroll]
                        for i in 0..comptime!(words(1, size)) {
                            element[i] = select(j < *row - at[0usize], first[i], second[i]);
                        }
                        set_lane(run, j, &element, size);
                    }
                } else if count == 1 || at[0usize] + count <= *row {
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
    pub fn fetch(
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
