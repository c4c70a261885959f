//! Collecting the candidates of long rows.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::{io::*, launch::*, sort::results::Results};

/// Copies the `chosen` groups of `2^bits` keys from each row, then its keys from `ungrouped` on, which are in no group.
#[derive(CubeType, CubeLaunch)]
pub struct CopyGroups {
    pub keys: RowReader,
    pub chosen: RowReader,
    pub results: Results,
    pub rows: usize,
    pub candidates: FastDivmod<usize>,
    pub groups: usize,
    pub bits: usize,
    pub ungrouped: usize,
}

#[cube]
impl Kernel for CopyGroups {
    fn run(&mut self) {
        let (keys, chosen, results) = (&self.keys, &self.chosen, &mut self.results);
        let (groups, bits) = (self.groups, self.bits);
        let (row, column) = self.candidates.div_mod(ABSOLUTE_POS);
        if row < self.rows {
            let mut position = self.ungrouped + column - (groups << bits);
            if column >> bits < groups {
                position = ((chosen.word(row, column >> bits) as usize) << bits) + (column & ((1usize << bits) - 1));
            }
            results.write_key(row, column, &keys.pick(row, position as u32));
            results.write_value(row, column, position as u32);
        }
    }
}
