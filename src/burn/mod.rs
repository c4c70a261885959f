//! cubeops for [Burn](https://burn.dev)'s tensors, on the buffers that Burn holds.
//!
//! With the feature `burn-fusion`, `install` gives some of Burn's own calls to cubeops. [`TensorExt`] has further calls,
//! for any of Burn's CubeCL devices, with fusion and autodiff on or off. The build needs one such runtime: the `wgpu` and
//! `cuda` features of cubeops turn on Burn's.

mod backend;
mod buffers;
mod extension;
mod gradient;
mod operand;
#[cfg(feature = "burn-fusion")]
mod provider;

use burn::backend::DType as BurnDType;

pub use self::extension::TensorExt;
#[cfg(feature = "burn-fusion")]
pub use self::provider::{install, take_all_sizes};
