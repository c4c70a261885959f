//! The arithmetic that the compilers disagree on, defined once. `dtype` says what the bits are.

use cubecl::prelude::*;

use super::convert::{Bits, Real, Signed, bits, real, unshared};
use super::dtype::DType;

/// Bits after the binary point in the float that `dtype` is computed in.
pub const fn mantissa(dtype: DType) -> u64 {
    if dtype.size() == 8 { 52 } else { 23 }
}

/// What that float's exponent field holds for 1.
pub const fn bias(dtype: DType) -> i64 {
    if dtype.size() == 8 { 1023 } else { 127 }
}

/// The sign bit.
#[cube]
pub fn sign_bit(#[comptime] dtype: DType) -> Bits {
    bits(comptime!(1u64 << (dtype.widened().bits() - 1)))
}

/// Positive infinity.
#[cube]
pub fn infinity(#[comptime] dtype: DType) -> Bits {
    bits(comptime!(dtype.widened().infinity()))
}

/// Negative infinity.
#[cube]
pub fn negative_infinity(#[comptime] dtype: DType) -> Bits {
    infinity(dtype) | sign_bit(dtype)
}

/// A quiet NaN.
#[cube]
pub fn nan(#[comptime] dtype: DType) -> Bits {
    bits(comptime!(dtype.widened().infinity() | 1 << (mantissa(dtype) - 1)))
}

/// A float without its sign.
#[cube]
pub fn magnitude(x: Bits, #[comptime] dtype: DType) -> Bits {
    x & bits(comptime!((1u64 << (dtype.widened().bits() - 1)) - 1))
}

/// Whether `x` is a NaN. No integer is.
#[cube]
pub fn is_nan(x: Bits, #[comptime] dtype: DType) -> bool {
    if comptime!(dtype.is_float()) { magnitude(x, dtype) > infinity(dtype) } else { false.runtime() }
}

/// Whether a float is neither infinite nor a NaN.
#[cube]
pub fn is_finite(x: Bits, #[comptime] dtype: DType) -> bool {
    magnitude(x, dtype) < infinity(dtype)
}

/// Whether a signed integer or a float has its sign bit set.
#[cube]
pub fn is_negative(x: Bits, #[comptime] dtype: DType) -> bool {
    if comptime!(dtype.is_signed() || dtype.is_float()) { x >= sign_bit(dtype) } else { false.runtime() }
}

/// `x`, or its integer negative.
#[cube]
pub fn negate_if(negate: bool, x: Bits) -> Bits {
    select(negate, bits(0u64) - x, x)
}

/// An unsigned number that orders as `x` does. The two zeros are equal, and NaNs lie past the infinities.
#[cube]
pub fn ordinal(x: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.is_float()) {
        negate_if(is_negative(x, dtype), magnitude(x, dtype)) ^ sign_bit(dtype)
    } else if comptime!(dtype.is_signed()) {
        x ^ sign_bit(dtype)
    } else {
        x
    }
}

/// The greater of two values, or the lesser. A NaN wins, and -0 is less than +0.
#[cube]
pub fn extreme(a: Bits, b: Bits, #[comptime] greatest: bool, #[comptime] dtype: DType) -> Bits {
    let (x, y) = (total_ordinal(a, dtype), total_ordinal(b, dtype));
    let better = if greatest { y > x } else { y < x };
    let b_is_nan = is_nan(b, dtype);
    let a_is_nan = is_nan(a, dtype);
    select(b_is_nan || (better && !a_is_nan), b, a)
}

/// As [`ordinal`], with -0 below +0.
#[cube]
pub fn total_ordinal(x: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.is_float()) {
        x ^ select(is_negative(x, dtype), bits(u64::MAX), sign_bit(dtype))
    } else {
        ordinal(x, dtype)
    }
}

/// `a + b`.
#[cube]
pub fn add(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.is_float()) { Bits::reinterpret(Real::reinterpret(a) + Real::reinterpret(b)) } else { a + b }
}

/// `a - b`.
#[cube]
pub fn sub(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.is_float()) { Bits::reinterpret(Real::reinterpret(a) - Real::reinterpret(b)) } else { a - b }
}

