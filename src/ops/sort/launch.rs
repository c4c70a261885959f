//! Launching a sort as its plan says.

use super::call::RowPlan;
use super::job::{Job, Outputs};
use super::network::Tiling;
use super::plan::{Plan, Problem, Step};
use super::radix::{DoubleBuffer, Place, Radix};
use crate::kernels::{collective::DIGITS, sort::*};
use crate::launch::{Grid, Launch};
use crate::ops::{elementwise::fill, scan::scanning};
use crate::tensor::layout::Layout;
use crate::{DType, Error, Result, ScanOp, Tensor};

/// Polls for the counts of a tile that started earlier: several times as long as a tile takes.
const LOOK_BACK_POLLS: usize = 128;

impl RowPlan for Plan {
    const NEW: fn(Problem) -> Self = Self::new;

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn launch(&self, job: &Job) -> Result<()> {
        match self.step {
            Step::Packed { config: config @ PackedConfig { network, .. }, slots, ref remainder } => {
                let (mut launch, mut heads, mut remainders) = (job.launch(), job.clone(), None);
                if let Some((room, plan)) = remainder {
                    let rest = job.part(slots, job.len() - slots).for_positions()?;
                    plan.launch(&rest)?;
                    let (order, len) = (rest.positions().row_reader(&mut launch), rest.outputs.keep);
                    let (halvings, rows) = (len.next_power_of_two().ilog2() as usize, network.tile() / slots);
                    remainders = Some(RemaindersLaunch { order, len, halvings, slots: *room, rows });
                    heads = job.part(0, slots);
                }
                let (tiles, cubes) = heads.tiles(&mut launch, network.tile(), slots);
                let (keys, results) = (job.keys.row_reader(&mut launch), job.outputs.args(&mut launch));
                let arguments = SortPackedLaunch { keys, results, tiles, remainders: remainders.into(), config };
                // SAFETY: a tile reads and writes only the rows and columns that exist.
                unsafe { launch.run::<SortPacked>(Grid { cubes, units: network.units }, arguments) }
            }
            Step::Bitonic { tiling, stores_keys } => bitonic(job, tiling, stores_keys),
            Step::Radix(ref radix) => radix.launch(job),
            Step::Sample(sample) => sample.launch(job),
        }
    }
}

fn bitonic(job: &Job, Tiling { network, slots, .. }: Tiling, stores_keys: bool) -> Result<()> {
    let (key, units) = (job.key, network.units);
    // A tile is a power of two wherever a row has several.
    let tile_bits = network.tile().ilog2() as usize;
    let row_bits = tile_bits + job.len().div_ceil(network.tile()).next_power_of_two().ilog2() as usize;
    let words = network.words - 1;
    let scratch = |size: usize| job.scratch(job.len(), size);
    let positions = (job.len() > slots).then(|| scratch(4)).transpose()?;
    let ordered_keys = (positions.is_some() && stores_keys).then(|| scratch(4 * words)).transpose()?;
    let records = |launch: &mut Launch| {
        positions.as_ref().map(|positions| RecordsLaunch {
            positions: launch.words_mut(positions),
            ordered_keys: ordered_keys.as_ref().map(|ordered_keys| launch.words_mut(ordered_keys)).into(),
            keys: (!stores_keys).then(|| SourceKeysLaunch { reader: job.keys.row_reader(launch), key }).into(),
            pitch: job.len(),
            words,
        })
    };
    for bits in tile_bits..=row_bits {
        let half = 1 << (bits - 1);
        for top in (tile_bits + 1..=bits).rev().step_by(network.steps()) {
            let (mut launch, cubes) = (job.launch(), 1 << (row_bits - tile_bits));
            let arguments = MergeAcrossLaunch {
                records: records(&mut launch).expect("a row of several tiles has records"),
                length: job.length(&mut launch),
                rows: job.rows(),
                cubes,
                half,
                low: top - network.steps(),
                network,
                mirrored: top == bits,
            };
            // SAFETY: a window reads and writes only the positions before the row's end.
            unsafe { launch.run::<MergeAcross>(Grid { cubes: job.rows() * cubes, units }, arguments) }?;
        }
        let (mut launch, phase) = (job.launch(), Phase { first: bits == tile_bits, last: bits >= row_bits });
        let (tiles, cubes) = job.tiles(&mut launch, network.tile(), slots);
        let arguments = SortTilesLaunch {
            keys: job.keys.row_reader(&mut launch),
            records: records(&mut launch).into(),
            results: if phase.last { &job.outputs } else { &Outputs::NONE }.args(&mut launch),
            tiles,
            half,
            key,
            network,
            phase,
        };
        // SAFETY: a tile reads and writes only the rows and columns that exist.
        unsafe { launch.run::<SortTiles>(Grid { cubes, units }, arguments) }?;
    }
    Ok(())
}

