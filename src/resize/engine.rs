//! Splitting a resize into passes, each with few enough taps for one unit.

use super::{filter::Filter, pass::Pass};
use crate::{
    Result, Tensor,
    geometry::Geometry,
    kernels::{fold::Rule, resize::gather::PART},
    map::copy,
    reduce::fold,
};

/// Taps of one output, over all its axes, in one pass. More would leave few units with long, inaccurate sums.
const MOST_TAPS: usize = 2048;

/// Resizes `x` to `out` by a filter for each axis that changes. Neither is empty.
pub(super) fn run(op: &'static str, x: &Tensor, filters: &[Option<Filter>], out: &Tensor) -> Result<()> {
    if filters.iter().all(Option::is_none) {
        copy(x, out);
        return Ok(());
    }
    let mut filters: Vec<Option<&Filter>> = filters.iter().map(Option::as_ref).collect();
    let computes = !filters.iter().flatten().all(|filter| filter.picks());
    let [mut x, out] = [x, out]
        .map(|tensor| if computes { tensor.for_arithmetic(x.capabilities()).into_owned() } else { tensor.clone() });
    let taps = |filter: &Option<&Filter>| filter.map_or(1, Filter::taps);
    while filters.iter().map(taps).fold(1, usize::saturating_mul) > MOST_TAPS {
        // The axis with the most taps shrinks most, so it leaves the smallest tensor behind.
        let axis = (0..filters.len()).max_by_key(|&axis| taps(&filters[axis])).expect("a resized axis");
        let mut only = vec![None; filters.len()];
        only[axis] = filters[axis].take();
        x = resize_axis(op, &x, axis, &only)?;
    }
    Pass::new(op, &x, &filters, None, &out).launch()
}

/// A new tensor of the type that `x` is computed in, with the one axis resized.
fn resize_axis(op: &'static str, x: &Tensor, axis: usize, filters: &[Option<&Filter>]) -> Result<Tensor> {
    let filter = filters[axis].expect("the axis has a filter");
    let dtype = super::pass::weight_type(x.dtype);
    let mut shape = x.geometry.shape.clone();
    shape[axis] = filter.extents().1;
    let out = x.allocate_as(op, dtype, Geometry::ordered(&shape, x.geometry.order()))?;
    if filter.taps() <= 2 * PART {
        Pass::new(op, x, filters, None, &out).launch()?;
        return Ok(out);
    }
    // Each unit sums one part of a span, and a reduction sums the parts.
    let parts = filter.taps().div_ceil(PART);
    let partials = x.allocate(op, dtype, &[parts, out.len()])?;
    Pass::new(op, x, filters, Some(parts), &partials.with(out.geometry.clone())).launch()?;
    fold(op, &partials, Rule::Sum, None, &[0], &out.with(Geometry::contiguous(&[out.len()])))?;
    Ok(out)
}
