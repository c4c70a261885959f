//! The three front ends of resizing, and their gradients.

use num_rational::BigRational;

use super::array::{Expected, View, resolve, unravel};
use super::number::{encode, to_f64, width};
use super::taps::{Axis, Edge, Filter, exact, half, whole};
use crate::{
    AspectPolicy, CoordinateMode, DType, Interpolate, InterpolateMode, NearestMode, Resize, ResizeMode, Scalar,
    Upsample, UpsampleMode,
};

/// The result of [`upsample`](crate::upsample).
pub fn upsample<'a>(x: View<'a>, options: &Upsample) -> Expected<'a> {
    resize(x, &as_resize(options))
}

/// The result of [`resize`](crate::resize).
pub fn resize<'a>(x: View<'a>, options: &Resize) -> Expected<'a> {
    let axes = resize_axes(x.shape(), options);
    forward(x, axes, options.mode == ResizeMode::Nearest, options.extrapolation_value.into())
}

/// The result of [`interpolate`](crate::interpolate).
pub fn interpolate<'a>(x: View<'a>, options: &Interpolate) -> Expected<'a> {
    let axes = interpolate_axes(x.shape(), options);
    forward(x, axes, matches!(options.mode, InterpolateMode::Nearest | InterpolateMode::NearestExact), 0.0)
}

/// The result of [`upsample_backward`](crate::upsample_backward).
pub fn upsample_backward<'a>(grad: View<'a>, input_shape: &[usize], options: &Upsample) -> Expected<'a> {
    resize_backward(grad, input_shape, &as_resize(options))
}

/// The result of [`resize_backward`](crate::resize_backward).
pub fn resize_backward<'a>(grad: View<'a>, input_shape: &[usize], options: &Resize) -> Expected<'a> {
    backward(grad, resize_axes(input_shape, options))
}

/// The result of [`interpolate_backward`](crate::interpolate_backward).
pub fn interpolate_backward<'a>(grad: View<'a>, input_shape: &[usize], options: &Interpolate) -> Expected<'a> {
    backward(grad, interpolate_axes(input_shape, options))
}

