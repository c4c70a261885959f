//! The states that a unit holds, and reducing them across its group.

use cubecl::prelude::*;

use crate::kernels::collective::{cube::reduce::reduce, *};
use crate::kernels::numeric::*;

/// Several reductions in progress.
#[derive(CubeType)]
pub struct Accumulators {
    /// One state after another.
    values: Array<Bits>,
    #[cube(comptime)]
    pub reducer: Reducer,
}

#[cube]
impl Accumulators {
    /// `count` reductions over nothing.
    pub fn new(#[comptime] count: usize, #[comptime] reducer: Reducer) -> Accumulators {
        let mut accumulators = Accumulators { values: Array::new(comptime!(count * reducer.values())), reducer };
        #[unroll]
        for i in 0..count {
            accumulators.set(i, &identity(reducer));
        }
        accumulators
    }

    pub fn get(&self, #[comptime] i: usize) -> Sequence<Bits> {
        let len = comptime!(self.reducer.values());
        let mut state = Sequence::<Bits>::new();
        #[unroll]
        for k in 0..len {
            state.push(self.values[comptime!(i * len + k)]);
        }
        state
    }

    pub fn set(&mut self, #[comptime] i: usize, state: &Sequence<Bits>) {
        let len = comptime!(self.reducer.values());
        #[unroll]
        for k in 0..len {
            self.values[comptime!(i * len + k)] = state[k];
        }
    }

    /// Combines another state into state `i`.
    pub fn add(&mut self, #[comptime] i: usize, state: &Sequence<Bits>) {
        let combined = combine(&self.get(i), state, comptime!(self.reducer));
        self.set(i, &combined);
    }

    /// Reduces the first `count` across a group, whose first unit then holds the results. The whole cube calls it.
    pub fn reduce(&mut self, #[comptime] count: usize, #[comptime] group: ReductionGroup) {
        let monoid = Reducing { reducer: comptime!(self.reducer) };
        let mut states = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..count {
            states.push(monoid.to_words(&self.get(i)));
        }
        reduce::<Reducing>(&monoid, &mut states, group);
        #[unroll]
        for i in 0..count {
            self.set(i, &monoid.to_state(&states[i]));
        }
    }
}

/// A reducer, as collectives take it.
#[derive(CubeType)]
struct Reducing {
    #[cube(comptime)]
    reducer: Reducer,
}

#[cube]
impl Reducing {
    /// Its own inverse. The low word of an `f64` must not be stored plain: see `Binding::Pairs`.
    fn flip(&self, value: Bits) -> Bits {
        value ^ bits(comptime!(u64::from(self.reducer.dtype == DType::F64)))
    }

    fn to_words(&self, state: &Sequence<Bits>) -> Array<u32> {
        let each = comptime!(self.reducer.dtype.size().div_ceil(4));
        let mut words = Array::new(self.words());
        #[unroll]
        for i in 0..self.words() {
            let value = self.flip(state[comptime!(i / each)]);
            words[i] = u32::cast_from(value >> bits(comptime!((i % each * 32) as u64)));
        }
        words
    }

    fn to_state(&self, words: &Array<u32>) -> Sequence<Bits> {
        let dtype = comptime!(self.reducer.dtype);
        let each = comptime!(dtype.size().div_ceil(4));
        let mut state = Sequence::<Bits>::new();
        #[unroll]
        for k in 0..comptime!(self.reducer.values()) {
            state.push(self.flip(join(words[k * each], words[k * each + each - 1], dtype)));
        }
        state
    }
}

#[cube]
impl Monoid for Reducing {
    fn words(&self) -> comptime_type!(usize) {
        comptime!(self.reducer.state_size() / 4)
    }

    fn identity(&self) -> Array<u32> {
        self.to_words(&identity(comptime!(self.reducer)))
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        self.to_words(&combine(&self.to_state(a), &self.to_state(b), comptime!(self.reducer)))
    }
}