/// `a * b`.
#[cube]
pub fn mul(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.is_float()) { Bits::reinterpret(Real::reinterpret(a) * Real::reinterpret(b)) } else { a * b }
}

/// `a / b` for floats. Shader compilers multiply by the reciprocal, which is 0 for the largest divisors.
#[cube]
pub fn divide(a: Real, b: Real) -> Real {
    let scale = select(b.abs() > real(1e37f64), real(0.125f64), real(1.0f64));
    (a * scale) / (b * scale)
}

/// A `rough` quotient after one correction, which makes it exact where the true one is if `fma` rounds only once.
#[cube]
pub fn refined(rough: Real, dividend: Real, divisor: Real, #[comptime] dtype: DType) -> Real {
    let refined = fma(-fma(rough, divisor, -dividend), real(1.0f64) / divisor, rough);
    select(is_finite(Bits::reinterpret(refined), dtype), refined, rough)
}

/// `a / b` in `f32`, for a device with such an `fma`: the product with a reciprocal of 45 bits, rounded once. So
/// elements with one divisor take three instructions each.
#[cube]
pub fn divide_by_reciprocal(a: f32, b: f32) -> f32 {
    // Both parts of the reciprocal must be normal numbers.
    let usual = select(b.abs() < 1e-30f32, comptime!(2f32.powi(32)), 1.0f32);
    let scale = select(b.abs() > comptime!(2f32.powi(64)), comptime!(0.5f32.powi(64)), usual);
    let (dividend, divisor) = (a * scale, b * scale);
    let rough = 1.0f32 / divisor;
    // With the first part short of the whole, both have one sign, and zeros and infinities need no care.
    let is_ordinary = (u32::reinterpret(rough) << 1) - 1 < 0xfeff_ffffu32;
    let high = select(is_ordinary, f32::reinterpret(u32::reinterpret(rough) - 2), rough);
    let low = select(is_ordinary, fma(-high, divisor, 1.0f32) * rough, rough);
    fma(dividend, high, dividend * low)
}

/// The truncated quotient and the remainder of two integers, or with `floored` NumPy's. Both are 0 if `b` is.
#[cube]
pub fn divide_integers(a: Bits, b: Bits, #[comptime] floored: bool, #[comptime] dtype: DType) -> (Bits, Bits) {
    let zero = bits(0u64);
    let (a_negative, b_negative) = (is_negative(a, dtype), is_negative(b, dtype));
    let signs_differ = is_negative(a ^ b, dtype);
    let dividend = select(b == zero, zero, negate_if(a_negative, a));
    let divisor = max(negate_if(b_negative, b), bits(1u64));
    let whole = dividend / divisor;
    let quotient = negate_if(signs_differ, whole);
    let remainder = negate_if(a_negative, dividend - whole * divisor);
    let step_down = floored && signs_differ && remainder != zero;
    (select(step_down, quotient - bits(1u64), quotient), select(step_down, remainder + b, remainder))
}

/// `base` to the power `exponent`, wrapping. A negative exponent gives 0, except for bases 1 and -1.
#[cube]
pub fn integer_power(base: Bits, exponent: Bits, #[comptime] dtype: DType) -> Bits {
    let (zero, one) = (bits(0u64), bits(1u64));
    let negative = is_negative(exponent, dtype);
    let mut result = select(negative && base != one && base != bits(u64::MAX), zero, one);
    let mut rest = select(negative, exponent & one, exponent);
    let mut square = base;
    while rest != zero {
        result = select(rest & one != zero, result * square, result);
        square *= square;
        rest >>= one;
    }
    result
}

/// `a` shifted by `count`. A count that is negative or at least the width shifts everything out.
#[cube]
pub fn shift(a: Bits, count: Bits, #[comptime] left: bool, #[comptime] dtype: DType) -> Bits {
    let last = bits(comptime!(dtype.bits() as u64 - 1));
    let bounded = min(count, last);
    if comptime!(!left && dtype.is_signed()) {
        Bits::reinterpret(Signed::reinterpret(unshared::<Bits>(a)) >> Signed::reinterpret(bounded))
    } else {
        let shifted = if left { a << bounded } else { a >> bounded };
        select(count > last, bits(0u64), shifted)
    }
}

