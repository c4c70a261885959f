//! What units do together.

pub mod cube;
pub mod plane;
