//! Floats with an exponent that does not run out, for products.
//!
//! A *scaled number* is a float within 2^±32 and a signed *scale*, and stands for the float times 2^(64 × scale).
//! Zeros, infinities and NaNs are their own float.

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

/// The scaled number for a float that is not subnormal, times 2^(64 × `scale`).
#[cube]
fn balanced(x: Bits, scale: Signed, #[comptime] dtype: DType) -> (Bits, Bits) {
    let steps = select(is_special(x, dtype), signed(0i64), (exponent(x, dtype) + signed(32i64)) >> signed(6i64));
    let scale = max(min(scale + steps, signed(MAX_SCALE)), signed(comptime!(-MAX_SCALE)));
    (shifted(x, steps * signed(-64i64), dtype), Bits::reinterpret(scale))
}

/// The scaled number for any float.
#[cube]
pub fn of(x: Bits, #[comptime] dtype: DType) -> (Bits, Bits) {
    // A subnormal is its bits times the least one. Converting those, no driver flushes it.
    let least = comptime!(1 - bias(dtype) - mantissa(dtype) as i64);
    let size = magnitude(x, dtype);
    let subnormal = size - bits(1u64) < bits(comptime!((1u64 << mantissa(dtype)) - 1));
    let raised = shifted(Bits::reinterpret(Real::cast_from(size)), signed(comptime!(least % 64)), dtype);
    let normal = select(subnormal, raised | (x & sign_bit(dtype)), x);
    balanced(normal, select(subnormal, signed(comptime!(least / 64)), signed(0i64)), dtype)
}

#[cube]
pub fn mul(a: (Bits, Bits), b: (Bits, Bits), #[comptime] dtype: DType) -> (Bits, Bits) {
    balanced(Bits::reinterpret(Real::reinterpret(a.0) * Real::reinterpret(b.0)), Signed::reinterpret(a.1 + b.1), dtype)
}

/// The float nearest to a scaled number.
#[cube]
pub fn value(x: Bits, scale: Bits, #[comptime] dtype: DType) -> Bits {
    let own = exponent(x, dtype);
    let power = own + max(min(Signed::reinterpret(scale), signed(32i64)), signed(-32i64)) * signed(64i64);
    let power = max(min(power, signed(comptime!(bias(dtype) + 1))), signed(comptime!(-bias(dtype) - 64)));
    // Two normal factors, whose product rounds to a subnormal or overflows as it should.
    let half = power >> signed(1i64);
    let other = shifted(bits(comptime!((bias(dtype) as u64) << mantissa(dtype))), power - half, dtype);
    let product = Real::reinterpret(shifted(x, half - own, dtype)) * Real::reinterpret(other);
    select(is_special(x, dtype), x, Bits::reinterpret(product))
}
