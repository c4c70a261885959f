//! The operations, by family: each validates its arguments, plans, and launches.

pub mod elementwise;
pub mod reduce;
pub mod resize;
pub mod sort;
pub mod top_k;
pub mod validate;
