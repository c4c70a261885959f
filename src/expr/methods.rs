//! The methods and operators that build expressions, for each type that can start one.

use std::ops;

use super::{Expr, Kind};
use crate::kernels::numeric::UnaryOp;
use crate::{Activation, BinaryOp, DType, Resized, Tensor};

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:ident),*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Expr {
            Expr::from(self).unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! activations {
    ($($name:ident $op:ident),*) => {$(
        #[doc = concat!("[`Activation::", stringify!($op), "`] of it.")]
        pub fn $name(&self) -> Expr {
            self.activate(Activation::$op)
        }
    )*};
}

macro_rules! binaries {
    ($($name:ident $op:ident),*) => {$(
        #[doc = concat!("[`BinaryOp::", stringify!($op), "`] of it and `b`.")]
        pub fn $name(&self, b: impl Into<Expr>) -> Expr {
            self.binary(BinaryOp::$op, b)
        }
    )*};
}

macro_rules! methods {
    ($($owner:ty),*) => {$(
        /// Each builds an [`Expr`], and launches nothing.
        impl $owner {
            /// As another type. Floats round to nearest even. An integer from a float is cut toward zero and saturates,
            /// with 0 for a NaN, and one from another integer wraps. A `bool` is whether the value is not zero.
            pub fn cast(&self, dtype: DType) -> Expr {
                Expr::new(Kind::Cast(dtype, self.into()))
            }

            /// The same bits, as another type of the same size.
            pub fn bitcast(&self, dtype: DType) -> Expr {
                Expr::new(Kind::Bitcast(dtype, self.into()))
            }

            /// NumPy's `where`: `a` where this `bool` holds, and `b` elsewhere. A NaN on the other side has no effect.
            #[doc(alias = "where")]
            pub fn if_else(&self, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
                Expr::new(Kind::Where(self.into(), a.into(), b.into()))
            }

            /// An operator that is chosen at run time, of it and `b`.
            pub fn binary(&self, op: BinaryOp, b: impl Into<Expr>) -> Expr {
                Expr::new(Kind::Binary(op, self.into(), b.into()))
            }

            /// An activation that is chosen at run time.
            pub fn activate(&self, activation: Activation) -> Expr {
                Expr::new(Kind::Activation(activation, self.into()))
            }

            /// Its product with itself.
            pub fn square(&self) -> Expr {
                let x = Expr::from(self);
                &x * &x
            }

            /// Held between two bounds. A NaN passes through.
            pub fn clamp(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
                self.maximum(low).minimum(high)
            }

            functions!(
                /// The magnitude. The least signed integer wraps to itself.
                abs Abs,
                /// -1, 0 or 1. That of a NaN is NaN.
                sign Sign,
                /// Rounded down.
                floor Floor,
                /// Rounded up.
                ceil Ceil,
                /// Rounded toward zero.
                trunc Trunc,
                /// Rounded to the nearest whole number, ties to even.
                round Round,
                /// The square root.
                sqrt Sqrt,
                /// One over the square root.
                rsqrt Rsqrt,
                /// `e^x`.
                exp Exp,
                /// `e^x - 1`, accurate near 0.
                expm1 Expm1,
                /// The natural logarithm.
                log Log,
                /// `log(1 + x)`, accurate near 0.
                log1p Log1p,
                /// The sine, of any finite angle in radians.
                sin Sin,
                /// The cosine, likewise.
                cos Cos,
                /// The error function.
                erf Erf,
                /// Whether it is a NaN.
                is_nan IsNan,
                /// Whether it is infinite.
                is_inf IsInf
            );
            activations!(
                relu Relu, relu6 Relu6, sigmoid Sigmoid, tanh Tanh, silu Silu, gelu Gelu, gelu_tanh GeluTanh
            );
            binaries!(
                squared_difference SquaredDifference, floor_div FloorDiv, modulo Mod, minimum Min, maximum Max,
                pow Pow, atan2 Atan2, mul_silu MulSilu, less Less, less_equal LessEqual, greater Greater,
                greater_equal GreaterEqual, equal Equal, not_equal NotEqual
            );
        }

        operators!($owner, &$owner);
    )*};
}

macro_rules! operators {
    (@one $owner:ty: $($trait:ident $name:ident),*) => {$(
        impl ops::$trait for $owner {
            type Output = Expr;

            fn $name(self) -> Expr {
                Expr::from(self).unary(UnaryOp::$trait)
            }
        }
    )*};
    // With one float and one integer type on the left, Rust infers the type of a literal there.
    (@two $owner:ty: $($trait:ident $name:ident $op:ident),*) => {$(
        operators!(@pair [T: Into<Expr>] $owner, T, $trait $name $op);
        operators!(@pair [] f64, $owner, $trait $name $op);
        operators!(@pair [] i64, $owner, $trait $name $op);
    )*};
    (@pair [$($generics:tt)*] $left:ty, $right:ty, $trait:ident $name:ident $op:ident) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Expr;

            fn $name(self, b: $right) -> Expr {
                Expr::new(Kind::Binary(BinaryOp::$op, self.into(), b.into()))
            }
        }
    };
    ($($owner:ty),*) => {$(
        operators!(
            @two $owner: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
            BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
        );
        operators!(@one $owner: Neg neg, Not not);
    )*};
}

methods!(Expr, Tensor, Resized);
