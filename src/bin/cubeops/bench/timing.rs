//! Times calls on the device, with the host's launch overhead left out.

use std::time::{Duration, Instant};

use anyhow::Result;
use cubecl::future::block_on;
use cubeops::{Client, Recording, Tensor};

use super::report::Row;
use crate::devices::Device;
use cubeops::testing::evidence::Evidence;
use cubeops::testing::job::{Job, POISON};

/// How long a sample should last: long beside a timestamp's error and a replay's start.
const SAMPLE_MICROS: f64 = 2000.0;
/// How long a device that idles is kept busy before it is timed.
const WAKE: Duration = Duration::from_millis(250);
/// Bounds the size of a graph of tiny calls.
const MAX_CALLS: usize = 256;
/// A call this slow needs few samples, and its launch does not count.
const SLOW_MICROS: f64 = 20_000.0;
/// The least time reported, so that rates stay finite.
const MIN_MICROS: f64 = 0.01;

/// Times a job, and reads back evidence of what the timed calls wrote. Until that is judged, the time means nothing.
pub fn measure(device: &Device, job: &Job) -> Result<(Row, Evidence)> {
    let (op, operands) = (&job.op, job.upload(&device.client)?);
    operands.iter().try_for_each(Tensor::sync)?;

    let started = Instant::now();
    let outputs = op.allocate(&device.client, &operands)?;
    outputs.iter().try_for_each(Tensor::sync)?;
    let first_call_millis = started.elapsed().as_secs_f64() * 1e3;

    let restore = || operands[op.in_place()].iter().zip(&outputs).try_for_each(|(x, out)| cubeops::copy_into(x, out));
    let overhead = if op.in_place().is_empty() { 0.0 } else { Batch::record(device, &restore)?.micros()? };
    let work = || restore().and_then(|()| op.write(&operands, &outputs));
    let batch = Batch::record(device, &work)?;
    outputs.iter().try_for_each(poison)?;
    let micros = (batch.micros()? - overhead).max(MIN_MICROS);
    outputs.iter().try_for_each(Tensor::sync)?;

    let written = outputs.iter().map(|out| out.len() * out.dtype().size()).sum::<usize>();
    let bytes = job.input_bytes(written) + written;
    let (first_call_millis, captured) = (Some(first_call_millis), Some(batch.graph.is_some()));
    let row = Row { micros, bytes: bytes as u64, first_call_millis, captured, ..Row::default() };
    Ok((row, Evidence::read(job, &outputs)?))
}

/// Fills a dense tensor on the device, which is far quicker than an upload.
fn poison(out: &Tensor) -> cubeops::Result<()> {
    let element = Tensor::from_bytes(out.client(), vec![POISON; out.dtype().size()], out.dtype(), [1])?;
    cubeops::copy_into(&element.view([out.len()], [0], 0)?, &out.view([out.len()], [1], out.offset())?)?;
    out.sync()
}

/// Enough calls for one sample, in a graph where the device can capture them.
pub struct Batch<'a> {
    device: &'a Device,
    call: &'a dyn Fn() -> cubeops::Result<()>,
    calls: usize,
    slow: bool,
    graph: Option<Recording>,
}

impl<'a> Batch<'a> {
    /// Warms up, and sizes the batch by one call.
    pub fn record(device: &'a Device, call: &'a dyn Fn() -> cubeops::Result<()>) -> Result<Self> {
        let mut batch = Self { device, call, calls: 1, slow: false, graph: None };
        call()?;
        let once = batch.sample()?;
        batch.calls = ((SAMPLE_MICROS / once).ceil() as usize).clamp(1, MAX_CALLS);
        batch.slow = once > SLOW_MICROS;
        // A call that fails for a reason of its own fails again when it is timed plainly.
        batch.graph = cubeops::record(&device.client, || batch.call_plainly()).ok();
        Ok(batch)
    }

    /// The median time of one call.
    pub fn micros(&self) -> Result<f64> {
        // A GPU lowers its clocks while the host prepares, and Vulkan's driver raises them only under load.
        let started = Instant::now();
        while !self.device.software && self.device.client.name() != "cuda" && started.elapsed() < WAKE {
            self.sample()?;
        }
        let samples = (0..if self.slow { 3 } else { 9 }).map(|_| self.sample()).collect::<Result<Vec<_>>>()?;
        Ok((median(samples) / self.calls as f64).max(MIN_MICROS))
    }

    fn call_plainly(&self) -> cubeops::Result<()> {
        (0..self.calls).try_for_each(|_| (self.call)())
    }

    fn launch(&self) -> Result<()> {
        Ok(self.graph.as_ref().map_or_else(|| self.call_plainly(), Recording::replay)?)
    }

    /// The time of the whole batch.
    fn sample(&self) -> Result<f64> {
        // A software adapter's own clock may not see its kernels, and the host's is as good there.
        let stamped = if self.device.software { None } else { self.device_time()? };
        let duration = stamped.map_or_else(|| wall_time(&self.device.client, || self.launch()), Ok)?;
        Ok(duration.as_secs_f64() * 1e6)
    }

    /// `None` if the device measured nothing.
    fn device_time(&self) -> Result<Option<Duration>> {
        let client = &self.device.client;
        if !self.slow {
            // Keeps the device busy while the timed launch is queued.
            self.launch()?;
        }
        let Ok(window) = client.profile_start() else { return Ok(None) };
        self.launch().inspect_err(|_| client.profile_abandon(window))?;
        let ticks = client.profile_end(window).ok().and_then(|profile| block_on(profile.resolve()));
        Ok(ticks.map(|ticks| ticks.duration()).filter(|duration| !duration.is_zero()))
    }
}

/// From an idle device to an idle device.
pub fn wall_time(client: &Client, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    block_on(client.sync())?;
    let started = Instant::now();
    work()?;
    block_on(client.sync())?;
    Ok(started.elapsed())
}

/// Of at least one value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
