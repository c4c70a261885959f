//! From a stored index of any integer type to a position along an axis. It takes only 32-bit arithmetic.

use cubecl::prelude::*;

use super::convert::{Format, widen_word};
use super::dtype::DType;

/// The position that an `index` names along an axis of `extent`, which is at least `extent` if it names none.
///
/// A negative index counts from the end if it `wraps`.
#[cube]
pub fn position(index: &Array<u32>, extent: u32, #[comptime] dtype: DType, #[comptime] wraps: bool) -> u32 {
    let low = widen_word(index[0], comptime!(Format { dtype, native: false }));
    let high = if comptime!(dtype.size() == 8) {
        index[1]
    } else if comptime!(dtype.is_signed()) {
        0 - (low >> 31)
    } else {
        0u32.runtime()
    };
    // Without a carry, which is when the index is too far back, the sum is at least `extent`.
    let from_end = select(comptime!(wraps && dtype.is_signed()) && high == u32::MAX, low + extent, u32::MAX);
    select(high == 0, low, from_end)
}
