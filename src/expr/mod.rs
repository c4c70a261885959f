//! [`Expr`]: arithmetic over tensors that has yet to be evaluated.

mod code;
mod graph;
mod methods;
mod number;

use std::borrow::Borrow;
use std::sync::Arc;
use std::{fmt, slice};

pub(crate) use self::code::{Input, Root, compile_supplied};
pub(crate) use self::graph::{Graph, Leaf, Source};
pub(crate) use self::number::Number;
use crate::kernels::numeric::UnaryOp;
use crate::ops::elementwise::map::{allocating, writing};
use crate::tensor::layout::Dims;
use crate::{Activation, BinaryOp, DType, Resized, Result, Scalar, Tensor};

/// The most distinct nodes, tensors and results in one call.
pub(crate) const MAX_NODES: usize = 256;
pub(crate) const MAX_OPERANDS: usize = 16;
pub(crate) const MAX_RESULTS: usize = 4;

/// Arithmetic over tensors and host numbers, which one kernel evaluates in one pass.
///
/// Operators and methods on a [`Tensor`] or an `Expr` only build it, and cannot fail. [`eval`](Self::eval),
/// [`map`](crate::map) and [`reduce`](crate::reduce) check it and launch.
///
/// ```
/// use cubeops::{DType, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let pixels = Tensor::from_slice(&client, &[0u8, 51, 255, 102], [2, 2])?;
/// let mean = Tensor::from_slice(&client, &[0.0f32, 0.2], [2])?;
/// let centred = (pixels.cast(DType::F32) / 255.0 - &mean).relu().eval()?;
/// assert_eq!(centred.to_vec::<f32>()?, [0.0, 0.0, 1.0, 0.2]);
/// # Ok::<(), cubeops::Error>(())
/// ```
///
/// Tensors broadcast as in NumPy. Both sides of an operator have one type, and a host number takes that of the value
/// beside it. Host numbers are arguments of the kernel, so a new one compiles nothing.
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated"]
pub struct Expr(Arc<Term>);

struct Term {
    kind: Kind,
    /// Absent if it has only host numbers to go by.
    dtype: Option<DType>,
    /// Without a type: one of its host numbers that was written as a float.
    float: Option<f64>,
    depth: usize,
}

enum Kind {
    Tensor(Tensor),
    Resized(Resized),
    /// A value that the kernel of another family has at hand.
    Supplied(DType),
    Index(isize),
    Number(Number),
    Unary(UnaryOp, Expr),
    Activation(Activation, Expr),
    Binary(BinaryOp, Expr, Expr),
    Where(Expr, Expr, Expr),
    Cast(DType, Expr),
    Bitcast(DType, Expr),
    Broadcast(Dims, Expr),
    /// Stands for a chain past the limit, which would overflow the stack when it is walked or dropped.
    TooDeep,
}

impl Expr {
    fn new(kind: Kind) -> Self {
        let (dtype, depth) = match &kind {
            Kind::Tensor(x) => (Some(x.dtype), 0),
            Kind::Resized(_) => (Some(DType::F32), 0),
            Kind::Supplied(dtype) => (Some(*dtype), 0),
            Kind::Index(_) => (Some(DType::U32), 0),
            Kind::Number(_) => (None, 0),
            Kind::Unary(op, a) if op.is_test() => (Some(DType::Bool), a.0.depth),
            Kind::Unary(_, a) | Kind::Activation(_, a) | Kind::Broadcast(_, a) => (a.0.dtype, a.0.depth),
            Kind::Binary(op, a, b) => {
                (op.is_comparison().then_some(DType::Bool).or(a.0.dtype).or(b.0.dtype), a.0.depth.max(b.0.depth))
            }
            Kind::Where(c, a, b) => (a.0.dtype.or(b.0.dtype), c.0.depth.max(a.0.depth).max(b.0.depth)),
            Kind::Cast(dtype, a) | Kind::Bitcast(dtype, a) => (Some(*dtype), a.0.depth),
            Kind::TooDeep => (None, MAX_NODES),
        };
        let float = match &kind {
            Kind::Number(Number::Given(Scalar::Float(value))) => Some(*value),
            Kind::Unary(_, a) | Kind::Activation(_, a) | Kind::Broadcast(_, a) => a.0.float,
            Kind::Binary(_, a, b) | Kind::Where(_, a, b) => a.0.float.or(b.0.float),
            _ => None,
        };
        let kind = if depth < MAX_NODES { kind } else { Kind::TooDeep };
        Self(Arc::new(Term { kind, dtype, float: float.filter(|_| dtype.is_none()), depth: MAX_NODES.min(depth + 1) }))
    }

    /// Each element's position along an axis of the result, as a `u32`. Cast it to `i32` before a subtraction, which
    /// would wrap.
    ///
    /// ```
    /// use cubeops::{DType, Expr, Tensor};
    /// # let client = cubeops::connect("auto")?;
    /// let scores = Tensor::full(&client, DType::F32, [2, 2], 5)?;
    /// let causal = Expr::index(-1).less_equal(Expr::index(-2)).if_else(&scores, -1.0).eval()?;
    /// assert_eq!(causal.to_vec::<f32>()?, [5.0, -1.0, 5.0, 5.0]);
    /// # Ok::<(), cubeops::Error>(())
    /// ```
    pub fn index(axis: isize) -> Self {
        Self::new(Kind::Index(axis))
    }

    /// The same values, repeated to at least this shape.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        Self::new(Kind::Broadcast(shape.as_ref().into(), self.clone()))
    }

    /// A new tensor with the expression's values, in the memory order of its first full-size operand.
    pub fn eval(&self) -> Result<Tensor> {
        Ok(allocating("eval", None, slice::from_ref(self))?.remove(0))
    }

    /// As [`eval`](Self::eval), into `out`, to whose shape the operands broadcast. It may be the very view that an
    /// operand is.
    pub fn eval_into(&self, out: &Tensor) -> Result<()> {
        writing("eval_into", slice::from_ref(self), &[out])
    }

    pub(crate) fn unary(&self, op: UnaryOp) -> Self {
        Self::new(Kind::Unary(op, self.clone()))
    }

    pub(crate) fn number(number: Number) -> Self {
        Self::new(Kind::Number(number))
    }

    pub(crate) fn supplied(dtype: DType) -> Self {
        Self::new(Kind::Supplied(dtype))
    }

    pub(crate) fn then(self, activation: Option<Activation>) -> Self {
        activation.map_or_else(|| self.clone(), |activation| self.activate(activation))
    }
}

/// Its type and depth. Printed whole, shared parts would repeat without bound.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expr").field("dtype", &self.0.dtype).field("depth", &self.0.depth).finish_non_exhaustive()
    }
}

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Self {
        Self::new(Kind::Tensor(tensor))
    }
}

impl<T: Borrow<Tensor>> From<&T> for Expr {
    fn from(tensor: &T) -> Self {
        tensor.borrow().clone().into()
    }
}

impl From<&mut Tensor> for Expr {
    fn from(tensor: &mut Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<Resized> for Expr {
    fn from(resized: Resized) -> Self {
        match resized.unchanged() {
            Some(x) => x.cast(DType::F32),
            None => Self::new(Kind::Resized(resized)),
        }
    }
}

impl From<&Resized> for Expr {
    fn from(resized: &Resized) -> Self {
        resized.clone().into()
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Expr {
            fn from(number: $number) -> Self {
                Self::number(Number::Given(number.into()))
            }
        }
    )*};
}

numbers!(Scalar, bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, half::f16, half::bf16, f32, f64);
