//! From each front end's options to a filter for each axis.

use std::ops::Range;

use super::filter::{Exact, Filter};
use crate::device::NARROW_ADDRESSES;
use crate::error::{expect_option, expect_within};
use crate::kernels::resize::Shape;
use crate::tensor::layout::{Dims, resolve_axes};
use crate::{
    AspectPolicy, CoordinateMode, Error, Interpolate, InterpolateMode, NearestMode, Resize, ResizeMode, Result,
    Upsample, UpsampleMode,
};

/// What a resize does to a shape.
#[derive(Clone)]
pub(super) struct Mapping {
    pub shape: Dims,
    /// For each axis, its filter unless it stays as it is. It makes the outputs in the axis's `window`.
    pub filters: Vec<Option<Filter>>,
    pub windows: Vec<Range<usize>>,
    /// The value of outputs outside a window.
    pub outside: f32,
    /// Every output is a copy of an input.
    pub picks: bool,
}

/// The options of a front end.
pub(super) trait CoordinateTransform {
    fn mapping(&self, op: &'static str, shape: &[usize]) -> Result<Mapping>;
}

impl Mapping {
    fn unchanged(shape: &[usize], picks: bool) -> Self {
        let windows = shape.iter().map(|&extent| 0..extent).collect();
        Self { shape: shape.into(), filters: vec![None; shape.len()], windows, outside: 0.0, picks }
    }

