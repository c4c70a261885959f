//! The extension trait.

use std::borrow::Borrow;

use burn::backend::{Cube, TensorMetadata, ops::FloatTensorOps};
use burn::tensor::{Distribution, FloatDType, Int, Tensor as BurnTensor, kind::Basic};

use super::{BurnDType, backend::Backend, gradient::Gradient, operand::Operand};
use crate::error::expect_option;
use crate::tensor::layout::{Dims, count, resolve_axes, resolve_permutation};
use crate::{DType, Interpolate, Result, Sample, ScanOp, Sort, Tensor, TopK};

/// The operations of cubeops, on Burn's tensors.
///
/// Each reads its input where it lies, whatever its strides, and returns without waiting for the device. Indices have
/// the device's integer type, which must be `i32`, `u32` or `i64`. Float results carry gradients under autodiff.
///
/// # Errors
///
/// Beside what the function of the same name refuses, each method refuses a tensor that is quantised, or on a backend
/// other than CubeCL.
///
/// ```no_run
/// use burn::tensor::{Device, Tensor};
/// use cubeops::burn::TensorExt;
///
/// let logits = Tensor::<2>::from_floats([[0.1, 2.0, -1.0, 0.7]], &Device::default());
/// let (scores, ids) = logits.cubeops_top_k(2)?;
/// # Ok::<(), cubeops::Error>(())
/// ```
pub trait TensorExt<const D: usize>: Sized {
    /// A stable [`sort`](crate::sort): the values, and the position that each came from.
    fn cubeops_sort(self, options: Sort) -> Result<(Self, BurnTensor<D, Int>)>;

    /// The positions of [`cubeops_sort`](Self::cubeops_sort) alone.
    fn cubeops_argsort(self, options: Sort) -> Result<BurnTensor<D, Int>>;

    /// [`top_k`](crate::top_k): the values, in order, and their positions.
    fn cubeops_top_k(self, options: impl Into<TopK>) -> Result<(Self, BurnTensor<D, Int>)>;

    /// [`interpolate`](crate::interpolate). As in PyTorch, and unlike in Burn, `align_corners` is off by default.
    fn cubeops_interpolate(self, options: impl Borrow<Interpolate>) -> Result<Self>;

    /// [`permute`](crate::permute): a row-major tensor whose axis `i` is this one's `axes[i]`.
    fn cubeops_permute(self, axes: [isize; D]) -> Result<Self>;

    /// The running sums of numbers along an axis, in their own type: a [`scan`](crate::scan).
    fn cubeops_cumsum(self, axis: isize) -> Result<Self>;

    /// [`nonzero`](crate::nonzero): the row-major positions of the elements that are not zero, followed by zeros, and
    /// how many they are. Unlike Burn's, it leaves that count on the device.
    fn cubeops_nonzero(self) -> Result<(BurnTensor<1, Int>, BurnTensor<1, Int>)>;

    /// [`sample`](crate::sample): a token for each row of logits, along the last axis, which becomes of extent 1. The
    /// random numbers are Burn's, so `Device::seed` repeats them.
    fn cubeops_sample(self, options: impl Borrow<Sample>) -> Result<BurnTensor<D, Int>>;
}

impl<const D: usize, K: Basic> TensorExt<D> for BurnTensor<D, K> {
    fn cubeops_sort(self, options: Sort) -> Result<(Self, BurnTensor<D, Int>)> {
        let x = Operand::new("sort", self.into_dispatch())?;
        order(x, options.axis, None, move |x, values, indices| {
            crate::sort_into(x, options, Some(values), Some(indices))
        })
    }

    fn cubeops_argsort(self, options: Sort) -> Result<BurnTensor<D, Int>> {
        let x = Operand::new("argsort", self.into_dispatch())?;
        let (op, (burns, dtype)) = (x.op, x.index_dtype()?);
        resolve_axes(op, &[options.axis], D)?;
        let [indices] = x.apply([burns], move |[x]| {
            let indices = x.allocate(op, dtype, x.shape())?;
            crate::sort_into(x, options, None, Some(&indices)).map(|()| [indices])
        })?;
        Ok(x.indices(indices))
    }

    fn cubeops_top_k(self, options: impl Into<TopK>) -> Result<(Self, BurnTensor<D, Int>)> {
        let (x, options) = (Operand::new("top_k", self.into_dispatch())?, options.into());
        order(x, options.axis, Some(options.k), move |x, values, indices| {
            crate::top_k_into(x, options, Some(values), Some(indices))
        })
    }

