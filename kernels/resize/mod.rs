//! Resizing. [`taps`] says what each output of an axis reads, and the other kernels only apply that.

pub mod gather;
pub mod march;
pub mod seam;
pub mod taps;
