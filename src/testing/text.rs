//! Text that the command and the page read or show.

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
