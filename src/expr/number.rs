//! The host numbers of an expression.

use crate::error::Text;
use crate::{DType, Error, Result, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Given(Scalar),
    /// One that each replay of a hosted call gives anew.
    #[cfg(feature = "hosted")]
    Parameter(crate::hosted::Parameter),
}

impl Number {
    /// The bits of its value as a `dtype`, in the [widened](DType::widened) type. Only if `rounded` is it a half first.
    pub fn bits(self, op: Text, dtype: DType, rounded: bool) -> Result<u64> {
        match self {
            Self::Given(value) => {
                let bits = value.to_bits(dtype).and_then(|own| match dtype {
                    DType::F16 if rounded => Some(half::f16::from_bits(own as u16).to_f32().to_bits().into()),
                    DType::BF16 if rounded => Some(half::bf16::from_bits(own as u16).to_f32().to_bits().into()),
                    _ => value.to_bits(dtype.widened()),
                });
                bits.ok_or(Error::Scalar { op, value, dtype })
            }
            #[cfg(feature = "hosted")]
            Self::Parameter(parameter) => parameter.marks(dtype, rounded),
        }
    }
}
