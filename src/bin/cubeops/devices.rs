//! The devices that `--device` names, and `cubeops devices`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use cubeops::{Capabilities, DType, testing::bench::Device};
use serde::Serialize;

use crate::text;

fn open(name: &str) -> Result<Device> {
    Ok(Device::new(cubeops::find(name)?))
}

/// The named device, or the best.
pub fn one(names: &[String]) -> Result<Device> {
    match names {
        [] => open("auto"),
        [name] => open(name),
        _ => bail!("this command takes one --device, but got {}", names.join(", ")),
    }
}

/// Each named device once. `all` names those that run kernels, and `default` stands for no name.
pub fn several(names: &[String], default: &str) -> Result<Vec<Device>> {
    let mut devices: Vec<Device> = Vec::new();
    for name in names.iter().map(String::as_str).chain(names.is_empty().then_some(default)) {
        for device in if name == "all" { all()? } else { vec![open(name)?] } {
            if devices.iter().all(|other| other.name != device.name) {
                devices.push(device);
            }
        }
    }
    Ok(devices)
}

fn all() -> Result<Vec<Device>> {
    let skip = |error: anyhow::Error| text::note(format_args!("skipped: {error}"));
    let devices: Vec<Device> =
        cubeops::devices().iter().filter_map(|info| open(&info.name).map_err(skip).ok()).collect();
    // The error of `auto` says what to install.
    if devices.is_empty() { Ok(vec![open("auto")?]) } else { Ok(devices) }
}

/// What a device is and can do.
#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    adapter: &'a str,
    software: bool,
    compiler: &'a str,
    plane_sizes: [u32; 2],
    uses_planes: bool,
    max_buffer: u64,
    shared_bytes: usize,
    max_units: u32,
    max_cubes: u32,
    types: Vec<String>,
    moved_only: Vec<String>,
    narrow_stores: bool,
}

impl<'a> Description<'a> {
    fn of(device: &'a Device) -> Self {
        let (hardware, capabilities) = (&device.client.properties().hardware, Capabilities::of(&device.client));
        let types = |computed: bool| {
            DType::ALL.iter().filter(|&&dtype| capabilities.computes(dtype) == computed).map(DType::to_string).collect()
        };
        Self {
            name: &device.name,
            adapter: &device.adapter,
            software: device.software,
            compiler: device.client.name(),
            plane_sizes: [hardware.plane_size_min, hardware.plane_size_max],
            uses_planes: capabilities.plane.is_some(),
            max_buffer: capabilities.max_buffer,
            shared_bytes: capabilities.shared_bytes,
            max_units: capabilities.max_units,
            max_cubes: capabilities.max_cubes,
            types: types(true),
            moved_only: types(false),
            narrow_stores: capabilities.narrow,
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let sizes = match self.plane_sizes {
            [min, max] if min == max => min.to_string(),
            [min, max] => format!("{min} to {max}"),
        };
        writeln!(out, "{}: {}{}", self.name, self.adapter, if self.software { " (software)" } else { "" })?;
        writeln!(out, "  compiler      {}", self.compiler)?;
        writeln!(
            out,
            "  plane size    {sizes}, plane operations {}",
            if self.uses_planes { "used" } else { "not used" }
        )?;
        writeln!(
            out,
            "  limits        {} MiB a buffer, {} KiB of shared memory, {} units a cube, {} cubes a dimension",
            self.max_buffer >> 20,
            self.shared_bytes >> 10,
            self.max_units,
            self.max_cubes,
        )?;
        writeln!(out, "  types         {}", self.types.join(" "))?;
        if !self.moved_only.is_empty() {
            writeln!(out, "  moved only    {}", self.moved_only.join(" "))?;
        }
        writeln!(out, "  narrow types  {}", if self.narrow_stores { "native" } else { "packed in 32-bit words" })
    }
}

pub fn list(devices: &[Device], as_json: bool) -> Result<()> {
    let (descriptions, mut out) = (Vec::from_iter(devices.iter().map(Description::of)), io::stdout());
    if as_json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&descriptions)?)?);
    }
    Ok(descriptions.iter().try_for_each(|description| description.print(&mut out))?)
}