    /// Gives an axis a filter, of whose outputs it makes those in `window`.
    fn set(&mut self, op: &'static str, axis: usize, filter: Filter, window: Range<usize>) -> Result<()> {
        let Filter { inputs, outputs, .. } = filter;
        expect_option(op, "size", outputs, inputs > 0 || outputs == 0, "0 along an axis that is empty")?;
        let exact = filter.shape != Shape::PickRounded || inputs <= 1 << 23;
        let in_place =
            if filter.picks() { (0.0..1.0).contains(&filter.origin.to_f64()) } else { filter.origin.equals(0) };
        let whole = inputs == outputs && window == (0..outputs);
        let same = whole && filter.step.equals(1) && filter.width.is_none() && exact && in_place;
        // Kernels hold coordinates and taps in 32 signed bits.
        let size = if same || outputs == 0 { 0 } else { inputs.saturating_add(filter.reach()).max(outputs) };
        expect_within(op, size as u128, "elements along a resized axis", NARROW_ADDRESSES as u128)?;
        self.shape[axis] = outputs;
        self.filters[axis] = (!same).then(|| filter.restricted(&window));
        self.windows[axis] = window;
        Ok(())
    }
}

fn is_scale(scale: f64) -> bool {
    scale > 0.0 && scale.is_finite()
}

/// `floor(extent * scale)`, saturating.
fn scaled(extent: usize, scale: f64) -> usize {
    (extent as f64 * scale) as usize
}

/// The origin at which output pixels' centres meet input pixels'.
fn half_pixel(step: &Exact) -> Exact {
    step.minus(&Exact::whole(1)).times(&Exact::ratio(1, 2))
}

/// The step at which the first and last outputs meet the first and last inputs.
fn corner_step(inputs: usize, outputs: usize) -> Exact {
    if outputs > 1 { Exact::ratio(inputs.saturating_sub(1), outputs - 1) } else { Exact::whole(0) }
}

impl CoordinateTransform for Upsample {
    fn mapping(&self, op: &'static str, shape: &[usize]) -> Result<Mapping> {
        expect_option(op, "scales", &self.scales, self.scales.iter().all(|&scale| scale >= 1.0), "at least 1 each")?;
        let resize = Resize {
            mode: if self.mode == UpsampleMode::Nearest { ResizeMode::Nearest } else { ResizeMode::Linear },
            scales: Some(self.scales.clone()),
            coordinate_transformation_mode: CoordinateMode::Asymmetric,
            nearest_mode: NearestMode::Floor,
            ..Resize::default()
        };
        resize.mapping(op, shape)
    }
}

impl CoordinateTransform for Resize {
    fn mapping(&self, op: &'static str, shape: &[usize]) -> Result<Mapping> {
        let axes = match &self.axes {
            Some(axes) => resolve_axes(op, axes, shape.len())?,
            None => (0..shape.len()).collect(),
        };
        let picks = self.mode == ResizeMode::Nearest;
        expect_option(op, "antialias", true, !(picks && self.antialias), "false in nearest mode")?;
        expect_option(op, "cubic_coeff_a", self.cubic_coeff_a, self.cubic_coeff_a.is_finite(), "finite")?;
        let crops = self.coordinate_transformation_mode == CoordinateMode::TfCropAndResize;
        let roi = self.roi.as_deref().filter(|roi| crops && !roi.is_empty());
        if let Some(roi) = roi {
            let complete = roi.len() == 2 * axes.len() && roi.iter().all(|end| end.is_finite());
            expect_option(op, "roi", roi, complete, "a finite start for each axis, then an end for each")?;
            // Coordinates are exact to 2^-62, which a start or an end this close to 0 would pass.
            let exact = !picks || roi.iter().all(|&end| end == 0.0 || end.abs() >= 1e-9);
            expect_option(op, "roi", roi, exact, "0 or at least 1e-9 in size in nearest mode")?;
        }
        let extents: Dims = axes.iter().map(|&axis| shape[axis]).collect();
        let mut mapping = Mapping::unchanged(shape, picks);
        mapping.outside = if crops { self.extrapolation_value } else { 0.0 };
        for (k, (outputs, step)) in self.targets(op, &extents)?.into_iter().enumerate() {
            let roi = roi.map_or([0.0, 1.0], |roi| [roi[k], roi[axes.len() + k]]);
            let (filter, window) = self.filter(extents[k], outputs, step, roi);
            mapping.set(op, axes[k], filter, window)?;
        }
        Ok(mapping)
    }
}

impl Resize {
    /// For each named axis, its output extent and one over its scale.
    fn targets(&self, op: &'static str, extents: &[usize]) -> Result<Vec<(usize, Exact)>> {
        // ONNX gives the input that it does not use as an empty tensor.
        let scales = self.scales.as_ref().filter(|scales| !scales.is_empty() || self.sizes.is_none());
        match (scales, self.sizes.as_ref().filter(|sizes| !sizes.is_empty() || scales.is_none())) {
            (Some(scales), None) => {
                let valid = scales.len() == extents.len() && scales.iter().all(|&scale| is_scale(scale.into()));
                expect_option(op, "scales", scales, valid, "one positive number for each axis")?;
                let target = |(&extent, &scale): (_, &f32)| (scaled(extent, scale.into()), Exact::of(scale).inverse());
                Ok(extents.iter().zip(scales).map(target).collect())
            }
            (None, Some(sizes)) if !sizes.is_empty() || extents.is_empty() => {
                expect_option(op, "sizes", sizes, sizes.len() == extents.len(), "one extent for each axis")?;
                let pairs = || extents.iter().copied().zip(sizes.iter().copied());
                let by_scale = |a: &(usize, usize), b: &(usize, usize)| {
                    (a.1 as u128 * b.0 as u128).cmp(&(b.1 as u128 * a.0 as u128))
                };
                let common = match self.keep_aspect_ratio_policy {
                    AspectPolicy::Stretch => None,
                    AspectPolicy::NotLarger => pairs().filter(|pair| pair.0 > 0).min_by(by_scale),
                    AspectPolicy::NotSmaller => pairs().filter(|pair| pair.0 > 0).max_by(by_scale),
                };
                let target = |(extent, size): (usize, usize)| match common {
                    Some((n, m)) => ((m as f64 / n as f64 * extent as f64 + 0.5) as usize, Exact::ratio(n, m)),
                    None => (size, Exact::ratio(extent, size)),
                };
                Ok(pairs().map(target).collect())
            }
            _ => Err(Error::option(op, "scales", &self.scales, "given in place of `sizes`, but not with it")),
        }
    }

