//! Text that several commands read or print.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use cubeops::testing::text::{MAX_JSON_BYTES, parse_json};
pub use cubeops::testing::text::{figure, one_line, reason};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        parse_json(&bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Prints a line on stderr. If nobody reads that any more, the work goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar on stderr, hidden unless that is a terminal.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}