impl Radix {
    fn launch(&self, job: &Job) -> Result<()> {
        let (outputs, last) = (&job.outputs, self.config.passes() - 1);
        let table = |words: usize| job.lead.allocate(job.op, DType::U32, &[words]);
        let tables = self.tables.map(|[counts, sums]| Ok::<_, Error>([table(counts)?, table(sums)?])).transpose()?;
        let (mut values, payload) =
            if self.moves_payload { (outputs.payload.clone(), None) } else { (None, outputs.payload.clone()) };
        let key_buffers = resolve(job, self.keys, Some(&job.keys), outputs.keys.as_ref())?;
        let value_buffers = resolve(job, self.values, values.as_ref(), outputs.values.as_ref())?;
        let between = |pass: usize| {
            let [keys, values] = [&key_buffers, &value_buffers].map(|buffers| buffers[pass % 2].clone());
            Outputs { keys, values, payload: None, keep: job.len() }
        };
        let mut keys = job.keys.clone();
        for pass in 0..=last {
            if let Some(tables) = tables.as_ref().filter(|_| pass == 0 || self.config.offsets != Offsets::LookBack) {
                self.count(job, pass, &keys, tables)?;
            }
            let to = if pass == last { Outputs { payload: payload.clone(), ..outputs.clone() } } else { between(pass) };
            self.pass(job, (pass, pass == 0), tables.as_ref(), (&keys, values.as_ref()), &to)?;
            if pass == 0 && self.has_spare {
                self.pass(job, (1, true), tables.as_ref(), (&keys, values.as_ref()), &between(1))?;
            }
            (keys, values) = (to.keys.unwrap_or(keys), to.values);
        }
        Ok(())
    }

    fn pass(
        &self,
        job: &Job,
        (slot, is_first): (usize, bool),
        tables: Option<&[Tensor; 2]>,
        (keys, values): (&Tensor, Option<&Tensor>),
        to: &Outputs,
    ) -> Result<()> {
        let (config, looks_back) = (self.config, self.config.offsets == Offsets::LookBack);
        let schedule = ScheduleLaunch { slot, is_first: is_first.into(), has_spare: self.has_spare.into() };
        let mut launch = job.launch();
        let (segments, cubes) = segments(job, &mut launch, if looks_back { config.tile() } else { self.segment });
        let tables = match tables {
            Some([table, _]) if looks_back => {
                let capabilities = job.lead.capabilities();
                let patience = (!capabilities.look_back).then(|| capabilities.patience(LOOK_BACK_POLLS));
                TablesArgs::LookBack(launch.atomics(table), patience.into())
            }
            Some([counts, sums]) => TablesArgs::Sums(launch.words(if sums.is_empty() { counts } else { sums })),
            None => TablesArgs::Absent,
        };
        let (keys, values) = (keys.row_reader(&mut launch), values.map(|values| values.row_reader(&mut launch)).into());
        let arguments =
            DownsweepLaunch { keys, values, results: to.args(&mut launch), tables, segments, schedule, config };
        // SAFETY: the tables were sized for these segments, and a key is written only within its row.
        unsafe { launch.run::<Downsweep>(Grid { cubes, units: config.ranking.units }, arguments) }
    }

    fn count(&self, job: &Job, pass: usize, keys: &Tensor, [counts, sums]: &[Tensor; 2]) -> Result<()> {
        let (config, looks_back) = (self.config, self.config.offsets == Offsets::LookBack);
        if looks_back {
            let counters_and_totals = entry(job.rows(), config);
            fill(&job.lead, 0, &counts.with(counts.layout.narrow(0, 0, counters_and_totals)))?;
        }
        let mut launch = job.launch();
        let (parts, cubes) = segments(job, &mut launch, self.segment);
        let arguments = UpsweepLaunch {
            keys: keys.row_reader(&mut launch),
            table: launch.atomics(counts),
            segments: parts,
            pass,
            config,
        };
        // SAFETY: the tables were sized for these segments.
        unsafe { launch.run::<Upsweep>(Grid { cubes, units: config.ranking.units }, arguments) }?;
        if sums.is_empty() {
            return Ok(());
        }
        let table = |words: &Tensor| words.with(Layout::contiguous(&[job.rows(), cubes / job.rows(), DIGITS]));
        scanning(job.op, &table(counts).into(), ScanOp::Sum.along(1), Some(&table(sums))).map(drop)
    }
}

fn resolve(
    job: &Job,
    places: DoubleBuffer,
    input: Option<&Tensor>,
    output: Option<&Tensor>,
) -> Result<[Option<Tensor>; 2]> {
    let [even, odd] = places.map(|place| match place {
        None => Ok(None),
        Some(Place::Input) => Ok(input.cloned()),
        Some(Place::Output) => Ok(output.cloned()),
        Some(Place::Scratch(size)) => job.scratch(job.len(), size).map(Some),
    });
    Ok([even?, odd?])
}

/// The rows in segments of `size`, and how many there are in all.
fn segments(job: &Job, launch: &mut Launch, size: usize) -> (SegmentsLaunch, usize) {
    let (rows, per_row) = (job.rows(), job.len().div_ceil(size));
    (SegmentsLaunch { rows, length: job.length(launch), per_row, count: per_row, size }, rows * per_row)
}
