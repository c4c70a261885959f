//! Decoupled look-back: a running sum across the tiles of one launch, each of which waits for those before it.
//!
//! Each tile has a word of `states` for each sum, which starts as 0. It needs [`Capabilities::look_back`].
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
/// Tiles go out in the order that cubes start, so a tile only ever waits for ones that are running.
#[cube]
pub fn next_tile(counters: &[Atomic<u32>], index: usize, scratch: &mut [u32]) -> usize {
    if UNIT_POS == 0 {
        scratch[0] = counters[index].fetch_add(1u32);
    }
    sync_cube();
    scratch[0] as usize
}

/// Publishes a tile's own `sum` as early as it can. The `first` tile's includes whatever the sums start from.
#[cube]
pub fn publish(states: &[Atomic<u32>], index: usize, sum: u32, first: bool) {
    states[index].store(select(first, PREFIX, AGGREGATE) + sum);
}

/// The sum over the `tiles` before this one, whose states lie `stride` apart. Publishes that plus its own `sum`.
#[cube]
pub fn exclusive_prefix(
    states: &[Atomic<u32>],
    index: usize,
    sum: u32,
    tiles: usize,
    #[comptime] stride: usize,
) -> u32 {
    let mut before = 0u32;
    let mut back = 1usize;
    let mut done = false;
    while !done {
        let mut window = Sequence::<u32>::new();
        #[unroll]
        for i in 0..WINDOW {
            window.push(states[index - min(back + i, tiles) * stride].load());
        }
        let mut open = true;
        #[unroll]
        for i in 0..WINDOW {
            open = open && !done && window[i] != 0;
            before += select(open, window[i] & (AGGREGATE - 1), 0u32);
            back += usize::cast_from(open);
            done = done || (open && window[i] >= PREFIX);
        }
    }
    publish(states, index, before + sum, true);
    before
}
