//! Keeping the elements that a mask chooses, with a count that stays on the device.

use super::gather::Gather;
use crate::error::{Text, expect_within};
use crate::kernels::index::{Compact, CompactLaunch, PackMask, PackMaskLaunch, Tiling, WORD_BITS};
use crate::kernels::io::{Access, RowReaderLaunch, RowWriterLaunch, VEC128_BYTES};
use crate::launch::{Grid, Launch};
use crate::ops::{elementwise::fill, scan::scanning, terms::Terms, validate::*};
use crate::tensor::layout::{Layout, count};
use crate::{Capabilities, DType, Error, Expr, Result, ScanOp, Tensor, Tuning};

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
        compact(mask, Some(&list(x)), 0, &list(&out), &total)?;
    } else {
        // The fillers name no row.
        let rows = x.allocate(op, DType::U32, &x.shape()[..1])?;
        compact(mask, None, u32::MAX, &rows, &total)?;
        Gather::slices(x, &rows, 0).write(0, &out)?;
    }
    Ok((out, total))
}

fn finding(x: &Expr, indices: Option<&Tensor>, total: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let (op, mask) = ("nonzero", x.cast(DType::Bool));
    let mask = Terms::new(op, &mask)?;
    let (len, inputs) = (count(mask.shape()), mask.tensors("x"));
    expect_within(op, len as u128, "elements", u32::MAX.into())?;
    let indices = positions(op, ("indices", indices), len, &[len], &inputs)?;
    let total = counter(op, total, &indices, &inputs)?;
    compact(mask, None, 0, &indices, &total).map(|()| (indices, total))
}

/// The caller's `count` once it is checked, or else a new one.
fn counter(op: Text, count: Option<&Tensor>, out: &Tensor, inputs: &[Named]) -> Result<Tensor> {
    let Some(count) = count else { return out.allocate(op, DType::U32, &[1]) };
    count.expect_dtype(op, "count", DType::U32)?;
    count.expect_form(op, "count", count.len() == 1, "of one element")?;
    count.expect_writable(op, "count", &[inputs, &[("the other output", Some(out))]].concat())?;
    Ok(count.to_rewrite())
}

/// The largest tiles for elements of `size` bytes, of which enough fit a multiprocessor.
fn tiling(size: usize, capabilities: &Capabilities, tuning: Tuning) -> Tiling {
    let room = capabilities.shared_bytes.min(if tuning.short_of_shared { 12 << 10 } else { 40 << 10 });
    let tilings = [32, 16, 8, 4].map(|each| Tiling { units: capabilities.units(), plane: capabilities.plane, each });
    tilings.into_iter().find(|tiling| 4 * tiling.shared_words(size) <= room).unwrap_or(tilings[3])
}

/// Whether a list can be read in aligned vectors of `width`.
fn is_aligned(list: &Layout, width: usize) -> bool {
    list.is_contiguous() && list.offset.is_multiple_of(width)
}

/// A mask that is not empty as bits, and how many of them are set up to the end of each tile.
fn pack(mut mask: Terms, tiling: Tiling) -> Result<(Tensor, Tensor)> {
    let (op, lead, len) = (mask.op(), mask.lead(), count(mask.shape()));
    mask.fit(1)?;
    let operands = mask.operands()?;
    // Elements that were read singly would queue for their word of bits.
    let width = VEC128_BYTES / operands[0].dtype().size();
    let Some(view) = operands[0].view.reshaped(&[len]).filter(|view| is_aligned(view, width)) else {
        let dense = lead.allocate(op, DType::Bool, mask.shape())?;
        drop(operands);
        mask.write(&dense)?;
        return pack(Terms::new(op, &dense.into())?, tiling);
    };
    let (x, grid) = (&operands[0], Grid::covering(len.div_ceil(WORD_BITS), tiling.units));
    let bits = lead.allocate(op, DType::U32, &[grid.cubes * grid.units])?;
    let counts = lead.allocate(op, DType::U32, &[len.div_ceil(tiling.tile())])?;
    let mut launch = Launch::counting(lead, len);
    let reader = launch.operand(x.tensor.as_deref(), x.dtype().size(), Access::Aligned, width);
    let arguments = PackMaskLaunch {
        operand: RowReaderLaunch { reader, layout: view.row_layout(), last_column: len - 1 },
        mask: mask.compile(&operands),
        len,
        bits: launch.words_mut(&bits),
        counts: launch.words_mut(&counts),
        width,
        tiling,
    };
    // SAFETY: loads are clamped to the list, each unit has a word, and each tile that the list reaches has a count.
    unsafe { launch.run::<PackMask>(grid, arguments) }?;
    let ends = if counts.len() == 1 { counts } else { scanning(op, &counts.into(), ScanOp::Sum.along(0), None)? };
    Ok((bits, ends))
}

/// Writes to a list the `values` that a `mask` of as many elements keeps, or else their positions, and then fillers.
fn compact(mask: Terms, values: Option<&Tensor>, filler: u32, out: &Tensor, total: &Tensor) -> Result<()> {
    let (lead, len, size) = (mask.lead(), out.len(), out.dtype.size());
    if len == 0 {
        return fill(lead, 0, total);
    }
    let tiling = tiling(size, lead.capabilities(), lead.tuning());
    let ((bits, ends), mut launch) = (pack(mask, tiling)?, Launch::new(lead));
    let widest = (VEC128_BYTES / size).min(tiling.each);
    let read = if values.is_none_or(|x| is_aligned(&x.layout, widest)) { widest } else { 1 };
    let values = values.map(|x| {
        let reader = launch.reader(x, Access::Aligned, read);
        RowReaderLaunch { reader, layout: x.layout.row_layout(), last_column: len - 1 }
    });
    let written = if out.strides()[0] == 1 && len > 1 { VEC128_BYTES / size } else { 1 };
    let arguments = CompactLaunch {
        values: values.into(),
        len,
        bits: launch.words(&bits),
        ends: launch.words(&ends),
        out: RowWriterLaunch { writer: launch.writer(out, written, true), layout: out.layout.row_layout() },
        filler,
        count: total.with(total.layout.single()).row_writer(&mut launch),
        widths: [read, written],
        tiling,
    };
    // SAFETY: loads are clamped to the list, the bits cover whole tiles, and a tile's two ranges are held within it.
    unsafe { launch.run::<Compact>(Grid { cubes: ends.len(), units: tiling.units }, arguments) }
}
