//! `cubeops verify`: checks case files, or the built-in set, in both forms of each operation.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cubeops::{Client, Error, Tensor};
use walkdir::WalkDir;

use crate::devices::Device;
use crate::text;
use cubeops::testing::case::{Case, Refused};
use cubeops::testing::evidence::{self, Evidence};
use cubeops::testing::job::{Job, POISON, download, is_unsupported};
use cubeops::testing::{built_in, workload::Workload};

pub fn run(paths: &[PathBuf], device: &Device) -> Result<bool> {
    text::note(format_args!("on {} ({})", device.name, device.adapter()));
    let client = &device.client;
    if paths.is_empty() {
        return tally(
            built_in::workloads().iter().map(|workload| (workload.name.clone(), against_reference(workload, client))),
        );
    }
    let mut files = Vec::new();
    for path in paths {
        files.extend(search(path)?);
    }
    let check = |file: &Path| verify(&Case::read(file, None, device.max_buffer())?, client);
    tally(files.iter().map(|file| (file.display().to_string(), check(file))))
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

fn against_reference(workload: &Workload, client: &Client) -> Result<()> {
    let job = workload.generate(u64::MAX)?;
    in_both_forms(&job, client, |results| Evidence::read(&job, results)?.judge(&job))
}

fn tally(cases: impl ExactSizeIterator<Item = (String, Result<()>)>) -> Result<bool> {
    let progress = text::progress(cases.len());
    let (mut passed, mut failed, mut unsupported) = (0_usize, 0_usize, 0_usize);
    for (name, outcome) in cases {
        let name = text::one_line(&name);
        progress.set_message(name.clone());
        match outcome {
            Ok(()) => passed += 1,
            Err(error) if error.is::<Refused>() => passed += 1,
            Err(error) if is_unsupported(&error) => unsupported += 1,
            Err(error) => {
                failed += 1;
                progress.suspend(|| writeln!(io::stdout(), "FAILED {name}: {}", text::reason(&error)))?;
            }
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    writeln!(io::stdout(), "{passed} passed, {failed} failed, {unsupported} unsupported")?;
    Ok(failed == 0)
}

fn verify(case: &Case, client: &Client) -> Result<()> {
    if case.refused {
        return match case.job.run(client) {
            Ok(_) => bail!("the call succeeded, but must be refused"),
            // None is a verdict on the arguments.
            Err(error @ (Error::Device(_) | Error::OutOfBounds { .. } | Error::Unsupported { .. })) => {
                Err(error.into())
            }
            Err(_) => Ok(()),
        };
    }
    let names = case.job.op.signature().results;
    ensure!(!case.answers.is_empty(), "nothing to check: the file has no `expect.{}`", names[0]);
    for name in case.answers.keys() {
        ensure!(names.contains(&name.as_str()), "`expect.{name}` is of no result, expected {}", names.join(", "));
    }

    in_both_forms(&case.job, client, |results| compare(case, results))
}

fn in_both_forms(job: &Job, client: &Client, judge: impl Fn(&[Tensor]) -> Result<()>) -> Result<()> {
    let results = job.run(client)?;
    judge(&results)?;
    if !job.op.in_place().is_empty() {
        return Ok(());
    }
    let outputs = results.iter().map(poisoned).collect::<cubeops::Result<Vec<_>>>()?;
    job.op.write(&job.upload(client)?, &outputs).context("in the `_into` form")?;
    judge(&outputs).context("in the `_into` form")
}

/// A new tensor that is laid out like a dense `result`, so that writing it compiles no new kernel.
fn poisoned(result: &Tensor) -> cubeops::Result<Tensor> {
    let bytes = vec![POISON; result.len() * result.dtype().size()];
    Tensor::from_bytes(result.client(), bytes, result.dtype(), [result.len()])?.view(
        result.shape(),
        result.strides(),
        0,
    )
}

fn compare(case: &Case, results: &[Tensor]) -> Result<()> {
    for (&name, result) in case.job.op.signature().results.iter().zip(results) {
        let Some(want) = case.answers.get(name) else { continue };
        // Before any reading, as a wild view can make a result huge.
        evidence::form(name, (result.dtype(), result.shape()), (want.dtype, &want.shape))?;
        let got = download(result)?;
        let wrong = |&i: &usize| !cubeops::reference::matches(want.dtype, got.bits(i), want.bits(i), case.tolerance);
        if let Some(first) = (0..want.len()).find(wrong) {
            let differing = (first..want.len()).filter(wrong).count();
            let mismatch = evidence::mismatch(name, want.dtype, first, got.bits(first), want.bits(first));
            bail!("{mismatch} ({differing} of {} elements differ)", want.len());
        }
    }
    Ok(())
}
