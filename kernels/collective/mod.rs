//! What units do together, at three levels: a [`plane`], a [`cube`] and a [`grid`].
//!
//! Every unit of the level must make each call. One that takes `plane: None` goes through shared memory alone.

#![allow(dead_code, reason = "the host calls only the expansions, and no family needs all of them")]

pub mod cube;
pub mod grid;
pub mod monoid;
pub mod plane;
pub mod reducing;

pub use self::cube::{
    bitonic::*,
    first::Marks,
    histogram::*,
    radix_rank::*,
    reduce::{ReductionGroup, all_reduce, place_in},
    rows::*,
    sample_rank::*,
    scan::{exclusive_sum, exclusive_sums, scan_words, sum_and_total},
};
pub use self::grid::{inbox::*, look_back, prefix_tree::*};
pub use self::monoid::{Monoid, MonoidExpand};
pub use self::plane::sub_plane_size;
pub use self::reducing::Reducing;
