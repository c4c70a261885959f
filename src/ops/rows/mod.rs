//! Softmax, layer and RMS norms, and random numbers.

mod launch;
mod plan;
mod random;

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use self::launch::Call;
pub use self::random::{random, random_into};
use crate::error::{Text, expect_option};
use crate::expr::{Input, compile_supplied};
use crate::kernels::rows::Kind;
use crate::ops::{terms::Terms, validate::output};
use crate::tensor::layout::resolve_axes;
use crate::{Activation, DType, Error, Expr, Result, Tensor};

/// The softmax of a tensor or an [`Expr`] along an axis. A row's bits do not depend on the rows beside it.
///
/// A row with a NaN or +inf, or with -inf only, is all NaN.
///
/// ```
/// use cubeops::{Tensor, softmax};
/// # let client = cubeops::connect("auto")?;
/// let scores = Tensor::from_slice(&client, &[8.0f32, 8.0, 3.0], [3])?;
/// let keep = Tensor::from_slice(&client, &[true, true, false], [3])?;
/// assert_eq!(softmax(keep.if_else(&scores * 0.125, f32::NEG_INFINITY), -1)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn softmax(x: impl Into<Expr>, axis: isize) -> Result<Tensor> {
    Options::softmax("softmax", Kind::Softmax, &[axis]).run(&x.into(), None)
}

/// As [`softmax`], into `out`. Unless one is `f64`, it may have another float type than `x`.
pub fn softmax_into(x: impl Into<Expr>, axis: isize, out: &Tensor) -> Result<()> {
    Options::softmax("softmax", Kind::Softmax, &[axis]).run(&x.into(), Some(out)).map(drop)
}

/// The logarithm of [`softmax`], with no underflow on the way.
pub fn log_softmax(x: impl Into<Expr>, axis: isize) -> Result<Tensor> {
    Options::softmax("log_softmax", Kind::LogSoftmax, &[axis]).run(&x.into(), None)
}

/// As [`log_softmax`], into `out`.
pub fn log_softmax_into(x: impl Into<Expr>, axis: isize, out: &Tensor) -> Result<()> {
    Options::softmax("log_softmax", Kind::LogSoftmax, &[axis]).run(&x.into(), Some(out)).map(drop)
}

/// What [`normalize`](crate::normalize) computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Norm {
    /// `(x - mean) / sqrt(var + epsilon)`. Group and instance norms are this on a view.
    Layer,
    /// `x / sqrt(mean(x²) + epsilon)`.
    Rms,
}

impl Norm {
    /// This norm over `axes`, with an `epsilon` of 1e-5.
    pub fn over(self, axes: impl Into<Vec<isize>>) -> Normalize {
        Normalize { kind: self, axes: axes.into(), epsilon: default_epsilon(), activation: None }
    }
}

/// The options of [`normalize`](crate::normalize).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Normalize {
    /// The norm.
    pub kind: Norm,
    /// The axes that the statistics are over.
    pub axes: Vec<isize>,
    /// Added under the root.
    #[serde(default = "default_epsilon")]
    pub epsilon: f64,
    /// Applied after the bias.
    pub activation: Option<Activation>,
}

const fn default_epsilon() -> f64 {
    1e-5
}

impl Normalize {
    /// With another `epsilon`.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Followed by an activation.
    pub fn then(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }
}

/// A tensor or an [`Expr`] normalised over some axes, times `weight`, plus `bias`. Those have its type, and broadcast to
/// it. A row's bits do not depend on the rows beside it.
///
/// ```
/// use cubeops::{Norm, Tensor, normalize};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 5.0, 30.0, 10.0], [2, 2])?;
/// let weight = Tensor::from_slice(&client, &[1.0f32, 3.0], [2])?;
/// let y = normalize(&x, Some(&weight), None, Norm::Layer.over([-1]).epsilon(0.0))?;
/// assert_eq!(y.round().eval()?.to_vec::<f32>()?, [-1.0, 3.0, 1.0, -3.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn normalize(
    x: impl Into<Expr>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: impl Borrow<Normalize>,
) -> Result<Tensor> {
    Options::norm(options.borrow(), weight, bias).run(&x.into(), None)
}

/// As [`normalize`], into `out`. Unless one is `f64`, it may have another float type than `x`.
pub fn normalize_into(
    x: impl Into<Expr>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: impl Borrow<Normalize>,
    out: &Tensor,
) -> Result<()> {
    Options::norm(options.borrow(), weight, bias).run(&x.into(), Some(out)).map(drop)
}

/// Those of any of these operations.
#[derive(Clone, Copy)]
struct Options<'a> {
    op: Text,
    kind: Kind,
    axes: &'a [isize],
    epsilon: f64,
    weight: Option<&'a Tensor>,
    bias: Option<&'a Tensor>,
    activation: Option<Activation>,
}

impl<'a> Options<'a> {
    fn softmax(op: Text, kind: Kind, axes: &'a [isize]) -> Self {
        Self { op, kind, axes, epsilon: 0.0, weight: None, bias: None, activation: None }
    }

    fn norm(options: &'a Normalize, weight: Option<&'a Tensor>, bias: Option<&'a Tensor>) -> Self {
        let Normalize { kind, ref axes, epsilon, activation } = *options;
        let kind = if kind == Norm::Layer { Kind::Layer } else { Kind::Rms };
        Self { op: "normalize", kind, axes, epsilon, weight, bias, activation }
    }

    fn run(self, x: &Expr, out: Option<&Tensor>) -> Result<Tensor> {
        let Self { op, kind, epsilon, weight, bias, .. } = self;
        let terms = Terms::new(op, x)?;
        let (lead, dtype, shape) = (terms.lead(), terms.dtype(), terms.shape());
        if !dtype.is_float() {
            return Err(Error::Type { op, name: "x", dtype, expected: "a float: `cast` it first" });
        }
        lead.capabilities().require(op, dtype, false)?;
        let axes = &resolve_axes(op, self.axes, shape.len())?;
        expect_option(op, "epsilon", epsilon, (0.0..=f64::from(f32::MAX)).contains(&epsilon), "finite, and 0 or more")?;
        let (named, mut parameters) = ([("weight", weight), ("bias", bias)], Vec::new());
        for (name, parameter) in named.into_iter().filter_map(|(name, x)| Some((name, x?))) {
            parameter.expect_beside(op, name, lead)?;
            parameter.expect_dtype(op, name, dtype)?;
            let tensor = Some(parameter.for_arithmetic(lead.capabilities()));
            let view = parameter.layout.broadcast(op, shape);
            parameter.expect_form(op, name, view.is_ok(), "one that broadcasts to the shape of `x`")?;
            parameters.push(Input { tensor, view: view? });
        }
        let is_single = |dtype: DType| dtype.widened() == DType::F32;
        let stored = out.map(Tensor::dtype).filter(|&stored| is_single(stored) && is_single(dtype)).unwrap_or(dtype);
        let out = output(op, out, stored, shape, &[&terms.tensors("x")[..], &named].concat())?;
        if out.is_empty() {
            return Ok(out);
        }
        let value = || Expr::supplied(dtype);
        let scaled = weight.map_or_else(value, |_| value() * value());
        let shifted = if bias.is_some() { scaled + value() } else { scaled };
        let types = Vec::from_iter([dtype].into_iter().chain(parameters.iter().map(Input::dtype)));
        let epilogue = compile_supplied(op, &shifted.then(self.activation), &types, lead.capabilities())?;
        Call { kind, axes, epsilon, parameters: &parameters, epilogue, out: &out }.run(terms)?;
        Ok(out)
    }
}
