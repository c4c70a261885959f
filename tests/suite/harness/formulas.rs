//! Random expressions.

use cubeops::reference::UnaryOp::{self, *};
use cubeops::{Activation, BinaryOp, DType};
use serde_json::{Value, json};
use strum::VariantArray;

use super::Trial;

pub fn takes(kind: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::*;
    match kind {
        Atan2 | MulSilu => dtype.is_float(),
        And | Or | Xor => !dtype.is_float(),
        ShiftLeft | ShiftRight => dtype.is_integer(),
        _ => kind.is_comparison() || dtype != DType::Bool,
    }
}

/// The activations that a type takes.
pub fn activations(dtype: DType) -> &'static [Activation] {
    match dtype {
        DType::Bool => &[],
        _ if dtype.is_float() => &Activation::ALL,
        _ => &[Activation::Relu, Activation::Relu6],
    }
}

/// The other functions that a type takes.
pub fn functions(dtype: DType) -> Vec<UnaryOp> {
    match dtype {
        DType::Bool => vec![Not],
        _ if dtype.is_float() => UnaryOp::VARIANTS.iter().copied().filter(|&op| op != Not).collect(),
        _ => vec![Neg, Abs, Sign, Not],
    }
}

impl Trial {
    /// A type that the device computes with.
    pub fn computed_type(&mut self) -> DType {
        self.pick(&Vec::from_iter(DType::ALL.into_iter().filter(|&dtype| self.capabilities.computes(dtype))))
    }

    /// An expression of `dtype` over a result of `rank`. An operand's name is its type, and then a digit.
    pub fn formula(&mut self, dtype: DType, rank: usize, depth: usize) -> Value {
        if depth == 0 {
            if rank > 0 && self.one_in(8) {
                let axis = self.within(0..=rank - 1);
                return json!(["cast", dtype, ["index", self.spell(axis, rank)]]);
            }
            return json!(format!("{dtype} {}", self.within(0..=2)));
        }
        let part = |t: &mut Self, dtype| {
            let depth = t.within(0..=depth - 1).max(t.within(0..=depth - 1));
            t.formula(dtype, rank, depth)
        };
        let side = |t: &mut Self, dtype: DType| match t.within(0..=3) {
            0 if dtype.is_float() => json!(t.uniform(-3.0..=3.0)),
            0 => json!(t.within(0..=if dtype == DType::Bool { 1 } else { 9 })),
            _ => part(t, dtype),
        };
        let other = self.computed_type();
        match self.within(0..=9) {
            0 | 1 => json!(["cast", dtype, part(self, other)]),
            2 if other.size() == dtype.size() => json!(["bitcast", dtype, part(self, other)]),
            3 => json!(["where", part(self, DType::Bool), part(self, dtype), side(self, dtype)]),
            4 if dtype != DType::Bool => json!([self.pick(activations(dtype)), part(self, dtype)]),
            5 | 6 => {
                let own = Vec::from_iter(functions(dtype).into_iter().filter(|op| ![IsNan, IsInf].contains(op)));
                json!([self.pick(&own).to_string(), part(self, dtype)])
            }
            _ => {
                let from = if dtype == DType::Bool { other } else { dtype };
                let lacks = |kind| from == DType::F64 && matches!(kind, BinaryOp::Pow | BinaryOp::Atan2);
                let gives = |kind: BinaryOp| if kind.is_comparison() { DType::Bool } else { from };
                let fits = |&kind: &BinaryOp| takes(kind, from) && gives(kind) == dtype && !lacks(kind);
                let kind = self.pick(&Vec::from_iter(BinaryOp::ALL.into_iter().filter(fits)));
                json!([kind, part(self, from), side(self, from)])
            }
        }
    }
}

/// The type of an operand of such an expression.
pub fn type_of(name: &str) -> DType {
    name.split(' ').next().unwrap().parse().unwrap()
}
