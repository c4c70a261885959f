//! A tensor's memory, and passing it from and to CubeCL's handles.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use cubecl::{ir::ElemType, server::Handle, std::tensor::TensorHandle};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::memory_management::{ManagedMemoryId, WeakMemoryBinding};

use super::{Context, Tensor, layout::Layout};
use crate::error::expect_option;
use crate::kernels::io::VEC128_BYTES;
use crate::launch::{
    failure::expect_none_lost,
    order::{History, Turn},
};
use crate::sync::lock;
use crate::{Client, DType, Error, Result};

/// The part of an allocation that a tensor and all its views may reach.
pub(super) struct Buffer {
    pub handle: Handle,
    pub allocation: Arc<Allocation>,
}

/// What all the buffers of one allocation have in common.
pub(super) struct Allocation {
    size: u64,
    pub history: History,
}

impl Buffer {
    /// The buffer of a new allocation.
    pub fn new(handle: Handle) -> Arc<Self> {
        let allocation = Arc::new(Allocation { size: handle.size(), history: History::default() });
        Arc::new(Self { handle, allocation })
    }

    /// One with no memory, which no launch may bind.
    pub fn unbacked(client: &Client, bytes: usize) -> Arc<Self> {
        Self::new(Handle::new(
            client.service_id(),
            StreamId::current(),
            bytes.max(1).next_multiple_of(VEC128_BYTES) as u64,
        ))
    }

    pub fn id(&self) -> ManagedMemoryId {
        self.handle.memory.descriptor().id
    }

    /// Its first byte within the allocation.
    pub fn start(&self) -> u64 {
        self.handle.offset_start.unwrap_or(0)
    }

    /// The handle of other bytes of the allocation.
    pub fn handle_of(&self, start: u64, end: u64) -> Handle {
        let mut handle = self.handle.clone();
        (handle.offset_start, handle.offset_end) = (Some(start), Some(handle.size() - end));
        handle
    }
}

/// A tensor's buffer, which this does not keep alive.
pub(crate) struct WeakBuffer {
    context: Arc<Context>,
    buffer: Weak<Buffer>,
}

impl WeakBuffer {
    pub fn of(tensor: &Tensor) -> Self {
        Self { context: Arc::clone(&tensor.context), buffer: Arc::downgrade(&tensor.buffer) }
    }

    /// An empty view of the buffer, if some tensor still holds it.
    pub fn upgrade(self) -> Option<Tensor> {
        Some(Tensor::of(self.context, self.buffer.upgrade()?, DType::U8, Layout::contiguous(&[0])))
    }
}

/// The allocations that have passed through a handle, and so may come back as another tensor.
#[derive(Default)]
struct Shared {
    allocations: HashMap<ManagedMemoryId, (WeakMemoryBinding, Arc<Allocation>)>,
    /// How many were left by the last removal of dead ones.
    alive: usize,
}

static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(Mutex::default);

fn known(handle: &Handle) -> Option<Arc<Allocation>> {
    let shared = lock(&SHARED);
    shared.allocations.get(&handle.memory.descriptor().id).map(|(_, allocation)| Arc::clone(allocation))
}

/// Remembers a handle's allocation, and gives the one that all its tensors are to use.
fn share(handle: &Handle, allocation: Arc<Allocation>) -> Arc<Allocation> {
    let shared = &mut *lock(&SHARED);
    if shared.allocations.len() > 2 * shared.alive + 64 {
        shared.allocations.retain(|_, (memory, _)| memory.is_alive());
        shared.alive = shared.allocations.len();
    }
    let memory = handle.memory.clone().binding();
    Arc::clone(&shared.allocations.entry(memory.id()).or_insert_with(|| (memory.downgrade(), allocation)).1)
}

/// The bytes that a handle's allocation really has, if its runtime is linked and the allocation succeeded.
#[allow(unused, reason = "with no runtime there is nobody to ask")]
fn true_size(client: &Client, handle: &Handle) -> Option<u64> {
    type Server<R> = <R as cubecl_runtime::runtime::Runtime>::Server;
    // With a size of 0 it covers no failure, and still resolves to the whole allocation.
    let whole = || Handle::from_memory(handle.memory.clone(), handle.service, handle.stream, 0);
    #[cfg(feature = "wgpu")]
    if let Ok(found) = client.get_resource::<Server<cubecl::wgpu::WgpuRuntime>>(whole()) {
        return Some(found.resource().size);
    }
    #[cfg(feature = "cuda")]
    if let Ok(found) = client.get_resource::<Server<cubecl::cuda::CudaRuntime>>(whole()) {
        return Some(found.resource().size);
    }
    None
}

