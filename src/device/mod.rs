//! Choosing a device at run time, and what it can do.

mod capabilities;
mod probe;
mod tuning;

use std::panic::{AssertUnwindSafe, catch_unwind};

use cubecl::{Device, device::WgpuBackend};

pub(crate) use self::capabilities::NARROW_ADDRESSES;
pub use self::{capabilities::Capabilities, tuning::Tuning};
use crate::{Activation, BinaryOp, Client, Error, Result, Tensor, binary};

/// A device of this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The name that [`connect`] takes, such as `cuda:0` or `vulkan:1`.
    pub name: String,
    /// Whether it is a driver that runs on the CPU.
    pub software: bool,
}

/// wgpu's graphics APIs, best first.
const APIS: [(&str, WgpuBackend); 4] = [
    ("vulkan", WgpuBackend::Vulkan),
    ("metal", WgpuBackend::Metal),
    ("dx12", WgpuBackend::Dx12),
    ("gl", WgpuBackend::Gl),
];

const INSTALL_DRIVER: &str = "install your GPU's driver, or Mesa's software one (mesa-vulkan-drivers on Debian)";
const INSTALL_CUDA_DRIVER: &str = "install NVIDIA's driver";
const INSTALL_CUDA_TOOLKIT: &str = "install the CUDA toolkit, or point CUDA_PATH at it";

type Candidate = (DeviceInfo, Device);

/// Connects to a device: `auto`, `cuda`, `wgpu`, `vulkan`, `metal`, `dx12` or `gl`, with an optional `:N`.
///
/// `auto` takes CUDA if it is linked and runs a trial kernel, else wgpu's best adapter, a software one last.
/// A named device that is missing is an error.
///
/// ```
/// let client = cubeops::connect("auto")?;
/// println!("{}", client.properties().identity.name);
/// assert!(cubeops::connect("abacus").is_err());
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn connect(name: &str) -> Result<Client> {
    find(name).map(|(_, client)| client)
}

/// As [`connect`], and says which device it chose.
pub fn find(name: &str) -> Result<(DeviceInfo, Client)> {
    let unknown = || Error::DeviceName { name: name.into() };
    let (kind, index) = match name.split_once(':') {
        Some((kind, index)) => (kind, Some(index.parse::<usize>().map_err(|_| unknown())?)),
        None => (name, None),
    };
    let api = APIS.iter().position(|(api, _)| *api == kind);
    let (feature, linked, advice) = match kind {
        "auto" => ("wgpu", cfg!(any(feature = "wgpu", feature = "cuda")), INSTALL_DRIVER),
        "cuda" => ("cuda", cfg!(feature = "cuda"), INSTALL_CUDA_DRIVER),
        _ if kind == "wgpu" || api.is_some() => ("wgpu", cfg!(feature = "wgpu"), INSTALL_DRIVER),
        _ => return Err(unknown()),
    };
    if !linked {
        return Err(Error::NotLinked { name: name.into(), feature });
    }
    let mut candidates: Box<dyn Iterator<Item = Candidate>> = match (kind, api) {
        ("auto", _) => Box::new(cuda_devices().chain(wgpu_devices())),
        ("cuda", _) => Box::new(cuda_devices()),
        (_, Some(api)) => Box::new(adapters(api).iter().cloned()),
        _ => Box::new(wgpu_devices()),
    };
    let missing = |found: usize| Error::NoDevice { name: name.into(), found, advice };
    if kind == "auto" && index.is_none() {
        let mut failure = missing(0);
        let proven = candidates.find_map(|candidate| prove(candidate).map_err(|error| failure = error).ok());
        return proven.ok_or(failure);
    }
    let mut found = 0;
    let chosen = candidates.inspect(|_| found += 1).nth(index.unwrap_or(0));
    prove(chosen.ok_or(missing(found))?)
}

/// Every device of this machine that the build can use, best first.
pub fn devices() -> Vec<DeviceInfo> {
    cuda_devices().chain(wgpu_devices()).map(|(info, _)| info).collect()
}

/// Whether a client's driver runs its kernels on the CPU, and so has no card.
pub(crate) fn is_software(client: &Client) -> bool {
    client.name().starts_with("wgpu") && client.properties().identity.physical.is_none()
}

fn cuda_devices() -> impl Iterator<Item = Candidate> {
    (0..).map_while(|index| {
        Some((DeviceInfo { name: format!("cuda:{index}"), software: false }, Device::cuda(index).ok()?))
    })
}

