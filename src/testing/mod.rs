//! What the tests, the command, the page and the peers share: one description of each operation, with its reference and its
//! tolerance, and the files that hold cases and workloads. Only [`reference`] is a stable interface.

#![allow(missing_docs)]

pub mod bench;
pub mod built_in;
pub mod case;
#[cfg(not(target_family = "wasm"))]
mod clients;
pub mod evidence;
#[warn(missing_docs)]
mod formula;
pub mod fused;
#[cfg(feature = "hosted")]
pub mod hosted;
pub mod job;
pub mod op;
#[cfg(feature = "cli")]
pub mod outputs;
#[warn(missing_docs)]
pub mod reference;
pub mod sampling;
pub mod shrink;
mod spread;
pub mod text;
pub mod tolerance;
pub mod verify;
pub mod workload;

#[cfg(not(target_family = "wasm"))]
pub use self::clients::*;
pub use self::op::Op;
pub use crate::launch::record::record;
