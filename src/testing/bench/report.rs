//! Measurements, as they are stored and as the table and the chart look them up.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// One workload on one device. A peer gives only the first three fields.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub workload: String,
    pub device: String,
    pub micros: f64,
    /// The fewest bytes that the job must move.
    #[serde(default)]
    pub bytes: u64,
    /// Those bytes at the rate of the device's streaming add. Rows that time the host have none.
    pub floor_micros: Option<f64>,
    pub adapter: Option<String>,
    /// Host to host, with the compiling of any kernel that no earlier job used.
    pub first_call_millis: Option<f64>,
    /// Whether graph replays were timed.
    pub captured: Option<bool>,
    /// Whether this workload was cut down, as for a software adapter.
    #[serde(default)]
    pub shrunk: bool,
}

impl Row {
    /// The time over a floor, if there is one.
    pub fn over(&self, floor: Option<f64>) -> Option<f64> {
        floor.map(|floor| self.micros / floor).filter(|ratio| ratio.is_normal() && *ratio > 0.0)
    }
}

/// Adds a file's rows to those of earlier files, so that there is at most one for a workload and a device.
///
/// A device's rows join its earlier ones, unless they are of another adapter or time some workload again. Then the device
/// is named after its file.
pub fn join(rows: &mut Vec<Row>, path: &Path, file: Vec<Row>) -> Result<()> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    for mut run in runs(path, file)? {
        let (device, workloads) = (run[0].device.clone(), run.iter().map(|row| &row.workload).collect::<HashSet<_>>());
        let is_free = |name: &String| {
            let mut column = rows.iter().filter(|row| row.device == *name);
            column.all(|row| row.adapter == run[0].adapter && !workloads.contains(&row.workload))
        };
        let names = [device.clone(), format!("{device} ({stem})")];
        let mut names = names.into_iter().chain((2_usize..).map(|number| format!("{device} ({stem}, {number})")));
        let name = names.find(is_free).expect("the names never end");
        run.iter_mut().for_each(|row| row.device.clone_from(&name));
        rows.append(&mut run);
    }
    Ok(())
}

/// A file's rows, in groups of one device and adapter that time no workload twice.
fn runs(path: &Path, rows: Vec<Row>) -> Result<Vec<Vec<Row>>> {
    let mut runs: Vec<Vec<Row>> = Vec::new();
    let (mut repeats, mut places) = (HashMap::new(), HashMap::new());
    for row in rows {
        ensure!(row.micros > 0.0, "{}: `micros` of `{}` must be above 0", path.display(), row.workload);
        let device = (row.device.clone(), row.adapter.clone());
        let repeat: &mut usize = repeats.entry((device.clone(), row.workload.clone())).or_default();
        *repeat += 1;
        let place = *places.entry((device, *repeat)).or_insert(runs.len());
        runs.resize_with(runs.len().max(place + 1), Vec::new);
        runs[place].push(row);
    }
    Ok(runs)
}

/// The times of one device or peer.
pub struct Column<'a> {
    pub name: &'a str,
    /// Its title.
    pub label: String,
    /// By workload.
    pub rows: HashMap<&'a str, &'a Row>,
}

/// Rows arranged by workload and device, each in order of first appearance.
pub struct Report<'a> {
    /// Those that we measured. A peer's others are left out.
    pub workloads: Vec<&'a str>,
    pub devices: Vec<Column<'a>>,
    pub peers: Vec<Column<'a>>,
    /// The devices are of several files: each is labelled by its adapter, and held against the first.
    pub compares: bool,
}

impl<'a> Report<'a> {
    pub fn new(rows: &'a [Row], peers: &'a [Row], compares: bool) -> Self {
        let mut seen: HashSet<&str> = HashSet::new();
        let workloads = rows.iter().map(|row| row.workload.as_str()).filter(|&name| seen.insert(name)).collect();
        let peers = columns(peers.iter().filter(|row| seen.contains(row.workload.as_str())), false);
        Self { workloads, devices: columns(rows.iter(), compares), peers, compares }
    }

    /// The floor that peers are held against: that of the first device to run the workload at full size.
    pub fn floor(&self, workload: &str) -> Option<f64> {
        let rows = self.devices.iter().filter_map(|device| device.rows.get(workload));
        rows.filter(|row| !row.shrunk).find_map(|row| row.floor_micros)
    }
}

fn columns<'a>(rows: impl Iterator<Item = &'a Row>, by_adapter: bool) -> Vec<Column<'a>> {
    let mut columns: Vec<Column<'a>> = Vec::new();
    for row in rows {
        let at = columns.iter().position(|column| column.name == row.device).unwrap_or(columns.len());
        if at == columns.len() {
            let label = match row.adapter.as_ref().filter(|_| by_adapter) {
                Some(adapter) => format!("{adapter}, {}", row.device),
                None => row.device.clone(),
            };
            columns.push(Column { name: &row.device, label, rows: HashMap::new() });
        }
        columns[at].rows.insert(&row.workload, row);
    }
    columns
}
