//! Moving data: permutations, copies, NC4HW4 packing and 4×4 tiles. Each is a copy between two views.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use super::{copy, copy_and_pad, fill, map::evaluate};
use crate::expr::Graph;
use crate::ops::validate::output;
use crate::tensor::layout::{Dims, Layout, resolve_axes, resolve_permutation};
use crate::{Activation, DType, Error, Expr, MAX_RANK, Result, Tensor};

/// The options of [`untile4x4`](crate::untile4x4).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Untile {
    /// Rows of the matrix that the tiles hold.
    pub rows: usize,
    /// Columns of that matrix.
    pub columns: usize,
    /// Write its transpose, `[columns, rows]`.
    #[serde(default)]
    pub transpose: bool,
}

/// A new row-major tensor with the elements of any view.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1u8, 2, 3, 4], [2, 2])?;
/// let column = cubeops::contiguous(&x.slice(1, 1..2)?)?;
/// assert!(column.is_contiguous());
/// assert_eq!(column.to_vec::<u8>()?, [2, 4]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn contiguous(x: &Tensor) -> Result<Tensor> {
    copying("contiguous", x, None)
}

/// Copies one view into another of the same shape and type. What lies outside `out` stays as it was.
///
/// ```
/// use cubeops::Tensor;
/// # let client = cubeops::connect("auto")?;
/// let canvas = Tensor::from_slice(&client, &[0u8; 4], [4])?;
/// cubeops::copy_into(&Tensor::from_slice(&client, &[7u8, 8], [2])?, &canvas.slice(0, 1..3)?)?;
/// assert_eq!(canvas.to_vec::<u8>()?, [0, 7, 8, 0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn copy_into(x: &Tensor, out: &Tensor) -> Result<()> {
    copying("copy", x, Some(out)).map(drop)
}

fn copying(op: &'static str, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let out = output(op, out, x.dtype, x.shape(), &[("x", Some(x))])?;
    copy(x, &out).map(|()| out)
}

/// A new row-major tensor with the `parts` one after another along `axis`. They agree in type and on the other axes.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4], [2, 2])?;
/// assert_eq!(cubeops::concat(&[&x, &x.slice(1, ..1)?], 1)?.to_vec::<i32>()?, [1, 2, 1, 3, 4, 3]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn concat(parts: &[impl Borrow<Tensor>], axis: isize) -> Result<Tensor> {
    joining(parts.iter().map(Borrow::borrow).collect(), axis, None)
}

/// As [`concat()`], into `out`.
pub fn concat_into(parts: &[impl Borrow<Tensor>], axis: isize, out: &Tensor) -> Result<()> {
    joining(parts.iter().map(Borrow::borrow).collect(), axis, Some(out)).map(drop)
}

fn joining(parts: Vec<&Tensor>, axis: isize, out: Option<&Tensor>) -> Result<Tensor> {
    let op = "concat";
    let &lead = parts.first().ok_or_else(|| Error::option(op, "parts", &parts, "at least one tensor"))?;
    let (axis, mut shape) = (resolve_axes(op, &[axis], lead.rank())?[0], lead.layout.shape.clone());
    for part in &parts {
        part.expect_beside(op, "part", lead)?;
        part.expect_dtype(op, "part", lead.dtype)?;
        shape[axis] = part.shape().get(axis).copied().unwrap_or(1);
        part.expect_shape(op, "part", &shape)?;
    }
    shape[axis] = parts.iter().fold(0, |len, part| len.saturating_add(part.shape()[axis]));
    let out = output(op, out, lead.dtype, &shape, &Vec::from_iter(parts.iter().map(|&part| ("a part", Some(part)))))?;
    parts.into_iter().try_fold(0, |start, part| {
        let len = part.shape()[axis];
        copy(&part.clone().planned_as(lead), &out.with(out.layout.narrow(axis, start, len))).map(|()| start + len)
    })?;
    Ok(out)
}

/// A new row-major tensor whose axis `i` is `x`'s `axes[i]`.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(cubeops::permute(&x, &[1, 0])?.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn permute(x: &Tensor, axes: &[isize]) -> Result<Tensor> {
    permute_fused(x, axes, None, None)
}

