#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

#[path = "../kernels/mod.rs"]
mod kernels;

mod binary;
#[cfg(feature = "burn")]
pub mod burn;
mod device;
mod element;
mod error;
mod geometry;
mod launch;
mod layout;
mod map;
mod options;
mod reduce;
pub mod reference;
mod resize;
mod sort;
mod tensor;
mod validate;

pub use cubecl::{self, client::Client};

pub use self::{
    binary::*,
    device::{Capabilities, DeviceInfo, connect, devices, find},
    element::{Element, Scalar},
    error::{Error, Result},
    geometry::MAX_RANK,
    kernels::{
        dtype::DType,
        operator::{Activation, BinaryOp, ReduceOp},
    },
    layout::*,
    options::*,
    reduce::*,
    resize::*,
    sort::*,
    tensor::Tensor,
};
