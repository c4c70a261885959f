//! Decoupled look-back: a running sum across the tiles of one launch, each of which waits for those before it.
//!
//! Each tile has a word of `states` for each sum, which starts as 0. A wait with no bound needs
//! [`Capabilities::look_back`]. After a bounded one the caller works the missing sum out itself (*decoupled fallback*).
//!
//! [`Capabilities::look_back`]: crate::Capabilities::look_back

use cubecl::prelude::*;

/// A state is a sum below one of these two flags: of its tile alone, or of all tiles up to it.
pub const AGGREGATE: u32 = 1 << 30;
const PREFIX: u32 = 1 << 31;
/// States that are read at once.
const WINDOW: usize = 4;

/// The number of this cube's tile, from a counter that starts as 0. The whole cube calls it, and it has a barrier.
///
/// Tiles go out in the order that cubes start, so a tile only ever waits for ones that have started.
#[cube]
pub fn next_tile(counters: &[Atomic<u32>], index: usize, scratch: &mut [u32]) -> usize {
    if UNIT_POS == 0 {
        scratch[0] = counters[index].fetch_add(1u32);
    }
    workgroup_uniform_load(&scratch[0]) as usize
}

/// Publishes a tile's `sum`, which `is_prefix` if it includes all tiles before, and whatever the sums start from.
#[cube]
pub fn publish(states: &[Atomic<u32>], index: usize, sum: u32, is_prefix: bool) {
    states[index].store(select(is_prefix, PREFIX, AGGREGATE) + sum);
}

/// A unit's few sums over the tiles before one, each from the nearest tile backwards.
#[derive(CubeType)]
pub struct LookBack {
    pub sums: Array<u32>,
    /// How many tiles back each sum's next state lies, or 0 once it is whole.
    backs: Array<usize>,
    /// Where the tile's own states start, and how many tiles are before it.
    index: usize,
    tiles: usize,
    #[cube(comptime)]
    count: usize,
    /// From one tile's states to the next's.
    #[cube(comptime)]
    stride: usize,
}

#[cube]
impl LookBack {
    pub fn new(index: usize, tiles: usize, #[comptime] count: usize, #[comptime] stride: usize) -> LookBack {
        let mut backs = Array::<usize>::new(count);
        #[unroll]
        for i in 0..count {
            backs[i] = 1usize;
        }
        LookBack { sums: Array::<u32>::new(count), backs, index, tiles, count, stride }
    }

    fn add(&mut self, #[comptime] i: usize, sum: u32, is_prefix: bool, counts: bool) {
        self.sums[i] += select(counts, sum, 0u32);
        self.backs[i] = select(counts, select(is_prefix, 0usize, self.backs[i] + 1), self.backs[i]);
    }

    /// Goes back as far as it must, and publishes each whole sum plus the tile's `own`. With `patience`, a sum stops after so
    /// many polls that found nothing.
    pub fn advance(&mut self, states: &[Atomic<u32>], own: &Array<u32>, patience: &ComptimeOption<usize>) {
        #[unroll]
        for i in 0..comptime!(self.count) {
            let mut polls = #[comptime]
            match patience {
                ComptimeOption::Some(patience) => *patience,
                ComptimeOption::None => 1usize.runtime(),
            };
            while self.backs[i] > 0 && polls > 0 {
                let mut window = Sequence::<u32>::new();
                #[unroll]
                for j in 0..WINDOW {
                    window.push(
                        states[self.index + i - min(self.backs[i] + j, self.tiles) * comptime!(self.stride)].load(),
                    );
                }
                let mut open = true;
                #[unroll]
                for j in 0..WINDOW {
                    open = open && self.backs[i] > 0 && window[j] != 0;
                    self.add(i, window[j] & (AGGREGATE - 1), window[j] >= PREFIX, open);
                }
                #[comptime]
                if let ComptimeOption::Some(_patience) = patience {
                    polls -= usize::cast_from(window[0usize] == 0);
                }
            }
            if self.backs[i] == 0 {
                publish(states, self.index + i, self.sums[i] + own[i], true);
            }
        }
    }

    /// How far back the nearest tile lies that any unit still waits for, or further than any if there is none. The whole cube
    /// calls it, with a barrier between calls.
    pub fn awaited(&self) -> usize {
        let nearest = Shared::<[Atomic<u32>]>::new_slice(1usize);
        if UNIT_POS == 0 {
            nearest[0].store(u32::MAX);
        }
        sync_cube();
        #[unroll]
        for i in 0..comptime!(self.count) {
            if self.backs[i] > 0 {
                nearest[0].fetch_min(self.backs[i] as u32);
            }
        }
        workgroup_uniform_load_atomic(&nearest[0]) as usize
    }

    /// Takes the `sums` that the tile so far `back` would have published first.
    pub fn supply(&mut self, back: usize, sums: &Array<u32>) {
        #[unroll]
        for i in 0..comptime!(self.count) {
            let counts = self.backs[i] == back;
            self.add(i, sums[i], back == self.tiles, counts);
        }
    }
}
