//! An operation with its operands on the host, and moving tensors to and from a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use cubeops::reference::{self, Array, Expected, View};
use cubeops::{Client, Tensor};
use rayon::prelude::*;
use serde::Deserialize;

use crate::op::{Backward, Call, Op, both};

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

impl Layout {
    pub fn row_major(shape: &[usize]) -> Self {
        let strides = (1..=shape.len()).map(|next| count(&shape[next..])).collect();
        Self { shape: shape.to_vec(), strides, offset: 0 }
    }
}

/// The number of elements in a shape, or `usize::MAX` if there are more.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// An axis that may count from the end, counted from the start. One that is out of range stays so.
pub fn resolve(axis: isize, rank: usize) -> usize {
    if axis < 0 { rank.wrapping_add_signed(axis) } else { axis.unsigned_abs() }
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

    /// The bytes of its distinct elements.
    fn bytes(&self) -> usize {
        let stepped = |layout: &Layout| {
            let axes = layout.shape.iter().zip(&layout.strides);
            count(&axes.map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent }).collect::<Vec<_>>())
        };
        self.layout.as_ref().map_or(usize::MAX, stepped).min(self.buffer.len()) * self.buffer.dtype.size()
    }
}

/// An operation and the operands that it takes.
pub struct Job {
    op: Op,
    operands: BTreeMap<String, Operand>,
}

impl Job {
    pub fn new(op: Op, operands: BTreeMap<String, Operand>) -> Result<Self> {
        op.check_operands(&operands)?;
        Ok(Self { op, operands })
    }

    pub fn op(&self) -> &Op {
        &self.op
    }

    /// A required operand.
    pub fn view(&self, name: &str) -> View<'_> {
        self.operands[name].view()
    }

    /// Whether a layout operation computes, besides moving data.
    pub fn is_fused(&self) -> bool {
        self.operands.contains_key("bias") || matches!(self.op, Op::Permute { activation: Some(_), .. })
    }

    /// The fewest bytes that must be read: each distinct element once.
    pub fn input_bytes(&self) -> usize {
        self.operands.values().map(Operand::bytes).sum()
    }

    /// Puts the operands on a device.
    pub fn upload(&self, client: &Client) -> cubeops::Result<Call<'_>> {
        self.bind(|buffer| upload(client, buffer))
    }

    /// As [`upload`](Self::upload), with `place` giving each buffer's copy on the device.
    pub fn bind(&self, place: impl Fn(&Array) -> cubeops::Result<Tensor>) -> cubeops::Result<Call<'_>> {
        let tensor = |operand: &Operand| -> cubeops::Result<Tensor> {
            let buffer = place(&operand.buffer)?;
            match &operand.layout {
                Some(layout) => buffer.view(&layout.shape, &layout.strides, layout.offset),
                None => Ok(buffer),
            }
        };
        let mut inputs = BTreeMap::new();
        for (name, operand) in &self.operands {
            inputs.insert(name.clone(), tensor(operand)?);
        }
        let spare = matches!(self.op, Op::SortIndices(_)).then(|| tensor(&self.operands["indices"])).transpose()?;
        Ok(Call { op: &self.op, inputs, spare })
    }

    /// The reference's results. The library must have accepted the job: the reference does not validate.
    pub fn expected(&self) -> Vec<Expected<'_>> {
        let view = |name: &str| self.view(name);
        let optional = |name: &str| self.operands.get(name).map(Operand::view);
        let out = match &self.op {
            Op::Binary(op) => reference::binary(*op, view("a"), view("b")),
            Op::Upsample(options) => reference::upsample(view("x"), options),
            Op::Resize(options) => reference::resize(view("x"), options),
            Op::Interpolate(options) => reference::interpolate(view("x"), options),
            Op::InterpolateBackward(Backward { input_shape, options }) => {
                reference::interpolate_backward(view("x"), input_shape, options)
            }
            Op::Permute { axes, activation } => reference::permute(view("x"), axes, optional("bias"), *activation),
            Op::PackNc4hw4 {} => reference::pack_nc4hw4(view("x")),
            Op::UnpackNc4hw4 { channels } => reference::unpack_nc4hw4(view("x"), *channels),
            Op::Tile4x4 {} => reference::tile4x4(view("x")),
            Op::Untile4x4(options) => reference::untile4x4(view("x"), optional("bias"), *options),
            Op::Sort(options) => return both(reference::sort(view("x"), *options)),
            Op::SortPairs(options) => return both(reference::sort_pairs(view("x"), view("payload"), *options)),
            Op::TopK(options) => return both(reference::top_k(view("x"), *options)),
            Op::SortIndices(options) => {
                reference::sort_indices(view("keys"), view("indices"), optional("counter"), *options)
            }
            Op::Reduce(options) => reference::reduce(view("x"), options),
            Op::Dense(options) => reference::dense(view("x"), view("weights"), optional("bias"), *options),
        };
        vec![out]
    }
}

pub fn upload(client: &Client, array: &Array) -> cubeops::Result<Tensor> {
    // Touching fresh pages is most of what a large copy costs, and that spreads well over cores.
    const CHUNK: usize = 1 << 22;
    let mut bytes = vec![0_u8; array.bytes.len()];
    bytes.par_chunks_mut(CHUNK).zip(array.bytes.par_chunks(CHUNK)).for_each(|(to, from)| to.copy_from_slice(from));
    Tensor::from_bytes(client, bytes, array.dtype, &array.shape)
}

pub fn download(tensor: &Tensor) -> cubeops::Result<Array> {
    Ok(Array { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.to_bytes()? })
}

/// Whether a job failed only because its device lacks a type or a function.
pub fn is_unsupported(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(cubeops::Error::Unsupported { .. }))
}
