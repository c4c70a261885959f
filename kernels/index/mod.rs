//! Compacting, scattering, searching and counting. A gather is an input of the element-wise kernel.

mod bincount;
mod compact;
mod scatter;
mod scatter_rows;
mod search;
mod updates;

pub use self::{bincount::*, compact::*, scatter::*, scatter_rows::*, search::*, updates::*};
