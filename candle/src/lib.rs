#![doc = include_str!("../../docs/candle.md")]
#![warn(missing_docs)]

mod gradient;
mod launch;

use candle_core::shape::Dim;
use candle_core::{DType, Result, Shape, Tensor};
use cubeops::{Expr, Sample, ScanOp, ScatterOp};
pub use cubeops::{Interpolate, InterpolateMode, Sort, TopK};
use serde::Serialize;

use self::launch::run;

/// The sorted values along an axis, and the `u32` position that each came from. The sort is stable, and NaN is greatest.
/// The values have a gradient.
pub fn sort(x: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    let results = [(x.dtype(), x.shape()), (DType::U32, x.shape())];
    let [values, indices] = run(&[x], results, &options, |[x, values, indices], options| {
        cubeops::sort_into(x, *options, Some(values), Some(indices))
    })?;
    let indices = indices.into_tensor();
    Ok((values.with_gradient(x, put_back(indices.clone(), options.axis))?, indices))
}

/// The positions of [`sort`] alone.
pub fn argsort(x: &Tensor, options: Sort) -> Result<Tensor> {
    let [indices] = run(&[x], [(DType::U32, x.shape())], &options, |[x, indices], options| {
        cubeops::sort_into(x, *options, None, Some(indices))
    })?;
    Ok(indices.into_tensor())
}

/// The first `k` values and positions of such a sort. A bare `k` takes the greatest along the last axis.
pub fn top_k(x: &Tensor, options: impl Into<TopK>) -> Result<(Tensor, Tensor)> {
    let (options, mut shape) = (options.into(), x.dims().to_vec());
    // An axis or a `k` that is out of range is cubeops's to refuse.
    let axis = if options.axis < 0 { x.rank().wrapping_add_signed(options.axis) } else { options.axis as usize };
    if let Some(extent) = shape.get_mut(axis) {
        *extent = options.k.min(*extent);
    }
    let shape = &Shape::from(shape);
    let [values, indices] =
        run(&[x], [(x.dtype(), shape), (DType::U32, shape)], &options, |[x, values, indices], options| {
            cubeops::top_k_into(x, *options, Some(values), Some(indices))
        })?;
    let indices = indices.into_tensor();
    Ok((values.with_gradient(x, put_back(indices.clone(), options.axis))?, indices))
}

/// The gradient of values that were picked by some `indices`.
fn put_back(indices: Tensor, axis: isize) -> impl Fn(&Tensor, &Shape) -> Result<Tensor> {
    move |grad, shape| {
        let [out] = run(&[grad, &indices], [(grad.dtype(), shape)], &axis, |[grad, indices, out], &axis| {
            if out.len() > grad.len() {
                Expr::from(0).eval_into(out)?;
            }
            cubeops::scatter_elements_into(out, indices, grad, ScatterOp::Replace.along(axis), out)
        })?;
        Ok(out.into_tensor())
    }
}

/// The running sums along `dim`, in the tensor's own type, with a gradient. Halves are added in `f32`, and integers wrap.
pub fn cumsum(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    let scan = |x: &Tensor, options: cubeops::Scan| {
        run(&[x], [(x.dtype(), x.shape())], &options, |[x, out], options| cubeops::scan_into(x, *options, out))
            .map(|[out]| out)
    };
    let options = ScanOp::Sum.along(dim.to_index(x.shape(), "cumsum")? as isize);
    scan(x, options)?.with_gradient(x, move |grad, _| Ok(scan(grad, options.reverse())?.into_tensor()))
}

/// PyTorch's `interpolate` of `[N, C, ...]`, in each of its modes, with a gradient.
pub fn interpolate(x: &Tensor, options: &Interpolate) -> Result<Tensor> {
    let shape = Shape::from(options.output_shape(x.dims()).map_err(candle_core::Error::wrap)?);
    let [out] =
        run(&[x], [(x.dtype(), &shape)], options, |[x, out], options| cubeops::interpolate_into(x, options, out))?;
    let options = options.clone();
    out.with_gradient(x, move |grad, shape| {
        let [out] = run(&[grad], [(grad.dtype(), shape)], &options, |[grad, out], options| {
            cubeops::interpolate_backward_into(grad, options, out)
        })?;
        Ok(out.into_tensor())
    })
}

/// The options of [`sample`], in the order in which they apply. The default keeps every token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sampling {
    /// It divides the logits. One that is not positive draws the first greatest.
    pub temperature: f32,
    /// Keeps so many of the likeliest, or all if it is 0.
    pub top_k: usize,
    /// Keeps the fewest of those whose share of them reaches this, and at least one.
    pub top_p: f32,
    /// Keeps those with at least this times the greatest probability.
    pub min_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0 }
    }
}

/// A `u32` token for each row of `logits`, which is `[B, V]`. `uniform` is `[B]`, with an `f32` from 0 to 1 for each, as
/// from `Tensor::rand`.
pub fn sample(logits: &Tensor, uniform: &Tensor, options: Sampling) -> Result<Tensor> {
    let rows = Shape::from(logits.dims2()?.0);
    let [tokens] = run(&[logits, uniform], [(DType::U32, &rows)], &options, |[logits, uniform, tokens], options| {
        let Sampling { temperature, top_k, top_p, min_p } = *options;
        let options = Sample::default().temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p);
        cubeops::sample_into(logits, uniform, options, tokens)
    })?;
    Ok(tokens.into_tensor())
}
