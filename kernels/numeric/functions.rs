//! Transcendental functions and activations, with C's special cases.
//!
//! Shader languages promise little of `pow`, `atan` and `tanh`, and lose bits of `exp` as its argument grows. So in
//! `f32` these rest on series.
//! `f64` uses the compiler's own, and plans ask for it only where it has them.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use cubecl::prelude::*;

use super::convert::{Bits, Real, bits, one, real};
use super::dtype::DType;
use super::math::{divide, infinity, is_nan, is_negative, magnitude, mul, nan, ordinal, sign_bit};
use super::operator::Activation;

/// The polynomial in `x` with these coefficients, lowest first.
#[cube]
fn polynomial(x: Real, #[comptime] coefficients: &'static [f64]) -> Real {
    let degree = comptime!(coefficients.len() - 1);
    let mut sum = real(comptime!(coefficients[degree]));
    #[unroll]
    for i in 0..degree {
        sum = sum * x + real(comptime!(coefficients[degree - 1 - i]));
    }
    sum
}

/// `atanh(x) / x` in `x²`, and `atan(x) / x` in `-x²`.
const ODD_RECIPROCALS: &[f64] = &[1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0, 1.0 / 15.0];
/// `e^x`, for `x` within half of `ln 2`.
const EXP: &[f64] = &[1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
/// `tanh(x) / x` in `x²`.
const TANH: &[f64] = &[1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0, -1382.0 / 155_925.0];
/// The normal distribution's tail past `x`, times `exp(x² / 2) / u`, in `u = 3 / (3 + x)`: the polynomial with the
/// least relative error for `x` up to 14, which is 9e-8.
const TAIL: &[f64] = &[
    0.132_954_881,
    0.133_575_127,
    0.112_417_966,
    0.119_916_216,
    -0.053_371_645_5,
    0.218_954_891,
    -0.271_278_143,
    0.129_594_758,
    -0.022_764_004_8,
];

/// The logarithm of the normal distribution's tail past `x`, to 1e-4: a least-squares fit up to 13.7, where a `bf16`
/// gelu underflows. It keeps falling from there.
const LOG_TAIL: &[f64] = &[
    -LN_2,
    -7.9793819e-1,
    -3.1781068e-1,
    -3.7515680e-2,
    6.0409985e-3,
    -7.1289019e-4,
    5.8416198e-5,
    -3.1112868e-6,
    9.6172302e-8,
    -1.3035153e-9,
];

/// The upper 12 bits of a float. A product of two such is exact.
#[cube]
fn upper_half(x: f32) -> f32 {
    f32::reinterpret(u32::reinterpret(x) & 0xffff_f000u32)
}

/// An exact difference, kept apart from the sum that it goes into. Mesa would regroup that, and round the difference
/// away.
#[cube]
fn exact(difference: f32) -> f32 {
    min(difference, 1e38f32)
}

/// `y * log2(m)` as a whole number and the rest, with 7 bits more than a product has. `s` is `(m - 1) / (m + 1)`.
#[cube]
fn precise_logarithm(y: f32, m: f32, s: f32) -> (f32, f32) {
    let scale = comptime!(f32::from_bits(((2.0 * LOG2_E) as f32).to_bits() & 0xffff_f000));
    let (ratio, sum) = (upper_half(s), upper_half(m + 1.0));
    let remainder = (exact(exact(m - 1.0) - ratio * sum) - ratio * exact(m - exact(sum - 1.0))) / (m + 1.0);
    let series = s * s * s * f32::cast_from(polynomial(Real::cast_from(s * s), comptime!(&ODD_RECIPROCALS[1..6])));
    let tail = ratio * comptime!((2.0 * LOG2_E - f64::from(scale)) as f32)
        + (remainder + series) * comptime!((2.0 * LOG2_E) as f32);
    let (high, upper) = (upper_half(ratio * scale), upper_half(y));
    let whole = (upper * high).floor();
    (whole, exact(upper * high - whole) + exact(y - upper) * high + y * (exact(ratio * scale - high) + tail))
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
    let of_e = exact(upper * e - whole) + (y - upper) * e;
    let mut of_m = y * log_m;
    if of_m.abs() > 4.0 {
        let (more, rest) = precise_logarithm(y, m, f32::cast_from(s));
        whole += more;
        of_m = rest;
    }
    let rest = of_e + of_m;
    let nearest = (rest + 0.5).floor();
    let fraction = polynomial(Real::cast_from(rest - nearest) * real(LN_2), EXP);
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
        t * polynomial(-(t * t), ODD_RECIPROCALS) + select(far, real(FRAC_PI_4), real(0.0f64))
    };
    let quadrant = select(y > x, real(FRAC_PI_2) - octant, octant);
    let half_turn = select(is_negative(b, dtype), real(PI) - quadrant, quadrant);
    select(large > infinity(dtype), nan(dtype), Bits::reinterpret(half_turn) | (a & sign_bit(dtype)))
}

/// Past this `exp(-x)` vanishes, even times `x` and the greatest number.
const fn vanishing(dtype: DType) -> f64 {
    if dtype.size() == 8 { 1500.0 } else { 208.0 }
}

