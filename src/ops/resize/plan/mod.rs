//! Which kernel a pass takes, from its layout and its taps.

mod sliding_window;

use super::filter::Filter;
use crate::kernels::{
    io::{Access, VEC128_BYTES, banked_len},
    resize::{Config, OPERANDS, section_rows},
};
use crate::tensor::layout::{Axis, Layout, count, halvings, merge, volume};
use crate::{Capabilities, DType, Tuning};

/// The most lines of a patch that one unit resizes together, with the same weights.
const ROWS_AT_ONCE: usize = 4;
/// Taps that are loaded at once by a kernel that serves any number.
const GENERAL_UNROLL: usize = 4;
/// Channels inside a resized axis fill whole vectors, and coalesce by themselves, from this many bytes on.
const WIDE_CHANNELS: usize = 64;

/// The most operands of an expression, beside the resized value.
pub(super) const MAX_OPERANDS: usize = 4;
/// The views that an axis has strides for: the input, the output, and those operands.
pub(super) const VIEWS: usize = OPERANDS + MAX_OPERANDS;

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

/// An axis of the output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dim<'a> {
    pub axis: Axis<VIEWS>,
    pub filter: Option<&'a Filter>,
    /// At least as many as any of its results has: 1 if it is not resized.
    pub taps: usize,
    /// Taps that are loaded at once, if its loop is the innermost.
    pub unroll: usize,
}

/// Whether taps are in a table, and who fills it. Only a sliding window takes a cube's, and the separable kernel needs a launch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tabled {
    No,
    ByCube,
    ByLaunch,
}

/// A pass, as far as plans care.
#[derive(Debug)]
pub(super) struct Problem<'a> {
    /// In one tensor's memory order, innermost first, and merged where they are not resized.
    pub dims: Vec<Dim<'a>>,
    /// Each view's offset, and the sizes of the input's and the output's elements.
    pub offsets: Vec<usize>,
    pub sizes: [usize; 2],
    /// Elements are copied, not computed.
    pub picks: bool,
    pub tabled: Tabled,
    /// Where each axis's section starts in the table, and then its length.
    pub bases: Vec<usize>,
    pub weights: DType,
    /// Into how many parts spans are split. Each part has a whole copy of the output, one after the other.
    pub parts: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// Vectors of the innermost axis.
    Direct { width: usize, access: Access },
    /// Down axis `along`, in strips of `strip` lines. The input is read in vectors of `width`.
    SlidingWindow { along: usize, strip: usize, width: usize, config: Config },
    /// Axis `line` from shared memory, which holds `capacity` values, in patches of `rows` by `columns`.
    Separable {
        line: usize,
        width: usize,
        rows: usize,
        columns: usize,
        vectors: usize,
        capacity: usize,
        weave: usize,
        together: usize,
        unroll: usize,
    },
}

pub(super) fn extent(dims: &[Dim]) -> usize {
    volume(&dims.iter().map(|dim| dim.axis).collect::<Vec<_>>())
}