/// As [`permute`], into `out`.
pub fn permute_into(x: &Tensor, axes: &[isize], out: &Tensor) -> Result<()> {
    permute_fused_into(x, axes, None, None, out)
}

/// [`permute`] of `activation(x + bias)`, in one kernel. `bias` broadcasts to `x`.
///
/// ```
/// use cubeops::{Activation, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1, 2, 3, 4], [2, 2])?;
/// let bias = Tensor::from_slice(&client, &[-2, 10], [2])?;
/// let y = cubeops::permute_fused(&x, &[1, 0], Some(&bias), Some(Activation::Relu))?;
/// assert_eq!(y.to_vec::<i32>()?, [0, 1, 12, 14]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn permute_fused(
    x: &Tensor,
    axes: &[isize],
    bias: Option<&Tensor>,
    activation: Option<Activation>,
) -> Result<Tensor> {
    permuting(x, axes, bias, activation, None)
}

/// As [`permute_fused`], into `out`.
pub fn permute_fused_into(
    x: &Tensor,
    axes: &[isize],
    bias: Option<&Tensor>,
    activation: Option<Activation>,
    out: &Tensor,
) -> Result<()> {
    permuting(x, axes, bias, activation, Some(out)).map(drop)
}

fn permuting(
    x: &Tensor,
    axes: &[isize],
    bias: Option<&Tensor>,
    activation: Option<Activation>,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let op = "permute";
    let axes = resolve_permutation(op, axes, x.rank())?;
    let biases = bias_view(op, x, bias, x.shape())?.map(|view| view.select(axes.iter().copied()));
    x.expect_activation(op, "x", activation)?;
    let view = x.layout.select(axes);
    let out = output(op, out, x.dtype, &view.shape, &[("x", Some(x)), ("bias", bias)])?;
    add_bias(x, &view, bias.zip(biases.as_ref()), activation, &out).map(|()| out)
}

/// A valid bias of `x`, broadcast to `shape`.
fn bias_view(op: &'static str, x: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Option<Layout>> {
    let Some(bias) = bias else { return Ok(None) };
    bias.expect_beside(op, "bias", x)?;
    bias.expect_dtype(op, "bias", x.dtype)?;
    x.expect_type(op, "x", x.dtype != DType::Bool, "a number to take a bias")?;
    let view = bias.layout.broadcast(op, shape)?;
    x.capabilities().require(op, x.dtype, false)?;
    Ok(Some(view))
}

fn add_bias(
    x: &Tensor,
    view: &Layout,
    bias: Option<(&Tensor, &Layout)>,
    activation: Option<Activation>,
    out: &Tensor,
) -> Result<()> {
    let (x, bias) = (x.with(view.clone()), bias.map(|(bias, view)| bias.with(view.clone())));
    if bias.is_none() && activation.is_none() {
        return copy(&x, out);
    }
    let sum = bias.map_or_else(|| Expr::from(&x), |bias| &x + bias).then(activation);
    let mut graph = Graph::new("permute");
    let root = graph.add(&sum, None).map(|node| graph.root(node))?;
    evaluate(&mut graph, &x, &[root], std::slice::from_ref(out))
}

/// A part of an axis that is grouped in fours: `groups` of them from `first`, with `slots` elements in each.
#[derive(Clone, Copy)]
struct Part {
    first: usize,
    groups: usize,
    slots: usize,
}

impl Part {
    /// The whole groups of an axis, and the last one if it has spare slots.
    fn of(extent: usize) -> impl Iterator<Item = Self> + Clone {
        let (groups, slots) = (extent / 4, extent % 4);
        let parts = [Self { first: 0, groups, slots: 4 }, Self { first: groups, groups: 1, slots }];
        parts.into_iter().filter(|part| part.groups > 0 && part.slots > 0)
    }

    /// The part of a view that has the axis plain, split there into groups and slots.
    fn of_plain(self, view: &Layout, axis: usize) -> Layout {
        view.narrow(axis, 4 * self.first, self.groups * self.slots).split(axis, self.groups, self.slots)
    }

