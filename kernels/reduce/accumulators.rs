//! The states that a unit holds, and reducing them across its group.

use cubecl::prelude::*;

use crate::kernels::collective::{cube::reduce::reduce, *};
use crate::kernels::numeric::*;

/// Several reductions in progress.
#[derive(CubeType)]
pub struct Accumulators {
    pub values: Array<Bits>,
    /// Unused unless the rule has extras.
    pub extras: Array<Bits>,
    #[cube(comptime)]
    pub reducer: Reducer,
}

#[cube]
impl Accumulators {
    /// `count` reductions over nothing.
    pub fn new(#[comptime] count: usize, #[comptime] reducer: Reducer) -> Accumulators {
        let mut values = Array::new(count);
        let mut extras = Array::new(count);
        let (value, extra) = identity(reducer);
        #[unroll]
        for i in 0..count {
            values[i] = value;
            extras[i] = extra;
        }
        Accumulators { values, extras, reducer }
    }

    /// Combines another state into state `i`.
    pub fn add(&mut self, #[comptime] i: usize, value: Bits, extra: Bits) {
        let (value, extra) = combine((self.values[i], self.extras[i]), (value, extra), comptime!(self.reducer));
        self.values[i] = value;
        self.extras[i] = extra;
    }

    /// Reduces the first `count` across a group, whose first unit then holds the results. The whole cube calls it.
    pub fn reduce(&mut self, #[comptime] count: usize, #[comptime] group: ReductionGroup) {
        let monoid = Reducing { reducer: comptime!(self.reducer) };
        let mut states = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..count {
            states.push(monoid.to_words((self.values[i], self.extras[i])));
        }
        reduce::<Reducing>(&monoid, &mut states, group);
        #[unroll]
        for i in 0..count {
            let (value, extra) = monoid.to_state(&states[i]);
            self.values[i] = value;
            self.extras[i] = extra;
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

    fn to_words(&self, state: (Bits, Bits)) -> Array<u32> {
        let each = comptime!(self.reducer.dtype.size().div_ceil(4));
        let mut words = Array::new(self.words());
        #[unroll]
        for i in 0..self.words() {
            let value = self.flip(if i < each { state.0 } else { state.1 });
            words[i] = u32::cast_from(value >> bits(comptime!((i % each * 32) as u64)));
        }
        words
    }

    /// Without extras, the second is a copy of the first.
    fn to_state(&self, words: &Array<u32>) -> (Bits, Bits) {
        let dtype = comptime!(self.reducer.dtype);
        let each = comptime!(dtype.size().div_ceil(4));
        let len = self.words();
        let (value, extra) = (join(words[0], words[each - 1], dtype), join(words[len - each], words[len - 1], dtype));
        (self.flip(value), self.flip(extra))
    }
}

#[cube]
impl Monoid for Reducing {
    fn words(&self) -> comptime_type!(usize) {
        comptime!(self.reducer.state_size() / 4)
    }

    fn identity(&self) -> Array<u32> {
        self.to_words(identity(comptime!(self.reducer)))
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        self.to_words(combine(self.to_state(a), self.to_state(b), comptime!(self.reducer)))
    }
}
