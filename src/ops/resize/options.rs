//! The options of the three front ends, with ONNX's and PyTorch's names and defaults.

use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantArray;

use crate::Result;

/// The filter of [`upsample`](crate::upsample).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UpsampleMode {
    /// The element at `floor(o / scale)`.
    #[default]
    Nearest,
    /// That element mixed with the next, along every scaled axis.
    Linear,
}

/// ONNX Upsample 9, as in Unreal's NNE.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upsample {
    /// The filter.
    #[serde(default)]
    pub mode: UpsampleMode,
    /// One for each axis, each at least 1.
    pub scales: Vec<f32>,
}

/// The filter of [`resize`](crate::resize).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResizeMode {
    /// One element, picked by [`NearestMode`].
    #[default]
    Nearest,
    /// Two taps an axis.
    Linear,
    /// Four taps an axis.
    Cubic,
}

/// Where output `o` reads, for an axis of `n` that becomes `m` at scale `s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CoordinateMode {
    /// `(o + 0.5) / s - 0.5`.
    #[default]
    HalfPixel,
    /// As `HalfPixel`, but centred when `n * s` is not whole.
    HalfPixelSymmetric,
    /// As `HalfPixel`, except for an output of length 1.
    PytorchHalfPixel,
    /// The first and last outputs read the first and last inputs.
    AlignCorners,
    /// `o / s`.
    Asymmetric,
    /// `(o + 0.5) / s`, from opset 11.
    TfHalfPixelForNn,
    /// Evenly over `roi`. Outputs that fall outside the input get `extrapolation_value`.
    TfCropAndResize,
}

/// How nearest rounds a coordinate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NearestMode {
    /// To the nearest, halves down.
    #[default]
    RoundPreferFloor,
    /// To the nearest, halves up.
    RoundPreferCeil,
    /// Down.
    Floor,
    /// Up.
    Ceil,
}

/// How `sizes` is met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AspectPolicy {
    /// Exactly.
    #[default]
    Stretch,
    /// By one scale for all axes, so that none is larger than its size.
    NotLarger,
    /// By one scale for all axes, so that none is smaller than its size.
    NotSmaller,
}

/// ONNX Resize 19. Give `scales` or `sizes`, not both. An empty one counts as absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resize {
    /// The filter.
    pub mode: ResizeMode,
    /// A scale for each of `axes`.
    pub scales: Option<Vec<f32>>,
    /// An output extent for each of `axes`.
    pub sizes: Option<Vec<usize>>,
    /// The axes that `scales`, `sizes` and `roi` speak of. The default is all.
    pub axes: Option<Vec<isize>>,
    /// Where each output reads.
    pub coordinate_transformation_mode: CoordinateMode,
    /// How nearest rounds.
    pub nearest_mode: NearestMode,
    /// The cubic filter's `a`. The default is -0.75.
    pub cubic_coeff_a: f32,
    /// Drop taps past an edge and normalise the rest, instead of repeating the edge.
    pub exclude_outside: bool,
    /// Widen the linear or cubic filter by the shrink factor.
    pub antialias: bool,
    /// How `sizes` is met.
    pub keep_aspect_ratio_policy: AspectPolicy,
    /// For `TfCropAndResize`: the starts of all `axes`, then their ends, as fractions of the input.
    pub roi: Option<Vec<f32>>,
    /// For `TfCropAndResize`: the value of outputs that fall outside the input.
    pub extrapolation_value: f32,
}

impl Default for Resize {
    fn default() -> Self {
        Self {
            mode: ResizeMode::default(),
            scales: None,
            sizes: None,
            axes: None,
            coordinate_transformation_mode: CoordinateMode::default(),
            nearest_mode: NearestMode::default(),
            cubic_coeff_a: -0.75,
            exclude_outside: false,
            antialias: false,
            keep_aspect_ratio_policy: AspectPolicy::default(),
            roi: None,
            extrapolation_value: 0.0,
        }
    }
}

/// The filter of [`interpolate`](crate::interpolate).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum InterpolateMode {
    /// The element at `floor(o * r)`.
    #[default]
    Nearest,
    /// The element at `floor((o + 0.5) * r)`.
    NearestExact,
    /// Linear, for `[N, C, W]`.
    Linear,
    /// Linear, for `[N, C, H, W]`.
    Bilinear,
    /// Cubic, for `[N, C, H, W]`.
    Bicubic,
    /// Linear, for `[N, C, D, H, W]`.
    Trilinear,
    /// The mean of the elements that an output covers.
    Area,
}

/// `torch.nn.functional.interpolate`, on `[N, C, ...]`. Give `size` or `scale_factor`, not both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Interpolate {
    /// The filter.
    pub mode: InterpolateMode,
    /// The output's extents after `N` and `C`. A single one serves all those axes.
    #[serde(deserialize_with = "one_or_many")]
    pub size: Option<Vec<usize>>,
    /// The scales of the axes after `N` and `C`. A single one serves them all.
    #[serde(deserialize_with = "one_or_many")]
    pub scale_factor: Option<Vec<f64>>,
    /// For the linear and cubic modes: the first and last outputs read the first and last inputs.
    pub align_corners: bool,
    /// For the linear and cubic modes: widen the filter by the shrink factor.
    pub antialias: bool,
}

/// A list, or as in PyTorch a bare number.
fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<Vec<T>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "`size` takes whole numbers and `scale_factor` numbers: one, or a list")]
    enum Either<T> {
        One(T),
        Many(Vec<T>),
    }
    Ok(Option::deserialize(deserializer)?.map(|either| match either {
        Either::One(one) => vec![one],
        Either::Many(many) => many,
    }))
}

impl Interpolate {
    /// A mode, still to be given its [`size`](Self::size) or [`scale`](Self::scale).
    pub fn new(mode: InterpolateMode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// [`InterpolateMode::Nearest`].
    pub fn nearest() -> Self {
        Self::new(InterpolateMode::Nearest)
    }

    /// [`InterpolateMode::Bilinear`].
    pub fn bilinear() -> Self {
        Self::new(InterpolateMode::Bilinear)
    }

    /// [`InterpolateMode::Bicubic`].
    pub fn bicubic() -> Self {
        Self::new(InterpolateMode::Bicubic)
    }

    /// By one scale along every axis after `N` and `C`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale_factor: Some(vec![scale]), ..self }
    }

    /// To these extents after `N` and `C`.
    pub fn size(self, size: impl Into<Vec<usize>>) -> Self {
        Self { size: Some(size.into()), ..self }
    }

    /// With `align_corners`.
    pub fn align_corners(self) -> Self {
        Self { align_corners: true, ..self }
    }

    /// With `antialias`.
    pub fn antialias(self) -> Self {
        Self { antialias: true, ..self }
    }
}
