//! Moving the elements whose mask holds to the front of a list, in order.
//!
//! [`PackMask`] leaves a bit for each element and a count for each tile. Once those are scanned, [`Compact`] waits for
//! nothing, and reads the mask again only as those bits.

use cubecl::prelude::*;

use crate::kernels::collective::{cube::reduce::reduce, monoid::Sum, *};
use crate::kernels::expr::Expression;
use crate::kernels::{io::*, launch::*, numeric::*};

/// Elements in a word of the packed mask.
pub const WORD_BITS: usize = 32;
/// A cube's stores start at a multiple of so many elements, so that its planes write whole sectors.
const GRAIN: usize = 32;

/// The tiles of [`Compact`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub units: usize,
    pub plane: Option<u32>,
    /// Elements of a unit: at most a word's.
    pub each: usize,
}

impl Tiling {
    pub const fn tile(&self) -> usize {
        self.units * self.each
    }

    const fn staging_words(&self, size: usize) -> usize {
        (self.tile() + GRAIN) * words(1, size)
    }

    /// The shared memory for elements of `size` bytes.
    pub const fn shared_words(&self, size: usize) -> usize {
        self.staging_words(size) + 2 * self.tile() / WORD_BITS + scan_words(self.units)
    }
}

/// A unit writes a word of bits, and a cube the counts of the tiles that its words make up.
#[derive(CubeType, CubeLaunch)]
pub struct PackMask {
    /// The one operand of the `mask`, which is read in vectors of `width`.
    pub operand: RowReader,
    pub mask: Expression,
    pub len: usize,
    pub bits: Box<[u32]>,
    pub counts: Box<[u32]>,
    #[cube(comptime)]
    pub width: usize,
    #[cube(comptime)]
    pub tiling: Tiling,
}

/// The vectors of `width` that a unit takes of a cube's `tile`, which starts at element `first` of `len`.
#[cube]
fn stripes(
    first: usize,
    len: usize,
    #[comptime] tile: usize,
    #[comptime] width: usize,
    #[comptime] units: usize,
) -> Stripes {
    let (items, stride) = (comptime!(tile / units / width), comptime!(units * width));
    Stripes { row: 0usize, first: first + UNIT_POS as usize * width, end: len, items, stride, width }
}

#[cube]
impl Kernel for PackMask {
    fn run(&mut self) {
        let (tiling, width, unit) = (comptime!(self.tiling), comptime!(self.width), UNIT_POS as usize);
        let first = CUBE_POS * comptime!(tiling.units * WORD_BITS);
        if first >= self.len {
            terminate!();
        }
        let stripes = stripes(first, self.len, comptime!(tiling.units * WORD_BITS), width, tiling.units);
        let vectors = stripes.load(&self.operand);
        let packed = Shared::<[Atomic<u32>]>::new_slice(tiling.units);
        packed[unit].store(0u32);
        sync_cube();
        #[unroll]
        for i in 0..comptime!(stripes.items) {
            let mut bits = 0u32;
            #[unroll]
            for j in 0..width {
                bits |= select(self.mask.of_element(&vectors[i], j).holds(), comptime!(1u32 << j), 0u32);
            }
            let within = stripes.column(i) - first;
            packed[within / WORD_BITS].fetch_or(bits << (within % WORD_BITS) as u32);
        }
        sync_cube();

        let own = first + unit * WORD_BITS;
        let left = self.len - min(own, self.len);
        let bits = packed[unit].load() & select(left < WORD_BITS, (1u32 << (left % WORD_BITS) as u32) - 1, u32::MAX);
        let size = comptime!(tiling.tile() / WORD_BITS);
        let mut counts = Sequence::<Array<u32>>::new();
        counts.push(element(bits.count_ones(), 0u32, 4usize));
        reduce::<Sum>(
            &Sum {},
            &mut counts,
            comptime!(ReductionGroup { units: tiling.units, stride: 1, size, plane: tiling.plane }),
        );
        self.bits[own / WORD_BITS] = bits;
        if unit % size == 0 && left > 0 {
            self.counts[own / comptime!(tiling.tile())] = counts[0usize][0];
        }
    }
}

/// Each tile also writes as many fillers as it drops elements, counted from the end.
#[derive(CubeType, CubeLaunch)]
pub struct Compact {
    /// Without them, an element is its position.
    pub values: ComptimeOption<RowReader>,
    pub len: usize,
    pub bits: Box<[u32]>,
    /// The elements that are kept up to the end of each tile.
    pub ends: Box<[u32]>,
    pub out: RowWriter,
    /// Each word of a filler.
    pub filler: u32,
    pub count: RowWriter,
    /// Of the vectors of `values`, and of those of `out`.
    #[cube(comptime)]
    pub widths: [usize; 2],
    #[cube(comptime)]
    pub tiling: Tiling,
}

