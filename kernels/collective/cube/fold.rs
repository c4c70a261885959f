//! A reduction whose order does not depend on how its states are shared among units.
//!
//! It *folds in halves*: with the states numbered, it combines those that differ in the highest bit, then in the next,
//! and so on. So a unit may first fold its own, if they are a group's size apart. Missing ones count as the identity.
//! The monoid must be commutative to the bit, as a sum and a maximum are.

use cubecl::prelude::*;

use crate::kernels::collective::{
    Reducing, ReductionGroup,
    monoid::{Monoid, MonoidExpand, append, load, store},
};
use crate::kernels::{io::*, numeric::*};

/// The most states that a unit folds between two barriers.
const FAN_IN: usize = 16;

/// Folds every `step`th of some `states`, from number `first`.
#[cube]
fn fold_from<M: Monoid>(
    monoid: &M,
    states: &Sequence<Array<u32>>,
    #[comptime] first: usize,
    #[comptime] step: usize,
) -> Array<u32> {
    let count = states.len().comptime();
    if comptime!(first + step < count) {
        let even = fold_from::<M>(monoid, states, first, comptime!(2 * step));
        monoid.combine(&even, &fold_from::<M>(monoid, states, comptime!(first + step), comptime!(2 * step)))
    } else {
        let mut state = Array::new(monoid.words());
        copy_words(&states[first], &mut state, monoid.words());
        state
    }
}

/// Folds the `states` of all of a group's units, whose stride is a power of two. Each of them gets the result.
///
/// It has its own shared memory, so a second call from the same place needs a barrier first.
#[cube]
pub fn fold<M: Monoid>(monoid: &M, states: &Sequence<Array<u32>>, #[comptime] group: ReductionGroup) -> Array<u32> {
    let (words, stride) = (monoid.words(), group.stride);
    let mut state = fold_from::<M>(monoid, states, 0usize, 1usize);
    let lanes = comptime!((group.plane.unwrap_or(1) as usize / stride).clamp(1, group.size));
    if comptime!(lanes < group.size) {
        let mut shared = Shared::<[u32]>::new_slice(comptime!(words * group.units));
        let unit = UNIT_POS as usize;
        #[unroll]
        for round in 0..comptime!((group.size / lanes).ilog2().div_ceil(FAN_IN.ilog2())) {
            let span = comptime!(group.size / FAN_IN.pow(round));
            let apart = comptime!((span / FAN_IN).max(lanes));
            if round > 0 {
                sync_cube();
            }
            store::<M>(monoid, &state, shared.as_mut_slice(), unit, group.units);
            sync_cube();
            let first = unwrapping(unit - unit / stride % group.size / apart * comptime!(apart * stride));
            let mut others = Sequence::<Array<u32>>::new();
            #[unroll]
            for k in 0..comptime!(span / apart) {
                others.push(load::<M>(monoid, shared.as_slice(), first + comptime!(k * apart * stride), group.units));
            }
            copy_words(&fold_from::<M>(monoid, &others, 0usize, 1usize), &mut state, words);
        }
    }
    #[unroll]
    for level in 0..comptime!(lanes.ilog2()) {
        let mut other = Array::new(words);
        #[unroll]
        for i in 0..words {
            other[i] = plane_shuffle_xor(state[i], comptime!(((stride * lanes / 2) >> level) as u32));
        }
        append::<M>(monoid, &mut state, &other, true);
    }
    state
}

/// Folds each of some `values` over a group, side by side. A second call from the same place needs a barrier first.
#[cube]
pub fn fold_each(
    values: &Sequence<Bits>,
    #[comptime] reducer: Reducer,
    #[comptime] group: ReductionGroup,
) -> Sequence<Bits> {
    let (monoid, mut states) = (Reducing { reducer, count: values.len().comptime() }, Sequence::<Array<u32>>::new());
    states.push(monoid.of(values, true));
    monoid.values(&fold::<Reducing>(&monoid, &states, group))
}
