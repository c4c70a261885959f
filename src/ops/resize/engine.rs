//! Splitting a resize into passes, each with few enough taps for one unit.

use super::{
    filter::Filter,
    pass::{Pass, weight_type},
};
use crate::{
    Error, Result, Tensor,
    kernels::{numeric::reducer::Rule, resize::direct::PART},
    ops::{elementwise::copy, reduce::reduce_with},
    tensor::layout::Layout,
};

/// Taps of one output, over all its axes, in one pass. More would leave few units with long, inaccurate sums.
const MAX_TAPS: usize = 2048;

/// Scratch memory of this many bytes is always allowed.
const MIN_SCRATCH: usize = 1 << 20;
/// The most partial sums of one axis. Only the gradient of an extreme antialiased crop comes near it.
const MAX_PARTS: usize = 1 << 32;

/// Resizes `x` to `out` by a filter for each axis that changes. Neither is empty.
pub(super) fn run(op: &'static str, x: &Tensor, filters: &[Option<Filter>], out: &Tensor) -> Result<()> {
    if filters.iter().all(Option::is_none) {
        return copy(x, out);
    }
    let bytes = |tensor: &Tensor| tensor.len() * tensor.dtype.size();
    // Half of what is allowed, since later passes take theirs while the first one's is held.
    let budget = (bytes(out).max(bytes(x) / 20) / 2).max(MIN_SCRATCH);
    let filters: Vec<Option<&Filter>> = filters.iter().map(Option::as_ref).collect();
    if filters.iter().flatten().all(|filter| filter.picks()) {
        return passes(op, x, &filters, out, budget);
    }
    passes(op, &x.for_arithmetic(x.capabilities()), &filters, &out.for_arithmetic(x.capabilities()), budget)
}

fn passes(op: &'static str, x: &Tensor, filters: &[Option<&Filter>], out: &Tensor, budget: usize) -> Result<()> {
    let taps = |filter: &Option<&Filter>| filter.map_or(1, Filter::taps);
    if filters.iter().map(taps).fold(1, usize::saturating_mul) <= MAX_TAPS {
        return Pass::new(op, x, filters, None, out).launch();
    }
    // The axis with the most taps shrinks most, so it leaves the smallest tensor behind.
    let axis = (0..filters.len()).max_by_key(|&axis| taps(&filters[axis])).expect("a resized axis");
    let mut others = filters.to_vec();
    let filter = others[axis].take().expect("an axis with taps has a filter");
    let parts = if filter.taps() > 2 * PART { filter.taps().div_ceil(PART) } else { 1 };
    let (results, sums) = (out.shape()[axis], (x.len() / x.shape()[axis]).saturating_mul(parts));
    if parts > 1 && results.saturating_mul(sums) > MAX_PARTS.max(x.len()) {
        return Err(Error::TooLarge {
            op,
            size: results as u128 * sums as u128,
            unit: "partial sums",
            limit: MAX_PARTS as u128,
        });
    }
    let slab = (budget / weight_type(x.dtype).size() / sums).max(1);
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
        Pass::new(op, x, &filters, None, &out).launch()?;
        return Ok(out);
    }
    // Each unit sums one part of a span, and a reduction sums the parts.
    let partials = x.allocate(op, dtype, &[parts, out.len()])?;
    Pass::new(op, x, &filters, Some(parts), &partials.with(out.layout.clone())).launch()?;
    reduce_with(op, &partials, Rule::Sum, None, &[0], &out.with(Layout::contiguous(&[out.len()])))?;
    Ok(out)
}
