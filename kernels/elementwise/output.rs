//! Writing the results for one vector of the first output.

use cubecl::prelude::*;

use super::Spot;
use crate::kernels::io::*;

#[derive(CubeType, CubeLaunch)]
pub struct Output {
    pub writer: Writer,
    /// From a position to its address. The first output needs none, since its rows are the ones that are walked.
    pub offsets: ComptimeOption<OffsetCalculator>,
    /// Where the first output has an aligned vector, so has this one.
    #[cube(comptime)]
    pub whole_vectors: bool,
}

#[cube]
impl Output {
    /// The address of the element `j` after `spot`.
    fn address(&self, spot: Spot, #[comptime] j: usize) -> usize {
        #[comptime]
        match &self.offsets {
            ComptimeOption::Some(offsets) => offsets.locate(spot.position + j),
            ComptimeOption::None => spot.address + j,
        }
    }

    /// Puts in `vector` the `count` elements from `spot`, by the binding that they will be written through.
    pub fn fetch(&self, spot: Spot, vector: &mut Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.writer.size);
        if comptime!(self.whole_vectors && count > 1) {
            let loaded = self.writer.read_vector(self.address(spot, 0usize), count);
            copy_words(&loaded, vector, comptime!(words(count, size)));
        } else {
            #[unroll]
            for j in 0..count {
                insert(vector, j, &self.writer.scalars.read(self.address(spot, j), size), size);
            }
        }
    }

    fn write(&mut self, spot: Spot, vector: &Array<u32>, #[comptime] count: usize) {
        if comptime!(self.whole_vectors && count > 1) {
            let address = self.address(spot, 0usize);
            self.writer.write_vector(address, vector, count);
        } else {
            #[unroll]
            for j in 0..count {
                let address = self.address(spot, j);
                self.writer.write(address, &extract(vector, j, comptime!(self.writer.size)));
            }
        }
    }
}

/// Writes a vector of `count` results to each output.
#[cube]
pub fn write_all(outputs: &mut Sequence<Output>, spot: Spot, results: &Sequence<Array<u32>>, #[comptime] count: usize) {
    #[unroll]
    for which in 0..results.len() {
        let output = &mut outputs[which];
        output.write(spot, &results[which], count);
    }
}
