//! Using positions: gathers, scatters, compaction, searching a sorted list, and counting.

mod bincount;
mod compact;
mod gather;
mod scatter;
mod search;

pub use self::bincount::{bincount, bincount_into};
pub use self::compact::{compress, compress_into, nonzero, nonzero_into};
pub use self::gather::{gather, gather_elements, gather_elements_into, gather_into};
pub use self::scatter::{Scatter, ScatterOp, scatter, scatter_elements, scatter_elements_into, scatter_into};
pub use self::search::{Side, search_sorted, search_sorted_into};
use crate::error::Text;
use crate::tensor::layout::{Dims, Layout, resolve_axes};
use crate::{Result, Tensor};

/// The axis of `x` that `indices` name positions along.
fn indexed_axis(op: Text, x: &Tensor, indices: &Tensor, axis: isize) -> Result<usize> {
    let axis = resolve_axes(op, &[axis], x.rank())?[0];
    indices.expect_beside(op, "indices", x)?;
    indices.expect_type(op, "indices", indices.dtype.is_integer(), "an integer")?;
    x.expect_positions(op, axis).map(|()| axis)
}

/// Refuses `indices` that are not one for each element of a corner of `x`, but for their extent along `axis`.
fn expect_elementwise(op: Text, x: &Tensor, indices: &Tensor, axis: usize) -> Result<()> {
    let own = indices.shape();
    let corner = |(other, &extent): (usize, &usize)| {
        own.get(other).map_or(extent, |&len| if other == axis { len } else { len.min(extent) })
    };
    indices.expect_shape(op, "indices", &Dims::from_iter(x.shape().iter().enumerate().map(corner)))
}

/// A view with one `axis` replaced by some `others`.
fn spliced(view: &Layout, axis: usize, others: (&[usize], &[usize])) -> Layout {
    let splice =
        |old: &[usize], new: &[usize]| old[..axis].iter().chain(new).chain(&old[axis + 1..]).copied().collect();
    Layout { shape: splice(&view.shape, others.0), strides: splice(&view.strides, others.1), offset: view.offset }
}

/// The `indices` in the place of an `axis` of a `shape`, and repeated along its other axes.
fn along_axis(indices: &Layout, shape: &[usize], axis: usize) -> Layout {
    let repeated = Layout { shape: shape.into(), strides: Dims::from_elem(0, shape.len()), offset: indices.offset };
    spliced(&repeated, axis, (&indices.shape, &indices.strides))
}
