//! How much of each row is sorted, and where the results go.

use cubecl::prelude::*;

use crate::kernels::{io::*, numeric::*};

/// The shared memory that a kernel needs for [`Length::uniform`].
pub const LENGTH_WORDS: usize = 4;

/// How many elements of each row are sorted.
#[derive(CubeType, CubeLaunch)]
pub struct Length {
    pub capacity: usize,
    /// One row of one `u32`, which lowers it.
    pub counter: ComptimeOption<RowReader>,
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

    /// As [`get`](Self::get), for a length that decides which barriers are reached. The whole cube calls it.
    ///
    /// To a shader compiler, what units load from a writable buffer may differ among them.
    pub fn uniform(&self) -> usize {
        #[comptime]
        match &self.counter {
            ComptimeOption::Some(_) => {
                let mut shared = Shared::<[u32]>::new_slice(1usize);
                if UNIT_POS == 0 {
                    shared[0] = self.get() as u32;
                }
                workgroup_uniform_load(&shared[0]) as usize
            }
            ComptimeOption::None => self.capacity,
        }
    }
}

/// Where sorted keys go. Each has a *value*: its first position, unless the plan gave it another.
#[derive(CubeType, CubeLaunch)]
pub struct Results {
    pub keys: ComptimeOption<RowWriter>,
    /// Gets the values, or what they pick from the `payload`.
    pub values: ComptimeOption<RowWriter>,
    pub payload: ComptimeOption<RowReader>,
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

    pub fn write_value(&mut self, row: usize, column: usize, value: u32) {
        #[comptime]
        if let ComptimeOption::Some(values) = &mut self.values {
            let mut stored = element(value, 0u32, comptime!(values.writer.size));
            #[comptime]
            if let ComptimeOption::Some(payload) = &self.payload {
                copy_words(&payload.pick(row, value), &mut stored, comptime!(words(1, payload.reader.size)));
            }
            values.write(row, column, &stored);
        }
    }

    /// Writes the key from `position` of its row, and that value. Mostly the low word of its `ordered` key
    /// saves reading it.
    pub fn write_decoded(
        &mut self,
        keys: &RowReader,
        row: usize,
        column: usize,
        ordered: u32,
        position: u32,
        #[comptime] key: Key,
    ) {
        #[comptime]
        if let ComptimeOption::Some(target) = &mut self.keys {
            let (decoded, certain) = from_ordered(ordered, key);
            let mut stored = Array::new(key.stored);
            stored[0] = decoded;
            if !certain {
                copy_words(&keys.pick(row, position), &mut stored, key.stored);
            }
            target.write(row, column, &stored);
        }
        self.write_value(row, column, position);
    }
}
