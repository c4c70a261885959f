//! Counting how often each small integer occurs.

use cubecl::prelude::*;

use crate::kernels::{collective::Histogram, io::*, launch::*, numeric::*};

/// Elements that a unit loads at once.
pub const BATCH: usize = 8;

/// Adds to `counts`, which start as zeros. Each cube takes every so-manieth batch of `x`.
#[derive(CubeType, CubeLaunch)]
pub struct Bincount {
    pub x: Reader,
    pub offsets: OffsetCalculator,
    pub len: usize,
    pub counts: Box<[Atomic<u32>]>,
    pub origin: usize,
    pub step: usize,
    pub bins: u32,
    #[cube(comptime)]
    pub dtype: DType,
    /// Bins in shared memory, where a cube counts first. It is 0, or at least `bins`.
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
        let histogram = Histogram::new(comptime!(shared.max(1)));
        histogram.clear(units);
        sync_cube();
        // Without shared bins, a run of one value takes one addition, or all units would queue for it.
        let mut last = 0u32;
        let mut run = 0u32;
        for first in range_stepped(CUBE_POS * units * BATCH + UNIT_POS as usize, self.len, CUBE_COUNT * units * BATCH) {
            let mut elements = Sequence::<Array<u32>>::new();
            #[unroll]
            for i in 0..BATCH {
                elements.push(self.x.read(self.offsets.locate(min(first + i * units, self.len - 1))));
            }
            #[unroll]
            for i in 0..BATCH {
                let bin = position(&elements[i], self.bins, comptime!(self.dtype), false);
                if bin < self.bins && first + i * units < self.len {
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
            for bin in range_stepped(UNIT_POS, self.bins, CUBE_DIM) {
                self.add(bin, histogram.get(bin as usize));
            }
        } else {
            self.add(last, run);
        }
    }
}
