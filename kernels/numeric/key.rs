//! From a stored key to its *ordered key*: an unsigned number, in words from the lowest, that sorts ascending as the
//! key should.

use cubecl::prelude::*;

use super::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub dtype: DType,
    /// Words in a stored key.
    pub stored: usize,
    pub descending: bool,
    /// The ordered key is `width` bits, from bit `low` of the key.
    pub low: u32,
    pub width: u32,
}

impl Key {
    /// The whole of a key.
    pub fn new(dtype: DType, descending: bool) -> Self {
        let width = if dtype == DType::Bool { 1 } else { dtype.bits() };
        Self { dtype, stored: dtype.size().div_ceil(4), descending, low: 0, width }
    }

    /// Words in an ordered key.
    pub fn words(&self) -> usize {
        (self.width as usize).div_ceil(32).max(1)
    }

    /// Bytes in an ordered key, each of which takes a radix sort or selection one pass.
    pub fn digits(&self) -> usize {
        (self.width as usize).div_ceil(8).max(1)
    }

    /// The bits that an ordered key has in one of its words.
    pub fn mask(&self, word: usize) -> u32 {
        ((1u64 << self.width.saturating_sub(32 * word as u32).min(32)) - 1) as u32
    }

    /// The sign bit and the infinity, within the key's top word.
    fn top(&self) -> (u32, u32) {
        (1 << ((self.dtype.bits() - 1) % 32), (self.dtype.infinity() >> (32 * (self.stored - 1))) as u32)
    }

    fn flip(&self, word: usize) -> u32 {
        if self.descending { self.mask(word) } else { 0 }
    }
}

/// The ordered key of a key. The zeros share one and so do the NaNs, and no float's is all ones.
#[cube]
pub fn to_ordered(element: &Array<u32>, #[comptime] key: Key) -> Array<u32> {
    let top = comptime!(key.stored - 1);
    let mut plain = Array::new(comptime!(key.stored + 1));
    #[unroll]
    for i in 0..key.stored {
        plain[i] = element[i];
    }
    let (sign, infinity) = (comptime!(key.top().0).runtime(), comptime!(key.top().1).runtime());
    if comptime!(key.dtype.is_float() && top == 0) {
        // Counted up from minus infinity, a negative NaN wraps round past the positive ones.
        let negative = u32::reinterpret(i32::reinterpret(element[0] << comptime!(32 - key.dtype.bits())) >> 31i32);
        let counted = (element[0] ^ (negative & !sign)) - negative + infinity;
        plain[0] = min(counted, 2 * infinity + 1) + (sign - infinity);
    } else if comptime!(key.dtype.is_float()) {
        let negative = element[top] >= sign;
        let (high, low) = (element[top] & (sign - 1), element[0]);
        let inexact = u32::cast_from(low != 0);
        let nan = high + inexact > infinity;
        plain[0] = select(nan, 0u32, select(negative, 0 - low, low));
        plain[top] = select(nan, sign + infinity + 1, select(negative, sign - high - inexact, sign + high));
    } else if comptime!(key.dtype.is_signed()) {
        plain[top] ^= comptime!(key.top().0);
    } else if comptime!(key.dtype == DType::Bool) {
        plain[0] = min(element[0], 1u32);
    }
    let mut ordered = Array::new(comptime!(key.words()));
    #[unroll]
    for i in 0..comptime!(key.words()) {
        let first = comptime!((i + key.low as usize / 32).min(top));
        let shift = comptime!(key.low % 32);
        let word = if shift == 0 {
            plain[first]
        } else {
            (plain[first] >> shift) | (plain[first + 1] << comptime!(32 - shift))
        };
        ordered[i] = (word & comptime!(key.mask(i))) ^ comptime!(key.flip(i));
    }
    ordered
}

/// The key of a one-word ordered key, and whether that is certain: not so if several keys share the ordered key.
#[cube]
pub fn from_ordered(ordered: u32, #[comptime] key: Key) -> (u32, bool) {
    let plain = ordered ^ comptime!(key.flip(0));
    let sign = comptime!(key.top().0).runtime();
    if comptime!(key.stored > 1 || key.width != key.dtype.bits()) {
        (plain, false.runtime())
    } else if comptime!(key.dtype.is_float()) {
        let nan = sign + comptime!(key.top().1 + 1);
        (select(plain < sign, (sign - plain) | sign, plain - sign), plain != sign && plain != nan)
    } else if comptime!(key.dtype.is_signed()) {
        (plain ^ sign, true.runtime())
    } else {
        (plain, true.runtime())
    }
}