/// `exp(-(x + rest))` as `f * h * h`, for an `x` that is not negative and a small `rest`. Whole, it can be subnormal where
/// its product with another number is not.
#[cube]
fn decay(x: Real, rest: Real, #[comptime] dtype: DType) -> (Real, Real) {
    if comptime!(dtype == DType::F32) {
        let x = f32::cast_from(min(x, real(comptime!(vanishing(dtype)))));
        let halvings = (x * comptime!(LOG2_E as f32) + 0.5).floor();
        // The product with the upper bits of ln 2 is exact.
        let upper = comptime!(f32::from_bits((LN_2 as f32).to_bits() & 0xffff_f000));
        let reduced = exact(halvings * upper - x) + halvings * comptime!((LN_2 - f64::from(upper)) as f32);
        let fraction = u32::reinterpret(polynomial(Real::cast_from(reduced) - rest, EXP));
        let each = min(u32::cast_from(halvings) / 2, 100u32);
        (
            Real::reinterpret(fraction - ((u32::cast_from(halvings) - 2 * each) << 23)),
            Real::reinterpret((127 - each) << 23),
        )
    } else {
        (real(1.0f64), ((x + rest) * real(-0.5f64)).exp())
    }
}

#[cube]
fn sigmoid(x: Real, #[comptime] dtype: DType) -> Real {
    let (f, h) = decay(x.abs(), real(0.0f64), dtype);
    let small = f * h * h;
    select(x < real(0.0f64), small, real(1.0f64)) / (real(1.0f64) + small)
}

/// `a * silu(b)`.
#[cube]
pub fn mul_silu(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let x = Real::reinterpret(b);
    let (f, h) = decay(x.abs(), real(0.0f64), dtype);
    let denominator = real(1.0f64) + f * h * h;
    let (f, h) = (select(x < real(0.0f64), f, real(1.0f64)), select(x < real(0.0f64), h, real(1.0f64)));
    let gate = Real::reinterpret(select(x < real(comptime!(-vanishing(dtype))), sign_bit(dtype), b));
    // Setting the sign again changes nothing. It stops NVIDIA's Vulkan from taking `h * h` first, which it would flush.
    let most = Bits::reinterpret((Real::reinterpret(a) * h) * (gate * f / denominator)) | ((a ^ b) & sign_bit(dtype));
    Bits::reinterpret(Real::reinterpret(most) * h)
}

/// The hyperbolic tangent of a magnitude.
#[cube]
fn tanh(x: Real, #[comptime] dtype: DType) -> Real {
    if comptime!(dtype == DType::F64) {
        x.tanh()
    } else {
        let small = (x * real(-2.0f64)).exp();
        select(x < real(0.35f64), x * polynomial(x * x, TANH), (real(1.0f64) - small) / (real(1.0f64) + small))
    }
}

/// The complementary error function of a magnitude, in `f64`.
#[cube]
fn erfc(z: Real) -> Real {
    // The series of erf below 2 and the continued fraction of erfc above both converge within 80 terms.
    let mut series = real(1.0f64);
    let mut fraction = z + real(1.0f64);
    for i in 0..80u32 {
        let n = Real::cast_from(80 - i) * real(0.5f64);
        series = real(1.0f64) + series * z * z / (n + n + real(0.5f64));
        fraction = z + n / fraction;
    }
    let scale = (-(z * z)).exp() * real(FRAC_2_SQRT_PI);
    select(z < real(2.0f64), real(1.0f64) - scale * z * series, scale * real(0.5f64) / fraction)
}

#[cube]
fn gelu(x: Bits, #[comptime] dtype: DType) -> Bits {
    // From here on the tail is 0 in any type.
    let distance = min(Real::reinterpret(x).abs(), real(comptime!(if dtype == DType::F64 { 42.0 } else { 15.0 })));
    // The normal distribution's tail is the product of these two.
    let (tail, last) = if comptime!(dtype == DType::F64) {
        (erfc(distance * real(FRAC_1_SQRT_2)), real(0.5f64))
    } else if comptime!(dtype == DType::F32) {
        let upper = Real::cast_from(upper_half(f32::cast_from(distance)));
        let lower = Real::cast_from(exact(f32::cast_from(distance - upper)));
        let (f, h) = decay(upper * upper * real(0.5f64), lower * (distance + upper) * real(0.5f64), dtype);
        let u = real(3.0f64) / (real(3.0f64) + distance);
        (u * polynomial(u, TAIL) * f * h, h)
    } else {
        (polynomial(distance, LOG_TAIL).exp(), real(1.0f64))
    };
    let below = Bits::reinterpret(distance * tail * last) | sign_bit(dtype);
    select(is_negative(x, dtype), below, Bits::reinterpret(Real::reinterpret(x) * (real(1.0f64) - tail * last)))
}

/// An activation of `x`. A NaN passes through.
#[cube]
pub fn activate(x: Bits, #[comptime] activation: Activation, #[comptime] dtype: DType) -> Bits {
    let result = match activation {
        Activation::Relu => select(is_negative(x, dtype), bits(0u64), x),
        Activation::Relu6 => {
            let six = if comptime!(dtype.is_float()) { Bits::reinterpret(real(6.0f64)) } else { bits(6u64) };
            select(is_negative(x, dtype), bits(0u64), select(ordinal(x, dtype) > ordinal(six, dtype), six, x))
        }
        Activation::Sigmoid => Bits::reinterpret(sigmoid(Real::reinterpret(x), dtype)),
        Activation::Tanh => {
            Bits::reinterpret(tanh(Real::reinterpret(magnitude(x, dtype)), dtype)) | (x & sign_bit(dtype))
        }
        Activation::Silu => mul_silu(bits(comptime!(one(dtype.widened()))), x, dtype),
        Activation::Gelu => gelu(x, dtype),
    };
    select(is_nan(x, dtype), x, result)
}
