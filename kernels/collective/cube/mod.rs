//! What the units of a cube do together.

pub mod bitonic;
pub mod first;
pub mod fold;
pub mod histogram;
pub mod radix_rank;
pub mod reduce;
pub mod rows;
pub mod sample_rank;
pub mod scan;
