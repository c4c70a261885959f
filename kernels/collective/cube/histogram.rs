//! Counting in shared memory.

use cubecl::prelude::*;

/// Counters that all units add to. A barrier must come between clearing, adding and reading.
#[derive(CubeType)]
pub struct Histogram {
    bins: Shared<[Atomic<u32>]>,
    #[cube(comptime)]
    len: usize,
}

#[cube]
impl Histogram {
    /// Its `len` bins hold anything until they are cleared.
    pub fn new(#[comptime] len: usize) -> Histogram {
        Histogram { bins: Shared::<[Atomic<u32>]>::new_slice(len), len }
    }

    /// The whole cube of `units` calls it. Each clears its own number's bin, and every so-manieth after it.
    pub fn clear(&self, #[comptime] units: usize) {
        let len = comptime!(self.len);
        #[unroll]
        for i in 0..comptime!(len.div_ceil(units)) {
            let bin = i * units + UNIT_POS as usize;
            if comptime!((i + 1) * units <= len) || bin < len {
                self.bins[bin].store(0u32);
            }
        }
    }

    pub fn add(&self, bin: usize) {
        self.add_many(bin, 1u32);
    }

    /// It gives what the bin held.
    pub fn add_many(&self, bin: usize, count: u32) -> u32 {
        self.bins[bin].fetch_add(count)
    }

    pub fn get(&self, bin: usize) -> u32 {
        self.bins[bin].load()
    }

    pub fn set(&self, bin: usize, count: u32) {
        self.bins[bin].store(count);
    }
}
