//! Elements as bits and as numbers, and when two of them agree.

use half::{bf16, f16};

use crate::{DType, Scalar};

/// How far a float may lie from the right answer: `abs(got - want) <= atol + rtol * abs(want)`.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// The part in proportion to the right answer.
    pub rtol: f64,
    /// The fixed part.
    pub atol: f64,
}

/// Whether an element with the bits `got` passes for one with the bits `want`.
///
/// Equal bits pass, and so does a NaN for any NaN. Finite floats also pass within `tolerance`.
pub fn matches(dtype: DType, got: u64, want: u64, tolerance: Option<Tolerance>) -> bool {
    if got == want {
        return true;
    }
    let (Scalar::Float(got), Scalar::Float(want)) = (decode(dtype, got), decode(dtype, want)) else { return false };
    if !got.is_finite() || !want.is_finite() {
        return got.is_nan() && want.is_nan();
    }
    tolerance.is_some_and(|Tolerance { rtol, atol }| (got - want).abs() <= atol + rtol * want.abs())
}

/// The number that an element's bits stand for. A `bool` is 0 or 1.
pub fn decode(dtype: DType, bits: u64) -> Scalar {
    match dtype {
        DType::F16 => Scalar::Float(f16::from_bits(bits as u16).to_f64()),
        DType::BF16 => Scalar::Float(bf16::from_bits(bits as u16).to_f64()),
        DType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
        DType::F64 => Scalar::Float(f64::from_bits(bits)),
        DType::Bool => Scalar::Int((bits != 0).into()),
        _ => Scalar::Int(wrap(dtype, bits.into())),
    }
}

/// The bits of a number as an element. Floats round to nearest even, the half types by way of the `f32` that they are
/// computed in. Integers drop any fraction, and wrap.
pub fn encode(dtype: DType, value: Scalar) -> u64 {
    match dtype {
        DType::F16 => f16::from_f32(to_f64(value) as f32).to_bits().into(),
        DType::BF16 => bf16::from_f32(to_f64(value) as f32).to_bits().into(),
        DType::F32 => (to_f64(value) as f32).to_bits().into(),
        DType::F64 => to_f64(value).to_bits(),
        DType::Bool => (to_f64(value) != 0.0).into(),
        _ => integer(value) as u64 & u64::MAX >> (64 - width(dtype)),
    }
}

/// A number as a value of another type. Floats round once; integers wrap, or from a float are cut and saturate.
pub(crate) fn cast(dtype: DType, value: Scalar) -> Scalar {
    let single = match value {
        Scalar::Int(value) => value as f32,
        Scalar::Float(value) => value as f32,
    };
    let error = match value {
        Scalar::Int(value) => (single as i128 - value) as f64,
        Scalar::Float(value) => f64::from(single) - value,
    };
    let values = 1 << width(dtype);
    let least = if dtype.is_signed() { -values / 2 } else { 0 };
    let nearest = match (dtype, value) {
        // Of an inexact value's two neighbours in f32, the odd one is no tie between halves.
        (DType::F16 | DType::BF16, _) if error.is_normal() && single.to_bits() % 2 == 0 => {
            Scalar::from(if error > 0.0 { single.next_down() } else { single.next_up() })
        }
        (DType::F16 | DType::BF16 | DType::F32, _) => single.into(),
        (_, Scalar::Float(value)) if dtype.is_integer() => {
            Scalar::Int((value as i128).clamp(least, least + values - 1))
        }
        _ => value,
    };
    decode(dtype, encode(dtype, nearest))
}

/// The nearest `f64` to a number.
pub fn to_f64(value: Scalar) -> f64 {
    match value {
        Scalar::Float(value) => value,
        Scalar::Int(value) => value as f64,
    }
}

pub(super) fn integer(value: Scalar) -> i128 {
    match value {
        Scalar::Float(value) => value as i128,
        Scalar::Int(value) => value,
    }
}

/// Bits in an element.
pub(super) fn width(dtype: DType) -> u32 {
    8 * dtype.size() as u32
}

/// The value of an integer type that has the low bits of `value`.
pub(super) fn wrap(dtype: DType, value: i128) -> i128 {
    let spare = 128 - width(dtype);
    if dtype.is_signed() { value << spare >> spare } else { ((value as u128) << spare >> spare) as i128 }
}

/// Rounds to the precision that a float type is computed in.
pub(super) fn working_precision(dtype: DType, value: f64) -> f64 {
    if dtype == DType::F64 { value } else { f64::from(value as f32) }
}
