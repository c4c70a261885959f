//! Element-wise operations on two operands.

use serde::{Deserialize, Serialize};

use super::map::{allocating, writing};
use crate::tensor::layout::broadcast_shape;
use crate::{Activation, BinaryOp, DType, Error, Expr, Result, Scalar, Tensor};

const OP: &str = "binary";

/// What [`binary`](crate::binary) computes. A bare [`BinaryOp`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    /// The operator.
    pub kind: BinaryOp,
    /// Applied to the result, before it is rounded.
    pub activation: Option<Activation>,
    /// The type in which a comparison writes its 0 or 1, in place of `bool`.
    pub result: Option<DType>,
}

impl From<BinaryOp> for Binary {
    fn from(kind: BinaryOp) -> Self {
        Self { kind, activation: None, result: None }
    }
}

impl BinaryOp {
    /// This operator, followed by an activation.
    pub fn then(self, activation: Activation) -> Binary {
        Binary { activation: Some(activation), ..self.into() }
    }

    /// This comparison, with its 0 or 1 written as a `dtype`.
    pub fn result(self, dtype: DType) -> Binary {
        Binary { result: Some(dtype), ..self.into() }
    }
}

/// An operand of [`binary`]: a `&Tensor`, or a host number. That takes the other operand's type, except that arithmetic
/// on a half type takes it as an `f32`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// A tensor.
    Tensor(&'a Tensor),
    /// A host number.
    Scalar(Scalar),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    fn from(scalar: T) -> Self {
        Self::Scalar(scalar.into())
    }
}

impl From<Operand<'_>> for Expr {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Tensor(tensor) => tensor.into(),
            Operand::Scalar(number) => number.into(),
        }
    }
}

impl Operand<'_> {
    fn shape(&self) -> &[usize] {
        if let Self::Tensor(tensor) = self { tensor.shape() } else { &[] }
    }
}

/// `a op b`, with NumPy's broadcasting. The result lies in the memory order of its first full-size operand.
///
/// It is the shortest [`Expr`].
///
/// ```
/// use cubeops::{Activation, BinaryOp, Tensor, binary};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, -2.0, 3.0, -4.0], [2, 2])?;
/// let bias = Tensor::from_slice(&client, &[10.0f32, 3.0], [2])?;
/// let y = binary(BinaryOp::Add.then(Activation::Relu), &x, &bias)?;
/// assert_eq!(y.to_vec::<f32>()?, [11.0, 1.0, 13.0, 0.0]);
/// assert_eq!(binary(BinaryOp::Less, &x, 0)?.to_vec::<bool>()?, [false, true, false, true]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn binary<'a>(op: impl Into<Binary>, a: impl Into<Operand<'a>>, b: impl Into<Operand<'a>>) -> Result<Tensor> {
    Ok(allocating(OP, None, &[expression(op.into(), a.into(), b.into())?])?.remove(0))
}

/// As [`binary`], into `out`, which may be the very view that `a` or `b` is.
///
/// ```
/// use cubeops::{BinaryOp, Tensor, binary_into};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[7, -7], [2])?;
/// binary_into(BinaryOp::Mod, &x, 3, &x)?;
/// assert_eq!(x.to_vec::<i32>()?, [1, 2]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn binary_into<'a>(
    op: impl Into<Binary>,
    a: impl Into<Operand<'a>>,
    b: impl Into<Operand<'a>>,
    out: &Tensor,
) -> Result<()> {
    let (a, b) = (a.into(), b.into());
    let expression = expression(op.into(), a, b)?;
    out.expect_shape(OP, "out", &broadcast_shape(OP, a.shape(), b.shape())?)?;
    writing(OP, &[expression], &[out])
}

fn expression(op: Binary, a: Operand, b: Operand) -> Result<Expr> {
    if let (Operand::Scalar(_), Operand::Scalar(b)) = (a, b) {
        return Err(Error::option(OP, "b", b, "a tensor when `a` is a scalar"));
    }
    let value = Expr::from(a).binary(op.kind, b);
    match (op.kind.is_comparison(), op.activation, op.result) {
        (true, Some(activation), _) => Err(Error::option(OP, "activation", activation, "absent for a comparison")),
        (false, _, Some(result)) => Err(Error::option(OP, "result", result, "absent unless comparing")),
        (_, _, Some(result)) => Ok(value.cast(result)),
        (_, activation, None) => Ok(value.then(activation)),
    }
}
