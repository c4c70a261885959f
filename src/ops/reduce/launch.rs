//! Launching a reduction, and then the tree over its partial states.

use super::plan::{Partition, Plan, Problem, Read};
use crate::kernels::{
    io::{Access, BindingArgs, ReaderLaunch},
    numeric::Reducer,
    reduce::*,
};
use crate::launch::{Grid, Launch, number, offset_calculator};
use crate::tensor::layout::{Axes, Axis, volume};
use crate::{Activation, DType, Result, Strategy, Tensor};

/// A valid reduction with an output that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Reduction<'a> {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    pub stage: Stage,
    pub a: &'a Tensor,
    pub b: Option<&'a Tensor>,
    pub divisor: Option<usize>,
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    pub out: &'a Tensor,
}

impl Reduction<'_> {
    pub fn plan(&self, kept: Axes<4>, reduced: Axes<2>, batch: Axis<4>, reducer: Reducer, strategy: Strategy) -> Plan {
        let offsets = [Some(self.a), self.b, Some(self.out), self.bias].map(|x| x.map_or(0, |x| x.layout.offset));
        let (size, stored) = (self.a.dtype.size(), self.a.stored_size());
        let problem = Problem { kept, reduced, batch, offsets, size, stored, reducer };
        Plan::new(problem, strategy, self.lead.capabilities(), self.lead.tuning())
    }

    pub fn run(&self, plan: &Plan) -> Result<()> {
        let Some(rest) = &plan.rest else { return self.launch(plan, self.out, None) };
        let (reducer, shape) = (plan.problem.reducer, [plan.partition.chunks, plan.problem.outputs()]);
        let allocate = || self.lead.allocate(self.op, reducer.dtype.widened().unsigned(), &shape);
        let (values, extras) = (allocate()?, reducer.has_extras().then(allocate).transpose()?);
        self.launch(plan, &values, extras.as_ref())?;
        Reduction { stage: Stage::Partials, a: &values, b: extras.as_ref(), ..*self }.run(rest)
    }

    fn launch(&self, plan: &Plan, out: &Tensor, extras: Option<&Tensor>) -> Result<()> {
        let &Plan { ref problem, ref partition, whole_vectors, .. } = plan;
        let Partition { width, items, stacked, batch, unroll, group, chunks, chunk, .. } = *partition;
        let (capabilities, kept, rows) = (self.lead.capabilities(), problem.kept[0], problem.batch);
        let mut launch = Launch::new(self.lead);
        let mut source = |x: Option<&Tensor>, which: usize, Read { access, width, step }: Read| {
            let absent = ReaderLaunch { binding: BindingArgs::Absent, access: Access::Strided, size: 4 };
            let reader = x.map_or(absent, |x| launch.reader(x, access, width));
            let format = capabilities.format(x.map_or(DType::U32, Tensor::dtype));
            SourceLaunch { reader, step, item: kept.strides[which], row: rows.strides[which], format }
        };
        let (a, b) = (source(Some(self.a), A, plan.reads[A]), source(self.b, B, plan.reads[B]));
        let epilogue = plan.rest.is_none().then(|| {
            let bias =
                self.bias.map(|bias| source(Some(bias), BIAS, Read { access: Access::Strided, width: 1, step: 0 }));
            let divisor = self.divisor.map(|count| number(count as f64, problem.reducer.dtype));
            EpilogueLaunch { divisor: divisor.into(), bias: bias.into(), activation: self.activation }
        });
        let target = TargetLaunch {
            values: launch.writer(out, if whole_vectors { items } else { 1 }, false),
            extras: extras.map(|extras| launch.writer(extras, 1, true)).into(),
            item: kept.strides[OUT],
            row: rows.strides[OUT],
            chunk: problem.outputs(),
            epilogue: epilogue.into(),
            format: capabilities.format(out.dtype),
            whole_vectors,
        };

        let in_groups = |extent: usize, size: usize| GroupedLaunch {
            last_start: (!extent.is_multiple_of(size)).then(|| extent - size).into(),
            size,
        };
        let batches = rows.extent.div_ceil(batch);
        let work = WorkLaunch {
            kept: offset_calculator(&partition.groups, problem.offsets),
            groups: volume(&partition.groups),
            items: in_groups(kept.extent, items),
            steps: offset_calculator(&partition.steps, [0, 0]),
            step_count: volume(&partition.steps),
            vectors: in_groups(problem.reduced[0].extent, width / items),
            batch: in_groups(rows.extent, batch),
            batches,
            cubes: partition.cubes(),
            chunks,
            chunk,
        };
        let config =
            Config { reducer: problem.reducer, stage: self.stage, group, width, items, stacked, unroll, batch };
        let grid = Grid { cubes: batches * partition.cubes() * chunks, units: group.units };
        // SAFETY: every group, step and batch is clamped to its axis, and the views were checked against their buffers.
        unsafe { launch.run::<Reduce>(grid, ReduceLaunch { a, b, target, work, config }) }
    }
}
