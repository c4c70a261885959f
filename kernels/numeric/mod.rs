//! Types, conversions and arithmetic, each defined once for all compilers.

pub mod cast;
pub mod dtype;
pub mod element;
pub mod functions;
pub mod key;
pub mod math;
pub mod operator;
pub mod reducer;
pub mod scaled;