/// A finite magnitude as an integer and the exponent field that scales it.
#[cube]
fn significand(x: Bits, #[comptime] dtype: DType) -> (Bits, Bits) {
    let point = bits(comptime!(mantissa(dtype)));
    let exponent = max(x >> point, bits(1u64));
    (x - ((exponent - bits(1u64)) << point), exponent)
}

/// C's `fmod`, by long division of the significands, so it is exact.
#[cube]
pub fn remainder(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let zero = bits(0u64);
    let (x, y) = (magnitude(a, dtype), magnitude(b, dtype));
    let mut result = a;
    if x >= infinity(dtype) || y > infinity(dtype) || y == zero {
        result = nan(dtype);
    } else if x >= y {
        let spare = bits(comptime!(dtype.widened().bits() as u64 - 1 - mantissa(dtype)));
        let (dividend, high) = significand(x, dtype);
        let (divisor, low) = significand(y, dtype);
        let mut rest = dividend;
        let mut gap = high - low;
        loop {
            let step = min(gap, spare);
            rest = (rest << step) % divisor;
            gap -= step;
            if gap == zero {
                break;
            }
        }
        let lift = min(Bits::cast_from(rest.leading_zeros()) - spare, low - bits(1u64));
        let packed = (rest << lift) + ((low - bits(1u64) - lift) << bits(comptime!(mantissa(dtype))));
        result = select(rest == zero, zero, packed) | (a & sign_bit(dtype));
    }
    result
}

/// A tiny float's magnitude in units of the least subnormal.
#[cube]
fn in_least_units(x: Bits, #[comptime] dtype: DType) -> Real {
    let (digits, exponent) = significand(magnitude(x, dtype), dtype);
    let scale = ((exponent - bits(1u64)) << bits(comptime!(mantissa(dtype)))) + Bits::reinterpret(real(1.0f64));
    Real::cast_from(digits) * Real::reinterpret(scale)
}

/// `rest + b`, where `rest` is a NaN, or smaller than `b` and of the other sign. No driver can flush a subnormal of it.
#[cube]
fn add_opposite(rest: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let mut sum = add(rest, b, dtype);
    let larger = max(magnitude(rest, dtype), magnitude(b, dtype));
    if comptime!(dtype != DType::F16) && larger < bits(comptime!(64u64 << mantissa(dtype))) {
        let units = in_least_units(b, dtype) - in_least_units(rest, dtype);
        let least_normal = bits(comptime!(1u64 << mantissa(dtype)));
        let in_units = Real::cast_from(least_normal);
        let normal = Bits::reinterpret(units) - Bits::reinterpret(in_units) + least_normal;
        sum = select(units < in_units, Bits::cast_from(units), normal) | (b & sign_bit(dtype));
    }
    sum
}

/// NumPy's `divmod` for floats, which follows from the exact remainder.
#[cube]
pub fn floor_divide(a: Bits, b: Bits, #[comptime] dtype: DType) -> (Bits, Bits) {
    let zero = bits(0u64);
    let rest = remainder(a, b, dtype);
    let exact = magnitude(rest, dtype) == zero;
    let step_down = is_negative(rest ^ b, dtype);
    let step_down = step_down && !exact;
    let modulus = select(exact, b & sign_bit(dtype), select(step_down, add_opposite(rest, b, dtype), rest));

    let divisor = Real::reinterpret(b);
    let truncated = divide(Real::reinterpret(sub(a, rest, dtype)), divisor);
    let near = truncated - select(step_down, real(1.0f64), real(0.0f64));
    let floor = near.floor();
    let whole = Bits::reinterpret(select(near - floor > real(0.5f64), floor + real(1.0f64), floor));
    let sign = (a ^ b) & sign_bit(dtype);
    let quotient = select(is_nan(rest, dtype), nan(dtype), magnitude(whole, dtype) | sign);
    let x = magnitude(a, dtype);
    let by_zero = select(x == zero || x > infinity(dtype), nan(dtype), infinity(dtype) | sign);
    (select(magnitude(b, dtype) == zero, by_zero, quotient), modulus)
}
