//! Resizing: three front ends over one engine, and their gradients.

mod coordinates;
mod filter;
mod fused;
mod launch;
mod options;
mod passes;
mod plan;

use std::{borrow::Borrow, ops::Range};

use self::coordinates::{CoordinateTransform, Mapping};
use self::filter::Filter;
pub use self::fused::Resized;
pub(crate) use self::fused::{materialise, write_fused};
pub use self::options::{
    AspectPolicy, CoordinateMode, Interpolate, InterpolateMode, NearestMode, Resize, ResizeMode, Upsample, UpsampleMode,
};
use crate::ops::{elementwise::fill, validate::output_as};
use crate::{DType, Result, Scalar, Tensor, tensor::layout::Layout};

/// ONNX Upsample 9: output `o` reads at `o / scale`.
///
/// ```
/// use cubeops::{Tensor, Upsample, UpsampleMode};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1.0f32, 3.0], [2])?;
/// let options = Upsample { mode: UpsampleMode::Linear, scales: vec![2.0] };
/// let y = cubeops::upsample(&x, &options)?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0, 3.0, 3.0]);
/// assert_eq!(cubeops::upsample_backward(&y, &[2], &options)?.to_vec::<f32>()?, [2.0, 7.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn upsample(x: &Tensor, options: impl Borrow<Upsample>) -> Result<Tensor> {
    forward("upsample", x, options.borrow(), None)
}

/// As [`upsample`], into `out`.
pub fn upsample_into(x: &Tensor, options: impl Borrow<Upsample>, out: &Tensor) -> Result<()> {
    forward("upsample", x, options.borrow(), Some(out)).map(drop)
}

/// The gradient of [`upsample`]'s input, from that of its output.
pub fn upsample_backward(grad: &Tensor, input_shape: &[usize], options: impl Borrow<Upsample>) -> Result<Tensor> {
    backward("upsample_backward", grad, input_shape, options.borrow(), None)
}

/// As [`upsample_backward`], into `out`, which has the input's shape.
pub fn upsample_backward_into(grad: &Tensor, options: impl Borrow<Upsample>, out: &Tensor) -> Result<()> {
    backward("upsample_backward", grad, out.shape(), options.borrow(), Some(out)).map(drop)
}

/// ONNX Resize 19.
///
/// ```
/// use cubeops::{Resize, ResizeMode, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[0u8, 10, 20, 30], [4])?;
/// let options = Resize { mode: ResizeMode::Linear, sizes: Some(vec![2]), ..Resize::default() };
/// assert_eq!(cubeops::resize(&x, &options)?.to_vec::<u8>()?, [5, 25]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn resize(x: &Tensor, options: impl Borrow<Resize>) -> Result<Tensor> {
    forward("resize", x, options.borrow(), None)
}

/// As [`resize`], into `out`.
pub fn resize_into(x: &Tensor, options: impl Borrow<Resize>, out: &Tensor) -> Result<()> {
    forward("resize", x, options.borrow(), Some(out)).map(drop)
}

/// The gradient of [`resize`]'s input, from that of its output.
///
/// ```
/// use cubeops::{Resize, ResizeMode, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let grad = Tensor::from_slice(&client, &[2.0f32, 6.0], [2])?;
/// let options = Resize { mode: ResizeMode::Linear, sizes: Some(vec![2]), ..Resize::default() };
/// assert_eq!(cubeops::resize_backward(&grad, &[4], &options)?.to_vec::<f32>()?, [1.0, 1.0, 3.0, 3.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn resize_backward(grad: &Tensor, input_shape: &[usize], options: impl Borrow<Resize>) -> Result<Tensor> {
    backward("resize_backward", grad, input_shape, options.borrow(), None)
}

/// As [`resize_backward`], into `out`, which has the input's shape.
pub fn resize_backward_into(grad: &Tensor, options: impl Borrow<Resize>, out: &Tensor) -> Result<()> {
    backward("resize_backward", grad, out.shape(), options.borrow(), Some(out)).map(drop)
}

/// PyTorch's `interpolate`, on `[N, C, ...]`. A channels-last input gives a channels-last result.
///
/// ```
/// use cubeops::{Interpolate, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[0.0f32, 4.0], [1, 1, 1, 2])?;
/// let options = Interpolate::bilinear().size([1, 4]);
/// let y = cubeops::interpolate(&x, &options)?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
/// assert_eq!(cubeops::interpolate_backward(&y, x.shape(), &options)?.to_vec::<f32>()?, [1.5, 6.5]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn interpolate(x: &Tensor, options: impl Borrow<Interpolate>) -> Result<Tensor> {
    forward("interpolate", x, options.borrow(), None)
}

/// As [`interpolate`], into `out`.
pub fn interpolate_into(x: &Tensor, options: impl Borrow<Interpolate>, out: &Tensor) -> Result<()> {
    forward("interpolate", x, options.borrow(), Some(out)).map(drop)
}

