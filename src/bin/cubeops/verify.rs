//! `cubeops verify`: checks case files, or the built-in set.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cubecl::future::block_on;
use cubeops::testing::verify::{self, Tally};
use cubeops::testing::{bench::Device, built_in, case::Case, job::is_unsupported};
use walkdir::WalkDir;

use crate::text;

pub fn run(paths: &[PathBuf], devices: &[Device]) -> Result<bool> {
    let files = paths.iter().map(|path| search(path)).collect::<Result<Vec<_>>>()?.concat();
    let mut succeeded = true;
    for device in devices {
        text::note(format_args!("on {} ({})", device.name, device.adapter));
        let client = &device.client;
        let label = if devices.len() > 1 { format!("{}: ", device.name) } else { String::new() };
        succeeded &= if paths.is_empty() {
            tally(
                &label,
                built_in::workloads()
                    .iter()
                    .map(|workload| (workload.name.clone(), block_on(verify::workload(workload, client)))),
            )
        } else {
            let check = |file: &Path| block_on(verify::case(&Case::read(file, None, device.max_buffer())?, client));
            tally(&label, files.iter().map(|file| (file.display().to_string(), check(file))))
        }?;
    }
    Ok(succeeded)
}

/// The case files under a folder, in order of name. Any other path is taken for a case file itself.
fn search(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && entry.path().extension().is_some_and(|extension| extension == "safetensors") {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{} holds no .safetensors files", path.display());
    Ok(files)
}

/// Each line that it prints starts with `label`.
fn tally(label: &str, cases: impl ExactSizeIterator<Item = (String, Result<()>)>) -> Result<bool> {
    let (progress, mut tally) = (text::progress(cases.len()), Tally::default());
    for (name, outcome) in cases {
        let name = text::one_line(&name);
        progress.set_message(name.clone());
        if let Some(error) = outcome.as_ref().err().filter(|error| is_unsupported(error)) {
            progress.suspend(|| text::note(format_args!("{label}unsupported: {name}: {}", text::reason(error))));
        }
        if let Some(reason) = tally.count(outcome) {
            progress.suspend(|| writeln!(io::stdout(), "{label}FAILED {name}: {reason}"))?;
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    writeln!(io::stdout(), "{label}{tally}")?;
    Ok(tally.failed == 0)
}
