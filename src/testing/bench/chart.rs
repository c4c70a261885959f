//! A report as an SVG chart: a row for each workload, with each time over the floor on a logarithmic axis.

use anyhow::Result;
use plotters::prelude::*;

use super::report::{Column, Report};
use crate::testing::text::one_line;

const ROW_HEIGHT: u32 = 20;
const PLOT_WIDTH: u32 = 720;
/// A generous mean for the font. The viewer picks the font, so text cannot be measured here.
const CHARACTER_WIDTH: u32 = 7;
/// Longer names are cut.
const MAX_CHARACTERS: usize = 80;
/// The axis ends at this ratio, so that a sort on the CPU does not squeeze all the rest. Larger ones are drawn there.
const MAX_RATIO: f64 = 256.0;
const TITLE: &str = "Time ÷ the floor, which is the job's bytes at the rate of a streaming add. Less is better.";
/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [[u8; 3]; 8] = [
    [0, 114, 178],
    [230, 159, 0],
    [213, 94, 0],
    [0, 158, 115],
    [204, 121, 167],
    [0, 0, 0],
    [86, 180, 233],
    [140, 140, 140],
];

pub fn render(report: &Report<'_>) -> Result<String> {
    let floor = |device: &Column<'_>, workload: &str| device.rows.get(workload)?.floor_micros;
    let has_floor = |workload: &&str| report.devices.iter().any(|device| floor(device, workload).is_some());
    let workloads: Vec<&str> = report.workloads.iter().copied().filter(has_floor).collect();
    let columns =
        report.devices.iter().map(|device| (device, true)).chain(report.peers.iter().map(|peer| (peer, false)));
    // A point is a ratio in hundredths of a doubling, and a row. Rows count down from 0, under the legend.
    let points = |(column, ours): (&Column<'_>, bool)| -> Vec<(i32, i32)> {
        let point = |(&workload, y): (&&str, i32)| {
            let floor = if ours { floor(column, workload) } else { report.floor(workload) };
            Some(((100.0 * column.rows.get(workload)?.over(floor)?.min(MAX_RATIO).log2()).round() as i32, -y))
        };
        workloads.iter().zip(0..).filter_map(point).collect()
    };
    let xs = || columns.clone().flat_map(points).map(|point| point.0);
    let xs = xs().fold(0, i32::min) - 15..xs().fold(100, i32::max) + 30;
    let ys = -(workloads.len() as i32)..columns.clone().count() as i32 + 2;
    let powers = Vec::from_iter((xs.start / 100..=xs.end / 100).map(|power| 100 * power));
    let left = CHARACTER_WIDTH * workloads.iter().map(|name| label(name).chars().count() as u32).max().unwrap_or(0);

    let mut svg = String::new();
    {
        let size = (left + PLOT_WIDTH, ROW_HEIGHT * (ys.len() as u32 + 4));
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas);
        chart.caption(TITLE, ("sans-serif", 16)).margin(16).x_label_area_size(ROW_HEIGHT).y_label_area_size(left);
        let rows = Vec::from_iter(ys.start + 1..=0);
        let mut chart = chart.build_cartesian_2d(xs.with_key_points(powers), ys.with_key_points(rows))?;
        let ratio = |x: &i32| match f64::from(x / 100).exp2() {
            MAX_RATIO => format!("≥{MAX_RATIO}×"),
            ratio => format!("{ratio}×"),
        };
        let name = |y: &i32| label(workloads[y.unsigned_abs() as usize]);
        chart
            .configure_mesh()
            .x_label_formatter(&ratio)
            .y_label_formatter(&name)
            .label_style(("sans-serif", 15))
            .draw()?;
        for (number, (column, ours)) in columns.clone().enumerate() {
            let [red, green, blue] = COLOURS[number % COLOURS.len()];
            // Later dots are smaller, so that none hides another.
            let (colour, size) = (RGBColor(red, green, blue), if ours { 6 - 2 * number.min(2) as i32 } else { 5 });
            let style = if ours { colour.filled() } else { colour.stroke_width(2) };
            let note = if column.rows.values().any(|row| row.shrunk) { " (shrunk)" } else { "" };
            let dots = points((column, ours)).into_iter().map(|at| Circle::new(at, size, style));
            let text = format!("{}{}{note}", if ours { "cubeops, " } else { "" }, label(&column.label));
            chart.draw_series(dots)?.label(text).legend(move |at| Circle::new(at, size, style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .draw()?;
        canvas.present()?;
    }
    Ok(svg)
}

/// A user's text, without the characters that XML cannot hold. The backend escapes the rest.
fn label(text: &str) -> String {
    let text = one_line(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}
