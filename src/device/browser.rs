//! The browser's GPU.

use std::cell::RefCell;

use super::{DeviceInfo, is_software, trial};
use crate::{Client, Error, Result};

const NAME: &str = "webgpu";
const ENABLE: &str = "use a browser with WebGPU turned on, and a page from https: or localhost";

thread_local! {
    static OPENED: RefCell<Option<Client>> = const { RefCell::new(None) };
}

/// The client of the last call, unless that has failed since.
pub(super) async fn find(name: &str) -> Result<(DeviceInfo, Client)> {
    if !["auto", "wgpu", NAME].contains(&name) {
        return Err(Error::option("connect", "name", name, "auto, wgpu or webgpu in a browser"));
    }
    let client = match OPENED.with_borrow(Clone::clone) {
        Some(client) if matches!(trial(&client).await, Ok(None)) => client,
        _ => {
            let client = open().await?;
            match trial(&client).await {
                Ok(None) => client,
                Ok(Some(cause)) => return Err(failed(cause)),
                Err(error @ Error::BelowMinimum { .. }) => return Err(error),
                Err(error) => return Err(failed(error)),
            }
        }
    };
    OPENED.set(Some(client.clone()));
    Ok((DeviceInfo { name: NAME.into(), software: is_software(&client) }, client))
}

fn failed(cause: impl ToString) -> Error {
    Error::Trial { name: NAME.into(), advice: ENABLE, cause: cause.to_string() }
}

#[cfg(feature = "wgpu")]
async fn open() -> Result<Client> {
    use cubecl::wgpu::{RuntimeOptions, WgpuSetup, try_init_device};

    let missing = || Error::NoDevice { name: NAME.into(), found: 0, advice: ENABLE };
    if !wgpu::util::is_browser_webgpu_supported().await {
        return Err(missing());
    }
    let backends = wgpu::Backends::BROWSER_WEBGPU;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let options =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    let adapter = instance.request_adapter(&options).await.map_err(|_| missing())?;
    let wanted = wgpu::DeviceDescriptor {
        required_features: adapter.features(),
        required_limits: adapter.limits(),
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&wanted).await.map_err(failed)?;
    let setup = WgpuSetup { backend: wgpu::Backend::BrowserWebGpu, instance, adapter, device: device.clone(), queue };
    let client = cubecl::Device::Wgpu(try_init_device(setup, RuntimeOptions::default()).map_err(failed)?).client();
    // A browser reports a refusal only later, and drops the launches that were submitted with the refused one.
    let service = client.service_id();
    device.on_uncaptured_error(std::sync::Arc::new(move |error| {
        crate::launch::failure::lose(service, format!("the browser refused a launch ({error})"));
    }));
    Ok(client)
}

#[cfg(not(feature = "wgpu"))]
async fn open() -> Result<Client> {
    Err(Error::NotLinked { name: NAME.into(), feature: "wgpu" })
}
