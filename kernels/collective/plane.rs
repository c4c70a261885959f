//! What the units of a plane do together.

use cubecl::prelude::*;

/// Units that vote together in [`match_any`].
pub const fn sub_plane_size(plane: Option<u32>) -> usize {
    match plane {
        Some(plane @ ..32) => plane as usize,
        _ => 32,
    }
}

/// A barrier for at least this unit's [`sub_plane_size`].
#[cube]
pub fn sync_sub_plane(#[comptime] plane: Option<u32>) {
    if comptime!(plane.is_some()) {
        sync_plane();
    } else {
        sync_cube();
    }
}

/// A bit for each unit among this one's [`sub_plane_size`] that has the same byte, by ballots.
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
