//! [`Host`]: the calls and kernels that one device has seen.

use std::any::type_name;
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, thread};

use cubecl::prelude::{CubeKernel, KernelDefinition, KernelId};
use cubecl_runtime::kernel::define_kernel;
use foldhash::{HashMap, fast::RandomState};
use lru::LruCache;
use serde::Serialize;

use super::placement::Placement;
use super::program::{Program, Work};
use super::{Call, Memory, OP, View, cannot, recorder::Recorder};
use crate::{Capabilities, Error, Result, Tensor, sync::lock};

/// The API that an application reaches its device by: `Wgpu` or `Cuda`.
pub trait Backend: Sync + Sized {
    /// What holds an operand there.
    type Memory<'a>: Memory;
    #[doc(hidden)]
    type Kernel: Clone + Send + Sync;
    /// What a recorded call keeps on the device.
    #[doc(hidden)]
    type Kept: Send + Sync;

    #[doc(hidden)]
    fn compile(&self, definition: KernelDefinition) -> Result<Self::Kernel>;
}

/// What a [`Host`] may keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Recorded calls, of which the one that was used longest ago makes room. The default is 4,096.
    pub calls: usize,
    /// Bytes of scratch memory between calls. A call that needs more allocates it, and frees it. The default is 1 GiB.
    pub scratch_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { calls: 4096, scratch_bytes: 1 << 30 }
    }
}

/// A program, ready to be replayed.
pub(super) struct Compiled<B: Backend> {
    pub program: Program,
    /// One for each launch.
    pub kernels: Vec<B::Kernel>,
    #[cfg_attr(not(feature = "wgpu"), expect(dead_code, reason = "CUDA keeps nothing"))]
    pub kept: OnceLock<B::Kept>,
}

/// A call's function, how its operands lie, and its options.
type Key = Box<[u8]>;
/// A kernel, once the first thread that needs it has compiled it.
type Entry<K> = Arc<Mutex<Option<K>>>;

/// Runs operations on an application's device, and remembers them. Make one for each device, and share it among threads.
pub struct Host<B: Backend> {
    calls: Mutex<LruCache<Key, Arc<Compiled<B>>, RandomState>>,
    kernels: Mutex<HashMap<KernelId, Entry<B::Kernel>>>,
    capabilities: Capabilities,
    recorder: Recorder,
    pub(super) backend: B,
}

impl<B: Backend> Host<B> {
    /// `probe` says whether the device really has planes of a size.
    pub(super) fn new(
        backend: B,
        recorder: Recorder,
        limits: Limits,
        probe: impl FnOnce(&Self, u32) -> Result<bool>,
    ) -> Result<Self> {
        let calls = NonZeroUsize::new(limits.calls).ok_or(Error::option("host", "calls", 0, "at least 1"))?;
        let mut cache = LruCache::unbounded_with_hasher(RandomState::default());
        cache.resize(calls);
        let connection = recorder.connect()?;
        let capabilities = Capabilities::claimed(&connection.client);
        capabilities.expect_minimum()?;
        let host = Self { calls: Mutex::new(cache), kernels: Mutex::default(), capabilities, recorder, backend };
        // A probe that fails proves that planes are of no use.
        let capabilities = Capabilities::proved(&connection.client, |size, _| probe(&host, size).or(Ok(false)));
        Ok(Self { capabilities, ..host })
    }

    /// What plans assume of the device.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The device binds only addresses that are multiples of this.
    pub(super) fn alignment(&self) -> u64 {
        self.recorder.properties.memory.alignment
    }

