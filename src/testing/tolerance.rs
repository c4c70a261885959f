//! How far each operation's results may lie from the reference.

use super::Op;
use super::reference::{self, Array, Expected, Tolerance, View, decode, matches, resolve, to_f64};
use super::spread::spread;
use crate::{Activation, Binary, BinaryOp, DType, Dense, Pool, ReduceOp, tensor::layout::count};

/// The size of the floats that sums are judged for: uniform up to this, or standard normal.
pub const MAGNITUDE: f64 = 4.0;

/// What an operation computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// It only moves elements.
    None,
    Binary(Binary),
    Bias(Option<Activation>),
    Filter,
    Gradient,
    Cast,
    Reduce(ReduceOp),
    Dense(Dense),
    Expression,
    Softmax {
        log: bool,
    },
    Norm,
    Draw,
}

/// About how many input elements one element of a result rests on.
pub fn terms(op: &Op, operands: &[View], result: &Expected) -> usize {
    match op {
        Op::Binary(_) | Op::SortIndices(_) | Op::Map(_) => 1,
        Op::RowMajor(op) => terms(op, operands, result),
        Op::ReduceOf { .. } => (count(&op.terms(operands)[0].shape) / result.len().max(1)).max(1),
        Op::Dense(_) => operands[0].shape()[1].max(1),
        Op::Scan(options) => result.shape[resolve(options.axis, result.shape.len())].max(1),
        Op::Scatter(options) | Op::ScatterElements(options) => {
            operands[2].shape()[resolve(options.axis, result.shape.len())] + 1
        }
        _ => (count(operands[0].shape()) / result.len().max(1)).max(1),
    }
}

/// The error that element `i` of result `k` of an expression may have. It is infinite if any value may be right.
pub fn expression_error(op: &Op, operands: &[View], k: usize, i: usize) -> f64 {
    let resized = match op {
        Op::RowMajor(op) => return expression_error(op, operands, k, i),
        Op::Then { .. } if operands[0].dtype().is_float() => 26e-6 * MAGNITUDE,
        Op::Then { .. } => 2e-6 * 2f64.powi(operands[0].dtype().bits() as i32),
        _ => 0.0,
    };
    spread(&op.terms(operands)[k], i, resized)
}

/// Whether the bits `got` may stand for the element at row-major index `i` of `result` number `k`, which has the bits
/// `want`.
pub fn passes(op: &Op, operands: &[View], (k, result): (usize, &Expected), i: usize, [got, want]: [u64; 2]) -> bool {
    if got == want {
        return true;
    }
    let op = if let Op::RowMajor(op) = op { op } else { op };
    let (dtype, terms) = (result.dtype, terms(op, operands, result) as f64);
    let within = |relative, absolute| matches(dtype, got, want, Some(rounding(dtype, relative, absolute)));
    // The roundings of a long sum mostly cancel, so it must also be within a bound that grows with the root of its
    // terms.
    let sum = |relative, each: f64, scale: f64| {
        within(relative, each * terms * scale) && within(20.0, 20.0 * (terms.sqrt() * scale + 0.1))
    };
    match op.arithmetic(operands.len()) {
        Arithmetic::Expression => {
            let (error, Tolerance { rtol, atol }) = (expression_error(op, operands, k, i), rounding(dtype, 1e-9, 0.0));
            let tolerance = if error > 0.0 {
                Tolerance { rtol, atol: atol + error * (1.0 + rtol) }
            } else {
                Tolerance { rtol: 0.0, atol: 0.0 }
            };
            error == f64::INFINITY || matches(dtype, got, want, Some(tolerance))
        }
        Arithmetic::Filter if dtype.is_integer() => is_near_tie(op, &operands[0], i, got),
        Arithmetic::Draw => matches!(op, Op::Sample(options) if options.is_near(operands, i, got as usize)),
        _ if !dtype.is_float() => false,
        Arithmetic::None => false,
        Arithmetic::Binary(binary) => {
            let pair = [0, 1].map(|side| to_f64(operands[side].broadcast(&result.shape).get(i)));
            binary_passes(binary, operands[0].dtype(), pair, got)
        }
        Arithmetic::Bias(activation) if activation.is_some_and(Activation::is_smooth) => within(16.0, 2.0),
        Arithmetic::Bias(_) => within(0.0, 0.0),
        Arithmetic::Filter => within(16.0, 10.0 * MAGNITUDE),
        Arithmetic::Gradient => within(16.0, 10.0 * MAGNITUDE * terms.sqrt()),
        // A cast is exact, but for the sign of a zero and a flushed subnormal.
        Arithmetic::Cast => matches(dtype, got, want, Some(Tolerance { rtol: 0.0, atol: f32::MIN_POSITIVE.into() })),
        Arithmetic::Reduce(ReduceOp::Sum) => sum(1.0, MAGNITUDE, 1.0),
        Arithmetic::Reduce(ReduceOp::Mean) => sum(1.0, MAGNITUDE, 1.0 / terms),
        Arithmetic::Reduce(ReduceOp::Prod) => within(1.0 + terms / 8.0, 0.0),
        Arithmetic::Reduce(ReduceOp::Var) => within(16.0, 1e-9),
        Arithmetic::Reduce(ReduceOp::LogSumExp) => within(1.0, 4.0),
        Arithmetic::Reduce(_) if matches!(op, Op::ReduceOf { .. }) => within(16.0, MAGNITUDE),
        Arithmetic::Reduce(_) => matches(dtype, got, want, None),
        Arithmetic::Softmax { log: false } => within(4.0, 1e-24),
        Arithmetic::Softmax { log: true } => within(1.0, 2.0),
        Arithmetic::Norm => within(4.0, 2.0 * MAGNITUDE),
        Arithmetic::Dense(dense) => {
            sum(16.0, MAGNITUDE * MAGNITUDE, if dense.reduce == Pool::Mean { 1.0 / terms } else { 1.0 })
        }
    }
}