/// Hardware first. An API is probed only when the iterator reaches it.
fn wgpu_devices() -> impl Iterator<Item = Candidate> {
    let of_kind =
        |software: bool| (0..APIS.len()).flat_map(adapters).filter(move |(info, _)| info.software == software);
    of_kind(false).chain(of_kind(true)).cloned()
}

#[cfg(feature = "wgpu")]
fn adapters(api: usize) -> &'static [Candidate] {
    use std::sync::OnceLock;

    use cubecl::device::{WgpuDevice, WgpuDeviceKind as Kind};
    use wgpu::{Backends, DeviceType};

    static FOUND: [OnceLock<Vec<Candidate>>; 4] = [const { OnceLock::new() }; 4];
    FOUND[api].get_or_init(|| {
        let (name, backend) = APIS[api];
        let backends = [Backends::VULKAN, Backends::METAL, Backends::DX12, Backends::GL][api];
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends,
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapters = cubecl::future::block_on(instance.enumerate_adapters(backends));
        let count = |kind: DeviceType| adapters.iter().filter(|adapter| adapter.get_info().device_type == kind).count();
        let kinds = (0..count(DeviceType::DiscreteGpu))
            .map(Kind::DiscreteGpu)
            .chain((0..count(DeviceType::IntegratedGpu)).map(Kind::IntegratedGpu))
            .chain((0..count(DeviceType::VirtualGpu)).map(Kind::VirtualGpu))
            .chain((0..count(DeviceType::Other)).map(Kind::Other))
            .chain((count(DeviceType::Cpu) > 0).then_some(Kind::Cpu));
        let describe = |(index, kind): (usize, Kind)| {
            let info = DeviceInfo { name: format!("{name}:{index}"), software: kind == Kind::Cpu };
            (info, Device::Wgpu(WgpuDevice::new(kind).on(backend)))
        };
        kinds.enumerate().map(describe).collect()
    })
}

#[cfg(not(feature = "wgpu"))]
fn adapters(_api: usize) -> &'static [Candidate] {
    &[]
}

/// Opens a wgpu adapter, once. `Device::client` would do it too, but panics if it fails.
#[cfg(feature = "wgpu")]
fn start(device: &Device) -> Result<(), String> {
    use std::sync::{Mutex, PoisonError};

    use cubecl::wgpu::{AutoGraphicsApi, RuntimeOptions, WgpuInitError, try_init_setup};

    static STARTED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let (Device::Wgpu(adapter), false) = (device, started.contains(device)) {
        match RuntimeOptions::try_default().and_then(|options| try_init_setup::<AutoGraphicsApi>(adapter, options)) {
            // The program may have opened it already.
            Ok(_) | Err(WgpuInitError::Registration { .. }) => started.push(device.clone()),
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(())
}

#[cfg(not(feature = "wgpu"))]
fn start(_device: &Device) -> Result<(), String> {
    Ok(())
}

/// Runs a kernel. In `f64` it calls `exp`, which on CUDA needs the toolkit.
/// CubeCL only logs some failures, and panics on others.
fn prove((info, device): Candidate) -> Result<(DeviceInfo, Client)> {
    let failed = |cause: String| {
        let advice = if matches!(device, Device::Cuda(_)) { INSTALL_CUDA_TOOLKIT } else { INSTALL_DRIVER };
        Error::Trial { name: info.name.clone(), advice, cause }
    };
    start(&device).map_err(failed)?;
    let trial = || -> Result<(Client, f32)> {
        let client = device.client();
        let x = Tensor::from_slice(&client, &[0.25f32], [1])?;
        let trial = |x: &Tensor| binary(BinaryOp::Add.then(Activation::Sigmoid), x, 0.75);
        if x.capabilities().float64_functions {
            let y = trial(&Tensor::from_slice(&client, &[0.25f64], [1])?)?.to_vec::<f64>()?;
            return Ok((client, y[0] as f32));
        }
        let y = trial(&x)?.to_vec::<f32>()?;
        Ok((client, y[0]))
    };
    let cause = match catch_unwind(AssertUnwindSafe(trial)) {
        Ok(Ok((client, y))) if (y - 1.0 / (1.0 + (-1f32).exp())).abs() < 1e-4 => return Ok((info, client)),
        Ok(Err(error @ Error::BelowMinimum { .. })) => return Err(error),
        Ok(Ok(_)) => "a trial kernel gave a wrong result".into(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its runtime failed to start".into(),
    };
    Err(failed(cause))
}