pub(crate) fn dtype_of(op: &'static str, elem: ElemType) -> Result<DType> {
    let dtype = DType::ALL.into_iter().find(|&dtype| ElemType::from(dtype) == elem);
    dtype.ok_or_else(|| Error::option(op, "dtype", elem, "one of the thirteen types"))
}

impl Tensor {
    /// All the bytes of a handle that stands for an application's memory.
    #[cfg(feature = "hosted")]
    pub(crate) fn standing_for(client: &Client, handle: Handle) -> Result<Self> {
        let context = Context::new(client, crate::Capabilities::of(client))?;
        Ok(Self::of(context, Buffer::new(handle), DType::U8, Layout::contiguous(&[0])))
    }

    /// A view of the same allocation, whose buffer has only the bytes that it spans from byte `start`.
    #[cfg(feature = "hosted")]
    pub(crate) fn part(&self, op: &'static str, start: u64, dtype: DType, layout: Layout) -> Result<Self> {
        let handle = self.buffer.handle_of(start, start + (layout.end() * dtype.size()) as u64);
        let buffer = Arc::new(Buffer { handle, allocation: Arc::clone(&self.buffer.allocation) });
        Self { buffer, dtype, ..self.clone() }.checked_view(op, layout)
    }

    /// A view of a CubeCL tensor, with no copy. `ElemType::Bool` stands for one byte an element.
    ///
    /// It counts as a write by this thread, in the order of the calls that use the buffer.
    pub fn from_handle(client: &Client, tensor: TensorHandle) -> Result<Self> {
        Self::import(client, tensor, |handle| true_size(client, handle))
    }

    /// As [`from_handle`](Self::from_handle). `measure` gives the size of an allocation that is new to the library.
    pub(crate) fn import(
        client: &Client,
        tensor: TensorHandle,
        measure: impl FnOnce(&Handle) -> Option<u64>,
    ) -> Result<Self> {
        let (op, handle) = ("from_handle", &tensor.handle);
        let dtype = dtype_of(op, tensor.dtype)?;
        if handle.service != client.service_id() {
            return Err(Error::ForeignTensor { op, name: "tensor" });
        }
        expect_option(op, "tiling", &tensor.metadata.tiling, !tensor.metadata.is_tiled(), "absent")?;
        let start = handle.offset_start.unwrap_or(0);
        for (bytes, alignment) in [(start, dtype.size() as u64), (handle.size(), VEC128_BYTES as u64)] {
            if !bytes.is_multiple_of(alignment) {
                return Err(Error::Misaligned { op, bytes, alignment });
            }
        }
        let layout = Layout { shape: tensor.shape()[..].into(), strides: tensor.strides()[..].into(), offset: 0 };
        if start.saturating_add(handle.offset_end.unwrap_or(0)) > handle.size() {
            return Err(Self::no_view(op, &layout, 0));
        }
        let allocation = known(handle).unwrap_or_else(|| {
            let size = measure(handle).unwrap_or(handle.size());
            share(handle, Arc::new(Allocation { size, history: History::default() }))
        });
        expect_option(op, "size", handle.size(), handle.size() == allocation.size, "that of the handle's allocation")?;
        let buffer = Arc::new(Buffer { handle: handle.clone(), allocation });
        let context = Context::new(client, crate::Capabilities::of(client))?;
        let x = Self::of(context, buffer, dtype, Layout::contiguous(&[0])).checked_view(op, layout)?;
        Turn::take(&x, [(&x, true)])?.queued();
        Ok(x)
    }

    /// This view as a CubeCL tensor, with no copy. The handle runs from the view's first element to its last, and must
    /// start at an offset that the device can bind.
    ///
    /// What this thread queues next is ordered after all earlier calls that use the buffer.
    pub fn to_handle(&self) -> Result<TensorHandle> {
        let bytes = self.byte_range();
        let alignment = self.client().properties().memory.alignment;
        if !bytes.start.is_multiple_of(alignment) {
            return Err(Error::Misaligned { op: "to_handle", bytes: bytes.start, alignment });
        }
        expect_none_lost(self.client())?;
        Turn::take(self, [(self, true)])?.queued();
        share(&self.buffer.handle, Arc::clone(&self.buffer.allocation));
        let handle = self.buffer.handle_of(bytes.start, bytes.end);
        Ok(TensorHandle::new(handle, self.shape(), self.strides(), ElemType::from(self.dtype)))
    }
}
