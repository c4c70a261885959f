//! Text that several commands read or print.

use std::fmt::Display;
use std::io::{self, Write};

pub use cubeops::testing::text::{figure, one_line, read_json, reason};
use indicatif::{ProgressBar, ProgressStyle};

/// Prints a line on stderr. If nobody reads that any more, the work goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar on stderr, hidden unless that is a terminal.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}
