//! What plans prefer on a device.

use cubecl::ir::PciVendor;

use crate::{Capabilities, Client};

/// What makes a device quick. A wrong value changes the speed, and at most the rounding of a float sum.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let mut tuning = cubeops::Tuning::of(&client);
/// tuning.parallelism = 8 * 24; // A laptop's GPU: wgpu does not say how large one is.
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2], [2])?.with_tuning(tuning);
/// # Ok::<(), cubeops::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// Cubes of 256 units that fill the device. It is held between 1 and 65,536, or 1,024 in a browser.
    pub parallelism: usize,
    /// Shared memory, and not registers, limits how many cubes run at once.
    pub short_of_shared: bool,
    /// The driver compiles long unrolled kernels quickly, and a unit has the registers for them.
    pub unrolls: bool,
    /// Kernel arguments are constants. Otherwise each unit loads them, which a plan repays with more work for each.
    pub free_arguments: bool,
}

impl Tuning {
    /// A large NVIDIA GPU under wgpu, and an H100 under CUDA.
    pub(crate) const WGPU: Self =
        Self { parallelism: 1024, short_of_shared: true, unrolls: true, free_arguments: false };
    pub(crate) const CUDA: Self =
        Self { parallelism: 1056, short_of_shared: false, unrolls: true, free_arguments: true };

    /// The defaults for a client's device.
    pub fn of(client: &Client) -> Self {
        let properties = client.properties();
        let wgpu = client.name().starts_with("wgpu");
        let base = if wgpu { Self::WGPU } else { Self::CUDA };
        // Eight such cubes fill a multiprocessor.
        let counted = properties.hardware.num_streaming_multiprocessors.map(|count| 8 * count as usize);
        let parallelism =
            counted.or_else(|| properties.identity.physical.as_ref().map(|card| typical_parallelism(card.vendor)));
        // A software driver takes ten seconds over a wide sorting network.
        let unrolls = !super::is_software(client);
        Self { parallelism: parallelism.unwrap_or(base.parallelism), unrolls, ..base }
    }

    /// The units that fill the device.
    pub(crate) fn units(self, capabilities: &Capabilities) -> usize {
        self.parallelism * capabilities.units()
    }
}

/// wgpu does not say how large a GPU is. Metal and browsers do not even say whose it is.
fn typical_parallelism(vendor: Option<PciVendor>) -> usize {
    const PHONE: usize = 32;
    match vendor {
        _ if cfg!(any(target_os = "android", target_os = "ios")) => PHONE,
        Some(PciVendor::Nvidia) => Tuning::WGPU.parallelism,
        Some(PciVendor::Amd) => 256,
        Some(PciVendor::Intel | PciVendor::Apple) | None => 128,
        Some(PciVendor::Arm | PciVendor::Qualcomm | PciVendor::Other(_)) => PHONE,
    }
}
