//! What a scatter's units stand for, and how much of a slice each takes.

use std::iter::successors;

use crate::kernels::index::{BLOCK, Config, LIST, OUT, state_words};
use crate::kernels::io::{Access, VEC128_BYTES};
use crate::tensor::layout::{Axes, Axis, Dims, halvings, merge, volume};
use crate::{Capabilities, Tuning};

/// So few updates along the axis are compared with each other, which takes no sort.
const FEW_UPDATES: usize = 32;
/// The most elements in a unit's share, and the most vectors.
const MAX_SHARE: usize = 8;
const MAX_VECTORS: usize = 4;
/// A slice of so many bytes takes longer to move than its run takes to find.
const WIDE_SLICE: usize = 256;
/// The sizes of a row in shared memory, and the most updates of one.
const ROW_CAPACITIES: [usize; 3] = [256, 1024, 4096];
const MAX_ROW_UPDATES: usize = 16_384;

/// Strides and offsets are the first four of the kernel's. Those of the lists are the indices'.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    /// The updates' other axes, in the output's memory order, and how many of them lie inside the scattered one.
    pub others: Axes<4>,
    pub inside: usize,
    pub axis: Axis<4>,
    pub offsets: [usize; 4],
    /// Of the output's scattered axis.
    pub extent: usize,
    /// The output is not `x`, and the updates reach all along its other axes.
    pub rewrites: bool,
    /// With one element for a share.
    pub config: Config,
}

impl Problem {
    /// The places in shared memory, if a cube for each row is quicker than a sort.
    fn row_capacity(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<usize> {
        let (len, rows) = (self.axis.extent, volume(&self.others));
        // A cube takes its row's updates and places in turn, which only many rows hide.
        let is_short = len.max(self.extent) <= (rows.saturating_mul(MAX_ROW_UPDATES) / tuning.parallelism).max(1024);
        // In place, the cost must follow the updates.
        let suits = self.inside == 0 && is_short && len <= MAX_ROW_UPDATES && self.extent <= 8 * len;
        let fits = |capacity: usize| 4 * (capacity + state_words(self.config, capacity)) <= capabilities.shared_bytes;
        ROW_CAPACITIES.into_iter().find(|&capacity| suits && self.extent <= capacity && fits(capacity))
    }
}

/// As the kernel's, or else rows with a capacity in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Items {
    Updates,
    Entries,
    Places,
    Rows(usize),
}

impl Items {
    /// Whether the kernel reads sorted copies of the lists of indices.
    pub fn are_sorted(self) -> bool {
        matches!(self, Self::Entries | Self::Places)
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub items: Items,
    pub config: Config,
    /// The other axes, merged: those inside the scattered one, and those outside. Each list's offset is that of its
    /// sorted copy, if it has one.
    pub inside: Axes<4>,
    pub outside: Axes<4>,
    /// The blocks in each level.
    pub levels: Dims,
}

impl Plan {
    pub fn new(problem: &Problem, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let Problem { axis: Axis { extent: len, .. }, extent, rewrites, .. } = *problem;
        let (mut others, size) = (problem.others.clone(), problem.config.format.dtype.size());
        let has_lists = |axis: &Axis<4>| axis.extent > 1 && axis.strides[LIST] > 0;
        let is_wide = !others.iter().any(has_lists) && volume(&others) * size >= WIDE_SLICE;
        let items = match problem.row_capacity(capabilities, tuning) {
            _ if len <= FEW_UPDATES => Items::Updates,
            Some(capacity) => Items::Rows(capacity),
            // This spares the slices that are updated a second trip.
            None if rewrites && is_wide && 8 * len >= extent => Items::Places,
            None => Items::Entries,
        };
        let mut entries = len;
        for axis in others.iter_mut().filter(|axis| items.are_sorted() && has_lists(axis)) {
            (axis.strides[LIST], entries) = (entries, entries * axis.extent);
        }
        let [inside, outside] = [&others[..problem.inside], &others[problem.inside..]].map(|axes| merge(axes.to_vec()));
        // A unit can combine two blocks' worth itself.
        let blocks = successors(Some(len), |count| (*count > 2 * BLOCK).then_some(count / BLOCK)).skip(1);
        let levels = blocks.filter(|_| problem.config.rule.is_some()).collect();
        let mut plan = Self { items, config: problem.config, inside, outside, levels };

        let inner = plan.inner();
        let fits =
            |&width: &usize| inner.extent.is_multiple_of(width) && plan.access(problem, OUT, width) == Access::Aligned;
        let width = halvings((VEC128_BYTES / size).min(MAX_SHARE)).find(fits).unwrap_or(1);
        // Each plane still takes whole lines.
        let vectors = (MAX_SHARE / width).min(MAX_VECTORS).min(1 << (inner.extent / width / 32).max(1).ilog2());
        plan.config = Config { width, vectors, ..plan.config };
        plan
    }

    /// The axis that vectors lie along, whose elements all have one index.
    pub fn inner(&self) -> Axis<4> {
        self.inside.first().copied().filter(|inner| inner.strides[LIST] == 0).unwrap_or(Axis::UNIT)
    }

    /// How vectors of `width` lie in a view.
    pub fn access(&self, problem: &Problem, view: usize, width: usize) -> Access {
        let axes = self.inside.iter().skip(1).chain(&self.outside).chain([&problem.axis]);
        let mut starts = axes.map(|axis| axis.strides[view]).chain([problem.offsets[view]]);
        Access::of(self.inner().strides[view], starts.all(|start| start.is_multiple_of(width)))
    }

    /// Between the vectors of a share, which is also the units along the inner axis.
    pub fn apart(&self) -> usize {
        (self.inner().extent / self.config.width).div_ceil(self.config.vectors)
    }

    /// The units for each item.
    pub fn columns(&self) -> usize {
        volume(&self.inside) / self.inner().extent * self.apart() * volume(&self.outside)
    }

    /// The kernel's grid for so many `items`.
    pub fn grid(&self, items: usize) -> Axes<7> {
        let (mut columns, has_vectors) = (1, self.inner().extent > 1);
        let mut column = |(index, axis): (usize, &Axis<4>)| {
            let is_inner = index == 0 && has_vectors;
            let (extent, step) = if is_inner { (self.apart(), self.config.width) } else { (axis.extent, 1) };
            let [out, x, updates, list] = axis.strides.map(|stride| stride * step);
            columns *= extent;
            Axis { extent, strides: [out, x, updates, list, 0, columns / extent, usize::from(is_inner)] }
        };
        let mut axes: Axes<7> = self.inside.iter().chain(&self.outside).enumerate().map(&mut column).collect();
        axes.insert(self.inside.len(), Axis { extent: items, strides: [0, 0, 0, 0, 1, 0, 0] });
        axes
    }
}
