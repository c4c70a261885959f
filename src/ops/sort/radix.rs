//! Plans and launches of the radix sort.

use super::job::{Job, Outputs, Rows, reader};
use crate::{
    Capabilities, DType, Result, Tensor,
    kernels::{
        collective::plane::sub_plane_size,
        io::binding::BindingArgs,
        numeric::key::Key,
        sort::radix::{
            Config, DIGITS, Downsweep, DownsweepLaunch, OWN_COUNT, Offsets, SegmentsLaunch, SpineScan, SpineScanLaunch,
            TablesLaunch, Upsweep, UpsweepLaunch, Values,
        },
    },
    launch::{Grid, Launch},
    ops::elementwise::fill,
};

/// A cube adds up the counts of this many segments itself, which is quicker than a launch that scans them.
const FEW_SEGMENTS: usize = 32;
/// Tiles in a segment, at most, so that no unit loops longer than a software driver allows.
const MAX_TILES: usize = 256;

#[derive(Debug)]
struct Plan {
    config: Config,
    /// Keys that one cube counts.
    segment: usize,
}

impl Plan {
    fn new(key: Key, has_values: bool, rows: usize, len: usize, capabilities: &Capabilities) -> Self {
        let plane = capabilities.plane;
        // Each sub-plane has a table of digits, so a small shared memory has fewer sub-planes.
        let sub_planes = if capabilities.shared_bytes >= 32 << 10 { 8 } else { 4 };
        let units = (sub_planes * sub_plane_size(plane)).min(capabilities.units());
        // Meeting in shared memory takes a fifth of the instructions of ballots, but a barrier more.
        let ballots = plane.is_some() && !capabilities.plane_barriers;
        // Large tiles write long runs of each digit. Small ones keep the device busy when there are few keys.
        let items = match rows * len / capabilities.parallelism {
            _ if !capabilities.unrolls => 4,
            ..512 => 8,
            // More small tiles run at once. That gains more than long runs do, but for very long rows.
            _ if capabilities.short_of_shared && len < 16384 * capabilities.parallelism => 12,
            512..4096 => 16,
            4096..16384 => 22,
            _ => 28,
        };
        let values = match (has_values, capabilities.short_of_shared) {
            (false, _) => Values::Absent,
            (true, false) => Values::Beside,
            (true, true) => Values::After,
        };
        let mut config =
            Config { key, offsets: Offsets::Alone, units, items: items.min(32 / key.stored), values, plane, ballots };
        while 4 * config.shared_words() > capabilities.shared_bytes {
            config.items -= 1;
        }
        let tiles = len.div_ceil(config.tile());
        let segment = (rows * tiles).div_ceil(2 * capabilities.parallelism).min(MAX_TILES) * config.tile();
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

pub(crate) fn sort(job: &Job) -> Result<()> {
    let outputs = &job.outputs;
    let plan = Plan::new(job.key, outputs.values.is_some(), job.rows(), job.len(), job.capabilities());
    let passes = Passes::new(job, plan)?;
    let last = passes.plan.config.passes() - 1;

    // A payload of a word or less travels as the value. A wider one is picked by position at the end.
    let (mut values, payload) = match &outputs.payload {
        Some(payload) if payload.size() <= 4 => (Some(payload.clone()), None),
        payload => (None, payload.clone()),
    };
    let whole = |rows: &Option<Rows>| rows.clone().filter(|_| outputs.keep == job.len());
    let key_buffers = double_buffer(job, last, job.keys.size(), whole(&outputs.keys), Some(&job.keys))?;
    let value_size = values.as_ref().map_or(4, |values| values.size());
    let value_output = whole(&outputs.values).filter(|rows| payload.is_none() && rows.size() == value_size);
    let value_buffers = outputs
        .values
        .as_ref()
        .map(|_| double_buffer(job, last, value_size, value_output, values.as_ref()))
        .transpose()?;
    let mut keys = job.keys.clone();
    for pass in 0..last {
        let to_values = value_buffers.as_ref().map(|double_buffer| double_buffer[pass].clone());
        let to = Outputs { keys: Some(key_buffers[pass].clone()), values: to_values, payload: None, keep: job.len() };
        passes.run(pass, &keys, values.as_ref(), &to)?;
        (keys, values) = (key_buffers[pass].clone(), to.values);
    }
    passes.run(last, &keys, values.as_ref(), &Outputs { payload, ..outputs.clone() })
}

/// Where elements of `size` bytes lie after each pass before the `last`. They go back and forth between two places: their
/// `output`, and their `input` if that is scratch, where possible.
fn double_buffer(job: &Job, last: usize, size: usize, output: Option<Rows>, input: Option<&Rows>) -> Result<Vec<Rows>> {
    // The place after the even passes, and after the odd ones.
    let mut places = [None, None];
    if size >= 4 || job.capabilities().narrow {
        places[1] = input.filter(|input| input.is_scratch).cloned();
        places[last % 2] = output.or(places[last % 2].take());
    }
    for place in places.iter_mut().take(last).filter(|place| place.is_none()) {
        *place = Some(job.scratch(job.len(), size)?);
    }
    Ok((0..last).filter_map(|pass| places[pass % 2].clone()).collect())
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
    fn segments(&self, launch: &mut Launch, size: usize) -> (SegmentsLaunch, usize) {
        let (rows, per_row) = (self.job.rows(), self.job.len().div_ceil(size));
        (SegmentsLaunch { rows, length: self.job.length(launch), per_row, count: per_row, size }, rows * per_row)
    }

    fn run(&self, pass: usize, keys: &Rows, values: Option<&Rows>, to: &Outputs) -> Result<()> {
        let config = self.plan.config;
        let looks_back = config.offsets == Offsets::LookBack;
        if let Some(tables) = self.tables.as_ref().filter(|_| pass == 0 || !looks_back) {
            self.count(pass, keys, tables)?;
        }
        let mut launch = self.job.launch();
        let (segments, cubes) = self.segments(&mut launch, if looks_back { config.tile() } else { self.plan.segment });
        let mut bind = |table: &Tensor| {
            if looks_back { BindingArgs::Atomics(launch.atomics(table)) } else { launch.scalars(table) }
        };
        let tables =
            self.tables.as_ref().map(|[counts, totals]| TablesLaunch { counts: bind(counts), totals: bind(totals) });
        let arguments = DownsweepLaunch {
            keys: keys.reader(&mut launch),
            values: reader(values, &mut launch),
            results: to.args(&mut launch),
            tables: tables.into(),
            segments,
            pass,
            config,
        };
        // SAFETY: the tables were sized for these segments, and a key is written only within its row.
        unsafe { launch.run::<Downsweep>(Grid { cubes, units: config.units }, arguments) }
    }

    fn count(&self, pass: usize, keys: &Rows, [counts, totals]: &[Tensor; 2]) -> Result<()> {
        let (job, config) = (self.job, self.plan.config);
        let looks_back = config.offsets == Offsets::LookBack;
        if looks_back {
            fill(&job.lead, 0, totals)?;
        }
        let mut launch = job.launch();
        let (segments, cubes) = self.segments(&mut launch, self.plan.segment);
        let arguments = UpsweepLaunch {
            keys: keys.reader(&mut launch),
            counts: launch.words_mut(counts),
            totals: looks_back.then(|| launch.atomics(totals)).into(),
            segments,
            pass,
            config,
        };
        // SAFETY: the tables were sized for these segments.
        unsafe { launch.run::<Upsweep>(Grid { cubes, units: config.units }, arguments) }?;
        if config.offsets != Offsets::Scanned {
            return Ok(());
        }
        let (mut launch, units) = (job.launch(), job.capabilities().units());
        let arguments = SpineScanLaunch {
            counts: launch.words_mut(counts),
            totals: launch.words_mut(totals),
            segments: self.segments(&mut launch, self.plan.segment).0,
            units,
            plane: config.plane,
        };
        // SAFETY: the same.
        unsafe { launch.run::<SpineScan>(Grid { cubes: job.rows() * DIGITS, units }, arguments) }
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
