//! Expressions.

use std::sync::Arc;

use super::array::{Expected, broadcast_shape, count, resolve};
use super::binary::{activate, apply, holds};
use super::number::{cast, decode, encode, integer, to_f64, working_precision, wrap};
use super::{Formula, Operator, UnaryOp};
use crate::{DType, Scalar};

/// The results of [`map`](crate::map), over named operands that broadcast with each other and with `shape`.
pub fn map<'a>(formulas: &[&Formula], operands: Vec<(&str, Expected<'a>)>, shape: &[usize]) -> Vec<Expected<'a>> {
    Term::all(formulas, operands, shape).into_iter().map(Expected::from).collect()
}

/// A part of a formula, with its type and its operands.
pub(crate) struct Term<'a> {
    pub dtype: DType,
    /// That of the whole result.
    pub shape: Arc<[usize]>,
    pub step: Step<'a>,
}

pub(crate) enum Step<'a> {
    /// With its number.
    Operand(Arc<Expected<'a>>, usize),
    Number(Scalar),
    Index(usize),
    Apply(Operator, Vec<Term<'a>>),
}

impl<'a> From<Term<'a>> for Expected<'a> {
    fn from(term: Term<'a>) -> Self {
        Self::new(term.dtype, term.shape.to_vec(), move |i| term.bits(i))
    }
}

type Operands<'n, 'a> = [(&'n str, Arc<Expected<'a>>)];

/// A formula's type, unless it has only host numbers to go by.
fn type_of(formula: &Formula, operands: &Operands) -> Option<DType> {
    match formula {
        Formula::Name(name) => operands.iter().find(|operand| operand.0 == name).map(|operand| operand.1.dtype),
        Formula::Index(_) => Some(DType::U32),
        Formula::Apply(Operator::Cast(dtype) | Operator::Bitcast(dtype), _) => Some(*dtype),
        Formula::Apply(Operator::Unary(UnaryOp::IsNan | UnaryOp::IsInf), _) => Some(DType::Bool),
        Formula::Apply(Operator::Binary(op), _) if op.is_comparison() => Some(DType::Bool),
        Formula::Apply(Operator::Where, arguments) => arguments[1..].iter().find_map(|side| type_of(side, operands)),
        Formula::Apply(_, arguments) => arguments.iter().find_map(|argument| type_of(argument, operands)),
        Formula::Number(_) | Formula::Malformed(_) => None,
    }
}

impl<'a> Term<'a> {
    pub fn all(formulas: &[&Formula], operands: Vec<(&str, Expected<'a>)>, shape: &[usize]) -> Vec<Self> {
        let shape = operands.iter().fold(shape.to_vec(), |shape, (_, x)| broadcast_shape(&shape, &x.shape)).into();
        let operands = Vec::from_iter(operands.into_iter().map(|(name, x)| (name, Arc::new(x))));
        formulas.iter().map(|formula| Self::new(formula, None, &operands, &shape)).collect()
    }

    fn new(formula: &Formula, beside: Option<DType>, operands: &Operands<'_, 'a>, shape: &Arc<[usize]>) -> Self {
        let dtype = type_of(formula, operands).or(beside).expect("a host number has a type beside it");
        let step = match formula {
            Formula::Name(name) => {
                let number = operands.iter().position(|operand| operand.0 == name).expect("a known operand");
                Step::Operand(Arc::clone(&operands[number].1), number)
            }
            Formula::Number(value) if dtype.is_float() => Step::Number(to_f64(*value).into()),
            Formula::Number(value) => Step::Number(Scalar::Int(integer(*value))),
            Formula::Index(axis) => Step::Index(resolve(*axis, shape.len())),
            Formula::Apply(operator, arguments) => {
                let sides = usize::from(*operator == Operator::Where);
                let common = arguments[sides..].iter().find_map(|side| type_of(side, operands)).unwrap_or(dtype);
                let argument =
                    |(k, part)| Self::new(part, Some(if k < sides { DType::Bool } else { common }), operands, shape);
                Step::Apply(*operator, arguments.iter().enumerate().map(argument).collect())
            }
            Formula::Malformed(json) => panic!("{json} is no expression"),
        };
        Self { dtype, shape: Arc::clone(shape), step }
    }

    /// The bits of element `i`, as they would be stored.
    pub fn bits(&self, i: usize) -> u64 {
        match &self.step {
            Step::Operand(x, _) => {
                let (mut rest, mut index, mut span) = (i, 0, 1);
                for (&own, &extent) in x.shape.iter().rev().zip(self.shape.iter().rev()) {
                    (rest, index, span) = (rest / extent, index + rest % extent % own * span, span * own);
                }
                x.bits(index)
            }
            Step::Apply(Operator::Bitcast(_), arguments) => arguments[0].bits(i),
            _ => encode(self.dtype, cast(self.dtype, self.value(i))),
        }
    }

    /// The value of element `i`, which for a half type is not yet rounded.
    pub fn value(&self, i: usize) -> Scalar {
        match &self.step {
            Step::Operand(..) | Step::Apply(Operator::Bitcast(_), _) => decode(self.dtype, self.bits(i)),
            Step::Number(value) => *value,
            Step::Index(axis) => (i / count(&self.shape[axis + 1..]) % self.shape[*axis]).into(),
            Step::Apply(operator, arguments) => {
                let values = std::array::from_fn(|k| arguments.get(k).map_or(0.into(), |argument| argument.value(i)));
                operate(*operator, arguments[0].dtype, values)
            }
        }
    }
}

/// Any operator but a `bitcast`. `dtype` is that of its first argument.
pub(crate) fn operate(operator: Operator, dtype: DType, [a, b, c]: [Scalar; 3]) -> Scalar {
    let working = |value| if let Scalar::Float(value) = value { working_precision(dtype, value).into() } else { value };
    match operator {
        Operator::Where => {
            if a == false.into() {
                c
            } else {
                b
            }
        }
        Operator::Cast(to) | Operator::Bitcast(to) => cast(to, cast(dtype, a)),
        Operator::Binary(op) if op.is_comparison() => holds(op, cast(dtype, a), cast(dtype, b)).into(),
        Operator::Binary(op) => working(apply(op, dtype, working(a), working(b))),
        Operator::Activation(activation) => working(activate(activation, working(a))),
        Operator::Unary(op) => working(function(op, dtype, working(a))),
    }
}

fn function(op: UnaryOp, dtype: DType, value: Scalar) -> Scalar {
    use UnaryOp::*;
    let x = match (op, value) {
        (Not, Scalar::Int(x)) if dtype == DType::Bool => return (x == 0).into(),
        (Not, Scalar::Int(x)) => return Scalar::Int(wrap(dtype, !x)),
        (Neg, Scalar::Int(x)) => return Scalar::Int(wrap(dtype, -x)),
        (Abs, Scalar::Int(x)) => return Scalar::Int(wrap(dtype, x.abs())),
        (Sign, Scalar::Int(x)) => return Scalar::Int(x.signum()),
        _ => to_f64(value),
    };
    Scalar::Float(match op {
        IsNan => return x.is_nan().into(),
        IsInf => return x.is_infinite().into(),
        Neg => -x,
        Abs => x.abs(),
        Sign if x == 0.0 => x,
        Sign => x.signum(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round_ties_even(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Erf => libm::erf(x),
        Not => panic!("`not` of a float"),
    })
}
