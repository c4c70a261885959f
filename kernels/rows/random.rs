//! Uniform random numbers, with the same bits on every device.

use cubecl::prelude::*;

use crate::kernels::numeric::philox::philox;
use crate::kernels::{io::*, launch::*};

/// A unit writes four elements of a dense list.
#[derive(CubeType, CubeLaunch)]
pub struct Random {
    /// The key, and the upper half of the counter.
    pub state: RowReader,
    pub out: Writer,
    pub origin: usize,
    pub len: usize,
}

#[cube]
impl Kernel for Random {
    fn run(&mut self) {
        let first = 4 * ABSOLUTE_POS;
        let mut words = Array::<u32>::new(4usize);
        words[0] = ABSOLUTE_POS as u32;
        words[1] = (ABSOLUTE_POS >> 16 >> 16) as u32;
        words[2] = self.state.word(0usize, 2usize);
        words[3] = self.state.word(0usize, 3usize);
        philox(&mut words, (self.state.word(0usize, 0usize), self.state.word(0usize, 1usize)));
        #[unroll]
        for i in 0..4usize {
            words[i] = u32::reinterpret(f32::cast_from(words[i] >> 8) * comptime!(0.5f32.powi(24)));
        }
        self.out.write_clipped(self.origin + first, &words, (first, self.len), 4usize);
    }
}
