//! Takes workloads over devices. One thread draws the next inputs and others check results, while this one measures.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use cubecl::future::block_on;
use indicatif::ProgressBar;

use crate::text;
use cubeops::testing::bench::{Device, SOFTWARE_ELEMENTS, bare, measure, report::Row};
use cubeops::testing::job::{self, Job};
use cubeops::testing::shrink::shrink;
use cubeops::testing::workload::Workload;

/// Checks that may run beside a measurement on a GPU. Each holds a workload's inputs in memory.
const OVERLAPPING_CHECKS: usize = 3;

/// A device, with the rate of its streaming add in bytes a microsecond.
type Target<'a> = (&'a Device, f64);

/// A run in progress.
pub struct Sweep {
    progress: ProgressBar,
    /// Times whose results are still being checked, oldest first.
    unchecked: VecDeque<(Row, JoinHandle<Result<()>>)>,
    rows: Vec<Row>,
    succeeded: bool,
}

impl Sweep {
    /// The rows whose results were right, and whether that is all of them.
    pub fn run(workloads: &[Workload], calls: &[&str], devices: &[Device]) -> (Vec<Row>, bool) {
        let progress = text::progress((workloads.len() + calls.len()) * devices.len());
        let mut sweep = Self { progress, unchecked: VecDeque::new(), rows: Vec::new(), succeeded: true };
        for software in [false, true] {
            let group: Vec<&Device> = devices.iter().filter(|device| device.software == software).collect();
            if !workloads.is_empty() {
                let targets: Vec<Target<'_>> = group.iter().filter_map(|device| sweep.target(device)).collect();
                if !targets.is_empty() {
                    sweep.workloads(workloads, &targets, software);
                }
            }
            // The host times the calls, so it must be quiet.
            sweep.settle(0);
            for device in group {
                sweep.calls(calls, device);
            }
        }
        sweep.progress.finish_and_clear();
        (sweep.rows, sweep.succeeded)
    }

    fn target<'a>(&mut self, device: &'a Device) -> Option<Target<'a>> {
        let name = &device.name;
        if device.software {
            self.progress.suspend(|| {
                text::note(format_args!("{name} is a software adapter, so its large workloads are shrunk"))
            });
        }
        self.progress.set_message(format!("the floor of {name}"));
        let rate =
            block_on(bare::streaming_rate(device)).inspect_err(|error| self.fail("the floor", name, error)).ok()?;
        self.progress.suspend(|| text::note(format_args!("{name} streams {} GB/s", text::figure(rate / 1e3))));
        Some((device, rate))
    }

    fn workloads(&mut self, workloads: &[Workload], targets: &[Target<'_>], software: bool) {
        let limits = targets.iter().map(|(device, _)| device.max_buffer());
        let max_buffer = limits.max().unwrap_or(0);
        let client = &targets[0].0.client;
        thread::scope(|scope| {
            // With no room in the channel, drawing stays one workload ahead.
            let (sender, jobs) = mpsc::sync_channel(0);
            scope.spawn(move || {
                for workload in workloads {
                    let sized = if software { shrink(workload, SOFTWARE_ELEMENTS, client) } else { workload.clone() };
                    let shrunk = sized.inputs != workload.inputs;
                    if sender.send((sized.generate(max_buffer).map(Arc::new), shrunk)).is_err() {
                        break;
                    }
                }
            });
            for (workload, (job, shrunk)) in workloads.iter().zip(jobs) {
                for &target in targets {
                    match &job {
                        Ok(job) => self.time(&workload.name, job, shrunk, target),
                        Err(error) => self.fail(&workload.name, &target.0.name, error),
                    }
                    self.release(target.0);
                }
            }
        });
    }

    fn calls(&mut self, calls: &[&str], device: &Device) {
        for &name in calls {
            self.progress.set_message(format!("{name} on {}", device.name));
            match block_on(bare::time_call(name, device)) {
                Ok(row) => self.record(row),
                Err(error) => self.fail(name, &device.name, &error),
            }
        }
    }

    fn time(&mut self, name: &str, job: &Arc<Job>, shrunk: bool, (device, rate): Target<'_>) {
        self.progress.set_message(format!("{} on {}", text::one_line(name), device.name));
        match block_on(measure(device, job)) {
            Ok((timed, evidence)) => {
                let (row, job) = (device.row(name, Some(rate), Row { shrunk, ..timed }), Arc::clone(job));
                self.unchecked.push_back((row, thread::spawn(move || evidence.judge(&job))));
            }
            Err(error) => self.fail(name, &device.name, &error),
        }
        // A check would take cores from a software adapter's next measurement.
        self.settle(if device.software { 0 } else { OVERLAPPING_CHECKS });
    }

    /// Waits until at most `left` checks are outstanding.
    fn settle(&mut self, left: usize) {
        while self.unchecked.len() > left {
            let Some((row, check)) = self.unchecked.pop_front() else { break };
            match check.join().unwrap_or_else(|_| Err(anyhow!("the reference failed"))) {
                Ok(()) => self.record(row),
                Err(error) => self.fail(&row.workload, &row.device, &error),
            }
        }
    }

    /// Gives the driver back the memory of finished workloads.
    fn release(&self, device: &Device) {
        if let Err(error) = device.client.memory_cleanup() {
            self.progress.suspend(|| text::note(format_args!("warning: {} kept its memory: {error}", device.name)));
        }
    }

    fn record(&mut self, row: Row) {
        self.progress.inc(1);
        if self.progress.is_hidden() {
            let (name, micros) = (text::one_line(&row.workload), text::figure(row.micros));
            text::note(format_args!("{name} on {}: {micros} µs", row.device));
        }
        self.rows.push(row);
    }

    /// Reports a workload without a time. One that the device cannot compute is no failure.
    fn fail(&mut self, name: &str, device: &str, error: &anyhow::Error) {
        let level = if job::is_unsupported(error) { "unsupported" } else { "error" };
        self.succeeded &= job::is_unsupported(error);
        self.progress.inc(1);
        self.progress.suspend(|| {
            text::note(format_args!("{level}: {} on {device}: {}", text::one_line(name), text::reason(error)))
        });
    }
}
