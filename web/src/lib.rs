//! The command's `verify` and `bench` as single steps, which the page's worker takes in turn.

use std::path::Path;

use anyhow::{Context, Result};
use cubeops::testing::bench::report::{self, Report, Row};
use cubeops::testing::bench::{self, Device, MODEST_ELEMENTS, SOFTWARE_ELEMENTS, bare, chart, table::Table};
use cubeops::testing::text::{parse_json, reason};
use cubeops::testing::verify::{self, Tally};
use cubeops::testing::{built_in, case::Case, job::is_unsupported, shrink::shrink, workload};
use serde_json::json;
use wasm_bindgen::prelude::*;

/// The most that a tensor may have in a browser.
const MAX_ELEMENTS: usize = 1 << 27;

#[wasm_bindgen]
extern "C" {
    /// A panic leaves every promise pending.
    #[wasm_bindgen(js_name = onPanic)]
    fn on_panic(message: String);
}

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| on_panic(panic.to_string())));
}

fn thrown(error: anyhow::Error) -> JsError {
    JsError::new(&reason(&error))
}

/// The GPU, opened anew if it has failed.
async fn device() -> Result<Device> {
    Ok(Device::new(cubeops::find_async("auto").await?))
}

/// Proves the GPU, and says whether it is a software adapter.
#[wasm_bindgen]
pub async fn connect() -> Result<bool, JsError> {
    Ok(device().await.map_err(thrown)?.software)
}

/// A run of checks. Each gives its reason if it fails.
#[wasm_bindgen]
pub struct Verify {
    built_in: Vec<workload::Workload>,
    tally: Tally,
}

#[wasm_bindgen]
impl Verify {
    pub fn start() -> Self {
        Self { built_in: built_in::workloads(), tally: Tally::default() }
    }

    /// Those of the built-in set.
    pub fn names(&self) -> Vec<String> {
        self.built_in.iter().map(|workload| workload.name.clone()).collect()
    }

    pub async fn built_in(&mut self, number: usize) -> Option<String> {
        let outcome = async { verify::workload(&self.built_in[number], &device().await?.client).await }.await;
        self.tally.count(outcome)
    }

    pub async fn file(&mut self, bytes: Vec<u8>) -> Option<String> {
        let check = async {
            let device = device().await?;
            verify::case(&Case::parse(&bytes, device.max_buffer())?, &device.client).await
        };
        self.tally.count(check.await)
    }

    pub fn summary(&self) -> String {
        self.tally.to_string()
    }
}

/// The last measurement of each workload.
#[wasm_bindgen]
#[derive(Default)]
pub struct Bench {
    adapter: String,
    full_size: bool,
    /// That of the streaming add, in bytes a microsecond.
    rate: f64,
    rows: Vec<Row>,
    /// How many were timed since the floor.
    pub timed: usize,
}

#[wasm_bindgen]
impl Bench {
    pub fn start() -> Self {
        Self::default()
    }

    /// Starts a run by measuring the floor. wgpu does not pass on a browser's name for its `adapter`.
    pub async fn floor(&mut self, adapter: String, full_size: bool) -> Result<(), JsError> {
        let rate = async { bare::streaming_rate(&device().await?).await }.await.map_err(thrown)?;
        (self.adapter, self.full_size, self.rate, self.timed) = (adapter, full_size, rate, 0);
        Ok(())
    }

    pub fn names() -> Vec<String> {
        workload::built_in().into_iter().map(|workload| workload.name).chain(bare::CALLS.map(String::from)).collect()
    }

    /// Times a workload. It says why if that fails, unless the device only lacks its type.
    pub async fn time(&mut self, name: String) -> Option<String> {
        let outcome = self.measure(&name).await.map(|row| {
            self.rows.retain(|earlier| earlier.workload != name);
            self.rows.push(row);
            self.timed += 1;
        });
        outcome.err().filter(|error| !is_unsupported(error)).as_ref().map(reason)
    }

    /// The measurements so far, as `bench --from` reads them.
    pub fn json(&self) -> Result<String, JsError> {
        Ok(serde_json::to_string_pretty(&self.rows)? + "\n")
    }
}

impl Bench {
    async fn measure(&self, name: &str) -> Result<Row> {
        let device = Device { adapter: self.adapter.clone(), ..device().await? };
        let Some(whole) = workload::built_in().into_iter().find(|workload| workload.name == name) else {
            return bare::time_call(name, &device).await;
        };
        let elements = match (device.software, self.full_size) {
            (true, _) => SOFTWARE_ELEMENTS,
            (false, false) => MODEST_ELEMENTS,
            (false, true) => MAX_ELEMENTS,
        };
        let sized = shrink(&whole, elements, &device.client);
        let job = sized.generate(device.max_buffer())?;
        let measured = bench::measure(&device, &job).await;
        device.client.memory_cleanup()?;
        let (timed, evidence) = measured?;
        evidence.judge(&job)?;
        Ok(device.row(name, Some(self.rate), Row { shrunk: sized.inputs != whole.inputs, ..timed }))
    }
}

/// The measurements of some files.
#[wasm_bindgen]
#[derive(Default)]
pub struct Comparison {
    rows: Vec<Row>,
    files: usize,
}

#[wasm_bindgen]
impl Comparison {
    pub fn start() -> Self {
        Self::default()
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), JsError> {
        let file = parse_json(bytes)
            .with_context(|| format!("cannot read {name} as a list of measurements"))
            .map_err(thrown)?;
        report::join(&mut self.rows, Path::new(name), file).map_err(thrown)?;
        self.files += 1;
        Ok(())
    }

    /// JSON, with the `table` and the SVG of the `chart`.
    pub fn report(&self) -> Result<String, JsError> {
        let report = Report::new(&self.rows, &[], self.files > 1);
        Ok(json!({"table": Table::of(&report), "chart": chart::render(&report).map_err(thrown)?}).to_string())
    }
}
