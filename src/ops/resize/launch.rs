//! One pass of a resize: its table of taps, and its launch.

use super::filter::Filter;
use super::plan::{Dim, Plan, Problem, Tabled, VIEWS, extent};
use crate::expr::Input;
use crate::kernels::{expr::ExpressionLaunch, io::Access, resize::*};
use crate::launch::{Grid, Launch, first_offsets};
use crate::tensor::layout::Axis;
use crate::{DType, Result, Tensor};

pub(super) struct Pass<'a> {
    op: &'static str,
    x: &'a Tensor,
    out: &'a Tensor,
    /// Those of an expression, beside the resized value.
    operands: &'a [Input<'a>],
    problem: Problem<'a>,
    plan: Plan,
}

impl<'a> Pass<'a> {
    /// `operands` are present if an expression follows.
    pub fn new(
        op: &'static str,
        x: &'a Tensor,
        filters: &[Option<&'a Filter>],
        parts: Option<usize>,
        out: &'a Tensor,
        operands: Option<&'a [Input<'a>]>,
    ) -> Self {
        let types = ([x.dtype, out.dtype], x.dtype == out.dtype && operands.is_none());
        let operands = operands.unwrap_or_default();
        let views =
            Vec::from_iter([&x.layout, &out.layout].into_iter().chain(operands.iter().map(|operand| &operand.view)));
        let in_order_of = |model| Problem::new(&views, model, types, filters, parts);
        let (problem, plan) = Problem::plan(in_order_of, x.capabilities(), x.tuning());
        Self { op, x, out, operands, problem, plan }
    }

    /// Whether every span is as long as its axis's taps.
    fn is_padded(&self) -> bool {
        matches!(self.plan, Plan::SlidingWindow { .. })
    }

    fn section(&self, axis: usize) -> SectionLaunch {
        let Dim { axis: Axis { extent, .. }, filter, taps, .. } = self.problem.dims[axis];
        let inputs = filter.map_or(extent, |filter| filter.extents().0);
        let shortest = if self.is_padded() || self.problem.picks { taps } else { 0 };
        let (base, dtype) = (self.problem.bases[axis], self.problem.weights);
        SectionLaunch { base, results: extent, last_start: inputs - shortest, taps, inputs, dtype }
    }

    fn computed(&self, axis: usize) -> Option<ComputedLaunch> {
        let (filter, SectionLaunch { taps, last_start, .. }) = (self.problem.dims[axis].filter?, self.section(axis));
        let padding = (self.is_padded() && !self.problem.picks).then_some(PaddingLaunch { taps, last_start });
        Some(ComputedLaunch { filter: filter.args(self.problem.weights), padding: padding.into() })
    }

    fn taps(&self, axis: usize) -> Option<TapsArgs> {
        match self.problem.tabled {
            Tabled::No => self.computed(axis).map(TapsArgs::Computed),
            _ => self.problem.dims[axis].filter.map(|_| TapsArgs::Tabled(self.section(axis))),
        }
    }

    /// The axes from `first` up to `end`, with the innermost in vectors of `width`. The outer ones have the offsets.
    fn grid(&self, first: usize, end: usize, width: usize, is_outer: bool) -> GridLaunch {
        let dims = &self.problem.dims[first..end];
        let mut axes: Vec<Axis<VIEWS>> = dims.iter().map(|dim| dim.axis).collect();
        axes.iter_mut().zip(dims).filter(|(_, dim)| dim.filter.is_some()).for_each(|(axis, _)| axis.strides[0] = 0);
        if let Some(inner) = axes.first_mut() {
            *inner = Axis { extent: inner.extent / width, strides: inner.strides.map(|stride| stride * width) };
        }
        // Only the innermost loop is unrolled.
        let innermost = dims.iter().position(|dim| dim.filter.is_some());
        let resized = dims.iter().enumerate().filter_map(|(axis, dim)| {
            let taps = self.taps(first + axis)?;
            let unroll = if innermost == Some(axis) { dim.unroll } else { 1 };
            Some(ResizedLaunch { taps, stride: dim.axis.strides[0], axis, unroll })
        });
        let parts = self.problem.parts.map(|_| dims.len() - 1);
        let origins = self.problem.offsets.iter().map(|&offset| if is_outer { offset } else { 0 });
        let offsets = first_offsets(&axes, &Vec::from_iter(origins));
        GridLaunch { offsets, count: extent(dims) / width, resized: resized.collect(), parts }
    }

    fn source(&self, launch: &mut Launch, width: usize, access: Access) -> SourceLaunch {
        let x = self.x;
        let format = self.x.capabilities().format(if self.problem.picks { x.dtype.unsigned() } else { x.dtype });
        SourceLaunch { reader: launch.reader(x, access, width), format, width }
    }

    /// For a kernel that walks axis number `along` itself.
    fn epilogue(&self, launch: &mut Launch, expression: Option<ExpressionLaunch>, along: usize) -> EpilogueLaunch {
        let dims = &self.problem.dims;
        let operands = self.operands.iter().zip(OPERANDS..).map(|(operand, view)| {
            let stride = |dim: &Dim| dim.axis.strides[view];
            OperandLaunch {
                reader: launch.operand(operand.tensor.as_deref(), operand.dtype().size(), Access::Strided, 1),
                inner: stride(&dims[0]),
                along: stride(&dims[along]),
                varies: [dims[..along].iter().any(|dim| stride(dim) > 0), stride(&dims[along]) > 0],
            }
        });
        let format = self.x.capabilities().format(self.out.dtype);
        EpilogueLaunch { expression: expression.into(), operands: operands.collect(), format }
    }

