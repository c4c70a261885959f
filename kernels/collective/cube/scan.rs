//! Scans across a cube.

use cubecl::prelude::*;

/// Words of shared memory that [`exclusive_sum`] needs.
pub const fn scan_words(units: usize) -> usize {
    units + units / 4
}

/// The sum of `value` over the units before this one. `scratch` may be used again after the caller's next barrier.
#[cube]
pub fn exclusive_sum(value: u32, scratch: &mut [u32], #[comptime] units: usize, #[comptime] plane: Option<u32>) -> u32 {
    let width = comptime!(plane.map_or(16, |plane| plane as usize).min(units));
    let unit = UNIT_POS as usize;
    let mut sum = 0u32;
    if comptime!(plane.is_some()) {
        sum = plane_inclusive_sum(value) - value;
    } else {
        scratch[unit] = value;
        sync_cube();
        #[unroll]
        for other in 0..width - 1 {
            sum += select(other < unit % width, scratch[unit / width * width + other], 0u32);
        }
    }
    if unit % width == width - 1 {
        scratch[units + unit / width] = sum + value;
    }
    sync_cube();
    #[unroll]
    for other in 0..units / width - 1 {
        sum += select(other < unit / width, scratch[units + other], 0u32);
    }
    sum
}
