//! The `cubeops` command: runs, checks and times the library's operations on any device.

mod bench;
mod devices;
mod run;
mod text;
mod tour;
mod verify;

use std::env;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// GPU tensor kernels with the same answer on every backend. With no command: a tour of them.
#[derive(Parser)]
#[command(name = "cubeops", version)]
struct Arguments {
    #[command(flatten)]
    names: Names,
    #[command(subcommand)]
    command: Option<Command>,
}

// Not a global option, of which clap would drop those before the command if others follow it.
#[derive(clap::Args)]
struct Names {
    /// auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N. `bench`, `devices` and `verify` take several, or `all` [env:
    /// CUBEOPS_DEVICE]
    #[arg(long)]
    device: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// List each device: name, compiler, plane sizes, limits and types
    Devices {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        names: Names,
    },
    /// Run case files and write their results
    Run {
        #[command(flatten)]
        arguments: run::Arguments,
        #[command(flatten)]
        names: Names,
    },
    /// Check case files, or else a built-in set against the reference
    Verify {
        /// Case files, and folders to search for them
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        names: Names,
    },
    /// Time workloads, by default on all devices
    Bench {
        #[command(flatten)]
        arguments: bench::Arguments,
        #[command(flatten)]
        names: Names,
    },
}

/// Whether everything that was asked for succeeded. Failures have been reported by then.
fn execute(Arguments { names: before, command }: Arguments) -> Result<bool> {
    let with = |after: &[String]| {
        let mut names = [&before.device, after].concat();
        if names.is_empty() {
            names.extend(env::var_os("CUBEOPS_DEVICE").map(|name| name.to_string_lossy().into_owned()));
        }
        // A variable that is set to nothing names no device.
        names.retain(|name| !name.is_empty());
        names
    };
    match command {
        None => tour::run(&devices::one(&with(&[]))?),
        Some(Command::Devices { json, names }) => {
            devices::list(&devices::several(&with(&names.device), "all")?, json).map(|()| true)
        }
        Some(Command::Run { arguments, names }) => run::run(&arguments, &with(&names.device)),
        Some(Command::Verify { paths, names }) => verify::run(&paths, &devices::several(&with(&names.device), "auto")?),
        Some(Command::Bench { arguments, names }) => bench::run(&arguments, &with(&names.device)),
    }
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        // The reader has left, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) => {}
        Err(error) => text::note(format_args!("error: {}", text::reason(&error))),
    }
    ExitCode::FAILURE
}
