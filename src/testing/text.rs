//! Text that the command and the page read or show.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// Far past any list of workloads or times. It stops a mistaken file from filling memory.
pub const MAX_JSON_BYTES: usize = 64 << 20;

/// The value in a JSON file, which may start with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    ensure!(bytes.len() <= MAX_JSON_BYTES, "it is larger than {} MiB", MAX_JSON_BYTES >> 20);
    let json = std::str::from_utf8(bytes).context("it is not UTF-8")?;
    Ok(serde_json::from_str(json.trim_start_matches('\u{feff}'))?)
}

/// As [`parse_json`], from a path that its errors name.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        parse_json(&bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A user's text with a space for each line break or other control character.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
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
