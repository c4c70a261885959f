//! Scans across a cube, or across each of several groups within it.

use cubecl::prelude::*;

use crate::kernels::collective::{
    ReductionGroup,
    monoid::{Monoid, MonoidExpand, Scanned, Sum, append, load, store},
    plane,
};
use crate::kernels::numeric::*;

/// Words of shared memory that a scan needs for each word of its state.
pub const fn scan_words(units: usize) -> usize {
    units + units / NEIGHBOURS
}

/// Without planes, so many units scan their states by reading each other's.
const NEIGHBOURS: usize = 16;

/// Scans the states in `count` slots, `stride` apart from slot `first`, for the unit that has number `own` of them.
#[cube]
fn scan_slots<M: Monoid>(
    monoid: &M,
    scratch: &[u32],
    first: usize,
    own: usize,
    #[comptime] count: usize,
    #[comptime] group: ReductionGroup,
) -> Scanned {
    let mut before = monoid.identity();
    let mut total = monoid.identity();
    #[unroll]
    for other in 0..count {
        #[unroll]
        for i in 0..monoid.words() {
            before[i] = select(own == other, total[i], before[i]);
        }
        let state = load::<M>(monoid, scratch, first + other * group.stride, comptime!(scan_words(group.units)));
        append::<M>(monoid, &mut total, &state, true);
    }
    Scanned { before, total }
}

/// Scans the states of a group, whose stride is a power of two. All its units get the same total.
///
/// `scratch` may be used again after the caller's next barrier.
#[cube]
pub fn scan<M: Monoid>(
    monoid: &M,
    state: &Array<u32>,
    scratch: &mut [u32],
    #[comptime] group: ReductionGroup,
) -> Scanned {
    let (stride, pitch) = (group.stride, comptime!(scan_words(group.units)));
    let width = comptime!(group.plane.map_or(NEIGHBOURS, |size| size as usize / stride).clamp(1, group.size));
    let (unit, parts) = (UNIT_POS as usize, comptime!(group.size / width));
    let (member, part) = (unit / stride % width, unit / comptime!(stride * width));
    let near = if comptime!(group.plane.is_some() || width == 1) {
        plane::scan::<M>(monoid, state, stride, width)
    } else {
        store::<M>(monoid, state, scratch, unit, pitch);
        sync_cube();
        scan_slots::<M>(monoid, &*scratch, unit - member * stride, member, width, group)
    };
    if comptime!(parts == 1) {
        near
    } else {
        let origin = comptime!(if group.plane.is_some() { 0 } else { group.units }) + unit % stride;
        if member == width - 1 {
            store::<M>(monoid, &monoid.combine(&near.before, state), scratch, origin + part * stride, pitch);
        }
        sync_cube();
        let far =
            scan_slots::<M>(monoid, &*scratch, origin + part / parts * parts * stride, part % parts, parts, group);
        Scanned { before: monoid.combine(&far.before, &near.before), total: far.total }
    }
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
    sum_and_total(value, scratch, units, plane).0
}

/// The same, and the sum over all the units.
#[cube]
pub fn sum_and_total(
    value: u32,
    scratch: &mut [u32],
    #[comptime] units: usize,
    #[comptime] plane: Option<u32>,
) -> (u32, u32) {
    let group = comptime!(ReductionGroup { units, stride: 1, size: units, plane });
    let scanned = scan::<Sum>(&Sum {}, &element(value, 0u32, 4usize), scratch, group);
    (scanned.before[0], scanned.total[0])
}