/// The gradient of [`interpolate`]'s input, from that of its output. It uses no atomics, so every run gives the same
/// bits.
pub fn interpolate_backward(grad: &Tensor, input_shape: &[usize], options: impl Borrow<Interpolate>) -> Result<Tensor> {
    backward("interpolate_backward", grad, input_shape, options.borrow(), None)
}

/// As [`interpolate_backward`], into `out`, which has the input's shape.
pub fn interpolate_backward_into(grad: &Tensor, options: impl Borrow<Interpolate>, out: &Tensor) -> Result<()> {
    backward("interpolate_backward", grad, out.shape(), options.borrow(), Some(out)).map(drop)
}

fn validate(op: &'static str, x: &Tensor, options: &impl CoordinateTransform) -> Result<Mapping> {
    let mapping = options.mapping(op, x.shape())?;
    if !mapping.picks {
        let filters = x.dtype.is_float() || (x.dtype.is_integer() && x.dtype.size() <= 2);
        x.expect_type(op, "x", filters, "a float or an 8- or 16-bit integer unless the mode is nearest")?;
        x.capabilities().require(op, x.dtype, false)?;
    }
    Ok(mapping)
}

fn forward(op: &'static str, x: &Tensor, options: &impl CoordinateTransform, out: Option<&Tensor>) -> Result<Tensor> {
    let mapping = validate(op, x, options)?;
    let out = output_as(op, out, x.dtype, Layout::ordered(&mapping.shape, x.layout.order()), &[("x", Some(x))])?;
    write(op, x, &mapping, &out).map(|()| out)
}

/// `out` has the type of `x`, or the one that `x` is filtered in.
fn write(op: &'static str, x: &Tensor, mapping: &Mapping, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let inside = fill_around(x, saturated(mapping.outside, out.dtype), &mapping.windows, out)?;
    if inside.is_empty() { Ok(()) } else { passes::run(op, x, &mapping.filters, &inside) }
}

/// Fills `out` outside a range of each axis, and gives the view inside them.
fn fill_around(lead: &Tensor, bits: u64, ranges: &[Range<usize>], out: &Tensor) -> Result<Tensor> {
    let mut inside = out.layout.clone();
    for (axis, range) in ranges.iter().enumerate() {
        for outside in [0..range.start, range.end..inside.shape[axis]].into_iter().filter(|part| !part.is_empty()) {
            fill(lead, bits, &out.with(inside.narrow(axis, outside.start, outside.len())))?;
        }
        inside = inside.narrow(axis, range.start, range.len());
    }
    Ok(out.with(inside))
}

fn backward(
    op: &'static str,
    grad: &Tensor,
    shape: &[usize],
    options: &impl CoordinateTransform,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    grad.check_room(op, grad.dtype, shape)?;
    let Mapping { shape: resized, filters, windows, .. } = options.mapping(op, shape)?;
    grad.expect_shape(op, "grad", &resized)?;
    grad.expect_type(op, "grad", grad.dtype.is_float(), "a float")?;
    grad.capabilities().require(op, grad.dtype, false)?;
    let out = output_as(op, out, grad.dtype, Layout::ordered(shape, grad.layout.order()), &[("grad", Some(grad))])?;
    let narrow = |view: Layout, (axis, window): (usize, &Range<usize>)| view.narrow(axis, window.start, window.len());
    let inside = grad.with(windows.iter().enumerate().fold(grad.layout.clone(), narrow));
    if inside.is_empty() {
        fill(grad, 0, &out)?;
    } else {
        // The few inputs under a narrow crop have very many taps, which the others must not pay for.
        let transposed = |filter: Filter| {
            let slab = Some(filter.inputs_read()).filter(|read| 2 * read.len() < filter.inputs);
            Filter { transposed: true, slab, ..filter }
        };
        let filters: Vec<_> = filters.into_iter().map(|filter| filter.map(transposed)).collect();
        let read = |(filter, &extent): (&Option<Filter>, _)| {
            filter.as_ref().and_then(|filter| filter.slab.clone()).unwrap_or(0..extent)
        };
        let ranges: Vec<_> = filters.iter().zip(shape).map(read).collect();
        passes::run(op, &inside, &filters, &fill_around(grad, 0, &ranges, &out)?)?;
    }
    Ok(out)
}

/// The bits of a number in any type. Integers round to nearest even, then clamp.
fn saturated(value: f32, dtype: DType) -> u64 {
    let values = 1i128 << dtype.bits();
    let least = if dtype.is_signed() { -values / 2 } else { 0 };
    let scalar = match dtype {
        DType::Bool => (value != 0.0).into(),
        _ if dtype.is_float() => value.into(),
        _ => Scalar::Int((value.round_ties_even() as i128).clamp(least, least + values - 1)),
    };
    scalar.to_bits(dtype).unwrap_or_default()
}
