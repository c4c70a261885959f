//! `cubeops run`: writes the results of case files.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, bail, ensure};
use cubecl::future::block_on;

use crate::{devices, text};
use cubeops::testing::bench::Device;
use cubeops::testing::case::{self, Case};
use cubeops::testing::job::download;
use cubeops::testing::{op::Op, outputs};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Case files
    #[arg(value_name = "CASE", required = true)]
    cases: Vec<PathBuf>,
    /// Where each case's results go, under the case's own file name
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// The operation of files whose metadata has none, such as '{"op": "binary", "kind": "add"}'
    #[arg(long, value_name = "JSON")]
    op: Option<String>,
}

pub fn run(arguments: &Arguments, devices: &[String]) -> Result<bool> {
    let op: Option<Op> = arguments.op.as_deref().map(serde_json::from_str).transpose().context("--op")?;
    let dir = arguments.out_dir.as_path();
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let partial = dir.join(format!(".cubeops-{}.partial", process::id()));
    outputs::check([partial.as_path()], []).with_context(|| format!("cannot write in {}", dir.display()))?;
    let device = devices::one(devices)?;

    let inputs = arguments.cases.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut targets = Targets { dir, inputs, claims: HashMap::new() };
    let progress = text::progress(arguments.cases.len());
    let mut succeeded = true;
    for path in &arguments.cases {
        let written = targets.claim(path).and_then(|target| {
            let write = |bytes: Vec<u8>| {
                write_whole(&partial, &target, &bytes).with_context(|| format!("cannot write {}", target.display()))
            };
            results(path, op.as_ref(), &device).and_then(write).or_else(|error| discard(&target, error))
        });
        if let Err(error) = written {
            succeeded = false;
            progress.suspend(|| text::note(format_args!("{}: {}", path.display(), text::reason(&error))));
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(succeeded)
}

/// Hands out result paths, none of which is an input or another case's.
struct Targets<'a> {
    dir: &'a Path,
    /// Canonical paths.
    inputs: HashSet<PathBuf>,
    /// The case that took each file name.
    claims: HashMap<&'a OsStr, &'a Path>,
}

impl<'a> Targets<'a> {
    fn claim(&mut self, case: &'a Path) -> Result<PathBuf> {
        let name = case.file_name().context("not a file")?;
        // Before anything is removed in its name: with a mistyped folder, the target may be the case that was meant.
        ensure!(fs::metadata(case)?.is_file(), "not a file");
        let target = self.dir.join(name);
        let is_input = target.canonicalize().is_ok_and(|target| self.inputs.contains(&target));
        ensure!(!is_input, "its results would overwrite the input {}: choose another --out-dir", target.display());
        ensure!(!target.is_dir(), "cannot write {}: it is a folder", target.display());
        let first = *self.claims.entry(name).or_insert(case);
        if first != case {
            bail!("its results would overwrite those of {}, which has the same file name", first.display());
        }
        Ok(target)
    }
}

fn results(path: &Path, op: Option<&Op>, device: &Device) -> Result<Vec<u8>> {
    let job = Case::read(path, op, device.max_buffer())?.job;
    let results = job.run(&device.client)?;
    let arrays = results.iter().map(|result| block_on(download(result))).collect::<cubeops::Result<Vec<_>>>()?;
    case::serialize(&job.op.signature().results, &arrays)
}

/// Removes an earlier run's result, which would pass for that of a case that failed with `error`.
fn discard(target: &Path, error: anyhow::Error) -> Result<()> {
    match fs::remove_file(target) {
        Err(stays) if stays.kind() != io::ErrorKind::NotFound => {
            Err(error.context(format!("{} is from an earlier run, and cannot be removed ({stays})", target.display())))
        }
        _ => Err(error),
    }
}

/// Writes by way of a rename, so that a failure leaves no part of a file, and nothing goes through a link.
fn write_whole(partial: &Path, target: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::write(partial, bytes).and_then(|()| fs::rename(partial, target)).inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(partial);
    })
}
