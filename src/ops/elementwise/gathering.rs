//! The plan of a gather: a copy whose input is offset along one axis by a second input.

use super::plan::{OUT, OWN, Problem, Streaming};
use crate::kernels::io::{Access, VEC128_BYTES};
use crate::{Capabilities, Tuning};

#[derive(Debug)]
pub(super) struct Gathering {
    pub stream: Streaming,
    /// Of the indexed axis.
    pub extent: usize,
    pub stride: usize,
    /// The output's innermost axis has one index.
    pub by_rows: bool,
}

impl Gathering {
    /// It widens the problem's vectors.
    pub fn new(problem: &mut Problem, axis: (usize, usize), capabilities: &Capabilities, tuning: Tuning) -> Self {
        let ((extent, stride), out) = (axis, problem.out());
        let by_rows = problem.inputs[1].axes[0].strides[OWN] == 0;
        // A load waits for its index, so a unit keeps more of them in flight than a copy does.
        if out.axes[0].strides[OUT] == 1 {
            problem.width = (VEC128_BYTES / out.size).min(if by_rows { VEC128_BYTES } else { 4 });
        }
        let mut stream = problem.stream(capabilities, tuning);
        stream.batch = if stream.slots.total() < 2 * tuning.units(capabilities) { 1 } else { 2 };
        let x = &mut stream.reads[0];
        x.access = match x.access {
            _ if !by_rows => Access::Strided,
            Access::Aligned if !stride.is_multiple_of(problem.width) => Access::Shifted,
            access => access,
        };
        Self { stream, extent, stride, by_rows }
    }
}
