//! Launching a reduction, and then the tree over its partial states.

use super::plan::{Partition, Plan, Problem, VIEWS, axis};
use crate::expr::Input;
use crate::kernels::collective::{InboxLaunch, inbox_words};
use crate::kernels::{expr::ExpressionLaunch, io::Access, numeric::Reducer, reduce::*};
use crate::launch::{Grid, Launch, first_offsets, number};
use crate::tensor::layout::{Axes, Axis, volume};
use crate::{DType, Result, Strategy, Tensor};

/// Polls for a chunk that another cube reduces at the same time: some microseconds.
const INBOX_POLLS: usize = 16;

/// A valid reduction with an output that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Reduction<'a> {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    pub reducer: Reducer,
    pub operands: &'a [Input<'a>],
    pub divisor: Option<usize>,
    /// At most one of these two, which has the offsets [`SIDE`].
    pub bias: Option<&'a Tensor>,
    pub means: Option<&'a Tensor>,
    pub out: &'a Tensor,
}

impl Reduction<'_> {
    pub fn plan(&self, kept: Axes<VIEWS>, reduced: Axes<VIEWS>, batch: Axis<VIEWS>, strategy: Strategy) -> Plan {
        let written = [Some(self.out), self.bias.or(self.means)].map(|x| x.map_or(0, |x| x.layout.offset));
        let offsets = axis(0, written.into_iter().chain(self.operands.iter().map(|x| x.view.offset))).strides;
        let sizes = self.operands.iter().map(|x| x.dtype().size()).collect();
        let stored = self.operands[0].tensor.as_ref().map_or(4, |a| a.stored_size());
        let problem =
            Problem { kept, reduced, batch, offsets, sizes, stored, reducer: self.reducer, is_partial: false };
        Plan::new(problem, strategy, self.lead.capabilities(), self.lead.tuning())
    }

    /// `then` is an expression of the reduced value and the bias.
    pub fn run(&self, plan: &Plan, stage: StageArgs, then: Option<ExpressionLaunch>) -> Result<()> {
        let Some(rest) = &plan.rest else { return self.launch(plan, stage, then, self.out, 0) };
        // Each value of the states has a row, which starts on a `Vec128`.
        let pitch = (plan.partition.chunks * plan.problem.outputs()).next_multiple_of(4);
        let states =
            self.lead.allocate(self.op, self.reducer.dtype.widened().unsigned(), &[self.reducer.values(), pitch])?;
        self.launch(plan, stage, None, &states, pitch)?;
        Reduction { operands: &[Input::whole(&states)], ..*self }.run(rest, StageArgs::Partials(pitch), then)
    }

    fn launch(
        &self,
        plan: &Plan,
        stage: StageArgs,
        then: Option<ExpressionLaunch>,
        out: &Tensor,
        pitch: usize,
    ) -> Result<()> {
        let &Plan { ref problem, ref partition, whole_vectors, .. } = plan;
        let Partition { width, items, stacked, batch, unroll, group, chunks, chunk, .. } = *partition;
        let (capabilities, kept, rows) = (self.lead.capabilities(), problem.kept[0], problem.batch);
        let mut launch = Launch::counting(self.lead, volume(&problem.reduced).max(problem.outputs()));
        let source = |reader, which: usize, step| SourceLaunch {
            reader,
            step,
            item: kept.strides[which],
            row: rows.strides[which],
        };
        let sources = self.operands.iter().zip(&plan.reads).zip(A..).map(|((x, read), which)| {
            source(launch.operand(x.tensor.as_deref(), x.dtype().size(), read.access, read.width), which, read.step)
        });
        let (sources, is_last) = (sources.collect(), plan.rest.is_none());
        let epilogue = is_last.then(|| EpilogueLaunch {
            divisor: self.divisor.map(|count| number(count as f64, self.reducer.dtype)).into(),
            then: then.into(),
            bias: self.bias.map(|bias| source(launch.reader(bias, Access::Strided, 1), SIDE, 0)).into(),
        });
        let means = self.means.filter(|_| is_last);
        let target = TargetLaunch {
            values: launch.writer(out, if whole_vectors { items } else { 1 }, false),
            means: means
                .map(|means| MeansLaunch { writer: launch.writer(means, 1, true), item: kept.strides[SIDE] })
                .into(),
            item: kept.strides[OUT],
            row: rows.strides[OUT],
            chunk: problem.outputs(),
            pitch,
            epilogue: epilogue.into(),
            format: capabilities.format(out.dtype),
            whole_vectors,
        };

        let in_groups = |extent: usize, size: usize| GroupedLaunch {
            last_start: (!extent.is_multiple_of(size) || (partition.is_general && size > 1))
                .then(|| extent - size)
                .into(),
            size,
        };
        let (batches, views) = (rows.extent.div_ceil(batch), problem.operands().end);
        let work = WorkLaunch {
            kept: first_offsets(&partition.groups, &problem.offsets[..views]),
            groups: volume(&partition.groups),
            items: in_groups(kept.extent, items),
            steps: first_offsets(&partition.steps, &[0; VIEWS][..views]),
            step_count: volume(&partition.steps),
            vectors: in_groups(problem.reduced[0].extent, width / items),
            batch: in_groups(rows.extent, batch),
            batches,
            cubes: partition.cubes(),
            chunks,
            chunk,
        };
        let inbox = partition.collects.then(|| self.inbox(&mut launch, problem.outputs(), chunks)).transpose()?.into();
        let config = Config { reducer: self.reducer, group, width, items, stacked, unroll, batch };
        let grid = Grid { cubes: batches * partition.cubes() * chunks, units: group.units };
        // SAFETY: every group, step and batch is clamped to its axis, and the views were checked against their buffers.
        unsafe { launch.run::<Reduce>(grid, ReduceLaunch { sources, stage, target, work, inbox, config }) }
    }

    fn inbox(&self, launch: &mut Launch, outputs: usize, senders: usize) -> Result<InboxLaunch> {
        let len = outputs * inbox_words(senders, self.reducer.state_size() / 4);
        let words = launch.atomics(&self.lead.allocate(self.op, DType::U32, &[len])?);
        Ok(InboxLaunch { words, senders, patience: self.lead.capabilities().patience(INBOX_POLLS) })
    }
}
