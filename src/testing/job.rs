//! An operation with its operands on the host, and moving tensors to and from a device.

use std::sync::Arc;

use rayon::prelude::*;
use serde::Deserialize;

use super::Op;
use super::reference::{Array, View};
use crate::{Client, Tensor, tensor::layout::count_distinct};

/// Fills outputs before a call. As a float of any width it is large and finite, so no tolerance forgives it.
pub const POISON: u8 = 0x7b;

/// A view of a flat buffer, in elements.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    #[serde(default)]
    pub offset: usize,
}

/// An array, or a view of its elements. The library judges the view.
pub struct Operand {
    pub buffer: Arc<Array>,
    pub layout: Option<Layout>,
}

impl Operand {
    pub fn view(&self) -> View<'_> {
        match &self.layout {
            Some(layout) => self.buffer.strided(&layout.shape, &layout.strides, layout.offset),
            None => self.buffer.view(),
        }
    }

    fn upload(&self, client: &Client) -> crate::Result<Tensor> {
        let buffer = upload(client, &self.buffer)?;
        self.layout.as_ref().map_or(Ok(buffer.clone()), |view| buffer.view(&view.shape, &view.strides, view.offset))
    }

    /// The bytes of its distinct elements.
    fn bytes(&self) -> usize {
        let stepped = |layout: &Layout| count_distinct(&layout.shape, &layout.strides);
        self.layout.as_ref().map_or(usize::MAX, stepped).min(self.buffer.len()) * self.buffer.dtype.size()
    }
}

/// An operation and the operands that it takes.
pub struct Job {
    pub op: Op,
    pub operands: Vec<Operand>,
}

impl Job {
    pub fn views(&self) -> Vec<View<'_>> {
        self.operands.iter().map(Operand::view).collect()
    }

    /// The fewest bytes that must be read for results of `written` bytes: each distinct element once, and by a gather no
    /// more than it picks.
    pub fn input_bytes(&self, written: usize) -> usize {
        let gathers = matches!(self.op, Op::Gather { .. } | Op::GatherElements { .. });
        let most = |which: usize| if gathers && which == 0 { written } else { usize::MAX };
        self.operands.iter().enumerate().map(|(which, operand)| operand.bytes().min(most(which))).sum()
    }

    pub fn upload(&self, client: &Client) -> crate::Result<Vec<Tensor>> {
        self.operands.iter().map(|operand| operand.upload(client)).collect()
    }

    /// The results of the allocating form. An operation that works in place does so in the very view that it was given.
    pub fn run(&self, client: &Client) -> crate::Result<Vec<Tensor>> {
        let operands = self.upload(client)?;
        match &operands[self.op.in_place()] {
            [] => self.op.allocate(client, &operands),
            written => self.op.write(&operands, written).map(|()| written.to_vec()),
        }
    }
}

pub fn upload(client: &Client, array: &Array) -> crate::Result<Tensor> {
    // Touching fresh pages is most of what a large copy costs, and that spreads well over cores.
    const CHUNK: usize = 1 << 22;
    let mut bytes = vec![0_u8; array.bytes.len()];
    bytes.par_chunks_mut(CHUNK).zip(array.bytes.par_chunks(CHUNK)).for_each(|(to, from)| to.copy_from_slice(from));
    Tensor::from_bytes(client, bytes, array.dtype, &array.shape)
}

pub async fn download(tensor: &Tensor) -> crate::Result<Array> {
    Ok(Array { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.to_bytes_async().await? })
}

/// Whether a job failed only because its device lacks a type or a function.
pub fn is_unsupported(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(crate::Error::Unsupported { .. }))
}
