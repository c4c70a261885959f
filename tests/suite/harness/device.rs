//! The device under test, and the other devices that it stands in for.

use std::sync::LazyLock;

use cubeops::{Capabilities, Client, DType, DeviceInfo, Tensor};

static DEVICE: LazyLock<(DeviceInfo, Client)> = LazyLock::new(|| {
    let name = std::env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".into());
    cubeops::find(&name).unwrap_or_else(|error| panic!("the tests need a device: {error}"))
});

pub fn device() -> &'static DeviceInfo {
    &DEVICE.0
}

pub fn client() -> &'static Client {
    &DEVICE.1
}

/// A client of its own on wgpu's default adapter, with these limits and WGSL.
#[cfg(feature = "wgpu")]
pub fn another_client(required_limits: wgpu::Limits) -> Client {
    use cubeops::cubecl::future::block_on;
    use cubeops::cubecl::wgpu::{RuntimeOptions, WgpuSetup, try_init_device};

    let instance = wgpu::Instance::default();
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let descriptor = wgpu::DeviceDescriptor {
        required_limits,
        required_features: adapter.features() & !wgpu::Features::all_experimental_mask(),
        ..Default::default()
    };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
    let setup = WgpuSetup { backend: adapter.get_info().backend, instance, adapter, device, queue };
    cubeops::cubecl::Device::Wgpu(try_init_device(setup, RuntimeOptions::default()).unwrap()).client()
}

/// A tensor for a call that never reads it.
pub fn blank(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::empty(client(), dtype, shape).unwrap()
}

/// A change to the device's capabilities that leads the planners down another path.
#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// As that, with the plans of a GPU that has shared memory to spare.
    Roomy,
    /// The least that WebGPU promises.
    Minimum,
    /// So few cubes along a dimension that grids fold into all three.
    FewCubes,
    /// One cube fills the device, so work is seldom split.
    Serial,
    /// It takes many cubes to fill the device, so work is split early.
    Parallel,
}

impl Profile {
    pub const ALL: [Self; 11] = [
        Self::Native,
        Self::Packed,
        Self::Halves,
        Self::NoPlanes,
        Self::Planes,
        Self::Unrolled,
        Self::Roomy,
        Self::Minimum,
        Self::FewCubes,
        Self::Serial,
        Self::Parallel,
    ];
    /// The ways to store a narrow type.
    pub const STORAGE: [Self; 3] = [Self::Native, Self::Packed, Self::Halves];
    /// With and without plane operations.
    pub const PLANES: [Self; 2] = [Self::Planes, Self::NoPlanes];

    pub fn capabilities(self) -> Capabilities {
        let own = Capabilities::of(client());
        match self {
            Self::Native => own,
            Self::Packed => Capabilities { narrow: false, rounds_halves: false, ..own },
            Self::Halves => {
                Capabilities { narrow: false, rounds_halves: own.rounds_halves || lavapipe_plane().is_some(), ..own }
            }
            Self::NoPlanes => Capabilities { plane: None, ..own },
            Self::Planes => Capabilities { plane: own.plane.or_else(lavapipe_plane), ..own },
            Self::Unrolled => Capabilities { unrolls: true, parallelism: 1, ..Self::Planes.capabilities() },
            Self::Roomy => Capabilities { short_of_shared: false, ..Self::Unrolled.capabilities() },
            Self::Minimum => Capabilities {
                plane: None,
                shared_bytes: own.shared_bytes.min(16 << 10),
                short_of_shared: true,
                max_units: own.max_units.min(256),
                max_cubes: own.max_cubes.min(65_535),
                max_bindings: 7,
                aliasing: false,
                narrow: false,
                rounds_halves: false,
                int64: false,
                float64: false,
                float64_functions: false,
                wide_addresses: false,
                look_back: false,
                ..own
            },
            Self::FewCubes => Capabilities { max_cubes: 7, ..own },
            Self::Serial => Capabilities { parallelism: 1, ..own },
            Self::Parallel => Capabilities { parallelism: 1024, ..own },
        }
    }
}

fn lavapipe_plane() -> Option<u32> {
    let properties = client().properties();
    let lavapipe = device().name.starts_with("vulkan") && properties.identity.name.contains("llvmpipe");
    let size = properties.hardware.plane_size_min;
    (lavapipe && size == properties.hardware.plane_size_max).then_some(size)
}
