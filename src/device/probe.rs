//! Checking what a device says of itself, once for each client.

use std::sync::{Arc, Mutex};

use cubecl::ir::DeviceProperties;

use super::Capabilities;
use crate::kernels::launch::{ProbePlanes, ProbePlanesLaunch};
use crate::launch::{Grid, Launch};
use crate::sync::lock;
use crate::{Client, DType, Error, Result, Tensor};

/// Each client's properties, which tell it from any other, and its proven capabilities.
static PROVEN: Mutex<Vec<(Arc<DeviceProperties>, Capabilities)>> = Mutex::new(Vec::new());

impl Capabilities {
    /// The capabilities of a client's device. The first call for a device with planes waits for a small kernel.
    pub fn of(client: &Client) -> Self {
        Self::proved(client, |size, capabilities| has_planes_of(size, client, capabilities))
    }

    /// As [`of`](Self::of). `probe` tries a plane size, with the capabilities that need no proof.
    pub(crate) fn proved(client: &Client, probe: impl FnOnce(u32, &Self) -> Result<bool>) -> Self {
        let (properties, proven) = (client.properties_shared(), || lock(&PROVEN));
        if let Some((_, capabilities)) = proven().iter().find(|(other, _)| Arc::ptr_eq(other, &properties)) {
            return capabilities.clone();
        }
        let claimed = Self::claimed(client);
        let without_planes = Self { plane: None, ..claimed.clone() };
        let capabilities = match claimed.plane {
            // A browser cannot wait for the probe.
            Some(_) if cfg!(target_family = "wasm") => without_planes,
            // Nothing can be read back now, so a later call must try.
            Some(_) if client.is_capturing() => return without_planes,
            Some(size) => match probe(size, &without_planes) {
                Ok(true) => claimed,
                Ok(false) => without_planes,
                Err(_) => return without_planes,
            },
            None => claimed,
        };
        let mut proven = proven();
        proven.retain(|(properties, _)| Arc::strong_count(properties) > 1);
        proven.push((properties, capabilities.clone()));
        capabilities
    }

    /// Refuses a device with less than WebGPU's defaults, which every plan assumes.
    pub(crate) fn expect_minimum(&self) -> Result<()> {
        let limits = [
            ("units in a cube", self.max_units.into(), 256),
            ("bytes of shared memory", self.shared_bytes as u64, 16 << 10),
            ("buffers in a launch", self.max_bindings.into(), 7),
            ("cubes along a dimension", self.max_cubes.into(), 65_535),
        ];
        let short = limits.into_iter().find(|&(_, has, needs)| has < needs);
        short.map_or(Ok(()), |(limit, has, needs)| Err(Error::BelowMinimum { limit, has, needs }))
    }
}

/// Whether a cube's units really lie in planes of `size`. Drivers have misreported it.
fn has_planes_of(size: u32, client: &Client, capabilities: &Capabilities) -> Result<bool> {
    let verdicts = Tensor::assuming(client, capabilities.clone(), DType::U32, &[capabilities.units()])?;
    try_planes(&verdicts, size)?;
    Ok(cubecl::future::block_on(verdicts.to_vec_async::<u32>())? == vec![1; verdicts.len()])
}

/// Each unit of a cube writes 1 to its word of `verdicts` if it lies in a plane of `size`.
pub(crate) fn try_planes(verdicts: &Tensor, size: u32) -> Result<()> {
    let mut launch = Launch::new(verdicts);
    let arguments = ProbePlanesLaunch { verdicts: launch.words_mut(verdicts), size };
    // SAFETY: each unit writes its own word.
    unsafe { launch.run::<ProbePlanes>(Grid { cubes: 1, units: verdicts.len() }, arguments) }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use cubecl::features::Plane;

    use super::*;

    /// Lavapipe's planes work, although CubeCL does not advertise them. OpenGL has none to try.
    #[test]
    fn only_the_true_plane_size_is_proved() {
        let (info, client) = crate::testing::device();
        let capabilities = Capabilities::of(client);
        if client.features().plane.contains(Plane::Ops) || info.name.starts_with("vulkan") {
            let hardware = &client.properties().hardware;
            let sizes = (2..8).map(|bits| 1 << bits);
            let proved: Vec<u32> = sizes.filter(|&size| has_planes_of(size, client, &capabilities).unwrap()).collect();
            assert!(
                matches!(proved[..], [size] if (hardware.plane_size_min..=hardware.plane_size_max).contains(&size))
            );
            assert!(capabilities.plane.is_none_or(|size| size == proved[0]));
        } else {
            assert_eq!(capabilities.plane, None);
        }
    }
}
