//! Handing a state from one cube to another, with no fence.
//!
//! A *slot* starts as zeros, and takes each word of the state and then each word inverted. A pair that agrees is right in
//! whichever order the two stores arrive.

use cubecl::prelude::*;

#[derive(CubeType)]
pub struct Slot {
    /// Its first word, and the distance to the next.
    pub start: usize,
    pub stride: usize,
    /// Words in a state.
    #[cube(comptime)]
    pub len: usize,
    /// Otherwise an earlier launch has written it, and it has no inverted words.
    #[cube(comptime)]
    pub is_awaited: bool,
}

#[cube]
impl Slot {
    fn place(&self, #[comptime] word: usize) -> usize {
        self.start + word * self.stride
    }

    /// Of one that is awaited.
    pub fn clear(&self, words: &[Atomic<u32>]) {
        #[unroll]
        for i in 0..comptime!(2 * self.len) {
            words[self.place(i)].store(0u32);
        }
    }

    pub fn write(&self, words: &[Atomic<u32>], state: &Array<u32>) {
        #[unroll]
        for i in 0..comptime!(self.len) {
            words[self.place(i)].store(state[i]);
            if comptime!(self.is_awaited) {
                words[self.place(comptime!(self.len + i))].store(!state[i]);
            }
        }
    }

    /// Reads it into `state`, and says whether it has been written.
    pub fn poll(&self, words: &[Atomic<u32>], state: &mut Array<u32>) -> bool {
        let mut agreeing = u32::MAX.runtime();
        #[unroll]
        for i in 0..comptime!(self.len) {
            state[i] = words[self.place(i)].load();
            if comptime!(self.is_awaited) {
                agreeing &= state[i] ^ words[self.place(comptime!(self.len + i))].load();
            }
        }
        agreeing == u32::MAX
    }
}
