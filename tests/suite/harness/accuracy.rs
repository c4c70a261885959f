//! How far each operation's results may lie from the reference.

use cubeops::reference::{self, Array, Tolerance, View, decode, matches};
use cubeops::{Binary, BinaryOp, DType, Pool, ReduceOp};

use super::values::{MAGNITUDE, real};
use super::{Op, Resizing};

/// Decides whether the bits `got` may stand for the bits `want`, at a row-major index of a result.
pub type Judge<'a> = Box<dyn Fn(usize, u64, u64) -> bool + 'a>;

/// The judge of a call whose result has this type and shape. Sums are judged for ordinary values.
pub fn judge<'a>(op: &'a Op, operands: &'a [View<'a>], dtype: DType, shape: &'a [usize]) -> Judge<'a> {
    let size = |shape: &[usize]| shape.iter().map(|&extent| extent.max(1) as f64).product::<f64>();
    let gathered = (size(operands[0].shape()) / size(shape)).max(1.0);
    let within = |tolerance| -> Judge { Box::new(move |_, got, want| matches(dtype, got, want, tolerance)) };
    match op {
        Op::Resize(resizing) if dtype.is_integer() && !resizing.is_nearest() => {
            Box::new(move |i, got, want| got == want || is_near_tie(resizing, &operands[0], i, got))
        }
        _ if !dtype.is_float() || !op.computes(operands.len()) => Box::new(|_, got, want| got == want),
        Op::Binary(binary) | Op::WithScalar(binary, ..) => {
            let pair = [0, 1].map(|side| stretched(&operands[side], shape));
            Box::new(move |i, got, want| {
                got == want || binary_passes(op, *binary, operands[0].dtype(), [pair[0](i), pair[1](i)], got)
            })
        }
        Op::Resize(_) => within(Some(rounding(dtype, 16.0, 16.0 * MAGNITUDE))),
        Op::Backward(..) => within(Some(rounding(dtype, 16.0, 16.0 * MAGNITUDE * gathered))),
        Op::Reduce(options) => within(match options.kind {
            // A cast is exact, but for the sign of a zero and a flushed subnormal.
            _ if options.axes.is_empty() => Some(Tolerance { rtol: 0.0, atol: f32::MIN_POSITIVE.into() }),
            ReduceOp::Sum => Some(rounding(dtype, 1.0, MAGNITUDE * gathered)),
            ReduceOp::Mean => Some(rounding(dtype, 1.0, MAGNITUDE)),
            ReduceOp::Prod => Some(rounding(dtype, 1.0 + gathered / 8.0, 0.0)),
            _ => None,
        }),
        Op::Dense(options) => {
            let terms = if options.reduce == Pool::Sum { operands[0].shape()[1] as f64 } else { 1.0 };
            within(Some(rounding(dtype, 16.0, MAGNITUDE * MAGNITUDE * (terms + 1.0))))
        }
        _ if op.has_smooth_activation() => within(Some(rounding(dtype, 16.0, 2.0))),
        _ => within(Some(rounding(dtype, 0.0, 0.0))),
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

/// The elements of an operand that is broadcast to `shape`.
fn stretched<'a>(operand: &'a View, shape: &'a [usize]) -> impl Fn(usize) -> f64 + 'a {
    move |mut i| {
        let (mut at, mut stride) = (0, 1);
        for (own, full) in operand.shape().iter().rev().zip(shape.iter().rev()) {
            at += i % full % own * stride;
            (i, stride) = (i / full, stride * own);
        }
        real(operand.get(at))
    }
}

/// Whether `got` is right for these operands, or for the same with subnormals flushed where a driver may flush them.
fn binary_passes(op: &Op, binary: Binary, dtype: DType, [a, b]: [f64; 2], got: u64) -> bool {
    use BinaryOp::*;
    let passes = |a: f64, b: f64, tolerance| {
        let [a, b] = [a, b].map(|value| Array::from_fn(dtype, &[], |_| value.into()));
        let want = reference::binary(binary, a.view(), b.view());
        matches(want.dtype, got, want.bits(0), tolerance)
    };
    let mut tolerance = match binary.kind {
        kind if kind.is_comparison() => return false,
        Pow => rounding(dtype, 16.0, 0.0),
        _ if op.has_smooth_activation() => rounding(dtype, 16.0, 0.0),
        Min | Max | Rem | Mod => return passes(a, b, None),
        Add | Sub | Mul => rounding(dtype, 0.0, 0.0),
        Atan2 | MulSilu => rounding(dtype, 16.0, 0.0),
        _ => rounding(dtype, 1.0, 0.0),
    };
    let least_normal = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    tolerance.atol += if op.has_smooth_activation() { rounding(dtype, 0.0, 2.0).atol } else { least_normal };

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
fn is_near_tie(resizing: &Resizing, x: &View, i: usize, got: u64) -> bool {
    let widened = Array::from_fn(DType::F64, x.shape(), |i| x.get(i));
    let exact = f64::from_bits(resizing.reference(widened.view()).bits(i));
    let past_tie = (real(decode(x.dtype(), got)) - exact).abs() - 0.5;
    if x.dtype().size() == 1 { 1e-10 < past_tie && past_tie <= 1.0 / 4096.0 } else { past_tie <= 1.0 / 32.0 }
}