impl<'a> Problem<'a> {
    /// Its axes are in the memory order of view number `model`. `copies` says that the output has the input's elements,
    /// if the filters pick them.
    pub fn new(
        views: &[&Layout],
        model: usize,
        (dtypes, copies): ([DType; 2], bool),
        filters: &[Option<&'a Filter>],
        parts: Option<usize>,
    ) -> Self {
        let (x, out) = (views[0], views[1]);
        let plain = |axis: Axis<VIEWS>| Dim { axis, filter: None, taps: 1, unroll: 1 };
        let (mut dims, mut between) = (Vec::new(), Vec::new());
        for index in views[model].order() {
            // An axis of one element may have any stride.
            let stride = |view: &&Layout| if view.shape[index] > 1 { view.strides[index] } else { 0 };
            let strides = std::array::from_fn(|which| views.get(which).map_or(0, stride));
            let axis = Axis { extent: out.shape[index], strides };
            match filters[index] {
                Some(filter) => {
                    dims.extend(merge(between.drain(..)).into_iter().map(plain));
                    dims.push(Dim { axis, filter: Some(filter), taps: filter.taps(), unroll: 1 });
                }
                None => between.push(axis),
            }
        }
        dims.extend(merge(between).into_iter().map(plain));
        let apart = std::array::from_fn(|which| if which == 1 { out.len() } else { 0 });
        dims.extend(parts.map(|parts| plain(Axis { extent: parts, strides: apart })));
        dims.extend(dims.is_empty().then(|| plain(Axis::UNIT)));

        let picks = copies && filters.iter().any(|filter| filter.is_some_and(Filter::picks));
        let weights = if picks { DType::F32 } else { weight_type(dtypes[0]) };
        let mut bases = vec![0_usize];
        for dim in &dims {
            let words = dim.filter.map_or(0, |_| section_rows(dim.taps, weights).saturating_mul(dim.axis.extent));
            bases.push(bases[bases.len() - 1].saturating_add(words));
        }
        // Past this, a table is read about once, and would be more scratch memory than the tensors warrant.
        let budget = SMALL_TABLE.max(out.len() * dtypes[1].size() / 2).max(x.len() * dtypes[0].size() / 40);
        let has_table = (1..=budget / 4).contains(&bases[dims.len()]) && parts.is_none();
        dims.iter_mut().filter(|_| has_table).for_each(|dim| dim.unroll = rounds(dim.taps, 5));
        let tabled = if has_table { Tabled::ByLaunch } else { Tabled::No };
        let (offsets, sizes) = (views.iter().map(|view| view.offset).collect(), dtypes.map(DType::size));
        Self { dims, offsets, sizes, picks, tabled, bases, weights, parts }
    }

    /// The problem that `in_order_of` a view gives, and its plan.
    pub fn plan(in_order_of: impl Fn(usize) -> Self, capabilities: &Capabilities, tuning: Tuning) -> (Self, Plan) {
        let problem = in_order_of(1);
        let filters = || problem.dims.iter().filter_map(|dim| dim.filter);
        if problem.tabled != Tabled::No && !filters().any(Filter::is_reversed) {
            if let Some((plan, tabled)) = problem.sliding_window(capabilities, tuning) {
                return (Self { tabled, ..problem }, plan);
            }
            // This kernel reads whole lines and writes scalars, so it follows the input.
            if let Some(planned) = in_order_of(0).separable(capabilities, tuning) {
                return planned;
            }
        }
        let plan = problem.direct();
        (problem, plan)
    }

    /// Whether tensor `which` steps by whole vectors along every axis from `first` on.
    fn is_aligned(&self, which: usize, first: usize, width: usize) -> bool {
        let starts = self.dims[first..].iter().map(|dim| dim.axis.strides[which]);
        starts.chain([self.offsets[which]]).all(|start| start.is_multiple_of(width))
    }

    /// Whether the innermost axis is whole vectors of channels in both tensors.
    fn has_channel_vectors(&self, width: usize) -> bool {
        self.dims[0].filter.is_none()
            && self.dims[0].axis.strides[..2] == [1, 1]
            && self.dims[0].axis.extent.is_multiple_of(width)
    }

    fn direct(&self) -> Plan {
        let mut vectors = halvings(VEC128_BYTES / self.sizes[0].max(self.sizes[1]));
        let width = vectors.find(|&width| self.has_channel_vectors(width) && self.is_aligned(1, 1, width)).unwrap_or(1);
        Plan::Direct { width, access: if self.is_aligned(0, 1, width) { Access::Aligned } else { Access::Shifted } }
    }

    fn resized(&self) -> Vec<usize> {
        (0..self.dims.len()).filter(|&axis| self.dims[axis].filter.is_some()).collect()
    }

    fn separable(mut self, capabilities: &Capabilities, tuning: Tuning) -> Option<(Self, Plan)> {
        let line = *self.resized().first()?;
        let (dim, channels) = (self.dims[line], extent(&self.dims[..line]));
        let contiguous =
            line <= 1 && dim.axis.strides[0] == channels && (line == 0 || self.dims[0].axis.strides[0] == 1);
        if self.picks || !contiguous || channels * self.sizes[0] >= WIDE_CHANNELS {
            return None;
        }
        // A unit sums up to 32 values, each by a nest of loops. Software drivers stop at 65,535 turns of them all.
        let outer = self.dims[line + 1..].iter().filter(|dim| dim.filter.is_some());
        if 32 * outer.clone().map(|dim| dim.taps).product::<usize>() * 2 * outer.count() > 40_000 {
            return None;
        }
        let widest = VEC128_BYTES / self.sizes[0];
        // One picture is soon done, and the next has another size: they share a kernel, whatever their taps.
        let is_general = extent(&self.dims) <= 256 * tuning.parallelism;
        let mut widths = halvings(widest).take(if is_general { 1 } else { 2 });
        let width = widths.find(|&width| self.is_aligned(0, line + 1, width)).unwrap_or(1);
        let value = self.sizes[0].max(4);
        // Larger patches idle fewer units, if enough of them are left to fill the device.
        let (lines, filter) = (extent(&self.dims[line + 1..]), dim.filter?);
        let is_large = count(&[lines, filter.extents().0, channels, value]) >= tuning.parallelism * (64 << 10);
        // Where shared memory is short, four patches of this size fit with their gaps. Bytes gain more from that than they
        // lose by a smaller patch.
        let preferred = match tuning.short_of_shared {
            true if self.sizes[0] == 1 => 15 << 10,
            false if is_large && !is_general => 32 << 10,
            // Short lines lose nothing by a small patch, whose cubes leave less of the device idle at the end.
            false if !is_large && filter.extents().0 * channels <= 64 => 8 << 10,
            _ => 16 << 10,
        };
        let capacity = [preferred, 8 << 10]
            .map(|bytes| bytes / value)
            .into_iter()
            .find(|&values| banked_len(values) * value <= capabilities.shared_bytes)?;

        // Several lines to a patch, so that the inputs which neighbours share come from the first-level cache.
        let vectors = |columns: usize| (filter.footprint(columns) * channels + width - 1).div_ceil(width);
        let fitting = |rows: usize| {
            let mut parts = (0..usize::BITS).map(|halvings| dim.axis.extent.div_ceil(1 << halvings));
            parts.find(|&columns| rows * vectors(columns) * width <= capacity && rows * columns * channels <= capacity)
        };
        let columns = fitting(lines.min(ROWS_AT_ONCE)).or_else(|| fitting(1))?;
        let rows = capacity / (vectors(columns) * width).max(columns * channels);
        let rows = if rows > ROWS_AT_ONCE { rows - rows % ROWS_AT_ONCE } else { rows }.min(lines);
        let vectors = vectors(columns);
        // A plane's worth of vectors at a time, unless padding a short line to that would idle most units.
        let weave = if vectors >= 64 { 32 } else { vectors };
        // As many lines as leave a quarter of the units some work.
        let together =
            1 << (4 * rows * columns * channels / capabilities.units()).clamp(1, rows.min(ROWS_AT_ONCE)).ilog2();
        let (together, unroll) = if is_general { (2, GENERAL_UNROLL) } else { (together, rounds(dim.taps, 6)) };
        self.dims.iter_mut().filter(|_| is_general).for_each(|dim| dim.unroll = unroll);
        Some((self, Plan::Separable { line, width, rows, columns, vectors, capacity, weave, together, unroll }))
    }
}
