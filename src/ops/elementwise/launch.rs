//! Launching the element-wise kernels as a plan says.

use cubecl::prelude::SequenceArg;
use smallvec::SmallVec;

use super::Call;
use super::gathering::Gathering;
use super::plan::{OUT, OWN, POSITION, Plan, Problem, Read, Slots, Streaming, View};
use super::tiling::Tiling;
use crate::Result;
use crate::kernels::{
    elementwise::*,
    expr::ExpressionLaunch,
    io::{Access, VEC128_BYTES},
};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::tensor::layout::{Axes, Axis, Dims, merge, volume};

/// With outer axes of one element, up to a `rank`.
fn padded<const N: usize>(mut axes: Axes<N>, rank: usize) -> Axes<N> {
    axes.resize(axes.len().max(rank), Axis::UNIT);
    axes
}

impl Slots {
    fn args<const N: usize>(&self, across: &[Axis<N>], origins: [usize; N]) -> RowsLaunch {
        RowsLaunch {
            offsets: offset_calculator(across, origins),
            count: volume(across),
            len: self.len,
            vectors: self.vectors(),
            scalars: (self.scalars > 0).then_some(self.scalars).into(),
            scalars_per_row: self.scalars,
            slots: self.total(),
            width: self.width,
            aligned: self.aligned,
            halo: self.halo,
        }
    }
}

