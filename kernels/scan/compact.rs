//! Moving the elements whose mask holds to the front of a list, in order.

use cubecl::prelude::*;

use super::tile::{Tile, Tiles};
use crate::kernels::{io::*, launch::*, numeric::*};

/// A cube's stores start at a multiple of so many elements, so that its planes write whole sectors.
const GRAIN: usize = 32;

/// Words of shared memory for a `tile` of elements of `size` bytes.
pub const fn staging_words(tile: usize, size: usize) -> usize {
    (tile + GRAIN) * words(1, size)
}

/// A list to read.
#[derive(CubeType, CubeLaunch)]
pub struct List {
    pub reader: Reader,
    pub origin: usize,
    pub step: usize,
}

/// The `tiles` are of one row of `bool`s, which they count. A unit has 32 of them at most.
///
/// Each tile also writes as many fillers as it drops elements, counted from the end. So no tile needs the total.
#[derive(CubeType, CubeLaunch)]
pub struct Compact {
    pub tiles: Tiles,
    /// Without them, an element is its position.
    pub values: ComptimeOption<List>,
    pub out: Writer,
    /// Each word of a filler.
    pub filler: u32,
    pub count: Writer,
    pub count_at: usize,
}

#[cube]
impl Kernel for Compact {
    fn run(&mut self) {
        if CUBE_POS >= self.tiles.count {
            terminate!();
        }
        let (len, size) = (self.tiles.len, comptime!(self.tiles.config.tile()));
        let mut scratch = self.tiles.scratch();
        let mut staged =
            Shared::<[u32]>::new_aligned_slice(comptime!(staging_words(size, self.out.size)), VEC128_BYTES);
        let tile = self.tiles.claim(scratch.as_mut_slice());
        let mask = self.tiles.load_terms(tile);
        let values = self.load_values(tile);
        let keeps = self.keeps(tile, &mask);
        let scanned = self.tiles.scan(&self.counts(keeps), scratch.as_mut_slice());
        let prefix = self.tiles.prefix(tile, &scanned.total, scratch.as_mut_slice());

        let (start, kept) = (prefix[0] as usize, scanned.total[0] as usize);
        let (first, end) = (tile.number * size, min(tile.number * size + size, len));
        self.stage(&values, keeps, &scanned.before, (tile.out + start) % GRAIN, staged.as_mut_slice());
        sync_cube();
        self.write_range(tile, (start, kept), staged.as_slice(), true);
        self.write_range(tile, (len - (end - start - kept), end - first - kept), staged.as_slice(), false);
        if end == len && UNIT_POS == 0 {
            self.count.write(self.count_at, &element((start + kept) as u32, 0u32, 4usize));
        }
    }
}

#[cube]
impl Compact {
    fn load_values(&self, tile: Tile) -> Sequence<Array<u32>> {
        let (config, size) = (comptime!(self.tiles.config), comptime!(self.out.size));
        #[comptime]
        match &self.values {
            ComptimeOption::Some(list) => self.tiles.load(&list.reader, list.origin, (list.step, list.step), tile),
            ComptimeOption::None => {
                let mut vectors = Sequence::<Array<u32>>::new();
                #[unroll]
                for i in 0..config.items {
                    let mut vector = Array::new(comptime!(words(config.width, size)));
                    #[unroll]
                    for j in 0..config.width {
                        insert(&mut vector, j, &element((self.tiles.vector(tile, i).1 + j) as u32, 0u32, size), size);
                    }
                    vectors.push(vector);
                }
                vectors
            }
        }
    }

    /// A bit for each of this unit's elements that is kept.
    fn keeps(&self, tile: Tile, mask: &Sequence<Array<u32>>) -> u32 {
        let config = comptime!(self.tiles.config);
        let mut keeps = 0u32;
        #[unroll]
        for k in 0..comptime!(config.items * config.width) {
            let (i, j) = (comptime!(k / config.width), comptime!(k % config.width));
            let holds = self.tiles.term(&mask[i], j).holds();
            keeps |= select(holds && self.tiles.has(tile, i, j), comptime!(1u32 << k), 0u32);
        }
        keeps
    }

    /// How many each vector keeps.
    fn counts(&self, keeps: u32) -> Sequence<Array<u32>> {
        let width = comptime!(self.tiles.config.width);
        let mut counts = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..comptime!(self.tiles.config.items) {
            let own = keeps & comptime!(((1u32 << width) - 1) << (i * width));
            counts.push(element(own.count_ones(), 0u32, 4usize));
        }
        counts
    }

    /// Puts the kept elements in shared memory, in order from slot `head`.
    fn stage(
        &self,
        values: &Sequence<Array<u32>>,
        keeps: u32,
        before: &Sequence<Array<u32>>,
        head: usize,
        staged: &mut [u32],
    ) {
        let (config, size) = (comptime!(self.tiles.config), comptime!(self.out.size));
        let each = comptime!(words(1, size));
        #[unroll]
        for i in 0..config.items {
            let mut slot = head + before[i][0] as usize;
            #[unroll]
            for j in 0..config.width {
                if keeps & comptime!(1u32 << (i * config.width + j)) != 0 {
                    let value = extract(&values[i], j, size);
                    #[unroll]
                    for word in 0..each {
                        staged[slot * each + word] = value[word];
                    }
                    slot += 1;
                }
            }
        }
    }

    /// Writes a `range` of the output, given by its start and its length: from the `staged` elements, or as fillers.
    fn write_range(&mut self, tile: Tile, range: (usize, usize), staged: &[u32], #[comptime] from_staged: bool) {
        let (width, size) = (comptime!(self.tiles.config.width), comptime!(self.out.size));
        let each = comptime!(words(1, size));
        // The counts come from memory, unless the row is one tile.
        let start = min(range.0, self.tiles.len);
        let (len, head) = (min(range.1, self.tiles.len - start), (tile.out + start) % GRAIN);
        for slot in range_stepped(UNIT_POS as usize, (head + len + width - 1) / width, CUBE_DIM as usize) {
            let mut vector = Array::new(comptime!(words(width, size)));
            #[unroll]
            for j in 0..width {
                let mut value = Array::new(each);
                #[unroll]
                for word in 0..each {
                    let stored = if from_staged { staged[(slot * width + j) * each + word] } else { self.filler };
                    // A slot outside the range holds anything.
                    value[word] = stored & comptime!(mask(size.min(4)));
                }
                insert(&mut vector, j, &value, size);
            }
            let column = slot * width - head;
            self.out.write_clipped(tile.out + (start + column) * self.tiles.out_step, &vector, (column, len), width);
        }
    }
}
