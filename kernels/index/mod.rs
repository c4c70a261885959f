//! Scattering, searching and counting. A gather is an input of the element-wise kernel.

mod bincount;
mod scatter;
mod search;
mod updates;

pub use self::{bincount::*, scatter::*, search::*, updates::*};
