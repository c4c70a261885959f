//! The plan and launch for a plain transpose of aligned rows, which needs no shared memory.

use super::{Call, Input, OUT, POSITION, Problem};
use crate::{
    Capabilities, Result,
    kernels::{
        elementwise::square::{SIDE, SquaresLaunch, Transposed, TransposedLaunch},
        io::binding::VEC128_BYTES,
    },
    launch::{Grid, Launch, offset_calculator},
    tensor::layout::{Axis, merge, volume},
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    /// The transposed input, and the axis along which it is contiguous.
    lead: usize,
    along: usize,
}

impl Plan {
    pub fn new(problem: &Problem, capabilities: &Capabilities) -> Option<Self> {
        let (axes, width) = (&problem.axes, problem.width);
        // Tiles are quicker where enough of them fit, and a square of bytes would not fit in registers.
        let suits = capabilities.short_of_shared
            && capabilities.units() == SIDE * SIDE
            && problem.size > 1
            && problem.size == problem.out_size
            && axes[0].strides[OUT] == 1;
        let lead = (0..2).find(|&which| suits && axes[0].strides[which] > 1 && axes[0].strides[1 - which] <= 1)?;
        let along = axes.iter().position(|axis| axis.strides[lead] == 1)?;
        let aligned = |view: usize, unit: usize| {
            let strides = (0..axes.len()).filter(|&axis| axis != unit).map(|axis| axes[axis].strides[view]);
            strides.chain([problem.offsets[view], axes[unit].extent]).all(|start| start.is_multiple_of(width))
        };
        let fills = |axis: usize| 8 * axes[axis].extent >= 7 * axes[axis].extent.next_multiple_of(SIDE * width);
        (aligned(lead, along) && aligned(OUT, 0) && fills(0) && fills(along)).then_some(Self { lead, along })
    }

    pub fn launch(&self, problem: &Problem, call: &Call) -> Result<()> {
        let (Self { lead, along }, axes) = (*self, &problem.axes);
        let Input::View(x, _) = call.inputs[lead] else { unreachable!("only a view has strides") };
        let others = (1..axes.len()).filter(|&axis| axis != along);
        let cubes = merge([0, along].into_iter().chain(others).map(|axis| {
            let step = if axis == 0 || axis == along { SIDE * problem.width } else { 1 };
            let [from, address, position] = axes[axis].pick([lead, OUT, POSITION]).strides;
            let strides = [from, address, position, usize::from(axis == 0), usize::from(axis == along)];
            Axis { extent: axes[axis].extent.div_ceil(step), strides: strides.map(|stride| stride * step) }
        }));
        let mut launch = Launch::new(call.lead);
        let arguments = TransposedLaunch {
            x: launch.vectors(x, VEC128_BYTES),
            other: problem.input(&mut launch, call.inputs[1 - lead], 1 - lead),
            out: call.writer(&mut launch, problem.width, false),
            squares: SquaresLaunch {
                grid: offset_calculator(&cubes, [problem.offsets[lead], problem.offsets[OUT], 0, 0, 0]),
                cubes: volume(&cubes),
                columns: axes[0].extent,
                rows: axes[along].extent,
                column_stride: axes[0].strides[lead],
                row_stride: axes[along].strides[OUT],
                row_positions: axes[along].strides[POSITION],
            },
            function: call.function,
            lead,
        };
        // SAFETY: both extents are whole squares, and a unit past either does nothing.
        unsafe { launch.run::<Transposed>(Grid { cubes: volume(&cubes), units: SIDE * SIDE }, arguments) }
    }
}
