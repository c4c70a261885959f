//! Hosted calls on an application's CUDA pointers, in its stream.

mod device;
mod function;
mod nvrtc;
mod pool;
mod source;

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::Mutex;

use cubecl::prelude::KernelDefinition;
use cudarc::driver::{result, sys};
use smallvec::SmallVec;

use self::{device::Device, function::Function, pool::Pool};
use super::program::Source;
use super::{Backend, Call, Host, Limits, Memory, cannot, recorder::Recorder};
use crate::Result;
use crate::sync::lock;

/// The backend of a [`Host`] on a CUDA device. NVRTC compiles its kernels.
pub struct Cuda {
    modules: Mutex<Vec<sys::CUmodule>>,
    pool: Pool,
    device: Device,
}

// SAFETY: CUDA's handles may be used on any thread.
unsafe impl Send for Cuda {}
// SAFETY: and by several at once.
unsafe impl Sync for Cuda {}

/// Some bytes of a CUDA device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    address: u64,
    bytes: u64,
}

impl Pointer {
    /// So many `bytes` from a `CUdeviceptr`. They must be there only by the time of [`Call::launch`].
    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes: bytes as u64 }
    }
}

impl Memory for Pointer {
    type Space = ();

    fn place(self) -> Result<((), Range<u64>)> {
        // No address has its top bit set, and this leaves room to round one up.
        let [start, end] = [self.address, self.address.saturating_add(self.bytes)].map(|at| at.min(1 << 63));
        Ok(((), start..end))
    }
}

impl Host<Cuda> {
    /// A host on the device of this `ordinal`, in its primary context: the one that CUDA's runtime API, PyTorch and
    /// candle use. Dropping it waits for the device, which spoils a capture in progress on any thread. It also unloads
    /// the kernels of any graph that captured its calls.
    pub fn cuda(ordinal: usize, limits: Limits) -> Result<Self> {
        let device = Device::open(ordinal)?;
        let recorder = Recorder::new("cuda", device.properties()?);
        let pool = Pool::new(&device, limits.scratch_bytes)?;
        // CUDA's planes are as it says.
        Self::new(Cuda { modules: Mutex::default(), pool, device }, recorder, limits, |_, _| Ok(true))
    }

    /// The bytes of scratch memory that it holds. CUDA gives back what is past the limit when a stream is waited for.
    pub fn pooled_bytes(&self) -> u64 {
        self.backend.pool.reserved_bytes()
    }
}

impl Backend for Cuda {
    type Memory<'a> = Pointer;
    type Kernel = Function;
    type Kept = ();

    fn compile(&self, definition: KernelDefinition) -> Result<Function> {
        let (settings, failed) = (&definition.settings, cannot("load a kernel"));
        let units = (settings.cube_dim.x, settings.cube_dim.y, settings.cube_dim.z);
        let name = CString::new(&*settings.kernel_name).map_err(cannot("name a kernel"))?;
        let (source, shared_bytes) = source::translate(definition)?;
        let _current = self.device.enter()?;
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: this thread is the kernel's own. It so takes no part in a capture that the application has begun.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().map_err(&failed)?;
        let cubin = nvrtc::compile(&source, self.device.architecture)?;
        Function::load(&cubin, &name, units, shared_bytes, &self.modules).map_err(&failed)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let Ok(_current) = self.device.enter() else { return };
        // An error here is one that the application's own calls report too.
        _ = result::ctx::synchronize();
        self.pool.free_kept();
        // SAFETY: no launch is left that uses them.
        lock(&self.modules).drain(..).for_each(|module| _ = unsafe { result::module::unload(module) });
    }
}

impl Call<'_, Cuda> {
    /// Queues the launches on `stream`, a `CUstream` or `cudaStream_t`. If that is being captured, they join its graph.
    ///
    /// # Safety
    ///
    /// - `stream` must be a live stream of the host's context, or one of CUDA's default ones.
    /// - Each [`Pointer`] must lie within an allocation on the host's device, as from `cudaMalloc`, until the launches
    ///   have run. Until then no other stream may write those bytes, or read the ones that the call writes.
    /// - The host must outlive a graph that captured the launches.
    pub unsafe fn launch(self, stream: *mut c_void) -> Result<()> {
        let (backend, program, stream) = (&self.host.backend, &self.compiled.program, stream.cast());
        let (words, own) = (self.words()?, self.own_scratch()?);
        let _current = backend.device.enter()?;
        let loan = match self.scratch_bytes() {
            // SAFETY: the stream is live.
            bytes @ 1.. if own.is_none() => Some(unsafe { backend.pool.lend(bytes, stream) }?),
            _ => None,
        };
        let scratch = own.map(|((), start)| start).or(loan.as_ref().map(|loan| loan.address)).unwrap_or(0);
        for (launch, function) in program.launches.iter().zip(&self.compiled.kernels) {
            let addresses = SmallVec::<[u64; 12]>::from_iter(launch.bindings.iter().map(|binding| {
                binding.bytes.start
                    + match binding.source {
                        Source::Region(region) => self.regions[region].base,
                        Source::Block(block) => scratch + program.block_start(block),
                    }
            }));
            // The words are one argument, which is passed by value.
            let arguments = addresses.iter().map(std::ptr::from_ref).chain([words[launch.words.start..].as_ptr()]);
            let mut arguments = SmallVec::<[*mut c_void; 13]>::from_iter(arguments.map(|at| at.cast_mut().cast()));
            let Function { handle, units, shared_bytes } = *function;
            // SAFETY: these are the arguments that the kernel was recorded with, on memory that lies alike.
            unsafe { result::launch_kernel(handle, launch.cubes.into(), units, shared_bytes, stream, &mut arguments) }
                .map_err(cannot("launch a kernel"))?;
        }
        Ok(())
    }
}
