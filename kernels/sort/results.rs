//! How much of each row is sorted, and where the results go.

use crate::kernels::{
    io::{
        binding::words,
        rows::{Lines, Target},
        vector::copy_words,
    },
    numeric::{
        element::element,
        key::{Key, decode},
    },
};
use cubecl::prelude::*;

/// How many elements of each row are sorted.
#[derive(CubeType, CubeLaunch)]
pub struct Length {
    pub capacity: usize,
    /// One row of one `u32`, which lowers it.
    pub counter: ComptimeOption<Lines>,
}

#[cube]
impl Length {
    pub fn get(&self) -> usize {
        #[comptime]
        match &self.counter {
            ComptimeOption::Some(counter) => min(counter.word(0usize, 0usize) as usize, self.capacity),
            ComptimeOption::None => self.capacity,
        }
    }
}

/// Where sorted keys go. Each has a *tag*: its first position, unless the plan gave it another.
#[derive(CubeType, CubeLaunch)]
pub struct Results {
    pub keys: ComptimeOption<Target>,
    /// Gets the tags, or what they pick from the `payload`.
    pub tags: ComptimeOption<Target>,
    pub payload: ComptimeOption<Lines>,
    /// Only this many of a row are written.
    pub keep: usize,
}

#[cube]
impl Results {
    pub fn write_key(&mut self, row: usize, column: usize, key: &Array<u32>) {
        #[comptime]
        if let ComptimeOption::Some(keys) = &mut self.keys {
            keys.write(row, column, key);
        }
    }

    pub fn write_tag(&mut self, row: usize, column: usize, tag: u32) {
        #[comptime]
        if let ComptimeOption::Some(tags) = &mut self.tags {
            let mut value = element(tag, 0u32, comptime!(tags.sink.size));
            #[comptime]
            if let ComptimeOption::Some(payload) = &self.payload {
                copy_words(&payload.pick(row, tag), &mut value, comptime!(words(1, payload.size)));
            }
            tags.write(row, column, &value);
        }
    }

    /// Writes the key from `position` of its row, and that tag. The low word of its `code` mostly saves reading it.
    pub fn write_coded(
        &mut self,
        keys: &Lines,
        row: usize,
        column: usize,
        code: u32,
        position: u32,
        #[comptime] key: Key,
    ) {
        #[comptime]
        if let ComptimeOption::Some(target) = &mut self.keys {
            let (decoded, certain) = decode(code, key);
            let mut value = Array::new(key.stored);
            value[0] = decoded;
            if !certain {
                copy_words(&keys.pick(row, position), &mut value, key.stored);
            }
            target.write(row, column, &value);
        }
        self.write_tag(row, column, position);
    }
}
