//! Choosing a device at run time, and what it can do.

#[cfg(target_family = "wasm")]
pub(crate) mod browser;
mod capabilities;
#[cfg(not(target_family = "wasm"))]
mod native;
pub(crate) mod probe;
mod tuning;

pub(crate) use self::capabilities::NARROW_ADDRESSES;
#[cfg(not(target_family = "wasm"))]
pub use self::native::{connect, devices, find};
pub use self::{capabilities::Capabilities, tuning::Tuning};
use crate::{Activation, BinaryOp, Client, Result, Tensor, binary};

/// A device of this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The name that `connect` takes, such as `cuda:0` or `vulkan:1`.
    pub name: String,
    /// Whether it is a driver that runs on the CPU.
    pub software: bool,
}

/// Connects to a device, in a browser too. There the names `auto`, `wgpu` and `webgpu` all give the browser's GPU.
/// Elsewhere it is `connect`, and blocks as that does.
///
/// ```
/// # cubeops::cubecl::future::block_on(async {
/// let client = cubeops::connect_async("auto").await?;
/// let x = cubeops::Tensor::from_slice(&client, &[3, 1, 2], [3])?;
/// let sorted = cubeops::sort_values(&x, cubeops::Sort::ascending())?;
/// assert_eq!(sorted.to_vec_async::<i32>().await?, [1, 2, 3]);
/// # Ok::<(), cubeops::Error>(())
/// # }).unwrap();
/// ```
pub async fn connect_async(name: &str) -> Result<Client> {
    find_async(name).await.map(|(_, client)| client)
}

/// As [`connect_async`], and says which device it chose.
pub async fn find_async(name: &str) -> Result<(DeviceInfo, Client)> {
    #[cfg(target_family = "wasm")]
    return browser::find(name).await;
    #[cfg(not(target_family = "wasm"))]
    find(name)
}

/// Whether a client's driver runs its kernels on the CPU, and so has no card.
pub(crate) fn is_software(client: &Client) -> bool {
    client.name().starts_with("wgpu") && client.properties().identity.physical.is_none()
}

/// Runs a kernel, and says why if that fails. In `f64` it calls `exp`, which on CUDA needs the toolkit.
async fn trial(client: &Client) -> Result<Option<&'static str>> {
    let x = Tensor::from_slice(client, &[0.25f32], [1])?;
    let trial = |x: &Tensor| binary(BinaryOp::Add.then(Activation::Sigmoid), x, 0.75);
    let y = if x.capabilities().float64_functions {
        trial(&Tensor::from_slice(client, &[0.25f64], [1])?)?.to_vec_async::<f64>().await?[0] as f32
    } else {
        trial(&x)?.to_vec_async::<f32>().await?[0]
    };
    let is_right = (y - 1.0 / (1.0 + (-1f32).exp())).abs() < 1e-4;
    Ok((!is_right).then_some("a trial kernel gave a wrong result"))
}
