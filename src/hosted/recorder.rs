//! A CubeCL client with no device behind it, which only lists what it is asked to do.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{thread, time::Duration};

use cubecl::ir::{DeviceProperties, HardwareProperties, TargetProperties};
use cubecl::prelude::{CubeCount, CubeKernel};
use cubecl_common::bytes::Bytes;
use cubecl_common::device::{DeviceId, DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_common::{device_handle::DeviceHandle, profile::ProfileDuration};
use cubecl_environment::{backtrace::BackTrace, future::DynFut, stream::StreamId, time::Instant};
use cubecl_runtime::memory_management::{
    ManagedMemoryHandle, ManagedMemoryId, MemoryAllocationMode, StreamMemoryReport,
};
use cubecl_runtime::server::{
    BufferBinding, CopyDescriptor, DeviceCaptures, IoError, KernelArguments, ProfileError, ProfilingToken, Server,
    ServerCommunication, ServerError, ServerStorage, ServerUtilities,
};
use cubecl_runtime::storage::{ComputeStorage, ManagedResource, StorageHandle, StorageId};
use cubecl_runtime::{dry_run::LaunchMode, logging::ServerLogger};
use cubecl_server::allocator::ContiguousMemoryLayoutPolicy;
use foldhash::HashMap;

use super::cannot;
use crate::sync::lock;
use crate::{Client, Error, Result};

const NO_TRANSFERS: &str = "cannot upload, read or wait: pass such data as an operand, and read it with your own API";

/// What one recording asked for.
#[derive(Default)]
pub(super) struct Log {
    pub allocations: HashMap<ManagedMemoryId, u64>,
    pub launches: Vec<Launched>,
    transfers: bool,
}

pub(super) struct Launched {
    pub kernel: Box<dyn CubeKernel>,
    pub cubes: CubeCount,
    pub arguments: KernelArguments,
}

/// The recordings under way, each of which has a stream to itself.
#[derive(Clone, Default)]
struct Logs(Arc<Mutex<HashMap<StreamId, Log>>>);

impl Logs {
    fn lock(&self) -> MutexGuard<'_, HashMap<StreamId, Log>> {
        lock(&self.0)
    }
}

pub(super) struct Recorder {
    /// That of the runtime whose plans are to be followed.
    name: &'static str,
    pub properties: Arc<DeviceProperties>,
    connection: Mutex<Weak<Connection>>,
}

/// A client, which lingers for the next recordings. CubeCL's thread for it takes a tenth of a core even when idle.
pub(super) struct Connection {
    pub client: ManuallyDrop<Client>,
    utilities: Arc<ServerUtilities>,
    captures: DeviceCaptures,
    logs: Logs,
}

const LINGER: Duration = Duration::from_secs(1);

/// Limits that are all 0, for a backend to fill in those that plans and compilers read.
pub(super) const NO_HARDWARE: HardwareProperties = HardwareProperties {
    load_width: 128,
    vector_register_count: None,
    plane_size_min: 0,
    plane_size_max: 0,
    max_bindings: 0,
    max_shared_memory_size: 0,
    max_cube_count: (0, 0, 0),
    max_units_per_cube: 0,
    max_cube_dim: (0, 0, 0),
    num_streaming_multiprocessors: None,
    num_tensor_cores: None,
    min_tensor_cores_dim: None,
    num_cpu_cores: None,
    last_level_cache_size: None,
    max_vector_size: 4,
    cube_mma_reserved_shared_memory: 0,
};

impl Recorder {
    pub fn new(name: &'static str, properties: DeviceProperties) -> Self {
        Self { name, properties: Arc::new(properties), connection: Mutex::default() }
    }

    pub fn connect(&self) -> Result<Arc<Connection>> {
        /// No runtime has so many kinds of device.
        const KIND: u16 = 0xc0b5;
        static COUNT: AtomicU16 = AtomicU16::new(0);
        let mut latest = lock(&self.connection);
        if let Some(connection) = latest.upgrade() {
            return Ok(connection);
        }
        let device = DeviceId { type_id: KIND, index_id: COUNT.fetch_add(1, Ordering::Relaxed) };
        let (service, target) = (ServiceId::of::<Listener>(device), TargetProperties { mma: Default::default() });
        let (properties, logs) = (DeviceProperties::clone(&self.properties), Logs::default());
        let layouts = ContiguousMemoryLayoutPolicy::new(properties.memory.alignment as usize);
        let (utilities, captures) =
            ServerUtilities::init(service, self.name, properties, target, Arc::default(), layouts);
        // Capabilities are remembered by the address of the properties.
        let utilities = Arc::new(ServerUtilities { properties: Arc::clone(&self.properties), ..utilities });
        let client = Client::try_init(device, Listener { utilities: Arc::clone(&utilities), logs: logs.clone() });
        let client = ManuallyDrop::new(client.map_err(|error| cannot("start a recording")(format!("{error:?}")))?);
        let connection = Arc::new(Connection { client, utilities, captures, logs });
        *latest = Arc::downgrade(&connection);
        let kept = Arc::clone(&connection);
        let linger = move || {
            thread::sleep(LINGER);
            drop(kept);
        };
        thread::Builder::new().spawn(linger).map_err(cannot("start a thread")).map(|_| connection)
    }
}

