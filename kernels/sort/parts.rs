//! Cutting rows into parts of nearly one length.

use cubecl::{prelude::*, std::FastDivmod};

#[derive(CubeType, CubeLaunch)]
pub struct Parts {
    pub rows: usize,
    pub per_row: FastDivmod<usize>,
    /// A row's first `longer` parts have one key more than `len`.
    pub len: usize,
    pub longer: usize,
}

#[cube]
impl Parts {
    /// The row of part `index` of all, its number within that row, its first column and its length.
    pub fn locate(&self, index: usize) -> (usize, usize, usize, usize) {
        let (row, part) = self.per_row.div_mod(index);
        (row, part, part * self.len + min(part, self.longer), self.len + usize::cast_from(part < self.longer))
    }
}
