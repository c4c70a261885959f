//! The backward steps that Burn's autodiff runs.

use burn::backend::BackendTensor;
use burn::backend::Cube;
use burn::backend::TensorMetadata;
use burn::backend::autodiff::{
    checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
    grads::Gradients,
    ops::{Backward, NodeGuard, Ops, unary},
};
use burn::backend::ops::FloatTensorOps;
use burn::tensor::IndexingUpdateOp;

use super::backend::{Backend, Primitive};
use crate::{Interpolate, Result, ScanOp, Sort, tensor::layout::Dims};

/// What leads from the gradient of an operation's result to that of its input.
#[derive(Debug)]
pub(super) enum Gradient {
    /// Of a resize whose input had `shape`.
    Interpolate { shape: Dims, options: Interpolate },
    /// Of a permutation, which `inverse` undoes.
    Permute { inverse: Vec<isize> },
    /// Of running sums along an `axis`.
    Cumsum { axis: isize },
    /// Of a sort or top-k that took `indices` from an `axis` of `extent` elements.
    Order { axis: usize, extent: usize, indices: Primitive },
}

impl Gradient {
    /// Puts `result` in the graph, as computed from `input`.
    pub fn record(self, input: NodeGuard, result: Primitive) -> BackendTensor<Cube> {
        // No strategy recomputes a compute-bound step, so naming one here suits them all.
        BackendTensor::Autodiff(self.prepare::<NoCheckpointing>([input]).compute_bound().stateless(result))
    }

    fn apply(self, grad: Primitive) -> Result<Primitive> {
        let (op, dtypes) = ("backward", [grad.dtype()]);
        let [input_grad] = match self {
            Self::Interpolate { shape, options } => Cube::apply(op, [grad], dtypes, move |[grad]| {
                Ok([crate::interpolate_backward(grad, &shape, &options)?])
            })?,
            Self::Permute { inverse } => {
                Cube::apply(op, [grad], dtypes, move |[grad]| Ok([crate::permute(grad, &inverse)?]))?
            }
            Self::Cumsum { axis } => Cube::apply(op, [grad], dtypes, move |[grad]| {
                Ok([crate::scan(grad, ScanOp::Sum.along(axis).reverse())?])
            })?,
            // Without float atomics Burn's scatter gives a whole row to one unit. Sorting by position does not.
            Self::Order { axis, extent, indices } if grad.shape()[axis] == extent => {
                let options = Sort::ascending().axis(axis as isize);
                Cube::apply(op, [indices, grad], dtypes, move |[indices, grad]| {
                    Ok([crate::sort_pairs(indices, grad, options)?.1])
                })?
            }
            Self::Order { axis, extent, indices } => {
                let mut shape = grad.shape();
                let empty = shape.num_elements() == 0;
                shape[axis] = extent;
                let zeros = Cube::float_zeros(shape, &grad.device(), grad.dtype().into());
                [if empty { zeros } else { Cube::float_scatter(axis, zeros, indices, grad, IndexingUpdateOp::Add) }]
            }
        };
        Ok(input_grad)
    }
}

impl Backward<Cube, 1> for Gradient {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        // Burn's backward pass has no way to return an error.
        let step = |grad| self.apply(grad).unwrap_or_else(|error| panic!("cubeops cannot compute a gradient: {error}"));
        unary::<Cube, _>(ops.parents, ops.node, grads, step);
    }
}