    fn cubeops_interpolate(self, options: impl Borrow<Interpolate>) -> Result<Self> {
        let (x, options) = (Operand::new("interpolate", self.into_dispatch())?, options.borrow().clone());
        let gradient = Gradient::Interpolate { shape: x.primitive.shape()[..].into(), options: options.clone() };
        x.map(gradient, move |x| crate::interpolate(x, &options))
    }

    fn cubeops_permute(self, axes: [isize; D]) -> Result<Self> {
        let x = Operand::new("permute", self.into_dispatch())?;
        let mut inverse = vec![0; D];
        for (to, from) in (0..).zip(resolve_permutation(x.op, &axes, D)?) {
            inverse[from] = to;
        }
        x.map(Gradient::Permute { inverse }, move |x| crate::permute(x, &axes))
    }

    fn cubeops_cumsum(self, axis: isize) -> Result<Self> {
        let x = Operand::new("cumsum", self.into_dispatch())?;
        let (op, dtype) = (x.op, x.primitive.dtype());
        expect_option(
            op,
            "x",
            format_args!("boolean"),
            !matches!(dtype, BurnDType::Bool(_)),
            "a number: call `int` first",
        )?;
        resolve_axes(op, &[axis], D)?;
        x.map(Gradient::Cumsum { axis }, move |x| {
            let sums = x.allocate(op, x.dtype, x.shape())?;
            crate::scan_into(x, ScanOp::Sum.along(axis), &sums).map(|()| sums)
        })
    }

    fn cubeops_nonzero(self) -> Result<(BurnTensor<1, Int>, BurnTensor<1, Int>)> {
        let x = Operand::new("nonzero", self.into_dispatch())?;
        let (op, (burns, dtype)) = (x.op, x.index_dtype()?);
        let [indices, total] = x.apply([burns; 2], move |[x]| {
            let (indices, total) = (x.allocate(op, dtype, &[x.len()])?, x.allocate(op, DType::U32, &[1])?);
            crate::nonzero_into(x, &indices, &total)?;
            Ok([indices, if dtype == DType::I64 { total.cast(dtype).eval()? } else { total.retyped(dtype) }])
        })?;
        Ok((x.indices(indices), x.indices(total)))
    }

    fn cubeops_sample(self, options: impl Borrow<Sample>) -> Result<BurnTensor<D, Int>> {
        let (x, options) = (Operand::new("sample", self.into_dispatch())?, options.borrow().snapshot()?);
        let (op, (burns, dtype), mut shape) = (x.op, x.index_dtype()?, Dims::from(&x.primitive.shape()[..]));
        let len = std::mem::replace(&mut shape[D - 1], 1);
        let rows = count(&shape);
        let uniform = Cube::float_random([rows].into(), Distribution::Default, &x.primitive.device(), FloatDType::F32);
        let [tokens] = Cube::apply(op, [x.primitive.clone(), uniform], [burns], move |[logits, uniform]| {
            let logits = logits.reshape([rows, len]).or_else(|_| crate::contiguous(logits)?.reshape([rows, len]))?;
            let tokens = logits.allocate(op, dtype, &[rows])?;
            crate::sample_into(&logits, uniform, &options, &tokens)?;
            Ok([tokens.reshape(&shape)?])
        })?;
        Ok(x.indices(tokens))
    }
}

/// The values and indices that `write` orders along `axis`: the first `keep` of them, or all.
fn order<const D: usize, K: Basic>(
    x: Operand,
    axis: isize,
    keep: Option<usize>,
    write: impl Fn(&Tensor, &Tensor, &Tensor) -> Result<()> + Send + Sync + 'static,
) -> Result<(BurnTensor<D, K>, BurnTensor<D, Int>)> {
    let (op, axis, (burns, dtype)) = (x.op, resolve_axes(x.op, &[axis], D)?[0], x.index_dtype()?);
    let mut shape = Dims::from(&x.primitive.shape()[..]);
    let extent = shape[axis];
    // `write` refuses to keep more than there are.
    shape[axis] = keep.map_or(extent, |keep| keep.min(extent));
    let [values, indices] = x.apply([x.primitive.dtype(), burns], move |[x]| {
        let (values, indices) = (x.allocate(op, x.dtype, &shape)?, x.allocate(op, dtype, &shape)?);
        write(x, &values, &indices).map(|()| [values, indices])
    })?;
    let gradient = Gradient::Order { axis, extent, indices: indices.clone() };
    let indices = x.indices(indices);
    Ok((x.result(values, gradient), indices))
}
