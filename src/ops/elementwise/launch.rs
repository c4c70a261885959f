//! Launching the element-wise kernels as a plan says.

use super::plan::{OUT, POSITION, Plan, Problem, Read, Slots};
use super::tiling::Tiling;
use super::{Call, Input};
use crate::Result;
use crate::kernels::{
    elementwise::*,
    io::{Access, VEC128_BYTES, WriterLaunch},
};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::tensor::layout::{Axis, Dims, merge, volume};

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
    pub(super) fn launch(&self, problem: &Problem, plan: &Plan) -> Result<()> {
        match plan {
            &Plan::Stream { ref reads, ref slots, ref across, batch } => {
                let mut launch = Launch::new(self.lead);
                let [a, b] = [0, 1].map(|which| self.input(&mut launch, which, &reads[which], problem));
                let job =
                    JobLaunch { a, b, rows: slots.args(across, [problem.offsets[OUT], 0]), function: self.function };
                let out = self.writer(&mut launch, slots.width, slots.scalars > 0);
                let grid = Grid::covering(slots.total().div_ceil(batch), self.lead.capabilities().units());
                // SAFETY: every view was checked against its buffer, only the elements that it has are read, and a slot
                // past a row's vectors or past the last row does nothing.
                unsafe { launch.run::<Stream>(grid, StreamLaunch { job, out, batch }) }
            }
            Plan::Transposed { lead, along, other } => self.transpose(problem, *lead, *along, other),
            Plan::Tiled(plan) => self.stage(problem, plan),
        }
    }

    fn writer(&self, launch: &mut Launch, width: usize, scalars: bool) -> WriterLaunch {
        launch.writer_of(self.out, self.function.output.size(), width, scalars)
    }

    /// Input number `which`, read where it lies.
    fn input(&self, launch: &mut Launch, which: usize, read: &Read, problem: &Problem) -> InputArgs {
        match self.inputs[which] {
            Input::Absent => InputArgs::Absent,
            Input::Scalar(bits) => InputArgs::Scalar(bits as u32, (bits >> 32) as u32),
            Input::Single(value) => InputArgs::Single(value.to_bits()),
            Input::Output => InputArgs::Output,
            Input::View(tensor, _) => InputArgs::View(OperandLaunch {
                reader: launch.reader_of(tensor, problem.size, read.access, problem.width),
                offsets: offset_calculator(&read.axes, [problem.offsets[which]]),
                row: read.row.into(),
                two_values: read.two_values,
            }),
        }
    }

    fn transpose(&self, problem: &Problem, lead: usize, along: usize, other: &Read) -> Result<()> {
        let axes = &problem.axes;
        let Input::View(x, _) = self.inputs[lead] else { unreachable!("only a view has strides") };
        let others = (1..axes.len()).filter(|&axis| axis != along);
        let cubes = merge([0, along].into_iter().chain(others).map(|axis| {
            let step = if axis == 0 || axis == along { SIDE * problem.width } else { 1 };
            let [from, address, position] = axes[axis].pick([lead, OUT, POSITION]).strides;
            let strides = [from, address, position, usize::from(axis == 0), usize::from(axis == along)];
            Axis { extent: axes[axis].extent.div_ceil(step), strides: strides.map(|stride| stride * step) }
        }));
        let mut launch = Launch::new(self.lead);
        let arguments = TransposedLaunch {
            x: launch.reader_of(x, problem.size, Access::Aligned, problem.width),
            other: self.input(&mut launch, 1 - lead, other, problem),
            out: self.writer(&mut launch, problem.width, false),
            squares: SquaresLaunch {
                grid: offset_calculator(&cubes, [problem.offsets[lead], problem.offsets[OUT], 0, 0, 0]),
                cubes: volume(&cubes),
                columns: axes[0].extent,
                rows: axes[along].extent,
                column_stride: axes[0].strides[lead],
                row_stride: axes[along].strides[OUT],
                row_positions: axes[along].strides[POSITION],
            },
            function: self.function,
            lead,
        };
        // SAFETY: both extents are whole squares, and a unit past either does nothing.
        unsafe { launch.run::<Transposed>(Grid { cubes: volume(&cubes), units: SIDE * SIDE }, arguments) }
    }

    fn stage(&self, problem: &Problem, plan: &Tiling) -> Result<()> {
        let (&Tiling { lead, units, cell, path, gaps, .. }, axes, tile, width) =
            (plan, &problem.axes, &plan.tile, problem.width);
        let mut cuts: Dims =
            (0..axes.len()).filter(|&axis| (2..axes[axis].extent).contains(&tile.extents[axis])).collect();
        cuts.sort_by_key(|&axis| tile.step(axis) == tile.extents[axis]);
        let is_cut = |axis: usize, which: usize| usize::from(cuts.get(which) == Some(&axis));

        let (in_row, row) = (tile.row_axes(problem), tile.row(problem));
        let across = merge((in_row..axes.len()).map(|axis| {
            let [_, _, out, position] = axes[axis].strides;
            Axis {
                extent: tile.extents[axis],
                strides: [out, position, tile.shared[axis], is_cut(axis, 0) | is_cut(axis, 1) << 16],
            }
        }));
        let tiles = merge(plan.order.iter().copied().map(|axis| {
            let [a, b, out, position] = axes[axis].strides;
            let strides =
                [a, b, out, position, is_cut(axis, 0), is_cut(axis, 1)].map(|stride| stride * tile.step(axis));
            Axis { extent: tile.count(problem, axis), strides }
        }));
        let aligned = tile.starts_on(problem, width);
        let whole_row = volume(&axes[..in_row]);
        let halo = tile.overlap.map(|_| problem.sector());
        let slots = Slots {
            halo,
            ..Slots::new(volume(&across), volume(&row), width, aligned, !whole_row.is_multiple_of(width))
        };

        let depth = tile.vec128s.div_ceil(units);
        let mut launch = Launch::new(self.lead);
        let [a, b] = [0, 1].map(|which| match self.inputs[which] {
            Input::View(tensor, _) if plan.staged[which] => InputArgs::Staged(StagedLaunch {
                reader: launch.reader_of(tensor, problem.size, Access::Aligned, VEC128_BYTES / problem.size),
                last_vec128: tensor.last_vec128(),
                offsets: offset_calculator(&row, [0]),
                turn: row.first().map_or(1, |axis| axis.extent),
                gaps,
                path,
                base: (which - lead) * tile_words(depth, units),
                cell,
            }),
            _ => self.input(&mut launch, which, &plan.other, problem),
        });
        let [first_cut, second_cut] = [0, 1].map(|which| match cuts.get(which) {
            Some(&axis) => {
                let in_row = if axis < in_row { axes[axis].strides[POSITION] } else { 0 };
                CutLaunch { extent: axes[axis].extent, tile: tile.extents[axis], in_row }
            }
            None => CutLaunch { extent: 1, tile: 1, in_row: 0 },
        });
        let [a_offset, b_offset, out_offset] = problem.offsets;
        let tiling = TilingLaunch {
            grid: offset_calculator(&tiles, [a_offset, b_offset, out_offset, 0, 0, 0]),
            tiles: volume(&tiles),
            first_cut,
            second_cut,
            loads: offset_calculator(&tile.loads, [0, 0]),
            vec128s: volume(&tile.loads),
            next_tile: tile.overlap.map_or(0, |(axis, _)| tile.step(axis) * axes[axis].strides[OUT]),
            depth,
            units,
            copies: plan.staged.iter().filter(|&&staged| staged).count(),
            cell,
        };
        let arguments = TiledLaunch {
            job: JobLaunch { a, b, rows: slots.args(&across, [0; 4]), function: self.function },
            out: self.writer(&mut launch, width, slots.scalars > 0),
            tiling,
            lead,
        };
        // SAFETY: loads are clamped to their buffers, shared memory holds `tile.vec128s`, and rows stop at the cuts.
        unsafe { launch.run::<Tiled>(Grid { cubes: volume(&tiles), units }, arguments) }
    }
}
