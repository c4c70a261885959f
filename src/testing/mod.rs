//! What checks and times the operations.

pub mod reference;
