//! How far a right evaluation of an expression may lie from the reference's: each node's error, carried through the
//! rest.

use super::reference::{Operator, Step, Term, UnaryOp, operate, to_f64};
use crate::{Activation, BinaryOp, DType, Scalar};

/// The relative error that an operator may add, in ULP.
fn own_error(operator: Operator) -> f64 {
    use {BinaryOp::*, UnaryOp::*};
    match operator {
        Operator::Activation(Activation::GeluTanh) => 800.0,
        Operator::Activation(Activation::Gelu) | Operator::Binary(Pow) => 18.0,
        Operator::Activation(activation) if activation.is_smooth() => 8.0,
        Operator::Unary(Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Erf)
        | Operator::Binary(Atan2 | MulSilu) => 8.0,
        Operator::Binary(Div | FloorDiv | SquaredDifference) => 3.0,
        // A product and a sum may be contracted.
        Operator::Binary(Add | Sub | Mul) => 1.0,
        _ => 0.0,
    }
}

/// The greatest error of element `i`. It is infinite where an earlier rounding decides between distant results, as
/// before a comparison. `first` is the error of operand 0.
pub(super) fn spread(term: &Term, i: usize, first: f64) -> f64 {
    let least = if term.dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let value = term.value(i);
    let size = to_f64(value).abs();
    let (operator, arguments) = match &term.step {
        Step::Apply(operator, arguments) => (*operator, arguments),
        Step::Operand(_, 0) if first > 0.0 => return first,
        // A driver may flush a subnormal.
        _ => return if size < least { size } else { 0.0 },
    };
    let values: [Scalar; 3] = std::array::from_fn(|k| arguments.get(k).map_or(0.into(), |argument| argument.value(i)));
    let errors: [f64; 3] = std::array::from_fn(|k| arguments.get(k).map_or(0.0, |argument| spread(argument, i, first)));
    let is_inexact = errors.iter().any(|&error| error > 0.0);
    let may_be_zero = (0..3).any(|k| errors[k] > 0.0 && errors[k] >= to_f64(values[k]).abs());
    match operator {
        Operator::Where if errors[0] == 0.0 => return errors[if values[0] == false.into() { 2 } else { 1 }],
        _ if errors.contains(&f64::INFINITY) => return f64::INFINITY,
        Operator::Bitcast(_) => {
            let is_nan = to_f64(values[0]).is_nan() && !matches!(arguments[0].step, Step::Operand(..));
            return if is_inexact || is_nan {
                f64::INFINITY
            } else if size < least {
                size
            } else {
                0.0
            };
        }
        Operator::Binary(BinaryOp::Rem | BinaryOp::Mod) if is_inexact => return f64::INFINITY,
        Operator::Binary(BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Pow | BinaryOp::Atan2) if may_be_zero => {
            return f64::INFINITY;
        }
        _ => {}
    }

    let around = |k: usize| {
        let moved = [-1.0, 1.0].map(|side| Scalar::Float(to_f64(values[k]) + side * errors[k]));
        [values[k]].into_iter().chain(moved.into_iter().filter(move |_| errors[k] > 0.0))
    };
    let corners =
        around(0).flat_map(|a| around(1).map(move |b| operate(operator, arguments[0].dtype, [a, b, values[2]])));
    let distance = |other: Scalar| match (to_f64(other), to_f64(value)) {
        _ if other == value => 0.0,
        (a, b) if a.is_nan() && b.is_nan() => 0.0,
        (a, b) if term.dtype.is_float() && (a - b).is_finite() => (a - b).abs(),
        _ => f64::INFINITY,
    };
    let carried = corners.map(distance).fold(0.0, f64::max);
    if !term.dtype.is_float() || !size.is_finite() {
        return carried;
    }
    let epsilon = if term.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    match operator {
        Operator::Unary(UnaryOp::Sin | UnaryOp::Cos) => errors[0] + (8.0 * size + 0.1) * epsilon + least,
        // The series for halves has 13 bits. In `f64`, the argument's own rounding shows in the far tail.
        Operator::Activation(Activation::Gelu) if term.dtype != DType::F32 => carried + 2000.0 * epsilon * size + least,
        Operator::Activation(Activation::Sigmoid | Activation::Silu) | Operator::Binary(BinaryOp::MulSilu)
            if term.dtype.size() == 2 =>
        {
            carried + 200.0 * epsilon * size + least
        }
        _ if own_error(operator) > 0.0 => carried + own_error(operator) * epsilon * (size + carried) + least,
        _ => carried + if size < least { size } else { 0.0 },
    }
}
