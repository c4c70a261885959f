//! Writing a view, without disturbing what lies beside its elements.

use cubecl::prelude::*;
use half::f16;

use super::{
    binding::{Binding, BindingExpand, Floats, HalfFloats, QUAD, misplanned, words},
    vector::{lane, mask, shift_of, vector, word_of},
};

/// An output. Whole runs and single elements have a binding each, or one for both, and never share a word.
#[derive(CubeType, CubeLaunch)]
pub struct Sink {
    pub runs: Binding,
    pub singles: Binding,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Sink {
    /// Writes one element, which has zeros above it. Its neighbours may be written by other units meanwhile.
    pub fn write(&mut self, index: usize, element: &Array<u32>) {
        write_single(&mut self.singles, index, element, comptime!(self.size));
    }

    /// Writes a run of `count` elements at `index`, which `count` divides. With no binding for runs, it may lie anywhere.
    pub fn write_run(&mut self, index: usize, run: &Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.size);
        let len = comptime!(words(count, size));
        #[comptime]
        match &mut self.runs {
            Binding::Quads(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / comptime!(QUAD / size) + i] = vector::<Const<4>>(run, comptime!(4 * i));
                }
            }
            Binding::FloatQuads(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / 4 + i] =
                        HalfFloats::cast_from(Floats::reinterpret(vector::<Const<4>>(run, comptime!(4 * i))));
                }
            }
            Binding::FloatWords(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[index + i] = f16::cast_from(f32::reinterpret(run[i]));
                }
            }
            Binding::Pairs(buffer) =>
            {
                #[unroll]
                for i in 0..len / 2 {
                    buffer[index / comptime!(8 / size) + i] = vector::<Const<2>>(run, comptime!(2 * i));
                }
            }
            Binding::Atomics(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i].store(run[i]);
                }
            }
            Binding::Words(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i] = run[i];
                }
            }
            _ =>
            {
                #[unroll]
                for j in 0..count {
                    write_single(&mut self.singles, index + j, &lane(run, j, size), size);
                }
            }
        }
    }
}

#[cube]
fn write_single(binding: &mut Binding, index: usize, element: &Array<u32>, #[comptime] size: usize) {
    #[comptime]
    match binding {
        Binding::Halves(buffer) => buffer[index] = u16::cast_from(element[0]),
        Binding::Bytes(buffer) => buffer[index] = u8::cast_from(element[0]),
        Binding::Pairs(buffer) => buffer[index] = vector::<Const<2>>(element, 0usize),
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
