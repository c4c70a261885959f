//! A loaded kernel, and how well it fills a multiprocessor.

use std::ffi::CStr;
use std::sync::Mutex;

use cudarc::driver::sys::CUfunction_attribute::{self as Attribute, *};
use cudarc::driver::{DriverError, result, sys};

use crate::sync::lock;

/// Bytes that a unit may spill at next to no cost.
const CHEAP_SPILL: i32 = 16;

#[derive(Clone, Copy)]
pub struct Function {
    pub(super) handle: sys::CUfunction,
    pub(super) units: (u32, u32, u32),
    pub(super) shared_bytes: u32,
}

// SAFETY: CUDA's handles may be used on any thread.
unsafe impl Send for Function {}
// SAFETY: and by several at once.
unsafe impl Sync for Function {}

/// Each needs the device's context to be current.
impl Function {
    /// Loads NVRTC's `cubin`, and adds its module to those that are to be unloaded.
    pub(super) fn load(
        cubin: &[u8],
        name: &CStr,
        units: (u32, u32, u32),
        shared_bytes: u32,
        modules: &Mutex<Vec<sys::CUmodule>>,
    ) -> Result<Self, DriverError> {
        // SAFETY: the image is whole, and the handles are those that were just made.
        unsafe {
            let module = result::module::load_data(cubin.as_ptr().cast())?;
            lock(modules).push(module);
            let handle = result::module::get_function(module, name.into())?;
            result::function::set_function_attribute(
                handle,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared_bytes as i32,
            )?;
            Ok(Self { handle, units, shared_bytes })
        }
    }

    pub(super) fn registers(&self) -> i32 {
        self.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)
    }

    /// Whether more of its cubes run at once than of another build's, with little more spilled.
    pub(super) fn is_better_than(&self, other: &Self) -> bool {
        let spilled = |function: &Self| function.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
        self.resident_cubes() > other.resident_cubes() && spilled(self) <= spilled(other) + CHEAP_SPILL
    }

    fn attribute(&self, attribute: Attribute) -> i32 {
        // SAFETY: its module stays loaded.
        unsafe { result::function::get_function_attribute(self.handle, attribute) }.unwrap_or(0)
    }

    fn resident_cubes(&self) -> i32 {
        let (units, shared_bytes) = (self.units.0 * self.units.1 * self.units.2, self.shared_bytes as usize);
        // SAFETY: its module stays loaded.
        unsafe { result::occupancy::max_active_block_per_multiprocessor(self.handle, units as i32, shared_bytes) }
            .unwrap_or(0)
    }
}
