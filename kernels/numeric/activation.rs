//! The activations. Those of half types take the compiler's `exp`, which is quick and has bits enough for them.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, SQRT_2};

use cubecl::prelude::*;

use super::convert::{Bits, Real, bits, one, real};
use super::dtype::DType;
use super::functions::{error_functions, exp, reduced_exp, scaled_by};
use super::math::{is_nan, is_negative, magnitude, ordinal, sign_bit};
use super::operator::Activation;
use super::series::*;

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

/// Past this `exp(-x)` vanishes, even times `x` and the greatest number.
const fn vanishing(dtype: DType) -> f64 {
    if dtype.size() == 8 { 1500.0 } else { 208.0 }
}

/// `exp(-(x + rest))` as `f * h * h`, for an `x` that is not negative and a small `rest`. Whole, it can be subnormal
/// where its product with another number is not.
#[cube]
fn decay(x: Real, rest: Real, #[comptime] dtype: DType) -> (Real, Real) {
    if comptime!(dtype.size() > 2) {
        let (n, excess) = reduced_exp(-min(x, real(comptime!(vanishing(dtype)))), -rest, dtype);
        let each = max((n + 1) >> 1, comptime!(by_width(dtype, -100i32, -1000)));
        (scaled_by(excess + real(1.0f64), n - 2 * each, dtype), scaled_by(real(1.0f64), each, dtype))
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
    let quotient =
        if comptime!(dtype.size() > 2) { gate * f / denominator } else { gate * rough_reciprocal(denominator, dtype) };
    // Setting the sign again changes nothing. It stops NVIDIA's Vulkan from taking `h * h` first, which it would flush.
    let most = Bits::reinterpret((Real::reinterpret(a) * h) * quotient) | ((a ^ b) & sign_bit(dtype));
    Bits::reinterpret(Real::reinterpret(most) * h)
}

#[cube]
fn silu(x: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype == DType::F16) {
        // It vanishes long before the exponential overflows.
        let value = Real::reinterpret(x);
        let gated = value * rough_reciprocal(real(1.0f64) + (-value).exp(), dtype);
        select(value < real(-60.0f64), sign_bit(dtype), Bits::reinterpret(gated))
    } else {
        mul_silu(bits(comptime!(one(dtype.widened()))), x, dtype)
    }
}

/// The hyperbolic tangent of a magnitude.
#[cube]
fn tanh(x: Real, #[comptime] dtype: DType) -> Real {
    if comptime!(dtype == DType::F64) {
        let excess = Real::reinterpret(exp(Bits::reinterpret(x * real(-2.0f64)), true, dtype));
        excess.abs() / (excess + real(2.0f64))
    } else {
        let small = (x * real(-2.0f64)).exp();
        select(x < real(0.35f64), x * polynomial(x * x, TANH), (real(1.0f64) - small) / (real(1.0f64) + small))
    }
}

#[cube]
fn gelu(x: Bits, #[comptime] dtype: DType) -> Bits {
    // From here on the tail is 0 in any type.
    let distance = min(Real::reinterpret(x).abs(), real(comptime!(if dtype == DType::F64 { 42.0 } else { 15.0 })));
    // The normal distribution's tail is the product of these two.
    let (tail, last) = if comptime!(dtype == DType::F64) {
        (error_functions(distance * real(FRAC_1_SQRT_2)).1, real(0.5f64))
    } else if comptime!(dtype == DType::F32) {
        let upper = Real::cast_from(upper_half(f32::cast_from(distance)));
        let lower = Real::cast_from(exact::<f32>(f32::cast_from(distance - upper)));
        let (f, h) = decay(upper * upper * real(0.5f64), lower * (distance + upper) * real(0.5f64), dtype);
        let u = real(3.0f64) / (real(3.0f64) + distance);
        (u * polynomial(u, TAIL) * f * h, h)
    } else {
        (polynomial(distance, LOG_TAIL).exp(), real(1.0f64))
    };
    let below = Bits::reinterpret(distance * tail * last) | sign_bit(dtype);
    select(is_negative(x, dtype), below, Bits::reinterpret(Real::reinterpret(x) * (real(1.0f64) - tail * last)))
}

/// `x * sigmoid(z)`, which is the form with `tanh`, without its cancellation.
#[cube]
fn gelu_tanh(x: Bits, #[comptime] dtype: DType) -> Bits {
    // From here on the gate is 0 or 1 in any type.
    let distance = min(Real::reinterpret(x).abs(), real(30.0f64));
    let slope = comptime!(FRAC_2_SQRT_PI * SQRT_2);
    let z = distance * (real(slope) + real(comptime!(0.044715 * slope)) * distance * distance);
    let (f, h) = decay(z, real(0.0f64), dtype);
    let gate = rough_reciprocal(real(1.0f64) + f * h * h, dtype);
    // As in `mul_silu`, the sign parts the two small factors.
    let below = Real::reinterpret(Bits::reinterpret(distance * f * gate * h) | (x & sign_bit(dtype))) * h;
    Bits::reinterpret(select(is_negative(x, dtype), below, Real::reinterpret(x) * gate))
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
        Activation::Silu => silu(x, dtype),
        Activation::Gelu => gelu(x, dtype),
        Activation::GeluTanh => gelu_tanh(x, dtype),
    };
    select(is_nan(x, dtype), x, result)
}
