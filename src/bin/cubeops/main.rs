//! The `cubeops` command: runs, checks and times the library's operations on any device.

mod bench;
mod case;
mod check;
mod devices;
mod job;
mod op;
mod run;
mod shrink;
mod suite;
mod text;
mod tour;
mod verify;
mod workload;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::devices::Device;

/// GPU tensor kernels with the same answer on every backend. With no command: a tour of them.
#[derive(Parser)]
#[command(name = "cubeops", version)]
struct Arguments {
    /// auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N. `bench` and `devices` take several
    #[arg(long, global = true, env = "CUBEOPS_DEVICE")]
    device: Vec<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List each device: name, compiler, plane sizes, limits and types
    Devices,
    /// Run case files and write their results
    Run(run::Arguments),
    /// Check case files, or else a built-in set against the reference
    Verify {
        /// Case files, and folders to search for them
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Time workloads, by default on all devices
    Bench(bench::Arguments),
}

/// Whether everything that was asked for succeeded. Failures have been reported by then.
fn execute(arguments: Arguments) -> Result<bool> {
    // A variable that is set to nothing names no device.
    let names = &arguments.device.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>();
    match arguments.command {
        None => tour::run(&Device::one(names)?),
        Some(Command::Devices) => devices::list(&Device::several(names)?).map(|()| true),
        Some(Command::Run(arguments)) => run::run(&arguments, names),
        Some(Command::Verify { paths }) => verify::run(&paths, &Device::one(names)?),
        Some(Command::Bench(arguments)) => bench::run(&arguments, names),
    }
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        // The reader has left, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) => {}
        Err(error) => eprintln!("error: {}", text::reason(&error)),
    }
    ExitCode::FAILURE
}