    /// An axis's filter, and the outputs that it makes. `step` is one over the scale.
    fn filter(&self, inputs: usize, outputs: usize, step: Exact, roi: [f32; 2]) -> (Filter, Range<usize>) {
        let (zero, half, last) = (Exact::whole(0), Exact::ratio(1, 2), Exact::whole(inputs.saturating_sub(1)));
        let width = if self.antialias { step.clone() } else { Exact::whole(1) };
        let (origin, step) = match self.coordinate_transformation_mode {
            CoordinateMode::PytorchHalfPixel if outputs == 1 => (zero, step),
            CoordinateMode::HalfPixel | CoordinateMode::PytorchHalfPixel => (half_pixel(&step), step),
            CoordinateMode::HalfPixelSymmetric => {
                let spare = Exact::whole(inputs).minus(&step.times(&Exact::whole(outputs)));
                (half_pixel(&step).plus(&spare.times(&half)), step)
            }
            CoordinateMode::AlignCorners => (zero, corner_step(inputs, outputs)),
            CoordinateMode::Asymmetric => (zero, step),
            CoordinateMode::TfHalfPixelForNn => (step.times(&half), step),
            CoordinateMode::TfCropAndResize => {
                let [start, end] = roi.map(Exact::of);
                let origin = if outputs == 1 { start.plus(&end).times(&half) } else { start.clone() };
                (origin.times(&last), end.minus(&start).times(&corner_step(inputs, outputs)))
            }
        };
        let step = if outputs == 1 { Exact::whole(1) } else { step };
        let shape = match self.mode {
            ResizeMode::Nearest => Shape::Pick,
            ResizeMode::Linear => Shape::Linear,
            ResizeMode::Cubic => Shape::Cubic,
        };
        let mut filter = Filter {
            a: self.cubic_coeff_a.into(),
            drops: self.exclude_outside,
            ..Filter::new(inputs, outputs, origin, step, shape).widened(width)
        };
        let mut window = 0..outputs;
        if self.coordinate_transformation_mode == CoordinateMode::TfCropAndResize {
            window = filter.outputs_within(Exact::is_negative, |x| last.minus(x).is_negative());
        }
        if shape == Shape::Pick {
            // Each rounding is a floor of a shifted coordinate. A hair less than a shift sends its exact hits down.
            let hair = Exact::of(0.5f64.powi(62));
            filter.origin = filter.origin.plus(&match self.nearest_mode {
                NearestMode::Floor => Exact::whole(0),
                NearestMode::RoundPreferCeil => half,
                NearestMode::RoundPreferFloor => half.minus(&hair),
                NearestMode::Ceil => Exact::whole(1).minus(&hair),
            });
            if self.exclude_outside && self.coordinate_transformation_mode != CoordinateMode::TfCropAndResize {
                window = filter.outputs_within(Exact::is_negative, |x| !x.minus(&Exact::whole(inputs)).is_negative());
            }
        }
        (filter, window)
    }
}

impl CoordinateTransform for Interpolate {
    fn mapping(&self, op: &'static str, shape: &[usize]) -> Result<Mapping> {
        let mut mapping = Mapping::unchanged(shape, self.picks());
        for (axis, outputs) in self.resized(op, shape)?.into_iter().enumerate().skip(2) {
            let scale = self.scale_factor.as_ref().map(|scales| scales[(axis - 2) % scales.len()]);
            mapping.set(op, axis, self.filter(shape[axis], outputs, scale), 0..outputs)?;
        }
        Ok(mapping)
    }
}

impl Interpolate {
    /// The shape of the result for an input of this `shape`, as a caller needs it who allocates the output.
    pub fn output_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let (op, most) = ("interpolate", isize::MAX as u128 / 8);
        let resized = self.resized(op, shape)?;
        let elements = resized.iter().fold(1u128, |count, &extent| count.saturating_mul(extent.max(1) as u128));
        expect_within(op, elements, "elements", most).map(|()| resized.into_vec())
    }

