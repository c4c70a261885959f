//! Looking up the keys that a list of indices names.

use cubecl::prelude::*;

use super::results::Length;
use crate::kernels::{io::*, launch::*, numeric::*};

/// Copies a list of `indices`, and the ordered form of each key that it names, as a `stored_as`. An index past
/// `key_count` gets all ones. Without a `key`, every other gets 0.
#[derive(CubeType, CubeLaunch)]
pub struct LookUpKeys {
    pub keys: RowReader,
    pub indices: RowReader,
    pub ordered_keys: RowWriter,
    pub copy: RowWriter,
    pub length: Length,
    pub key_count: usize,
    #[cube(comptime)]
    pub key: Option<Key>,
    #[cube(comptime)]
    pub stored_as: Key,
}

#[cube]
impl Kernel for LookUpKeys {
    fn run(&mut self) {
        let (keys, indices, ordered_keys, copy) = (&self.keys, &self.indices, &mut self.ordered_keys, &mut self.copy);
        let key = comptime!(self.key);
        let stored_as = comptime!(self.stored_as);
        for place in range_stepped(ABSOLUTE_POS, self.length.get(), CUBE_COUNT * CUBE_DIM as usize) {
            let index = indices.word(0usize, place);
            let mut ordered = Array::new(stored_as.stored);
            if (index as usize) < self.key_count {
                if comptime!(key.is_some()) {
                    copy_words(
                        &to_ordered(&keys.read(0usize, index as usize), comptime!(key.unwrap())),
                        &mut ordered,
                        stored_as.stored,
                    );
                }
            } else {
                #[unroll]
                for word in 0..stored_as.stored {
                    ordered[word] = comptime!(stored_as.mask(word));
                }
            }
            ordered_keys.write(0usize, place, &ordered);
            copy.write(0usize, place, &element(index, 0u32, 4usize));
        }
    }
}
