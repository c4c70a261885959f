//! Which kernel a pass takes, from its layout and its taps.

use super::filter::Filter;
use crate::kernels::{
    io::{Access, VEC128_BYTES, banked_len},
    resize::{Config, Loading, OPERANDS, OWN_TABLE, Packing, Shape, section_rows},
};
use crate::tensor::layout::{Axis, Layout, count, halvings, merge, volume};
use crate::{Capabilities, DType, Tuning};

/// The most taps along an axis that a sliding window holds in registers.
const WINDOW_TAPS: usize = 4;
/// The most weights that it holds for items that share their loads.
const MAX_WEIGHTS: usize = 48;
/// The most words that it loads together.
const MAX_LOADED: usize = 64;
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

    /// Whether the work fills the device only once.
    fn is_brief(&self, capabilities: &Capabilities, tuning: Tuning) -> bool {
        extent(&self.dims) <= 32 * tuning.units(capabilities)
    }

    /// The cheapest source of taps for a window that slides `along` an axis. Brief work is spared the table's launch.
    fn window_taps(&self, along: usize, packing: Packing, capabilities: &Capabilities, tuning: Tuning) -> Tabled {
        let (outputs, filters) = (extent(&self.dims), || self.dims.iter().filter_map(|dim| dim.filter));
        if self.picks {
            // A rounded place costs a unit no more to work out than to load.
            let is_rounded = filters().all(|filter| filter.shape == Shape::PickRounded);
            return if is_rounded || outputs <= 8 * tuning.units(capabilities) { Tabled::No } else { Tabled::ByLaunch };
        }
        // A realigned store has shared memory of its own.
        let has_room = !matches!(packing, Packing::Shifted(_)) || capabilities.shared_bytes >= 32 << 10;
        match self.bases[self.dims.len()] {
            // A gradient's spans take a search.
            _ if !self.is_brief(capabilities, tuning) || filters().any(|filter| filter.transposed) => Tabled::ByLaunch,
            ..=OWN_TABLE if has_room => Tabled::ByCube,
            // Few strips use each tap, and work it out once.
            _ if self.dims[along].filter.is_none() && extent(&self.dims[along..]) <= 32 => Tabled::No,
            _ => Tabled::ByLaunch,
        }
    }

    fn sliding_window(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<(Plan, Tabled)> {
        let along = match self.resized()[..] {
            [only] if extent(&self.dims[..only]) * self.sizes[1] >= WIDE_CHANNELS => only,
            [only] if only + 1 < self.dims.len() => only + 1,
            [_, second] | [_, second, _] => second,
            [_, second, ..] if self.picks => second,
            _ => return None,
        };
        if self.dims.iter().any(|dim| dim.taps > WINDOW_TAPS) {
            return None;
        }
        let line = &self.dims[..along];
        let dense = (0..along).all(|axis| line[axis].axis.strides[1] == extent(&line[..axis]));
        // Sixteen items' taps would not fit in registers. Work that fills the device only once ends sooner with fewer items
        // a unit, and with strips that leave half of it idle.
        let is_brief = self.is_brief(capabilities, tuning) && !self.picks;
        let widest = (VEC128_BYTES / self.sizes[1]).min(if self.picks {
            16
        } else if is_brief {
            4
        } else {
            8
        });
        let packs = |items: &usize| dense && extent(line).is_multiple_of(*items) && self.is_aligned(1, along, *items);
        // Without narrow stores even a word of items beats scalars.
        let least = if capabilities.narrow { widest } else { (4 / self.sizes[1]).max(2) };
        // Neighbouring units of a line that shrinks would load far apart, unless their items interleave.
        let spreads = line[0].filter.is_some_and(Filter::shrinks) && (self.sizes[1] >= 4 || capabilities.narrow);
        let packed =
            [widest, widest / 2, widest / 4].into_iter().filter(|&items| items >= least && !spreads).find(packs);
        // Trading elements costs more than storing them singly, unless that takes atomics. In a short line few would
        // trade.
        let shifts = dense && !spreads && !capabilities.narrow && self.sizes[1] < 4 && extent(line) >= 4 * widest;
        // Narrow loads far apart mostly wait, which more units with fewer items and lines hide better.
        let sparse = spreads && !self.picks && self.sizes[0] < 4 && capabilities.narrow;
        let (packing, items) = match packed {
            Some(items) => (Packing::Aligned, items),
            None if shifts => (Packing::Shifted(capabilities.units()), widest),
            None if sparse => (Packing::Apart, if self.sizes[0] == 1 { 1 } else { 2 }),
            None => (Packing::Apart, widest.min(4)),
        };
        let width =
            if packed.is_some() && self.has_channel_vectors(items) && self.is_aligned(0, 1, items) { items } else { 1 };
        let most_taps = |dims: &[Dim]| dims.iter().map(|dim| dim.taps).max().unwrap_or(1);
        let taps = [most_taps(line), self.dims[along].taps, most_taps(&self.dims[along + 1..])];
        let along_one_axis = packing != Packing::Apart && (along == 1 || line[0].axis.extent.is_multiple_of(items));
        let own_line = line[0].filter.filter(|filter| along_one_axis && !filter.picks());
        // A padded span can start before the true one, so the loads cover the spans' starts and then the taps.
        let shared = own_line
            .map(|filter| filter.shared_loads(items))
            .filter(|&loads| loads < items * taps[0] && loads * items <= MAX_WEIGHTS);
        let unit_stride = line.iter().any(|dim| dim.filter.is_some() && dim.axis.strides[0] == 1);
        let mut config =
            Config { items, packing, taps, shared, unit_stride, loading: Loading::InTurn, picks: self.picks };
        let loads = config.loads(width).1;
        let tabled = self.window_taps(along, packing, capabilities, tuning);
        let line_words = config.line_words(width, self.sizes[0]);
        // Output lines that share no input lines load theirs together. Little work would rather load one twice than wait.
        let least_pace = if extent(&self.dims) <= 4 * tuning.units(capabilities) { 2 } else { taps[1] };
        let reloads =
            !self.picks && self.dims[along].filter.is_some_and(|filter| filter.pace().to_f64() >= least_pace as f64);
        // Loading ahead takes registers, and reads every line, even one that a strip would skip.
        let skips = self.dims[along].filter.is_some_and(|filter| filter.footprint(2) > 2 * taps[1]);
        // Brief work with few loads gains more from the cubes that those registers make room for.
        let is_crowded = tabled == Tabled::ByCube && taps[2] == 1;
        if reloads && taps[1] * line_words <= MAX_LOADED {
            config.loading = Loading::Together;
        } else if !skips && !is_crowded && line_words <= 16 && (items <= 4 || width > 1) {
            config.loading = Loading::Ahead;
        }

        // A long strip pays less for its weights and its first lines. A short one leaves less of the device idle at the
        // end.
        let weights = if self.picks { 0 } else { items / width * loads * taps[2] };
        let wanted = match weights {
            _ if self.picks => 4,
            _ if (spreads && !sparse) || self.sizes[1] == 1 => 32,
            ..=16 => 8,
            17..32 => 16,
            _ => 32,
        };
        let wanted = if tuning.free_arguments { wanted } else { (4 * wanted).min(32) };
        let filling = tuning.units(capabilities);
        let (units, fewest) = if is_brief { (filling / 2, 2) } else { (2 * filling, 4) };
        let lines = extent(&self.dims) / items / units;
        let results = self.dims[along].axis.extent;
        // Weights that a unit has worked out itself are worth more lines.
        let longest = if tabled == Tabled::No && !self.picks { 16 } else { wanted.min(lines.max(fewest)) };
        let strip = results.div_ceil(results.div_ceil(longest));
        Some((Plan::SlidingWindow { along, strip, width, config }, tabled))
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
