//! Makes a workload smaller and keeps it valid.
//!
//! Every extent is cut to one cap. So the longest axes give way first, and extents that were equal stay equal. Options
//! that speak of extents then follow. The library itself says how large the results are, and what it refuses.

use std::collections::BTreeMap;

use super::fused::Map;
use super::op::{Backward, InPlace, Op};
use super::record;
use super::reference::resolve;
use super::workload::{Input, Workload};
use crate::tensor::layout::{Layout, count};
use crate::{Capabilities, Client, DType, Error, Resize, Scalar, Scatter, Tensor};

/// The axes of tiles and of packed channels, 4 long, must stay whole.
const MIN_CAP: usize = 4;

/// A workload whose inputs and results have at most about `elements` each: a power of two. One that is refused stays
/// so.
pub fn shrink(workload: &Workload, elements: usize, client: &Client) -> Workload {
    let too_large = |workload: &Workload| match tensors(&workload.op, &workload.inputs, elements, client) {
        Ok(tensors) => tensors.iter().any(|tensor| tensor.len() > elements),
        Err(error) => matches!(error, Error::TooLarge { .. }),
    };
    let (mut small, mut cap) = (workload.clone(), elements);
    while cap >= MIN_CAP && too_large(&small) {
        small = Workload {
            inputs: workload.inputs.iter().map(|(name, input)| (name.clone(), capped(input, cap))).collect(),
            ..workload.clone()
        };
        let op = if let Op::RowMajor(op) = &mut small.op { op } else { &mut small.op };
        match op {
            Op::Map(Map { shape, .. }) | Op::Random { shape } => {
                *shape = capped(&Input::dense(DType::U8, shape), cap).shape;
            }
            Op::Then { resize, .. } => {
                follow(resize, &workload.inputs, &mut small.inputs);
                // The other operands broadcast to the result.
                let resized =
                    tensors(resize, &small.inputs, elements, client).ok().and_then(|mut tensors| tensors.pop());
                for (_, input) in small.inputs.iter_mut().filter(|(name, _)| *name != "x") {
                    let extents = input.shape.iter_mut().rev().zip(resized.iter().flat_map(|y| y.shape().iter().rev()));
                    extents.filter(|(own, _)| **own > 1).for_each(|(own, &extent)| *own = extent);
                }
            }
            op => follow(op, &workload.inputs, &mut small.inputs),
        }
        cap /= 2;
    }
    small
}

/// The operands and then the results, from a call that launches nothing and may allocate little.
fn tensors(op: &Op, inputs: &BTreeMap<String, Input>, elements: usize, client: &Client) -> crate::Result<Vec<Tensor>> {
    let (max_buffer, own) = (16 * elements as u64, Capabilities::of(client));
    let capabilities = Capabilities { max_buffer, int64: true, float64: true, float64_functions: true, ..own };
    let repeated = |input: &Input| {
        // SAFETY: no kernel runs.
        unsafe { Tensor::empty(client, input.dtype, [])?.with_capabilities(capabilities.clone()) }
            .broadcast_to(&input.shape)
    };
    let inputs = op.signature().operands.into_iter().filter_map(|name| inputs.get(name));
    let operands = inputs.map(repeated).collect::<crate::Result<Vec<_>>>()?;
    let results = record(false, || op.allocate(client, &operands)).0?;
    Ok([operands, results].concat())
}

/// The axis that a resize's size or scale number `i` is for.
fn resized_axis(options: &Resize, i: usize, rank: usize) -> usize {
    options.axes.as_ref().and_then(|axes| axes.get(i)).map_or(i, |&axis| resolve(axis, rank))
}

/// Odd extents stay odd, and a strided input keeps its order in memory.
fn capped(input: &Input, cap: usize) -> Input {
    let shape: Vec<usize> = input.shape.iter().map(|&n| if n > cap { cap - n % 2 } else { n }).collect();
    let strides = input.strides.as_ref().map(|old| {
        let mut axes: Vec<usize> = (0..old.len()).filter(|&axis| old[axis] != 0).collect();
        axes.sort_by_key(|&axis| old[axis]);
        Layout::ordered(&shape, axes).strides.to_vec()
    });
    Input { shape, strides, ..input.clone() }
}

