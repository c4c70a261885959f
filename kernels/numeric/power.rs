//! `pow` and `atan2`, with C's special cases.
//!
//! Shader languages promise little of either, so in `f32` they rest on series. `f64` uses the compiler's own, and plans
//! ask for it only where it has them.

use core::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use cubecl::prelude::*;

use super::convert::{Bits, Real, bits, one, real};
use super::dtype::DType;
use super::math::{divide, infinity, is_negative, magnitude, mul, nan, sign_bit};
use super::series::*;

/// `y * log2(m)` as a whole number and the rest, with 7 bits more than a product has. `s` is `(m - 1) / (m + 1)`.
#[cube]
fn precise_logarithm(y: f32, m: f32, s: f32) -> (f32, f32) {
    let scale = comptime!(f32::from_bits(((2.0 * LOG2_E) as f32).to_bits() & 0xffff_f000));
    let (ratio, sum) = (upper_half(s), upper_half(m + 1.0));
    let remainder = (exact::<f32>(exact::<f32>(m - 1.0) - ratio * sum)
        - ratio * exact::<f32>(m - exact::<f32>(sum - 1.0)))
        / (m + 1.0);
    let series = s * s * s * f32::cast_from(polynomial(Real::cast_from(s * s), comptime!(&ODD_RECIPROCALS[1..6])));
    let tail = ratio * comptime!((2.0 * LOG2_E - f64::from(scale)) as f32)
        + (remainder + series) * comptime!((2.0 * LOG2_E) as f32);
    let (high, upper) = (upper_half(ratio * scale), upper_half(y));
    let whole = (upper * high).floor();
    (
        whole,
        exact::<f32>(upper * high - whole)
            + exact::<f32>(y - upper) * high
            + y * (exact::<f32>(ratio * scale - high) + tail),
    )
}

/// `x` to the power `y` in `f32`, for a positive finite `x` and a finite `y`.
#[cube]
fn positive_power(x: u32, y: f32) -> f32 {
    // x = 2^e * m, with m within a factor √2 of 1. A subnormal is normalised by its conversion from an integer.
    let tiny = x < 0x0080_0000;
    let shifted = select(tiny, u32::reinterpret(f32::cast_from(x)), x) + (0x3f80_0000u32 - 0x3f35_04f3u32);
    let e = f32::cast_from(shifted >> 23) - select(tiny, 276.0f32, 127.0f32);
    let m = f32::reinterpret((shifted & 0x007f_ffff) + 0x3f35_04f3);
    let s = Real::cast_from((m - 1.0) / (m + 1.0));
    let log_m = f32::cast_from(s * real(2.0 * LOG2_E) * polynomial(s * s, comptime!(&ODD_RECIPROCALS[..5])));

    // The upper half of y times e is exact, so a large power loses nothing to it.
    let y = clamp(y, -1e30f32, 1e30f32);
    let upper = upper_half(y);
    let mut whole = (upper * e).floor();
    let of_e = exact::<f32>(upper * e - whole) + (y - upper) * e;
    let mut of_m = y * log_m;
    if of_m.abs() > 4.0 {
        let (more, rest) = precise_logarithm(y, m, f32::cast_from(s));
        whole += more;
        of_m = rest;
    }
    let rest = of_e + of_m;
    let nearest = (rest + 0.5).floor();
    let fraction = polynomial(Real::cast_from(rest - nearest) * real(LN_2), comptime!(&EXP[..8]));
    let power = u32::cast_from(clamp(whole + nearest, -200.0f32, 200.0f32) + 254.0);
    // Scaling in two steps, the first on the bits, reaches 0 and infinity with no factor out of range.
    let half = f32::reinterpret(u32::reinterpret(fraction) + ((power / 2 - 127) << 23));
    half * f32::reinterpret((power - power / 2) << 23)
}

