//! Times calls and training steps from Burn, with fusion and autotune on: by itself, or with cubeops.
//!
//! Times are wall time, so they include what a launch costs the host.

mod calls;
mod models;
mod timing;
mod workloads;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use burn::tensor::{Device, DeviceKind};
use clap::{Parser, ValueEnum};
use serde::Serialize;

/// Times calls and training steps from Burn, with or without cubeops.
#[derive(Parser)]
struct Arguments {
    /// Time only names that hold one of these.
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// The runtime to time.
    #[arg(long, value_enum, default_value_t = Runtime::Wgpu)]
    device: Runtime,
    /// Call `install` first, and time the extension trait too.
    #[arg(long)]
    install: bool,
    /// Write the times here, after each one.
    #[arg(long, value_name = "FILE")]
    json: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    Cuda,
    Wgpu,
}

impl Runtime {
    /// The device, and its name in reports.
    fn open(self) -> Result<(Device, &'static str)> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok((Device::cuda(0), "CUDA")),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => anyhow::bail!("this build has no `cuda` feature"),
            Self::Wgpu => Ok((Device::wgpu(DeviceKind::DefaultDevice), "wgpu")),
        }
    }
}

#[derive(Serialize)]
struct Row {
    workload: String,
    device: String,
    micros: f64,
}

/// Burn reports most failures by panicking, and one should not cost the other cases.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("Burn panicked")))
}

fn main() -> Result<()> {
    let Arguments { filters, device, install, json } = Arguments::parse();
    let mut cases: Vec<_> = [workloads::cases(), calls::cases(), models::cases()].into_iter().flatten().collect();
    cases.retain(|case| filters.is_empty() || filters.iter().any(|filter| case.name.contains(filter)));
    ensure!(!cases.is_empty(), "no name holds a filter");
    if install {
        cubeops::burn::install()?;
    }

    let save = |rows: &[Row]| -> Result<()> {
        fs::write(&json, serde_json::to_string_pretty(rows)? + "\n")
            .with_context(|| format!("cannot write {}", json.display()))
    };
    let (device, runtime) = device.open()?;
    let (mut rows, mut failures) = (Vec::new(), 0);
    save(&rows)?;
    for timing::Case { name, prepare, .. } in cases.into_iter().filter(|case| install || !case.needs_install) {
        match contained(|| prepare(&device)?.time(&device, install)) {
            Ok(times) => {
                for (way, micros) in times {
                    let label = format!("{way}, {runtime}");
                    println!("{name:<36} {label:<16} {micros:>12.1} us");
                    rows.push(Row { workload: name.clone(), device: label, micros });
                }
                save(&rows)?;
            }
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} measurements failed");
    Ok(())
}
