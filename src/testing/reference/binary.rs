//! The binary operators and the activations.

use core::cmp::Ordering;
use core::f64::consts::{FRAC_1_SQRT_2, PI};

use super::array::{Expected, View, broadcast_shape};
use super::number::{encode, to_f64, width, working_precision, wrap};
use crate::{Activation, Binary, BinaryOp, DType, Scalar};

/// The result of [`binary`](crate::binary). A host scalar is an array of rank 0.
pub fn binary<'a>(op: Binary, a: View<'a>, b: View<'a>) -> Expected<'a> {
    let shape = broadcast_shape(a.shape(), b.shape());
    let (a, b, dtype) = (a.broadcast(&shape), b.broadcast(&shape), a.dtype());

    if op.kind.is_comparison() {
        let result = op.result.unwrap_or(DType::Bool);
        return Expected::new(result, shape, move |i| encode(result, holds(op.kind, a.get(i), b.get(i)).into()));
    }
    Expected::new(dtype, shape, move |i| finish(dtype, apply(op.kind, dtype, a.get(i), b.get(i)), op.activation))
}

/// Any operator but a comparison. Integers wrap to `dtype`; floats are not yet rounded.
pub(super) fn apply(op: BinaryOp, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(wrap(dtype, on_integers(op, width(dtype), a, b))),
        _ => Scalar::Float(on_floats(op, dtype, to_f64(a), to_f64(b))),
    }
}

/// The bits of a result after its activation.
pub(super) fn finish(dtype: DType, value: Scalar, activation: Option<Activation>) -> u64 {
    let working = if dtype.is_float() { working_precision(dtype, to_f64(value)).into() } else { value };
    encode(dtype, activation.map_or(value, |activation| activate(activation, working)))
}

/// Whether a comparison holds.
pub(super) fn holds(op: BinaryOp, a: Scalar, b: Scalar) -> bool {
    let order = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => to_f64(a).partial_cmp(&to_f64(b)),
    };
    match op {
        BinaryOp::Less => order.is_some_and(Ordering::is_lt),
        BinaryOp::LessEqual => order.is_some_and(Ordering::is_le),
        BinaryOp::Greater => order.is_some_and(Ordering::is_gt),
        BinaryOp::GreaterEqual => order.is_some_and(Ordering::is_ge),
        BinaryOp::Equal => order.is_some_and(Ordering::is_eq),
        BinaryOp::NotEqual => order.is_none_or(Ordering::is_ne),
        _ => panic!("{op:?} is not a comparison"),
    }
}

fn on_integers(op: BinaryOp, width: u32, a: i128, b: i128) -> i128 {
    use BinaryOp::*;
    let shift = if (0..width.into()).contains(&b) { b as u32 } else { width };
    let rounds_up = || a % b != 0 && (a < 0) != (b < 0);
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        SquaredDifference => (a - b).wrapping_mul(a - b),
        Div | FloorDiv | Rem | Mod if b == 0 => 0,
        FloorDiv if rounds_up() => a / b - 1,
        Mod if rounds_up() => a % b + b,
        Div | FloorDiv => a / b,
        Rem | Mod => a % b,
        Min => a.min(b),
        Max => a.max(b),
        Pow if b < 0 && a.abs() != 1 => 0,
        Pow => wrapping_pow(a, b.abs()),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        ShiftLeft => a << shift,
        ShiftRight => a >> shift,
        Atan2 | MulSilu | Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual => panic!("{op:?} of integers"),
    }
}

fn wrapping_pow(base: i128, exponent: i128) -> i128 {
    if exponent == 0 {
        return 1;
    }
    let even = wrapping_pow(base.wrapping_mul(base), exponent / 2);
    if exponent % 2 == 0 { even } else { even.wrapping_mul(base) }
}

fn on_floats(op: BinaryOp, dtype: DType, a: f64, b: f64) -> f64 {
    use BinaryOp::*;
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        SquaredDifference => working_precision(dtype, a - b).powi(2),
        Div => a / b,
        FloorDiv if b == 0.0 => a / b,
        FloorDiv => floor_divide(dtype, a, b).0,
        Rem => a % b,
        Mod => floor_divide(dtype, a, b).1,
        Min => minimum(a, b),
        Max => maximum(a, b),
        Pow => libm::pow(a, b),
        Atan2 => libm::atan2(a, b),
        MulSilu => a * to_f64(activate(Activation::Silu, b.into())),
        And | Or | Xor | ShiftLeft | ShiftRight => panic!("{op:?} of floats"),
        Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual => panic!("{op:?} is a comparison"),
    }
}

/// The quotient rounded down, and the remainder with the sign of `b`.
fn floor_divide(dtype: DType, a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    // `a - remainder` is a multiple of `b`, so only rounding keeps the quotient from being whole.
    let truncated = working_precision(dtype, ((a - remainder) / b).round());
    let crosses_zero = remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
    let (quotient, remainder) = if crosses_zero { (truncated - 1.0, remainder + b) } else { (truncated, remainder) };
    (quotient.copysign(a / b), remainder.copysign(b))
}

/// A NaN wins, and -0 is below +0.
fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { core::cmp::min_by(a, b, f64::total_cmp) }
}

fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

pub(super) fn activate(activation: Activation, value: Scalar) -> Scalar {
    let x = match (activation, value) {
        (Activation::Relu, Scalar::Int(x)) => return Scalar::Int(x.max(0)),
        (Activation::Relu6, Scalar::Int(x)) => return Scalar::Int(x.clamp(0, 6)),
        _ => to_f64(value),
    };
    Scalar::Float(match activation {
        Activation::Relu => maximum(x, 0.0),
        Activation::Relu6 => minimum(maximum(x, 0.0), 6.0),
        Activation::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Activation::Tanh => libm::tanh(x),
        Activation::Silu | Activation::Gelu | Activation::GeluTanh if x == f64::NEG_INFINITY => -0.0,
        Activation::Silu => x / (1.0 + libm::exp(-x)),
        Activation::Gelu => x * (libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        // 1 + tanh(z) is 2 / (1 + e^-2z), which does not cancel.
        Activation::GeluTanh => x / (1.0 + libm::exp(-(8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3)))),
    })
}
