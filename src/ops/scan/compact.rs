//! Keeping the elements that a mask chooses, with a count that stays on the device.

use super::launch::Scanning;
use super::plan::{Plan, Problem};
use crate::error::{Text, expect_within};
use crate::kernels::numeric::{Reducer, Rule};
use crate::ops::elementwise::fill;
use crate::ops::index::gather::Gather;
use crate::ops::{terms::Terms, validate::*};
use crate::tensor::layout::{Axes, Axis, Layout, count};
use crate::{DType, Error, Expr, Result, Tensor};

/// The rows of `x` whose `mask` holds, in order and followed by zeros, and how many they are: a `u32` of shape `[1]`.
///
/// The result has the shape of `x`, so nothing waits for the count. The mask is a list of `bool`s, or an [`Expr`] for one.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let boxes = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4, 5, 6], [3, 2])?;
/// let scores = cubeops::Tensor::from_slice(&client, &[0.9f32, 0.1, 0.7], [3])?;
/// let (kept, count) = cubeops::compress(&boxes, scores.greater(0.5))?;
/// assert_eq!((kept.to_vec::<i32>()?, count.to_vec::<u32>()?), (vec![1, 2, 5, 6, 0, 0], vec![2]));
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn compress(x: &Tensor, mask: impl Into<Expr>) -> Result<(Tensor, Tensor)> {
    compressing(x, &mask.into(), None, None)
}

/// As [`compress`], into `out` and `count`.
pub fn compress_into(x: &Tensor, mask: impl Into<Expr>, out: &Tensor, count: &Tensor) -> Result<()> {
    compressing(x, &mask.into(), Some(out), Some(count)).map(drop)
}

/// The row-major positions of the elements that are not zero, followed by zeros, and how many they are.
///
/// Both are `u32`. There are as many positions as `x` has elements, and the count has shape `[1]`.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[0, 7, 0, -2], [2, 2])?;
/// let (indices, count) = cubeops::nonzero(&x)?;
/// assert_eq!((indices.to_vec::<u32>()?, count.to_vec::<u32>()?), (vec![1, 3, 0, 0], vec![2]));
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn nonzero(x: impl Into<Expr>) -> Result<(Tensor, Tensor)> {
    finding(&x.into(), None, None)
}

/// As [`nonzero`], into `indices`, which may be `u32`, `i32` or `i64`, and `count`.
pub fn nonzero_into(x: impl Into<Expr>, indices: &Tensor, count: &Tensor) -> Result<()> {
    finding(&x.into(), Some(indices), Some(count)).map(drop)
}

fn compressing(x: &Tensor, mask: &Expr, out: Option<&Tensor>, total: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let op = "compress";
    let mask = Terms::beside(op, mask, x)?;
    x.expect_form(op, "x", x.rank() > 0, "of rank 1 or more")?;
    x.expect_positions(op, 0)?;
    if mask.dtype() != DType::Bool {
        return Err(Error::Type { op, name: "mask", dtype: mask.dtype(), expected: "bool, as from a comparison" });
    }
    if mask.shape() != &x.shape()[..1] {
        let (shape, expected) = (mask.shape().to_vec(), x.shape()[..1].to_vec());
        return Err(Error::ShapeMismatch { op, name: "mask", shape, expected });
    }
    let inputs = [&[("x", Some(x))], &mask.tensors("mask")[..]].concat();
    let out = output(op, out, x.dtype, x.shape(), &inputs)?;
    let total = counter(op, total, &out, &inputs)?;
    if x.len() == x.shape()[0] {
        let list = |x: &Tensor| x.with(x.layout.select([0]));
        compact(op, mask, Some(&list(x)), 0, &list(&out), &total)?;
    } else {
        // The fillers name no row.
        let rows = x.allocate(op, DType::U32, &x.shape()[..1])?;
        compact(op, mask, None, u32::MAX, &rows, &total)?;
        Gather::slices(x, &rows, 0).write(0, &out)?;
    }
    Ok((out, total))
}

fn finding(x: &Expr, indices: Option<&Tensor>, total: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let (op, mask) = ("nonzero", x.cast(DType::Bool));
    let mask = Terms::new(op, &mask)?;
    let (len, inputs) = (count(mask.shape()), mask.tensors("x"));
    expect_within(op, len as u128, "elements", u32::MAX.into())?;
    let indices = positions(op, indices, len, &[len], &inputs)?;
    let total = counter(op, total, &indices, &inputs)?;
    compact(op, mask, None, 0, &indices, &total).map(|()| (indices, total))
}

/// The caller's `count` once it is checked, or else a new one.
fn counter(op: Text, count: Option<&Tensor>, out: &Tensor, inputs: &[Named]) -> Result<Tensor> {
    let Some(count) = count else { return out.allocate(op, DType::U32, &[1]) };
    count.expect_dtype(op, "count", DType::U32)?;
    count.expect_form(op, "count", count.len() == 1, "of one element")?;
    count.expect_writable(op, "count", &[inputs, &[("the other output", Some(out))]].concat())?;
    Ok(count.to_rewrite())
}

/// Writes to a list the `values` that a `mask` of as many elements keeps, or else their positions, and then fillers.
fn compact(
    op: Text,
    mut mask: Terms,
    values: Option<&Tensor>,
    filler: u32,
    out: &Tensor,
    total: &Tensor,
) -> Result<()> {
    let (lead, len) = (mask.lead(), out.len());
    if len == 0 {
        return fill(lead, 0, total);
    }
    mask.fit(1)?;
    let operands = mask.operands()?;
    let Some(view) = operands[0].view.reshaped(&[len]) else {
        let dense = lead.allocate(op, DType::Bool, mask.shape())?;
        drop(operands);
        mask.write(&dense)?;
        let list = Expr::from(dense.with(Layout::contiguous(&[len])));
        return compact(op, Terms::new(op, &list)?, values, filler, out, total);
    };
    let problem = Problem {
        kept: Axes::new(),
        axis: Axis::of([&out.layout, &view], 0),
        offsets: [out.layout.offset, view.offset],
        size: out.dtype.size().max(operands[0].dtype().size()),
        reducer: Reducer { rule: Rule::Sum, dtype: DType::U32 },
        reverse: false,
    };
    let plan = &Plan::compaction(problem, out.dtype.size(), lead.capabilities(), lead.tuning());
    let operand = &operands[0];
    Scanning { op, lead, plan, operand, terms: &|| mask.compile(&operands) }.compact(values, filler, out, total)
}
