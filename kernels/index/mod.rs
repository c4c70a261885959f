//! Compacting, scattering, searching and counting. A gather is an input of the element-wise kernel.

mod bincount;
mod compact;
mod scatter;
mod search;
mod updates;

pub use self::{bincount::*, compact::*, scatter::*, search::*, updates::*};
