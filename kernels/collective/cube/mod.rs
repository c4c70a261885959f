//! What the units of a cube do together.

pub mod bitonic;
pub mod reduce;
pub mod scan;
