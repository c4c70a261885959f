//! An input whose position along one axis comes from a tensor of indices.

use cubecl::prelude::*;

use super::input::Operand;
use crate::kernels::{io::*, numeric::*};

#[derive(CubeType, CubeLaunch)]
pub struct Gathered {
    /// With the indexed axis left out.
    pub x: Operand,
    pub indices: Operand,
    /// Of that axis.
    pub extent: u32,
    pub stride: usize,
    /// The words of the element that stands for one out of range.
    pub missing: Sequence<u32>,
    #[cube(comptime)]
    pub index_type: DType,
    /// Each row of the output has one index, and so is a row of `x`.
    #[cube(comptime)]
    pub by_rows: bool,
}

#[cube]
impl Gathered {
    /// Puts in `vector` the `count` elements from `offset`, along the row that an `index` names.
    fn read(&self, index: &Array<u32>, offset: usize, step: usize, vector: &mut Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.x.reader.size);
        let named = position(index, self.extent, comptime!(self.index_type), true);
        if named < self.extent {
            self.x.read(offset + named as usize * self.stride, step, vector, count);
        } else {
            splat(vector, &element(self.missing[0usize], self.missing[1usize], size), count, size);
        }
    }

    fn fetch_singly(
        &self,
        calculators: &Sequence<OffsetCalculator>,
        at: usize,
        vector: &mut Array<u32>,
        #[comptime] count: usize,
    ) {
        let (size, index_size) = (comptime!(self.x.reader.size), comptime!(self.index_type.size()));
        let offsets = &calculators[comptime!(self.x.calculator)];
        let mut indices = Array::new(comptime!(words(count, index_size)));
        self.indices.fetch(&calculators[comptime!(self.indices.calculator)], at, &mut indices, count);
        #[unroll]
        for j in 0..count {
            let offset = #[comptime]
            match &self.x.row {
                ComptimeOption::Some(_row) => offsets.locate(at + j),
                ComptimeOption::None => offsets.locate(at) + j * offsets.stride(0usize),
            };
            let mut value = Array::new(comptime!(words(1, size)));
            self.read(&extract(&indices, j, index_size), offset, 0usize, &mut value, 1usize);
            insert(vector, j, &value, size);
        }
    }

    /// Puts in `vector` the `count` elements from position `at` of the output.
    pub fn fetch(
        &self,
        calculators: &Sequence<OffsetCalculator>,
        at: usize,
        vector: &mut Array<u32>,
        #[comptime] count: usize,
    ) {
        let (x, indices) =
            (&calculators[comptime!(self.x.calculator)], &calculators[comptime!(self.indices.calculator)]);
        if comptime!(!self.by_rows || count == 1) {
            self.fetch_singly(calculators, at, vector, count);
        } else if self.x.holds(x, at, count) && self.indices.holds(indices, at, count) {
            let index = self.indices.reader.read(self.indices.origin + indices.locate(at));
            self.read(&index, x.locate(at), x.stride(0usize), vector, count);
        } else {
            self.fetch_singly(calculators, at, vector, count);
        }
    }
}
