//! Sorting, top-k, resizing and permuting for [Burn](https://burn.dev)'s tensors, on the buffers that Burn holds.
//!
//! Import [`TensorExt`]. It serves any of Burn's CubeCL devices, with fusion and autodiff on or off. The build needs
//! one such runtime: the `wgpu` and `cuda` features of cubeops turn on Burn's.

mod buffers;
mod gradient;
mod operand;

use std::borrow::Borrow;

use burn::tensor::{Int, Tensor as BurnTensor, kind::Basic};

use self::{gradient::Gradient, operand::Operand};
use crate::tensor::layout::{Dims, resolve_axes, resolve_permutation};
use crate::{Interpolate, Result, Sort, Tensor, TopK};

/// The operations of cubeops, on Burn's tensors.
///
/// Each reads its input where it lies, whatever its strides, and returns without waiting for the device. Indices have
/// the device's integer type, which must be `i32`, `u32` or `i64`. Float results carry gradients under autodiff.
///
/// # Errors
///
/// Beside what the function of the same name refuses, each method refuses a tensor that is quantised, storage-tiled,
/// or on a backend other than CubeCL.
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
}

impl<const D: usize, K: Basic> TensorExt<D> for BurnTensor<D, K> {
    fn cubeops_sort(self, options: Sort) -> Result<(Self, BurnTensor<D, Int>)> {
        let x = Operand::new("sort", self.into_dispatch())?;
        order(x, options.axis, None, |x, values, indices| crate::sort_into(x, options, Some(values), Some(indices)))
    }

    fn cubeops_argsort(self, options: Sort) -> Result<BurnTensor<D, Int>> {
        let x = Operand::new("argsort", self.into_dispatch())?;
        resolve_axes(x.op, &[options.axis], D)?;
        let indices = x.allocate_indices(x.view.shape())?;
        crate::sort_into(&x.view, options, None, Some(&indices))?;
        Ok(BurnTensor::from_dispatch(x.indices(x.adopt_indices(&indices)?)))
    }

    fn cubeops_top_k(self, options: impl Into<TopK>) -> Result<(Self, BurnTensor<D, Int>)> {
        let (x, options) = (Operand::new("top_k", self.into_dispatch())?, options.into());
        order(x, options.axis, Some(options.k), |x, values, indices| {
            crate::top_k_into(x, options, Some(values), Some(indices))
        })
    }

    fn cubeops_interpolate(self, options: impl Borrow<Interpolate>) -> Result<Self> {
        let x = Operand::new("interpolate", self.into_dispatch())?;
        let resized = crate::interpolate(&x.view, options.borrow())?;
        let gradient = Gradient::Interpolate { shape: x.view.shape().into(), options: options.borrow().clone() };
        x.result(&resized, gradient).map(Self::from_dispatch)
    }

    fn cubeops_permute(self, axes: [isize; D]) -> Result<Self> {
        let x = Operand::new("permute", self.into_dispatch())?;
        let mut inverse = vec![0; D];
        for (to, from) in (0..).zip(resolve_permutation(x.op, &axes, D)?) {
            inverse[from] = to;
        }
        let permuted = crate::permute(&x.view, &axes)?;
        x.result(&permuted, Gradient::Permute { inverse }).map(Self::from_dispatch)
    }
}

/// The values and indices that `write` orders along `axis`: the first `keep` of them, or all.
fn order<const D: usize, K: Basic>(
    x: Operand,
    axis: isize,
    keep: Option<usize>,
    write: impl FnOnce(&Tensor, &Tensor, &Tensor) -> Result<()>,
) -> Result<(BurnTensor<D, K>, BurnTensor<D, Int>)> {
    let axis = resolve_axes(x.op, &[axis], D)?[0];
    let mut shape = Dims::from(x.view.shape());
    let extent = shape[axis];
    // `write` refuses to keep more than there are.
    shape[axis] = keep.map_or(extent, |keep| keep.min(extent));
    let (values, indices) = (x.view.allocate(x.op, x.view.dtype(), &shape)?, x.allocate_indices(&shape)?);
    write(&x.view, &values, &indices)?;

    let indices = x.adopt_indices(&indices)?;
    let gradient = Gradient::Order { axis, extent, indices: indices.clone() };
    let indices = BurnTensor::from_dispatch(x.indices(indices));
    Ok((BurnTensor::from_dispatch(x.result(&values, gradient)?), indices))
}