    fn entries(&self) -> impl Iterator<Item = EntryLaunch> {
        self.problem.dims.iter().enumerate().filter_map(|(axis, dim)| {
            Some(EntryLaunch { taps: self.computed(axis)?, section: self.section(axis), results: dim.axis.extent })
        })
    }

    /// Launches the table of taps.
    fn tabulate(&self) -> Result<Tensor> {
        let dims = &self.problem.dims;
        let table = self.x.allocate(self.op, DType::U32, &[self.problem.bases[dims.len()]])?;
        let work = dims.iter().filter(|dim| dim.filter.is_some()).map(|dim| dim.axis.extent * dim.taps).max();
        let (mut launch, dtype) = (Launch::new(self.x), self.problem.weights);
        let arguments = TabulateLaunch { table: launch.words_mut(&table), entries: self.entries().collect(), dtype };
        let grid = Grid::covering(work.unwrap_or(0), self.x.capabilities().units());
        // SAFETY: each section has room for its results' spans and taps.
        unsafe { launch.run::<Tabulate>(grid, arguments) }.map(|()| table)
    }

    fn table(&self, launch: &mut Launch) -> Result<TableLaunch> {
        let mut table = TableLaunch { words: None.into(), entries: Default::default(), taps: 0 };
        match self.problem.tabled {
            Tabled::No => {}
            Tabled::ByLaunch => table.words = Some(launch.words(&self.tabulate()?)).into(),
            Tabled::ByCube => {
                table.entries = self.entries().collect();
                table.taps = self.problem.dims.iter().map(|dim| dim.taps).max().unwrap_or(0);
            }
        }
        Ok(table)
    }

    pub fn launch(&self, expression: Option<ExpressionLaunch>) -> Result<()> {
        let (capabilities, problem) = (self.x.capabilities(), &self.problem);
        let (dims, units) = (&problem.dims, capabilities.units());
        let mut launch = Launch::counting(self.x, extent(dims) * 2);
        match self.plan {
            Plan::Direct { width, access } => {
                let arguments = DirectLaunch {
                    x: self.source(&mut launch, width, access),
                    out: launch.writer(self.out, width, false),
                    table: self.table(&mut launch)?,
                    grid: self.grid(0, dims.len(), width, true),
                    epilogue: (!problem.picks).then(|| self.epilogue(&mut launch, expression, 0)).into(),
                };
                // SAFETY: spans lie within their axes, and units past the grid do nothing.
                unsafe { launch.run::<Direct>(Grid::covering(extent(dims) / width, units), arguments) }
            }
            Plan::SlidingWindow { along, strip, width, config } => {
                let (Dim { axis, filter, .. }, Config { items, packing, .. }) = (dims[along], config);
                let (per_line, strips) = (extent(&dims[..along]).div_ceil(items), axis.extent.div_ceil(strip));
                let written = if packing == Packing::Apart { 1 } else { items };
                let sharing = config.shared.zip(dims[0].filter);
                let arguments = SlidingWindowLaunch {
                    x: self.source(&mut launch, width, Access::Aligned),
                    out: launch.writer(self.out, written, packing != Packing::Aligned),
                    table: self.table(&mut launch)?,
                    line: self.grid(0, along, 1, false),
                    strips: StripsLaunch {
                        taps: self.taps(along).into(),
                        inputs: filter.map_or(axis.extent, |filter| filter.extents().0),
                        results: axis.extent,
                        stride: axis.strides[0],
                        out_stride: axis.strides[1],
                        len: strip,
                        count: strips,
                        units: per_line,
                        unit_count: per_line,
                        last_start: sharing.map_or(0, |(loads, filter)| filter.extents().0 - loads),
                    },
                    outer: self.grid(along + 1, dims.len(), 1, true),
                    epilogue: self.epilogue(&mut launch, expression, along),
                    config,
                };
                let grid = Grid::covering(per_line * strips * extent(&dims[along + 1..]), units);
                // SAFETY: padded spans lie within their axes, and items are clamped to the line.
                unsafe { launch.run::<SlidingWindow>(grid, arguments) }
            }
            Plan::Separable { line, width, rows, columns, vectors, capacity, weave, together, unroll } => {
                let (axis, channels) = (dims[line].axis, extent(&dims[..line]));
                let (across, outputs) = (axis.extent.div_ceil(columns), columns * channels);
                let arguments = SeparableLaunch {
                    x: self.source(&mut launch, width, Access::Aligned),
                    out: launch.writer(self.out, 1, true),
                    table: launch.words(&self.tabulate()?),
                    grid: self.grid(line + 1, dims.len(), 1, true),
                    line: LineLaunch {
                        taps: TapsArgs::Tabled(self.section(line)),
                        results: axis.extent,
                        channels,
                        channel_count: channels,
                        channel_stride: dims[0].axis.strides[1],
                        result_stride: axis.strides[1],
                        unroll,
                    },
                    patch: PatchLaunch {
                        across,
                        rows,
                        row_count: rows,
                        columns,
                        vectors,
                        outputs,
                        output_count: outputs,
                        weave,
                        weave_len: weave,
                        items: rows * vectors.next_multiple_of(weave),
                        capacity,
                        together,
                    },
                    epilogue: self.epilogue(&mut launch, expression, line),
                };
                let cubes = across * extent(&dims[line + 1..]).div_ceil(rows);
                // SAFETY: the plan's footprint bounds what a patch reads, and vectors end within the last `Vec128`.
                unsafe { launch.run::<Separable>(Grid { cubes, units }, arguments) }
            }
        }
    }
}
