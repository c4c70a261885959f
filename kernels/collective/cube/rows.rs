//! Loading and storing part of a row in the *striped arrangement*: neighbouring units have neighbouring vectors.

use cubecl::prelude::*;

use crate::kernels::io::*;

/// A unit's share of a row: `items` vectors of `width` elements, `stride` columns apart from column `first`.
///
/// Vectors of more than one element need dense rows that are aligned to them.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Stripes {
    pub row: usize,
    pub first: usize,
    /// Where the cube's part ends. It is not empty.
    pub end: usize,
    #[cube(comptime)]
    pub items: usize,
    #[cube(comptime)]
    pub stride: usize,
    #[cube(comptime)]
    pub width: usize,
}

#[cube]
impl Stripes {
    /// Where vector `i` starts.
    pub fn column(&self, #[comptime] i: usize) -> usize {
        self.first + comptime!(i * self.stride)
    }

    /// Issues all the loads at once. Elements past the end hold anything.
    pub fn load(&self, rows: &RowReader) -> Sequence<Array<u32>> {
        let width = comptime!(self.width);
        let mut vectors = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..comptime!(self.items) {
            let column = min(self.column(i), (self.end - 1) / width * width);
            vectors.push(rows.reader.read_vector(rows.layout.of(self.row, column), 1usize, width));
        }
        vectors
    }

    /// Writes whole vectors, and scalars where one meets the end.
    pub fn store(&self, rows: &mut RowWriter, vectors: &Sequence<Array<u32>>) {
        let width = comptime!(self.width);
        #[unroll]
        for i in 0..comptime!(self.items) {
            let column = self.column(i);
            rows.writer.write_clipped(rows.layout.of(self.row, column), &vectors[i], (column, self.end), width);
        }
    }
}
