//! Each operator, on the bits of values of any type that it takes.

use cubecl::prelude::*;

use crate::kernels::numeric::activation::mul_silu;
use crate::kernels::numeric::power::{angle, power};
use crate::kernels::numeric::*;

/// `op x`. A test gives the bits 0 or 1.
#[cube]
pub fn apply(x: Bits, #[comptime] op: UnaryOp, #[comptime] dtype: DType) -> Bits {
    let (float, zero) = (comptime!(dtype.is_float()), bits(0u64));
    match op {
        UnaryOp::Neg => {
            if float {
                x ^ math::sign_bit(dtype)
            } else {
                zero - x
            }
        }
        UnaryOp::Abs => {
            if float {
                math::magnitude(x, dtype)
            } else {
                math::negate_if(math::is_negative(x, dtype), x)
            }
        }
        UnaryOp::Sign => {
            let unit = bits(comptime!(one(dtype.widened())));
            if float {
                let stays = math::magnitude(x, dtype) == zero || math::is_nan(x, dtype);
                select(stays, x, unit | (x & math::sign_bit(dtype)))
            } else {
                math::negate_if(math::is_negative(x, dtype), min(x, unit))
            }
        }
        UnaryOp::Not => x ^ bits(comptime!(if dtype == DType::Bool { 1 } else { u64::MAX })),
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round => functions::whole(x, op, dtype),
        UnaryOp::Sqrt | UnaryOp::Rsqrt => functions::root(x, comptime!(op == UnaryOp::Rsqrt), dtype),
        UnaryOp::Exp | UnaryOp::Expm1 => functions::exp(x, comptime!(op == UnaryOp::Expm1), dtype),
        UnaryOp::Log | UnaryOp::Log1p => functions::log(x, comptime!(op == UnaryOp::Log1p), dtype),
        UnaryOp::Sin | UnaryOp::Cos => functions::sine(x, comptime!(op == UnaryOp::Cos), dtype),
        UnaryOp::Erf => functions::erf(x, dtype),
        UnaryOp::IsNan => select(math::is_nan(x, dtype), bits(1u64), zero),
        UnaryOp::IsInf => select(math::magnitude(x, dtype) == math::infinity(dtype), bits(1u64), zero),
    }
}

/// `a op b`. A comparison gives the bits 0 or 1. `fused` says that `fma` rounds only once.
#[cube]
pub fn operate(a: Bits, b: Bits, #[comptime] op: BinaryOp, #[comptime] fused: bool, #[comptime] dtype: DType) -> Bits {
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
            if comptime!(fused && dtype.widened() == DType::F32) {
                Bits::reinterpret(math::divide_by_reciprocal(f32::reinterpret(a), f32::reinterpret(b)))
            } else if float {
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
