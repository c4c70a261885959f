//! Times workloads through each interface, by the host's clock: as a graph, call by call, and on an application's memory.
//!
//! ```sh
//! cargo run --release --features "cuda hosted-cuda" --example interfaces -- --device cuda [--workloads FILE] [FILTER...]
//! ```

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cubeops::cubecl::future::block_on;
use cubeops::testing::bench::{median, report::Row, warm_up};
use cubeops::testing::hosted::{Application, Staged, WgpuApplication};
use cubeops::testing::workload::{self, Workload};
use cubeops::testing::{evidence::Evidence, job::Job, job::is_unsupported, outputs};
use cubeops::{Capabilities, Client, Tensor, hosted::Limits};
use rayon::prelude::*;

#[derive(Parser)]
struct Arguments {
    /// cuda, or one of wgpu's APIs
    #[arg(long)]
    device: String,
    /// A workloads file, in place of the built-in one
    #[arg(long)]
    workloads: Option<PathBuf>,
    /// Also write the times here
    #[arg(long)]
    json: Option<PathBuf>,
    /// Take only workloads whose name holds one of these
    filters: Vec<String>,
}

/// How long a batch of calls should last: long beside its start and the wait for it.
const BATCH: Duration = Duration::from_millis(10);
const MAX_CALLS: u32 = 1000;
const INTERFACES: [&str; 5] = ["Graph", "`_into`", "Allocating", "Hosted graph", "Hosted"];

fn main() -> Result<()> {
    let Arguments { device, workloads, json, filters } = Arguments::parse();
    outputs::check(json.as_deref(), workloads.as_deref())?;
    let mut workloads = workloads.as_deref().map_or_else(|| Ok(workload::built_in()), workload::read)?;
    workloads.retain(|workload| filters.is_empty() || filters.iter().any(|filter| workload.name.contains(filter)));
    // The later calls of a sort in place would find their keys sorted.
    workloads.retain(|workload| workload.op.in_place().is_empty());
    ensure!(!workloads.is_empty(), "no workload is left to time by the filters {filters:?}, or all sort in place");
    let client = cubeops::connect(&device)?;
    let (rows, failures) = match client.name() {
        #[cfg(feature = "hosted-cuda")]
        "cuda" => {
            let application = cubeops::testing::hosted::CudaApplication::open(&device, Limits::default());
            report(&workloads, &client, &application)?
        }
        name => {
            ensure!(name.starts_with("wgpu"), "this device needs the feature `hosted-cuda`");
            report(&workloads, &client, &WgpuApplication::open(&device, Limits::default()))?
        }
    };
    if let Some(path) = json {
        fs::write(&path, serde_json::to_vec_pretty(&rows)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(failures == 0, "{failures} of {} workloads failed", workloads.len());
    Ok(())
}

/// Prints a table of times, each once its results have been checked. It also counts the workloads that fail.
fn report(workloads: &[Workload], client: &Client, application: &impl Application) -> Result<(Vec<Row>, usize)> {
    let adapter = &client.properties().identity.name;
    println!("Microseconds a call on {adapter}\n");
    println!("| Workload | {} |\n|---|--:|--:|--:|--:|--:|", INTERFACES.join(" | "));
    let (mut rows, mut failures) = (Vec::new(), 0);
    for workload in workloads {
        let name = &workload.name;
        let times = match measure(workload, client, application) {
            Ok(times) => times,
            Err(error) => {
                let has_failed = !is_unsupported(&error);
                eprintln!("{}: {name}: {error:#}", if has_failed { "error" } else { "unsupported" });
                failures += usize::from(has_failed);
                continue;
            }
        };
        println!("| `{name}` | {} |", Vec::from_iter(times.iter().map(|time| format!("{time:.1}"))).join(" | "));
        let row = |(interface, micros): (&str, f64)| Row {
            workload: name.clone(),
            device: interface.into(),
            micros,
            adapter: Some(adapter.to_string()),
            ..Row::default()
        };
        rows.extend(INTERFACES.into_iter().zip(times).map(row));
        client.memory_cleanup()?;
    }
    Ok((rows, failures))
}

/// The time through each interface. Drawing and checking never overlap a measurement: plain calls go at the host's pace.
fn measure(workload: &Workload, client: &Client, application: &impl Application) -> Result<Vec<f64>> {
    let job = workload.generate(Capabilities::of(client).max_buffer)?;
    let ((stock, first), (hosted, second)) = (stock(&job, client)?, hosted(&job, application, warm_up(client))?);
    [first, second].par_iter().try_for_each(|evidence| evidence.judge(&job))?;
    Ok([&stock[..], &hosted].concat())
}

/// How many calls fill a batch, given the time of so many. It keeps the device busy for a `warm_up` first.
fn batch_size(warm_up: Duration, batch: impl Fn(u32) -> Result<Duration>) -> Result<u32> {
    batch(1)?;
    let started = Instant::now();
    while started.elapsed() < warm_up {
        batch(64)?;
    }
    Ok((4.0 * BATCH.div_duration_f64(batch(4)?)).clamp(4.0, MAX_CALLS.into()) as u32)
}

/// The median time of one call.
fn micros(calls: u32, batch: impl Fn(u32) -> Result<Duration>) -> Result<f64> {
    batch(calls)?;
    let seconds = (0..7).map(|_| Ok(batch(calls)?.as_secs_f64())).collect::<Result<_>>()?;
    Ok(median(seconds) * 1e6 / f64::from(calls))
}

fn stock(job: &Job, client: &Client) -> Result<([f64; 3], Evidence)> {
    let operands = job.upload(client)?;
    let outputs = job.op.allocate(client, &operands)?;
    let timed = |work: &dyn Fn() -> cubeops::Result<()>| {
        outputs.iter().try_for_each(Tensor::sync)?;
        let started = Instant::now();
        work().and_then(|()| outputs[0].sync())?;
        Ok(started.elapsed())
    };
    let write = |calls: u32| (0..calls).try_for_each(|_| job.op.write(&operands, &outputs));
    let allocate = |calls: u32| (0..calls).try_for_each(|_| job.op.allocate(client, &operands).map(drop));
    let calls = batch_size(warm_up(client), |calls| timed(&|| write(calls)))?;
    let plain = [micros(calls, |calls| timed(&|| write(calls)))?, micros(calls, |calls| timed(&|| allocate(calls)))?];
    let graph = cubeops::record(client, || write(calls))?;
    let replayed = micros(calls, |_| timed(&|| graph.replay()))?;
    Ok(([replayed, plain[0], plain[1]], block_on(Evidence::read(job, &outputs))?))
}

/// A graph has scratch memory of the caller's, and plain calls the host's.
fn hosted<A: Application>(job: &Job, application: &A, warm_up: Duration) -> Result<([f64; 2], Evidence)> {
    let staged = Staged::new(application, job, 0)?;
    let plainly = |calls: u32| {
        application.wait();
        let started = Instant::now();
        application.queue((0..calls).map(|_| staged.call()))?;
        application.wait();
        Ok(started.elapsed())
    };
    let calls = batch_size(warm_up, plainly)?;
    let plain = micros(calls, plainly)?;
    let scratch = application.upload(&vec![0; staged.call()?.scratch_bytes() as usize]);
    let call = |_| staged.call().map(|call| call.scratch(A::memory(&scratch), 0));
    let batched = micros(calls, |calls| Ok(application.time_batch((0..calls).map(call))?))?;
    Ok(([batched, plain], Evidence::of(job, staged.read()?)))
}
