//! Makes a workload smaller and keeps it valid.
//!
//! Every extent is cut to one cap. So the longest axes give way first, and extents that were equal stay equal. Options
//! that speak of extents then follow. Shapes that do not broadcast and too large a `k` stay, for the library to refuse.

use std::collections::BTreeMap;

use cubeops::{Interpolate, Resize};

use crate::job::{count, resolve};
use crate::op::{Backward, Op};
use crate::workload::{Input, Workload};

/// The axes of tiles and of packed channels, 4 long, must stay whole.
const MIN_CAP: usize = 4;

/// A workload whose inputs and outputs have at most about `elements` each: a power of two.
pub fn shrink(workload: &Workload, elements: usize) -> Workload {
    let mut small = workload.clone();
    if !is_consistent(workload) {
        return small;
    }
    let mut cap = elements;
    let most = (elements as f64 / growth(workload).max(1.0)) as usize;
    while volume(&small) > most && cap >= MIN_CAP {
        small.inputs = workload.inputs.iter().map(|(name, input)| (name.clone(), capped(input, cap))).collect();
        cap /= 2;
    }
    if cap < elements {
        follow(&mut small.op, &workload.inputs, &mut small.inputs);
    }
    small
}

/// Whether the shapes have none of the faults that a cap would hide.
fn is_consistent(Workload { op, inputs, .. }: &Workload) -> bool {
    let shape = |name: &str| inputs.get(name).map_or(&[][..], |input| &input.shape);
    match op {
        Op::Binary(_) => {
            shape("a").iter().rev().zip(shape("b").iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1)
        }
        Op::TopK(options) => {
            shape("x").get(resolve(options.axis, shape("x").len())).is_some_and(|&len| options.k <= len)
        }
        _ => true,
    }
}

/// About how many elements a resize writes for each that it reads.
fn growth(Workload { op, inputs, .. }: &Workload) -> f64 {
    let shape = inputs.get("x").map_or(&[][..], |input| &input.shape);
    let ratio = |size: usize, axis: usize| shape.get(axis).map_or(1.0, |&extent| size as f64 / extent.max(1) as f64);
    match op {
        Op::Upsample(options) => options.scales.iter().copied().map(f64::from).product(),
        Op::Resize(Resize { scales: Some(scales), .. }) => scales.iter().copied().map(f64::from).product(),
        Op::Resize(options @ Resize { sizes: Some(sizes), .. }) => {
            sizes.iter().enumerate().map(|(i, &size)| ratio(size, resized_axis(options, i, shape.len()))).product()
        }
        Op::Interpolate(Interpolate { scale_factor: Some(scales), .. }) => {
            scales.iter().cycle().take(shape.len().saturating_sub(2)).product()
        }
        Op::Interpolate(Interpolate { size: Some(size), .. }) => {
            (2..shape.len()).zip(size.iter().cycle()).map(|(axis, &size)| ratio(size, axis)).product()
        }
        _ => 1.0,
    }
}

/// The axis that a resize's size or scale number `i` is for.
fn resized_axis(options: &Resize, i: usize, rank: usize) -> usize {
    options.axes.as_ref().and_then(|axes| axes.get(i)).map_or(i, |&axis| resolve(axis, rank))
}

/// The elements of the largest input, or of the operands' broadcast.
fn volume(workload: &Workload) -> usize {
    let shapes = || workload.inputs.values().map(|input| input.shape.as_slice());
    match workload.op {
        Op::Binary(_) => {
            let rank = shapes().map(<[usize]>::len).max().unwrap_or(0);
            let extent = |back: usize| shapes().filter_map(|shape| shape.iter().rev().nth(back).copied()).max();
            count(&(0..rank).filter_map(extent).collect::<Vec<_>>())
        }
        _ => shapes().map(count).max().unwrap_or(0),
    }
}

/// Odd extents stay odd, and a strided input keeps its order in memory.
fn capped(input: &Input, cap: usize) -> Input {
    let shape: Vec<usize> = input.shape.iter().map(|&n| if n > cap { cap - n % 2 } else { n }).collect();
    let strides = input.strides.as_ref().map(|old| {
        let mut axes: Vec<usize> = (0..old.len()).filter(|&axis| old[axis] != 0).collect();
        axes.sort_by_key(|&axis| old[axis]);
        let (mut strides, mut next) = (vec![0; old.len()], 1_usize);
        for axis in axes {
            strides[axis] = next;
            next = next.saturating_mul(shape[axis]);
        }
        strides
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
    // An extent that an axis of the main operand holds in blocks of 4.
    let blocked = |extent: usize, axis: usize| match (before.get(axis), after.get(axis)) {
        (Some(&from), Some(&to)) => extent.saturating_sub((from - to).saturating_mul(4)),
        _ => extent,
    };
    // A scale that still leaves an element of an axis of the main operand.
    let nonempty = |scale: f64, axis: usize| match (before.get(axis), after.get(axis)) {
        (Some(&from), Some(&to)) if scale * from as f64 >= 1.0 && scale * (to as f64) < 1.0 => 1.5 / to as f64,
        _ => scale,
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
            for (axis, extent) in input_shape.iter_mut().enumerate() {
                *extent = scaled(*extent, axis);
            }
            if let Some(size) = &mut options.size {
                *size = after.iter().skip(2).copied().collect();
            }
            if let (Some(scales), Some(gradient)) = (&options.scale_factor, new.get_mut("x")) {
                let axes = gradient.shape.iter_mut().zip(input_shape.iter()).skip(2);
                for ((extent, &input), &scale) in axes.zip(scales.iter().cycle()) {
                    *extent = (input as f64 * scale) as usize;
                }
                *gradient = capped(gradient, usize::MAX);
            }
        }
        Op::UnpackNc4hw4 { channels } => *channels = blocked(*channels, 1),
        Op::Untile4x4(options) => {
            (options.rows, options.columns) = (blocked(options.rows, 0), blocked(options.columns, 1));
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
        Op::SortIndices(options) => {
            // The counter needs no change: it is clamped on the device.
            if let Some(Input { range: Some([low, high]), .. }) = new.get_mut("indices") {
                let shrunk = |bound: i128| usize::try_from(bound).map_or(bound, |bound| scaled(bound, 0) as i128);
                (*low, *high) = (shrunk(*low).min(shrunk(*high) - 1), shrunk(*high));
            }
            if let Some(counter) = new.get("counter").filter(|counter| counter.shape != old["counter"].shape) {
                options.count_at = options.count_at.min(count(&counter.shape).saturating_sub(1));
            }
        }
        _ => {}
    }
}
