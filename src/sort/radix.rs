//! Plans and launches of the radix sort.

use super::job::{Job, Outputs, Rows, lines};
use crate::{
    Capabilities, DType, Result, Tensor,
    kernels::{
        cube::voters,
        sort::{
            key::Key,
            radix::{Config, DIGITS, OWN_COUNT, Offsets, SegmentsLaunch, TablesLaunch, count, scan, scatter},
        },
    },
    launch::{cube, grid, knob},
    map::fill,
};

/// A cube adds up the counts of this many segments itself, which is quicker than a launch that scans them.
const FEW_SEGMENTS: usize = 32;
/// Tiles in a segment, at most, so that no unit loops longer than a software driver allows.
const MOST_TILES: usize = 256;

#[derive(Debug)]
struct Plan {
    config: Config,
    /// Keys that one cube counts.
    segment: usize,
}

impl Plan {
    fn new(key: Key, tagged: bool, rows: usize, len: usize, capabilities: &Capabilities) -> Self {
        let plane = capabilities.plane;
        // Each group of voters has a table of digits, so a small shared memory has fewer groups.
        let groups = if capabilities.shared_bytes >= 32 << 10 { 8 } else { 4 };
        let units = (groups * voters(plane)).min(capabilities.units());
        // Meeting in shared memory takes a fifth of the instructions of ballots, but a barrier more.
        let ballots = plane.is_some() && !capabilities.plane_barriers;
        // Large tiles write long runs of each digit. Small ones keep the device busy when there are few keys.
        let items = match rows * len / capabilities.parallelism {
            _ if !capabilities.unrolls => 4,
            ..512 => 8,
            512..4096 => 16,
            4096..16384 => 22,
            _ => knob("X_ITEMS", 28),
        };
        let mut config =
            Config { key, offsets: Offsets::Alone, units, items: items.min(32 / key.stored), tagged, plane, ballots };
        while 4 * config.shared_words() > capabilities.shared_bytes {
            config.items -= 1;
        }
        let tiles = len.div_ceil(config.tile());
        let segment = (rows * tiles).div_ceil(2 * capabilities.parallelism).min(MOST_TILES) * config.tile();
        // The last tile's count includes its padding.
        let looks_back = capabilities.look_back && len + config.tile() < OWN_COUNT as usize;
        config.offsets = match len.div_ceil(segment) {
            _ if tiles == 1 => Offsets::Alone,
            _ if looks_back => Offsets::LookBack,
            ..=FEW_SEGMENTS => Offsets::Summed,
            _ => Offsets::Scanned,
        };
        Self { config, segment }
    }
}

/// A sort's plan, and its tables of counts and of totals.
struct Passes<'a> {
    job: &'a Job,
    plan: Plan,
    tables: Option<[Tensor; 2]>,
}

pub(super) fn sort(job: &Job) -> Result<()> {
    let outputs = &job.outputs;
    let plan = Plan::new(job.key, outputs.tags.is_some(), job.rows(), job.len(), job.capabilities());
    let passes = Passes::new(job, plan)?;
    let last = passes.plan.config.passes() - 1;

    // A payload of a word or less travels as the tag. A wider one is picked by position at the end.
    let (mut tags, payload) = match &outputs.payload {
        Some(payload) if payload.size <= 4 => (Some(payload.clone()), None),
        payload => (None, payload.clone()),
    };
    let scratch = |_| -> Result<Outputs> {
        let keys = Some(job.scratch(job.len(), job.key.stored)?);
        let tags = outputs.tags.as_ref().map(|_| job.scratch(job.len(), 1)).transpose()?;
        Ok(Outputs { keys, tags, payload: None, keep: job.len() })
    };
    let scratch: Vec<Outputs> = (0..last.min(2)).map(scratch).collect::<Result<_>>()?;
    let mut keys = job.keys.clone();
    for pass in 0..last {
        let to = &scratch[pass % 2];
        passes.run(pass, &keys, tags.as_ref(), to);
        (keys, tags) = (to.keys.clone().expect("scratch has keys"), to.tags.clone());
    }
    passes.run(last, &keys, tags.as_ref(), &Outputs { payload, ..outputs.clone() });
    Ok(())
}