impl Connection {
    /// Lists what `work` allocates and launches on a client, from whichever thread. To the library, that is a graph's capture.
    pub fn record(&self, work: impl FnOnce(&Client) -> Result<()>) -> Result<Log> {
        struct Open<'a>(&'a Logs, StreamId);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.lock().remove(&self.1);
            }
        }
        let (stream, mut capture) = (StreamId::allocate(), self.captures.stream());
        capture.prepare(stream)?;
        self.logs.lock().insert(stream, Log::default());
        let _open = Open(&self.logs, stream);
        let mut client = Client::clone(&self.client);
        // SAFETY: the stream has no memory that another could reuse.
        unsafe { client.set_stream(stream) };
        let outcome = stream.executes(|| work(&client));
        self.client.flush()?;
        match self.logs.lock().remove(&stream) {
            Some(log) if !log.transfers => outcome.map(|()| log),
            _ => Err(Error::Hosted { reason: NO_TRANSFERS }),
        }
    }
}

/// Ends CubeCL's thread, unless some tensor has outlived its recording, for which CubeCL would wait.
impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field afterwards.
        unsafe { ManuallyDrop::drop(&mut self.client) };
        // The server and CubeCL's registry hold two.
        if Arc::strong_count(&self.utilities) <= 3 {
            DeviceHandle::<Listener>::shutdown(self.utilities.service.device);
        }
    }
}

/// The client's server.
struct Listener {
    utilities: Arc<ServerUtilities>,
    logs: Logs,
}

impl Listener {
    fn note(&self, stream: StreamId, change: impl FnOnce(&mut Log)) {
        self.logs.lock().get_mut(&stream).map(change);
    }

    fn refuse<T>(&self, stream: StreamId) -> Result<T, ServerError> {
        self.note(stream, |log| log.transfers = true);
        Err(ServerError::Generic { reason: format!("a hosted call {NO_TRANSFERS}"), backtrace: BackTrace::capture() })
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
    }
}

impl Server for Listener {
    fn initialize_memory(
        &mut self,
        memory: ManagedMemoryHandle,
        size: u64,
        stream: StreamId,
    ) -> Result<(), ServerError> {
        self.note(stream, |log| log.allocations.extend([(memory.descriptor().id, size)]));
        Ok(())
    }

    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        cubes: CubeCount,
        arguments: KernelArguments,
        stream: StreamId,
        _: LaunchMode,
    ) {
        self.note(stream, |log| log.launches.push(Launched { kernel, cubes, arguments }));
    }

    fn read(&mut self, _: Vec<CopyDescriptor>, stream: StreamId) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        Box::pin(std::future::ready(self.refuse(stream)))
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, stream: StreamId) {
        self.note(stream, |log| log.transfers = true);
    }

    fn sync(&mut self, _: Vec<BufferBinding>, stream: StreamId) -> DynFut<Result<(), ServerError>> {
        Box::pin(std::future::ready(self.refuse(stream)))
    }

    fn check(&mut self, _: Vec<BufferBinding>, stream: StreamId) -> Result<(), ServerError> {
        self.refuse(stream)
    }

    /// CubeCL's log may time each launch, and panics if it cannot.
    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        Ok(ProfilingToken { id: 0 })
    }

    fn end_profile(&mut self, _: StreamId, _: ProfilingToken) -> Result<ProfileDuration, ProfileError> {
        let now = Instant::now();
        Ok(ProfileDuration::new_system_time(now, now))
    }

    fn logger(&self) -> Arc<ServerLogger> {
        Arc::clone(&self.utilities.logger)
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        Arc::clone(&self.utilities)
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn memory_report(&mut self, _: StreamId) -> Option<StreamMemoryReport> {
        None
    }

    fn memory_cleanup(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
}

impl ServerCommunication for Listener {}

impl DeviceService for Listener {
    fn init(_: DeviceId) -> Self {
        unreachable!("a recorder gives CubeCL its server")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Server::utilities(self)
    }
}

impl ServerStorage for Listener {
    type Storage = NoStorage;

    fn get_resource(&mut self, _: BufferBinding, stream: StreamId) -> Result<ManagedResource<()>, ServerError> {
        self.refuse(stream)
    }
}

/// A server must name a storage, and this one has none.
enum NoStorage {}

impl ComputeStorage for NoStorage {
    type Resource = ();

    fn alignment(&self) -> usize {
        match *self {}
    }

    fn get(&mut self, _: &StorageHandle) -> Result<(), IoError> {
        match *self {}
    }

    fn alloc(&mut self, _: u64) -> Result<StorageHandle, IoError> {
        match *self {}
    }

    fn dealloc(&mut self, _: StorageId) {}

    fn flush(&mut self) {}

    fn bytes_allocated(&self) -> u64 {
        match *self {}
    }
}
