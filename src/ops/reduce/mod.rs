//! Reductions over any axes, and the dense layer, which is one.

mod dense;
mod launch;
mod plan;

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use self::dense::{Combine, Dense, Pool, Strategy, dense, dense_into};
use self::launch::Reduction;
use self::plan::{MAX_OPERANDS, axis};
use crate::error::{expect_option, expect_within};
use crate::kernels::numeric::{Reducer, Rule};
use crate::kernels::reduce::StageArgs;
use crate::ops::elementwise::fill;
use crate::ops::terms::Terms;
use crate::ops::validate::{output, positions};
use crate::tensor::layout::{Axis, Dims, count, resolve_axes};
use crate::{DType, Error, Expr, Result, Scalar, Tensor};

const OP: &str = "reduce";

/// What [`reduce`](crate::reduce) computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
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
    /// The squared deviations from the mean, over their number less [`correction`](Reduce::correction). For floats.
    Var,
    /// The logarithm of the sum of the exponentials, for floats: -inf over no elements.
    LogSumExp,
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// This reduction over `axes`, which are dropped from the shape.
    pub fn over(self, axes: impl Into<Vec<isize>>) -> Reduce {
        Reduce { kind: self, axes: axes.into(), keep_dims: false, dtype: None, correction: 0 }
    }

    /// Whether the result is a position.
    pub const fn is_arg(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }
}

/// The options of [`reduce`](crate::reduce).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// The reduction.
    pub kind: ReduceOp,
    /// The axes to reduce. None copies; the arg kinds take exactly one.
    pub axes: Vec<isize>,
    /// Keep each reduced axis, with extent 1.
    #[serde(default)]
    pub keep_dims: bool,
    /// For all but the extremes and their positions: the result's type, to which each element is cast first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
    /// For `Var`: what to take from the number of elements. 1 gives the sample variance, which is PyTorch's default.
    #[serde(default, skip_serializing_if = "num_traits::Zero::is_zero")]
    pub correction: usize,
}

impl Reduce {
    /// Keeps each reduced axis, with extent 1.
    pub fn keep_dims(self) -> Self {
        Self { keep_dims: true, ..self }
    }

    /// Divides a variance by the number of elements less this.
    pub fn correction(self, correction: usize) -> Self {
        Self { correction, ..self }
    }

    /// Casts each element to `dtype`, and gives the result in that type.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }
}

/// Reduces a tensor over some axes, or an [`Expr`] in the same pass. Half types accumulate in `f32`, sums and products
/// of narrow integers have 32 bits, and repeated runs give the same bits.
///
/// ```
/// use cubeops::{ReduceOp, Tensor, reduce};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 5.0, 3.0, 8.0, 2.0, 2.0], [2, 3])?;
/// assert_eq!(reduce(&x, ReduceOp::Mean.over([1]))?.to_vec::<f32>()?, [3.0, 4.0]);
/// assert_eq!(reduce(&x, ReduceOp::ArgMax.over([-1]))?.to_vec::<u32>()?, [1, 0]);
/// assert_eq!(reduce((&x - 2.0).square(), ReduceOp::Sum.over([1]))?.to_vec::<f32>()?, [11.0, 36.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn reduce(x: impl Into<Expr>, options: impl Borrow<Reduce>) -> Result<Tensor> {
    reducing(&x.into(), options.borrow(), None, None).map(|results| results.0)
}

/// As [`reduce`], into `out`. The arg kinds write `u32`, `i32` or `i64`. A sum or a product of narrow integers wraps
/// into an `out` of their own type.
pub fn reduce_into(x: impl Into<Expr>, options: impl Borrow<Reduce>, out: &Tensor) -> Result<()> {
    reducing(&x.into(), options.borrow(), Some(out), None).map(drop)
}