fn follow(op: &mut Op, old: &BTreeMap<String, Input>, new: &mut BTreeMap<String, Input>) {
    let main = if matches!(op, Op::SortIndices(_)) { "keys" } else { "x" };
    let (Some(before), Some(after)) = (old.get(main), new.get(main)) else { return };
    let (before, after) = (before.shape.clone(), after.shape.clone());
    let rank = before.len();
    // An extent that shrinks in proportion to an axis of the main operand.
    let scaled = |extent: usize, axis: usize| match (before.get(axis), after.get(axis)) {
        (Some(&from), Some(&to)) if from > to => (extent as u128 * to as u128).div_ceil(from as u128) as usize,
        _ => extent,
    };
    // An extent that an axis of the main operand holds in groups of 4.
    let grouped = |extent: usize, axis: usize| match (before.get(axis), after.get(axis)) {
        (Some(&from), Some(&to)) => extent.saturating_sub((from - to).saturating_mul(4)),
        _ => extent,
    };
    // A scale that still leaves an element of an axis of the main operand.
    let nonempty = |scale: f64, axis: usize| match (before.get(axis), after.get(axis)) {
        (Some(&from), Some(&to)) if scale * from as f64 >= 1.0 && scale * (to as f64) < 1.0 => 1.5 / to as f64,
        _ => scale,
    };

    let input_of = |shape: &[usize]| Vec::from_iter(shape.iter().enumerate().map(|(axis, &n)| scaled(n, axis)));
    // Indices keep their share of the axis of the main operand that they name.
    let mut narrow_indices = |axis: usize| {
        if let Some(Input { range: Some([Scalar::Int(low), Scalar::Int(high)]), .. }) = new.get_mut("indices") {
            let shrunk = |bound: i128| usize::try_from(bound).map_or(bound, |bound| scaled(bound, axis) as i128);
            (*low, *high) = (shrunk(*low).min(shrunk(*high) - 1), shrunk(*high));
        }
    };

    match op {
        Op::Resize(options) => {
            let axes: Vec<usize> = (0..rank).map(|i| resized_axis(options, i, rank)).collect();
            for (size, &axis) in options.sizes.iter_mut().flatten().zip(&axes) {
                *size = scaled(*size, axis);
            }
            for (scale, &axis) in options.scales.iter_mut().flatten().zip(&axes) {
                *scale = nonempty(f64::from(*scale), axis) as f32;
            }
        }
        Op::Interpolate(options) => {
            if let Some(size) = &mut options.size {
                *size = (2..rank).zip(size.iter().cycle()).map(|(axis, &extent)| scaled(extent, axis)).collect();
            }
            if let Some(scales) = &mut options.scale_factor {
                *scales = (2..rank).zip(scales.iter().cycle()).map(|(axis, &scale)| nonempty(scale, axis)).collect();
            }
        }
        Op::InterpolateBackward(Backward { input_shape, options }) => {
            *input_shape = input_of(input_shape);
            (options.size, options.scale_factor) = (Some(after.iter().skip(2).copied().collect()), None);
        }
        Op::ResizeBackward(Backward { input_shape, options }) => {
            *input_shape = input_of(input_shape);
            let axes = (0..options.axes.as_ref().map_or(rank, Vec::len)).map(|i| resized_axis(options, i, rank));
            options.sizes = axes.map(|axis| after.get(axis).copied()).collect();
            (options.scales, options.keep_aspect_ratio_policy) = (None, Default::default());
        }
        Op::UpsampleBackward(Backward { input_shape, options }) => {
            *input_shape = input_of(input_shape);
            options.scales = input_shape
                .iter()
                .zip(&after)
                .map(|(&n, &m)| if n == m { 1.0 } else { (m as f32 + 0.5) / n as f32 })
                .collect();
        }
        Op::UnpackNc4hw4 { channels } => *channels = grouped(*channels, 1),
        Op::Untile4x4(options) => {
            (options.rows, options.columns) = (grouped(options.rows, 0), grouped(options.columns, 1));
            if let Some(bias) = new.get_mut("bias") {
                *bias = Input { range: bias.range, ..Input::dense(bias.dtype, &[options.columns]) };
            }
        }
        Op::TopK(options) => {
            let axis = resolve(options.axis, rank);
            // All of a row would be a sort, so `k` shrinks too once it is most of one.
            if after.get(axis).is_some_and(|&len| options.k > len / 2) {
                options.k = scaled(options.k, axis);
            }
        }
        Op::Gather { axis }
        | Op::GatherElements { axis }
        | Op::Scatter(Scatter { axis, .. })
        | Op::ScatterElements(Scatter { axis, .. }) => narrow_indices(resolve(*axis, rank)),
        Op::Bincount { bins } => *bins = (*bins).min(count(&after).max(1)),
        Op::SortIndices(options) | Op::SortPairsInPlace(InPlace(options)) => {
            // The counter needs no change: it is clamped on the device.
            narrow_indices(0);
            if let Some(counter) = new.get("counter").filter(|counter| counter.shape != old["counter"].shape) {
                options.count_at = options.count_at.min(count(&counter.shape).saturating_sub(1));
            }
        }
        _ => {}
    }
}
