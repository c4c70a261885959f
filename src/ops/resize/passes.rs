//! Splitting a resize into passes, each with few enough taps for one unit.

use super::{filter::Filter, launch::Pass, plan::weight_type};
use crate::kernels::{io::VEC128_BYTES, numeric::Rule, resize::PART};
use crate::ops::{elementwise::copy, reduce::reduce_with};
use crate::tensor::layout::{Dims, Layout, count};
use crate::{Error, Result, Tensor};

/// Taps of one output, over all its axes, in one pass. More would leave few units with long, inaccurate sums.
const MAX_TAPS: usize = 2048;

/// Scratch memory of this many bytes is always allowed.
const MIN_SCRATCH: usize = 1 << 20;
/// The most partial sums of one axis. Only the gradient of an extreme antialiased crop comes near it.
const MAX_PARTS: u128 = 1 << 32;

/// Resizes `x` to `out` by a filter for each axis that changes. Neither is empty.
pub(super) fn run(op: &'static str, x: &Tensor, filters: &[Option<Filter>], out: &Tensor) -> Result<()> {
    if filters.iter().all(Option::is_none) {
        return copy(x, out);
    }
    let bytes = |tensor: &Tensor| tensor.len() * tensor.dtype.size();
    // Half of what is allowed, since later passes take theirs while the first one's is held.
    let budget = (bytes(out).max(bytes(x) / 20) / 2).max(MIN_SCRATCH);
    let filters: Vec<Option<&Filter>> = filters.iter().map(Option::as_ref).collect();
    if x.dtype == out.dtype && filters.iter().flatten().all(|filter| filter.picks()) {
        return match repeating(x, &filters, out) {
            Some([x, out]) => copy(&x, &out),
            None => passes(op, x, &filters, out, budget),
        };
    }
    passes(op, &x.for_arithmetic(x.capabilities()), &filters, &out.for_arithmetic(x.capabilities()), budget)
}

/// The views between which a resize is a copy of whole vectors, if it only repeats elements.
fn repeating(x: &Tensor, filters: &[Option<&Filter>], out: &Tensor) -> Option<[Tensor; 2]> {
    let inner = out.layout.order().into_iter().find(|&axis| out.shape()[axis] > 1)?;
    let has_vectors = |tensor: &Tensor, bytes: usize| {
        let start = |axis: usize| if axis == inner { tensor.shape()[axis] } else { tensor.strides()[axis] };
        let mut starts =
            (0..tensor.rank()).filter(|&axis| tensor.shape()[axis] > 1).map(start).chain([tensor.layout.offset]);
        tensor.strides()[inner] == 1 && starts.all(|start| (start * tensor.dtype.size()).is_multiple_of(bytes))
    };
    let copies: Dims = filters.iter().map(|filter| filter.map_or(Some(1), Filter::copies)).collect::<Option<_>>()?;
    if !has_vectors(out, VEC128_BYTES) || !has_vectors(x, VEC128_BYTES.div_ceil(copies[inner])) {
        return None;
    }
    let (mut from, mut to) = (x.layout.clone(), out.layout.clone());
    for axis in (0..x.rank()).rev().filter(|&axis| filters[axis].is_some()) {
        to = to.split(axis, x.shape()[axis], copies[axis]);
        from.shape.insert(axis + 1, copies[axis]);
        from.strides.insert(axis + 1, 0);
    }
    Some([x.with(from), out.with(to)])
}

/// Whether an output has few enough taps for one pass.
pub(super) fn one_serves(filters: &[Option<&Filter>]) -> bool {
    filters.iter().flatten().map(|filter| filter.taps()).fold(1, usize::saturating_mul) <= MAX_TAPS
}

/// An axis that is resized before the others: `slab` of its results at a time, with its spans in so many `parts`.
#[derive(Debug)]
struct Split {
    axis: usize,
    parts: usize,
    slab: usize,
}

impl Split {
    /// Absent if one pass serves. `budget` counts the sums that scratch memory may hold.
    fn plan(op: &'static str, shape: &[usize], filters: &[Option<&Filter>], budget: usize) -> Result<Option<Self>> {
        let taps = |axis: usize| filters[axis].map_or(1, Filter::taps);
        if one_serves(filters) {
            return Ok(None);
        }
        // The axis with the most taps shrinks most, so it leaves the smallest tensor behind.
        let axis = (0..shape.len()).max_by_key(|&axis| taps(axis)).expect("a resized axis");
        let parts = if taps(axis) > 2 * PART { taps(axis).div_ceil(PART) } else { 1 };
        let sums = (count(shape) / shape[axis]).saturating_mul(parts);
        let size = filters[axis].map_or(0, |filter| filter.extents().1) as u128 * sums as u128;
        if parts > 1 && size > MAX_PARTS.max(count(shape) as u128) {
            return Err(Error::TooLarge { op, size, unit: "partial sums", limit: MAX_PARTS });
        }
        Ok(Some(Self { axis, parts, slab: (budget / sums).max(1) }))
    }
}

fn passes(op: &'static str, x: &Tensor, filters: &[Option<&Filter>], out: &Tensor, budget: usize) -> Result<()> {
    let split = Split::plan(op, x.shape(), filters, budget / weight_type(x.dtype).size())?;
    let Some(Split { axis, parts, slab }) = split else {
        return Pass::new(op, x, filters, None, out, None).launch(None);
    };
    let (mut others, results) = (filters.to_vec(), out.shape()[axis]);
    let filter = others[axis].take().expect("an axis with taps has a filter");
    for first in (0..results).step_by(slab) {
        let (len, start) = (slab.min(results - first), filter.slab.as_ref().map_or(0, |slab| slab.start) + first);
        let resized = resize_axis(op, x, axis, &Filter { slab: Some(start..start + len), ..filter.clone() }, parts)?;
        passes(op, &resized, &others, &out.with(out.layout.narrow(axis, first, len)), budget)?;
    }
    Ok(())
}

/// A new tensor of the type that `x` is computed in, with one axis resized and its spans in so many `parts`.
fn resize_axis(op: &'static str, x: &Tensor, axis: usize, filter: &Filter, parts: usize) -> Result<Tensor> {
    let filters: Vec<_> = (0..x.rank()).map(|index| (index == axis).then_some(filter)).collect();
    let dtype = weight_type(x.dtype);
    let mut shape = x.layout.shape.clone();
    shape[axis] = filter.extents().1;
    let out = x.allocate_as(op, dtype, Layout::ordered(&shape, x.layout.order()))?;
    if parts == 1 {
        Pass::new(op, x, &filters, None, &out, None).launch(None)?;
        return Ok(out);
    }
    // Each unit sums one part of a span, and a reduction sums the parts.
    let partials = x.allocate(op, dtype, &[parts, out.len()])?;
    Pass::new(op, x, &filters, Some(parts), &partials.with(out.layout.clone()), None).launch(None)?;
    reduce_with(op, &partials, Rule::Sum, &[0], &out.with(Layout::contiguous(&[out.len()])))?;
    Ok(out)
}
