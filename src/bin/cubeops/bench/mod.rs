//! `cubeops bench`: times workloads, checks what it timed, and reports against each device's floor.

mod sweep;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cubeops::testing::bench::report::{self, Report, Row};
use cubeops::testing::bench::{bare, chart, permutations, table};
use cubeops::testing::{outputs, workload};

use self::sweep::Sweep;
use crate::{devices, text};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Take only workloads whose name holds one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// A workloads file, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    workloads: Option<PathBuf>,
    /// Also time this many seeded random permutations of about 256 MB
    #[arg(long, value_name = "N")]
    permutations: Option<u16>,
    /// Measure nothing, and print the workloads' names
    #[arg(long, conflicts_with_all = ["from", "peers", "json", "markdown", "chart"])]
    list: bool,
    /// Measure nothing, and report these earlier --json files
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["workloads", "permutations"])]
    from: Vec<PathBuf>,
    /// Add other libraries' times: JSON lists of {"workload", "device", "micros"}
    #[arg(long, value_name = "FILE", num_args = 1..)]
    peers: Vec<PathBuf>,
    /// Write the measurements as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the table
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write an SVG chart of each time against the floor
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, devices: &[String]) -> Result<bool> {
    let filters = &arguments.filters;
    let selects = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter.as_str()));
    let check_filters = |names: &[&str]| {
        ensure!(filters.is_empty() || !names.is_empty(), "no workload's name holds any of {filters:?}");
        for filter in filters.iter().filter(|&filter| !names.iter().any(|name| name.contains(filter))) {
            text::note(format_args!("warning: no workload's name holds {filter:?}"));
        }
        Ok(())
    };
    let peers = read_times(&arguments.peers)?;
    let inputs = arguments.workloads.iter().chain(&arguments.from).chain(&arguments.peers);
    let files = [&arguments.json, &arguments.markdown, &arguments.chart].into_iter().flatten();
    outputs::check(files.map(PathBuf::as_path), inputs.map(PathBuf::as_path))?;

    let (rows, succeeded) = if arguments.from.is_empty() {
        let mut workloads = arguments.workloads.as_deref().map_or_else(|| Ok(workload::built_in()), workload::read)?;
        ensure!(!workloads.is_empty(), "the workloads file is an empty list");
        // A user's own file stands alone, unless a filter asks for the calls too.
        let calls = arguments.workloads.is_none() || filters.iter().any(|filter| filter.starts_with("call"));
        let calls = Vec::from_iter(bare::CALLS.into_iter().filter(|name| calls && selects(name)));
        workloads.extend((0..arguments.permutations.unwrap_or(0).into()).map(permutations::workload));
        workloads.retain(|workload| selects(&workload.name));
        let names = Vec::from_iter(workloads.iter().map(|workload| workload.name.as_str()).chain(calls.clone()));
        check_filters(&names)?;
        if arguments.list {
            names.iter().try_for_each(|name| writeln!(io::stdout(), "{}", text::one_line(name)))?;
            return Ok(true);
        }
        Sweep::run(&workloads, &calls, &devices::several(devices, "all")?)
    } else {
        let rows: Vec<Row> = read_times(&arguments.from)?.into_iter().filter(|row| selects(&row.workload)).collect();
        check_filters(&Vec::from_iter(rows.iter().map(|row| row.workload.as_str())))?;
        (rows, true)
    };

    ensure!(succeeded || !rows.is_empty(), "nothing was measured, so nothing is saved");
    let report = Report::new(&rows, &peers, arguments.from.len() > 1);
    let unmatched =
        peers.iter().map(|row| row.device.as_str()).filter(|&name| report.peers.iter().all(|peer| peer.name != name));
    for name in unmatched.collect::<BTreeSet<_>>() {
        text::note(format_args!("warning: the peer {name:?} has no time for any of these workloads"));
    }
    let table = table::render(&report);
    // Measurements are dear, so one destination that fails does not cost the others.
    let saved = [
        save(arguments.json.as_deref(), || Ok(serde_json::to_string_pretty(&rows)? + "\n")),
        save(arguments.markdown.as_deref(), || Ok(table.clone())),
        save(arguments.chart.as_deref(), || chart::render(&report)),
    ];
    for error in saved.iter().filter_map(|outcome| outcome.as_ref().err()) {
        text::note(format_args!("error: {}", text::reason(error)));
    }
    io::stdout().write_all(table.as_bytes())?;
    Ok(succeeded && saved.iter().all(Result::is_ok))
}

fn save(path: Option<&Path>, contents: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, contents()?).with_context(|| format!("cannot write {}", path.display()))
}

fn read_times(paths: &[PathBuf]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for path in paths {
        report::join(&mut rows, path, text::read_json(path)?)?;
    }
    Ok(rows)
}
