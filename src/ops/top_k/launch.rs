//! Launching a selection as its plan says.

use super::plan::{Plan, Step};
use crate::kernels::{collective::DIGITS, numeric::Rule, top_k::*};
use crate::launch::{Grid, Launch};
use crate::ops::{
    elementwise::fill,
    reduce::reduce_with,
    sort::{
        call::RowPlan,
        job::{Job, Outputs},
        plan::Problem,
    },
};
use crate::{DType, Result};

impl RowPlan for Plan {
    const NEW: fn(Problem) -> Self = Self::new;

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn launch(&self, job: &Job) -> Result<()> {
        let Some((len, rest)) = &self.then else { return self.step.launch(job) };
        let keys = job.lead.allocate(job.op, job.keys.dtype, &job.shape(*len))?;
        let values = job.outputs.values.as_ref().map(|_| job.scratch(*len, 4)).transpose()?;
        let candidates = Outputs { keys: Some(keys.clone()), values: values.clone(), ..job.outputs.clone() };
        self.step.launch(&Job { outputs: candidates, ..job.clone() })?;
        rest.launch(&Job { keys, outputs: Outputs { payload: values, ..job.outputs.clone() }, ..job.clone() })
    }
}

impl Step {
    fn launch(&self, job: &Job) -> Result<()> {
        match *self {
            Self::Sort(ref plan) => return plan.launch(job),
            Self::GridSelect { config, parts } => return grid_select(job, config, parts),
            _ => {}
        }
        let (mut launch, rows, len, k) = (job.launch(), job.rows(), job.len(), job.outputs.keep);
        let (keys, results) = (job.keys.row_reader(&mut launch), job.outputs.args(&mut launch));
        match *self {
            Self::Sort(_) | Self::GridSelect { .. } => unreachable!("those have returned"),
            Self::Tournament { row_slots, slots, units } => {
                let (tiles, cubes) = job.tiles(&mut launch, slots, row_slots);
                let arguments = TournamentLaunch { keys, results, tiles, k, key: job.key, slots, units };
                // SAFETY: a tile reads and writes only the rows and columns that exist, and has room for `k` winners a
                // row.
                unsafe { launch.run::<Tournament>(Grid { cubes, units }, arguments) }
            }
            Self::Threshold { config, parts } => {
                let cubes = (rows * parts).div_ceil(config.rows());
                let arguments = ThresholdSelectLaunch { keys, results, parts: job.parts(parts), config };
                // SAFETY: a part reads and writes only the rows and columns that exist, and `k` is at most half its
                // groups.
                unsafe { launch.run::<ThresholdSelect>(Grid { cubes, units: config.units }, arguments) }
            }
            Self::RadixSelect { config, parts } => {
                let grid = Grid { cubes: rows * parts, units: config.units };
                let parts = job.parts(parts);
                // SAFETY: the parts tile each row, and the outputs have room for `k` winners from each.
                unsafe { launch.run::<RadixSelect>(grid, RadixSelectLaunch { keys, results, parts, config }) }
            }
            Self::Groups { size, ref choose, ref reorder } => {
                let (x, groups, last) = (&job.keys, len / size, job.keys.rank() - 1);
                let best = job.lead.allocate(job.op, x.dtype, &job.shape(groups))?;
                let rule = Rule::Extreme { greatest: job.key.descending, nan_wins: job.key.descending };
                reduce_with(job.op, &x.with(x.layout.split(last, groups, size)), rule, &[last + 1], &best)?;
                let choice = Job { keys: best, ..job.clone() }.for_positions()?;
                choose.launch(&choice)?;
                let mut chosen = choice.positions().clone();
                if let Some((key, plan)) = reorder {
                    let keys = std::mem::replace(&mut chosen, job.scratch(k, 4)?);
                    let outputs = Outputs { keys: Some(chosen.clone()), keep: k, ..Outputs::NONE };
                    plan.launch(&Job { keys, key: *key, outputs, ..job.clone() })?;
                }
                let (chosen, candidates) = (chosen.row_reader(&mut launch), k * size + len % size);
                let (bits, ungrouped) = (size.ilog2() as usize, groups * size);
                let arguments =
                    CopyGroupsLaunch { keys, chosen, results, rows, candidates, groups: k, bits, ungrouped };
                let grid = Grid::covering(rows * candidates, job.lead.capabilities().units());
                // SAFETY: positions are clamped to the row, and units past the last row do nothing.
                unsafe { launch.run::<CopyGroups>(grid, arguments) }
            }
        }
    }
}

fn grid_select(job: &Job, config: Config, parts: usize) -> Result<()> {
    let (table, rows) = (|words: usize| job.lead.allocate(job.op, DType::U32, &[words]), job.rows());
    let (totals, counts) = (table(rows * config.key.digits() * DIGITS)?, table(rows * parts * PART_WORDS)?);
    fill(&job.lead, 0, &totals)?;
    let selection = |launch: &mut Launch| SelectionLaunch {
        keys: job.keys.row_reader(launch),
        parts: job.parts(parts),
        k: job.outputs.keep,
        totals: launch.atomics(&totals),
        config,
    };
    let grid = Grid { cubes: rows * parts, units: config.units };
    for pass in 0..config.key.digits() {
        let mut launch = job.launch();
        let arguments = CountDigitLaunch { selection: selection(&mut launch), counts: launch.words_mut(&counts), pass };
        // SAFETY: the parts tile each row, and the tables were sized for them.
        unsafe { launch.run::<CountDigit>(grid, arguments) }?;
    }
    let mut launch = job.launch();
    let (selection, counts) = (selection(&mut launch), launch.words(&counts));
    let arguments = CopyWinnersLaunch { selection, counts, results: job.outputs.args(&mut launch) };
    // SAFETY: as above, and a winner is written only within its row.
    unsafe { launch.run::<CopyWinners>(grid, arguments) }
}
