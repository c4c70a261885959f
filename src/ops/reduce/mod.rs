//! Reductions over any axes, and the dense layer, which is one.

mod dense;
mod launch;
mod plan;

pub use self::dense::{Combine, Dense, Pool, Strategy, dense, dense_into};
use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::launch::Reduction;
use crate::kernels::{
    numeric::{Reducer, Rule},
    reduce::Stage,
};
use crate::ops::elementwise::{copy, fill};
use crate::ops::validate::output;
use crate::tensor::layout::{Axis, Dims, count, resolve_axes};
use crate::{DType, Error, Result, Scalar, Tensor};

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
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// This reduction over `axes`, which are dropped from the shape.
    pub fn over(self, axes: impl Into<Vec<isize>>) -> Reduce {
        Reduce { kind: self, axes: axes.into(), keep_dims: false, dtype: None }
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
    /// For `Sum`, `Prod` and `Mean`: the result's type, to which each element is cast first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
}

impl Reduce {
    /// Keeps each reduced axis, with extent 1.
    pub fn keep_dims(self) -> Self {
        Self { keep_dims: true, ..self }
    }

    /// Casts each element to `dtype`, and gives the result in that type.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }
}

/// Reduces `x` over some axes. Half types accumulate in `f32`, sums and products of narrow integers have 32 bits,
/// and repeated runs give the same bits.
///
/// ```
/// use cubeops::{ReduceOp, Tensor, reduce};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 5.0, 3.0, 8.0, 2.0, 2.0], [2, 3])?;
/// assert_eq!(reduce(&x, ReduceOp::Mean.over([1]))?.to_vec::<f32>()?, [3.0, 4.0]);
/// assert_eq!(reduce(&x, ReduceOp::ArgMax.over([-1]))?.to_vec::<u32>()?, [1, 0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn reduce(x: &Tensor, options: impl Borrow<Reduce>) -> Result<Tensor> {
    reducing(x, options.borrow(), None)
}

/// As [`reduce`], into `out`. The arg kinds write `u32`, `i32` or `i64`. A sum or a product of narrow integers wraps
/// into an `out` of their own type.
pub fn reduce_into(x: &Tensor, options: impl Borrow<Reduce>, out: &Tensor) -> Result<()> {
    reducing(x, options.borrow(), Some(out)).map(drop)
}

fn reducing(x: &Tensor, options: &Reduce, out: Option<&Tensor>) -> Result<Tensor> {
    let (axes, shape, dtype) = validate(x, options)?;
    let positions = out.filter(|_| options.kind.is_arg());
    positions.map_or(Ok(()), |out| out.expect_index_type(OP, "out", x.shape()[axes[0]]))?;
    let wrapped = out.filter(|out| options.dtype.is_none() && x.dtype.is_integer() && out.dtype == x.dtype);
    let out = output(OP, out, positions.or(wrapped).map_or(dtype, Tensor::dtype), &shape, &[("x", Some(x))])?;
    run(x, options.kind, &axes, &out).map(|()| out)
}

/// The type of a sum or a product.
fn total_type(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { dtype.widened() }
}

/// The rule for a mean of `x` in `dtype`. Sums of integers or of `f16` cannot overflow.
fn mean_rule(x: DType, dtype: DType) -> Rule {
    if x.is_float() && x != DType::F16 && dtype != DType::F16 { Rule::GuardedSum } else { Rule::Sum }
}

