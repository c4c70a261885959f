//! A few consecutive elements, held in registers as the 32-bit words that they fill in memory.

use cubecl::prelude::*;

use super::binding::words;

/// Moves `len` words, and the `last` after them, down until the narrow element at `index` starts the first.
#[cube]
pub fn realign(vector: &mut Array<u32>, last: u32, index: usize, #[comptime] len: usize, #[comptime] size: usize) {
    let shift = shift_of(index, size);
    #[unroll]
    for i in 0..len {
        let next = if comptime!(i + 1 < len) { vector[i + 1] } else { last };
        vector[i] = (vector[i] >> shift) | ((next << 1) << (31 - shift));
    }
}

/// The distance from `address` up to a multiple of `grain`, a power of two.
#[cube]
pub fn to_multiple(address: usize, #[comptime] grain: usize) -> usize {
    (0 - address) % grain
}

/// Some words of a vector, from `first`.
#[cube]
pub fn pack<N: Size>(vector: &Array<u32>, #[comptime] first: usize) -> Vector<u32, N> {
    let mut packed = Vector::<u32, N>::empty();
    #[unroll]
    for i in 0..packed.vector_size() {
        packed.insert(i, vector[first + i]);
    }
    packed
}

/// An index, with its top bit known to be clear. Constants added to it then fold into the address.
#[cube]
pub fn unwrapping(index: usize) -> usize {
    (index << 1) >> 1
}

/// Ones over an element of at most four bytes.
pub const fn mask(size: usize) -> u32 {
    u32::MAX >> (32 - 8 * size)
}

/// The first word of the element at `index`.
#[cube]
pub fn word_of(index: usize, #[comptime] size: usize) -> usize {
    if size < 4 { index / comptime!(4 / size) } else { index * comptime!(size / 4) }
}

/// Where in its word the narrow element at `index` starts.
#[cube]
pub fn shift_of(index: usize, #[comptime] size: usize) -> u32 {
    (index as u32 * comptime!(8 * size as u32)) & 31
}

/// The narrow element at `index`, out of the word that holds it.
#[cube]
pub fn narrow(word: u32, index: usize, #[comptime] size: usize) -> u32 {
    (word >> shift_of(index, size)) & comptime!(mask(size))
}

/// Element `j` of a vector, with zeros above it.
#[cube]
pub fn extract(vector: &Array<u32>, #[comptime] j: usize, #[comptime] size: usize) -> Array<u32> {
    let first = comptime!(j * size / 4);
    let mut element = Array::new(comptime!(words(1, size)));
    if size < 4 {
        element[0] = (vector[first] >> comptime!((j * size % 4 * 8) as u32)) & comptime!(mask(size));
    } else {
        #[unroll]
        for i in 0..size / 4 {
            element[i] = vector[first + i];
        }
    }
    element
}

/// Makes `element`, which has zeros above it, element `j` of a vector. A vector is filled in order.
#[cube]
pub fn insert(vector: &mut Array<u32>, #[comptime] j: usize, element: &Array<u32>, #[comptime] size: usize) {
    let first = comptime!(j * size / 4);
    if comptime!(j * size % 4 != 0) {
        vector[first] |= element[0] << comptime!((j * size % 4 * 8) as u32);
    } else {
        #[unroll]
        for i in 0..comptime!(words(1, size)) {
            vector[first + i] = element[i];
        }
    }
}

/// Fills a vector of `count` elements with one.
#[cube]
pub fn splat(vector: &mut Array<u32>, element: &Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
    #[unroll]
    for j in 0..count {
        insert(vector, j, element, size);
    }
}

/// Copies the first `len` words.
#[cube]
pub fn copy_words(from: &Array<u32>, to: &mut Array<u32>, #[comptime] len: usize) {
    #[unroll]
    for i in 0..len {
        to[i] = from[i];
    }
}

/// Where word `index` of a shared array lies. The gaps spread any power-of-two stride over all the banks.
#[cube]
pub fn banked(index: usize) -> usize {
    index + (index >> 5) + (index >> 10)
}

/// The length of a shared array that holds `words` through [`banked`].
pub const fn banked_len(words: usize) -> usize {
    words + words / 32 + words / 1024
}
