//! The plan of a sliding window: its lines, a unit's items, how it loads, and where its taps come from.

use super::{Dim, Plan, Problem, Tabled, WIDE_CHANNELS, extent};
use crate::kernels::io::VEC128_BYTES;
use crate::kernels::resize::{Config, Loading, OWN_TABLE, Packing, Shape};
use crate::ops::resize::filter::Filter;
use crate::tensor::layout::halvings;
use crate::{Capabilities, Tuning};

/// The most taps along an axis that a sliding window holds in registers.
const WINDOW_TAPS: usize = 4;
/// The most weights that it holds for items that share their loads.
const MAX_WEIGHTS: usize = 48;
/// The most words that it loads together.
const MAX_LOADED: usize = 64;
/// The pictures that repay working out where their elements come from.
const PICTURES: usize = 8;

impl Problem<'_> {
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

    /// Whether the output's axes inside `along` are dense.
    fn is_dense(&self, along: usize) -> bool {
        (0..along).all(|axis| self.dims[axis].axis.strides[1] == extent(&self.dims[..axis]))
    }

    /// Whether they are aligned vectors of so many `items`.
    fn packs(&self, along: usize, items: usize) -> bool {
        self.is_dense(along) && extent(&self.dims[..along]).is_multiple_of(items) && self.is_aligned(1, along, items)
    }

    /// Whether a line shrinks, so that neighbouring units would load far apart unless their items interleave.
    fn spreads(&self, capabilities: &Capabilities) -> bool {
        self.dims[0].filter.is_some_and(Filter::shrinks) && (self.sizes[1] >= 4 || capabilities.narrow)
    }

    /// Whether such loads are narrow. Those mostly wait, which more units with fewer items and lines hide better.
    fn is_sparse(&self, capabilities: &Capabilities) -> bool {
        self.spreads(capabilities) && !self.picks && self.sizes[0] < 4 && capabilities.narrow
    }

    /// Where a unit's items lie in the lines of a window that slides `along` an axis, and how many it has.
    fn packing(&self, along: usize, is_brief: bool, capabilities: &Capabilities) -> (Packing, usize) {
        // Sixteen items' taps would not fit in registers, and brief work ends sooner with fewer.
        let most = match (self.picks, is_brief) {
            (true, _) => 16,
            (_, true) => 4,
            _ => 8,
        };
        let (widest, spreads) = (most.min(VEC128_BYTES / self.sizes[1]), self.spreads(capabilities));
        // Without narrow stores even a word of items beats scalars.
        let least = if capabilities.narrow { widest } else { (4 / self.sizes[1]).max(2) };
        let packed = halvings(widest).take(3).find(|&items| items >= least && !spreads && self.packs(along, items));
        // Trading elements costs more than storing them singly, unless that takes atomics. In a short line few would
        // trade.
        let is_long = self.is_dense(along) && extent(&self.dims[..along]) >= 4 * widest;
        match packed {
            Some(items) => (Packing::Aligned, items),
            None if is_long && !spreads && !capabilities.narrow && self.sizes[1] < 4 => {
                (Packing::Shifted(capabilities.units()), widest)
            }
            None if self.is_sparse(capabilities) => (Packing::Apart, self.sizes[0]),
            None => (Packing::Apart, widest.min(4)),
        }
    }

    pub(super) fn sliding_window(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<(Plan, Tabled)> {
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
        let is_brief = self.is_brief(capabilities, tuning) && !self.picks;
        let (packing, items) = self.packing(along, is_brief, capabilities);
        // Picking keeps no lines. So one may be a whole picture, if that is whole vectors where its rows are not,
        // and there is work enough to hide its longer start.
        let by_pictures = self.picks
            && packing != Packing::Aligned
            && !self.spreads(capabilities)
            && self.sizes[1] <= 4
            && self.dims.get(along + 1).is_some_and(|dim| dim.axis.extent >= PICTURES)
            && extent(&self.dims) >= 8 * tuning.units(capabilities)
            && self.packs(along + 1, 4);
        let (along, packing, items) =
            if by_pictures { (along + 1, Packing::Aligned, 4) } else { (along, packing, items) };
        let line = &self.dims[..along];
        let width = if packing == Packing::Aligned && self.has_channel_vectors(items) && self.is_aligned(0, 1, items) {
            items
        } else {
            1
        };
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
        } else if !skips && !is_crowded && !by_pictures && line_words <= 16 && (items <= 4 || width > 1) {
            config.loading = Loading::Ahead;
        }

        // A long strip pays less for its weights and its first lines. A short one leaves less of the device idle at the
        // end.
        let weights = if self.picks { 0 } else { items / width * loads * taps[2] };
        let wanted = match weights {
            _ if by_pictures => PICTURES,
            _ if self.picks => 4,
            _ if (self.spreads(capabilities) && !self.is_sparse(capabilities)) || self.sizes[1] == 1 => 32,
            ..=16 => 8,
            17..32 => 16,
            _ => 32,
        };
        let wanted = if tuning.free_arguments { wanted } else { (4 * wanted).min(32) };
        // Brief work leaves up to three quarters of the device idle.
        let (vectors, units) = (extent(&self.dims) / items, tuning.units(capabilities));
        let lines = match is_brief {
            true => (2 * vectors / units).max(2).next_power_of_two(),
            false => (vectors / (2 * units)).max(if by_pictures { PICTURES } else { 4 }),
        };
        let results = self.dims[along].axis.extent;
        // Weights that a unit has worked out itself are worth more lines.
        let longest = if tabled == Tabled::No && !self.picks { 16 } else { wanted.min(lines) };
        let strip = results.div_ceil(results.div_ceil(longest));
        Some((Plan::SlidingWindow { along, strip, width, config }, tabled))
    }
}
