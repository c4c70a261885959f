//! Writing vectors that lie anywhere in a line as aligned ones, since the cache must fetch a sector to write part of
//! it.

use cubecl::prelude::*;

use crate::kernels::io::*;

/// Words of shared memory in which `units` units trade vectors of `len` words. Lines take its two halves in turn.
pub const fn staging_words(units: usize, len: usize) -> usize {
    2 * len * (units + 1)
}

/// A unit's vector within a dense line, whose next vector is the next unit's.
#[derive(CubeType)]
pub struct RealignedStore {
    pub address: usize,
    pub column: usize,
    /// Elements in the line, or 0 if the unit has nothing to write.
    pub len: usize,
    #[cube(comptime)]
    pub count: usize,
    #[cube(comptime)]
    pub units: usize,
}

#[cube]
impl RealignedStore {
    /// Writes the aligned vector that starts within this one, and singly what no such vector covers.
    ///
    /// The whole cube calls it, with a `turn` that counts the calls. It has one barrier.
    pub fn write(&self, out: &mut Writer, vector: &Array<u32>, shared: &mut [u32], turn: usize) {
        let (count, size) = (comptime!(self.count), comptime!(out.size));
        let (len, pitch) = (comptime!(words(count, size)), comptime!(self.units + 1));
        let own = turn % 2 * comptime!(len * pitch) + UNIT_POS as usize;
        #[unroll]
        for i in 0..len {
            shared[own + i * pitch] = vector[i];
        }
        sync_cube();

        let head = to_multiple(self.address, count);
        let joins =
            (UNIT_POS as usize + 1 < comptime!(self.units) || head == 0) && self.column + head + count <= self.len;
        let joined = head == 0 || (UNIT_POS > 0 && self.column > 0 && self.column + head <= self.len);
        if joins {
            let mut aligned = Array::new(len);
            #[unroll]
            for i in 0..len {
                let word = word_of(head, size) + i;
                aligned[i] = shared[own + word % len * pitch + word / len];
            }
            if size < 4 {
                realign(&mut aligned, shared[own + word_of(head, size) * pitch + 1], head, len, size);
            }
            out.write_vector(self.address + head, &aligned, count);
        }
        if !joins || !joined {
            #[unroll]
            for j in 0..count {
                if self.column + j < self.len && ((j < head && !joined) || (j >= head && !joins)) {
                    out.write(self.address + j, &extract(vector, j, size));
                }
            }
        }
    }
}
