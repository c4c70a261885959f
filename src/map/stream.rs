//! The launch for inputs that are read where they lie.

use super::{Call, OUT, Problem, Slots};
use crate::{
    geometry::volume,
    kernels::map::{JobLaunch, stream},
    launch::{addresses, cube, grid, knob},
};

pub(super) fn launch(problem: &Problem, call: &Call) {
    let (len, across) = problem.rows();
    let slots = Slots::new(volume(&across), len, problem.run, problem.rows_are_aligned(), false);
    let units = knob("S_UNITS", call.capabilities.units());
    let batch = if slots.total() < 2 * units * call.capabilities.parallelism { 1 } else { knob("S_BATCH", 2) };
    let [a, b] = [0, 1].map(|which| problem.input(call.inputs[which], which));
    // SAFETY: every view was checked against its buffer, and a slot past a row's runs or past the last row does nothing.
    unsafe {
        stream::launch_unchecked(
            call.out.client(),
            grid(call.capabilities, slots.total().div_ceil(units * batch)),
            cube(units),
            addresses(call.tensors(), 0),
            JobLaunch::new(a, b, slots.args(&across, [problem.offsets[OUT], 0]), call.function),
            call.out.sink(call.capabilities, problem.run, slots.singles > 0),
            batch,
        );
    }
}
