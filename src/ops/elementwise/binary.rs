//! Element-wise operations on two operands.

use serde::{Deserialize, Serialize};

use super::{Input, map};
use crate::kernels::numeric::Domain;
use crate::tensor::layout::{Dims, Layout, broadcast_shape, count};
use crate::{Activation, BinaryOp, DType, Error, Result, Scalar, Tensor};

const OP: &str = "binary";
const NAMES: [&str; 2] = ["a", "b"];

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

/// `a op b`, with NumPy's broadcasting. The result lies in the memory order of its first full-size operand.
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
    let call = Call::new(op.into(), [a.into(), b.into()])?;
    let fills = |tensor: &&Tensor| tensor.len() == count(&call.shape) && !tensor.layout.repeats();
    let layout = match call.tensors().into_iter().flatten().find(fills) {
        Some(tensor) => Layout::ordered(&call.shape, tensor.layout.broadcast(OP, &call.shape)?.order()),
        None => Layout::contiguous(&call.shape),
    };
    let out = call.lead.allocate_as(OP, call.dtype, layout)?;
    call.launch(&out)?;
    Ok(out)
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
    let call = Call::new(op.into(), [a.into(), b.into()])?;
    let in_place = call.tensors().map(|tensor| tensor.is_some_and(|tensor| tensor.is_same_view(out)));
    let others = [0, 1].map(|side| (NAMES[side], call.tensors()[side].filter(|_| !in_place[side])));
    let rewritten = out.expect_output(OP, call.dtype, &call.shape, &others)?;
    // In place, the result depends on what the output held.
    call.launch(if in_place.contains(&true) { out } else { &rewritten })
}

/// A host number beside a tensor of `dtype`.
fn host_number(kind: BinaryOp, name: &'static str, value: Scalar, dtype: DType) -> Result<Input<'static>> {
    if let (BinaryOp::Div, Scalar::Float(value), true) = (kind, value, dtype.is_integer()) {
        let expected = "an integer in a division of integers, which drops the fraction. To keep it, first cast the \
            tensor to a float, as `ReduceOp::Sum.over([]).dtype(DType::F32)` does";
        return Err(Error::option(OP, name, value, expected));
    }
    let is_single = dtype.is_float() && dtype.size() == 2 && !kind.is_comparison();
    let bits =
        value.to_bits(if is_single { DType::F32 } else { dtype }).ok_or(Error::Scalar { op: OP, value, dtype })?;
    Ok(if is_single { Input::Single(f32::from_bits(bits as u32)) } else { Input::Scalar(bits) })
}

/// Operands that suit their operator.
struct Call<'a> {
    op: Binary,
    operands: [Operand<'a>; 2],
    /// Those that are scalars.
    scalars: [Input<'static>; 2],
    /// The first tensor among them.
    lead: &'a Tensor,
    shape: Dims,
    dtype: DType,
}

impl<'a> Call<'a> {
    fn new(op: Binary, operands: [Operand<'a>; 2]) -> Result<Self> {
        let (name, lead, shape) = match operands {
            [Operand::Tensor(a), Operand::Tensor(b)] => {
                b.expect_beside(OP, "b", a)?;
                b.expect_dtype(OP, "b", a.dtype)?;
                ("a", a, broadcast_shape(OP, a.shape(), b.shape())?)
            }
            [Operand::Tensor(a), _] => ("a", a, a.shape().into()),
            [_, Operand::Tensor(b)] => ("b", b, b.shape().into()),
            [_, Operand::Scalar(b)] => return Err(Error::option(OP, "b", b, "a tensor when `a` is a scalar")),
        };
        let dtype = lead.dtype;
        let mut scalars = [Input::Absent; 2];
        for ((input, operand), name) in scalars.iter_mut().zip(operands).zip(NAMES) {
            if let Operand::Scalar(value) = operand {
                *input = host_number(op.kind, name, value, dtype)?;
            }
        }
        let domain = op.kind.domain();
        let (holds, expected) = match domain {
            Domain::Compared => (true, ""),
            Domain::IntegersOrBool => (!dtype.is_float(), "an integer or bool for this operator"),
            Domain::Integers => (dtype.is_integer(), "an integer for this operator"),
            Domain::FloatsByFunctions => (dtype.is_float(), "a float for this operator"),
            Domain::Numbers | Domain::NumbersByFunctions => (dtype != DType::Bool, "a number for this operator"),
        };
        lead.expect_type(OP, name, holds, expected)?;
        match (op.kind.is_comparison(), op.activation, op.result) {
            (true, Some(activation), _) => {
                return Err(Error::option(OP, "activation", activation, "absent for a comparison"));
            }
            (false, _, Some(result)) => return Err(Error::option(OP, "result", result, "absent unless comparing")),
            _ => lead.expect_activation(OP, name, op.activation)?,
        }
        let functions = matches!(domain, Domain::NumbersByFunctions | Domain::FloatsByFunctions);
        lead.capabilities().require(OP, dtype, functions)?;
        let dtype = if op.kind.is_comparison() { op.result.unwrap_or(DType::Bool) } else { dtype };
        Ok(Self { op, operands, scalars, lead, shape, dtype })
    }

    fn tensors(&self) -> [Option<&'a Tensor>; 2] {
        self.operands.map(|operand| if let Operand::Tensor(tensor) = operand { Some(tensor) } else { None })
    }

    fn launch(&self, out: &Tensor) -> Result<()> {
        let mut views = [None, None];
        let mut inputs = self.scalars;
        for ((input, view), operand) in inputs.iter_mut().zip(&mut views).zip(self.operands) {
            match operand {
                Operand::Tensor(tensor) if tensor.is_same_view(out) => *input = Input::Output,
                Operand::Tensor(tensor) => {
                    *input = Input::View(tensor, view.insert(tensor.layout.broadcast(OP, &self.shape)?))
                }
                Operand::Scalar(_) => {}
            }
        }
        map(self.lead, inputs, Some(self.op.kind), self.op.activation, out)
    }
}
