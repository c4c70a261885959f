//! The checks that every operation makes of its operands.

use crate::error::{Text, expect_within};
use crate::{Activation, DType, Error, Result, Tensor, tensor::layout::Layout};

/// An operand if it is present, and the name that errors call it by.
type Given<'a> = Option<&'a Tensor>;
pub(crate) type Named<'a> = (Text, Given<'a>);

impl Tensor {
    pub(crate) fn expect_dtype(&self, op: Text, name: Text, expected: DType) -> Result<()> {
        if self.dtype == expected { Ok(()) } else { Err(Error::TypeMismatch { op, name, dtype: self.dtype, expected }) }
    }

    /// Refuses the tensor's type unless it `holds`.
    pub(crate) fn expect_type(&self, op: Text, name: Text, holds: bool, expected: Text) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::Type { op, name, dtype: self.dtype, expected }) }
    }

    /// Refuses any type but those that positions are written in.
    pub(crate) fn expect_index_type(&self, op: Text, name: Text, positions: usize) -> Result<()> {
        self.expect_type(op, name, matches!(self.dtype, DType::U32 | DType::I32 | DType::I64), "u32, i32 or i64")?;
        self.expect_type(op, name, self.dtype != DType::I32 || positions <= 1 << 31, "u32 or i64 for so long an axis")
    }

    /// Refuses an axis whose positions do not fit in a `u32`.
    pub(crate) fn expect_positions(&self, op: Text, axis: usize) -> Result<()> {
        expect_within(op, self.shape()[axis] as u128, "elements along the axis", u32::MAX.into())
    }

    pub(crate) fn expect_shape(&self, op: Text, name: Text, expected: &[usize]) -> Result<()> {
        if self.shape() == expected {
            return Ok(());
        }
        Err(Error::ShapeMismatch { op, name, shape: self.shape().to_vec(), expected: expected.to_vec() })
    }

    /// Refuses the tensor's shape unless it `holds`.
    pub(crate) fn expect_form(&self, op: Text, name: Text, holds: bool, expected: Text) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::Shape { op, name, shape: self.shape().to_vec(), expected }) }
    }

    /// Refuses a tensor of another client than `lead`'s.
    pub(crate) fn expect_beside(&self, op: Text, name: Text, lead: &Self) -> Result<()> {
        if self.client().service_id() == lead.client().service_id() {
            Ok(())
        } else {
            Err(Error::ForeignTensor { op, name })
        }
    }

    /// Refuses an activation that the tensor's type or device does not have.
    pub(crate) fn expect_activation(&self, op: Text, name: Text, activation: Option<Activation>) -> Result<()> {
        let Some(activation) = activation else { return Ok(()) };
        self.expect_type(op, name, self.dtype != DType::Bool, "a number to take an activation")?;
        self.expect_type(
            op,
            name,
            self.dtype.is_float() || !activation.is_smooth(),
            "a float to take this activation",
        )?;
        self.capabilities().require(op, self.dtype, false)
    }

    /// Whether two views may have a byte in common.
    pub(crate) fn meets(&self, other: &Self) -> bool {
        let bytes = |x: &'_ Self| (x.byte_range().start as usize, x.stored_size());
        self.shares_allocation(other) && self.layout.meets(bytes(self), &other.layout, bytes(other))
    }

    /// Whether two views have the same elements in the same places.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.shares_allocation(other)
            && self.stored_size() == other.stored_size()
            && self.shape() == other.shape()
            && self.byte_range() == other.byte_range()
            && self.layout.same_strides(&other.layout)
    }

    /// Refuses an output that is on another client than `others`, or overlaps itself or one of them.
    pub(crate) fn expect_writable(&self, op: Text, name: Text, others: &[Named]) -> Result<()> {
        for (other, tensor) in others.iter().filter_map(|&(other, tensor)| Some((other, tensor?))) {
            self.expect_beside(op, name, tensor)?;
            if self.meets(tensor) {
                return Err(Error::Overlap { op, name, other });
            }
        }
        if self.layout.overlaps_itself() { Err(Error::Overlap { op, name, other: "itself" }) } else { Ok(()) }
    }

    /// The checks of an operation's one output, and the view to write it through.
    pub(crate) fn expect_output(&self, op: Text, dtype: DType, shape: &[usize], inputs: &[Named]) -> Result<Self> {
        self.expect_dtype(op, "out", dtype)?;
        self.expect_shape(op, "out", shape)?;
        self.expect_writable(op, "out", inputs)?;
        Ok(self.to_rewrite())
    }
}

/// The caller's `out` once it is checked, or else a new row-major tensor beside the first of the `inputs`.
pub(crate) fn output(op: Text, out: Given, dtype: DType, shape: &[usize], inputs: &[Named]) -> Result<Tensor> {
    output_as(op, out, dtype, Layout::contiguous(shape), inputs)
}

/// As [`output`], for positions below `limit`: of any index type if the caller gives it, and otherwise `u32`.
pub(crate) fn positions(
    op: Text,
    (name, out): Named,
    limit: usize,
    shape: &[usize],
    inputs: &[Named],
) -> Result<Tensor> {
    let Some(out) = out else { return output(op, None, DType::U32, shape, inputs) };
    out.expect_index_type(op, name, limit)?;
    out.expect_shape(op, name, shape)?;
    out.expect_writable(op, name, inputs).map(|()| out.to_rewrite())
}

/// As [`output`], with this layout for a new tensor.
pub(crate) fn output_as(op: Text, out: Given, dtype: DType, layout: Layout, inputs: &[Named]) -> Result<Tensor> {
    match (out, inputs[0].1) {
        (Some(out), _) => out.expect_output(op, dtype, &layout.shape, inputs),
        (None, lead) => lead.expect("the first operand is required").allocate_as(op, dtype, layout),
    }
}
