//! Text that several commands read or print.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;

/// Far past any list of workloads or times. It stops a mistaken path from filling memory.
const MAX_JSON_BYTES: u64 = 64 << 20;

/// Reads a JSON file, which may start with a byte order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_JSON_BYTES, "it is larger than {} MiB", MAX_JSON_BYTES >> 20);
        let json = std::str::from_utf8(&bytes).context("it is not UTF-8")?;
        Ok(serde_json::from_str(json.trim_start_matches('\u{feff}'))?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A user's text with a space for each line break or other control character.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Prints a line on stderr. If nobody reads that any more, the work goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// An error and its causes, on one line.
pub fn reason(error: &anyhow::Error) -> String {
    one_line(&format!("{error:#}"))
}

/// A measurement with three significant digits, or all of its whole ones.
pub fn figure(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// A bar on stderr, hidden unless that is a terminal.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}
