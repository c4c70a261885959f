//! Host values: the Rust types behind each [`DType`], and scalars.

use std::cmp::Ordering;

use cubecl::ir::{ElemType, FloatKind, IntKind, UIntKind};
use half::{bf16, f16};

use crate::DType;

/// A Rust type that a tensor can be made from and read into.
pub trait Element: bytemuck::NoUninit + sealed::Sealed {
    /// The matching tensor type.
    const DTYPE: DType;

    /// Reads consecutive elements from their bytes.
    fn from_bytes(bytes: &[u8]) -> Vec<Self>;
}

mod sealed {
    pub trait Sealed {}
}

/// A host number, as an operand of [`binary`](crate::binary) or of an [`Expr`](crate::Expr). It takes the type of the
/// value beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer, or a `bool` as 0 or 1.
    Int(i128),
    /// A float. An integer tensor takes it only if it is whole.
    Float(f64),
}

impl core::fmt::Display for Scalar {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl Scalar {
    /// The bits of this number as a `dtype`. Floats round; `None` if an integer type cannot hold it.
    pub(crate) fn to_bits(self, dtype: DType) -> Option<u64> {
        let (float, single, int) = match self {
            Self::Int(value) => (value as f64, value as f32, Some(value)),
            Self::Float(value) => (value, value as f32, (value.fract() == 0.0).then_some(value as i128)),
        };
        // Of the two f32s around an inexact value, the odd one is never a tie for a narrower type, so it rounds once.
        let excess = match self {
            Self::Int(value) => (single as i128).unsigned_abs().cmp(&value.unsigned_abs()),
            Self::Float(value) => f64::from(single).abs().partial_cmp(&value.abs()).unwrap_or(Ordering::Equal),
        };
        let odd = f32::from_bits((single.to_bits() - u32::from(excess.is_gt())) | u32::from(excess.is_ne()));
        let bits = dtype.bits();
        let range = match dtype {
            DType::F16 => return Some(f16::from_f32(odd).to_bits().into()),
            DType::BF16 => return Some(bf16::from_f32(odd).to_bits().into()),
            DType::F32 => return Some(single.to_bits().into()),
            DType::F64 => return Some(float.to_bits()),
            DType::Bool => 0..2,
            _ if dtype.is_signed() => -(1 << (bits - 1))..1 << (bits - 1),
            _ => 0..1 << bits,
        };
        int.filter(|value| range.contains(value)).map(|value| value as u64 & (u64::MAX >> (64 - bits)))
    }
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident $scalar:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn from_bytes(bytes: &[u8]) -> Vec<Self> {
                bytemuck::pod_collect_to_vec(bytes)
            }
        }

        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Self {
                Self::$scalar(value.into())
            }
        }
    )*};
}

elements!(
    u8 => U8 Int, i8 => I8 Int, u16 => U16 Int, i16 => I16 Int, u32 => U32 Int, i32 => I32 Int,
    u64 => U64 Int, i64 => I64 Int, f16 => F16 Float, bf16 => BF16 Float, f32 => F32 Float, f64 => F64 Float
);

impl sealed::Sealed for bool {}

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    fn from_bytes(bytes: &[u8]) -> Vec<Self> {
        bytes.iter().map(|&byte| byte != 0).collect()
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

impl From<isize> for Scalar {
    fn from(value: isize) -> Self {
        Self::Int(value as i128)
    }
}

impl From<DType> for ElemType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::U8 => UIntKind::U8.into(),
            DType::I8 => IntKind::I8.into(),
            DType::U16 => UIntKind::U16.into(),
            DType::I16 => IntKind::I16.into(),
            DType::U32 => UIntKind::U32.into(),
            DType::I32 => IntKind::I32.into(),
            DType::U64 => UIntKind::U64.into(),
            DType::I64 => IntKind::I64.into(),
            DType::F16 => FloatKind::F16.into(),
            DType::BF16 => FloatKind::BF16.into(),
            DType::F32 => FloatKind::F32.into(),
            DType::F64 => FloatKind::F64.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_round_once() {
        let just_past_a_tie = 1.0 + 0.5f64.powi(11) + 0.5f64.powi(40);
        assert_eq!(Scalar::Float(just_past_a_tie).to_bits(DType::F16), Some(0x3c01));
        assert_eq!(Scalar::Float(1.0 + 0.5f64.powi(11)).to_bits(DType::F16), Some(0x3c00));
        assert_eq!(Scalar::Int((1 << 60) + (1 << 36) + 1).to_bits(DType::F32), Some(0x5d80_0001));
        assert_eq!(Scalar::Float(-1e300).to_bits(DType::BF16), Some(0xff80));
    }
}

/// Kernels know nothing of serde, so their enums are stored by the names that they print as.
macro_rules! stored_by_name {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                name.parse().map_err(|_| serde::de::Error::unknown_variant(&name, <Self as strum::VariantNames>::VARIANTS))
            }
        }
    )*};
}

stored_by_name!(DType, crate::BinaryOp, crate::Activation);
