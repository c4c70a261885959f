//! One pass of a resize: its table of taps, and its launch.

use cubecl::prelude::{AddressType, SequenceArg};

use super::{
    filter::Filter,
    plan::{Dim, Plan, Problem, ROWS_AT_ONCE, extent},
};
use crate::{
    Capabilities, DType, Result, Tensor,
    geometry::{Axis, merge},
    kernels::{
        memory::Access,
        resize::{
            gather::{GridLaunch, LineLaunch, PatchLaunch, ResizedLaunch, SourceLaunch, direct, shrink},
            march::{Config, Packing, StripsLaunch, march},
            taps::{EntryLaunch, SectionLaunch, TapsArgs, section_rows, tabulate},
        },
    },
    launch::{addresses, cube, grid, walk},
};

/// A table of up to this many bytes is always worth having.
const SMALL_TABLE: usize = 64 << 10;

/// The type of the weights, and of the sums, for a tensor of `dtype`.
pub(super) fn weight_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// The taps in each of the fewest equal rounds of at `most` so many.
fn rounds(taps: usize, most: usize) -> usize {
    taps.div_ceil(taps.div_ceil(most))
}

pub(super) struct Pass<'a> {
    op: &'static str,
    x: &'a Tensor,
    out: &'a Tensor,
    problem: Problem<'a>,
    /// Into how many parts spans are split. Each part has a whole copy of `out`, one after the other.
    parts: Option<usize>,
    weights: DType,
    /// Where each axis's section starts in the table, and then its length.
    bases: Vec<usize>,
}

