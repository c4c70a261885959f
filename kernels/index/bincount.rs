//! Counting how often each small integer occurs.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::{collective::Histogram, io::*, launch::*, numeric::*};

/// Elements that a unit loads at once.
pub const BATCH: usize = 8;

/// Adds to `counts`, which start as zeros. Each cube takes one slice of the bins, and every so-manieth batch of `x`.
#[derive(CubeType, CubeLaunch)]
pub struct Bincount {
    pub x: Reader,
    pub offsets: OffsetCalculator,
    pub len: usize,
    pub counts: Box<[Atomic<u32>]>,
    pub origin: usize,
    pub step: usize,
    pub bins: u32,
    /// Cubes are numbered by slice, so that those which read the same batches run together. Each slice has `sharers`.
    pub slices: FastDivmod<usize>,
    pub sharers: usize,
    #[cube(comptime)]
    pub dtype: DType,
    /// Bins in shared memory, where a cube counts first. They are a slice, or with 0 all the bins are.
    #[cube(comptime)]
    pub shared: usize,
    #[cube(comptime)]
    pub units: usize,
}

#[cube]
impl Bincount {
    fn add(&self, bin: u32, count: u32) {
        if count > 0 && bin < self.bins {
            self.counts[self.origin + bin as usize * self.step].fetch_add(count);
        }
    }
}

#[cube]
impl Kernel for Bincount {
    fn run(&mut self) {
        let (units, shared) = (comptime!(self.units), comptime!(self.shared));
        let (sharer, slice) = self.slices.div_mod(CUBE_POS);
        if sharer >= self.sharers {
            terminate!();
        }
        let lowest = (slice * shared) as u32;
        let count = if shared > 0 { min(self.bins - lowest, comptime!(shared as u32)) } else { self.bins };
        let histogram = Histogram::new(comptime!(shared.max(1)));
        histogram.clear(units);
        sync_cube();
        // Without shared bins, a run of one value takes one addition, or all units would queue for it.
        let mut last = 0u32;
        let mut run = 0u32;
        for first in range_stepped(sharer * units * BATCH + UNIT_POS as usize, self.len, self.sharers * units * BATCH) {
            let mut elements = Sequence::<Array<u32>>::new();
            #[unroll]
            for i in 0..BATCH {
                elements.push(self.x.read(self.offsets.locate(min(first + i * units, self.len - 1))));
            }
            #[unroll]
            for i in 0..BATCH {
                let bin = position(&elements[i], self.bins, comptime!(self.dtype), false) - lowest;
                if bin < count && first + i * units < self.len {
                    if shared > 0 {
                        histogram.add(bin as usize);
                    } else {
                        self.add(last, select(bin == last, 0u32, run));
                        run = select(bin == last, run + 1, 1u32);
                        last = bin;
                    }
                }
            }
        }
        sync_cube();
        if shared > 0 {
            for bin in range_stepped(UNIT_POS, count, CUBE_DIM) {
                self.add(lowest + bin, histogram.get(bin as usize));
            }
        } else {
            self.add(last, run);
        }
    }
}