/// The variance and the mean, in one pass. The options are those of [`ReduceOp::Var`].
///
/// ```
/// use cubeops::{ReduceOp, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 3.0, 10.0, 20.0], [2, 2])?;
/// let (var, mean) = cubeops::var_mean(&x, ReduceOp::Var.over([1]))?;
/// assert_eq!((var.to_vec::<f32>()?, mean.to_vec::<f32>()?), (vec![1.0, 25.0], vec![2.0, 15.0]));
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn var_mean(x: impl Into<Expr>, options: impl Borrow<Reduce>) -> Result<(Tensor, Tensor)> {
    let (var, mean) = reducing(&x.into(), options.borrow(), None, Some(None))?;
    Ok((var, mean.expect("the mean was asked for")))
}

/// As [`var_mean`], into `var` and `mean`.
pub fn var_mean_into(x: impl Into<Expr>, options: impl Borrow<Reduce>, var: &Tensor, mean: &Tensor) -> Result<()> {
    reducing(&x.into(), options.borrow(), Some(var), Some(Some(mean))).map(drop)
}

/// `mean` is present if the means are wanted too, with their output if the caller gives one.
fn reducing(
    x: &Expr,
    options: &Reduce,
    out: Option<&Tensor>,
    mean: Option<Option<&Tensor>>,
) -> Result<(Tensor, Option<Tensor>)> {
    let (kind, terms) = (options.kind, Terms::new(OP, x)?);
    expect_option(OP, "kind", kind, mean.is_none() || kind == ReduceOp::Var, "`Var` to have the mean too")?;
    let (axes, shape, dtype) = validate(&terms, options)?;
    let wrapped = out.filter(|out| options.dtype.is_none() && terms.wraps_into(out));
    let (dtype, others) = (wrapped.map_or(dtype, Tensor::dtype), terms.tensors("x"));
    let out = if kind.is_arg() {
        positions(OP, ("out", out), terms.shape()[axes[0]], &shape, &others)?
    } else {
        output(OP, out, dtype, &shape, &others)?
    };
    let mean = mean.map(|mean| output(OP, mean, dtype, &shape, &others)).transpose()?;
    mean.iter().try_for_each(|mean| mean.expect_writable(OP, "mean", &[("var", Some(&out))]))?;

    let len = count(&Dims::from_iter(axes.iter().map(|&axis| terms.shape()[axis])));
    let (rule, divisor, nothing) = match kind {
        ReduceOp::Sum => (Rule::Sum, None, 0.0),
        ReduceOp::Mean => (mean_rule(terms.held_by(dtype)), Some(len), f64::NAN),
        ReduceOp::Prod => (Rule::product(dtype), None, 1.0),
        ReduceOp::Min | ReduceOp::Max => (Rule::Extreme { greatest: kind == ReduceOp::Max, nan_wins: true }, None, 0.0),
        ReduceOp::ArgMin | ReduceOp::ArgMax => (Rule::Winner { greatest: kind == ReduceOp::ArgMax }, None, 0.0),
        ReduceOp::Var => (Rule::Moments, Some(len.saturating_sub(options.correction)), f64::NAN),
        ReduceOp::LogSumExp => (Rule::LogSumExp, None, f64::NEG_INFINITY),
    };
    if len == 0 || out.is_empty() {
        let bits = Scalar::Float(nothing).to_bits(dtype).unwrap_or_default();
        mean.iter().chain([&out]).try_for_each(|out| fill(terms.lead(), bits, out))?;
    } else if axes.is_empty() && kind != ReduceOp::Var {
        terms.write(&out)?;
    } else {
        combine(terms, rule, divisor, &axes, &out, mean.as_ref())?;
    }
    Ok((out, mean))
}

/// The rule for a mean of terms that this type holds. Sums of integers or of `f16` cannot overflow.
fn mean_rule(x: DType) -> Rule {
    if x.is_float() && x != DType::F16 { Rule::GuardedSum } else { Rule::Sum }
}