    /// The part of a view that has the groups at `axis` and the slots right after.
    fn of_grouped(self, view: &Layout, axis: usize) -> Layout {
        view.narrow(axis, self.first, self.groups).narrow(axis + 1, 0, self.slots)
    }

    /// Zeroes the slots of a grouped view that an axis of `extent` leaves spare.
    fn zero_spare(extent: usize, lead: &Tensor, grouped: &Tensor, axis: usize) -> Result<()> {
        let used @ 1.. = extent % 4 else { return Ok(()) };
        fill(lead, 0, &grouped.with(grouped.layout.narrow(axis, extent / 4, 1).narrow(axis + 1, used, 4 - used)))
    }
}

/// A packed view as `[N, groups, 4, ...]`.
fn slots_after_groups(packed: &Layout) -> Layout {
    let last = packed.shape.len() - 1;
    packed.select([0, 1, last].into_iter().chain(2..last))
}

/// `[N, C, ...]` as `[N, ceil(C / 4), ..., 4]`: channel `c` goes to group `c / 4`, slot `c % 4`. Spare slots are 0.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1u8, 2, 3, 4, 5, 6], [1, 3, 2])?;
/// let packed = cubeops::pack_nc4hw4(&x)?;
/// assert_eq!(packed.to_vec::<u8>()?, [1, 3, 5, 0, 2, 4, 6, 0]);
/// assert_eq!(cubeops::unpack_nc4hw4(&packed, 3)?.to_vec::<u8>()?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn pack_nc4hw4(x: &Tensor) -> Result<Tensor> {
    packing(x, None)
}

/// As [`pack_nc4hw4`], into `out`.
pub fn pack_nc4hw4_into(x: &Tensor, out: &Tensor) -> Result<()> {
    packing(x, Some(out)).map(drop)
}

fn packing(x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let op = "pack_nc4hw4";
    x.expect_form(op, "x", (2..MAX_RANK).contains(&x.rank()), "[N, C, ...], of rank 7 at most")?;
    let channels = x.shape()[1];
    let mut shape: Dims = x.shape().iter().copied().chain([4]).collect();
    shape[1] = channels.div_ceil(4);
    let out = output(op, out, x.dtype, &shape, &[("x", Some(x))])?;
    for part in Part::of(channels) {
        let plain = part.of_plain(&x.layout, 1);
        let slots_last = x.with(plain.select([0, 1].into_iter().chain(3..plain.shape.len()).chain([2])));
        let groups = out.with(out.layout.narrow(1, part.first, part.groups));
        if part.slots == 4 { copy(&slots_last, &groups)? } else { copy_and_pad(&slots_last, &groups)? }
    }
    Ok(out)
}

/// The inverse of [`pack_nc4hw4`], which has an example.
pub fn unpack_nc4hw4(x: &Tensor, channels: usize) -> Result<Tensor> {
    unpacking(x, channels, None)
}

/// As [`unpack_nc4hw4`], into `out`.
pub fn unpack_nc4hw4_into(x: &Tensor, channels: usize, out: &Tensor) -> Result<()> {
    unpacking(x, channels, Some(out)).map(drop)
}

fn unpacking(x: &Tensor, channels: usize, out: Option<&Tensor>) -> Result<Tensor> {
    let op = "unpack_nc4hw4";
    let fits = matches!(x.shape(), [_, groups, .., 4] if *groups == channels.div_ceil(4));
    x.expect_form(op, "x", fits, "[N, ceil(channels / 4), ..., 4]")?;
    let mut shape = Dims::from(&x.shape()[..x.rank() - 1]);
    shape[1] = channels;
    let out = output(op, out, x.dtype, &shape, &[("x", Some(x))])?;
    let packed = slots_after_groups(&x.layout);
    for part in Part::of(channels) {
        copy(&x.with(part.of_grouped(&packed, 1)), &out.with(part.of_plain(&out.layout, 1)))?;
    }
    Ok(out)
}

