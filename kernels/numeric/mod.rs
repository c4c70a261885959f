//! Types, conversions and arithmetic, each defined once for all compilers.

pub mod cast;
pub mod convert;
pub mod dtype;
pub mod functions;
pub mod key;
pub mod math;
pub mod operator;
pub mod reducer;
pub mod scaled;

pub use self::{convert::*, dtype::*, key::*, operator::*, reducer::*};