impl<'a> Passes<'a> {
    fn new(job: &'a Job, plan: Plan) -> Result<Self> {
        let (rows, config) = (job.rows(), plan.config);
        let table = |words: usize| job.lead.allocate(job.op, DType::U32, &[words]);
        let per_pass = config.passes() * DIGITS;
        let tables = match config.offsets {
            Offsets::Alone => None,
            Offsets::LookBack => Some([
                table(rows * job.len().div_ceil(config.tile()) * per_pass)?,
                table(rows * per_pass + config.passes())?,
            ]),
            _ => Some([table(rows * job.len().div_ceil(plan.segment) * DIGITS)?, table(rows * DIGITS)?]),
        };
        Ok(Self { job, plan, tables })
    }

    /// The rows in segments of `size`, and how many there are in all.
    fn segments(&self, size: usize) -> (SegmentsLaunch, usize) {
        let per_row = self.job.len().div_ceil(size);
        (SegmentsLaunch::new(self.job.rows(), self.job.length(), per_row, per_row, size), self.job.rows() * per_row)
    }

    fn run(&self, pass: usize, keys: &Rows, tags: Option<&Rows>, to: &Outputs) {
        let (job, config) = (self.job, self.plan.config);
        let capabilities = job.capabilities();
        let looks_back = config.offsets == Offsets::LookBack;
        if let Some(tables) = self.tables.as_ref().filter(|_| pass == 0 || !looks_back) {
            self.count(pass, keys, tables);
        }
        let (segments, cubes) = self.segments(if looks_back { config.tile() } else { self.plan.segment });
        // SAFETY: the counts are those of these keys, so every key lands within its row.
        unsafe {
            scatter::launch_unchecked(
                job.lead.client(),
                grid(capabilities, cubes),
                cube(config.units),
                job.addresses(),
                keys.lines(capabilities),
                lines(tags, capabilities),
                to.args(capabilities),
                self.tables.as_ref().map(|[counts, totals]| TablesLaunch::new(counts.buffer(), totals.buffer())).into(),
                segments,
                pass,
                config,
            );
        }
    }

    fn count(&self, pass: usize, keys: &Rows, [counts, totals]: &[Tensor; 2]) {
        let (job, config) = (self.job, self.plan.config);
        let capabilities = job.capabilities();
        let looks_back = config.offsets == Offsets::LookBack;
        if looks_back {
            fill(&job.lead, 0, totals);
        }
        let (segments, cubes) = self.segments(self.plan.segment);
        // SAFETY: the tables were sized for these segments.
        unsafe {
            count::launch_unchecked(
                job.lead.client(),
                grid(capabilities, cubes),
                cube(config.units),
                job.addresses(),
                keys.lines(capabilities),
                counts.buffer(),
                looks_back.then(|| totals.buffer()).into(),
                segments,
                pass,
                config,
            );
            if config.offsets == Offsets::Scanned {
                scan::launch_unchecked(
                    job.lead.client(),
                    grid(capabilities, job.rows() * DIGITS),
                    cube(capabilities.units()),
                    job.addresses(),
                    counts.buffer(),
                    totals.buffer(),
                    self.segments(self.plan.segment).0,
                    capabilities.units(),
                    config.plane,
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_fit_any_plane_size_and_only_a_safe_device_looks_back() {
        for plane in [None, Some(4), Some(8), Some(32), Some(64), Some(128)] {
            for dtype in [DType::U8, DType::F32, DType::F64] {
                let capabilities = Capabilities { plane, ..Capabilities::minimal() };
                let config = Plan::new(Key::new(dtype, false), true, 1, 1 << 24, &capabilities).config;
                assert!(config.items > 0 && 4 * config.shared_words() <= 16 << 10, "{config:?}");
                assert!(config.units.is_multiple_of(plane.unwrap_or(32) as usize), "{config:?}");
                assert_eq!(config.offsets, Offsets::Scanned);
            }
        }
    }
}
