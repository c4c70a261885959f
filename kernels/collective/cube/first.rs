//! Listing the first few of a cube's slots, once the key that they end at is known.

use cubecl::prelude::*;

use super::scan::exclusive_sum;

/// A bit for each of a unit's adjacent slots: whether its key is before that last key, and whether it equals it.
#[derive(CubeType)]
pub struct Marks {
    pub before: u32,
    pub ties: u32,
    /// The number of the slot of bit 0.
    pub first: u32,
}

#[cube]
impl Marks {
    /// Lists in order all slots that are before, and the first `wanted` that tie. The list is whole on return.
    ///
    /// `scratch` is that of [`exclusive_sum`]. The cube has fewer than 2^16 slots.
    pub fn list(
        &self,
        wanted: u32,
        list: &mut [u32],
        scratch: &mut [u32],
        #[comptime] units: usize,
        #[comptime] plane: Option<u32>,
    ) {
        let counts = self.before.count_ones() + (self.ties.count_ones() << 16);
        let earlier = exclusive_sum(counts, scratch, units, plane);
        let mut spare = wanted - min(earlier >> 16, wanted);
        let mut place = ((earlier & 0xffff) + wanted - spare) as usize;
        let mut left = self.before | select(spare == 0, 0u32, self.ties);
        while left != 0 {
            let bit = (!left & (left - 1)).count_ones();
            list[place] = self.first + bit;
            place += 1;
            spare -= (self.ties >> bit) & 1;
            left &= (left - 1) & select(spare == 0, self.before, u32::MAX);
        }
        sync_cube();
    }
}
