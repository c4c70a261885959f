//! Checking a device, in both forms of each operation.

use anyhow::{Context, Result, bail, ensure};

use super::case::{Case, Refused};
use super::evidence::{self, Evidence};
use super::job::{Job, POISON, download, is_unsupported};
use super::{reference::Array, text::reason, workload::Workload};
use crate::{Client, DType, Error, Tensor};

/// How some checks ended.
#[derive(Debug, Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub unsupported: usize,
}

impl Tally {
    /// Counts a check, and says why if it failed.
    pub fn count(&mut self, outcome: Result<()>) -> Option<String> {
        match outcome {
            Ok(()) => self.passed += 1,
            Err(error) if error.is::<Refused>() => self.passed += 1,
            Err(error) if is_unsupported(&error) => self.unsupported += 1,
            Err(error) => {
                self.failed += 1;
                return Some(reason(&error));
            }
        }
        None
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} passed, {} failed, {} unsupported", self.passed, self.failed, self.unsupported)
    }
}

/// Checks a workload against the reference.
pub async fn workload(workload: &Workload, client: &Client) -> Result<()> {
    let job = workload.generate(u64::MAX)?;
    in_both_forms(&job, client, async |results| Evidence::read(&job, results).await?.judge(&job)).await
}

/// Checks a case file's answers, or its refusal.
pub async fn case(case: &Case, client: &Client) -> Result<()> {
    if case.refused {
        return expect_refusal(case.job.run(client));
    }
    expect_answers(case)?;
    let judge = async |results: &[Tensor]| {
        expect_forms(case, results.iter().map(|result| (result.dtype(), result.shape())))?;
        let mut arrays = Vec::new();
        for result in results {
            arrays.push(download(result).await?);
        }
        compare(case, &arrays)
    };
    in_both_forms(&case.job, client, judge).await
}

pub(super) fn expect_refusal<T>(outcome: crate::Result<T>) -> Result<()> {
    match outcome {
        Ok(_) => bail!("the call succeeded, but must be refused"),
        // None is a verdict on the arguments.
        Err(
            error @ (Error::Device(_)
            | Error::Driver { .. }
            | Error::Hosted { .. }
            | Error::OutOfBounds { .. }
            | Error::Unsupported { .. }),
        ) => Err(error.into()),
        Err(_) => Ok(()),
    }
}

pub(super) fn expect_answers(case: &Case) -> Result<()> {
    let names = case.job.op.signature().results;
    ensure!(!case.answers.is_empty(), "nothing to check: the file has no `expect.{}`", names[0]);
    for name in case.answers.keys() {
        ensure!(names.contains(&name.as_str()), "`expect.{name}` is of no result, expected {}", names.join(", "));
    }
    Ok(())
}

/// Call it before any reading, as a wild view can make a result huge.
pub(super) fn expect_forms<'a>(case: &Case, results: impl Iterator<Item = (DType, &'a [usize])>) -> Result<()> {
    case.job.op.signature().results.into_iter().zip(results).try_for_each(|(name, got)| {
        case.answers.get(name).map_or(Ok(()), |want| evidence::form(name, got, (want.dtype, &want.shape)))
    })
}

async fn in_both_forms(job: &Job, client: &Client, judge: impl AsyncFn(&[Tensor]) -> Result<()>) -> Result<()> {
    let results = job.run(client)?;
    judge(&results).await?;
    if !job.op.in_place().is_empty() {
        return Ok(());
    }
    let outputs = results.iter().map(poisoned).collect::<crate::Result<Vec<_>>>()?;
    job.op.write(&job.upload(client)?, &outputs).context("in the `_into` form")?;
    judge(&outputs).await.context("in the `_into` form")
}

/// A new tensor that is laid out like a dense `result`, so that writing it compiles no new kernel.
fn poisoned(result: &Tensor) -> crate::Result<Tensor> {
    let bytes = vec![POISON; result.len() * result.dtype().size()];
    Tensor::from_bytes(result.client(), bytes, result.dtype(), [result.len()])?.view(
        result.shape(),
        result.strides(),
        0,
    )
}

pub(super) fn compare(case: &Case, results: &[Array]) -> Result<()> {
    for (&name, got) in case.job.op.signature().results.iter().zip(results) {
        let Some(want) = case.answers.get(name) else { continue };
        let wrong = |&i: &usize| !crate::reference::matches(want.dtype, got.bits(i), want.bits(i), case.tolerance);
        if let Some(first) = (0..want.len()).find(wrong) {
            let differing = (first..want.len()).filter(wrong).count();
            let mismatch = evidence::mismatch(name, want.dtype, first, got.bits(first), want.bits(first));
            bail!("{mismatch} ({differing} of {} elements differ)", want.len());
        }
    }
    Ok(())
}
