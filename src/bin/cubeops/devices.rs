//! The devices that `--device` names, and `cubeops devices`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use cubeops::{Capabilities, Client, DType};

use crate::text;

/// A connected device.
pub struct Device {
    /// What `--device` takes, such as `cuda:0`.
    pub name: String,
    /// Whether the host's own cores run its kernels.
    pub software: bool,
    pub client: Client,
}

impl Device {
    fn open(name: &str) -> cubeops::Result<Self> {
        let (info, client) = cubeops::find(name)?;
        Ok(Self { name: info.name, software: info.software, client })
    }

    /// The named device, or the best.
    pub fn one(names: &[String]) -> Result<Self> {
        match names {
            [] => Ok(Self::open("auto")?),
            [name] => Ok(Self::open(name)?),
            _ => bail!("this command takes one --device, but got {}", names.join(", ")),
        }
    }

    /// Each named device once, or all that run kernels.
    pub fn several(names: &[String]) -> Result<Vec<Self>> {
        let mut devices: Vec<Self> = Vec::new();
        for name in names {
            let device = Self::open(name)?;
            if devices.iter().all(|other| other.name != device.name) {
                devices.push(device);
            }
        }
        if names.is_empty() {
            for info in cubeops::devices() {
                match Self::open(&info.name) {
                    Ok(device) => devices.push(device),
                    Err(error) => text::note(format_args!("skipped: {error}")),
                }
            }
        }
        if devices.is_empty() {
            // Its error says what to install.
            devices.push(Self::open("auto")?);
        }
        Ok(devices)
    }

    /// Bytes in one buffer.
    pub fn max_buffer(&self) -> u64 {
        Capabilities::of(&self.client).max_buffer
    }

    /// The driver's name for it.
    pub fn adapter(&self) -> &str {
        &self.client.properties().identity.name
    }
}

/// Prints what each device is and can do.
pub fn list(devices: &[Device]) -> Result<()> {
    let mut out = io::stdout();
    for device in devices {
        let (hardware, capabilities) = (&device.client.properties().hardware, Capabilities::of(&device.client));
        let sizes = match (hardware.plane_size_min, hardware.plane_size_max) {
            (min, max) if min == max => min.to_string(),
            (min, max) => format!("{min} to {max}"),
        };
        let types = |computed: bool| {
            let types = DType::ALL.into_iter().filter(|&dtype| capabilities.computes(dtype) == computed);
            types.map(|dtype| dtype.to_string()).collect::<Vec<_>>().join(" ")
        };
        let software = if device.software { " (software)" } else { "" };
        let used = if capabilities.plane.is_some() { "used" } else { "not used" };
        let narrow = if capabilities.narrow { "native" } else { "packed in 32-bit words" };

        writeln!(out, "{}: {}{software}", device.name, device.adapter())?;
        writeln!(out, "  compiler      {}", device.client.name())?;
        writeln!(out, "  plane size    {sizes}, plane operations {used}")?;
        writeln!(
            out,
            "  limits        {} MiB a buffer, {} KiB of shared memory, {} units a cube, {} cubes a dimension",
            capabilities.max_buffer >> 20,
            capabilities.shared_bytes >> 10,
            capabilities.max_units,
            capabilities.max_cubes,
        )?;
        writeln!(out, "  types         {}", types(true))?;
        if !types(false).is_empty() {
            writeln!(out, "  moved only    {}", types(false))?;
        }
        writeln!(out, "  narrow types  {narrow}")?;
    }
    Ok(())
}