    fn picks(&self) -> bool {
        matches!(self.mode, InterpolateMode::Nearest | InterpolateMode::NearestExact)
    }

    /// Checks the options, and gives the result's shape.
    fn resized(&self, op: &'static str, shape: &[usize]) -> Result<Dims> {
        let (ranks, expected) = match self.mode {
            InterpolateMode::Linear => (3..=3, "[N, C, W] in linear mode"),
            InterpolateMode::Bilinear | InterpolateMode::Bicubic => (4..=4, "[N, C, H, W] in this mode"),
            InterpolateMode::Trilinear => (5..=5, "[N, C, D, H, W] in trilinear mode"),
            _ => (3..=usize::MAX, "[N, C, ...] with an axis to resize"),
        };
        if !ranks.contains(&shape.len()) {
            return Err(Error::Shape { op, name: "x", shape: shape.to_vec(), expected });
        }
        let filters = !self.picks() && self.mode != InterpolateMode::Area;
        for (name, set) in [("align_corners", self.align_corners), ("antialias", self.antialias)] {
            expect_option(op, name, set, filters || !set, "false unless the mode is linear or cubic")?;
        }
        let fits = |len: usize| len == 1 || len == shape.len() - 2;
        let mut resized = Dims::from_slice(shape);
        for (k, extent) in resized[2..].iter_mut().enumerate() {
            *extent = match (&self.size, &self.scale_factor) {
                (Some(size), None) => {
                    expect_option(
                        op,
                        "size",
                        size,
                        fits(size.len()),
                        "one extent, or one for each axis after N and C",
                    )?;
                    size[k % size.len()]
                }
                (None, Some(scales)) => {
                    let valid = fits(scales.len()) && scales.iter().copied().all(is_scale);
                    let expected = "one positive number, or one for each axis after N and C";
                    expect_option(op, "scale_factor", scales, valid, expected)?;
                    scaled(*extent, scales[k % scales.len()])
                }
                (size, _) => Err(Error::option(op, "size", size, "given in place of `scale_factor`, but not with it"))?,
            };
        }
        Ok(resized)
    }

    fn filter(&self, inputs: usize, outputs: usize, scale: Option<f64>) -> Filter {
        let zero = Exact::whole(0);
        let filter = |origin: Exact, step: Exact, shape: Shape| Filter::new(inputs, outputs, origin, step, shape);
        let rounded = || Exact::of(scale.map_or(inputs as f32 / outputs as f32, |scale| (1.0 / scale) as f32));
        let shape = match self.mode {
            InterpolateMode::Nearest => return filter(zero, rounded(), Shape::PickRounded),
            InterpolateMode::NearestExact => {
                return filter(rounded().times(&Exact::ratio(1, 2)), rounded(), Shape::PickRounded);
            }
            InterpolateMode::Area => return filter(zero, Exact::ratio(inputs, outputs), Shape::Area),
            InterpolateMode::Bicubic => Shape::Cubic,
            _ => Shape::Linear,
        };
        let step = match scale {
            _ if self.align_corners => corner_step(inputs, outputs),
            Some(scale) => Exact::of(scale).inverse(),
            None => Exact::ratio(inputs, outputs),
        };
        if self.antialias {
            // PyTorch's filter takes only its step from `align_corners`, and still reads at the pixels' centres.
            Filter { a: -0.5, drops: true, ..filter(half_pixel(&step), step.clone(), shape).widened(step) }
        } else {
            Filter { a: -0.75, ..filter(if self.align_corners { zero } else { half_pixel(&step) }, step, shape) }
        }
    }
}
