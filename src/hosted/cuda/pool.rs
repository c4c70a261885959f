//! Scratch memory in the order of a stream.

use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUmemPool_attribute::*, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE};
use cudarc::driver::{DriverError, result};

use super::device::Device;
use crate::Result;
use crate::{hosted::cannot, sync::lock};

/// Allocating and freeing cost the host as much as a launch. So each thread keeps a block of this size for each stream.
const SMALL: u64 = 1 << 20;
/// The most such blocks. Later streams allocate for each call.
const MAX_KEPT: u64 = 64;

pub(super) struct Pool {
    handle: sys::CUmemoryPool,
    /// Each block's thread, its stream's id, which CUDA never uses again, and its address.
    kept: Mutex<Vec<(ThreadId, u64, u64)>>,
    max_kept: usize,
}

/// Scratch memory for the launches that are queued while it lives.
pub(super) struct Loan {
    pub address: u64,
    /// The stream on which it is then freed.
    freed_on: Option<sys::CUstream>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: it was allocated on that stream, and is freed once.
        _ = self.freed_on.map(|stream| unsafe { result::free_async(self.address, stream) });
    }
}

impl Pool {
    /// One that holds at most `limit` bytes while no call runs.
    pub fn new(device: &Device, mut limit: u64) -> Result<Self> {
        let (_current, failed) = (device.enter()?, cannot("make a pool of scratch memory"));
        let on_device = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32;
        // SAFETY: zeros are valid properties, and a location is a kind and an ordinal, however cudarc names them.
        unsafe {
            let properties = sys::CUmemPoolProps {
                allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                location: mem::transmute::<[i32; 2], sys::CUmemLocation>([on_device, device.handle]),
                ..mem::zeroed()
            };
            let handle = result::mem_pool::create(&properties).map_err(&failed)?;
            let pool = Self { handle, kept: Mutex::default(), max_kept: (limit / SMALL).min(MAX_KEPT) as usize };
            let threshold = ptr::from_mut(&mut limit).cast();
            result::mem_pool::set_attribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold).map_err(failed)?;
            Ok(pool)
        }
    }

    pub fn reserved_bytes(&self) -> u64 {
        let mut bytes = 0u64;
        // SAFETY: the attribute is a `u64`.
        _ = unsafe {
            result::mem_pool::get_attribute(
                self.handle,
                CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                ptr::from_mut(&mut bytes).cast(),
            )
        };
        bytes
    }

    /// Under a capture the memory is the graph's own, since that may be launched on any stream.
    ///
    /// # Safety
    ///
    /// `stream` must be live for as long as the loan is, and the device's context current.
    pub unsafe fn lend(&self, bytes: u64, stream: sys::CUstream) -> Result<Loan> {
        // SAFETY: the stream is live.
        let lend = || unsafe {
            let allocate = |bytes: u64| result::mem_pool::alloc_async(self.handle, bytes as usize, stream);
            if bytes <= SMALL && result::stream::is_capturing(stream)? == CU_STREAM_CAPTURE_STATUS_NONE {
                let (thread, mut id) = (thread::current().id(), 0);
                sys::cuStreamGetId(stream, &mut id).result()?;
                let mut kept = lock(&self.kept);
                let place = kept.iter().position(|block| (block.0, block.1) == (thread, id)).unwrap_or(kept.len());
                if place == kept.len() && place < self.max_kept {
                    kept.push((thread, id, allocate(SMALL)?));
                }
                if let Some(&(.., address)) = kept.get(place) {
                    return Ok(Loan { address, freed_on: None });
                }
            }
            Ok::<_, DriverError>(Loan { address: allocate(bytes)?, freed_on: Some(stream) })
        };
        lend().map_err(cannot("allocate scratch memory"))
    }

    /// Call it when the device is idle, and its context current.
    pub fn free_kept(&mut self) {
        // SAFETY: each is freed once.
        lock(&self.kept).drain(..).for_each(|(.., address)| _ = unsafe { result::free_sync(address) });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        _ = unsafe { result::mem_pool::destroy(self.handle) };
    }
}
