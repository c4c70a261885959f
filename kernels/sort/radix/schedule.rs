//! Skipping the digits that all of a row's keys share, as only the device knows them.
//!
//! Each pass is a launch with fixed buffers: the first reads the input, the last writes the results, and those between
//! take turns. So the first and the last few run, and the launches that do nothing come in pairs. A *spare* first launch,
//! which writes where the second would, lets them be an odd number too.

use cubecl::prelude::*;

/// Each launch has a counter, at the start of a look-back's table, that hands out tiles. From this bit on it has a bit for each
/// pass whose digits vary, so that one access tells a cube both.
pub const VARYING: u32 = 24;
pub const COUNTED_TILES: usize = 1 << VARYING;

/// The most launches that so many passes take.
pub const fn launches(passes: usize) -> usize {
    passes + 1
}

/// A launch's place among those of a sort.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    /// The pass whose buffer it writes.
    pub slot: usize,
    /// 1 if it reads the input, and if the sort has a spare launch.
    pub is_first: usize,
    pub has_spare: usize,
}

#[cube]
impl Schedule {
    /// Which counter is its own.
    pub fn counter(&self) -> usize {
        1 + self.slot - self.is_first
    }

    /// The pass that it makes, given those that are `varying`, or `passes` if it makes none.
    pub fn pass(&self, varying: u32, #[comptime] passes: usize) -> usize {
        // A pass over a shared digit moves nothing, and can make up the number.
        let mut chosen = varying & comptime!((1u32 << passes) - 1);
        #[unroll]
        for _ in 0..3usize {
            let count = chosen.count_ones() as usize;
            let lacks = count < 2 || (self.has_spare == 0 && (passes - count) % 2 == 1);
            chosen |= select(lacks, chosen + 1, 0u32);
        }
        let skipped = passes - chosen.count_ones() as usize;
        let runs = select(self.is_first == 1, self.slot == skipped % 2, self.slot > skipped);
        let before = select(self.is_first == 1, 0usize, self.slot - skipped);
        #[unroll]
        for i in 1..passes {
            chosen &= select(i <= before, chosen - 1, chosen);
        }
        select(runs, ((chosen - 1) & !chosen).count_ones() as usize, passes)
    }
}
