//! Times calls on the device, with the host's launch overhead left out.

use std::time::Duration;

use anyhow::Result;
use web_time::Instant;

use super::{Device, report::Row};
use crate::testing::evidence::Evidence;
use crate::testing::job::{Job, POISON};
use crate::{Client, Recording, Tensor};

/// How long a sample should last: long beside a timestamp's error and a replay's start. A browser rounds timestamps to 100 µs.
const SAMPLE_MICROS: f64 = if cfg!(target_family = "wasm") { 10_000.0 } else { 2000.0 };
/// Bounds the size of a graph of tiny calls.
const MAX_CALLS: usize = 256;
/// The most batches that are queued before a timed one.
const MAX_LEAD: usize = 8;
/// A call this slow needs few samples, and its launch does not count.
const SLOW_MICROS: f64 = 20_000.0;
/// The least time reported, so that rates stay finite.
const MIN_MICROS: f64 = 0.01;

/// Times a job, and reads back evidence of what the timed calls wrote. Until that is judged, the time means nothing.
pub async fn measure(device: &Device, job: &Job) -> Result<(Row, Evidence)> {
    let (op, operands) = (&job.op, job.upload(&device.client)?);
    sync(&operands).await?;

    let started = Instant::now();
    let outputs = op.allocate(&device.client, &operands)?;
    sync(&outputs).await?;
    let first_call_millis = started.elapsed().as_secs_f64() * 1e3;

    let restore = || operands[op.in_place()].iter().zip(&outputs).try_for_each(|(x, out)| crate::copy_into(x, out));
    let overhead = if op.in_place().is_empty() { 0.0 } else { Batch::record(device, &restore).await?.micros().await? };
    let work = || restore().and_then(|()| op.write(&operands, &outputs));
    let batch = Batch::record(device, &work).await?;
    outputs.iter().try_for_each(poison)?;
    sync(&outputs).await?;
    let micros = (batch.micros().await? - overhead).max(MIN_MICROS);
    sync(&outputs).await?;

    let written = outputs.iter().map(|out| out.len() * out.dtype().size()).sum::<usize>();
    let bytes = job.input_bytes(written) + written;
    let (first_call_millis, captured) = (Some(first_call_millis), Some(batch.graph.is_some()));
    let row = Row { micros, bytes: bytes as u64, first_call_millis, captured, ..Row::default() };
    Ok((row, Evidence::read(job, &outputs).await?))
}

/// Fills a dense tensor on the device, which is far quicker than an upload.
fn poison(out: &Tensor) -> crate::Result<()> {
    let element = Tensor::from_bytes(out.client(), vec![POISON; out.dtype().size()], out.dtype(), [1])?;
    crate::copy_into(&element.view([out.len()], [0], 0)?, &out.view([out.len()], [1], out.offset())?)
}

async fn sync(tensors: &[Tensor]) -> crate::Result<()> {
    for tensor in tensors {
        tensor.sync_async().await?;
    }
    Ok(())
}

/// Enough calls for one sample, in a graph where the device can capture them.
pub struct Batch<'a> {
    device: &'a Device,
    call: &'a dyn Fn() -> crate::Result<()>,
    calls: usize,
    slow: bool,
    /// Batches that keep the device busy while the timed one is queued.
    lead: usize,
    graph: Option<Recording>,
}

impl<'a> Batch<'a> {
    /// Warms up, and sizes the batch by one call.
    pub async fn record(device: &'a Device, call: &'a dyn Fn() -> crate::Result<()>) -> Result<Self> {
        let mut batch = Self { device, call, calls: 1, slow: false, lead: 1, graph: None };
        call()?;
        let once = batch.least_sample().await?;
        batch.calls = ((SAMPLE_MICROS / once).ceil() as usize).clamp(1, MAX_CALLS);
        batch.slow = once > SLOW_MICROS;
        // A call that fails for a reason of its own fails again when it is timed plainly.
        batch.graph = crate::record(&device.client, || batch.call_plainly()).ok();
        if batch.slow {
            batch.lead = 0;
        } else if !device.software {
            // A batch of tiny calls is far shorter than a sample, and may end before a busy host has queued the next.
            batch.lead = ((SAMPLE_MICROS / batch.least_sample().await?).round() as usize).clamp(1, MAX_LEAD);
        }
        Ok(batch)
    }

    /// The median time of one call.
    pub async fn micros(&self) -> Result<f64> {
        let started = Instant::now();
        while !self.device.software && started.elapsed() < warm_up(&self.device.client) {
            self.sample().await?;
        }
        let mut samples = Vec::new();
        for _ in 0..if self.slow { 3 } else { 9 } {
            samples.push(self.sample().await?);
        }
        Ok((median(samples) / self.calls as f64).max(MIN_MICROS))
    }

    fn call_plainly(&self) -> crate::Result<()> {
        (0..self.calls).try_for_each(|_| (self.call)())
    }

    fn launch(&self) -> Result<()> {
        Ok(self.graph.as_ref().map_or_else(|| self.call_plainly(), Recording::replay)?)
    }

    /// A time to size batches by. A host that stalls during one sample would make a tiny call seem slow, and leave it alone
    /// in its batch.
    async fn least_sample(&self) -> Result<f64> {
        let mut least = f64::INFINITY;
        for _ in 0..if self.device.software { 1 } else { 3 } {
            least = least.min(self.sample().await?);
        }
        Ok(least)
    }

    /// The time of the whole batch.
    async fn sample(&self) -> Result<f64> {
        // A software adapter's own clock may not see its kernels, and the host's is as good there.
        let stamped = if self.device.software { None } else { self.device_time().await? };
        let duration = match stamped {
            Some(duration) => duration,
            None => wall_time(&self.device.client, || self.launch()).await?,
        };
        Ok(duration.as_secs_f64() * 1e6)
    }

    /// `None` if the device measured nothing.
    async fn device_time(&self) -> Result<Option<Duration>> {
        let client = &self.device.client;
        (0..self.lead).try_for_each(|_| self.launch())?;
        let Ok(window) = client.profile_start() else { return Ok(None) };
        self.launch().inspect_err(|_| client.profile_abandon(window))?;
        let Ok(profile) = client.profile_end(window) else { return Ok(None) };
        Ok(profile.resolve().await.map(|ticks| ticks.duration()).filter(|duration| !duration.is_zero()))
    }
}

/// How long a GPU is kept busy before it is timed. Its clocks fall to a sixth while the host prepares for some seconds, and
/// NVIDIA's Vulkan driver raises them only under load, in up to three steps that are 200 ms apart.
pub const WARM_UP: Duration = Duration::from_millis(700);

/// CUDA holds the clocks up, and so needs no [`WARM_UP`].
pub fn warm_up(client: &Client) -> Duration {
    if client.name() == "cuda" { Duration::ZERO } else { WARM_UP }
}

/// From an idle device to an idle device.
pub async fn wall_time(client: &Client, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    client.sync().await?;
    let started = Instant::now();
    work()?;
    client.sync().await?;
    Ok(started.elapsed())
}

/// Of at least one value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
