//! Looking up the keys that a list of indices names.

use super::results::Length;
use crate::kernels::{
    io::{
        rows::{Lines, Target},
        vector::copy_words,
    },
    launch::{Kernel, KernelExpand},
    numeric::{
        element::element,
        key::{Key, encode},
    },
};
use cubecl::prelude::*;

/// Copies a list of `indices`, and the `coded` codes of the keys that it names. An index past `key_count` gets all ones.
///
/// Without a `key`, every other gets 0.
#[derive(CubeType, CubeLaunch)]
pub struct GatherCodes {
    pub keys: Lines,
    pub indices: Lines,
    pub codes: Target,
    pub copy: Target,
    pub length: Length,
    pub key_count: usize,
    #[cube(comptime)]
    pub key: Option<Key>,
    #[cube(comptime)]
    pub coded: Key,
}

#[cube]
impl Kernel for GatherCodes {
    fn run(&mut self) {
        let (keys, indices, codes, copy) = (&self.keys, &self.indices, &mut self.codes, &mut self.copy);
        let key = comptime!(self.key);
        let coded = comptime!(self.coded);
        for place in range_stepped(ABSOLUTE_POS, self.length.get(), CUBE_COUNT * CUBE_DIM as usize) {
            let index = indices.word(0usize, place);
            let mut code = Array::new(coded.stored);
            if (index as usize) < self.key_count {
                if comptime!(key.is_some()) {
                    copy_words(
                        &encode(&keys.read(0usize, index as usize), comptime!(key.unwrap())),
                        &mut code,
                        coded.stored,
                    );
                }
            } else {
                #[unroll]
                for word in 0..coded.stored {
                    code[word] = comptime!(coded.mask(word));
                }
            }
            codes.write(0usize, place, &code);
            copy.write(0usize, place, &element(index, 0u32, 4usize));
        }
    }
}
