//! Resizing. [`taps`] says what each output of an axis reads, and the other kernels only apply that.

pub mod direct;
pub mod epilogue;
pub mod realigned_store;
pub mod separable;
pub mod sliding_window;
pub mod table;
pub mod taps;

pub use self::{direct::*, epilogue::*, separable::*, sliding_window::*, table::*, taps::*};