/// Errors in the working precision, counted in steps of about eight of its ulps, and then the last rounding to `dtype`.
fn rounding(dtype: DType, relative_steps: f64, absolute_steps: f64) -> Tolerance {
    let step = if dtype == DType::F64 { 2e-15 } else { 1e-6 };
    let (ulp, least) = match dtype {
        _ if relative_steps == 0.0 => (0.0, 0.0),
        DType::F16 => (2f64.powi(-10), 2f64.powi(-24)),
        DType::BF16 => (2f64.powi(-7), 0.0),
        _ => (0.0, 0.0),
    };
    Tolerance { rtol: ulp + step * relative_steps, atol: least + step * absolute_steps }
}

/// Whether `got` is right for these operands, or for the same with subnormals flushed where a driver may flush them.
fn binary_passes(binary: Binary, dtype: DType, [a, b]: [f64; 2], got: u64) -> bool {
    use BinaryOp::*;
    let smooth = binary.activation.is_some_and(Activation::is_smooth);
    let passes = |a: f64, b: f64, tolerance| {
        let [a, b] = [a, b].map(|value| Array::from_fn(dtype, &[], |_| value.into()));
        let want = reference::binary(binary, a.view(), b.view());
        matches(want.dtype, got, want.bits(0), tolerance)
    };
    let mut tolerance = match binary.kind {
        kind if kind.is_comparison() => return false,
        Pow => rounding(dtype, 16.0, 0.0),
        _ if binary.activation == Some(Activation::GeluTanh) => rounding(dtype, 100.0, 0.0),
        _ if smooth => rounding(dtype, 16.0, 0.0),
        Min | Max | Rem | Mod => return passes(a, b, None),
        Add | Sub | Mul => rounding(dtype, 0.0, 0.0),
        Atan2 | MulSilu => rounding(dtype, 16.0, 0.0),
        _ => rounding(dtype, 1.0, 0.0),
    };
    let least_normal = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    tolerance.atol += if smooth { rounding(dtype, 0.0, 2.0).atol } else { least_normal };

    let flushed = |x: f64| if x.abs() < least_normal { 0f64.copysign(x) } else { x };
    // Far enough below 0, or close enough to it, silu is itself subnormal.
    if binary.kind == MulSilu && (b / (1.0 + (-b).exp())).abs() < least_normal {
        tolerance.atol += 1024.0 * least_normal * a.abs();
        // It may be flushed, and half of the least subnormal may round either way.
        if [0.0, 2.0 * b].into_iter().any(|b| passes(a, b, Some(tolerance))) {
            return true;
        }
    }
    [a, flushed(a)].into_iter().any(|a| [b, flushed(b)].into_iter().any(|b| passes(a, b, Some(tolerance))))
}

/// Whether a resized integer was rounded the other way from a value that is very near a tie. A byte on one may not be.
fn is_near_tie(op: &Op, x: &View, i: usize, got: u64) -> bool {
    let exact = f64::from_bits(op.reference(&[x.as_f64()])[0].bits(i));
    let past_tie = (to_f64(decode(x.dtype(), got)) - exact).abs() - 0.5;
    if x.dtype().size() == 1 { 1e-10 < past_tie && past_tie <= 1.0 / 4096.0 } else { past_tie <= 1.0 / 32.0 }
}
