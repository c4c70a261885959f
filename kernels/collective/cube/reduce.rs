//! Reductions across a cube, or across each of several groups within it.

use cubecl::prelude::*;

use crate::kernels::collective::{
    monoid::{Monoid, MonoidExpand, append, load, store},
    plane,
};
use crate::kernels::io::*;

/// Which of a cube's `units` reduce together: `size` of them, `stride` apart. The size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReductionGroup {
    pub units: usize,
    pub stride: usize,
    pub size: usize,
    pub plane: Option<u32>,
}

/// This unit's place in its group, and that group's number among those of all cubes up to this `cube`.
#[cube]
pub fn place_in(cube: usize, #[comptime] group: ReductionGroup) -> (usize, usize) {
    let (unit, stride) = (UNIT_POS as usize, group.stride);
    let own = unit / comptime!(stride * group.size) * stride + unit % stride;
    (unit / stride % group.size, cube * comptime!(group.units / group.size) + own)
}

/// States that one unit combines at each level of a reduction in shared memory.
const FAN_IN: usize = 8;
/// The most words of each unit's states that are in shared memory at once, and the most states.
const AT_ONCE: (usize, usize) = (8, 4);

/// Reduces each of some states across a group, in the order of its units. The group's first unit holds the results.
///
/// It has its own shared memory, so a second call from the same place needs a barrier first.
#[cube]
pub fn reduce<M: Monoid>(monoid: &M, states: &mut Sequence<Array<u32>>, #[comptime] group: ReductionGroup) {
    let count = states.len().comptime();
    let words = monoid.words();
    let lanes = comptime!(group.plane.filter(|_| group.stride.is_power_of_two()).unwrap_or(1) as usize);
    let in_plane = comptime!((lanes / group.stride).clamp(1, group.size));
    #[unroll]
    for i in 0..count {
        plane::reduce::<M>(monoid, &mut states[i], group.stride, in_plane);
    }
    if comptime!(in_plane < group.size) {
        let at_once = comptime!(count.min(AT_ONCE.0 / words).clamp(1, AT_ONCE.1));
        let pitch = comptime!(at_once * group.units);
        let mut shared = Shared::<[u32]>::new_slice(comptime!(words * pitch));
        let unit = UNIT_POS as usize;
        let member = unit / group.stride % group.size;
        #[unroll]
        for level in 0..comptime!((group.size / in_plane).ilog2().div_ceil(FAN_IN.ilog2()) as usize) {
            let apart = comptime!(in_plane * FAN_IN.pow(level as u32));
            let fan_in = comptime!((group.size / apart).min(FAN_IN));
            #[unroll]
            for round in 0..comptime!(count.div_ceil(at_once)) {
                let first = comptime!(round * at_once);
                let these = comptime!(at_once.min(count - first));
                if comptime!(level + round > 0) {
                    sync_cube();
                }
                #[unroll]
                for i in 0..these {
                    let state = &states[comptime!(first + i)];
                    store::<M>(monoid, state, shared.as_mut_slice(), i * group.units + unit, pitch);
                }
                sync_cube();
                if member % (apart * fan_in) == 0 {
                    #[unroll]
                    for i in these..these * fan_in {
                        let slot = unit + comptime!(i % these * group.units + i / these * apart * group.stride);
                        let other = load::<M>(monoid, shared.as_slice(), slot, pitch);
                        append::<M>(monoid, &mut states[comptime!(first + i % these)], &other, true);
                    }
                }
            }
        }
    }
}

/// As [`reduce`], but every unit of the group holds the results, with the same bits.
#[cube]
pub fn all_reduce<M: Monoid>(monoid: &M, states: &mut Sequence<Array<u32>>, #[comptime] group: ReductionGroup) {
    if comptime!(group.stride.is_power_of_two() && group.stride * group.size <= group.plane.unwrap_or(0) as usize) {
        #[unroll]
        for i in 0..states.len() {
            plane::all_reduce::<M>(monoid, &mut states[i], group.stride, group.size);
        }
    } else {
        reduce::<M>(monoid, states, group);
        broadcast::<M>(monoid, states, group);
    }
}

/// Gives every unit of a group the states of its first.
#[cube]
fn broadcast<M: Monoid>(monoid: &M, states: &mut Sequence<Array<u32>>, #[comptime] group: ReductionGroup) {
    let count = states.len().comptime();
    let words = monoid.words();
    let groups = comptime!(group.units / group.size);
    let pitch = comptime!(count * groups);
    let mut shared = Shared::<[u32]>::new_slice(comptime!(words * pitch));
    let (member, own) = place_in(0usize, group);
    if member == 0 {
        #[unroll]
        for i in 0..count {
            store::<M>(monoid, &states[i], shared.as_mut_slice(), i * groups + own, pitch);
        }
    }
    sync_cube();
    #[unroll]
    for i in 0..count {
        copy_words(&load::<M>(monoid, shared.as_slice(), i * groups + own, pitch), &mut states[i], words);
    }
}
