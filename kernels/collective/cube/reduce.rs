//! What the units of a cube do together: reductions, scans and votes.
//!
//! Every unit of the cube must call these. Each takes the plane size, or `None` for a path through shared memory
//! alone. Planes are taken to hold consecutive units.

use cubecl::prelude::*;

use crate::kernels::numeric::{
    dtype::DType,
    element::{Bits, bits, join},
    reducer::Accumulators,
};

/// Which units of a cube reduce together: `size` of them, `stride` apart. The size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReductionGroup {
    pub units: usize,
    pub stride: usize,
    pub size: usize,
    pub plane: Option<u32>,
}

/// States that one unit takes from others at each level of a reduction in shared memory.
const FAN_IN: usize = 8;
/// Bytes of each unit's states that are in shared memory at once, and the most states.
const AT_ONCE: (usize, usize) = (32, 4);

/// The value of the unit whose number differs by the bits of `distance`.
#[cube]
fn shuffle(value: Bits, distance: u32, #[comptime] dtype: DType) -> Bits {
    let low = plane_shuffle_xor(u32::cast_from(value), distance);
    let high = if comptime!(dtype.size() == 8) {
        plane_shuffle_xor(u32::cast_from(value >> bits(32u64)), distance)
    } else {
        low
    };
    join(low, high, dtype)
}

/// Reduces each of `count` states across a group, in a fixed order. The group's first unit holds the results.
#[cube]
pub fn reduce_group(accumulators: &mut Accumulators, #[comptime] count: usize, #[comptime] group: ReductionGroup) {
    let reducer = comptime!(accumulators.reducer);
    let plane = comptime!(group.plane.filter(|_| group.stride.is_power_of_two()).unwrap_or(1) as usize);
    let in_plane = comptime!((plane / group.stride).clamp(1, group.size));
    #[unroll]
    for level in 0..comptime!(in_plane.ilog2() as usize) {
        let distance = comptime!((group.stride << level) as u32);
        #[unroll]
        for i in 0..count {
            let value = shuffle(accumulators.values[i], distance, reducer.dtype);
            let extra = if comptime!(reducer.has_extras()) {
                shuffle(accumulators.extras[i], distance, reducer.dtype)
            } else {
                value
            };
            accumulators.combine(i, value, extra);
        }
    }
    if comptime!(in_plane < group.size) {
        let at_once = comptime!(count.min(AT_ONCE.0 / reducer.state_size()).min(AT_ONCE.1));
        let mut values = Shared::<[Bits]>::new_slice(comptime!(at_once * group.units));
        let mut extras =
            Shared::<[Bits]>::new_slice(comptime!(if reducer.has_extras() { at_once * group.units } else { 1 }));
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
                    values[i * group.units + unit] = accumulators.values[first + i];
                    if comptime!(reducer.has_extras()) {
                        extras[i * group.units + unit] = accumulators.extras[first + i];
                    }
                }
                sync_cube();
                if member % (apart * fan_in) == 0 {
                    #[unroll]
                    for other in 1..fan_in {
                        #[unroll]
                        for i in 0..these {
                            let at = unit + comptime!(i * group.units + other * apart * group.stride);
                            let extra = if comptime!(reducer.has_extras()) { extras[at] } else { bits(0u64) };
                            accumulators.combine(comptime!(first + i), values[at], extra);
                        }
                    }
                }
            }
        }
    }
}
