//! Device code: `#[cube]` functions and the comptime types that specialise them.
//!
//! A kernel is a struct of its arguments that implements [`launch::Kernel`]. It runs unchecked, and states what its
//! plan must guarantee.

// The expansion of `#[cube]` evaluates nested comptime conditions separately and has no `div_ceil`.
#![allow(
    clippy::collapsible_if,
    clippy::needless_range_loop,
    clippy::collapsible_else_if,
    clippy::manual_div_ceil,
    clippy::manual_is_multiple_of
)]

pub mod collective;
pub mod elementwise;
pub mod expr;
pub mod index;
pub mod io;
#[allow(dead_code, reason = "the host calls only the expansions of these")]
pub mod launch;
pub mod numeric;
pub mod reduce;
pub mod resize;
pub mod rows;
pub mod sample;
pub mod scan;
pub mod sort;
pub mod top_k;