/// `copies` says that an output has at most one tap, whose bits it keeps.
fn forward(x: View<'_>, axes: Vec<Axis>, copies: bool, extrapolation: f64) -> Expected<'_> {
    let (dtype, shape) = (x.dtype(), axes.iter().map(|axis| axis.m).collect::<Vec<_>>());
    Expected::new(dtype, shape.clone(), move |i| {
        let taps = axes.iter().zip(unravel(i, shape.clone())).map(|(axis, o)| axis.taps(o));
        let Some(taps) = taps.collect::<Option<Vec<_>>>() else { return saturate(dtype, extrapolation) };
        if copies && taps.iter().all(|taps| taps.len() == 1) {
            return x.bits(taps.iter().zip(x.shape()).fold(0, |at, (taps, n)| at * n + taps[0].0));
        }
        saturate(dtype, weighted_sum(&x, &taps, 0, 0))
    })
}

fn backward(grad: View<'_>, axes: Vec<Axis>) -> Expected<'_> {
    let (dtype, shape) = (grad.dtype(), axes.iter().map(|axis| axis.n).collect::<Vec<_>>());
    Expected::new(dtype, shape.clone(), move |i| {
        let taps: Vec<_> = axes.iter().zip(unravel(i, shape.clone())).map(|(axis, i)| axis.readers(i)).collect();
        saturate(dtype, weighted_sum(&grad, &taps, 0, 0))
    })
}

/// The sum over every choice of one tap from each axis from `axis` on. `outer` is the row-major index of the choices
/// made for the axes before it.
fn weighted_sum(x: &View<'_>, taps: &[impl AsRef<[(usize, f64)]>], axis: usize, outer: usize) -> f64 {
    let Some(along) = taps.get(axis) else { return to_f64(x.get(outer)) };
    let term = |&(at, weight): &(usize, f64)| weight * weighted_sum(x, taps, axis + 1, outer * x.shape()[axis] + at);
    along.as_ref().iter().map(term).reduce(|sum, term| sum + term).unwrap_or(0.0)
}

/// The bits of a result. Integers round to nearest even, then clamp.
fn saturate(dtype: DType, value: f64) -> u64 {
    if !dtype.is_integer() {
        return encode(dtype, Scalar::Float(value));
    }
    // Weights such as 1/6 are inexact, which must not move a sum off a tie.
    const GRID: f64 = (1u64 << 30) as f64;
    let rounded = ((value * GRID).round() / GRID).round_ties_even() as i128;
    let values = 1 << width(dtype);
    let least = if dtype.is_signed() { -values / 2 } else { 0 };
    encode(dtype, Scalar::Int(rounded.clamp(least, least + values - 1)))
}

fn scaled(n: usize, scale: f64) -> usize {
    (n as f64 * scale).floor() as usize
}

fn as_resize(options: &Upsample) -> Resize {
    Resize {
        mode: match options.mode {
            UpsampleMode::Nearest => ResizeMode::Nearest,
            UpsampleMode::Linear => ResizeMode::Linear,
        },
        scales: Some(options.scales.clone()),
        coordinate_transformation_mode: CoordinateMode::Asymmetric,
        nearest_mode: NearestMode::Floor,
        ..Resize::default()
    }
}

fn resize_axes(shape: &[usize], options: &Resize) -> Vec<Axis> {
    let named: Vec<usize> = match &options.axes {
        Some(axes) => axes.iter().map(|&axis| resolve(axis, shape.len())).collect(),
        None => (0..shape.len()).collect(),
    };
    let extents: Vec<usize> = named.iter().map(|&axis| shape[axis]).collect();
    let mut axes: Vec<Axis> = shape.iter().map(|&n| Axis::unchanged(n)).collect();
    for (k, (m, scale)) in targets(&extents, options).into_iter().enumerate() {
        let roi = match &options.roi {
            Some(roi) if !roi.is_empty() => [roi[k], roi[named.len() + k]],
            _ => [0.0, 1.0],
        };
        axes[named[k]] = resize_axis(extents[k], m, scale, roi, options);
    }
    axes
}

/// The output extent and the scale of each axis that the options name.
fn targets(extents: &[usize], options: &Resize) -> Vec<(usize, BigRational)> {
    let Some(sizes) = options.sizes.as_ref().filter(|sizes| !sizes.is_empty() || options.scales.is_none()) else {
        let scales = options.scales.as_ref().expect("there are scales or sizes");
        return extents.iter().zip(scales).map(|(&n, &scale)| (scaled(n, scale.into()), exact(scale))).collect();
    };
    let ratio = |&(&n, &m): &(&usize, &usize)| whole(m) / whole(n.max(1));
    let pairs = extents.iter().zip(sizes);
    let common = match options.keep_aspect_ratio_policy {
        AspectPolicy::Stretch => None,
        AspectPolicy::NotLarger => pairs.clone().filter(|&(&n, _)| n > 0).min_by_key(ratio),
        AspectPolicy::NotSmaller => pairs.clone().filter(|&(&n, _)| n > 0).max_by_key(ratio),
    };
    match common {
        None => pairs.map(|pair| (*pair.1, ratio(&pair))).collect(),
        Some(pair) => {
            let scale = *pair.1 as f64 / *pair.0 as f64;
            extents.iter().map(|&n| ((scale * n as f64 + 0.5) as usize, ratio(&pair))).collect()
        }
    }
}

fn resize_axis(n: usize, m: usize, scale: BigRational, roi: [f32; 2], options: &Resize) -> Axis {
    let mode = options.coordinate_transformation_mode;
    let filter = match options.mode {
        ResizeMode::Nearest => Filter::Nearest(options.nearest_mode),
        ResizeMode::Linear => Filter::Linear,
        ResizeMode::Cubic => Filter::Cubic(options.cubic_coeff_a.into()),
    };
    let shrink = if options.antialias { scale.clone().min(whole(1)) } else { whole(1) };
    let edge = if options.exclude_outside { Edge::Drop } else { Edge::Repeat };
    Axis::new(n, m, move |o| {
        let half_pixel = || (whole(o) + half()) / &scale - half();
        let x = match mode {
            CoordinateMode::PytorchHalfPixel | CoordinateMode::AlignCorners if m == 1 => whole(0),
            CoordinateMode::HalfPixel | CoordinateMode::PytorchHalfPixel => half_pixel(),
            CoordinateMode::HalfPixelSymmetric => half_pixel() + (whole(n) - whole(m) / &scale) * half(),
            CoordinateMode::AlignCorners => whole(o) * whole(n - 1) / whole(m - 1),
            CoordinateMode::Asymmetric => whole(o) / &scale,
            CoordinateMode::TfHalfPixelForNn => (whole(o) + half()) / &scale,
            CoordinateMode::TfCropAndResize => {
                let [start, end] = roi.map(exact);
                let along = if m == 1 { half() } else { whole(o) / whole(m - 1) };
                let x = (&start + (end - &start) * along) * whole(n - 1);
                (whole(0) <= x && x <= whole(n - 1)).then_some(x)?
            }
        };
        Some(filter.taps(&x, &shrink, n, edge))
    })
}

fn interpolate_axes(shape: &[usize], options: &Interpolate) -> Vec<Axis> {
    fn nth<T: Copy>(values: &[T], k: usize) -> T {
        if let [all] = values { *all } else { values[k] }
    }
    let axis = |(axis, &n): (usize, &usize)| match (&options.size, &options.scale_factor) {
        _ if axis < 2 => Axis::unchanged(n),
        (Some(size), _) => interpolate_axis(n, nth(size, axis - 2), None, options),
        (None, Some(scales)) => {
            let scale = nth(scales, axis - 2);
            interpolate_axis(n, scaled(n, scale), Some(scale), options)
        }
        (None, None) => panic!("there is neither a size nor a scale factor"),
    };
    shape.iter().enumerate().map(axis).collect()
}

fn interpolate_axis(n: usize, m: usize, scale: Option<f64>, options: &Interpolate) -> Axis {
    let &Interpolate { mode, align_corners, antialias, .. } = options;
    let nearest = |shift: f32| {
        let step = scale.map_or(n as f32 / m as f32, |scale| (1.0 / scale) as f32);
        Axis::new(n, m, move |o| Some(vec![((((o as f32 + shift) * step) as usize).min(n - 1), 1.0)]))
    };
    let filter = match mode {
        InterpolateMode::Nearest => return nearest(0.0),
        InterpolateMode::NearestExact => return nearest(0.5),
        InterpolateMode::Area => return area_axis(n, m),
        InterpolateMode::Linear | InterpolateMode::Bilinear | InterpolateMode::Trilinear => Filter::Linear,
        InterpolateMode::Bicubic => Filter::Cubic(if antialias { -0.5 } else { -0.75 }),
    };
    Axis::new(n, m, move |o| {
        let step = match scale {
            _ if align_corners && m == 1 => whole(0),
            _ if align_corners => whole(n - 1) / whole(m - 1),
            Some(scale) => exact(scale).recip(),
            None => whole(n) / whole(m),
        };
        // PyTorch's antialiasing takes only its step from `align_corners`, and still reads at pixel centres.
        let x = if align_corners && !antialias { whole(o) * &step } else { (whole(o) + half()) * &step - half() };
        let (shrink, edge) =
            if antialias { (step.max(whole(1)).recip(), Edge::Drop) } else { (whole(1), Edge::Repeat) };
        Some(filter.taps(&x, &shrink, n, edge))
    })
}

fn area_axis(n: usize, m: usize) -> Axis {
    Axis::new(n, m, move |o| {
        let [o, n, m] = [o, n, m].map(|value| value as u128);
        let covered = (o * n / m) as usize..((o + 1) * n).div_ceil(m) as usize;
        let weight = 1.0 / covered.len() as f64;
        Some(covered.map(|i| (i, weight)).collect())
    })
}
