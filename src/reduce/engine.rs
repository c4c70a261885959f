//! Launching a reduction, and then the tree over its partial states.

use cubecl::prelude::ComptimeOptionArgs;

use super::plan::{Plan, Problem, grouped};
use crate::{
    Activation, Capabilities, DType, Result, Strategy, Tensor,
    geometry::{Axes, Axis, volume},
    kernels::{
        fold::Fold,
        memory::{Access, BindingArgs},
        reduce::{
            A, B, BIAS, Config, EpilogueLaunch, GroupedLaunch, OUT, SkewLaunch, SourceLaunch, Stage, StridesLaunch,
            TargetLaunch, WorkLaunch, reduce,
        },
    },
    launch::{addresses, cube, grid, number, walk},
};

/// A valid reduction with an output that is not empty.
pub(super) struct Reduction<'a> {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    pub fold: Fold,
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
    positions: Option<&'a Tensor>,
    /// The stride between chunks, if these are partial states.
    chunk: Option<usize>,
}

impl Reduction<'_> {
    pub fn run(&self, inputs: Inputs, problem: &Problem, strategy: Strategy) -> Result<()> {
        let mut plan = Plan::new(problem, strategy, self.lead.capabilities());
        let chunks = plan.chunks;
        if chunks == 1 {
            self.launch(inputs, problem, &plan, Outputs { values: self.out, positions: None, chunk: None });
            return Ok(());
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
        let values = self.lead.allocate(self.op, self.fold.dtype.widened().unsigned(), &[chunks, states])?;
        let positions =
            self.fold.has_positions().then(|| self.lead.allocate(self.op, DType::U32, values.shape())).transpose()?;
        for (group, moved) in plan.groups.iter_mut().zip(grouped(&first.kept, plan.lanes)) {
            group.strides = moved.strides;
        }
        self.launch(
            inputs,
            &first,
            &plan,
            Outputs { values: &values, positions: positions.as_ref(), chunk: Some(states) },
        );

        let reduced = Axes::from_slice(&[Axis { extent: chunks, strides: [states; 2] }]);
        let rest = Problem::new(kept, reduced, Axis::UNIT, values.dtype.size(), values.stored_size());
        self.run(Inputs { stage: Stage::Partials, a: &values, b: positions.as_ref() }, &rest, Strategy::Auto)
    }

    fn launch(&self, inputs: Inputs, problem: &Problem, plan: &Plan, outputs: Outputs) {
        let capabilities = self.lead.capabilities();
        let (kept, batch) = (problem.kept[0], problem.batch);
        let ragged_lanes = !kept.extent.is_multiple_of(plan.lanes);
        let source = |tensor: Option<&Tensor>, which: usize| match tensor {
            Some(tensor) => source(tensor, which, problem, plan, capabilities),
            None => SourceLaunch::new(BindingArgs::Absent, 0, 0, 0, Access::Repeated, capabilities.format(DType::U32)),
        };

        let out = outputs.values;
        let starts = plan.groups.iter().chain([&batch]).filter(|axis| axis.extent > 1).map(|axis| axis.strides[OUT]);
        let whole_runs = !ragged_lanes
            && plan.grain.is_none()
            && kept.strides[OUT] == 1
            && outputs.positions.is_none()
            && starts.chain([out.offset()]).chain(outputs.chunk).all(|start| start.is_multiple_of(plan.lanes));
        let bias = self.bias.filter(|_| outputs.chunk.is_none());
        let epilogue = outputs.chunk.is_none().then(|| {
            let bias = bias.map(|bias| {
                SourceLaunch::new(
                    bias.bind_singles(capabilities),
                    0,
                    kept.strides[BIAS],
                    0,
                    Access::Strided,
                    capabilities.format(bias.dtype),
                )
            });
            let divisor = self.divisor.map(|count| number(count as f64, self.fold.dtype));
            EpilogueLaunch::new(divisor.into(), bias.into(), self.activation)
        });
        let target = TargetLaunch::new(
            out.sink(capabilities, if whole_runs { plan.lanes } else { 1 }, false),
            outputs.positions.map(|positions| positions.sink(capabilities, 1, true)).into(),
            StridesLaunch::new(kept.strides[OUT], batch.strides[OUT], outputs.chunk.unwrap_or(0)),
            epilogue.into(),
            capabilities.format(out.dtype),
            whole_runs,
        );

        let in_groups = |extent: usize, size: usize| {
            let last_start: ComptimeOptionArgs<usize> = (!extent.is_multiple_of(size)).then(|| extent - size).into();
            GroupedLaunch::new(last_start, size)
        };
        let offset = |tensor: Option<&Tensor>| tensor.map_or(0, Tensor::offset);
        let (batches, step_count) = (batch.extent.div_ceil(plan.batch), volume(&plan.steps));
        let work = WorkLaunch::new(
            walk(&plan.groups, [inputs.a.offset(), offset(inputs.b), out.offset(), offset(bias)]),
            volume(&plan.groups),
            in_groups(kept.extent, plan.lanes),
            walk(&plan.steps, [0, 0]),
            step_count,
            in_groups(problem.reduced[0].extent, plan.run / plan.lanes),
            in_groups(batch.extent, plan.batch),
            batches,
            plan.blocks(),
            plan.chunks,
            plan.chunk,
            plan.grain.map(|grain| SkewLaunch::new(kept.extent, grain)).into(),
        );
        let Plan { run, lanes, stacked, batch, unroll, team, .. } = *plan;
        // SAFETY: every group, step and batch is clamped to its axis, and the views were checked against their buffers.
        // A skewed read may pass a row's ends, but stays within a quad that holds part of the row.
        unsafe {
            reduce::launch_unchecked(
                out.client(),
                grid(capabilities, batches * plan.blocks() * plan.chunks),
                cube(team.units),
                addresses([inputs.a, out].into_iter().chain(inputs.b).chain(bias), 0),
                source(Some(inputs.a), A),
                source(inputs.b, B),
                target,
                work,
                Config { fold: self.fold, stage: inputs.stage, team, run, lanes, stacked, unroll, batch },
            );
        }
    }
}