/// The reduced axes, and the result's shape and type.
fn validate(terms: &Terms, options: &Reduce) -> Result<(Dims, Dims, DType)> {
    use ReduceOp::*;
    let (from, shape, capabilities) = (terms.dtype(), terms.shape(), terms.lead().capabilities());
    let axes = resolve_axes(OP, &options.axes, shape.len())?;
    let refused = |expected| Err(Error::Type { op: OP, name: "x", dtype: from, expected });
    let dtype = match (options.kind, options.dtype) {
        (Mean | Var | LogSumExp, None) if from.is_float() => from,
        (Mean | Var | LogSumExp, None) => return refused("a float for this reduction, unless `dtype` names one"),
        (Prod, None) if from == DType::Bool => return refused("a number"),
        (Sum | Prod, None) => from.total(),
        (Mean | Var | LogSumExp, Some(dtype)) if dtype.is_float() => dtype,
        (Sum | Prod, Some(dtype)) if dtype != DType::Bool => dtype,
        (_, Some(dtype)) => {
            let expected = "a number for a sum or a product, absent for an extreme, and otherwise a float";
            return Err(Error::option(OP, "dtype", format_args!("{dtype}"), expected));
        }
        (_, None) if axes.iter().any(|&axis| shape[axis] == 0) => {
            return Err(Error::Shape {
                op: OP,
                name: "x",
                shape: shape.to_vec(),
                expected: "non-empty along the reduced axes",
            });
        }
        (Min | Max, None) => from,
        (ArgMin | ArgMax, None) => {
            let [axis] = axes[..] else {
                return Err(Error::Axes {
                    op: OP,
                    axes: options.axes.clone(),
                    rank: shape.len(),
                    expected: "exactly one",
                });
            };
            expect_within(OP, shape[axis] as u128, "elements along the axis", u32::MAX.into())?;
            DType::U32
        }
    };
    expect_option(
        OP,
        "correction",
        options.correction,
        options.correction == 0 || options.kind == Var,
        "0 unless the kind is `Var`",
    )?;
    capabilities.require(OP, from, false)?;
    capabilities.require(OP, dtype, false)?;
    let extent = |axis: usize| if axes.contains(&axis) { options.keep_dims.then_some(1) } else { Some(shape[axis]) };
    let kept = (0..shape.len()).filter_map(extent).collect();
    Ok((axes, kept, dtype))
}

/// Combines a tensor that is not empty over `axes`, into `out`, which has its type and all its other axes.
pub(crate) fn reduce_with(op: &'static str, x: &Tensor, rule: Rule, axes: &[usize], out: &Tensor) -> Result<()> {
    combine(Terms::new(op, &x.into())?, rule, None, axes, out, None)
}

/// Combines `terms` over `axes`, in the type of `out` unless that holds positions. `out` and `means` have all the other
/// axes, and either all of these or none.
fn combine(
    mut terms: Terms,
    rule: Rule,
    divisor: Option<usize>,
    axes: &[usize],
    out: &Tensor,
    means: Option<&Tensor>,
) -> Result<()> {
    let (lead, finds) = (terms.lead(), matches!(rule, Rule::Winner { .. }));
    let capabilities = lead.capabilities();
    if finds {
        terms.round()
    } else {
        terms.cast(out.dtype)
    };
    terms.fit(MAX_OPERANDS.min(capabilities.bindings() - 2))?;
    let (shape, operands) = (terms.shape(), &terms.operands()?);
    let (out, means) = (&*out.for_arithmetic(capabilities), means.map(|means| means.for_arithmetic(capabilities)));
    let means = means.as_deref();
    let along = |index: usize, written: [usize; 2]| {
        axis(shape[index], written.into_iter().chain(operands.iter().map(|operand| operand.view.strides[index])))
    };
    let kept = (0..shape.len()).filter(|index| !axes.contains(index)).enumerate().map(|(place, index)| {
        let place = if out.rank() == shape.len() { index } else { place };
        along(index, [out.strides()[place], means.map_or(0, |means| means.strides()[place])])
    });
    let reduced = axes.iter().map(|&index| along(index, [0, 0]));
    let reducer = Reducer { rule, dtype: if finds { terms.dtype() } else { out.dtype } };
    let reduction = Reduction { op: terms.op(), lead, reducer, operands, divisor, bias: None, means, out };
    let plan = reduction.plan(kept.collect(), reduced.collect(), Axis::UNIT, Strategy::Auto);
    reduction.run(&plan, StageArgs::Terms(terms.compile(operands)), None)
}
