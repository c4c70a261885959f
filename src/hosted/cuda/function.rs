//! A loaded kernel.

use std::ffi::CStr;
use std::sync::Mutex;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{DriverError, result, sys};

use crate::sync::lock;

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

impl Function {
    /// Loads NVRTC's `cubin`, and adds its module to those that are to be unloaded. The device's context must be current.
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
}
