//! Launching a reduction, and then the tree over its partial states.

use super::plan::{Plan, Problem, grouped};
use crate::{
    Activation, DType, Result, Strategy, Tensor,
    kernels::{
        io::binding::{Access, BindingArgs},
        numeric::reducer::Reducer,
        reduce::{
            A, B, BIAS, Config, EpilogueLaunch, GroupedLaunch, OUT, PeelingLaunch, Reduce, ReduceLaunch, SourceLaunch,
            Stage, StridesLaunch, TargetLaunch, WorkLaunch,
        },
    },
    launch::{Grid, Launch, number, offset_calculator},
    tensor::layout::{Axes, Axis, volume},
};

/// A valid reduction with an output that is not empty.
pub(super) struct Reduction<'a> {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    pub reducer: Reducer,
    pub divisor: Option<usize>,
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    pub out: &'a Tensor,
}

/// What one launch reads.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub stage: Stage,
    pub a: &'a Tensor,
    pub b: Option<&'a Tensor>,
}

/// Where one launch writes.
struct Outputs<'a> {
    values: &'a Tensor,
    extras: Option<&'a Tensor>,
    /// The stride between chunks, if these are partial states.
    chunk: Option<usize>,
}

impl Reduction<'_> {
    /// The sizes of a [`Problem`] over `a`.
    pub fn sizes(&self, a: &Tensor) -> [usize; 3] {
        [a.dtype.size(), a.stored_size(), self.reducer.state_size()]
    }

    pub fn run(&self, inputs: Inputs, problem: &Problem, strategy: Strategy) -> Result<()> {
        let mut plan = Plan::new(problem, strategy, self.lead.capabilities());
        let chunks = plan.chunks;
        if chunks == 1 {
            return self.launch(inputs, problem, &plan, Outputs { values: self.out, extras: None, chunk: None });
        }
        // Partial states are dense: in the order of the kept axes, then by batch, then by chunk.
        let mut first = problem.clone();
        let mut kept = Axes::new();
        let mut states = 1;
        for axis in first.kept.iter_mut().chain([&mut first.batch]) {
            kept.push(Axis { strides: [states, states, axis.strides[OUT], axis.strides[BIAS]], ..*axis });
            axis.strides[OUT] = states;
            states *= axis.extent;
        }
        let values = self.lead.allocate(self.op, self.reducer.dtype.widened().unsigned(), &[chunks, states])?;
        let extras =
            self.reducer.has_extras().then(|| self.lead.allocate(self.op, values.dtype, values.shape())).transpose()?;
        for (group, moved) in plan.groups.iter_mut().zip(grouped(&first.kept, plan.items)) {
            group.strides = moved.strides;
        }
        self.launch(inputs, &first, &plan, Outputs { values: &values, extras: extras.as_ref(), chunk: Some(states) })?;

        let reduced = Axes::from_slice(&[Axis { extent: chunks, strides: [states; 2] }]);
        let rest = Problem::new(kept, reduced, Axis::UNIT, self.sizes(&values));
        self.run(Inputs { stage: Stage::Partials, a: &values, b: extras.as_ref() }, &rest, Strategy::Auto)
    }

    fn launch(&self, inputs: Inputs, problem: &Problem, plan: &Plan, outputs: Outputs) -> Result<()> {
        let capabilities = self.lead.capabilities();
        let (kept, batch) = (problem.kept[0], problem.batch);
        let ragged_items = !kept.extent.is_multiple_of(plan.items);
        let mut launch = Launch::new(self.lead);
        let [a, b] = [(Some(inputs.a), A), (inputs.b, B)].map(|(tensor, which)| match tensor {
            Some(tensor) => self.source(&mut launch, tensor, which, problem, plan),
            None => self.strided(BindingArgs::Absent, DType::U32, 0),
        });

        let out = outputs.values;
        let starts = plan.groups.iter().chain([&batch]).filter(|axis| axis.extent > 1).map(|axis| axis.strides[OUT]);
        let whole_vectors = !ragged_items
            && plan.grain.is_none()
            && kept.strides[OUT] == 1
            && outputs.extras.is_none()
            && starts.chain([out.layout.offset]).chain(outputs.chunk).all(|start| start.is_multiple_of(plan.items));
        let bias = self.bias.filter(|_| outputs.chunk.is_none());
        let epilogue = outputs.chunk.is_none().then(|| {
            let bias = bias.map(|bias| self.strided(launch.scalars(bias), bias.dtype, kept.strides[BIAS]));
            let divisor = self.divisor.map(|count| number(count as f64, self.reducer.dtype));
            EpilogueLaunch { divisor: divisor.into(), bias: bias.into(), activation: self.activation }
        });
        let target = TargetLaunch {
            values: launch.writer(out, if whole_vectors { plan.items } else { 1 }, false),
            extras: outputs.extras.map(|extras| launch.writer(extras, 1, true)).into(),
            strides: StridesLaunch {
                item: kept.strides[OUT],
                row: batch.strides[OUT],
                chunk: outputs.chunk.unwrap_or(0),
            },
            epilogue: epilogue.into(),
            format: capabilities.format(out.dtype),
            whole_vectors,
        };

        let in_groups = |extent: usize, size: usize| GroupedLaunch {
            last_start: (!extent.is_multiple_of(size)).then(|| extent - size).into(),
            size,
        };
        let offset = |tensor: Option<&Tensor>| tensor.map_or(0, |tensor| tensor.layout.offset);
        let batches = batch.extent.div_ceil(plan.batch);
        let work = WorkLaunch {
            kept: offset_calculator(&plan.groups, [Some(inputs.a), inputs.b, Some(out), bias].map(offset)),
            groups: volume(&plan.groups),
            items: in_groups(kept.extent, plan.items),
            steps: offset_calculator(&plan.steps, [0, 0]),
            step_count: volume(&plan.steps),
            vectors: in_groups(problem.reduced[0].extent, plan.width / plan.items),
            batch: in_groups(batch.extent, plan.batch),
            batches,
            cubes: plan.cubes(),
            chunks: plan.chunks,
            chunk: plan.chunk,
            peeling: plan.grain.map(|grain| PeelingLaunch { columns: kept.extent, grain }).into(),
        };
        let Plan { width, items, stacked, batch, unroll, group, .. } = *plan;
        let config = Config { reducer: self.reducer, stage: inputs.stage, group, width, items, stacked, unroll, batch };
        let grid = Grid { cubes: batches * plan.cubes() * plan.chunks, units: group.units };
        // SAFETY: every group, step and batch is clamped to its axis, and the views were checked against their buffers.
        // A peeled read may pass a row's ends, but stays within a `Vec128` that holds part of the row.
        unsafe { launch.run::<Reduce>(grid, ReduceLaunch { a, b, target, work, config }) }
    }

    /// An input that is read by scalars, `item` apart.
    fn strided(&self, buffer: BindingArgs, dtype: DType, item: usize) -> SourceLaunch {
        let format = self.lead.capabilities().format(dtype);
        SourceLaunch { buffer, step: 0, item, row: 0, access: Access::Strided, format }
    }

    /// Input number `which`, read by the plan's vectors.
    fn source(
        &self,
        launch: &mut Launch,
        tensor: &Tensor,
        which: usize,
        problem: &Problem,
        plan: &Plan,
    ) -> SourceLaunch {
        let (kept, reduced) = (problem.kept[0], problem.reduced[0]);
        let item = kept.strides[which];
        let (width, step) = match plan.items {
            _ if plan.stacked => (plan.width / plan.items, reduced.strides[which]),
            1 => (plan.width, reduced.strides[which]),
            _ => (plan.width, item),
        };
        let groups = if plan.stacked { &problem.kept } else { &plan.groups };
        let groups = groups.iter().chain([&problem.batch]).map(|axis| axis.pick([which]));
        let mut starts = groups.chain(plan.steps.iter().map(|axis| axis.pick([which]))).filter(|axis| axis.extent > 1);
        let aligned = (plan.stacked || kept.extent.is_multiple_of(plan.items))
            && reduced.extent.is_multiple_of(plan.width / plan.items)
            && tensor.layout.offset.is_multiple_of(width)
            && starts.all(|axis| axis.strides[0].is_multiple_of(width));
        let (access, buffer) = match step {
            1 if (aligned || plan.grain.is_some()) && width > 1 => {
                (Access::Aligned, launch.vectors(tensor, width * tensor.dtype.size()))
            }
            1 if width > 1 => (Access::Shifted, launch.vectors(tensor, 0)),
            0 if width > 1 => (Access::Repeated, launch.scalars(tensor)),
            _ => (Access::Strided, launch.scalars(tensor)),
        };
        SourceLaunch { step, row: problem.batch.strides[which], access, ..self.strided(buffer, tensor.dtype, item) }
    }
}
