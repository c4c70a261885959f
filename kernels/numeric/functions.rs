//! Roots, rounding, exponentials, logarithms, sines and `erf`, with C's special cases.
//!
//! Shader languages promise a few bits of these, and lack them in `f64`. So all but the roots rest on series, which
//! have more terms in `f64`.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, TAU};

use cubecl::prelude::*;

use super::convert::{Bits, Real, Signed, bits, real};
use super::dtype::DType;
use super::math::{bias, infinity, is_finite, is_nan, is_negative, magnitude, mantissa, nan, sign_bit};
use super::operator::UnaryOp;
use super::series::*;

/// The bits of `1 / 2π` after the point, as far as the greatest `f64` needs them.
const TURNS: [u64; 18] = [
    0x28be_60db_9391_054a,
    0x7f09_d5f4_7d4d_3770,
    0x36d8_a566_4f10_e410,
    0x7f94_58ea_f7ae_f158,
    0x6dc9_1b8e_9093_74b8,
    0x0192_4bba_8274_6487,
    0x3f87_7ac7_2c4a_69cf,
    0xba20_8d7d_4bae_d121,
    0x3a67_1c09_ad17_df90,
    0x4e64_758e_60d4_ce7d,
    0x2721_17e2_ef7e_4a0e,
    0xc7fe_25ff_f781_6603,
    0xfbcb_c462_d682_9b47,
    0xdb4d_9fb3_c9f2_c26d,
    0xd3d1_8fd9_a797_fa8b,
    0x5d49_eeb1_faf9_7c5e,
    0xcf41_ce7d_e294_a4ba,
    0x9afe_d7ec_47e3_5742,
];

/// `erf(x) / x` in `x²`, but for a factor of `2 / √π`.
const ERF: &[f64] = &[1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0, 1.0 / 9360.0, -1.0 / 75_600.0];

/// `(log(1 + x) - x) / x²` where `1 + x` is within a factor √2 of 1, and `log(erfc(x))` from 0.75 to 4: the polynomials
/// that give `log` and `erf` the least relative error, which is below 5e-8.
const LOG: &[f64] = &[
    -4.99999916e-01,
    3.33339502e-01,
    -2.50017553e-01,
    1.99620719e-01,
    -1.65705073e-01,
    1.49179756e-01,
    -1.43075301e-01,
    8.73484837e-02,
];
const LOG_ERFC: &[f64] = &[
    -3.18621134e-04,
    -1.12697135e+00,
    -6.38738987e-01,
    -1.02213423e-01,
    2.12233829e-02,
    -2.74864851e-03,
    1.62009905e-04,
];

/// The bits of a positive constant, as the type that `dtype` is computed in.
const fn bits_of(value: f64, dtype: DType) -> u64 {
    by_width(dtype, (value as f32).to_bits() as u64, value.to_bits())
}

/// The leading bits of a constant: so few that its product with a whole number of 12 bits is exact.
const fn upper(value: f64, dtype: DType) -> f64 {
    f64::from_bits(value.to_bits() & (u64::MAX << by_width(dtype, 41, 21)))
}

/// Whether a float is so small that `x + x²` is `x`.
#[cube]
fn is_tiny(x: Bits, #[comptime] dtype: DType) -> bool {
    magnitude(x, dtype) < bits(comptime!(bits_of(1e-20, dtype)))
}

/// `x` rounded to a whole number, as `op` says.
#[cube]
pub fn whole(x: Bits, #[comptime] op: UnaryOp, #[comptime] dtype: DType) -> Bits {
    let size = magnitude(x, dtype);
    let below = Real::reinterpret(size).floor();
    let inexact = Bits::reinterpret(below) != size;
    let away = if comptime!(op == UnaryOp::Round) {
        let (rest, half) = (Real::reinterpret(size) - below, below * real(0.5f64));
        rest > real(0.5f64) || (rest == real(0.5f64) && half.floor() != half)
    } else if comptime!(op == UnaryOp::Floor) {
        inexact && is_negative(x, dtype)
    } else if comptime!(op == UnaryOp::Ceil) {
        inexact && !is_negative(x, dtype)
    } else {
        false.runtime()
    };
    let rounded = Bits::reinterpret(select(away, below + real(1.0f64), below)) | (x & sign_bit(dtype));
    select(is_finite(x, dtype), rounded, x)
}

