//! Types, conversions and arithmetic, each defined once for all compilers.

pub mod activation;
pub mod cast;
pub mod convert;
pub mod dtype;
pub mod functions;
pub mod indices;
pub mod key;
pub mod math;
pub mod moments;
pub mod operator;
pub mod philox;
pub mod power;
pub mod reducer;
pub mod scaled;
pub mod series;

pub use self::{convert::*, dtype::*, indices::*, key::*, operator::*, reducer::*};
