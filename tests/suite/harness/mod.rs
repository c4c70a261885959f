//! What the tests share: a device, seeded operands in random views, and the comparison with the reference.

mod calls;
mod check;
mod device;
mod formulas;
mod mirror;
mod trial;
mod values;

pub use calls::every_operation;
pub use cubeops::testing::{Op, job::Layout};
pub use device::{Profile, blank, client, device};
pub use formulas::{activations, functions, takes, type_of};
pub use mirror::{Mirror, Placement};
pub use trial::{Trial, alone, as_each, sweep, sweep_as, thinned};
pub use values::{FLOATS, Values, edge_cases, numbers};

pub fn op(json: serde_json::Value) -> Op {
    serde_json::from_value(json).unwrap()
}

pub fn permute(axes: &[isize], activation: Option<cubeops::Activation>) -> Op {
    Op::Permute { axes: axes.to_vec(), activation }
}

/// Asserts that a call gives an error of one of these variants.
macro_rules! assert_refused {
    ($call:expr, $($variant:ident)|+) => {
        match $call {
            Err($(cubeops::Error::$variant { .. })|+) => {}
            other => panic!("{} gave {other:?}, not {}", stringify!($call), stringify!($($variant)|+)),
        }
    };
}
pub(crate) use assert_refused;