impl Call<'_> {
    pub(super) fn launch(&self, expression: ExpressionLaunch, problem: &Problem, plan: &Plan) -> Result<()> {
        match plan {
            Plan::Stream(stream) => self.stream(expression, problem, stream, |launch| {
                self.inputs(launch, (problem, &stream.reads), None, |_, _| None)
            }),
            &Plan::Transposed { lead, along, block, ref reads } => {
                self.transpose(expression, problem, (lead, along), block, reads)
            }
            Plan::Tiled(plan) => self.stage(expression, problem, plan),
        }
    }

    fn stream(
        &self,
        expression: ExpressionLaunch,
        problem: &Problem,
        &Streaming { ref reads, ref slots, ref across, batch }: &Streaming,
        inputs: impl FnOnce(&mut Launch) -> InputsLaunch,
    ) -> Result<()> {
        let (mut launch, rows) = (Launch::new(self.lead), slots.args(across, [problem.out().offsets[OUT], 0]));
        let job = JobLaunch { inputs: inputs(&mut launch), expression, rows };
        let outputs = self.outputs(&mut launch, reads, problem, slots.scalars > 0);
        let grid = Grid::covering(slots.total().div_ceil(batch), self.lead.capabilities().units());
        // SAFETY: every view was checked against its buffer, only the elements that it has are read, an index is
        // compared with its axis, and a slot past a row's vectors or past the last row does nothing.
        unsafe { launch.run::<Stream>(grid, StreamLaunch { job, outputs, batch }) }
    }

    /// For a call whose inputs are a tensor and its indices.
    pub(super) fn gather(
        &self,
        expression: ExpressionLaunch,
        problem: &Problem,
        plan: &Gathering,
        missing: u64,
    ) -> Result<()> {
        let Gathering { ref stream, extent, stride, by_rows } = *plan;
        self.stream(expression, problem, stream, |launch| {
            let [x, indices] = [0, 1].map(|which| self.operand(launch, (problem, &stream.reads), which, which));
            let (index_type, missing) = (self.inputs[1].dtype(), [missing as u32, (missing >> 32) as u32]);
            let missing = missing.into_iter().collect();
            let gathered = GatheredLaunch { x, indices, extent: extent as u32, stride, missing, index_type, by_rows };
            InputsLaunch {
                each: [InputArgs::Gathered(gathered)].into_iter().collect(),
                calculators: stream.reads.iter().map(|read| offset_calculator(&read.axes, [0])).collect(),
            }
        })
    }

    /// An input that is read where it lies, by the offsets of a `calculator`.
    fn operand(
        &self,
        launch: &mut Launch,
        (problem, reads): (&Problem, &[Read]),
        which: usize,
        calculator: usize,
    ) -> OperandLaunch {
        let (input, view, read) = (&self.inputs[which], &problem.inputs[which], &reads[which]);
        OperandLaunch {
            reader: launch.operand(
                input.tensor.as_deref(),
                view.size,
                read.access,
                problem.width / read.crossing.copies(),
            ),
            origin: view.offsets[OWN],
            calculator,
            row: read.row.into(),
            crossing: read.crossing,
        }
    }

    /// `scalars` says that rows of the first output have them at their ends.
    fn outputs(&self, launch: &mut Launch, reads: &[Read], problem: &Problem, scalars: bool) -> SequenceArg<Output> {
        let reads = [None].into_iter().chain(reads[self.inputs.len()..].iter().map(Some));
        let output = |((out, view), read): ((_, &View), Option<&Read>)| {
            let whole_vectors = read.is_none_or(|read| read.access == Access::Aligned && read.row.is_none());
            OutputLaunch {
                writer: launch.writer_of(out, view.size, if whole_vectors { problem.width } else { 1 }, scalars),
                offsets: read.map(|read| offset_calculator(&read.axes, [view.offsets[OWN]])).into(),
                whole_vectors,
            }
        };
        self.outs.iter().map(AsRef::as_ref).zip(&problem.outs).zip(reads).map(output).collect()
    }

    /// All the inputs but one that is `left_out`. Those that are not `staged` are read where they lie.
    fn inputs(
        &self,
        launch: &mut Launch,
        (problem, reads): (&Problem, &[Read]),
        left_out: Option<usize>,
        mut staged: impl FnMut(&mut Launch, usize) -> Option<StagedLaunch>,
    ) -> InputsLaunch {
        let mut walks = SmallVec::<[&Axes<1>; 4]>::new();
        let each = (0..self.inputs.len()).filter(|&which| Some(which) != left_out).map(|which| {
            let (input, read) = (&self.inputs[which], &reads[which]);
            if let Some(number) = self.in_place(input) {
                return InputArgs::Output(WhichLaunch { number });
            }
            staged(launch, which).map(InputArgs::Staged).unwrap_or_else(|| {
                let calculator = walks.iter().take_while(|&&axes| *axes != read.axes).count();
                walks.extend((calculator == walks.len()).then_some(&read.axes));
                InputArgs::View(self.operand(launch, (problem, reads), which, calculator))
            })
        });
        InputsLaunch {
            each: each.collect(),
            calculators: walks.iter().map(|axes| offset_calculator(axes, [0])).collect(),
        }
    }

    fn transpose(
        &self,
        expression: ExpressionLaunch,
        problem: &Problem,
        (lead, along): (usize, usize),
        block: Block,
        reads: &[Read],
    ) -> Result<()> {
        let View { ref axes, offsets, size, .. } = problem.inputs[lead];
        let others = (1..axes.len()).filter(|&axis| axis != along);
        let cubes = merge([0, along].into_iter().chain(others).map(|axis| {
            let step = match axis {
                0 => block.side * problem.width,
                _ if axis == along => block.side * block.height,
                _ => 1,
            };
            let [from, address, position] = axes[axis].strides;
            let strides = [from, address, position, usize::from(axis == 0), usize::from(axis == along)];
            Axis { extent: axes[axis].extent.div_ceil(step), strides: strides.map(|stride| stride * step) }
        }));
        let cubes = padded(cubes, 2);
        let mut launch = Launch::new(self.lead);
        let arguments = TransposedLaunch {
            x: launch.operand(self.inputs[lead].tensor.as_deref(), size, Access::Aligned, block.height),
            others: self.inputs(&mut launch, (problem, reads), Some(lead), |_, _| None),
            expression,
            outputs: self.outputs(&mut launch, reads, problem, false),
            squares: SquaresLaunch {
                grid: offset_calculator(&cubes, [offsets[OWN], offsets[OUT], 0, 0, 0]),
                cubes: volume(&cubes),
                columns: axes[0].extent,
                rows: axes[along].extent,
                column_stride: axes[0].strides[OWN],
                row_stride: axes[along].strides[OUT],
                row_positions: axes[along].strides[POSITION],
            },
            lead,
            block,
        };
        // SAFETY: both extents are multiples of a unit's part, and a unit past either does nothing.
        unsafe { launch.run::<Transposed>(Grid { cubes: volume(&cubes), units: block.side * block.side }, arguments) }
    }

    fn stage(&self, expression: ExpressionLaunch, whole: &Problem, plan: &Tiling) -> Result<()> {
        let Tiling { reordering: ref problem, ref tile, units, depth, aligned, min_rank, cell, path, gaps, .. } = *plan;
        let (axes, width, per_vec128) = (&problem.axes, problem.width, VEC128_BYTES / problem.size);
        let mut cuts: Dims =
            (0..axes.len()).filter(|&axis| (2..axes[axis].extent).contains(&tile.extents[axis])).collect();
        cuts.sort_by_key(|&axis| tile.step(axis) == tile.extents[axis]);
        let is_cut = |axis: usize, which: usize| usize::from(cuts.get(which) == Some(&axis));

        let (in_row, row) = (tile.row_axes(problem), tile.row(problem));
        let across = merge((in_row..axes.len()).map(|axis| {
            let [_, out, position] = axes[axis].strides;
            Axis {
                extent: tile.extents[axis],
                strides: [out, position, tile.shared[axis], is_cut(axis, 0) | is_cut(axis, 1) << 16],
            }
        }));
        let tiles = merge(plan.order.iter().copied().map(|axis| {
            let [own, out, position] = axes[axis].strides;
            let strides = [own, out, position, is_cut(axis, 0), is_cut(axis, 1)].map(|stride| stride * tile.step(axis));
            Axis { extent: tile.count(problem, axis), strides }
        }));
        let tiles = padded(tiles, min_rank);
        let whole_row = volume(&axes[..in_row]);
        let halo = tile.overlap.map(|_| problem.sector());
        let slots = Slots {
            halo,
            ..Slots::new(volume(&across), volume(&row), width, aligned, !whole_row.is_multiple_of(width))
        };

        let mut launch = Launch::new(self.lead);
        let inputs = self.inputs(&mut launch, (whole, &plan.reads), None, |launch, which| {
            let copy = plan.staged.iter().position(|&staged| staged == which)?;
            let tensor = self.inputs[which].tensor.as_ref()?;
            Some(StagedLaunch {
                reader: launch.reader_of(tensor, problem.size, Access::Aligned, per_vec128),
                first_vec128: whole.inputs[which].offsets[OWN] / per_vec128,
                last_vec128: tensor.last_vec128(),
                offsets: offset_calculator(&row, [0]),
                turn: row.first().map_or(1, |axis| axis.extent),
                gaps,
                path,
                base: copy * tile_words(depth, units),
                cell,
            })
        });
        let [first_cut, second_cut] = [0, 1].map(|which| match cuts.get(which) {
            Some(&axis) => {
                let in_row = if axis < in_row { axes[axis].strides[POSITION] } else { 0 };
                CutLaunch { extent: axes[axis].extent, tile: tile.extents[axis], in_row }
            }
            None => CutLaunch { extent: 1, tile: 1, in_row: 0 },
        });
        let tiling = TilingLaunch {
            grid: offset_calculator(&tiles, [problem.offsets[OWN] % per_vec128, problem.offsets[OUT], 0, 0, 0]),
            tiles: volume(&tiles),
            first_cut,
            second_cut,
            loads: offset_calculator(&padded(tile.loads.clone(), min_rank), [0, 0]),
            vec128s: volume(&tile.loads),
            next_tile: tile.overlap.map_or(0, |(axis, _)| tile.step(axis) * axes[axis].strides[OUT]),
            depth,
            units,
            copies: plan.staged.len(),
            size: problem.size,
            cell,
        };
        let arguments = TiledLaunch {
            job: JobLaunch { inputs, expression, rows: slots.args(&across, [0; 4]) },
            outputs: self.outputs(&mut launch, &plan.reads, whole, slots.scalars > 0),
            tiling,
        };
        // SAFETY: loads are clamped to their buffers, shared memory holds `tile.vec128s`, and rows stop at the cuts.
        unsafe { launch.run::<Tiled>(Grid { cubes: volume(&tiles), units }, arguments) }
    }
}