/// The square root, or with `inverse` one over it.
#[cube]
pub fn root(x: Bits, #[comptime] inverse: bool, #[comptime] dtype: DType) -> Bits {
    // A subnormal is an integer times an even power of two. No driver flushes that integer.
    let subnormal = x < bits(comptime!(1u64 << mantissa(dtype)));
    let raised =
        select(subnormal, Real::cast_from(x << bits(comptime!(by_width(dtype, 1u64, 0)))), Real::reinterpret(x));
    let scale = comptime!(2f64.powi(by_width(dtype, 75, 537) * if inverse { 1 } else { -1 }));
    let root = if !inverse {
        raised.sqrt()
    } else if comptime!(dtype == DType::F64) {
        real(1.0f64) / raised.sqrt()
    } else {
        raised.inverse_sqrt()
    };
    // Zero and infinity are their own roots, and each other's inverses.
    let limit = if inverse { x ^ infinity(dtype) } else { x };
    let special = select(magnitude(x, dtype) == bits(0u64) || x == infinity(dtype), limit, nan(dtype));
    let is_ordinary = x - bits(1u64) < infinity(dtype) - bits(1u64);
    select(is_ordinary, Bits::reinterpret(select(subnormal, root * real(scale), root)), special)
}

/// `x` times `2^power`, where both that and `x` are normal numbers.
#[cube]
pub fn scaled_by(x: Real, power: i32, #[comptime] dtype: DType) -> Real {
    let steps = Bits::reinterpret(Signed::cast_from(power)) << bits(comptime!(mantissa(dtype)));
    Real::reinterpret(Bits::reinterpret(x) + steps)
}

/// `e^(x + rest)` as `2^n * (1 + e)`: it gives `n` and `e`. `x` is within 1,500, or 300 in `f32`, and `rest` is small.
#[cube]
pub fn reduced_exp(x: Real, rest: Real, #[comptime] dtype: DType) -> (i32, Real) {
    let n = (x * real(LOG2_E) + real(0.5f64)).floor();
    // The product with the upper bits of ln 2 is exact. The lower ones go on past those of an `f64`.
    let upper = comptime!(upper(LN_2, dtype));
    let lower = comptime!(LN_2 - upper + 2.319_046_813_846_299_6e-17);
    let r = exact::<Real>(x - n * real(upper)) - n * real(lower) + rest;
    (i32::cast_from(n), r * polynomial(r, comptime!(&EXP[1..by_width(dtype, 8, 14)])))
}

/// `e^x`, or with `less_one` that minus 1.
#[cube]
pub fn exp(x: Bits, #[comptime] less_one: bool, #[comptime] dtype: DType) -> Bits {
    let reach = real(comptime!(by_width(dtype, 110.0, 760.0)));
    let (n, excess) = reduced_exp(clamp(Real::reinterpret(x), -reach, reach), real(-0.0f64), dtype);
    // Scaling in two steps, the first on the bits, reaches 0 and infinity with no factor out of range.
    let whole = scaled_by(excess + real(1.0f64), n >> 1, dtype) * scaled_by(real(1.0f64), n - (n >> 1), dtype);
    if less_one {
        let power = scaled_by(real(1.0f64), clamp(n, -60i32, 60i32), dtype);
        let value = select(n > 60, whole, power * excess + exact::<Real>(power - real(1.0f64)));
        select(is_nan(x, dtype) || is_tiny(x, dtype), x, Bits::reinterpret(value))
    } else {
        select(is_nan(x, dtype), x, Bits::reinterpret(whole))
    }
}

