//! The browser's GPU, and hearing of what it refuses.
//!
//! A browser reports a refused shader or binding only later, and drops the launches that were submitted with it. So error
//! scopes stay open on the device, and each read waits for those that it closes.

use std::cell::RefCell;

use futures_util::future::{BoxFuture, FutureExt, Shared};

use super::{DeviceInfo, is_software, trial};
use crate::{Client, Error, Result};

const NAME: &str = "webgpu";
#[cfg(feature = "wgpu")]
const ENABLE: &str = "use a browser with WebGPU turned on, and a page from https: or localhost";

/// Ends once the browser has judged some work, and its refusals are recorded.
pub(crate) type Verdict = Shared<BoxFuture<'static, ()>>;

struct Opened {
    client: Client,
    /// Closes the scopes, and opens the next. The device is destroyed with it.
    judge: Box<dyn FnMut() -> Verdict>,
}

thread_local! {
    static OPENED: RefCell<Option<Opened>> = const { RefCell::new(None) };
}

/// The verdict on all that a client has submitted, if it was opened here.
pub(crate) fn verdict(client: &Client) -> Option<Verdict> {
    OPENED.with_borrow_mut(|opened| {
        opened
            .as_mut()
            .filter(|opened| opened.client.service_id() == client.service_id())
            .map(|opened| (opened.judge)())
    })
}

/// The client of the last call, unless that has failed since.
pub(super) async fn find(name: &str) -> Result<(DeviceInfo, Client)> {
    if !["auto", "wgpu", NAME].contains(&name) {
        return Err(Error::option("connect", "name", name, "auto, wgpu or webgpu in a browser"));
    }
    let current = || OPENED.with_borrow(|opened| opened.as_ref().map(|opened| opened.client.clone()));
    let found = |client: Client| Ok((DeviceInfo { name: NAME.into(), software: is_software(&client) }, client));
    let last = current();
    if let Some(client) = last.clone()
        && matches!(trial(&client).await, Ok(None))
    {
        return found(client);
    }
    let opened = open().await?;
    // Another call may have opened one meanwhile.
    if current().map(|client| client.service_id()) == last.map(|client| client.service_id()) {
        OPENED.set(Some(opened));
    }
    let client = current().expect("one was opened");
    match trial(&client).await {
        Ok(None) => found(client),
        Ok(Some(cause)) => Err(failed(cause)),
        Err(error @ Error::BelowMinimum { .. }) => Err(error),
        Err(error) => Err(failed(error)),
    }
}

fn failed(cause: impl ToString) -> Error {
    Error::Trial { name: NAME.into(), advice: "reload the page, or try another browser", cause: cause.to_string() }
}

#[cfg(feature = "wgpu")]
async fn open() -> Result<Opened> {
    use cubecl::wgpu::{RuntimeOptions, WgpuSetup, try_init_device};
    use wgpu::{DeviceDescriptor, InstanceDescriptor, PowerPreference, RequestAdapterOptions};

    let missing = || Error::NoDevice { name: NAME.into(), found: 0, advice: ENABLE };
    if !wgpu::util::is_browser_webgpu_supported().await {
        return Err(missing());
    }
    let backends = wgpu::Backends::BROWSER_WEBGPU;
    let instance =
        wgpu::Instance::new(InstanceDescriptor { backends, ..InstanceDescriptor::new_without_display_handle() });
    let options = RequestAdapterOptions { power_preference: PowerPreference::HighPerformance, ..Default::default() };
    let adapter = instance.request_adapter(&options).await.map_err(|_| missing())?;
    if !adapter.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
        return Err(failed("it lacks the feature `timestamp-query`, which CubeCL needs in a browser"));
    }
    let wanted = DeviceDescriptor {
        required_features: adapter.features(),
        required_limits: adapter.limits(),
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&wanted).await.map_err(failed)?;
    let setup = WgpuSetup { backend: wgpu::Backend::BrowserWebGpu, instance, adapter, device: device.clone(), queue };
    let client = cubecl::Device::Wgpu(try_init_device(setup, RuntimeOptions::default()).map_err(failed)?).client();
    Ok(Opened { judge: Box::new(judge(device, &client)), client })
}

#[cfg(feature = "wgpu")]
fn judge(device: wgpu::Device, client: &Client) -> impl FnMut() -> Verdict + use<> {
    use wgpu::ErrorFilter::{OutOfMemory, Validation};

    /// CubeCL never lets go of a device, and so would keep a failed one's memory.
    struct Owned(wgpu::Device);
    impl Drop for Owned {
        fn drop(&mut self) {
            self.0.destroy();
        }
    }

    // The inner one comes first, since they close in that order.
    let open = |device: &Owned| {
        let outer = device.0.push_error_scope(OutOfMemory);
        vec![device.0.push_error_scope(Validation), outer]
    };
    let (device, service) = (Owned(device), client.service_id());
    let (mut scopes, mut last) = (open(&device), None::<Verdict>);
    move || {
        let closed = Vec::from_iter(scopes.drain(..).map(wgpu::ErrorScopeGuard::pop));
        scopes = open(&device);
        // An earlier read may have been dropped before its verdict came.
        let earlier = last.take();
        let verdict = async move {
            if let Some(earlier) = earlier {
                earlier.await;
            }
            for scope in closed {
                if let Some(error) = scope.await {
                    crate::launch::failure::lose(service, format!("the browser refused a launch ({error})"));
                }
            }
        };
        last.insert(verdict.boxed().shared()).clone()
    }
}

#[cfg(not(feature = "wgpu"))]
async fn open() -> Result<Opened> {
    Err(Error::NotLinked { name: NAME.into(), feature: "wgpu" })
}
