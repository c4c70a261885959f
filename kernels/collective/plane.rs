//! What the lanes of a plane do together. A plane holds consecutive units, which the device's probe has proved.

use cubecl::prelude::*;

use super::monoid::{Monoid, MonoidExpand, Scanned, append};
use crate::kernels::io::*;

/// Reduces the states of `size` lanes that are `stride` apart, both powers of two. The first of them holds the result.
#[cube]
pub fn reduce<M: Monoid>(monoid: &M, state: &mut Array<u32>, #[comptime] stride: usize, #[comptime] size: usize) {
    #[unroll]
    for level in 0..comptime!(size.ilog2() as usize) {
        let mut other = Array::new(monoid.words());
        #[unroll]
        for i in 0..monoid.words() {
            other[i] = plane_shuffle_xor(state[i], comptime!((stride << level) as u32));
        }
        append::<M>(monoid, state, &other, true);
    }
}

/// As [`reduce`], but all those lanes hold the result, with the same bits.
#[cube]
pub fn all_reduce<M: Monoid>(monoid: &M, state: &mut Array<u32>, #[comptime] stride: usize, #[comptime] size: usize) {
    reduce::<M>(monoid, state, stride, size);
    #[unroll]
    for i in 0..monoid.words() {
        state[i] = plane_shuffle(state[i], UNIT_POS_PLANE & comptime!(!((stride * (size - 1)) as u32)));
    }
}

/// The state of the lane `distance` members before this one in its group, or the identity if there is none.
#[cube]
fn earlier<M: Monoid>(
    monoid: &M,
    state: &Array<u32>,
    member: u32,
    #[comptime] distance: u32,
    #[comptime] stride: u32,
) -> Array<u32> {
    let mut other = monoid.identity();
    #[unroll]
    for i in 0..monoid.words() {
        other[i] = select(member >= distance, plane_shuffle_up(state[i], comptime!(distance * stride)), other[i]);
    }
    other
}

/// Scans the states of such lanes. A lane that is alone takes no plane operation.
#[cube]
pub fn scan<M: Monoid>(monoid: &M, state: &Array<u32>, #[comptime] stride: usize, #[comptime] size: usize) -> Scanned {
    let mut total = Array::new(monoid.words());
    copy_words(state, &mut total, monoid.words());
    if size == 1 {
        Scanned { before: monoid.identity(), total }
    } else {
        let (stride, last) = (comptime!(stride as u32), comptime!(size as u32 - 1));
        let member = (UNIT_POS_PLANE / stride) & last;
        #[unroll]
        for level in 0..comptime!(size.ilog2()) {
            let combined =
                monoid.combine(&earlier::<M>(monoid, &total, member, comptime!(1u32 << level), stride), &total);
            copy_words(&combined, &mut total, monoid.words());
        }
        let before = earlier::<M>(monoid, &total, member, 1u32, stride);
        #[unroll]
        for i in 0..monoid.words() {
            total[i] = plane_shuffle(total[i], UNIT_POS_PLANE | comptime!(stride * last));
        }
        Scanned { before, total }
    }
}

/// Units in a *sub-plane*: those that vote together in [`match_any`].
pub const fn sub_plane_size(plane: Option<u32>) -> usize {
    match plane {
        Some(plane @ ..32) => plane as usize,
        _ => 32,
    }
}

/// A barrier for at least this unit's sub-plane.
#[cube]
pub fn sync_sub_plane(#[comptime] plane: Option<u32>) {
    if comptime!(plane.is_some()) {
        sync_plane();
    } else {
        sync_cube();
    }
}

/// A bit for each unit of this one's sub-plane that has the same byte, by ballots.
#[cube]
pub fn match_any(byte: u32, #[comptime] plane: u32) -> u32 {
    let mut votes = Sequence::<u32>::new();
    #[unroll]
    for bit in 0..8u32 {
        let ballot = plane_ballot(byte & comptime!(1u32 << bit) != 0);
        votes.push(if plane > 32 {
            ballot.extract_dynamic(UNIT_POS_PLANE as usize / 32)
        } else {
            ballot.extract(0usize)
        });
    }
    if plane < 16 {
        having(&votes, byte, 0usize, 8usize) & comptime!((1u32 << plane) - 1)
    } else {
        // Each unit works out who has the nibble that is its own number, which takes no selecting, and others ask it.
        let first = if plane > 32 { UNIT_POS_PLANE / 32 * 32 } else { 0u32.runtime() };
        let low = plane_shuffle(having(&votes, UNIT_POS, 0usize, 4usize), first + (byte & 15));
        low & plane_shuffle(having(&votes, UNIT_POS, 4usize, 4usize), first + (byte >> 4))
            & comptime!(u32::MAX >> (32 - plane.min(32)))
    }
}

/// The units whose `count` bits from bit `first` are the lowest of `value`.
#[cube]
fn having(votes: &Sequence<u32>, value: u32, #[comptime] first: usize, #[comptime] count: usize) -> u32 {
    let mut units = u32::MAX.runtime();
    #[unroll]
    for bit in 0..count {
        units &= votes[first + bit] ^ (((value >> comptime!(bit as u32)) & 1) - 1);
    }
    units
}
