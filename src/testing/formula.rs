//! Expressions as files spell them, such as `["add", ["mul", "x", 2], "b"]`.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use crate::kernels::numeric::UnaryOp;
use crate::{Activation, BinaryOp, DType, Error, Expr, Result, Scalar};

/// An expression over named operands. It reads from, and prints as, its JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "Value", into = "Value")]
#[non_exhaustive]
pub enum Formula {
    /// An operand.
    Name(String),
    /// A host number.
    Number(Scalar),
    /// Each element's position along an axis.
    Index(isize),
    /// An operator and its arguments.
    Apply(Operator, Vec<Formula>),
    /// Any other JSON, which a call refuses.
    Malformed(Value),
}

/// What a [`Formula`] applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the method of `Expr` for it")]
pub enum Operator {
    Unary(UnaryOp),
    Activation(Activation),
    Binary(BinaryOp),
    Where,
    Cast(DType),
    Bitcast(DType),
}

pub(super) fn scalar(number: &Number) -> Scalar {
    number.as_i128().map_or_else(|| Scalar::Float(number.as_f64().unwrap_or(f64::NAN)), Scalar::Int)
}

fn parse(json: &Value) -> Option<Formula> {
    let (head, rest) = match json {
        Value::String(name) => return Some(Formula::Name(name.clone())),
        Value::Number(number) => return Some(Formula::Number(scalar(number))),
        Value::Bool(truth) => return Some(Formula::Number((*truth).into())),
        _ => json.as_array()?.split_first()?,
    };
    let dtype = || rest[0].as_str()?.parse().ok();
    let (operator, arguments) = match (head.as_str()?, rest.len()) {
        ("index", 1) => return Some(Formula::Index(rest[0].as_i64()?.try_into().ok()?)),
        ("where", 3) => (Operator::Where, rest),
        ("cast", 2) => (Operator::Cast(dtype()?), &rest[1..]),
        ("bitcast", 2) => (Operator::Bitcast(dtype()?), &rest[1..]),
        (name, 2) => (Operator::Binary(name.parse().ok()?), rest),
        (name, 1) => (name.parse().map(Operator::Unary).or(name.parse().map(Operator::Activation)).ok()?, rest),
        _ => return None,
    };
    Some(Formula::Apply(operator, arguments.iter().cloned().map(Formula::from).collect()))
}

impl From<Value> for Formula {
    fn from(json: Value) -> Self {
        parse(&json).unwrap_or(Self::Malformed(json))
    }
}

impl From<Formula> for Value {
    fn from(formula: Formula) -> Self {
        let (head, arguments) = match formula {
            Formula::Name(name) => return name.into(),
            Formula::Number(Scalar::Int(value)) => return json!(value),
            Formula::Number(Scalar::Float(value)) => return value.into(),
            Formula::Index(axis) => return json!(["index", axis]),
            Formula::Malformed(json) => return json,
            Formula::Apply(operator, arguments) => (operator, arguments),
        };
        let head: &[&str] = match head {
            Operator::Unary(op) => &[op.into()],
            Operator::Activation(activation) => &[activation.into()],
            Operator::Binary(op) => &[op.into()],
            Operator::Where => &["where"],
            Operator::Cast(dtype) => &["cast", dtype.into()],
            Operator::Bitcast(dtype) => &["bitcast", dtype.into()],
        };
        head.iter().map(|&word| word.into()).chain(arguments.into_iter().map(Self::from)).collect()
    }
}

impl Formula {
    /// It and all its parts, from left to right.
    pub(super) fn parts(&self) -> Vec<&Self> {
        let arguments = if let Self::Apply(_, arguments) = self { &arguments[..] } else { &[] };
        [self].into_iter().chain(arguments.iter().flat_map(Self::parts)).collect()
    }

    /// Refuses it if this part itself is malformed.
    pub(super) fn expect_valid(&self) -> Result<()> {
        let Self::Malformed(json) = self else { return Ok(()) };
        let expected = "a name, a number, or a list of a known operator and as many arguments as that takes";
        Err(Error::option("map", "expression", format_args!("{json}"), expected))
    }

    /// The library's expression, over these operands.
    pub fn build(&self, operands: &[(&str, Expr)]) -> Result<Expr> {
        let (operator, arguments) = match self {
            Self::Name(name) => {
                let operand = operands.iter().find(|operand| operand.0 == name).map(|operand| operand.1.clone());
                return operand.ok_or_else(|| Error::option("map", "name", name, "that of an operand"));
            }
            Self::Number(number) => return Ok((*number).into()),
            Self::Index(axis) => return Ok(Expr::index(*axis)),
            Self::Malformed(_) => return self.expect_valid().map(|()| 0.into()),
            Self::Apply(operator, arguments) => (*operator, arguments),
        };
        let arguments = arguments.iter().map(|argument| argument.build(operands)).collect::<Result<Vec<_>>>()?;
        let x = &arguments[0];
        Ok(match operator {
            Operator::Unary(op) => x.unary(op),
            Operator::Activation(activation) => x.activate(activation),
            Operator::Binary(op) => x.binary(op, &arguments[1]),
            Operator::Where => x.if_else(&arguments[1], &arguments[2]),
            Operator::Cast(dtype) => x.cast(dtype),
            Operator::Bitcast(dtype) => x.bitcast(dtype),
        })
    }
}
