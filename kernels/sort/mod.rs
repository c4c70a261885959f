//! Sorting. It is stable, because a key's position breaks every tie.

pub mod bitonic;
pub mod packed;
pub mod pairs;
pub mod radix;
pub mod records;
pub mod register_staged;
pub mod remainder;
pub mod results;
pub mod striping;

pub use self::bitonic::*;
pub use self::packed::*;
pub use self::pairs::*;
pub use self::radix::{downsweep::*, schedule::*, upsweep::*, *};
pub use self::records::*;
pub use self::remainder::RemaindersLaunch;
pub use self::results::*;
