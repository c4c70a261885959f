//! What is timed, and how.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::Result;
use burn::tensor::{Device, Tensor};
use cubeops::testing::bench::WARM_UP;

/// The least time between two waits for the device, which so count for little.
const ROUND: Duration = Duration::from_millis(15);
/// Of these the quickest counts: where the host sets the pace, the others vary by a factor of two.
const ROUNDS: usize = 9;

type Prepare = Box<dyn FnOnce(&Device) -> Result<Calls>>;

pub struct Case {
    pub name: String,
    pub prepare: Prepare,
    /// Burn cannot run it without `install`.
    pub needs_install: bool,
}

impl Case {
    pub fn new(name: impl Into<String>, prepare: impl FnOnce(&Device) -> Result<Calls> + 'static) -> Self {
        Self { name: name.into(), prepare: Box::new(prepare), needs_install: false }
    }
}

/// Queues some work, and returns its results so that they outlive the launch.
pub type Call = Box<dyn FnMut() -> Result<Box<dyn Any>>>;

pub fn call<const D: usize, T: 'static>(
    x: &Tensor<D>,
    operation: impl Fn(Tensor<D>) -> cubeops::Result<T> + 'static,
) -> Call {
    let x = x.clone();
    Box::new(move || Ok(Box::new(operation(x.clone())?)))
}

/// How Burn's own call runs.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// Fusion would skip it, unless the queue ran before its results are dropped.
    Fused,
    /// Slowly enough to time one call, and the same after `install`.
    OnHost,
}

/// The ways to run a case.
pub struct Calls {
    burn: Call,
    kind: Kind,
    by_trait: Option<Call>,
}

impl Calls {
    pub fn new(burn: Call) -> Self {
        Self { burn, kind: Kind::Plain, by_trait: None }
    }

    pub fn fused(burn: Call) -> Self {
        Self { kind: Kind::Fused, ..Self::new(burn) }
    }

    pub fn on_host(burn: Call) -> Self {
        Self { kind: Kind::OnHost, ..Self::new(burn) }
    }

    pub fn by_trait(self, call: Call) -> Self {
        Self { by_trait: Some(call), ..self }
    }

    /// The microseconds of each way that this process has.
    pub fn time(mut self, device: &Device, installed: bool) -> Result<Vec<(&'static str, f64)>> {
        let mut times = Vec::new();
        match (self.kind, installed) {
            (Kind::OnHost, true) => {}
            (Kind::OnHost, false) => times.push(("Burn", run(&mut self.burn, 1, false, device)?)),
            (kind, _) => times
                .push((if installed { "install" } else { "Burn" }, time(&mut self.burn, kind == Kind::Fused, device)?)),
        }
        if let Some(call) = self.by_trait.as_mut().filter(|_| installed) {
            times.push(("Trait", time(call, false, device)?));
        }
        Ok(times)
    }
}

/// The microseconds of a call, over `calls` of them.
fn run(call: &mut Call, calls: u32, flushes: bool, device: &Device) -> Result<f64> {
    device.sync()?;
    let start = Instant::now();
    for _ in 0..calls {
        let _results = call()?;
        if flushes {
            device.flush()?;
        }
    }
    device.sync()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
}

fn time(call: &mut Call, flushes: bool, device: &Device) -> Result<f64> {
    // The first calls tune, and the next ones compile what won, fill the memory pool and raise the clocks.
    run(call, 2, flushes, device)?;
    let (start, mut calls) = (Instant::now(), 2);
    for round in 0.. {
        calls = ((ROUND.as_secs_f64() * 1e6 / run(call, calls, flushes, device)?) as u32).max(2);
        if round > 1 && start.elapsed() > WARM_UP {
            break;
        }
    }
    (0..ROUNDS).try_fold(f64::INFINITY, |least, _| Ok(least.min(run(call, calls, flushes, device)?)))
}
