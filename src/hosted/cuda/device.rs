//! A CUDA device's primary context, and what the device can do.

use std::panic::catch_unwind;

use cubecl::features::Plane;
use cubecl::ir::{DeviceIdentity, DeviceProperties, HardwareProperties, MemoryDeviceProperties, VectorSize};
use cubecl_common::profile::TimingMethod;
use cudarc::driver::sys::CUdevice_attribute::{self as Attribute, *};
use cudarc::driver::{result, sys};

use crate::hosted::{cannot, recorder::NO_HARDWARE};
use crate::{Error, Result};

/// Plans see how an operand lies within a line of the cache.
const ALIGNMENT: u64 = 128;

pub(super) struct Device {
    pub handle: sys::CUdevice,
    context: sys::CUcontext,
    /// Its compute capability, such as 90.
    pub architecture: u32,
}

/// While it lives the device's context is this thread's. It holds whether that had to be pushed.
pub(super) struct Current(bool);

impl Drop for Current {
    fn drop(&mut self) {
        if self.0 {
            // SAFETY: it pops what `enter` pushed, on the same thread.
            _ = unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
        }
    }
}

impl Device {
    pub fn open(ordinal: usize) -> Result<Self> {
        // cudarc panics where it finds no driver.
        let count = catch_unwind(|| result::init().and_then(|()| result::device::get_count()));
        let found = count.ok().and_then(Result::ok).unwrap_or(0) as usize;
        if ordinal >= found {
            return Err(Error::NoDevice { name: format!("cuda:{ordinal}"), found, advice: "install NVIDIA's driver" });
        }
        let failed = cannot("open the CUDA device");
        let handle = result::device::get(ordinal as i32).map_err(&failed)?;
        // SAFETY: the handle is the driver's.
        let context = unsafe { result::primary_ctx::retain(handle) }.map_err(failed)?;
        let mut device = Self { handle, context, architecture: 0 };
        device.architecture = 10 * device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        // Earlier ones take no arguments as grid constants.
        if device.architecture < 70 {
            let (limit, has) = ("tenths of compute capability", device.architecture.into());
            return Err(Error::BelowMinimum { limit, has, needs: 70 });
        }
        Ok(device)
    }

    pub fn enter(&self) -> Result<Current> {
        if result::ctx::get_current() == Ok(Some(self.context)) {
            return Ok(Current(false));
        }
        // SAFETY: the context is retained.
        unsafe { sys::cuCtxPushCurrent_v2(self.context) }.result().map_err(cannot("enter the CUDA context"))?;
        Ok(Current(true))
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        // SAFETY: the handle is the driver's.
        let value = unsafe { result::device::get_attribute(self.handle, attribute) };
        Ok(value.map_err(cannot("query the CUDA device"))? as u32)
    }

    pub fn properties(&self) -> Result<DeviceProperties> {
        let failed = cannot("query the CUDA device");
        // SAFETY: the handle is the driver's.
        let total = unsafe { result::device::total_mem(self.handle) }.map_err(&failed)?;
        let units = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        let (plane, cubes) =
            (self.attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?, self.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?);
        let hardware = HardwareProperties {
            plane_size_min: plane,
            plane_size_max: plane,
            // Their addresses take half the room that a kernel has for arguments.
            max_bindings: 256,
            max_shared_memory_size: self.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
            max_cube_count: (cubes, cubes, cubes),
            max_units_per_cube: units,
            max_cube_dim: (units, 1, 1),
            num_streaming_multiprocessors: Some(self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?),
            max_vector_size: VectorSize::MAX,
            ..NO_HARDWARE
        };
        let name = result::device::get_name(self.handle).map_err(failed)?;
        let identity = DeviceIdentity { name, fingerprint: String::new(), physical: None };
        let memory = MemoryDeviceProperties::new(total as u64, ALIGNMENT);
        let mut properties =
            DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::System, identity);
        cubecl_cpp::register_supported_types(&mut properties);
        let features = &mut properties.features;
        features.plane |= Plane::Ops | Plane::Sync | Plane::NonUniformControlFlow;
        [features.memory_reinterpret, features.alignment, features.device_memory_scope] = [true; 3];
        Ok(properties)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: `open` retained it.
        _ = unsafe { result::primary_ctx::release(self.handle) };
    }
}
