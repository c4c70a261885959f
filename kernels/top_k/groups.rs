//! Collecting the candidates of long rows.

use crate::kernels::{
    io::rows::Lines,
    launch::{Kernel, KernelExpand},
    sort::results::Results,
};
use cubecl::{prelude::*, std::FastDivmod};

/// Copies the `chosen` groups of `2^bits` keys from each row, then its keys from `tail` on, which are in no group.
#[derive(CubeType, CubeLaunch)]
pub struct GatherGroups {
    pub keys: Lines,
    pub chosen: Lines,
    pub results: Results,
    pub rows: usize,
    pub candidates: FastDivmod<usize>,
    pub groups: usize,
    pub bits: usize,
    pub tail: usize,
}

#[cube]
impl Kernel for GatherGroups {
    fn run(&mut self) {
        let (keys, chosen, results) = (&self.keys, &self.chosen, &mut self.results);
        let (groups, bits) = (self.groups, self.bits);
        let (row, column) = self.candidates.div_mod(ABSOLUTE_POS);
        if row < self.rows {
            let mut position = self.tail + column - (groups << bits);
            if column >> bits < groups {
                position = ((chosen.word(row, column >> bits) as usize) << bits) + (column & ((1usize << bits) - 1));
            }
            results.write_key(row, column, &keys.pick(row, position as u32));
            results.write_tag(row, column, position as u32);
        }
    }
}
