//! Sorting. It is stable, because a key's position breaks every tie.

pub mod bitonic;
pub mod indices;
pub mod packed;
pub mod radix;
pub mod records;
pub mod register_staged;
pub mod remainder;
pub mod results;
pub mod striping;

pub use self::{
    bitonic::*,
    indices::*,
    packed::*,
    radix::{downsweep::*, upsweep::*, *},
    records::*,
    remainder::RemaindersLaunch,
    results::*,
};
