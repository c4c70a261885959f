//! The dense layer: a reduction of inputs combined with weights.

use serde::{Deserialize, Serialize};

use super::{launch::Reduction, mean_rule, plan::axis};
use crate::expr::{Input, compile_supplied};
use crate::kernels::{
    numeric::{Reducer, Rule},
    reduce::StageArgs,
};
use crate::ops::{elementwise::fill, validate::output};
use crate::tensor::layout::{Axes, Axis};
use crate::{Activation, BinaryOp, DType, Expr, Result, Scalar, Tensor};

const OP: &str = "dense";

/// How [`dense`](crate::dense) joins an input with a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Combine {
    /// `x + w`.
    Add,
    /// `x * w`.
    Mul,
}

/// How [`dense`](crate::dense) reduces the joined values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pool {
    /// Their mean, for floats.
    Mean,
    /// Their sum.
    Sum,
}

/// How many launches [`dense`](crate::dense) takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Staged when there are too few outputs to fill the device.
    #[default]
    Auto,
    /// One pass, unless a unit would have to add more values than is accurate.
    Fused,
    /// Partial results, then a tree over them.
    Staged,
}

/// The options of [`dense`](crate::dense).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dense {
    /// How an input joins a weight.
    pub combine: Combine,
    /// How the joined values are reduced.
    pub reduce: Pool,
    /// Applied after the bias.
    pub activation: Option<Activation>,
    /// One pass or several.
    #[serde(default)]
    pub strategy: Strategy,
}

impl Dense {
    /// The toy net's layer: the mean of `x + w`.
    pub const fn additive() -> Self {
        Self { combine: Combine::Add, reduce: Pool::Mean, activation: None, strategy: Strategy::Auto }
    }

    /// A linear layer: the sum of `x * w`.
    pub const fn linear() -> Self {
        Self { combine: Combine::Mul, reduce: Pool::Sum, ..Self::additive() }
    }

    /// Followed by an activation.
    pub const fn then(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }
}

/// `out[b, m, l] = activation(reduce over n of combine(x[b, n, l], weights[m, n, l]) + bias[m, l])`.
///
/// `weights` is `[M, N, L]`, or `[B, M, N, L]` for a population of nets. The `L` channels never mix. Narrow integers
/// give 32 bits, and may have a bias of that type.
///
/// ```
/// use cubeops::{Dense, Tensor, dense};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 2.0], [1, 2, 1])?;
/// let weights = Tensor::from_slice(&client, &[3.0f32, 4.0, 5.0, 6.0], [2, 2, 1])?;
/// assert_eq!(dense(&x, &weights, None, Dense::linear())?.to_vec::<f32>()?, [11.0, 17.0]);
/// assert_eq!(dense(&x, &weights, None, Dense::additive())?.to_vec::<f32>()?, [5.0, 7.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn dense(x: &Tensor, weights: &Tensor, bias: Option<&Tensor>, options: Dense) -> Result<Tensor> {
    run(x, weights, bias, options, None)
}

/// As [`dense`], into `out`. If that has the type of narrow integer inputs, the result wraps before its activation.
pub fn dense_into(x: &Tensor, weights: &Tensor, bias: Option<&Tensor>, options: Dense, out: &Tensor) -> Result<()> {
    run(x, weights, bias, options, Some(out)).map(drop)
}

/// The result's shape.
fn validate(x: &Tensor, weights: &Tensor, bias: Option<&Tensor>, options: Dense) -> Result<[usize; 3]> {
    x.expect_form(OP, "x", x.rank() == 3, "[B, N, L]")?;
    weights.expect_form(OP, "weights", matches!(weights.rank(), 3 | 4), "[M, N, L] or [B, M, N, L]")?;
    let (b, m, n, l) = (x.shape()[0], weights.shape()[weights.rank() - 3], x.shape()[1], x.shape()[2]);
    let operands = [("weights", Some(weights), &[b, m, n, l][4 - weights.rank()..]), ("bias", bias, &[m, l])];
    for (name, tensor, shape) in operands {
        if let Some(tensor) = tensor {
            tensor.expect_beside(OP, name, x)?;
            let wide = name == "bias" && tensor.dtype == x.dtype.total();
            tensor.expect_dtype(OP, name, if wide { tensor.dtype } else { x.dtype })?;
            tensor.expect_shape(OP, name, shape)?;
        }
    }
    x.expect_type(OP, "x", x.dtype != DType::Bool, "a number")?;
    x.expect_type(OP, "x", x.dtype.is_float() || options.reduce == Pool::Sum, "a float to have a mean")?;
    x.expect_activation(OP, "x", options.activation)?;
    x.capabilities().require(OP, x.dtype, false)?;
    Ok([b, m, l])
}

