//! Sorting and selection. All of it is stable, because a key's position breaks every tie.

pub mod bitonic;
pub mod held;
pub mod key;
pub mod lines;
pub mod network;
pub mod packed;
pub mod radix;
pub mod row;
pub mod select;
pub mod shortlist;
pub mod sieve;
pub mod sweep;
pub mod tail;