/// The reduced axes, and the result's shape and type.
fn validate(x: &Tensor, options: &Reduce) -> Result<(Dims, Dims, DType)> {
    let axes = resolve_axes(OP, &options.axes, x.rank())?;
    let dtype = match (options.kind, options.dtype) {
        (ReduceOp::Mean, None) => {
            x.expect_type(OP, "x", x.dtype.is_float(), "a float to have a mean, unless `dtype` names one")?;
            x.dtype
        }
        (ReduceOp::Prod, None) if x.dtype == DType::Bool => {
            return Err(Error::Type { op: OP, name: "x", dtype: x.dtype, expected: "a number" });
        }
        (ReduceOp::Sum | ReduceOp::Prod, None) => total_type(x.dtype),
        (ReduceOp::Mean, Some(dtype)) if dtype.is_float() => dtype,
        (ReduceOp::Sum | ReduceOp::Prod, Some(dtype)) if dtype != DType::Bool => dtype,
        (_, Some(dtype)) => {
            let expected = "a number for a sum or a product, a float for a mean, and otherwise absent";
            return Err(Error::option(OP, "dtype", format_args!("{dtype}"), expected));
        }
        (kind, None) => {
            x.expect_form(OP, "x", axes.iter().all(|&axis| x.shape()[axis] > 0), "non-empty along the reduced axes")?;
            if kind.is_arg() { DType::U32 } else { x.dtype }
        }
    };
    if options.kind.is_arg() {
        if axes.len() != 1 {
            return Err(Error::Axes { op: OP, axes: options.axes.clone(), rank: x.rank(), expected: "exactly one" });
        }
        x.expect_positions(OP, axes[0])?;
    }
    x.capabilities().require(OP, x.dtype, false)?;
    x.capabilities().require(OP, dtype, false)?;
    let extent =
        |axis: usize| if axes.contains(&axis) { options.keep_dims.then_some(1) } else { Some(x.shape()[axis]) };
    let shape = (0..x.rank()).filter_map(extent).collect();
    Ok((axes, shape, dtype))
}

fn run(x: &Tensor, kind: ReduceOp, axes: &[usize], out: &Tensor) -> Result<()> {
    if axes.is_empty() && x.dtype == out.dtype {
        return copy(x, out);
    }
    if x.is_empty() {
        let value = if kind == ReduceOp::Mean { Scalar::Float(f64::NAN) } else { (kind == ReduceOp::Prod).into() };
        return fill(x, value.to_bits(out.dtype).unwrap_or_default(), out);
    }
    let rule = match kind {
        ReduceOp::Sum => Rule::Sum,
        ReduceOp::Mean => mean_rule(x.dtype, out.dtype),
        ReduceOp::Prod if out.dtype.is_float() => Rule::ScaledProduct,
        ReduceOp::Prod => Rule::Product,
        ReduceOp::Min | ReduceOp::Max => Rule::Extreme { greatest: kind == ReduceOp::Max, nan_wins: true },
        ReduceOp::ArgMin | ReduceOp::ArgMax => Rule::Winner { greatest: kind == ReduceOp::ArgMax },
    };
    let divisor = (kind == ReduceOp::Mean).then(|| count(&x.layout.select(axes.iter().copied()).shape));
    reduce_with(OP, x, rule, divisor, axes, out)
}

/// Combines a tensor that is not empty over `axes`, in the type of `out` unless that holds positions. `out` has all the
/// other axes, and either all of these or none.
pub(crate) fn reduce_with(
    op: &'static str,
    x: &Tensor,
    rule: Rule,
    divisor: Option<usize>,
    axes: &[usize],
    out: &Tensor,
) -> Result<()> {
    let cast = (!matches!(rule, Rule::Winner { .. }) && out.dtype != x.dtype).then_some(out.dtype);
    let (x, out) = (&*x.for_arithmetic(x.capabilities()), &*out.for_arithmetic(x.capabilities()));
    let kept = (0..x.rank()).filter(|axis| !axes.contains(axis)).enumerate().map(|(index, axis)| {
        let out_axis = if out.rank() == x.rank() { axis } else { index };
        Axis { extent: x.shape()[axis], strides: [x.strides()[axis], 0, out.strides()[out_axis], 0] }
    });
    let reduced = axes.iter().map(|&axis| Axis { extent: x.shape()[axis], strides: [x.strides()[axis], 0] });
    let reducer = Reducer { rule, dtype: if cast.is_some() { out.dtype } else { x.dtype } };
    let stage = Stage::Values(x.capabilities().format(cast.unwrap_or(x.dtype)));
    let reduction = Reduction { op, lead: x, stage, a: x, b: None, divisor, bias: None, activation: None, out };
    reduction.run(&reduction.plan(kept.collect(), reduced.collect(), Axis::UNIT, reducer, Strategy::Auto))
}
