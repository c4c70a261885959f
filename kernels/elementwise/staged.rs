//! An input's copy of a tile in shared memory: putting it there, and picking vectors of the output from it.

use cubecl::{intrinsic, ir::UIntKind, prelude::*};

use super::Spot;
use crate::kernels::io::*;

define_scalar!(pub Cell);
define_size!(pub Cells);

/// A word of shared memory.
pub type Word = Vector<Cell, Cells>;

/// Makes a [`Cell`] so many bytes wide: a word, or a narrow element if the device can load one alone.
#[cube]
#[allow(unused_variables)]
pub fn stage_in(#[comptime] bytes: usize) {
    intrinsic!(|scope| {
        scope.register_type::<Cell>([UIntKind::U8, UIntKind::U16, UIntKind::U32][bytes.ilog2() as usize].into());
        scope.register_size::<Cells>(4 / bytes);
    })
}

/// How the elements of a vector lie in a copy. A *step* is the stride of the row's innermost axis, and a *leap* the
/// next's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// A step apart in groups of so many, which are a leap apart. A vector along one axis is one group.
    Turns(usize),
    /// Each is a leap from the one so many before it, wherever the vector starts.
    Cycle(usize),
    /// Each so many meet two turns of the innermost axis at most.
    Pieces(usize),
}

#[derive(CubeType, CubeLaunch)]
pub struct Staged {
    pub reader: Reader,
    /// The `Vec128` that offsets count from, and the last that may be read.
    pub first_vec128: usize,
    pub last_vec128: usize,
    /// From a column of the tile's row to its place.
    pub offsets: OffsetCalculator,
    /// The innermost extent of `offsets`.
    pub turn: usize,
    /// The copy has the gaps of [`banked`], which put neighbouring vectors on different banks.
    #[cube(comptime)]
    pub gaps: bool,
    #[cube(comptime)]
    pub path: Path,
    /// Its first word.
    #[cube(comptime)]
    pub base: usize,
    /// Bytes in a [`Cell`].
    #[cube(comptime)]
    pub cell: usize,
}

#[cube]
impl Staged {
    /// How far a word of the copy is moved in shared memory.
    fn shift(&self, word: usize) -> usize {
        comptime!(self.base) + if comptime!(self.gaps) { banked(word) - word } else { 0usize.runtime() }
    }

    /// Stores `Vec128` number `index` of the copy.
    pub fn store(&self, tile: &mut [Word], index: usize, vec128: Vec128) {
        let first = 4 * index + self.shift(4 * index);
        #[unroll]
        for i in 0..4usize {
            tile[first + i] = Word::reinterpret(vec128.extract(i));
        }
    }

    /// The places of `count` elements from `spot`.
    fn places(&self, spot: Spot, #[comptime] count: usize) -> Sequence<usize> {
        let (step, leap) = (self.offsets.stride(0usize), self.offsets.stride(1usize));
        let mut places = Sequence::<usize>::new();
        match comptime!(if count == 1 { Path::Turns(1) } else { self.path }) {
            Path::Turns(period) => {
                let first = spot.shared + self.offsets.locate(spot.column);
                #[unroll]
                for j in 0..count {
                    places.push(first + j / period * leap + j % period * step);
                }
            }
            Path::Cycle(period) =>
            {
                #[unroll]
                for j in 0..count {
                    places.push(spot.shared + self.offsets.locate(spot.column + j % period) + j / period * leap);
                }
            }
            Path::Pieces(len) =>
            {
                #[unroll]
                for piece in 0..count / len {
                    let at = self.offsets.coordinates(spot.column + piece * len);
                    let first = spot.shared + self.offsets.offset(&at, 0usize);
                    let last = spot.shared + self.offsets.locate(spot.column + comptime!(piece * len + len - 1));
                    let second = last - comptime!(len - 1) * step;
                    #[unroll]
                    for j in 0..len {
                        places.push(
                            select(j == 0 || (j + 1 < len && j < self.turn - at[0usize]), first, second) + j * step,
                        );
                    }
                }
            }
        }
        places
    }

    /// Puts in `vector` the `count` elements from `spot`.
    pub fn fetch(&self, spot: Spot, tile: &[Word], vector: &mut Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.reader.size);
        let places = self.places(spot, count);
        #[unroll]
        for j in 0..count {
            let (at, word) = (places[j], word_of(places[j], size));
            let shift = self.shift(word);
            let mut element = Array::new(comptime!(words(1, size)));
            #[unroll]
            for i in 0..comptime!(words(1, size)) {
                element[i] = if comptime!(self.cell < 4) {
                    u32::cast_from(tile.with_vector_size::<Const<1>>()[at + shift * comptime!(4 / size)])
                } else if size < 4 {
                    narrow(u32::reinterpret(tile[word + shift]), at, size)
                } else {
                    u32::reinterpret(tile[word + shift + i])
                };
            }
            insert(vector, j, &element, size);
        }
    }
}
