//! Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.

use cubecl::prelude::*;

const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
/// What each round adds to the key.
const STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// Turns a counter of four `words` into four random ones.
#[cube]
pub fn philox(words: &mut Array<u32>, key: (u32, u32)) {
    let (even, odd) = (comptime!(MULTIPLIERS[0]).runtime(), comptime!(MULTIPLIERS[1]).runtime());
    #[unroll]
    for round in 0..10u32 {
        let (first, third) = (words[0], words[2]);
        words[0] = u32::mul_hi(third, odd) ^ words[1] ^ (key.0 + comptime!(STEPS[0].wrapping_mul(round)));
        words[1] = third * odd;
        words[2] = u32::mul_hi(first, even) ^ words[3] ^ (key.1 + comptime!(STEPS[1].wrapping_mul(round)));
        words[3] = first * even;
    }
}
