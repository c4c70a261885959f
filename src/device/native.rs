//! The devices of a machine, outside a browser.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cubecl::{Device, device::WgpuBackend, future::block_on};

use super::{DeviceInfo, trial};
use crate::{Client, Error, Result};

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
        let adapters = block_on(instance.enumerate_adapters(backends));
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

/// Opens a wgpu adapter once, and gives the device that it opened as. `Device::client` would panic if that fails.
#[cfg(feature = "wgpu")]
fn start(device: &Device) -> Result<Device, String> {
    use std::sync::Mutex;

    use cubecl::wgpu::{AutoGraphicsApi, RuntimeOptions, WgpuDevice, WgpuInitError, try_init_setup};

    static STARTED: Mutex<Vec<(Device, Device)>> = Mutex::new(Vec::new());
    let Device::Wgpu(adapter) = device else { return Ok(device.clone()) };
    let mut started = crate::sync::lock(&STARTED);
    if let Some((_, opened)) = started.iter().find(|(asked, _)| asked == device) {
        return Ok(opened.clone());
    }
    let open = |adapter: WgpuDevice| {
        match RuntimeOptions::try_default().and_then(|options| try_init_setup::<AutoGraphicsApi>(&adapter, options)) {
            // The program may have opened it already.
            Ok(_) | Err(WgpuInitError::Registration { .. }) => Ok(Device::Wgpu(adapter)),
            Err(error) => Err(error.to_string()),
        }
    };
    let opened = match open(adapter.clone()) {
        // Once any crate turns on CubeCL's Metal compiler, a device that is pinned to Metal needs MSL 3.2. One that is not
        // pinned may still take WGSL.
        Err(_) if adapter.backend == WgpuBackend::Metal => open(adapter.clone().on(WgpuBackend::Auto)),
        opened => opened,
    }?;
    started.push((device.clone(), opened.clone()));
    Ok(opened)
}

#[cfg(not(feature = "wgpu"))]
fn start(device: &Device) -> Result<Device, String> {
    Ok(device.clone())
}

/// Runs a trial kernel. CubeCL only logs some failures, and panics on others.
fn prove((info, device): Candidate) -> Result<(DeviceInfo, Client)> {
    let failed = |cause: String| {
        let advice = if matches!(device, Device::Cuda(_)) { INSTALL_CUDA_TOOLKIT } else { INSTALL_DRIVER };
        Error::Trial { name: info.name.clone(), advice, cause }
    };
    let opened = start(&device).map_err(failed)?;
    let attempt = || {
        let client = opened.client();
        block_on(trial(&client)).map(|fault| (client, fault))
    };
    let cause = match catch_unwind(AssertUnwindSafe(attempt)) {
        Ok(Ok((client, None))) => return Ok((info, client)),
        Ok(Err(error @ Error::BelowMinimum { .. })) => return Err(error),
        Ok(Ok((_, Some(fault)))) => fault.into(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its runtime failed to start".into(),
    };
    Err(failed(cause))
}
