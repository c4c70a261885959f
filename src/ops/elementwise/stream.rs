//! The launch for inputs that are read where they lie.

use super::{Call, Input, OUT, Problem, Slots};
use crate::{
    Result, Tensor,
    kernels::{
        elementwise::{
            JobLaunch, Stream, StreamLaunch,
            input::{InputArgs, OperandLaunch},
        },
        io::binding::{Access, VEC128_BYTES},
    },
    launch::{Grid, Launch, offset_calculator},
    tensor::layout::{Axes, Axis, volume},
};

pub(super) fn launch(problem: &Problem, call: &Call) -> Result<()> {
    let (len, across) = problem.rows();
    let slots = Slots::new(volume(&across), len, problem.width, problem.rows_are_aligned(), false);
    let units = call.capabilities().units();
    // One `Vec128` a unit from memory is quickest. With less than that in flight, as when only writing, take two vectors.
    let streams = call
        .inputs
        .iter()
        .any(|input| matches!(input, Input::View(tensor, _) if !tensor.converts && tensor.len() == call.out.len()));
    let batch = if streams || slots.total() < 2 * units * call.capabilities().parallelism { 1 } else { 2 };
    let mut launch = Launch::new(call.lead);
    let [a, b] = [0, 1].map(|which| problem.input(&mut launch, call.inputs[which], which));
    let job = JobLaunch { a, b, rows: slots.args(&across, [problem.offsets[OUT], 0]), function: call.function };
    run(launch, call, job, &slots, batch)
}

/// Each unit makes one aligned vector of four elements from those that `x`, the call's input, has. `pixels` are the other axes
/// of both.
pub(super) fn launch_padded(call: &Call, x: &Tensor, pixels: &[Axis<2>]) -> Result<()> {
    let last = x.rank() - 1;
    let present = Axis { extent: 4, strides: [if x.shape()[last] > 1 { x.strides()[last] } else { 0 }] };
    let axes: Axes<1> = [present].into_iter().chain(pixels.iter().map(|axis| axis.pick([0]))).collect();
    let rows = pixels
        .iter()
        .enumerate()
        .map(|(index, axis)| Axis { extent: axis.extent, strides: [axis.strides[1], 4 * volume(&pixels[..index])] });
    let slots = Slots::new(volume(pixels), 4, 4, true, false);
    let mut launch = Launch::new(call.lead);
    let a = InputArgs::View(OperandLaunch {
        buffer: launch.scalars(x),
        offsets: offset_calculator(&axes, [x.layout.offset]),
        row: None.into(),
        access: Access::Partial(x.shape()[last]),
        two_values: false,
    });
    let rows = slots.args(&rows.collect::<Axes<2>>(), [call.out.layout.offset, 0]);
    let job = JobLaunch { a, b: InputArgs::Absent, rows, function: call.function };
    run(launch, call, job, &slots, (VEC128_BYTES / (2 * x.dtype.size())).clamp(1, 4))
}

fn run(mut launch: Launch, call: &Call, job: JobLaunch, slots: &Slots, batch: usize) -> Result<()> {
    let grid = Grid::covering(slots.total().div_ceil(batch), call.capabilities().units());
    let out = call.writer(&mut launch, slots.width, slots.scalars > 0);
    // SAFETY: every view was checked against its buffer, only the elements that it has are read, and a slot past a row's
    // vectors or past the last row does nothing.
    unsafe { launch.run::<Stream>(grid, StreamLaunch { job, out, batch }) }
}
