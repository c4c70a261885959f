//! What an element-wise kernel computes from a vector of each operand.

use cubecl::prelude::*;

use super::io::*;
use super::numeric::{
    functions::{activate, angle, mul_silu, power},
    *,
};

/// An operator and an activation, each optional. With neither it copies, and needs no arithmetic of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub op: Option<BinaryOp>,
    pub activation: Option<Activation>,
    pub input: Format,
    /// Which operand is a host number that is finer than the inputs: its vector is one `f32`.
    pub single: Option<usize>,
    pub output: DType,
}

impl Function {
    pub fn is_copy(&self) -> bool {
        self.op.is_none() && self.activation.is_none()
    }
}

/// The value of element `j` of operand number `which`.
#[cube]
fn operand(
    vector: &Array<u32>,
    #[comptime] j: usize,
    #[comptime] which: usize,
    #[comptime] function: Function,
) -> Bits {
    if comptime!(function.single == Some(which)) {
        Bits::cast_from(vector[0])
    } else {
        decode(vector, j, function.input)
    }
}

/// The results for `count` elements of `a` and `b`.
#[cube]
pub fn apply(a: &Array<u32>, b: &Array<u32>, #[comptime] count: usize, #[comptime] function: Function) -> Array<u32> {
    let format = function.input;
    let dtype = format.dtype;
    let size = function.output.size();
    let mut results = Array::new(comptime!(words(count, size)));
    if comptime!(function.is_copy()) {
        copy_words(a, &mut results, comptime!(words(count, size)));
    } else if comptime!(function.op.is_some_and(BinaryOp::is_comparison)) {
        #[unroll]
        for j in 0..count {
            let holds = operate(decode(a, j, format), decode(b, j, format), comptime!(function.op.unwrap()), dtype)
                != bits(0u64);
            let low = select(holds, comptime!(one(function.output) as u32), 0u32);
            let high = select(holds, comptime!((one(function.output) >> 32) as u32), 0u32);
            insert(&mut results, j, &element(low, high, size), size);
        }
    } else {
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for j in 0..count {
            let x = operand(a, j, 0usize, function);
            let value = if comptime!(function.op.is_some()) {
                operate(x, operand(b, j, 1usize, function), comptime!(function.op.unwrap()), dtype)
            } else {
                x
            };
            values.push(finish(value, function.activation, dtype));
        }
        copy_words(&encode(&values, format), &mut results, comptime!(words(count, size)));
    }
    results
}

/// A result after its activation, if it has one.
#[cube]
pub fn finish(value: Bits, #[comptime] activation: Option<Activation>, #[comptime] dtype: DType) -> Bits {
    if comptime!(activation.is_some()) {
        activate(wrap(value, dtype), comptime!(activation.unwrap()), dtype)
    } else {
        value
    }
}

/// `a op b`. A comparison gives the bits 0 or 1.
#[cube]
pub fn operate(a: Bits, b: Bits, #[comptime] op: BinaryOp, #[comptime] dtype: DType) -> Bits {
    let float = comptime!(dtype.is_float());
    match op {
        BinaryOp::Add => math::add(a, b, dtype),
        BinaryOp::Sub => math::sub(a, b, dtype),
        BinaryOp::Mul => math::mul(a, b, dtype),
        BinaryOp::SquaredDifference => {
            let difference = math::sub(a, b, dtype);
            math::mul(difference, difference, dtype)
        }
        BinaryOp::Min => math::extreme(a, b, false, dtype),
        BinaryOp::Max => math::extreme(a, b, true, dtype),
        BinaryOp::Atan2 => angle(a, b, dtype),
        BinaryOp::MulSilu => mul_silu(a, b, dtype),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => math::shift(a, b, true, dtype),
        BinaryOp::ShiftRight => math::shift(a, b, false, dtype),
        BinaryOp::Less => compare(a, b, true, false, dtype),
        BinaryOp::LessEqual => compare(a, b, true, true, dtype),
        BinaryOp::Greater => compare(b, a, true, false, dtype),
        BinaryOp::GreaterEqual => compare(b, a, true, true, dtype),
        BinaryOp::Equal => compare(a, b, false, true, dtype),
        BinaryOp::NotEqual => compare(a, b, false, true, dtype) ^ bits(1u64),
        BinaryOp::Div => {
            if float {
                Bits::reinterpret(math::divide(Real::reinterpret(a), Real::reinterpret(b)))
            } else {
                math::divide_integers(a, b, false, dtype).0
            }
        }
        BinaryOp::Rem => {
            if float {
                math::remainder(a, b, dtype)
            } else {
                math::divide_integers(a, b, false, dtype).1
            }
        }
        BinaryOp::FloorDiv => floor_divide(a, b, dtype).0,
        BinaryOp::Mod => floor_divide(a, b, dtype).1,
        BinaryOp::Pow => {
            if float {
                power(a, b, dtype)
            } else {
                math::integer_power(a, b, dtype)
            }
        }
    }
}

#[cube]
fn floor_divide(a: Bits, b: Bits, #[comptime] dtype: DType) -> (Bits, Bits) {
    if comptime!(dtype.is_float()) { math::floor_divide(a, b, dtype) } else { math::divide_integers(a, b, true, dtype) }
}

/// 1 if neither is a NaN, and `a` is `less` than `b` or `equal` to it, whichever of those are asked for.
#[cube]
fn compare(a: Bits, b: Bits, #[comptime] less: bool, #[comptime] equal: bool, #[comptime] dtype: DType) -> Bits {
    let (x, y) = (math::ordinal(a, dtype), math::ordinal(b, dtype));
    let (a_is_nan, b_is_nan) = (math::is_nan(a, dtype), math::is_nan(b, dtype));
    let holds = if !less {
        x == y
    } else if equal {
        x <= y
    } else {
        x < y
    };
    select(holds && !a_is_nan && !b_is_nan, bits(1u64), bits(0u64))
}
