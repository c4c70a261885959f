//! Taking the pairs of a sort in place out of its way, as far as a count on the device.

use cubecl::prelude::*;

use super::results::Length;
use crate::kernels::{io::*, launch::*, numeric::*};

/// The keys that a payload of indices names. An index past them gets all ones.
#[derive(CubeType, CubeLaunch)]
pub struct LookUp {
    pub key_count: usize,
    /// Any other gets this ordered key, or without one 0.
    #[cube(comptime)]
    pub key: Option<Key>,
    #[cube(comptime)]
    pub stored_as: Key,
}

/// Copies a list's payload, and the key that lies beside each element or that it names.
#[derive(CubeType, CubeLaunch)]
pub struct CopyPairs {
    pub keys: RowReader,
    pub payload: RowReader,
    pub copied_keys: RowWriter,
    pub copied_payload: RowWriter,
    pub length: Length,
    pub look_up: ComptimeOption<LookUp>,
}

#[cube]
impl LookUp {
    fn ordered_key(&self, keys: &RowReader, index: u32) -> Array<u32> {
        let (key, stored_as) = (comptime!(self.key), comptime!(self.stored_as));
        let mut ordered = Array::new(stored_as.stored);
        if (index as usize) >= self.key_count {
            #[unroll]
            for word in 0..stored_as.stored {
                ordered[word] = comptime!(stored_as.mask(word));
            }
        } else if comptime!(key.is_some()) {
            let named = to_ordered(&keys.pick(0usize, index), comptime!(key.unwrap()));
            copy_words(&named, &mut ordered, comptime!(key.unwrap().words()));
        }
        ordered
    }
}

#[cube]
impl Kernel for CopyPairs {
    fn run(&mut self) {
        for place in range_stepped(ABSOLUTE_POS, self.length.get(), CUBE_COUNT * CUBE_DIM as usize) {
            let element = self.payload.read(0usize, place);
            let key = #[comptime]
            match &self.look_up {
                ComptimeOption::Some(look_up) => look_up.ordered_key(&self.keys, element[0]),
                ComptimeOption::None => self.keys.read(0usize, place),
            };
            self.copied_keys.write(0usize, place, &key);
            self.copied_payload.write(0usize, place, &element);
        }
    }
}