impl<'a> Pass<'a> {
    pub fn new(
        op: &'static str,
        x: &'a Tensor,
        filters: &[Option<&'a Filter>],
        parts: Option<usize>,
        out: &'a Tensor,
    ) -> Self {
        let plain = |axis: Axis<2>| Dim { axis, filter: None, taps: 1 };
        let (mut dims, mut between) = (Vec::new(), Vec::new());
        for index in out.geometry.order() {
            let axis = Axis { extent: out.shape()[index], strides: [x.strides()[index], out.strides()[index]] };
            match filters[index] {
                Some(filter) => {
                    dims.extend(merge(between.drain(..)).into_iter().map(plain));
                    // An axis of one element may have any stride.
                    let strides =
                        [0, 1].map(|which| if [x, out][which].shape()[index] > 1 { axis.strides[which] } else { 0 });
                    dims.push(Dim { axis: Axis { strides, ..axis }, filter: Some(filter), taps: filter.taps() });
                }
                None => between.push(axis),
            }
        }
        dims.extend(merge(between).into_iter().map(plain));
        dims.extend(parts.map(|parts| plain(Axis { extent: parts, strides: [0, out.len()] })));
        dims.extend(dims.is_empty().then(|| plain(Axis::UNIT)));

        let picks = filters.iter().any(|filter| filter.is_some_and(Filter::picks));
        let weights = if picks { DType::F32 } else { weight_type(x.dtype) };
        let mut bases = vec![0];
        for dim in &dims {
            let words = dim.filter.map_or(0, |_| section_rows(dim.taps, weights) * dim.axis.extent);
            bases.push(bases[bases.len() - 1] + words);
        }
        // Past this, a table is read about once, and would be more scratch memory than the tensors warrant.
        let budget = SMALL_TABLE.max(out.len() * out.dtype.size() / 2).max(x.len() * x.dtype.size() / 40);
        let tabled = 4 * bases[dims.len()] <= budget && parts.is_none();
        let problem = Problem {
            dims,
            offsets: [x.offset(), out.offset()],
            sizes: [x.dtype.size(), out.dtype.size()],
            picks,
            tabled,
        };
        Self { op, x, out, problem, parts, weights, bases }
    }

    fn capabilities(&self) -> &Capabilities {
        self.x.capabilities()
    }

    fn addresses(&self) -> AddressType {
        addresses([self.x, self.out], extent(&self.problem.dims) * 2)
    }

    fn section(&self, axis: usize) -> SectionLaunch {
        SectionLaunch::new(self.bases[axis], self.problem.dims[axis].axis.extent, self.weights)
    }

    fn taps(&self, axis: usize) -> Option<TapsArgs> {
        let filter = self.problem.dims[axis].filter?;
        Some(if self.problem.tabled {
            TapsArgs::Tabled(self.section(axis))
        } else {
            TapsArgs::Computed(filter.args(self.weights))
        })
    }

    /// The axes from `first` up to `end`, with the innermost in runs of `run`. Those that reach the last have the offsets.
    fn grid(&self, first: usize, end: usize, run: usize, offsets: [usize; 2]) -> GridLaunch {
        let dims = &self.problem.dims[first..end];
        let walked = |dim: &Dim| Axis {
            strides: [if dim.filter.is_some() { 0 } else { dim.axis.strides[0] }, dim.axis.strides[1]],
            ..dim.axis
        };
        let mut axes: Vec<Axis<2>> = dims.iter().map(walked).collect();
        if let Some(inner) = axes.first_mut() {
            *inner = Axis { extent: inner.extent / run, strides: inner.strides.map(|stride| stride * run) };
        }
        // Only the innermost loop is unrolled, into equal rounds.
        let mut most = if self.problem.tabled { 5 } else { 1 };
        let resized = dims.iter().enumerate().filter_map(|(axis, dim)| {
            let taps = self.taps(first + axis)?;
            let unroll = rounds(dim.taps, std::mem::replace(&mut most, 1));
            Some(ResizedLaunch::new(taps, dim.axis.strides[0], axis, unroll))
        });
        GridLaunch::new(walk(&axes, offsets), extent(dims) / run, resized.collect(), self.parts.map(|_| dims.len() - 1))
    }

    fn source(&self, run: usize, access: Access) -> SourceLaunch {
        let (x, capabilities) = (self.x, self.capabilities());
        let buffer = match access {
            _ if run == 1 => x.bind_singles(capabilities),
            Access::Aligned => x.bind(run * x.dtype.size()),
            _ => x.bind(0),
        };
        SourceLaunch::new(
            buffer,
            capabilities.format(if self.problem.picks { x.dtype.unsigned() } else { x.dtype }),
            run,
            access,
        )
    }

    /// The table, with every span as long as its axis's taps if `padded`.
    fn table(&self, padded: bool) -> Result<Tensor> {
        let dims = &self.problem.dims;
        let words = if self.problem.tabled { self.bases[dims.len()] } else { 0 };
        let table = self.x.allocate(self.op, DType::U32, &[words])?;
        let mut work = 0;
        let entries: SequenceArg<_> = (0..dims.len())
            .filter_map(|axis| {
                let (Dim { axis: Axis { extent, .. }, taps, .. }, filter) =
                    (dims[axis], dims[axis].filter.filter(|_| words > 0)?);
                work = work.max(extent * taps);
                Some(EntryLaunch::new(
                    filter.args(self.weights),
                    self.section(axis),
                    extent,
                    taps,
                    padded.then_some(filter.extents().0).into(),
                ))
            })
            .collect();
        let units = self.capabilities().units();
        // SAFETY: each section has room for its results' spans and taps.
        unsafe {
            let cubes = grid(self.capabilities(), work.div_ceil(units));
            tabulate::launch_unchecked(
                self.x.client(),
                cubes,
                cube(units),
                addresses([&table], 0),
                table.buffer(),
                entries,
                self.weights,
            );
        }
        Ok(table)
    }

    pub fn launch(&self) -> Result<()> {
        let (capabilities, client, problem) = (self.capabilities(), self.x.client(), &self.problem);
        let (dims, units) = (&problem.dims, capabilities.units());
        let plan = problem.plan(capabilities);
        let table = self.table(matches!(plan, Plan::March { .. }))?;
        let format = capabilities.format(self.out.dtype);
        let output = (!problem.picks).then_some(format);
        match plan {
            // SAFETY: spans lie within their axes, and units past the grid do nothing.
            Plan::Direct { run, access } => unsafe {
                direct::launch_unchecked(
                    client,
                    grid(capabilities, (extent(dims) / run).div_ceil(units)),
                    cube(units),
                    self.addresses(),
                    self.source(run, access),
                    self.out.sink(capabilities, run, false),
                    table.buffer(),
                    self.grid(0, dims.len(), run, problem.offsets),
                    output,
                );
            },
            Plan::March { along, strip, run, config } => {
                let (Dim { axis, filter, .. }, Config { lanes, packing, .. }) = (dims[along], config);
                let inputs = filter.map_or(axis.extent, |filter| filter.extents().0);
                let last_start =
                    config.shared.zip(dims[0].filter).map_or(0, |(loads, filter)| filter.extents().0 - loads);
                let (per_line, strips) = (extent(&dims[..along]).div_ceil(lanes), axis.extent.div_ceil(strip));
                let [stride, out_stride] = axis.strides;
                // SAFETY: padded spans lie within their axes, and lanes are clamped to the line.
                unsafe {
                    march::launch_unchecked(
                        client,
                        grid(capabilities, (per_line * strips * extent(&dims[along + 1..])).div_ceil(units)),
                        cube(units),
                        self.addresses(),
                        self.source(run, Access::Aligned),
                        self.out.sink(
                            capabilities,
                            if packing == Packing::Apart { 1 } else { lanes },
                            packing != Packing::Aligned,
                        ),
                        table.buffer(),
                        self.grid(0, along, 1, [0, 0]),
                        StripsLaunch::new(
                            self.taps(along).into(),
                            inputs,
                            axis.extent,
                            stride,
                            out_stride,
                            strip,
                            strips,
                            per_line,
                            per_line,
                            last_start,
                        ),
                        self.grid(along + 1, dims.len(), 1, problem.offsets),
                        Config { output, ..config },
                    );
                }
            }
            Plan::Shrink { line, run, rows, columns, runs, capacity } => {
                let (axis, channels) = (dims[line].axis, extent(&dims[..line]));
                let (across, outputs) = (axis.extent.div_ceil(columns), columns * channels);
                let taps = TapsArgs::Tabled(self.section(line));
                // A plane's worth of runs at a time, unless padding a short line to that would idle most units.
                let weave = if runs >= 64 { 32 } else { runs };
                // As many lines together as leave every unit some work.
                let together = 1 << (rows * outputs / units).clamp(1, rows.min(ROWS_AT_ONCE)).ilog2();
                // SAFETY: the plan's footprint bounds what a patch reads, and aligned runs end within the buffer's last quad.
                unsafe {
                    shrink::launch_unchecked(
                        client,
                        grid(capabilities, across * extent(&dims[line + 1..]).div_ceil(rows)),
                        cube(units),
                        self.addresses(),
                        self.source(run, Access::Aligned),
                        self.out.sink(capabilities, 1, true),
                        table.buffer(),
                        self.grid(line + 1, dims.len(), 1, problem.offsets),
                        LineLaunch::new(
                            taps,
                            axis.extent,
                            channels,
                            channels,
                            dims[0].axis.strides[1],
                            axis.strides[1],
                            rounds(dims[line].taps, 6),
                        ),
                        PatchLaunch::new(
                            across,
                            rows,
                            rows,
                            columns,
                            runs,
                            outputs,
                            outputs,
                            weave,
                            weave,
                            rows * runs.next_multiple_of(weave),
                            capacity,
                            together,
                        ),
                        format,
                    );
                }
            }
        }
        Ok(())
    }
}