/// C's `pow`.
#[cube]
pub fn power(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let (zero, unit) = (bits(0u64), bits(comptime!(one(dtype.widened()))));
    let (x, y) = (magnitude(a, dtype), magnitude(b, dtype));
    let exponent = Real::reinterpret(b);
    let mut size = if comptime!(dtype == DType::F64) {
        Bits::reinterpret(Real::reinterpret(x).powf(exponent))
    } else {
        Bits::reinterpret(positive_power(u32::cast_from(x), f32::cast_from(exponent)))
    };
    let whole = y >= unit && exponent.floor() == exponent;
    let mut result = select(is_negative(a, dtype), nan(dtype), size);
    if whole {
        // The first power is exact, and the square as good as a product.
        size = select(b == unit, x, select(exponent == real(2.0f64), mul(x, x, dtype), size));
        if exponent > real(2.0f64) && exponent < real(24.0f64) && Real::reinterpret(x).floor() == Real::reinterpret(x) {
            let product = Bits::reinterpret(repeated_product(Real::reinterpret(x), u32::cast_from(exponent)));
            size = select(product <= Bits::reinterpret(real(16_777_216.0f64)), product, size);
        }
        result = size | sign_of_whole_power(a, exponent, dtype);
    }
    // Less 1, a zero wraps around to join the infinity and the NaNs.
    if max(x - bits(1u64), y - bits(1u64)) >= infinity(dtype) - bits(1u64) || x == unit {
        let grows = select(is_negative(b, dtype), x < unit, x > unit);
        let limit = select(x == unit, unit, select(grows, infinity(dtype), zero));
        let signed = select(whole, limit | sign_of_whole_power(a, exponent, dtype), limit);
        let undefined = max(x, y) > infinity(dtype) || (x == unit && !whole);
        result = select(y == zero || a == unit, unit, select(undefined, nan(dtype), signed));
    }
    result
}

/// `base` to a power below 32, by squaring. It is exact if both are whole and the result has at most 24 bits.
#[cube]
fn repeated_product(base: Real, exponent: u32) -> Real {
    let mut product = real(1.0f64);
    #[unroll]
    for i in 0..5u32 {
        product = product * product * select(exponent & comptime!(16u32 >> i) == 0, real(1.0f64), base);
    }
    product
}

/// The sign bit of `a` if a whole `exponent` is odd.
#[cube]
fn sign_of_whole_power(a: Bits, exponent: Real, #[comptime] dtype: DType) -> Bits {
    let half = exponent * real(0.5f64);
    select(half.floor() == half, bits(0u64), a & sign_bit(dtype))
}

/// C's `atan2`.
#[cube]
pub fn angle(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let (y, x) = (magnitude(a, dtype), magnitude(b, dtype));
    let (small, large) = (min(x, y), max(x, y));
    // Two subnormals have the ratio of their bits, which no driver flushes.
    let tiny = large < bits(0x0080_0000u64);
    let above = select(tiny, Real::cast_from(small), Real::reinterpret(small));
    let below = select(tiny, Real::cast_from(large), Real::reinterpret(large));
    let ratio = select(small == bits(0u64), real(0.0f64), select(small == large, real(1.0f64), divide(above, below)));
    let octant = if comptime!(dtype == DType::F64) {
        ratio.atan()
    } else {
        let far = ratio > real(SQRT_2 - 1.0);
        let t = select(far, (ratio - real(1.0f64)) / (ratio + real(1.0f64)), ratio);
        t * polynomial(-(t * t), comptime!(&ODD_RECIPROCALS[..8])) + select(far, real(FRAC_PI_4), real(0.0f64))
    };
    let quadrant = select(y > x, real(FRAC_PI_2) - octant, octant);
    let half_turn = select(is_negative(b, dtype), real(PI) - quadrant, quadrant);
    select(large > infinity(dtype), nan(dtype), Bits::reinterpret(half_turn) | (a & sign_bit(dtype)))
}