#[cube]
impl Kernel for Compact {
    fn run(&mut self) {
        let (tiling, size) = (comptime!(self.tiling), comptime!(self.out.writer.size));
        let first = CUBE_POS * comptime!(tiling.tile());
        if first >= self.len {
            terminate!();
        }
        let mut staged = Shared::<[u32]>::new_aligned_slice(comptime!(tiling.staging_words(size)), VEC128_BYTES);
        let mut table = Shared::<[u32]>::new_slice(comptime!(2 * tiling.tile() / WORD_BITS));
        let stripes = stripes(first, self.len, comptime!(tiling.tile()), comptime!(self.widths[0]), tiling.units);
        let (start, kept) = self.range(first);
        let values = self.load_values(stripes);
        self.rank_words(first, table.as_mut_slice());
        self.stage(&values, stripes, table.as_slice(), self.head(start), staged.as_mut_slice());
        sync_cube();

        let end = min(first + comptime!(tiling.tile()), self.len);
        self.write_range(start, kept, staged.as_slice(), true);
        self.write_range(self.len - (end - start - kept), end - first - kept, staged.as_slice(), false);
        if end == self.len && UNIT_POS == 0 {
            self.count.write(0usize, 0usize, &element((start + kept) as u32, 0u32, 4usize));
        }
    }
}

/// The phases. The whole cube calls each, for the tile that starts at element `first`.
#[cube]
impl Compact {
    /// Where the tile's kept elements go, and how many they are. Both come from memory, and are held to what they can be.
    fn range(&self, first: usize) -> (usize, usize) {
        let start = min(select(CUBE_POS == 0, 0u32, self.ends[max(CUBE_POS, 1usize) - 1]) as usize, first);
        (
            start,
            min(self.ends[CUBE_POS] as usize - start, min(comptime!(self.tiling.tile()).runtime(), self.len - first)),
        )
    }

    /// How far a column of the output lies past a multiple of the grain.
    fn head(&self, column: usize) -> usize {
        self.out.layout.of(0usize, column) % GRAIN
    }

    fn load_values(&self, stripes: Stripes) -> Sequence<Array<u32>> {
        let (width, size) = (comptime!(stripes.width), comptime!(self.out.writer.size));
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => stripes.load(values),
            ComptimeOption::None => {
                let mut vectors = Sequence::<Array<u32>>::new();
                #[unroll]
                for i in 0..comptime!(stripes.items) {
                    let mut vector = Array::new(comptime!(words(width, size)));
                    #[unroll]
                    for j in 0..width {
                        insert(&mut vector, j, &element((stripes.column(i) + j) as u32, 0u32, size), size);
                    }
                    vectors.push(vector);
                }
                vectors
            }
        }
    }

    /// Fills the `table` with each of the tile's words of bits, and the bits set before it. It ends with a barrier.
    fn rank_words(&self, first: usize, table: &mut [u32]) {
        let (tiling, unit) = (comptime!(self.tiling), UNIT_POS as usize);
        let count = comptime!(tiling.tile() / WORD_BITS);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(tiling.units)));
        let bits = self.bits[first / WORD_BITS + unit % count];
        let before = exclusive_sum(bits.count_ones(), scratch.as_mut_slice(), tiling.units, tiling.plane);
        if unit < count {
            table[2 * unit] = bits;
            table[2 * unit + 1] = before;
        }
        sync_cube();
    }

    /// Puts the kept elements in shared memory, in order from slot `head`.
    fn stage(&self, values: &Sequence<Array<u32>>, stripes: Stripes, table: &[u32], head: usize, staged: &mut [u32]) {
        let (width, size) = (comptime!(stripes.width), comptime!(self.out.writer.size));
        let each = comptime!(words(1, size));
        #[unroll]
        for i in 0..comptime!(stripes.items) {
            let within = UNIT_POS as usize * width + comptime!(i * stripes.stride);
            let (word, shift) = (within / WORD_BITS, (within % WORD_BITS) as u32);
            let bits = table[2 * word];
            let mut slot = head + (table[2 * word + 1] + (bits & ((1u32 << shift) - 1)).count_ones()) as usize;
            #[unroll]
            for j in 0..width {
                if (bits >> shift) & comptime!(1u32 << j) != 0 {
                    let value = extract(&values[i], j, size);
                    #[unroll]
                    for k in 0..each {
                        staged[slot * each + k] = value[k];
                    }
                    slot += 1;
                }
            }
        }
    }

    /// Writes `len` elements from column `start`: the `staged` ones, or fillers.
    fn write_range(&mut self, start: usize, len: usize, staged: &[u32], #[comptime] from_staged: bool) {
        let (width, size) = (comptime!(self.widths[1]), comptime!(self.out.writer.size));
        let (each, head) = (comptime!(words(1, size)), self.head(start));
        for slot in range_stepped(UNIT_POS as usize, (head + len + width - 1) / width, CUBE_DIM as usize) {
            let mut vector = Array::new(comptime!(words(width, size)));
            #[unroll]
            for j in 0..width {
                let mut value = Array::new(each);
                #[unroll]
                for k in 0..each {
                    let stored = if from_staged { staged[(slot * width + j) * each + k] } else { self.filler };
                    // A slot outside the range holds anything.
                    value[k] = stored & comptime!(mask(size.min(4)));
                }
                insert(&mut vector, j, &value, size);
            }
            let column = slot * width - head;
            self.out.writer.write_clipped(self.out.layout.of(0usize, start + column), &vector, (column, len), width);
        }
    }
}
