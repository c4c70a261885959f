//! The operations, by family: each validates its arguments, plans, and launches.

pub mod elementwise;
pub mod index;
pub mod reduce;
pub mod resize;
pub mod rows;
pub mod sample;
pub mod scan;
pub mod sort;
mod terms;
pub mod top_k;
pub mod validate;
