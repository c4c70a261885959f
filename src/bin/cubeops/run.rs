//! `cubeops run`: writes the results of case files.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, bail, ensure};
use cubeops::Client;

use crate::case::{self, Case};
use crate::devices::Device;
use crate::job::download;
use crate::op::Op;
use crate::text;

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
    let device = Device::one(devices)?;
    let dir = arguments.out_dir.as_path();
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;

    let inputs = arguments.cases.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut targets = Targets { dir, inputs, claims: HashMap::new() };
    let progress = text::progress(arguments.cases.len());
    let mut succeeded = true;
    for path in &arguments.cases {
        let written = targets.claim(path).and_then(|target| {
            let bytes = results(path, op.as_ref(), &device.client)?;
            write_whole(&target, &bytes).with_context(|| format!("cannot write {}", target.display()))
        });
        if let Err(error) = written {
            succeeded = false;
            progress.suspend(|| eprintln!("{}: {}", path.display(), text::reason(&error)));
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
        let target = self.dir.join(name);
        let is_input = target.canonicalize().is_ok_and(|target| self.inputs.contains(&target));
        ensure!(!is_input, "its results would overwrite the input {}: choose another --out-dir", target.display());
        let first = *self.claims.entry(name).or_insert(case);
        if first != case {
            bail!("its results would overwrite those of {}, which has the same file name", first.display());
        }
        Ok(target)
    }
}

fn results(path: &Path, op: Option<&Op>, client: &Client) -> Result<Vec<u8>> {
    let job = Case::read(path, op)?.job;
    let results = job.upload(client)?.allocating()?;
    let arrays = results.iter().map(download).collect::<cubeops::Result<Vec<_>>>()?;
    case::serialize(job.op().results(), &arrays)
}

/// Writes by way of a rename, so that a failure leaves no part of a file, and nothing goes through a link.
fn write_whole(target: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let partial = target.with_file_name(format!(".cubeops-{}.partial", process::id()));
    fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, target)).inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(&partial);
    })
}
