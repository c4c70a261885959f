//! The devices that tests run on.

use std::{env, sync::LazyLock};

use crate::{Client, DeviceInfo};

/// The device that `CUBEOPS_DEVICE` names.
pub fn device() -> &'static (DeviceInfo, Client) {
    static DEVICE: LazyLock<(DeviceInfo, Client)> = LazyLock::new(|| {
        let name = env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".into());
        crate::find(&name).unwrap_or_else(|error| panic!("the tests need a device: {error}"))
    });
    &DEVICE
}

/// What [`device`] can do although CubeCL does not say so. The planes of lavapipe and of SwiftShader work, and on
/// one thread lavapipe runs cubes in turn.
pub fn hidden_capabilities() -> crate::Capabilities {
    let (info, client) = device();
    let (own, properties) = (crate::Capabilities::of(client), client.properties());
    if !info.name.starts_with("vulkan") || !info.software {
        return own;
    }
    let is_lavapipe = properties.identity.name.contains("llvmpipe");
    let look_back = is_lavapipe && env::var("LP_NUM_THREADS").is_ok_and(|threads| threads == "1");
    crate::Capabilities {
        plane: Some(properties.hardware.plane_size_min),
        rounds_halves: is_lavapipe,
        keeps_infinities: true,
        look_back,
        ..own
    }
}

/// A client of its own on wgpu's default adapter, with these limits and WGSL.
#[cfg(feature = "wgpu")]
pub fn another_client(required_limits: wgpu::Limits) -> Client {
    use cubecl::future::block_on;
    use cubecl::wgpu::{RuntimeOptions, WgpuSetup, try_init_device};

    let instance = wgpu::Instance::default();
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let descriptor = wgpu::DeviceDescriptor {
        required_limits,
        required_features: adapter.features() & !wgpu::Features::all_experimental_mask(),
        ..Default::default()
    };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
    let setup = WgpuSetup { backend: adapter.get_info().backend, instance, adapter, device, queue };
    cubecl::Device::Wgpu(try_init_device(setup, RuntimeOptions::default()).unwrap()).client()
}
