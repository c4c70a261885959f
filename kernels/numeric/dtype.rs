//! The thirteen element types.

use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// The type of a tensor's elements.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// One byte. Results are 0 or 1, and any other byte reads as true.
    Bool,
    /// Unsigned, 8 bits.
    U8,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 16 bits.
    I16,
    /// Unsigned, 32 bits.
    U32,
    /// Signed, 32 bits.
    I32,
    /// Unsigned, 64 bits.
    U64,
    /// Signed, 64 bits.
    I64,
    /// IEEE half precision, computed in `f32`.
    F16,
    /// bfloat16, computed in `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer type.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Bits in one element.
    pub(crate) const fn bits(self) -> u32 {
        self.size() as u32 * 8
    }

    /// The type that kernels compute this one in.
    pub(crate) const fn widened(self) -> Self {
        match self {
            Self::Bool | Self::U8 | Self::U16 => Self::U32,
            Self::I8 | Self::I16 => Self::I32,
            Self::F16 | Self::BF16 => Self::F32,
            wide => wide,
        }
    }

    /// The type of a sum or a product.
    pub(crate) const fn total(self) -> Self {
        if self.is_float() { self } else { self.widened() }
    }

    /// The unsigned type of the same size.
    pub(crate) const fn unsigned(self) -> Self {
        Self::unsigned_of(self.size())
    }

    /// The unsigned type of so many bytes.
    pub(crate) const fn unsigned_of(size: usize) -> Self {
        match size {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The bits of a float type's positive infinity.
    pub(crate) const fn infinity(self) -> u64 {
        match self {
            Self::F16 => 0x7c00,
            Self::BF16 => 0x7f80,
            Self::F64 => 0x7ff << 52,
            _ => 0x7f80_0000,
        }
    }
}
