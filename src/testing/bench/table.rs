//! A report as a table, and that as Markdown.

use serde::Serialize;

use super::permutations::PREFIX;
use super::report::{Column, Report};
use super::timing::median;
use crate::testing::text::{figure, one_line};

/// Plain text, in which users' names are not escaped.
#[derive(Serialize)]
pub struct Table {
    header: Vec<String>,
    body: Vec<Vec<String>>,
    notes: Vec<String>,
}

impl Table {
    pub fn of(report: &Report<'_>) -> Self {
        let mut header = vec!["Workload".to_owned()];
        for (number, device) in report.devices.iter().enumerate() {
            header.extend([format!("{} µs", device.label), "GB/s".to_owned(), "× floor".to_owned()]);
            header.extend((report.compares && number > 0).then(|| "÷ first".to_owned()));
        }
        header.extend(report.peers.iter().map(|peer| format!("{} µs", peer.label)));
        let body = report.workloads.iter().map(|workload| cells(report, workload)).collect();
        let sums = report.devices.iter().filter_map(|device| permutations(report, device));
        Self { header, body, notes: report.devices.iter().filter_map(adapter).chain(sums).collect() }
    }
}

/// Markdown, padded so that it also reads well in a terminal.
pub fn render(report: &Report<'_>) -> String {
    let Table { header, body, notes } = Table::of(report);
    let escaped = |texts: &Vec<String>| Vec::from_iter(texts.iter().map(|text| escape(text)));
    let (header, body) = (escaped(&header), Vec::from_iter(body.iter().map(escaped)));
    let widths: Vec<usize> = (0..header.len())
        .map(|column| body.iter().chain([&header]).map(|cells| cells[column].chars().count()).fold(3, usize::max))
        .collect();
    let rule = |(column, &width): (usize, &usize)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    let rule: Vec<String> = widths.iter().enumerate().map(rule).collect();

    let mut lines: Vec<String> = [&header, &rule].into_iter().chain(&body).map(|cells| line(cells, &widths)).collect();
    lines.push(String::new());
    lines.extend(escaped(&notes).iter().map(|note| format!("- {note}")));
    lines.join("\n") + "\n"
}

fn cells(report: &Report<'_>, workload: &str) -> Vec<String> {
    let mut figures: Vec<Option<f64>> = Vec::new();
    for (number, device) in report.devices.iter().enumerate() {
        let row = device.rows.get(workload);
        figures.push(row.map(|row| row.micros));
        figures.push(row.filter(|row| row.floor_micros.is_some()).map(|row| row.bytes as f64 / row.micros / 1e3));
        figures.push(row.and_then(|row| row.over(row.floor_micros)));
        if report.compares && number > 0 {
            // A shrunk workload is another job.
            let pair = row.zip(report.devices[0].rows.get(workload)).filter(|(row, first)| row.bytes == first.bytes);
            figures.push(pair.and_then(|(row, first)| row.over(Some(first.micros))));
        }
    }
    figures.extend(report.peers.iter().map(|peer| peer.rows.get(workload).map(|row| row.micros)));
    let figures = figures.into_iter().map(|value| value.map(figure).unwrap_or_default());
    [workload.to_owned()].into_iter().chain(figures).collect()
}

fn line(cells: &[String], widths: &[usize]) -> String {
    let padded = cells.iter().zip(widths).enumerate().map(|(column, (cell, &width))| {
        let padding = " ".repeat(width - cell.chars().count());
        if column == 0 { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
    });
    format!("| {} |", padded.collect::<Vec<_>>().join(" | "))
}

/// Says what a device is.
fn adapter(device: &Column<'_>) -> Option<String> {
    let adapter = device.rows.values().filter_map(|row| row.adapter.as_deref()).min()?;
    let shrunk = device.rows.values().any(|row| row.shrunk);
    let note = if shrunk { ", on which large workloads were shrunk" } else { "" };
    Some(format!("{} is {adapter}{note}.", device.name))
}

/// Sums up a device's random permutations.
fn permutations(report: &Report<'_>, device: &Column<'_>) -> Option<String> {
    let rows = report.workloads.iter().filter(|name| name.starts_with(PREFIX)).filter_map(|name| device.rows.get(name));
    let ratios: Vec<(f64, &str)> =
        rows.filter_map(|row| Some((row.over(row.floor_micros)?, row.workload.as_str()))).collect();
    let &(worst, name) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "{} over {} random permutations: median {} × floor, worst {} ({}).",
        device.name,
        ratios.len(),
        figure(median(ratios.iter().map(|&(ratio, _)| ratio).collect())),
        figure(worst),
        name,
    ))
}

/// A user's text, made to stay in its cell and to show as it is.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        // Brackets make a link only before a parenthesis, and shapes read better without backslashes.
        if "\\|*_`~<>&$".contains(character) || (character == '(' && escaped.ends_with(']')) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
