//! A reducer, as collectives take it.

use cubecl::prelude::*;

use super::monoid::{Monoid, MonoidExpand};
use crate::kernels::numeric::*;

/// `count` reductions side by side. Its state is theirs, one after another.
#[derive(CubeType)]
pub struct Reducing {
    #[cube(comptime)]
    pub reducer: Reducer,
    #[cube(comptime)]
    pub count: usize,
}

#[cube]
impl Reducing {
    /// Its own inverse. The low word of an `f64` must not be stored plain: see `Binding::Pairs`.
    fn flip(&self, value: Bits) -> Bits {
        value ^ bits(comptime!(u64::from(self.reducer.dtype == DType::F64)))
    }

    /// Makes `state` that of reduction `j`.
    pub fn set(&self, words: &mut Array<u32>, #[comptime] j: usize, state: &Sequence<Bits>) {
        let (len, each) = (comptime!(self.reducer.state_size() / 4), comptime!(self.reducer.dtype.size().div_ceil(4)));
        #[unroll]
        for i in 0..len {
            let value = self.flip(state[comptime!(i / each)]);
            words[j * len + i] = u32::cast_from(value >> bits(comptime!((i % each * 32) as u64)));
        }
    }

    /// The state of reduction `j`.
    pub fn get(&self, words: &Array<u32>, #[comptime] j: usize) -> Sequence<Bits> {
        let dtype = comptime!(self.reducer.dtype);
        let (values, each) = (comptime!(self.reducer.values()), comptime!(dtype.size().div_ceil(4)));
        let mut state = Sequence::<Bits>::new();
        #[unroll]
        for k in j * values..(j + 1) * values {
            state.push(self.flip(join(words[k * each], words[k * each + each - 1], dtype)));
        }
        state
    }

    /// The state of one term for each reduction, or of none unless they `count`.
    pub fn of(&self, terms: &Sequence<Bits>, count: bool) -> Array<u32> {
        let mut words = Array::new(self.words());
        #[unroll]
        for j in 0..comptime!(self.count) {
            self.set(&mut words, j, &single(terms[j], 0u32, count, comptime!(self.reducer)));
        }
        words
    }

    /// The value that reduction `j` has reached.
    pub fn value(&self, words: &Array<u32>, #[comptime] j: usize) -> Bits {
        lower(&self.get(words, j), comptime!(self.reducer))
    }

    /// Those of all the reductions.
    pub fn values(&self, words: &Array<u32>) -> Sequence<Bits> {
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for j in 0..comptime!(self.count) {
            values.push(self.value(words, j));
        }
        values
    }
}

#[cube]
impl Monoid for Reducing {
    fn words(&self) -> comptime_type!(usize) {
        comptime!(self.count * self.reducer.state_size() / 4)
    }

    fn identity(&self) -> Array<u32> {
        let mut words = Array::new(self.words());
        #[unroll]
        for j in 0..comptime!(self.count) {
            self.set(&mut words, j, &identity(comptime!(self.reducer)));
        }
        words
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        let mut words = Array::new(self.words());
        #[unroll]
        for j in 0..comptime!(self.count) {
            self.set(&mut words, j, &combine(&self.get(a, j), &self.get(b, j), comptime!(self.reducer)));
        }
        words
    }
}
