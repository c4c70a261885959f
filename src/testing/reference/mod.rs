//! Every operation in plain host Rust: the oracle that tests and `cubeops verify` compare a device with.
//!
//! Floats are computed in `f64`, integers in `i128`, and the coordinates of a resize in exact fractions. Nothing here
//! is shared with the planners or the kernels, and no operation ever falls back to it.
//!
//! The functions take the arguments that the library accepts, and may panic on any that it refuses. Each returns an
//! [`Expected`], whose elements are worked out on demand, so a sample of a huge result is cheap to check.
//!
//! ```
//! use cubeops::reference::{self, Array};
//! use cubeops::{BinaryOp, DType, Scalar};
//!
//! let x = Array::from_fn(DType::U8, &[2], |i| Scalar::Int(100 + 100 * i as i128));
//! let sum = reference::binary(BinaryOp::Add.into(), x.view(), x.view());
//! assert_eq!(sum.to_array().bytes, [200, 144]);
//! ```

mod array;
mod binary;
mod index;
mod layout;
mod map;
mod number;
mod reduce;
mod resize;
mod rows;
mod sample;
mod sort;
mod taps;

pub use array::{Array, Expected, View};
pub use number::{Tolerance, decode, encode, matches, to_f64};
pub(crate) use {array::resolve, number::cast};

pub use super::formula::{Formula, Operator};
pub use crate::kernels::numeric::UnaryOp;

pub use self::{binary::*, index::*, layout::*, map::*, reduce::*, resize::*, rows::*, sample::*, sort::*};
