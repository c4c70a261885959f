//! The rows that sorting kernels read and write.

use cubecl::prelude::*;

use super::key::{Key, decode};
use crate::kernels::{
    element::element,
    index::Walk,
    memory::{Binding, Sink, copy_words, words},
};

/// Where the elements of some rows lie.
#[derive(CubeType, CubeLaunch)]
pub struct Places {
    pub rows: Walk,
    /// Absent if it is 1.
    pub step: ComptimeOption<usize>,
}

#[cube]
impl Places {
    fn of(&self, row: usize, column: usize) -> usize {
        #[comptime]
        match &self.step {
            ComptimeOption::Some(step) => self.rows.locate(row) + column * *step,
            ComptimeOption::None => self.rows.locate(row) + column,
        }
    }
}

/// Rows to read.
#[derive(CubeType, CubeLaunch)]
pub struct Lines {
    pub buffer: Binding,
    pub places: Places,
    pub last_column: usize,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Lines {
    pub fn read(&self, row: usize, column: usize) -> Array<u32> {
        self.buffer.read(self.places.of(row, column), comptime!(self.size))
    }

    /// As [`read`](Self::read), for a column that comes from memory.
    pub fn pick(&self, row: usize, column: u32) -> Array<u32> {
        self.read(row, min(column as usize, self.last_column))
    }

    /// An element of one word or less.
    pub fn word(&self, row: usize, column: usize) -> u32 {
        let element = self.read(row, column);
        element[0]
    }
}

/// Rows to write.
#[derive(CubeType, CubeLaunch)]
pub struct Target {
    pub sink: Sink,
    pub places: Places,
}

#[cube]
impl Target {
    pub fn write(&mut self, row: usize, column: usize, element: &Array<u32>) {
        self.sink.write(self.places.of(row, column), element);
    }
}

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
