//! Walking merged axes.

use cubecl::{prelude::*, std::FastDivmod};

/// Turns a flat index over some axes into offsets: one for each set of strides.
#[derive(CubeType, CubeLaunch)]
pub struct OffsetCalculator {
    /// Innermost first, and without the outermost, which needs no division.
    pub extents: Sequence<FastDivmod<usize>>,
    /// For each offset: its origin, then a stride for each axis.
    pub terms: Sequence<usize>,
    #[cube(comptime)]
    pub rank: usize,
    #[cube(comptime)]
    pub outputs: usize,
}

#[cube]
impl OffsetCalculator {
    /// The coordinates of `index`, innermost first.
    pub fn coordinates(&self, index: usize) -> Sequence<usize> {
        let rank = comptime!(self.rank);
        let mut coordinates = Sequence::<usize>::new();
        let mut rests = Sequence::<usize>::new();
        rests.push(index);
        #[unroll]
        for axis in 0..rank {
            if comptime!(axis + 1 < rank) {
                let (rest, coordinate) = self.extents[axis].div_mod(rests[axis]);
                rests.push(rest);
                coordinates.push(coordinate);
            } else {
                coordinates.push(rests[axis]);
            }
        }
        coordinates
    }

    /// Offset number `which` of some coordinates.
    pub fn offset(&self, coordinates: &Sequence<usize>, #[comptime] which: usize) -> usize {
        let first = comptime!(which * (self.rank + 1));
        let mut offset = self.terms[first];
        #[unroll]
        for axis in 0..comptime!(self.rank) {
            offset += coordinates[axis] * self.terms[comptime!(first + 1 + axis)];
        }
        offset
    }

    /// The first offset of `index`.
    pub fn locate(&self, index: usize) -> usize {
        self.offset(&self.coordinates(index), 0usize)
    }

    /// The first offset's stride along an axis, or 0 if there is no such axis.
    pub fn stride(&self, #[comptime] axis: usize) -> usize {
        if comptime!(axis < self.rank) { self.terms[comptime!(axis + 1)] } else { 0usize.runtime() }
    }
}
