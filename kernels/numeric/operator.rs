//! The operators and activations that kernels are specialised for.

use strum::{Display, EnumCount, EnumString, VariantArray, VariantNames};

/// An operator of [`binary`](crate::binary).
///
/// Integers wrap. An integer divided by 0 gives 0 in all four of `Div`, `FloorDiv`, `Rem` and `Mod`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, EnumString, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `(a - b)²`.
    SquaredDifference,
    /// `a / b`. Integers truncate.
    Div,
    /// NumPy's `floor_divide`.
    FloorDiv,
    /// The exact remainder, with the sign of `a`.
    Rem,
    /// The exact remainder, with the sign of `b`.
    Mod,
    /// The smaller. A NaN wins.
    Min,
    /// The larger. A NaN wins.
    Max,
    /// C's `pow`. For integers a negative exponent gives 0, except for bases 1 and -1.
    Pow,
    /// C's `atan2`, for floats.
    Atan2,
    /// `a * silu(b)`, for floats.
    MulSilu,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessEqual,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterEqual,
    /// `a == b`.
    Equal,
    /// `a != b`: the one comparison that holds with a NaN.
    NotEqual,
    /// Bitwise and, for integers and `bool`.
    And,
    /// Bitwise or, for integers and `bool`.
    Or,
    /// Bitwise exclusive or, for integers and `bool`.
    Xor,
    /// `a << b`, for integers. A count that is negative or at least the width gives 0.
    ShiftLeft,
    /// `a >> b`, for integers. Signed types fill with the sign.
    ShiftRight,
}

impl BinaryOp {
    /// Every operator.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    /// Whether this is one of the six comparisons.
    pub const fn is_comparison(self) -> bool {
        matches!(self.domain(), Domain::Compared)
    }

    pub(crate) const fn domain(self) -> Domain {
        use BinaryOp::*;
        match self {
            Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual => Domain::Compared,
            Add | Sub | Mul | SquaredDifference | Div | FloorDiv | Rem | Mod | Min | Max => Domain::Numbers,
            Pow => Domain::NumbersByFunctions,
            Atan2 | MulSilu => Domain::FloatsByFunctions,
            And | Or | Xor => Domain::IntegersOrBool,
            ShiftLeft | ShiftRight => Domain::Integers,
        }
    }
}

/// The types that an operator takes. In `f64`, those by functions need `exp` and its kin of the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    /// Every type, with a `bool` for a result.
    Compared,
    Numbers,
    NumbersByFunctions,
    FloatsByFunctions,
    IntegersOrBool,
    Integers,
}

/// A function applied to a result in the kernel that makes it. A NaN passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, EnumString, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`, for any number.
    Relu,
    /// `min(max(x, 0), 6)`, for any number.
    Relu6,
    /// `1 / (1 + exp(-x))`, for floats.
    Sigmoid,
    /// The hyperbolic tangent, for floats.
    Tanh,
    /// `x * sigmoid(x)`, for floats.
    Silu,
    /// `x * (1 + erf(x / √2)) / 2`, for floats.
    Gelu,
}

impl Activation {
    /// Every activation.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    /// Whether it takes only floats, and rests on `exp`.
    pub(crate) const fn is_smooth(self) -> bool {
        match self {
            Self::Relu | Self::Relu6 => false,
            Self::Sigmoid | Self::Tanh | Self::Silu | Self::Gelu => true,
        }
    }
}
