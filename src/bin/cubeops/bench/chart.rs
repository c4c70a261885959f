//! A report as an SVG chart: a row for each workload, with each time over the floor on a logarithmic axis.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::{
    Circle, Color, Cross, DrawingArea, IntoDrawingArea, IntoFont, PathElement, RGBColor, Rectangle, SVGBackend,
    TriangleMarker, WHITE,
};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::Report;
use crate::text::one_line;

const MARGIN: i32 = 16;
const ROW_HEIGHT: i32 = 20;
const PLOT_WIDTH: i32 = 680;
/// A generous mean for the font. The viewer picks the font, so text cannot be measured here.
const CHARACTER_WIDTH: i32 = 7;
/// Longer names are cut.
const MAX_CHARACTERS: usize = 80;

/// The axis ends at this ratio, so that a sort on the CPU does not squeeze all the rest. Larger ones are drawn there.
const MAX_RATIO: f64 = 256.0;

const INK: RGBColor = RGBColor(34, 34, 34);
const GRID: RGBColor = RGBColor(205, 205, 205);
const STRIPE: RGBColor = RGBColor(244, 244, 244);
/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Point = (i32, i32);

#[derive(Clone, Copy)]
enum Marker {
    /// Ours.
    Dot,
    Cross,
    Triangle,
    Square,
}

/// A device or a peer.
struct Series {
    label: String,
    marker: Marker,
    colour: RGBColor,
    /// The time over the floor, for each row of the chart.
    ratios: Vec<Option<f64>>,
}

/// Where things go.
struct Frame {
    /// The corners of the plot.
    start: Point,
    end: Point,
    /// The base-2 logarithms of the ratios at its left and right edges.
    low: f64,
    high: f64,
}

impl Frame {
    fn x(&self, ratio: f64) -> i32 {
        self.start.0
            + ((ratio.min(MAX_RATIO).log2() - self.low) / (self.high - self.low) * f64::from(PLOT_WIDTH)).round() as i32
    }

    fn y(&self, row: usize) -> i32 {
        self.start.1 + row as i32 * ROW_HEIGHT + ROW_HEIGHT / 2
    }
}

pub fn render(report: &Report<'_>) -> Result<String> {
    let has_floor = |workload: &&str| {
        report.devices.iter().filter_map(|device| device.rows.get(*workload)).any(|row| row.floor_micros.is_some())
    };
    let workloads: Vec<&str> = report.workloads.iter().copied().filter(has_floor).collect();
    let series = series(report, &workloads);
    let labels: Vec<String> = workloads.iter().map(|workload| label(workload)).collect();

    let left = 2 * MARGIN + labels.iter().map(|label| width(label)).max().unwrap_or(0);
    let legend = legend(&series, left + PLOT_WIDTH);
    let top = legend.last().map_or(MARGIN, |at| at.1) + 2 * ROW_HEIGHT;
    let logarithms = || series.iter().flat_map(|series| &series.ratios).flatten().map(|ratio| ratio.log2());
    let frame = Frame {
        start: (left, top),
        end: (left + PLOT_WIDTH, top + labels.len() as i32 * ROW_HEIGHT),
        low: logarithms().fold(0.0, f64::min) - 0.15,
        high: logarithms().fold(1.0, f64::max).min(MAX_RATIO.log2()) + 0.15,
    };

    let mut svg = String::new();
    {
        let size = ((frame.end.0 + 2 * MARGIN) as u32, (frame.end.1 + ROW_HEIGHT + MARGIN) as u32);
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        let title = "Time over the floor: the job's bytes at the rate of a streaming add. Less is better.";
        write(&canvas, title, (MARGIN, MARGIN + 4), HPos::Left)?;
        for (series, &(x, y)) in series.iter().zip(&legend) {
            mark(&canvas, series, (x + 5, y))?;
            write(&canvas, &series.label, (x + 16, y), HPos::Left)?;
        }
        axes(&canvas, &frame, &labels)?;
        // Ours come first in the legend, and lie on top.
        for series in series.iter().rev() {
            for (row, ratio) in series.ratios.iter().enumerate() {
                if let Some(ratio) = ratio {
                    mark(&canvas, series, (frame.x(*ratio), frame.y(row)))?;
                }
            }
        }
        canvas.present()?;
    }
    Ok(svg)
}

