//! The operators and activations that kernels are specialised for.

use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// An operator of [`binary`](crate::binary).
///
/// Integers wrap. An integer divided by 0 gives 0 in all four of `Div`, `FloorDiv`, `Rem` and `Mod`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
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
            Add | Sub | Mul | SquaredDifference | Div | FloorDiv | Rem | Mod | Min | Max | Pow => Domain::Numbers,
            Atan2 | MulSilu => Domain::Floats,
            And | Or | Xor => Domain::IntegersOrBool,
            ShiftLeft | ShiftRight => Domain::Integers,
        }
    }
}

/// The types that an operator takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    /// Every type, with a `bool` for a result.
    Compared,
    Numbers,
    Floats,
    IntegersOrBool,
    Integers,
}

/// A function of one value, other than an [`Activation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the method of `Expr` with that name")]
pub enum UnaryOp {
    Neg,
    Abs,
    Sign,
    Not,
    Floor,
    Ceil,
    Trunc,
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Erf,
    IsNan,
    IsInf,
}

impl UnaryOp {
    pub(crate) const fn domain(self) -> Domain {
        use UnaryOp::*;
        match self {
            Neg | Abs | Sign => Domain::Numbers,
            Not => Domain::IntegersOrBool,
            Floor | Ceil | Trunc | Round | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Erf => Domain::Floats,
            IsNan | IsInf => Domain::Floats,
        }
    }

    /// Whether it gives a `bool`, whatever it takes.
    pub(crate) const fn is_test(self) -> bool {
        matches!(self, Self::IsNan | Self::IsInf)
    }
}

/// A function applied to a result in the kernel that makes it. A NaN passes through.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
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
    /// GPT-2's form of that: `x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2`.
    GeluTanh,
}

impl Activation {
    /// Every activation.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    /// Whether it takes only floats, and rests on `exp`.
    pub(crate) const fn is_smooth(self) -> bool {
        match self {
            Self::Relu | Self::Relu6 => false,
            Self::Sigmoid | Self::Tanh | Self::Silu | Self::Gelu | Self::GeluTanh => true,
        }
    }
}
