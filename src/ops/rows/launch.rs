//! Launching the row-wise skeleton as its plan says.

use cubecl::prelude::BufferArg;

use super::plan::{MAX_SOURCES, Plan, Problem};
use crate::expr::Input;
use crate::kernels::{expr::ExpressionLaunch, io::Access, rows::*};
use crate::launch::{Grid, Launch, first_offsets, number};
use crate::ops::terms::Terms;
use crate::tensor::layout::{Axis, volume};
use crate::{DType, Result, Tensor};

/// A valid call, with a result that is not empty.
pub(super) struct Call<'a> {
    pub kind: Kind,
    pub axes: &'a [usize],
    pub epsilon: f64,
    /// In the result's shape.
    pub parameters: &'a [Input<'a>],
    /// Of the normalised value, and then of those.
    pub epilogue: ExpressionLaunch,
    pub out: &'a Tensor,
}

/// Some operands, whose views are numbered from `first`.
fn sources(launch: &mut Launch, plan: &Plan, operands: &[Input], first: usize) -> Vec<SourceLaunch> {
    let source = |(x, view): (&Input, usize)| SourceLaunch {
        reader: launch.operand(x.tensor.as_deref(), x.dtype().size(), plan.access(view), plan.config.width),
        step: plan.steps[view],
    };
    operands.iter().zip(first..).map(source).collect()
}

fn parts_of(words: BufferArg, table: &Tensor, config: Config) -> PartsLaunch {
    PartsLaunch { words, count: table.shape()[1], whole: table.shape()[1] == 1, config }
}

impl Call<'_> {
    pub fn run(self, mut terms: Terms) -> Result<()> {
        let (lead, capabilities) = (terms.lead(), terms.lead().capabilities());
        // The output and the statistics take a binding each.
        terms.fit(MAX_SOURCES.min(capabilities.bindings() - 2 - self.parameters.len()))?;
        let (operands, out) = (terms.operands()?, &*self.out.for_arithmetic(capabilities));
        let inputs = operands.iter().chain(self.parameters).map(|x| &x.view);
        let views = Vec::from_iter([&out.layout].into_iter().chain(inputs));
        let along = |axis: usize| Axis {
            extent: out.shape()[axis],
            strides: std::array::from_fn(|which| views.get(which).map_or(0, |view| view.strides[axis])),
        };
        let problem = Problem {
            kind: self.kind,
            views: views.len(),
            dtype: out.dtype,
            kept: (0..out.rank()).filter(|axis| !self.axes.contains(axis)).map(along).collect(),
            reduced: self.axes.iter().map(|&axis| along(axis)).collect(),
            offsets: std::array::from_fn(|which| views.get(which).map_or(0, |view| view.offset)),
        };
        let plan = &Plan::new(problem, capabilities, lead.tuning());
        let (config, origins) = (plan.config, &plan.offsets[..views.len()]);
        let rows = |launch: &mut Launch| RowsLaunch {
            sources: sources(launch, plan, &operands, SOURCES).into_iter().collect(),
            terms: terms.compile(&operands),
            rows: first_offsets(&plan.rows, origins),
            row_count: volume(&plan.rows),
            vectors: first_offsets(&plan.vectors, &vec![0; origins.len()]),
            vector_count: volume(&plan.vectors),
            length: number((volume(&plan.vectors) * config.width) as f64, config.dtype),
            tiles: (plan.tiles > 1).then_some(plan.tiles).into(),
            cubes: plan.cubes(),
            config,
        };
        let parts = (plan.tiles > 1).then(|| statistics(&terms, plan, &rows)).transpose()?;

        let (mut launch, whole_vectors) = (Launch::new(lead), plan.access(OUT) == Access::Aligned);
        let arguments = RowwiseLaunch {
            rows: rows(&mut launch),
            parts: parts.map(|x| parts_of(launch.words(&x), &x, config)).into(),
            epsilon: number(self.epsilon, config.dtype),
            epilogue: self.epilogue,
            parameters: sources(&mut launch, plan, self.parameters, SOURCES + operands.len()).into_iter().collect(),
            out: launch.writer(out, if whole_vectors { config.width } else { 1 }, false),
            out_step: (!whole_vectors).then_some(plan.steps[OUT]).into(),
            format: capabilities.format(out.dtype),
        };
        // SAFETY: rows and vectors are clamped to their counts, and only those that exist are written.
        unsafe { launch.run::<Rowwise>(Grid { cubes: plan.cubes(), units: config.group.units }, arguments) }
    }
}

/// The statistics of rows of several tiles: by row, by part, and by word.
fn statistics(terms: &Terms, plan: &Plan, rows: &dyn Fn(&mut Launch) -> RowsLaunch) -> Result<Tensor> {
    let (lead, config, row_count) = (terms.lead(), plan.config, volume(&plan.rows));
    let table =
        |count: usize| lead.allocate(terms.op(), DType::U32, &[row_count, count, config.reducer().state_size() / 4]);
    let (tiles, mut launch, units) = (table(plan.tiles)?, Launch::new(lead), config.group.units);
    let parts = parts_of(launch.words_mut(&tiles), &tiles, config);
    let arguments = TileStatisticsLaunch { rows: rows(&mut launch), parts };
    // SAFETY: rows and vectors are clamped to their counts, and each tile has room for its statistics.
    unsafe { launch.run::<TileStatistics>(Grid { cubes: plan.cubes(), units }, arguments) }?;
    if !plan.merges {
        return Ok(tiles);
    }
    let (whole, mut launch) = (table(1)?, Launch::new(lead));
    let arguments = MergeStatisticsLaunch {
        parts: parts_of(launch.words(&tiles), &tiles, config),
        merged: parts_of(launch.words_mut(&whole), &whole, config),
        rows: row_count,
    };
    // SAFETY: a cube reads the parts of one row, and writes one.
    unsafe { launch.run::<MergeStatistics>(Grid { cubes: row_count, units }, arguments) }.map(|()| whole)
}
