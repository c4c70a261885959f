//! Other views of a tensor's buffer. None launches or copies anything.

use std::ops::{Bound, Range, RangeBounds};

use super::Tensor;
use super::layout::{Dims, Layout, count, resolve_axes, resolve_permutation};
use crate::error::{Text, expect_option};
use crate::{Error, Result};

/// A range of an axis of `extent`, with its open ends closed.
pub(crate) fn resolve_range(op: Text, range: impl RangeBounds<usize>, extent: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => extent,
    };
    let value = format_args!("{start}..{end} of an axis of {extent}");
    expect_option(op, "range", value, start <= end && end <= extent, "within the axis").map(|()| start..end)
}

impl Tensor {
    /// Any view of the same buffer. `offset` counts from the buffer's start.
    pub fn view(&self, shape: impl AsRef<[usize]>, strides: impl AsRef<[usize]>, offset: usize) -> Result<Self> {
        self.checked_view("view", Layout { shape: shape.as_ref().into(), strides: strides.as_ref().into(), offset })
    }

    /// A range of one axis, such as `2..5`, `..3` or `1..`.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th element of such a range, from its first.
    pub fn slice_step(&self, axis: isize, range: impl RangeBounds<usize>, step: usize) -> Result<Self> {
        let axis = self.axis("slice", axis)?;
        let range = resolve_range("slice", range, self.shape()[axis])?;
        expect_option("slice", "step", step, step > 0, "at least 1")?;
        let mut view = self.layout.narrow(axis, range.start, range.len().div_ceil(step));
        view.strides[axis] *= if view.shape[axis] > 1 && view.len() > 0 { step } else { 1 };
        Ok(self.with(view).trimmed())
    }

    /// The elements at one `index` of an axis, without that axis. A negative index counts from the end.
    pub fn select(&self, axis: isize, index: isize) -> Result<Self> {
        let axis = self.axis("select", axis)?;
        let extent = self.shape()[axis];
        let at = if index < 0 { extent.wrapping_add_signed(index) } else { index as usize };
        expect_option(
            "select",
            "index",
            format_args!("{index} of an axis of {extent}"),
            at < extent,
            "within the axis",
        )?;
        Ok(self.with(self.layout.narrow(axis, at, 1)).without(axis).trimmed())
    }

    /// With a new axis of extent 1, which is axis number `axis` of the result.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        let mut shape = self.layout.shape.clone();
        shape.insert(resolve_axes("unsqueeze", &[axis], self.rank() + 1)?[0], 1);
        self.reshaping("unsqueeze", &shape)
    }

    /// Without an axis of extent 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let axis = self.axis("squeeze", axis)?;
        self.expect_form(
            "squeeze",
            "x",
            self.shape()[axis] == 1,
            "1 along that axis: `select` an index of it instead",
        )?;
        Ok(self.without(axis))
    }

    /// With two axes swapped.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let mut axes: Dims = (0..self.rank()).collect();
        axes.swap(self.axis("transpose", first)?, self.axis("transpose", second)?);
        Ok(self.with(self.layout.select(axes)))
    }

    /// The view whose axis `i` is this one's `axes[i]`. [`permute`](crate::permute) also moves the data.
    pub fn permuted(&self, axes: &[isize]) -> Result<Self> {
        Ok(self.with(self.layout.select(resolve_permutation("permuted", axes, self.rank())?)))
    }

    /// The view repeated to `shape`, by NumPy's rules.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = self.layout.broadcast("broadcast_to", shape.as_ref())?;
        self.checked_view("broadcast_to", Layout { offset: self.offset(), ..layout })
    }

    /// The same elements, in row-major order, as another shape. It refuses a view that would need a copy for that, such
    /// as a transposed matrix as one row.
    ///
    /// ```
    /// # let client = cubeops::connect("auto")?;
    /// let qkv = cubeops::Tensor::zeros(&client, cubeops::DType::F16, [10, 3 * 768])?;
    /// let heads = qkv.slice(1, ..768)?.reshape([10, 12, 64])?.transpose(0, 1)?;
    /// assert_eq!(heads.strides(), [64, 3 * 768, 1]);
    /// # Ok::<(), cubeops::Error>(())
    /// ```
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.reshaping("reshape", shape.as_ref())
    }

    fn reshaping(&self, op: Text, shape: &[usize]) -> Result<Self> {
        if count(shape) != self.len() {
            return Err(Error::ShapeMismatch {
                op,
                name: "x.flat",
                shape: vec![self.len()],
                expected: vec![count(shape)],
            });
        }
        let expected = "those of one axis wherever the new shape joins axes: call `contiguous` first";
        let view = self.layout.reshaped(shape).ok_or_else(|| Error::option(op, "strides", self.strides(), expected))?;
        self.checked_view(op, Layout { offset: self.offset(), ..view })
    }

    fn axis(&self, op: Text, axis: isize) -> Result<usize> {
        Ok(resolve_axes(op, &[axis], self.rank())?[0])
    }

    /// The view without an axis, of which it keeps the first element.
    fn without(&self, axis: usize) -> Self {
        self.with(self.layout.select((0..self.rank()).filter(|&other| other != axis)))
    }
}
