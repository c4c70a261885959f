//! The device under test, and the other devices that it stands in for.

use cubeops::testing::{self, hidden_capabilities};
use cubeops::{Capabilities, Client, DType, DeviceInfo, Tensor, Tuning};

pub fn device() -> &'static DeviceInfo {
    &testing::device().0
}

pub fn client() -> &'static Client {
    &testing::device().1
}

/// A tensor for a call that never reads it.
pub fn blank(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::empty(client(), dtype, shape).unwrap()
}

/// A change to the device's capabilities or tuning that leads the planners down another path.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub enum Profile {
    Native,
    /// Narrow types packed in 32-bit words.
    Packed,
    /// `f16` converted by the device, which cannot reach its bits. Lavapipe rounds as it should too.
    Halves,
    NoPlanes,
    /// Plane operations on lavapipe too, where they work although CubeCL does not advertise them.
    Planes,
    /// The wide networks and large tiles of a GPU, with plane operations where they work.
    Unrolled,
    /// As that, with the plans of a GPU that has shared memory to spare, and Onesweep where it works.
    Roomy,
    /// The least that WebGPU promises, which has no cube wait for another.
    Minimum,
    /// So few cubes along a dimension that grids fold into all three.
    FewCubes,
    /// One cube fills the device, so work is seldom split.
    Serial,
    /// It takes many cubes to fill the device, so work is split early.
    Parallel,
    /// Each view ends its buffer, which no kernel may read past.
    Unpadded,
}

impl Profile {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
    /// The ways to store a narrow type.
    pub const STORAGE: &[Self] = &[Self::Native, Self::Packed, Self::Halves];
    /// With and without plane operations.
    pub const PLANES: &[Self] = &[Self::Planes, Self::NoPlanes];

    pub fn settings(self) -> (Capabilities, Tuning) {
        let (mut can, mut tuning, hidden) = (Capabilities::of(client()), Tuning::of(client()), hidden_capabilities());
        match self {
            Self::Native => {}
            Self::Packed => (can.narrow, can.rounds_halves) = (false, false),
            Self::Halves => (can.narrow, can.rounds_halves) = (false, hidden.rounds_halves),
            Self::NoPlanes => can.plane = None,
            Self::Planes => can.plane = hidden.plane,
            Self::Unrolled | Self::Roomy => {
                (can.plane, can.look_back) = (hidden.plane, hidden.look_back && self == Self::Roomy);
                can.keeps_infinities = hidden.keeps_infinities;
                (tuning.unrolls, tuning.parallelism, tuning.short_of_shared) = (true, 1, self == Self::Unrolled);
            }
            Self::Minimum => {
                (can.plane, can.shared_bytes, can.max_units, can.max_cubes, can.max_bindings) =
                    (None, 16 << 10, 256, 65_535, 7);
                [can.aliasing, can.narrow, can.rounds_halves, can.wide_addresses, can.look_back] = [false; 5];
                [can.int64, can.float64, can.float64_functions, can.keeps_infinities] = [false; 4];
                (can.impatient, tuning.short_of_shared) = (true, true);
            }
            Self::FewCubes => can.max_cubes = 7,
            Self::Serial => tuning.parallelism = 1,
            Self::Parallel => tuning.parallelism = 1024,
            Self::Unpadded => can.unpadded = true,
        }
        (can, tuning)
    }
}
