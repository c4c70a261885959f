//! The calls of the operations that take expressions, and how files spell those.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::Value;

use super::Op;
use super::reference::{self, Expected, Formula, Term, View, decode, encode};
use crate::ops::elementwise::map::{allocating, writing};
use crate::{Client, DType, Expr, Result, Tensor};

/// The options of `map`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    pub outputs: BTreeMap<String, Formula>,
    /// The operands broadcast with it.
    #[serde(default)]
    pub shape: Vec<usize>,
}

/// `of`, `then` and `row_major` stand among the options of the operation that they wrap.
impl<'de> Deserialize<'de> for Op {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = serde_json::Map::deserialize(deserializer)?;
        let [of, then, row_major] = ["of", "then", "row_major"].map(|name| fields.remove(name));
        let op = match (Self::deserialize(Value::Object(fields)).map_err(D::Error::custom)?, of, then) {
            (Self::Map(map), ..) if map.outputs.is_empty() => return Err(D::Error::custom("`outputs` is empty")),
            (op, None, None) => op,
            (Self::Reduce(options), Some(of), None) => Self::ReduceOf { options, of: of.into() },
            (op @ (Self::Softmax { .. } | Self::Normalize(_)), Some(of), None) => {
                Self::RowsOf { op: op.into(), of: of.into() }
            }
            (op @ (Self::Upsample(_) | Self::Resize(_) | Self::Interpolate(_)), None, Some(then)) => {
                Self::Then { resize: op.into(), then: then.into() }
            }
            _ => {
                return Err(D::Error::custom(
                    "only `reduce`, `softmax` and `normalize` take `of`, and only a resize takes `then`",
                ));
            }
        };
        let row_major = row_major.map(bool::deserialize).transpose().map_err(D::Error::custom)?;
        Ok(if row_major == Some(true) && op.in_place().is_empty() { Self::RowMajor(op.into()) } else { op })
    }
}

impl Serialize for Op {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (inner, name, value) = match self {
            Self::ReduceOf { options, of } => (&Self::Reduce(options.clone()), "of", of.clone().into()),
            Self::RowsOf { op, of } => (&**op, "of", of.clone().into()),
            Self::Then { resize: op, then } => (&**op, "then", then.clone().into()),
            Self::RowMajor(op) => (&**op, "row_major", Value::Bool(true)),
            _ => return Self::serialize(self, serializer),
        };
        let mut fields = serde_json::to_value(inner).map_err(S::Error::custom)?;
        fields[name] = value;
        fields.serialize(serializer)
    }
}

impl Op {
    /// Its expressions: one for each result, or none.
    pub fn formulas(&self) -> Vec<&Formula> {
        match self {
            Self::Map(map) => map.outputs.values().collect(),
            Self::ReduceOf { of: formula, .. }
            | Self::RowsOf { of: formula, .. }
            | Self::Then { then: formula, .. } => vec![formula],
            Self::RowMajor(op) => op.formulas(),
            _ => Vec::new(),
        }
    }

    /// The names in its expressions, in the order of its operands. A resize's `x` comes first, as `y`.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut names = if matches!(self, Self::Then { .. }) { vec!["y"] } else { Vec::new() };
        for part in self.formulas().into_iter().flat_map(Formula::parts) {
            if let Formula::Name(name) = part
                && !names.contains(&name.as_str())
            {
                names.push(name);
            }
        }
        names
    }

    /// Its expressions, as the library takes them.
    pub(super) fn expressions(&self, operands: &[Tensor]) -> Result<Vec<Expr>> {
        let mut named = Vec::from_iter(self.names().into_iter().zip(operands.iter().map(Expr::from)));
        let mut shape = if let Self::Map(map) = self { map.shape.clone() } else { Vec::new() };
        if let Self::Then { resize: op, .. } = self {
            let y = match &**op {
                Self::Upsample(options) => operands[0].upsampled(options),
                Self::Resize(options) => operands[0].resized(options),
                Self::Interpolate(options) => operands[0].interpolated(options),
                other => panic!("{other:?} is no resize"),
            }?;
            (shape, named[0].1) = (y.shape().to_vec(), y.into());
        }
        let shaped = |expr: Expr| if shape.is_empty() { expr } else { expr.broadcast_to(&shape) };
        self.formulas().into_iter().map(|formula| formula.build(&named).map(shaped)).collect()
    }

    pub(super) fn evaluate(&self, client: &Client, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let device = operands.first().map_or_else(|| Tensor::empty(client, DType::U8, []), |x| Ok(x.clone()))?;
        Ok(allocating("map", Some(&device), &self.expressions(operands)?)?.into_vec())
    }

    pub(super) fn evaluate_into(&self, operands: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        writing("map", &self.expressions(operands)?, &Vec::from_iter(outputs))
    }

    /// For a softmax or a norm: that operation, its input, and its weight and bias.
    fn rowwise_arguments<'a>(&self, operands: &'a [Tensor]) -> Result<(&Self, Expr, &'a [Tensor])> {
        Ok(match self {
            Self::RowsOf { op, .. } => (op, self.expressions(operands)?.remove(0), &operands[self.names().len()..]),
            _ => (self, Expr::from(&operands[0]), &operands[1..]),
        })
    }

    pub(super) fn rowwise(&self, operands: &[Tensor]) -> Result<Tensor> {
        match self.rowwise_arguments(operands)? {
            (&Self::Softmax { axis, log: false }, x, _) => crate::softmax(x, axis),
            (&Self::Softmax { axis, log: true }, x, _) => crate::log_softmax(x, axis),
            (Self::Normalize(options), x, rest) => crate::normalize(x, rest.first(), rest.get(1), options),
            _ => panic!("{self:?} is no softmax or norm"),
        }
    }

    pub(super) fn rowwise_into(&self, operands: &[Tensor], out: &Tensor) -> Result<()> {
        match self.rowwise_arguments(operands)? {
            (&Self::Softmax { axis, log: false }, x, _) => crate::softmax_into(x, axis, out),
            (&Self::Softmax { axis, log: true }, x, _) => crate::log_softmax_into(x, axis, out),
            (Self::Normalize(options), x, rest) => crate::normalize_into(x, rest.first(), rest.get(1), options, out),
            _ => panic!("{self:?} is no softmax or norm"),
        }
    }

    /// The reference of `op`, a softmax or a norm, of this one's expression.
    pub(super) fn rowwise_reference<'a>(&self, op: &Self, operands: &[View<'a>]) -> Expected<'a> {
        let (x, parameter) = (self.terms(operands).remove(0), |i: usize| operands.get(self.names().len() + i).cloned());
        match op {
            &Self::Softmax { axis, log } => reference::softmax_of(x, axis, log),
            Self::Normalize(options) => reference::normalize_of(x, parameter(0), parameter(1), options),
            other => panic!("{other:?} is no softmax or norm"),
        }
    }

    /// Its expressions, as the reference takes them.
    pub(super) fn terms<'a>(&self, operands: &[View<'a>]) -> Vec<Term<'a>> {
        let mut named = Vec::from_iter(self.names().into_iter().zip(operands.iter().cloned().map(Expected::from)));
        if let Self::Then { resize: op, .. } = self {
            let y = op.reference(&[operands[0].as_f64()]).remove(0);
            named[0].1 =
                Expected::new(DType::F32, y.shape.clone(), move |i| encode(DType::F32, decode(y.dtype, y.bits(i))));
        }
        Term::all(&self.formulas(), named, if let Self::Map(map) = self { &map.shape } else { &[] })
    }
}
