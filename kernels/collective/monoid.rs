//! The operators that collectives are generic over.

use cubecl::prelude::*;

use crate::kernels::numeric::*;

/// An associative operator with an identity. Its *state* is any values, held as the words that they fill: one number, a
/// maximum with a sum, or a count with a mean and a spread.
#[cube]
pub trait Monoid: CubeType {
    /// Words in a state.
    fn words(&self) -> comptime_type!(usize);

    fn identity(&self) -> Array<u32>;

    /// `a` comes from earlier units than `b`.
    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32>;
}

/// What a scan gives a unit: the combination of the states before its own, and of all.
#[derive(CubeType)]
pub struct Scanned {
    pub before: Array<u32>,
    pub total: Array<u32>,
}

/// Combines a `later` state into `state`, if `wanted`.
#[cube]
pub fn append<M: Monoid>(monoid: &M, state: &mut Array<u32>, later: &Array<u32>, wanted: bool) {
    let combined = monoid.combine(&*state, later);
    #[unroll]
    for i in 0..monoid.words() {
        state[i] = select(wanted, combined[i], state[i]);
    }
}

/// Puts a state in a slot of shared memory. Its words lie `pitch` apart, so that neighbouring slots share no bank.
#[cube]
pub fn store<M: Monoid>(monoid: &M, state: &Array<u32>, shared: &mut [u32], slot: usize, #[comptime] pitch: usize) {
    #[unroll]
    for i in 0..monoid.words() {
        shared[i * pitch + slot] = state[i];
    }
}

/// The state that [`store`] put in a slot.
#[cube]
pub fn load<M: Monoid>(monoid: &M, shared: &[u32], slot: usize, #[comptime] pitch: usize) -> Array<u32> {
    let mut state = Array::new(monoid.words());
    #[unroll]
    for i in 0..monoid.words() {
        state[i] = shared[i * pitch + slot];
    }
    state
}

/// The wrapping sum of `u32`s.
#[derive(CubeType)]
pub struct Sum {}

#[cube]
impl Monoid for Sum {
    fn words(&self) -> comptime_type!(usize) {
        1usize
    }

    fn identity(&self) -> Array<u32> {
        element(0u32, 0u32, 4usize)
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        element(a[0] + b[0], 0u32, 4usize)
    }
}

/// The bits that any of some `u32`s has.
#[derive(CubeType)]
pub struct Union {}

#[cube]
impl Monoid for Union {
    fn words(&self) -> comptime_type!(usize) {
        1usize
    }

    fn identity(&self) -> Array<u32> {
        element(0u32, 0u32, 4usize)
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        element(a[0] | b[0], 0u32, 4usize)
    }
}
