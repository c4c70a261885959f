//! What the tests share: a device, seeded operands in random views, and the comparison with the reference.

mod accuracy;
mod calls;
mod check;
mod device;
mod mirror;
mod op;
mod trial;
mod values;

pub use calls::every_operation;
#[cfg(feature = "wgpu")]
pub use device::another_client;
pub use device::{Profile, blank, client, device};
pub use mirror::{Layout, Mirror, Placement};
pub use op::{Op, Resizing};
pub use trial::{Trial, alone, sweep};
pub use values::{FLOATS, Values, edge_cases, numbers, real};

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
