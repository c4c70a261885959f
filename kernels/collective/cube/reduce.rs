//! What the units of a cube do together: reductions, scans and votes.
//!
//! Every unit of the cube must call these. Each takes the plane size, or `None` for a path through shared memory
//! alone. Planes are taken to hold consecutive units.

use cubecl::prelude::*;

use crate::kernels::numeric::{
    dtype::DType,
    element::{Bits, bits, join},
    reducer::States,
};

/// Which units of a cube reduce together: `size` of them, `stride` apart. The size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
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

/// Reduces each of `count` states across a team, in a fixed order. The team's first unit holds the results.
#[cube]
pub fn reduce_team(states: &mut States, #[comptime] count: usize, #[comptime] team: Team) {
    let fold = comptime!(states.fold);
    let plane = comptime!(team.plane.filter(|_| team.stride.is_power_of_two()).unwrap_or(1) as usize);
    let in_plane = comptime!((plane / team.stride).clamp(1, team.size));
    #[unroll]
    for level in 0..comptime!(in_plane.ilog2() as usize) {
        let distance = comptime!((team.stride << level) as u32);
        #[unroll]
        for i in 0..count {
            let value = shuffle(states.values[i], distance, fold.dtype);
            let extra =
                if comptime!(fold.has_extras()) { shuffle(states.extras[i], distance, fold.dtype) } else { value };
            states.absorb(i, value, extra);
        }
    }
    if comptime!(in_plane < team.size) {
        let at_once = comptime!(count.min(AT_ONCE.0 / fold.state_size()).min(AT_ONCE.1));
        let mut values = Shared::<[Bits]>::new_slice(comptime!(at_once * team.units));
        let mut extras =
            Shared::<[Bits]>::new_slice(comptime!(if fold.has_extras() { at_once * team.units } else { 1 }));
        let unit = UNIT_POS as usize;
        let member = unit / team.stride % team.size;
        #[unroll]
        for level in 0..comptime!((team.size / in_plane).ilog2().div_ceil(FAN_IN.ilog2()) as usize) {
            let apart = comptime!(in_plane * FAN_IN.pow(level as u32));
            let fan_in = comptime!((team.size / apart).min(FAN_IN));
            #[unroll]
            for round in 0..comptime!(count.div_ceil(at_once)) {
                let first = comptime!(round * at_once);
                let these = comptime!(at_once.min(count - first));
                if comptime!(level + round > 0) {
                    sync_cube();
                }
                #[unroll]
                for i in 0..these {
                    values[i * team.units + unit] = states.values[first + i];
                    if comptime!(fold.has_extras()) {
                        extras[i * team.units + unit] = states.extras[first + i];
                    }
                }
                sync_cube();
                if member % (apart * fan_in) == 0 {
                    #[unroll]
                    for other in 1..fan_in {
                        #[unroll]
                        for i in 0..these {
                            let at = unit + comptime!(i * team.units + other * apart * team.stride);
                            let extra = if comptime!(fold.has_extras()) { extras[at] } else { bits(0u64) };
                            states.absorb(comptime!(first + i), values[at], extra);
                        }
                    }
                }
            }
        }
    }
}
