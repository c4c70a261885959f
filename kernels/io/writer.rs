//! Writing a view, without disturbing what lies beside its elements.

use cubecl::prelude::*;
use half::f16;

use super::binding::{Binding, BindingExpand, Floats, HalfFloats, VEC128_BYTES, misplanned, words};
use super::vector::{extract, insert, mask, pack, shift_of, word_of};

/// An output. Whole vectors and scalars have a binding each, or one for both, and never share a word.
#[derive(CubeType, CubeLaunch)]
pub struct Writer {
    pub vectors: Binding,
    pub scalars: Binding,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Writer {
    /// Writes one element, which has zeros above it. Its neighbours may be written by other units meanwhile.
    pub fn write(&mut self, index: usize, element: &Array<u32>) {
        write_scalar(&mut self.scalars, index, element, comptime!(self.size));
    }

    /// The vector of `count` elements that [`write_vector`](Self::write_vector) would replace.
    pub fn read_vector(&self, index: usize, #[comptime] count: usize) -> Array<u32> {
        let size = comptime!(self.size);
        if comptime!(count > 1 && count * size >= 4) {
            self.vectors.read_vector(index, count, size, true)
        } else {
            let mut vector = Array::new(comptime!(words(count, size)));
            #[unroll]
            for j in 0..count {
                insert(&mut vector, j, &self.scalars.read(index + j, size), size);
            }
            vector
        }
    }

    /// Writes the part of such a vector that lies within a row. `place` has its first column, which wraps below 0, and
    /// the row's length.
    pub fn write_clipped(
        &mut self,
        index: usize,
        vector: &Array<u32>,
        place: (usize, usize),
        #[comptime] count: usize,
    ) {
        let (column, len) = place;
        if column < len && column + count <= len {
            self.write_vector(index, vector, count);
        } else if count > 1 {
            #[unroll]
            for j in 0..count {
                if column + j < len {
                    self.write(index + j, &extract(vector, j, comptime!(self.size)));
                }
            }
        }
    }

    /// Writes a vector of `count` elements at `index`, which `count` divides. With no binding for vectors, it may lie
    /// anywhere.
    pub fn write_vector(&mut self, index: usize, vector: &Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.size);
        let len = comptime!(words(count, size));
        #[comptime]
        match &mut self.vectors {
            Binding::Vec128s(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / comptime!(VEC128_BYTES / size) + i] = pack::<Const<4>>(vector, comptime!(4 * i));
                }
            }
            Binding::FloatVec128s(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / 4 + i] =
                        HalfFloats::cast_from(Floats::reinterpret(pack::<Const<4>>(vector, comptime!(4 * i))));
                }
            }
            Binding::FloatWords(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[index + i] = f16::cast_from(f32::reinterpret(vector[i]));
                }
            }
            Binding::Pairs(buffer) =>
            {
                #[unroll]
                for i in 0..len / 2 {
                    buffer[index / comptime!(8 / size) + i] = pack::<Const<2>>(vector, comptime!(2 * i));
                }
            }
            Binding::Atomics(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i].store(vector[i]);
                }
            }
            Binding::Words(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i] = vector[i];
                }
            }
            _ =>
            {
                #[unroll]
                for j in 0..count {
                    write_scalar(&mut self.scalars, index + j, &extract(vector, j, size), size);
                }
            }
        }
    }
}

#[cube]
fn write_scalar(binding: &mut Binding, index: usize, element: &Array<u32>, #[comptime] size: usize) {
    #[comptime]
    match binding {
        Binding::Halves(buffer) => buffer[index] = u16::cast_from(element[0]),
        Binding::Bytes(buffer) => buffer[index] = u8::cast_from(element[0]),
        Binding::Pairs(buffer) => buffer[index] = pack::<Const<2>>(element, 0usize),
        Binding::FloatWords(buffer) => buffer[index] = f16::cast_from(f32::reinterpret(element[0])),
        Binding::Atomics(buffer) => {
            let shift = shift_of(index, size);
            let word = word_of(index, size);
            buffer[word].fetch_and(!(comptime!(mask(size)).runtime() << shift));
            buffer[word].fetch_or(element[0] << shift);
        }
        Binding::Words(buffer) =>
        {
            #[unroll]
            for i in 0..size / 4 {
                buffer[word_of(index, size) + i] = element[i];
            }
        }
        _ => misplanned(),
    }
}