/// The logarithm of a positive normal number over `2^lowered`. If that is near 1, `excess` is exactly how far above.
#[cube]
fn normal_log(x: Bits, lowered: i32, excess: Real, #[comptime] knows_excess: bool, #[comptime] dtype: DType) -> Bits {
    // x = 2^e * (1 + t), with 1 + t within a factor √2 of 1.
    let (point, least) = (comptime!(mantissa(dtype)), comptime!(bits_of(FRAC_1_SQRT_2, dtype)));
    let e = i32::cast_from(Signed::reinterpret(x - bits(least)) >> Signed::reinterpret(bits(point)));
    let m = scaled_by(Real::reinterpret(x), 0 - e, dtype);
    let t = select(knows_excess && e == 0, excess, exact::<Real>(m - real(1.0f64)));
    let near = if comptime!(dtype == DType::F64) {
        let s = t / (t + real(2.0f64));
        (s + s) * polynomial(s * s, ODD_RECIPROCALS)
    } else {
        t + t * t * polynomial(t, LOG)
    };
    Bits::reinterpret(Real::cast_from(e - lowered) * real(LN_2) + near)
}

/// The natural logarithm of `x`, or with `plus_one` of `1 + x`.
#[cube]
pub fn log(x: Bits, #[comptime] plus_one: bool, #[comptime] dtype: DType) -> Bits {
    let whole = if plus_one { Bits::reinterpret(Real::reinterpret(x) + real(1.0f64)) } else { x };
    let least_normal = bits(comptime!(1u64 << mantissa(dtype)));
    let mut result = normal_log(whole, 0i32, Real::reinterpret(x), plus_one, dtype);
    if whole - least_normal >= infinity(dtype) - least_normal {
        // A subnormal is normalised by its conversion from an integer.
        let lowered = comptime!(bias(dtype) as i32 + mantissa(dtype) as i32 - 1);
        let small = normal_log(Bits::reinterpret(Real::cast_from(whole)), lowered, real(0.0f64), false, dtype);
        let other = select(whole < least_normal, small, select(whole == infinity(dtype), whole, nan(dtype)));
        result = select(magnitude(whole, dtype) == bits(0u64), infinity(dtype) | sign_bit(dtype), other);
    }
    if plus_one { select(is_tiny(x, dtype), x, result) } else { result }
}

/// Word `i` of `1 / 2π`, of which the first is its whole part.
const fn turns_word(i: usize, dtype: DType) -> u64 {
    match i {
        0 => 0,
        _ if dtype.size() == 8 => TURNS[i - 1],
        _ => TURNS[(i - 1) / 2] >> (i % 2 * 32),
    }
}

/// The upper word of a product.
#[cube]
fn mul_high(a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.size() == 8) {
        let (half, low) = (bits(32u64), bits(0xffff_ffffu64));
        let middle = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half);
        (a >> half) * (b >> half) + (middle >> half) + (((a & low) * (b >> half) + (middle & low)) >> half)
    } else {
        Bits::cast_from(u32::mul_hi(u32::cast_from(a), u32::cast_from(b)))
    }
}

/// The fraction of a turn that a magnitude of 1/2 or more ends on, in all the bits of a word (Payne and Hanek).
#[cube]
fn phase(size: Bits, #[comptime] dtype: DType) -> Bits {
    let (point, width) = (comptime!(mantissa(dtype)), comptime!(dtype.widened().bits()));
    let digits = (size & bits(comptime!((1u64 << point) - 1))) | bits(comptime!(1u64 << point));
    // Earlier bits of the constant only count whole turns.
    let skipped = u32::cast_from(size >> bits(point)) - comptime!(bias(dtype) as u32 + point as u32 - width);
    let mut window = Array::<Bits>::new(3usize);
    #[unroll]
    for first in 0..comptime!(by_width(dtype, 5usize, 17)) {
        let reaches = skipped >= comptime!(first as u32 * width);
        #[unroll]
        for i in 0..3usize {
            window[i] = select(reaches, bits(comptime!(turns_word(first + i, dtype))), window[i]);
        }
    }
    let (up, down) = (Bits::cast_from(skipped % width), Bits::cast_from(comptime!(width - 1) - skipped % width));
    let high = (window[0] << up) | ((window[1] >> bits(1u64)) >> down);
    let low = (window[1] << up) | ((window[2] >> bits(1u64)) >> down);
    digits * high + mul_high(digits, low, dtype)
}

