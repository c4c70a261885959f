//! Floats with an exponent that does not run out, for products.
//!
//! A *scaled number* is a float within 2^±32 and a signed *scale*, and stands for the float times 2^(64 × scale).
//! Zeros, infinities and NaNs are their own float, whatever their scale.

use cubecl::prelude::*;

use super::convert::{Bits, Real, Signed, bits};
use super::dtype::DType;
use super::math::{bias, is_finite, magnitude, mantissa, sign_bit};

/// A scale stops here, so that two add up within 32 bits. It takes 500 million of the greatest `f32` to get there.
const MAX_SCALE: i64 = (1 << 30) - 8;

#[cube]
fn signed(#[comptime] value: i64) -> Signed {
    Signed::reinterpret(bits(comptime!(value as u64)))
}

/// The exponent of a normal float.
#[cube]
fn exponent(x: Bits, #[comptime] dtype: DType) -> Signed {
    Signed::reinterpret(magnitude(x, dtype) >> bits(comptime!(mantissa(dtype)))) - signed(comptime!(bias(dtype)))
}

/// A normal float times `2^power`, if that is normal too.
#[cube]
fn shifted(x: Bits, power: Signed, #[comptime] dtype: DType) -> Bits {
    x + (Bits::reinterpret(power) << bits(comptime!(mantissa(dtype))))
}

#[cube]
fn is_special(x: Bits, #[comptime] dtype: DType) -> bool {
    magnitude(x, dtype) == bits(0u64) || !is_finite(x, dtype)
}

/// The bits of `2^power`, which is normal.
#[cube]
fn two_to(#[comptime] power: i64, #[comptime] dtype: DType) -> Bits {
    bits(comptime!(((bias(dtype) + power) as u64) << mantissa(dtype)))
}

/// The scaled number for any float.
#[cube]
pub fn of(x: Bits, #[comptime] dtype: DType) -> (Bits, Bits) {
    let size = magnitude(x, dtype);
    let mut value = x;
    let mut scale = signed(0i64);
    if size - two_to(-32i64, dtype) >= two_to(32i64, dtype) - two_to(-32i64, dtype) {
        // A subnormal is its bits times the least one. Converting those, no driver flushes it.
        let least = comptime!(1 - bias(dtype) - mantissa(dtype) as i64);
        let subnormal = size - bits(1u64) < bits(comptime!((1u64 << mantissa(dtype)) - 1));
        let raised = shifted(Bits::reinterpret(Real::cast_from(size)), signed(comptime!(least % 64)), dtype);
        let normal = select(subnormal, raised | (x & sign_bit(dtype)), x);
        let steps =
            select(is_special(x, dtype), signed(0i64), (exponent(normal, dtype) + signed(32i64)) >> signed(6i64));
        value = shifted(normal, steps * signed(-64i64), dtype);
        scale = steps + select(subnormal, signed(comptime!(least / 64)), signed(0i64));
    }
    (value, Bits::reinterpret(scale))
}

#[cube]
pub fn mul(a: (Bits, Bits), b: (Bits, Bits), #[comptime] dtype: DType) -> (Bits, Bits) {
    let product = Real::reinterpret(a.0) * Real::reinterpret(b.0);
    // One step brings it back. That leaves a zero, an infinity or a NaN as it is.
    let size = magnitude(Bits::reinterpret(product), dtype);
    let step = select(size < two_to(-32i64, dtype), signed(-1i64), Signed::cast_from(size >= two_to(32i64, dtype)));
    let factor = Real::reinterpret(shifted(two_to(0i64, dtype), step * signed(-64i64), dtype));
    let scale = clamp(Signed::reinterpret(a.1 + b.1) + step, signed(comptime!(-MAX_SCALE)), signed(MAX_SCALE));
    (Bits::reinterpret(product * factor), Bits::reinterpret(scale))
}

/// The float nearest to a scaled number.
#[cube]
pub fn value(x: Bits, scale: Bits, #[comptime] dtype: DType) -> Bits {
    // Past these halves of its power, every float gives 0 or an infinity.
    let (least, most) =
        (comptime!((-33 - bias(dtype) - mantissa(dtype) as i64) >> 1), comptime!((33 + bias(dtype)) >> 1));
    let half = clamp(Signed::reinterpret(scale), signed(-32i64), signed(32i64)) * signed(32i64);
    let half = clamp(half, signed(least), signed(most));
    // Two normal factors, whose product rounds to a subnormal or overflows as it should.
    let product =
        Real::reinterpret(shifted(x, half, dtype)) * Real::reinterpret(shifted(two_to(0i64, dtype), half, dtype));
    select(is_special(x, dtype), x, Bits::reinterpret(product))
}
