//! What plans may assume of a device.

use cubecl::features::Plane;
use cubecl::ir::{AddressType, PciVendor, features::TypeUsage};
use cubecl_runtime::memory_management::EXCLUSIVE_MEMORY_ONLY;

use crate::{Client, DType, Error, Result, kernels::numeric::Format};

/// What a device can do. These are facts, on which the safety of kernels rests. [`Tuning`](crate::Tuning) has
/// preferences.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(Default))]
#[non_exhaustive]
pub struct Capabilities {
    /// The plane size, if plane operations may be used. A device whose plane size varies has none.
    pub plane: Option<u32>,
    /// With planes: a barrier for one plane alone, which costs next to nothing.
    pub plane_barriers: bool,
    /// Shared memory for one cube.
    pub shared_bytes: usize,
    /// Units in one cube.
    pub max_units: u32,
    /// Cubes along each dimension of a grid.
    pub max_cubes: u32,
    /// Bytes in one buffer.
    pub max_buffer: u64,
    /// Buffers in one launch.
    pub max_bindings: u32,
    /// A launch may bind a buffer that it writes more than once, which the WebGPU standard forbids.
    pub aliasing: bool,
    /// Native 8- and 16-bit stores. Without them narrow types go through 32-bit words.
    pub narrow: bool,
    /// With those: shared memory that was written as words can be read as narrow elements.
    pub narrow_shared: bool,
    /// The device has `f16`, and converts to it by rounding to nearest even. Otherwise kernels do that on the bits.
    pub rounds_halves: bool,
    /// The device rounds `f32` to `bf16` to nearest even, and keeps subnormals.
    pub rounds_bfloats: bool,
    /// `fma` rounds only once, which WGSL does not promise.
    pub fused_multiply_add: bool,
    /// Float arithmetic is known to follow IEEE 754 for infinities and NaNs, which WGSL and Metal do not promise.
    pub keeps_infinities: bool,
    /// 64-bit integers.
    pub int64: bool,
    /// `f64` arithmetic.
    pub float64: bool,
    /// `pow` and `atan2` in `f64`.
    pub float64_functions: bool,
    /// 64-bit addresses, for tensors of 2^31 elements and more.
    pub wide_addresses: bool,
    /// A cube may wait for an earlier one of the same launch.
    pub look_back: bool,
    /// The checked mode, for tests: each launch waits for its kernel, and fails if that accessed memory out of bounds.
    /// It is on if the environment variable `CUBEOPS_CHECKED` is `1`.
    #[doc(hidden)]
    pub checked: bool,
    /// For tests: every view is taken to end its buffer, as one may in an application's own memory.
    #[doc(hidden)]
    pub unpadded: bool,
    /// For tests: a cube that waits only so long for another never sees its result.
    #[doc(hidden)]
    pub impatient: bool,
}

