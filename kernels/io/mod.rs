//! Reading and writing any view: vectors, narrow types, offsets and rows.

pub mod binding;
pub mod offsets;
pub mod reader;
pub mod rows;
pub mod vector;
pub mod writer;
