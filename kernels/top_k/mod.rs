//! Selecting the first `k` keys of a row, with ties falling as in a stable sort.

pub mod grid_select;
pub mod groups;
pub mod radix_select;
pub mod threshold;
pub mod tournament;

pub use self::grid_select::*;
pub use self::groups::*;
pub use self::radix_select::*;
pub use self::threshold::{ThresholdSelect, ThresholdSelectLaunch};
pub use self::tournament::*;