/// The sine, or the `cosine`.
#[cube]
pub fn sine(x: Bits, #[comptime] cosine: bool, #[comptime] dtype: DType) -> Bits {
    let (size, width) = (magnitude(x, dtype), comptime!(u64::from(dtype.widened().bits())));
    // The nearest number of quarter turns, and what is left. The first two parts of π / 2 have exact products.
    let (first, second) =
        (comptime!(upper(FRAC_PI_2, dtype)), comptime!(upper(FRAC_PI_2 - upper(FRAC_PI_2, dtype), dtype)));
    let third = comptime!(FRAC_PI_2 - first - second + 6.123_233_995_736_766e-17);
    let n = (min(Real::reinterpret(size), real(4096.0f64)) * real(FRAC_2_PI) + real(0.5f64)).floor();
    let mut r =
        exact::<Real>(exact::<Real>(Real::reinterpret(size) - n * real(first)) - n * real(second)) - n * real(third);
    let mut turn = Bits::cast_from(u32::cast_from(n)) << bits(comptime!(width - 2));
    if size >= bits(comptime!(bits_of(4096.0, dtype))) {
        turn = phase(size, dtype);
        let rest = Real::cast_from(Signed::reinterpret(turn << bits(2u64)));
        r = rest * real(comptime!(TAU / 2f64.powi(width as i32 + 2)));
    }
    let quarters = turn + bits(comptime!((if cosine { 3u64 } else { 1u64 }) << (width - 3)));
    let odd = quarters & bits(comptime!(1u64 << (width - 2))) != bits(0u64);
    let sin = r * polynomial(-(r * r), comptime!(&SIN[..by_width(dtype, 5, 9)]));
    let cos = polynomial(-(r * r), comptime!(&COS[..by_width(dtype, 6, 9)]));
    let sign = (if cosine { quarters } else { quarters ^ x }) & sign_bit(dtype);
    select(is_finite(x, dtype), Bits::reinterpret(select(odd, cos, sin)) ^ sign, nan(dtype))
}

/// `erf` and `erfc` of a finite magnitude, in `f64`.
#[cube]
pub fn error_functions(z: Real) -> (Real, Real) {
    // The series of erf below 2 and the continued fraction of erfc above both converge within 80 terms.
    let mut series = real(1.0f64);
    let mut fraction = z + real(1.0f64);
    for i in 0..80u32 {
        let n = Real::cast_from(80 - i) * real(0.5f64);
        series = real(1.0f64) + series * z * z / (n + n + real(0.5f64));
        fraction = z + n / fraction;
    }
    let scale = Real::reinterpret(exp(Bits::reinterpret(-(z * z)), false, DType::F64)) * real(FRAC_2_SQRT_PI);
    let (erf, erfc, near) = (scale * z * series, scale * real(0.5f64) / fraction, z < real(2.0f64));
    (select(near, erf, real(1.0f64) - erfc), select(near, real(1.0f64) - erf, erfc))
}

#[cube]
pub fn erf(x: Bits, #[comptime] dtype: DType) -> Bits {
    // From here on it is 1 in any type.
    let z = Real::reinterpret(min(magnitude(x, dtype), bits(comptime!(bits_of(by_width(dtype, 4.0, 6.0), dtype)))));
    let size = if comptime!(dtype == DType::F64) {
        error_functions(z).0
    } else {
        let far = real(1.0f64) - polynomial(z, LOG_ERFC).exp();
        select(z < real(0.75f64), z * (real(FRAC_2_SQRT_PI) * polynomial(z * z, ERF)), far)
    };
    select(is_nan(x, dtype), x, Bits::reinterpret(size) | (x & sign_bit(dtype)))
}
