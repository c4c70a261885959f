//! Sorting. It is stable, because a key's position breaks every tie.

pub mod bitonic;
pub mod packed;
pub mod pairs;
pub mod parts;
pub mod radix;
pub mod records;
pub mod register_staged;
pub mod remainder;
pub mod results;
pub mod sample_sort;
pub mod striping;

pub use self::bitonic::*;
pub use self::packed::*;
pub use self::pairs::*;
pub use self::parts::PartsLaunch;
pub use self::radix::{downsweep::*, schedule::*, upsweep::*, *};
pub use self::records::*;
pub use self::remainder::RemaindersLaunch;
pub use self::results::*;
pub use self::sample_sort::{SampleConfig, SampleSort, SampleSortLaunch, SharesLaunch, WHOLE};
