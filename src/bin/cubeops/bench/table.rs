//! A report as Markdown, padded so that it also reads well in a terminal.

use super::permutations::PREFIX;
use super::report::{Column, Report};
use super::timing::median;
use crate::text::{figure, one_line};

pub fn render(report: &Report<'_>) -> String {
    let mut header = vec!["Workload".to_owned()];
    for device in &report.devices {
        header.extend([format!("{} µs", escape(device.name)), "GB/s".to_owned(), "× floor".to_owned()]);
    }
    header.extend(report.peers.iter().map(|peer| format!("{} µs", escape(peer.name))));

    let body: Vec<Vec<String>> = report.workloads.iter().map(|workload| cells(report, workload)).collect();
    let widths: Vec<usize> = (0..header.len())
        .map(|column| body.iter().chain([&header]).map(|cells| cells[column].chars().count()).fold(3, usize::max))
        .collect();
    let rule = |(column, &width): (usize, &usize)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    let rule: Vec<String> = widths.iter().enumerate().map(rule).collect();

    let mut lines: Vec<String> = [&header, &rule].into_iter().chain(&body).map(|cells| line(cells, &widths)).collect();
    lines.push(String::new());
    lines.extend(report.devices.iter().filter_map(adapter));
    lines.extend(report.devices.iter().filter_map(|device| permutations(report, device)));
    lines.join("\n") + "\n"
}

fn cells(report: &Report<'_>, workload: &str) -> Vec<String> {
    let mut figures: Vec<Option<f64>> = Vec::new();
    for device in &report.devices {
        let row = device.rows.get(workload);
        figures.push(row.map(|row| row.micros));
        figures.push(row.filter(|row| row.floor_micros.is_some()).map(|row| row.bytes as f64 / row.micros / 1e3));
        figures.push(row.and_then(|row| row.over(row.floor_micros)));
    }
    figures.extend(report.peers.iter().map(|peer| peer.rows.get(workload).map(|row| row.micros)));
    let figures = figures.into_iter().map(|value| value.map(figure).unwrap_or_default());
    [escape(workload)].into_iter().chain(figures).collect()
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
    let note = if shrunk { ", a software adapter, so its large workloads were shrunk" } else { "" };
    Some(format!("- {} is {}{note}.", escape(device.name), escape(adapter)))
}

/// Sums up a device's random permutations.
fn permutations(report: &Report<'_>, device: &Column<'_>) -> Option<String> {
    let rows = report.workloads.iter().filter(|name| name.starts_with(PREFIX)).filter_map(|name| device.rows.get(name));
    let ratios: Vec<(f64, &str)> =
        rows.filter_map(|row| Some((row.over(row.floor_micros)?, row.workload.as_str()))).collect();
    let &(worst, name) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "- {} over {} random permutations: median {} × floor, worst {} ({}).",
        escape(device.name),
        ratios.len(),
        figure(median(ratios.iter().map(|&(ratio, _)| ratio).collect())),
        figure(worst),
        escape(name),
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