fn series(report: &Report<'_>, workloads: &[&str]) -> Vec<Series> {
    let mut series = Vec::new();
    let colour = |position: usize| COLOURS[position % COLOURS.len()];
    for device in &report.devices {
        let ratio = |workload: &&str| device.rows.get(*workload).and_then(|row| row.over(row.floor_micros));
        let note = if device.rows.values().any(|row| row.shrunk) { " (shrunk)" } else { "" };
        series.push(Series {
            label: format!("cubeops, {}{note}", label(device.name)),
            marker: Marker::Dot,
            colour: colour(series.len()),
            ratios: workloads.iter().map(ratio).collect(),
        });
    }
    for (peer, marker) in report.peers.iter().zip([Marker::Cross, Marker::Triangle, Marker::Square].into_iter().cycle())
    {
        let ratio = |workload: &&str| peer.rows.get(*workload).and_then(|row| row.over(report.floor(workload)));
        let ratios = workloads.iter().map(ratio).collect();
        series.push(Series { label: label(peer.name), marker, colour: colour(series.len()), ratios });
    }
    series
}

/// Where each entry of the legend starts, in lines under the title that end by `right`.
fn legend(series: &[Series], right: i32) -> Vec<Point> {
    let (mut x, mut y) = (MARGIN, MARGIN + 8 + ROW_HEIGHT);
    let place = |series: &Series| {
        let taken = width(&series.label) + 2 * MARGIN;
        if x > MARGIN && x + taken > right {
            (x, y) = (MARGIN, y + ROW_HEIGHT);
        }
        x += taken;
        (x - taken, y)
    };
    series.iter().map(place).collect()
}

/// The rows with their names, and a line at powers of two.
fn axes(canvas: &Canvas<'_>, frame: &Frame, labels: &[String]) -> Result<()> {
    for (row, label) in labels.iter().enumerate() {
        let y = frame.y(row);
        if row.is_multiple_of(2) {
            let corners = [(MARGIN, y - ROW_HEIGHT / 2), (frame.end.0, y + ROW_HEIGHT / 2)];
            canvas.draw(&Rectangle::new(corners, STRIPE.filled()))?;
        }
        write(canvas, label, (MARGIN + 4, y), HPos::Left)?;
    }
    // At most about a dozen lines, of which the floor is always one.
    let step = ((frame.high - frame.low) / 12.0).ceil() as i32;
    for power in (frame.low.ceil() as i32..=frame.high.floor() as i32).filter(|power| power % step == 0) {
        let ratio = 2_f64.powi(power);
        let (x, colour) = (frame.x(ratio), if power == 0 { INK } else { GRID });
        canvas.draw(&PathElement::new(vec![(x, frame.start.1), (x, frame.end.1)], colour.stroke_width(1)))?;
        for y in [frame.start.1 - ROW_HEIGHT / 2, frame.end.1 + ROW_HEIGHT / 2] {
            write(canvas, &format!("{}{ratio}×", if ratio == MAX_RATIO { "≥" } else { "" }), (x, y), HPos::Center)?;
        }
    }
    Ok(())
}

fn mark(canvas: &Canvas<'_>, series: &Series, at: Point) -> Result<()> {
    let (filled, outlined) = (series.colour.mix(0.85).filled(), series.colour.stroke_width(2));
    match series.marker {
        Marker::Dot => canvas.draw(&Circle::new(at, 5_i32, filled))?,
        Marker::Cross => canvas.draw(&Cross::new(at, 4_i32, outlined))?,
        Marker::Triangle => canvas.draw(&TriangleMarker::new(at, 6_i32, filled))?,
        Marker::Square => canvas.draw(&Rectangle::new([(at.0 - 4, at.1 - 4), (at.0 + 4, at.1 + 4)], outlined))?,
    }
    Ok(())
}

/// The backend escapes what XML needs escaped.
fn write(canvas: &Canvas<'_>, text: &str, at: Point, anchor: HPos) -> Result<()> {
    let style = ("sans-serif", 15.0).into_font().color(&INK).pos(Pos::new(anchor, VPos::Center));
    Ok(canvas.draw_text(text, &style, at)?)
}

/// A user's text, without the characters that XML cannot hold.
fn label(text: &str) -> String {
    let text = one_line(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

fn width(label: &str) -> i32 {
    label.chars().count() as i32 * CHARACTER_WIDTH
}