    /// The launches that `work` makes for these `operands` and `options`, compiled and ready to be queued.
    ///
    /// `work` gets a [`Tensor`] for each operand, and writes its results to some of them, with `_into` forms. What it
    /// allocates is scratch memory. It must not upload, read or sync.
    ///
    /// It runs only if the host has not seen it with the same options, and operands that lie alike. So it can capture
    /// nothing, and must not read a `static` that changes: pass such values in `options`, or as [numbers](super::number).
    pub fn call<'a, const N: usize, O: Serialize + ?Sized>(
        &'a self,
        operands: [&View<B::Memory<'a>>; N],
        options: &O,
        work: fn(&[Tensor; N], &O) -> Result<()>,
    ) -> Result<Call<'a, B>> {
        let each = |tensors: &[Tensor]| work(tensors.try_into().expect("each operand has a tensor"), options);
        self.look_up(&operands, options, work as usize, &each)
    }

    /// As [`call`](Self::call), for a number of operands that is known only at run time.
    pub fn call_slice<'a, O: Serialize + ?Sized>(
        &'a self,
        operands: &[&View<B::Memory<'a>>],
        options: &O,
        work: fn(&[Tensor], &O) -> Result<()>,
    ) -> Result<Call<'a, B>> {
        self.look_up(operands, options, work as usize, &|tensors| work(tensors, options))
    }

    fn look_up<'a, O: Serialize + ?Sized>(
        &'a self,
        views: &[&View<B::Memory<'a>>],
        options: &O,
        function: usize,
        work: Work,
    ) -> Result<Call<'a, B>> {
        thread_local!(static KEY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (placement, mut key) = (Placement::new(views, self.alignment(), self.capabilities.aliasing)?, KEY.take());
        key.clear();
        key.extend_from_slice(bytemuck::bytes_of(&[function, type_name::<O>().as_ptr().addr()]));
        placement.describe(views, &mut key);
        ciborium::into_writer(&options, &mut key)
            .map_err(|error| Error::option(OP, "options", error, "serializable"))?;
        // CBOR names the fields that are there, but writes `Some(None)` as `None`. Postcard does the reverse, and stops at
        // what it cannot write.
        _ = postcard::to_io(options, &mut key);

        let known = lock(&self.calls).get(&key[..]).cloned();
        let compiled = match known {
            Some(compiled) => compiled,
            None => {
                let (program, kernels) = Program::record(&*self.recorder.connect()?, views, &placement, work)?;
                let compiled = Arc::new(Compiled { program, kernels: self.compile(&kernels)?, kept: OnceLock::new() });
                lock(&self.calls).put(key[..].into(), Arc::clone(&compiled));
                compiled
            }
        };
        KEY.set(key);
        Ok(Call::new(self, compiled, placement.regions))
    }

    /// Each kernel that is new is compiled on a thread of its own.
    fn compile(&self, kernels: &[Box<dyn CubeKernel>]) -> Result<Vec<B::Kernel>> {
        let entry = |kernel: &dyn CubeKernel| Arc::clone(lock(&self.kernels).entry(kernel.id()).or_default());
        let entries = Vec::from_iter(kernels.iter().map(|kernel| entry(&**kernel)));
        let compiled = |which: usize| {
            let mut entry = lock(&entries[which]);
            if entry.is_none() {
                let definition = define_kernel(&*kernels[which]).map_err(cannot("define a kernel"))?;
                *entry = Some(self.backend.compile(definition)?);
            }
            Ok(entry.clone().expect("it has been compiled"))
        };
        let is_new = |&which: &usize| {
            !entries[which].try_lock().is_ok_and(|entry| entry.is_some())
                && !entries[..which].iter().any(|earlier| Arc::ptr_eq(earlier, &entries[which]))
        };
        thread::scope(|scope| {
            // A compiler recurses over a kernel's instructions.
            let spawn =
                |which| thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, move || compiled(which));
            let threads = Vec::from_iter((0..kernels.len()).filter(is_new).map(spawn));
            let outcomes = Vec::from_iter(threads.into_iter().map(|thread| {
                let joined = thread.map_err(cannot("start a thread"))?.join();
                joined.unwrap_or_else(|_| Err(cannot("compile a kernel")("the compiler panicked")))
            }));
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
        })?;
        (0..kernels.len()).map(compiled).collect()
    }
}

impl<B: Backend> fmt::Debug for Host<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, calls) = (&self.recorder.properties.identity.name, lock(&self.calls).len());
        f.debug_struct("Host").field("device", device).field("calls", &calls).finish_non_exhaustive()
    }
}