impl Capabilities {
    /// What a client says of its device.
    pub(crate) fn claimed(client: &Client) -> Self {
        let properties = client.properties();
        let (hardware, features) = (&properties.hardware, &properties.features);
        let has =
            |dtype: DType| features.type_usage(dtype.into()).is_superset(TypeUsage::Conversion | TypeUsage::Buffer);
        let cuda = client.name() == "cuda";
        let wgpu = client.name().starts_with("wgpu");
        let vendor = properties.identity.physical.as_ref().and_then(|card| card.vendor);
        let nvidia = cuda || vendor == Some(PciVendor::Nvidia);
        let fixed_planes = features.plane.contains(Plane::Ops) && hardware.plane_size_min == hardware.plane_size_max;
        let (x, y, z) = hardware.max_cube_count;
        Self {
            plane: fixed_planes.then_some(hardware.plane_size_max),
            plane_barriers: features.plane.contains(Plane::Sync),
            shared_bytes: hardware.max_shared_memory_size,
            max_units: hardware.max_units_per_cube.min(hardware.max_cube_dim.0),
            max_cubes: x.min(y).min(z),
            max_buffer: properties.memory.max_page_size.min(isize::MAX as u64),
            max_bindings: hardware.max_bindings,
            aliasing: !(wgpu && EXCLUSIVE_MEMORY_ONLY),
            narrow: has(DType::U8) && has(DType::U16),
            // Under SPIR-V, CubeCL 0.11 indexes such a view by words.
            narrow_shared: cuda,
            // Vulkan lets a driver round toward zero instead.
            rounds_halves: nvidia && has(DType::F16),
            rounds_bfloats: cuda && has(DType::BF16),
            fused_multiply_add: nvidia,
            keeps_infinities: nvidia,
            int64: has(DType::U64) && has(DType::I64),
            float64: has(DType::F64),
            float64_functions: has(DType::F64) && (cuda || client.name() == "hip"),
            wide_addresses: features.supports_address(AddressType::U64) && !wgpu,
            // Only NVIDIA is known to keep a waiting cube's predecessors running.
            look_back: features.device_memory_scope && nvidia,
            checked: std::env::var_os("CUBEOPS_CHECKED").is_some_and(|value| value == "1"),
            unpadded: false,
            impatient: false,
        }
    }

    /// Whether the device can compute with a type. Every device can move and sort every type.
    pub fn computes(&self, dtype: DType) -> bool {
        dtype.size() < 8 || (self.int64 && (dtype != DType::F64 || self.float64))
    }

    /// Refuses a type that the device cannot compute with, or whose `functions` it lacks.
    pub(crate) fn require(&self, op: &'static str, dtype: DType, functions: bool) -> Result<()> {
        if !self.computes(dtype) {
            Err(Error::Unsupported { op, dtype, needs: "64-bit arithmetic" })
        } else if functions && dtype == DType::F64 && !self.float64_functions {
            Err(Error::Unsupported { op, dtype, needs: "pow and atan2" })
        } else {
            Ok(())
        }
    }

    pub(crate) fn format(&self, dtype: DType) -> Format {
        let rounds = (dtype == DType::F16 && self.rounds_halves) || (dtype == DType::BF16 && self.rounds_bfloats);
        Format { dtype, native: rounds && self.narrow }
    }

    /// The buffers that a kernel's own arguments may bind.
    pub(crate) fn bindings(&self) -> usize {
        // The checked mode's report has a bit for each.
        if self.checked { self.max_bindings.min(31) as usize - 1 } else { self.max_bindings as usize }
    }

    /// The `polls` for another cube's result after which a cube does that work itself, but for a test's none.
    pub(crate) fn patience(&self, polls: usize) -> usize {
        if self.impatient { 0 } else { polls }
    }

    /// The most buffers that one output takes.
    pub(crate) fn bindings_of_output(&self) -> usize {
        1 + usize::from(self.aliasing)
    }

    /// Units in a cube, where a kernel has no reason for another number. Every conforming device has 256.
    pub(crate) fn units(&self) -> usize {
        1 << self.max_units.min(256).ilog2()
    }

    /// The most elements that a view may have or span.
    pub(crate) fn max_elements(&self) -> usize {
        // Plans count up to 28 bytes an element in a `usize`, and a browser's has 32 bits.
        let countable = if usize::BITS < 64 { 1 << 27 } else { usize::MAX >> 16 };
        if self.wide_addresses { countable } else { NARROW_ADDRESSES.min(countable) }
    }
}

/// The most elements under 32-bit addresses. Fast division holds below 2^31, and grids run a little past their end.
pub(crate) const NARROW_ADDRESSES: usize = (1 << 31) - (1 << 20);

#[cfg(test)]
impl Capabilities {
    /// The least that WebGPU allows.
    pub(crate) fn minimal() -> Self {
        let (shared_bytes, max_buffer) = (16 << 10, 128 << 20);
        Self { shared_bytes, max_buffer, max_units: 256, max_cubes: 65_535, max_bindings: 7, ..Self::default() }
    }
}
