//! From a kernel's definition to machine code, by way of C++.

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::{env, panic::catch_unwind};

use cubecl::{Compiler, prelude::KernelDefinition};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cudarc::nvrtc::{result, sys};

use crate::Result;
use crate::hosted::cannot;

const ADVICE: &str = "install the CUDA toolkit, and point CUDA_PATH at it unless it is /usr/local/cuda";

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        _ = unsafe { result::destroy_program(self.0) };
    }
}

/// A kernel's source, and its bytes of shared memory.
pub(super) fn translate(definition: KernelDefinition) -> Result<(String, u32)> {
    let supports_features =
        CppSupportedFeatures { grid_constants: true, fast_math: true, dp4a: true, ..Default::default() };
    let options = CompilationOptions { supports_features, ..Default::default() };
    let kernel = CppCompiler::<cubecl_cpp::target::Cuda>::default().compile(definition, &options);
    let kernel = kernel.map_err(cannot("compile a kernel"))?;
    Ok((kernel.to_string(), kernel.shared_memory_size as u32))
}

/// The source of a kernel of so many `units`, held to the registers that let so many `cubes` share a multiprocessor.
pub(super) fn bounded(source: &str, units: u32, cubes: u32) -> String {
    source.replace(&format!("__launch_bounds__({units})"), &format!("__launch_bounds__({units}, {cubes})"))
}

/// A cubin, which loads far sooner than PTX would.
pub(super) fn compile(source: &str, architecture: u32) -> Result<Vec<u8>> {
    let source = CString::new(source).map_err(cannot("compile a kernel"))?;
    let failed = cannot("compile a kernel");
    // cudarc panics where it finds no library.
    let created = catch_unwind(|| result::create_program(&source, None)).map_err(|_| cannot("load NVRTC")(ADVICE))?;
    let program = Program(created.map_err(&failed)?);
    // Only kernels with halves include a header.
    let headers = PathBuf::from(env::var_os("CUDA_PATH").unwrap_or_else(|| "/usr/local/cuda".into())).join("include");
    let flags = [format!("--gpu-architecture=sm_{architecture}"), format!("--include-path={}", headers.display())];
    // SAFETY: the program is live, its log ends in a zero, and the cubin has the size that NVRTC gave.
    unsafe {
        if result::compile_program(program.0, &flags).is_err() {
            let log = result::get_program_log(program.0).map_err(&failed)?;
            let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
            return Err(cannot("compile a kernel")(format!("if a header is missing, {ADVICE}. NVRTC says: {log}")));
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(&failed)?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(&failed)?;
        Ok(cubin)
    }
}
