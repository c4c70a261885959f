//! Reading and writing any view: vectors, narrow types, offsets and rows.

mod binding;
mod offsets;
mod reader;
mod rows;
mod vector;
mod writer;

pub use self::{binding::*, offsets::*, reader::*, rows::*, vector::*, writer::*};
