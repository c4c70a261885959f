//! From a kernel's C++ to machine code.

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::{env, panic::catch_unwind};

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
