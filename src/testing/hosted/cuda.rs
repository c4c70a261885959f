//! An application on CUDA.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, result};

use super::Application;
use crate::Result;
use crate::hosted::{Call, Cuda, Host, Limits, Pointer};

pub struct CudaApplication {
    host: Host<Cuda>,
    stream: Arc<CudaStream>,
}

/// An allocation of its own, whose end compute-sanitizer knows to the byte.
pub struct Allocation {
    address: u64,
    bytes: usize,
    context: Arc<CudaContext>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.bind_to_thread().unwrap();
        // SAFETY: it is freed once, and CUDA waits for its users.
        unsafe { result::free_sync(self.address) }.unwrap();
    }
}

fn launch<'a>(stream: &CudaStream, calls: impl IntoIterator<Item = Result<Call<'a, Cuda>>>) -> Result<()> {
    // SAFETY: the calls are on `Allocation`s, which outlive their launches.
    calls.into_iter().try_for_each(|call| unsafe { call?.launch(stream.cu_stream().cast()) })
}

impl CudaApplication {
    /// A graph of some calls. A `global` capture, which is PyTorch's default, also restricts what other threads may do.
    pub fn capture<'a>(
        &self,
        global: bool,
        calls: impl IntoIterator<Item = Result<Call<'a, Cuda>>>,
    ) -> Result<CudaGraph> {
        use CUstreamCaptureMode::*;
        self.wait();
        self.stream
            .begin_capture(if global { CU_STREAM_CAPTURE_MODE_GLOBAL } else { CU_STREAM_CAPTURE_MODE_THREAD_LOCAL })
            .unwrap();
        let launched = launch(&self.stream, calls);
        let graph = self.stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        launched.map(|()| graph.unwrap().unwrap())
    }
}

impl Application for CudaApplication {
    type Backend = Cuda;
    type Buffer = Allocation;

    fn open(_: &str, limits: Limits) -> Self {
        let (host, context) = (Host::cuda(0, limits).unwrap(), CudaContext::new(0).unwrap());
        Self { host, stream: context.new_stream().unwrap() }
    }

    fn host(&self) -> &Host<Cuda> {
        &self.host
    }

    fn pooled_bytes(&self) -> u64 {
        self.host.pooled_bytes()
    }

    fn upload(&self, bytes: &[u8]) -> Allocation {
        let context = Arc::clone(self.stream.context());
        context.bind_to_thread().unwrap();
        // SAFETY: the copy has the allocation's size, and CUDA has read pageable memory by the time that it returns.
        unsafe {
            let address = result::malloc_sync(bytes.len().max(1)).unwrap();
            result::memcpy_htod_async(address, bytes, self.stream.cu_stream()).unwrap();
            Allocation { address, bytes: bytes.len(), context }
        }
    }

    fn download(&self, buffer: &Allocation) -> Vec<u8> {
        let mut bytes = vec![0; buffer.bytes];
        self.wait();
        // SAFETY: the copy has the allocation's size.
        unsafe { result::memcpy_dtoh_sync(&mut bytes, buffer.address) }.unwrap();
        bytes
    }

    fn memory(buffer: &Allocation) -> Pointer {
        Pointer::new(buffer.address, buffer.bytes)
    }

    fn queue<'a>(&self, calls: impl IntoIterator<Item = Result<Call<'a, Cuda>>>) -> Result<()> {
        launch(&self.stream, calls)
    }

    fn wait(&self) {
        self.stream.synchronize().unwrap();
    }

    fn time_batch<'a>(&self, calls: impl IntoIterator<Item = Result<Call<'a, Cuda>>>) -> Result<Duration> {
        let graph = self.capture(false, calls)?;
        graph.upload().unwrap();
        self.wait();
        let started = Instant::now();
        graph.launch().unwrap();
        self.wait();
        Ok(started.elapsed())
    }
}