/// Up to four parts of a matrix: for each, what takes it from a plain view, and its view among the `tiles`.
fn parts(rows: usize, columns: usize, tiles: &Layout) -> impl Iterator<Item = (impl Fn(&Layout) -> Layout, Layout)> {
    let parts = Part::of(rows).flat_map(move |down| Part::of(columns).map(move |across| (down, across)));
    parts.map(|(down, across)| {
        let tiled = across.of_grouped(&down.of_grouped(&tiles.select([0, 2, 1, 3]), 0), 2);
        (move |plain: &Layout| across.of_plain(&down.of_plain(plain, 0), 2), tiled)
    })
}

/// `[R, C]` as `[ceil(R / 4), ceil(C / 4), 4, 4]`: `out[i, j, r, c] = x[4i + r, 4j + c]`, and 0 past the edges.
///
/// ```
/// use cubeops::{Tensor, Untile};
/// # let client = cubeops::connect("auto")?;
/// let tiles = cubeops::tile4x4(&Tensor::from_slice(&client, &[1, 2, 3, 4], [2, 2])?)?;
/// assert_eq!(tiles.to_vec::<i32>()?[..8], [1, 2, 0, 0, 3, 4, 0, 0]);
/// let turned = cubeops::untile4x4(&tiles, None, Untile { rows: 2, columns: 2, transpose: true })?;
/// assert_eq!(turned.to_vec::<i32>()?, [1, 3, 2, 4]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn tile4x4(x: &Tensor) -> Result<Tensor> {
    tiling(x, None)
}

/// As [`tile4x4`], into `out`.
pub fn tile4x4_into(x: &Tensor, out: &Tensor) -> Result<()> {
    tiling(x, Some(out)).map(drop)
}

fn tiling(x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let op = "tile4x4";
    x.expect_form(op, "x", x.rank() == 2, "[rows, columns]")?;
    let (rows, columns) = (x.shape()[0], x.shape()[1]);
    let out = output(op, out, x.dtype, &[rows.div_ceil(4), columns.div_ceil(4), 4, 4], &[("x", Some(x))])?;
    for (plain, tiled) in parts(rows, columns, &out.layout) {
        copy(&x.with(plain(&x.layout)), &out.with(tiled))?;
    }
    let grouped = out.with(out.layout.select([0, 2, 1, 3]));
    Part::zero_spare(rows, x, &grouped, 0)?;
    Part::zero_spare(columns, x, &grouped, 2)?;
    Ok(out)
}

/// The inverse of [`tile4x4`], which has an example. Adds `bias[columns]`, then transposes if asked.
pub fn untile4x4(x: &Tensor, bias: Option<&Tensor>, options: Untile) -> Result<Tensor> {
    untiling(x, bias, options, None)
}

/// As [`untile4x4`], into `out`, such as a window of a larger matrix.
pub fn untile4x4_into(x: &Tensor, bias: Option<&Tensor>, options: Untile, out: &Tensor) -> Result<()> {
    untiling(x, bias, options, Some(out)).map(drop)
}

fn untiling(x: &Tensor, bias: Option<&Tensor>, options: Untile, out: Option<&Tensor>) -> Result<Tensor> {
    let (op, Untile { rows, columns, transpose }) = ("untile4x4", options);
    x.expect_shape(op, "x", &[rows.div_ceil(4), columns.div_ceil(4), 4, 4])?;
    if let Some(bias) = bias {
        bias.expect_shape(op, "bias", &[columns])?;
    }
    let biases = bias_view(op, x, bias, &[rows, columns])?;
    let axes = if transpose { [1, 0] } else { [0, 1] };
    let out = output(op, out, x.dtype, &axes.map(|axis| [rows, columns][axis]), &[("x", Some(x)), ("bias", bias)])?;
    let matrix = out.layout.select(axes);
    for (plain, tiled) in parts(rows, columns, &x.layout) {
        add_bias(x, &tiled, bias.zip(biases.as_ref().map(&plain).as_ref()), None, &out.with(plain(&matrix)))?;
    }
    Ok(out)
}
