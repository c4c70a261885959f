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

    /// The first `count`, as collectives take them.
    pub fn states(&self, #[comptime] count: usize) -> Sequence<Array<u32>> {
        let monoid = Reducing { reducer: comptime!(self.reducer), count: 1usize };
        let mut states = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..count {
            let mut state = Array::new(monoid.words());
            monoid.set(&mut state, 0usize, &self.get(i));
            states.push(state);
        }
        states
    }

    /// Reduces the first `count` across a group, whose first unit then holds the results. The whole cube calls it.
    pub fn reduce(&mut self, #[comptime] count: usize, #[comptime] group: ReductionGroup) {
        let monoid = Reducing { reducer: comptime!(self.reducer), count: 1usize };
        let mut states = self.states(count);
        reduce::<Reducing>(&monoid, &mut states, group);
        #[unroll]
        for i in 0..count {
            self.set(i, &monoid.get(&states[i], 0usize));
        }
    }
}
