//! Times workloads through each interface, by the host's clock: as a graph, call by call, and on an application's memory.
//!
//! ```sh
//! cargo run --release --features "cuda hosted-cuda" --example interfaces -- --device cuda [--workloads FILE] [FILTER...]
//! ```

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use cubeops::cubecl::future::block_on;
use cubeops::testing::hosted::{Application, Staged, WgpuApplication};
use cubeops::testing::workload::{self, Workload};
use cubeops::testing::{bench::median, evidence::Evidence, job::Job};
use cubeops::{Client, Tensor, hosted::Limits};

#[derive(Parser)]
struct Arguments {
    /// cuda, or one of wgpu's APIs
    #[arg(long)]
    device: String,
    /// A workloads file, in place of the built-in one
    #[arg(long)]
    workloads: Option<PathBuf>,
    /// Take only workloads whose name holds one of these
    filters: Vec<String>,
}

/// How long a batch of calls should last: long beside its start and the wait for it.
const BATCH: Duration = Duration::from_millis(10);
/// A GPU lowers its clocks while the host prepares, and Vulkan's driver raises them only under load.
const WAKE: Duration = Duration::from_millis(300);
const MAX_CALLS: u32 = 1000;

fn main() -> Result<()> {
    let Arguments { device, workloads, filters } = Arguments::parse();
    let mut workloads: Vec<Workload> = match workloads {
        Some(path) => serde_json::from_slice(&std::fs::read(path)?)?,
        None => workload::built_in(),
    };
    workloads.retain(|workload| filters.is_empty() || filters.iter().any(|filter| workload.name.contains(filter)));
    let client = cubeops::connect(&device)?;
    #[cfg(feature = "hosted-cuda")]
    if client.name() == "cuda" {
        return report(
            &workloads,
            &client,
            &cubeops::testing::hosted::CudaApplication::open(&device, Limits::default()),
        );
    }
    ensure!(client.name().starts_with("wgpu"), "this device needs the feature `hosted-cuda`");
    report(&workloads, &client, &WgpuApplication::open(&device, Limits::default()))
}

fn report(workloads: &[Workload], client: &Client, application: &impl Application) -> Result<()> {
    println!("Microseconds a call on {}\n", client.properties().identity.name);
    println!("| Workload | Graph | `_into` | Allocating | Hosted graph | Hosted |\n|---|--:|--:|--:|--:|--:|");
    for workload in workloads {
        let job = workload.generate(u64::MAX)?;
        // Its later calls would find their keys sorted.
        if job.op.in_place().is_empty() {
            let ([graph, into, allocating], [hosted_graph, hosted]) =
                (stock(&job, client)?, hosted(&job, application)?);
            println!(
                "| `{}` | {graph:.1} | {into:.1} | {allocating:.1} | {hosted_graph:.1} | {hosted:.1} |",
                workload.name
            );
        }
    }
    Ok(())
}

/// How many calls fill a batch, given the time of so many.
fn batch_size(batch: impl Fn(u32) -> Result<Duration>) -> Result<u32> {
    batch(1)?;
    Ok((4.0 * BATCH.div_duration_f64(batch(4)?)).clamp(4.0, MAX_CALLS.into()) as u32)
}

/// The median time of one call.
fn micros(calls: u32, batch: impl Fn(u32) -> Result<Duration>) -> Result<f64> {
    let started = Instant::now();
    while started.elapsed() < WAKE {
        batch(calls)?;
    }
    let seconds = (0..7).map(|_| Ok(batch(calls)?.as_secs_f64())).collect::<Result<_>>()?;
    Ok(median(seconds) * 1e6 / f64::from(calls))
}

fn stock(job: &Job, client: &Client) -> Result<[f64; 3]> {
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
    let calls = batch_size(|calls| timed(&|| write(calls)))?;
    let plain = [micros(calls, |calls| timed(&|| write(calls)))?, micros(calls, |calls| timed(&|| allocate(calls)))?];
    let graph = cubeops::record(client, || write(calls))?;
    let replayed = micros(calls, |_| timed(&|| graph.replay()))?;
    block_on(Evidence::read(job, &outputs))?.judge(job)?;
    Ok([replayed, plain[0], plain[1]])
}

/// A graph has scratch memory of the caller's, and plain calls the host's.
fn hosted<A: Application>(job: &Job, application: &A) -> Result<[f64; 2]> {
    let staged = Staged::new(application, job, 0)?;
    let plainly = |calls: u32| {
        application.wait();
        let started = Instant::now();
        application.queue((0..calls).map(|_| staged.call()))?;
        application.wait();
        Ok(started.elapsed())
    };
    let calls = batch_size(plainly)?;
    let plain = micros(calls, plainly)?;
    let scratch = application.upload(&vec![0; staged.call()?.scratch_bytes() as usize]);
    let call = |_| staged.call().map(|call| call.scratch(A::memory(&scratch), 0));
    let batched = micros(calls, |calls| Ok(application.time_batch((0..calls).map(call))?))?;
    Evidence::of(job, staged.read()?).judge(job)?;
    Ok([batched, plain])
}
