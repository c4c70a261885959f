//! Uniform random numbers, with the same bits on every device.

use cubecl::{prelude::*, std::FastDivmod};

use crate::kernels::numeric::philox::philox;
use crate::kernels::{io::*, launch::*};

/// A unit writes four elements of a dense row.
#[derive(CubeType, CubeLaunch)]
pub struct Random {
    /// For each row: the key, and the upper half of the counter.
    pub states: RowReader,
    pub out: Writer,
    pub origin: usize,
    pub rows: usize,
    pub len: usize,
    /// Units for a row.
    pub blocks: FastDivmod<usize>,
}

#[cube]
impl Kernel for Random {
    fn run(&mut self) {
        let (row, block) = self.blocks.div_mod(ABSOLUTE_POS);
        if row >= self.rows {
            terminate!();
        }
        let mut words = Array::<u32>::new(4usize);
        words[0] = block as u32;
        words[1] = (block >> 16 >> 16) as u32;
        words[2] = self.states.word(row, 2usize);
        words[3] = self.states.word(row, 3usize);
        philox(&mut words, (self.states.word(row, 0usize), self.states.word(row, 1usize)));
        #[unroll]
        for i in 0..4usize {
            words[i] = u32::reinterpret(f32::cast_from(words[i] >> 8) * comptime!(0.5f32.powi(24)));
        }
        self.out.write_clipped(self.origin + row * self.len + 4 * block, &words, (4 * block, self.len), 4usize);
    }
}
