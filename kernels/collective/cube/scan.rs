//! Scans across a cube.

use cubecl::prelude::*;

use crate::kernels::collective::{
    monoid::{Monoid, MonoidExpand, Sum, append, load, store},
    plane,
};
use crate::kernels::io::*;
use crate::kernels::numeric::*;

/// Words of shared memory that a scan needs for each word of its state.
pub const fn scan_words(units: usize) -> usize {
    units + units / 4
}

/// The combination of the states of all earlier units. `scratch` may be used again after the caller's next barrier.
#[cube]
pub fn exclusive_scan<M: Monoid>(
    monoid: &M,
    state: &Array<u32>,
    scratch: &mut [u32],
    #[comptime] units: usize,
    #[comptime] plane_size: Option<u32>,
) -> Array<u32> {
    let width = comptime!(plane_size.map_or(16, |size| size as usize).min(units));
    let pitch = comptime!(scan_words(units));
    let unit = UNIT_POS as usize;
    let mut near = monoid.identity();
    if comptime!(plane_size.is_some()) {
        copy_words(&plane::exclusive_scan::<M>(monoid, state, width), &mut near, monoid.words());
    } else {
        store::<M>(monoid, state, scratch, unit, pitch);
        sync_cube();
        #[unroll]
        for other in 0..width - 1 {
            let earlier = load::<M>(monoid, &*scratch, unit / width * width + other, pitch);
            append::<M>(monoid, &mut near, &earlier, other < unit % width);
        }
    }
    if unit % width == width - 1 {
        store::<M>(monoid, &monoid.combine(&near, state), scratch, units + unit / width, pitch);
    }
    sync_cube();
    let mut far = monoid.identity();
    #[unroll]
    for other in 0..units / width - 1 {
        append::<M>(
            monoid,
            &mut far,
            &load::<M>(monoid, &*scratch, comptime!(units + other).runtime(), pitch),
            other < unit / width,
        );
    }
    monoid.combine(&far, &near)
}

/// Replaces each of a unit's `items` consecutive numbers by the sum of all before it, in the whole cube.
#[cube]
pub fn exclusive_sums(
    numbers: &mut Array<u32>,
    scratch: &mut [u32],
    #[comptime] items: usize,
    #[comptime] units: usize,
    #[comptime] plane: Option<u32>,
) {
    let mut own = 0u32;
    #[unroll]
    for i in 0..items {
        let number = numbers[i];
        numbers[i] = own;
        own += number;
    }
    let before = exclusive_sum(own, scratch, units, plane);
    #[unroll]
    for i in 0..items {
        numbers[i] += before;
    }
}

/// The sum of `value` over the units before this one.
#[cube]
pub fn exclusive_sum(value: u32, scratch: &mut [u32], #[comptime] units: usize, #[comptime] plane: Option<u32>) -> u32 {
    let before = exclusive_scan::<Sum>(&Sum {}, &element(value, 0u32, 4usize), scratch, units, plane);
    before[0]
}
