//! The operators, activations and reductions that kernels are specialised for.

use serde::{Deserialize, Serialize};

/// An operator of [`binary`](crate::binary).
///
/// Integers wrap. An integer divided by 0 gives 0 in all four of `Div`, `FloorDiv`, `Rem` and `Mod`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    pub const ALL: [Self; 24] = [
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::SquaredDifference,
        Self::Div,
        Self::FloorDiv,
        Self::Rem,
        Self::Mod,
        Self::Min,
        Self::Max,
        Self::Pow,
        Self::Atan2,
        Self::MulSilu,
        Self::Less,
        Self::LessEqual,
        Self::Greater,
        Self::GreaterEqual,
        Self::Equal,
        Self::NotEqual,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::ShiftLeft,
        Self::ShiftRight,
    ];

    /// Whether this is one of the six comparisons.
    pub const fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual)
    }
}

/// A function applied to a result in the kernel that makes it. A NaN passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    pub const ALL: [Self; 6] = [Self::Relu, Self::Relu6, Self::Sigmoid, Self::Tanh, Self::Silu, Self::Gelu];
}

/// What [`reduce`](crate::reduce) computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReduceOp {
    /// The sum: 0 over no elements. Narrow integers and `bool` give 32 bits, and integers wrap.
    Sum,
    /// The mean, for floats: NaN over no elements.
    Mean,
    /// The product: 1 over no elements. Narrow integers give 32 bits, and integers wrap.
    Prod,
    /// The least element. A NaN wins.
    Min,
    /// The greatest element. A NaN wins.
    Max,
    /// The position of the first least element, along one axis.
    ArgMin,
    /// The position of the first greatest element, along one axis.
    ArgMax,
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: [Self; 7] = [Self::Sum, Self::Mean, Self::Prod, Self::Min, Self::Max, Self::ArgMin, Self::ArgMax];

    /// Whether the result is a position.
    pub const fn is_arg(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }
}
