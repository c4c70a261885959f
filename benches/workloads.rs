//! `cargo bench` runs `cubeops bench`, with whatever follows `--` as its arguments.

use std::process::{Command, ExitCode};
use std::{env, io};

fn main() -> io::Result<ExitCode> {
    // Cargo passes `--bench` to a benchmark, but not when `cargo test --all-targets` runs it.
    let (flag, arguments): (Vec<_>, Vec<_>) = env::args_os().skip(1).partition(|argument| argument == "--bench");
    if flag.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env!("CARGO_BIN_EXE_cubeops")).arg("bench").args(arguments).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