fn run(x: &Tensor, weights: &Tensor, bias: Option<&Tensor>, options: Dense, out: Option<&Tensor>) -> Result<Tensor> {
    let shape = validate(x, weights, bias, options)?;
    let dtype = if out.is_some_and(|out| out.dtype == x.dtype) { x.dtype } else { x.dtype.total() };
    let result = output(OP, out, dtype, &shape, &[("x", Some(x)), ("weights", Some(weights)), ("bias", bias)])?;
    let (n, mean) = (x.shape()[1], options.reduce == Pool::Mean);
    if result.is_empty() || (n == 0 && mean) {
        return fill(x, Scalar::Float(f64::NAN).to_bits(x.dtype).unwrap_or_default(), &result).map(|()| result);
    }
    let (capabilities, rule) = (x.capabilities(), if mean { mean_rule(x.dtype) } else { Rule::Sum });
    let stored = x.dtype;
    let [x, weights, out] = [x, weights, &result].map(|tensor| tensor.for_arithmetic(capabilities));
    let bias = bias.map(|bias| bias.for_arithmetic(capabilities));
    let (x, weights, bias, out) = (&*x, &*weights, bias.as_deref(), &*out);
    let (w, xs, outs) = (&weights.strides()[weights.rank() - 3..], x.strides(), out.strides());
    let net = if weights.rank() == 4 { weights.strides()[0] } else { 0 };
    let biases = bias.map_or(&[0, 0][..], Tensor::strides);
    let batch = axis(out.shape()[0], [outs[0], 0, net, xs[0]]);
    let mut kept = Axes::from_slice(&[
        axis(out.shape()[2], [outs[2], biases[1], w[2], xs[2]]),
        axis(out.shape()[1], [outs[1], biases[0], w[0], 0]),
    ]);
    let shares_weights = net == 0 && batch.extent > 1;
    kept.extend((!shares_weights).then_some(batch));
    let reduced = Axes::from_slice(&[axis(n, [0, 0, w[1], xs[1]])]);
    let batch = if shares_weights { batch } else { Axis::UNIT };

    // The kernel supplies each operand of both expressions.
    let total = stored.total();
    let operand = |dtype: DType| Expr::supplied(if dtype.is_float() { total } else { dtype }).cast(total);
    let combine = if options.combine == Combine::Add { BinaryOp::Add } else { BinaryOp::Mul };
    let compile = |expr: &Expr, types: &[DType]| compile_supplied(OP, expr, types, capabilities);
    let terms = compile(&operand(stored).binary(combine, operand(stored)), &[weights.dtype, x.dtype])?;
    let biased = bias.map_or_else(|| operand(total), |bias| operand(total) + operand(bias.dtype));
    let wrapped = if total.is_float() { biased } else { biased.cast(dtype) };
    let types = Vec::from_iter([total].into_iter().chain(bias.map(Tensor::dtype)));
    let then =
        (bias.is_some() || options.activation.is_some()).then(|| compile(&wrapped.then(options.activation), &types));

    let (reducer, operands) = (Reducer { rule, dtype: out.dtype }, &[Input::whole(weights), Input::whole(x)]);
    let reduction =
        Reduction { op: OP, lead: x, reducer, operands, divisor: mean.then_some(n), bias, means: None, out };
    reduction.run(
        &reduction.plan(kept, reduced, batch, options.strategy),
        StageArgs::Terms(terms),
        then.transpose()?,
    )?;
    Ok(result)
}