/// Input number `which`, read by the plan's runs.
fn source(tensor: &Tensor, which: usize, problem: &Problem, plan: &Plan, capabilities: &Capabilities) -> SourceLaunch {
    let (kept, reduced) = (problem.kept[0], problem.reduced[0]);
    let lane = kept.strides[which];
    let (run, step) = match plan.lanes {
        _ if plan.stacked => (plan.run / plan.lanes, reduced.strides[which]),
        1 => (plan.run, reduced.strides[which]),
        _ => (plan.run, lane),
    };
    let groups = if plan.stacked { &problem.kept } else { &plan.groups };
    let groups = groups.iter().chain([&problem.batch]).map(|axis| axis.pick([which]));
    let mut starts = groups.chain(plan.steps.iter().map(|axis| axis.pick([which]))).filter(|axis| axis.extent > 1);
    let aligned = (plan.stacked || kept.extent.is_multiple_of(plan.lanes))
        && reduced.extent.is_multiple_of(plan.run / plan.lanes)
        && tensor.offset().is_multiple_of(run)
        && starts.all(|axis| axis.strides[0].is_multiple_of(run));
    let (access, buffer) = match step {
        1 if (aligned || plan.grain.is_some()) && run > 1 => (Access::Aligned, tensor.bind(run * tensor.dtype.size())),
        1 if run > 1 => (Access::Shifted, tensor.bind(0)),
        0 if run > 1 => (Access::Repeated, tensor.bind_singles(capabilities)),
        _ => (Access::Strided, tensor.bind_singles(capabilities)),
    };
    SourceLaunch::new(buffer, step, lane, problem.batch.strides[which], access, capabilities.format(tensor.dtype))
}
