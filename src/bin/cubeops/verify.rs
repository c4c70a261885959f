//! `cubeops verify`: checks case files, or the built-in set, in both forms of each operation.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cubeops::{Client, Error, Tensor};
use walkdir::WalkDir;

use crate::case::{Case, Oversized};
use crate::devices::Device;
use crate::job::{POISON, download, is_unsupported};
use crate::workload::Workload;
use crate::{check, suite, text};

pub fn run(paths: &[PathBuf], device: &Device) -> Result<bool> {
    text::note(format_args!("on {} ({})", device.name, device.adapter()));
    if paths.is_empty() {
        let suite = suite::workloads();
        return tally(suite.iter().map(|workload| (workload.name.clone(), built_in(workload))), &device.client);
    }
    let mut files = Vec::new();
    for path in paths {
        files.extend(search(path)?);
    }
    tally(
        files.iter().map(|file| (file.display().to_string(), Case::read(file, None, device.max_buffer()))),
        &device.client,
    )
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

/// A workload as a case, with the reference's answers.
fn built_in(workload: &Workload) -> Result<Case> {
    let job = workload.generate(u64::MAX)?;
    let expected = job.expected();
    let tolerance = check::tolerance(&job, &expected[0]);
    let answers = job.op().results().iter().zip(expected).map(|(&name, result)| (name.to_owned(), result.to_array()));
    let answers = answers.collect();
    Ok(Case { job, answers, tolerance, refused: false })
}

fn tally(cases: impl ExactSizeIterator<Item = (String, Result<Case>)>, client: &Client) -> Result<bool> {
    let progress = text::progress(cases.len());
    let (mut passed, mut failed, mut unsupported) = (0_usize, 0_usize, 0_usize);
    for (name, case) in cases {
        let name = text::one_line(&name);
        progress.set_message(name.clone());
        match case.and_then(|case| verify(&case, client)) {
            Ok(()) => passed += 1,
            Err(error) if error.downcast_ref::<Oversized>().is_some_and(|case| case.refused) => passed += 1,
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
        return match case.job.upload(client).and_then(|call| call.allocating()) {
            Ok(_) => bail!("the call succeeded, but must be refused"),
            // None is a verdict on the arguments.
            Err(error @ (Error::Device(_) | Error::OutOfBounds { .. } | Error::Unsupported { .. })) => {
                Err(error.into())
            }
            Err(_) => Ok(()),
        };
    }
    let names = case.job.op().results();
    ensure!(!case.answers.is_empty(), "nothing to check: the file has no `expect.{}`", names[0]);
    for name in case.answers.keys() {
        ensure!(names.contains(&name.as_str()), "`expect.{name}` is of no result, expected {}", names.join(", "));
    }

    let call = case.job.upload(client)?;
    let results = call.allocating()?;
    compare(case, &results)?;

    let outputs = results.iter().map(poisoned).collect::<cubeops::Result<Vec<_>>>()?;
    call.write_into(&outputs).context("in the `_into` form")?;
    compare(case, &outputs).context("in the `_into` form")
}

/// A new tensor that is laid out like `result`, so that writing it compiles no new kernel.
fn poisoned(result: &Tensor) -> cubeops::Result<Tensor> {
    let steps = result.shape().iter().zip(result.strides()).map(|(extent, stride)| (extent - 1) * stride);
    let len = if result.is_empty() { 0 } else { result.offset() + steps.sum::<usize>() + 1 };
    let buffer = Tensor::from_bytes(result.client(), vec![POISON; len * result.dtype().size()], result.dtype(), [len])?;
    buffer.view(result.shape(), result.strides(), if result.is_empty() { 0 } else { result.offset() })
}

fn compare(case: &Case, results: &[Tensor]) -> Result<()> {
    for (&name, result) in case.job.op().results().iter().zip(results) {
        let Some(want) = case.answers.get(name) else { continue };
        // Before any reading, as a wild view can make a result huge.
        check::form(name, (result.dtype(), result.shape()), (want.dtype, &want.shape))?;
        let got = download(result)?;
        let wrong = |&i: &usize| !cubeops::reference::matches(want.dtype, got.bits(i), want.bits(i), case.tolerance);
        if let Some(first) = (0..want.len()).find(wrong) {
            let differing = (first..want.len()).filter(wrong).count();
            let mismatch = check::mismatch(name, want.dtype, first, got.bits(first), want.bits(first));
            bail!("{mismatch} ({differing} of {} elements differ)", want.len());
        }
    }
    Ok(())
}
