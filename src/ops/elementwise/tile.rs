//! Choosing the box of several axes that a cube stages in shared memory.

use std::iter::successors;

use super::plan::{OUT, OWN, Slots};
use crate::kernels::io::VEC128_BYTES;
use crate::tensor::layout::{Axes, Axis, Dims, count, merge, volume};

/// Rows of this many bytes are whole cache lines, mostly.
pub(super) const LONG_ROW: usize = 256;
/// A tile with long rows stops growing at this many bytes, which keeps enough loads in flight.
const FULL_TILE: usize = 15 << 10;
/// A cut keeps rows a multiple of this many bytes where it can: a sector of the cache.
const SECTOR: usize = 32;

#[derive(Debug)]
pub(super) struct Tile {
    /// Its extent along each axis of the problem. At most two are cut: neither 1 nor whole.
    pub extents: Dims,
    /// The cut axis along the output's rows, and by how much tiles overlap there so as to part on a sector's boundary.
    /// Two cubes that each wrote part of a sector would make the cache fetch it.
    pub overlap: Option<(usize, usize)>,
    /// Every load is aligned, so the tile lies in shared memory with no slack.
    pub regular: bool,
    /// Each axis's stride in shared memory, equal to the input's modulo a `Vec128`.
    pub shared: Dims,
    /// The `Vec128`s to load: input and shared strides, with a row's `Vec128`s innermost.
    pub loads: Axes<2>,
    /// `Vec128`s of shared memory.
    pub vec128s: usize,
}

/// The staged input beside the first output. The fields are those of its [`View`](super::plan::View).
#[derive(Debug)]
pub(super) struct Reordering {
    pub axes: Axes<3>,
    pub offsets: [usize; 2],
    pub size: usize,
    /// Bytes in an element of that output, and elements in a vector.
    pub out_size: usize,
    pub width: usize,
}

impl Reordering {
    /// Elements of the output in a sector, or a vector if that is more.
    pub(super) fn sector(&self) -> usize {
        (SECTOR / self.out_size).max(self.width)
    }
}

/// How many axes of `order` form one contiguous row of a tile in view number `view`.
fn contiguous_axes(
    problem: &Reordering,
    extents: &[usize],
    view: usize,
    order: impl IntoIterator<Item = usize>,
) -> usize {
    let mut next = Some(1);
    let continues = |axis: &usize| {
        let Axis { extent, strides } = problem.axes[*axis];
        let follows = next == Some(strides[view]);
        next = (extents[*axis] == extent).then_some(strides[view] * extent);
        follows
    };
    order.into_iter().take_while(continues).count()
}

impl Tile {
    /// From one tile to the next along an axis.
    pub fn step(&self, axis: usize) -> usize {
        self.extents[axis] - self.overlap.filter(|&(along, _)| along == axis).map_or(0, |(_, extra)| extra)
    }

    /// Tiles along an axis.
    pub fn count(&self, problem: &Reordering, axis: usize) -> usize {
        problem.axes[axis].extent.div_ceil(self.step(axis))
    }

    /// Tiles in all.
    pub fn total(&self, problem: &Reordering) -> usize {
        (0..problem.axes.len()).map(|axis| self.count(problem, axis)).product()
    }

    /// How many axes form a row of the output.
    pub fn row_axes(&self, problem: &Reordering) -> usize {
        contiguous_axes(problem, &self.extents, OUT, 0..problem.axes.len())
    }

    /// The merged axes of that row, with their strides in shared memory.
    pub fn row(&self, problem: &Reordering) -> Axes<1> {
        merge((0..self.row_axes(problem)).map(|axis| Axis { extent: self.extents[axis], strides: [self.shared[axis]] }))
    }

    /// Whether every row of the output starts at a multiple of `grain`.
    pub fn starts_on(&self, problem: &Reordering, grain: usize) -> bool {
        let (axes, last) = (&problem.axes, self.row_axes(problem) - 1);
        let cut = (self.count(problem, last) > 1).then(|| self.step(last) * axes[last].strides[OUT]);
        let starts = axes[last + 1..].iter().map(|axis| axis.strides[OUT]).chain(cut);
        starts.chain([problem.offsets[OUT]]).all(|start| start.is_multiple_of(grain))
    }
}

/// The tiles that could serve a problem.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub problem: &'a Reordering,
    /// The axes that the input moves along, in its memory order.
    pub order: &'a [usize],
    pub units: usize,
    /// `Vec128`s of shared memory.
    pub room: usize,
}

impl Choice<'_> {
    /// The squarest tile. Lengthens the input's rows and the output's in turn: by doubling, then by smaller steps.
    pub fn squarest(&self) -> Tile {
        let size = self.problem.size;
        let mut rows = [1, 1];
        let mut tile = self.tile(rows, true);
        for eighths in [8, 4, 2, 1] {
            let mut open = [true, true];
            while let Some(side) = [1, 0].into_iter().filter(|&side| open[side]).min_by_key(|&side| rows[side]) {
                let enough = rows[side] * size >= LONG_ROW && count(&tile.extents) * size >= FULL_TILE;
                let mut longer = rows;
                longer[side] = (rows[side] + (rows[side] * eighths).div_ceil(8)).max(SECTOR / size);
                let grown = self.tile(longer, true);
                open[side] = !enough && grown.vec128s <= self.room && rows[side] * size < self.room * VEC128_BYTES;
                if open[side] {
                    (rows, tile) = (longer, grown);
                }
            }
        }
        tile
    }

    /// The cheapest of `tile` and of the largest tiles for each length of the output's rows.
    pub fn cheapest(&self, tile: Tile) -> Tile {
        let size = self.problem.size;
        let longer =
            |&len: &usize| Some(len + (1 << len.ilog2()) / 4).filter(|len| len * size <= self.room * VEC128_BYTES);
        let lengths: Vec<usize> = successors(Some(2 * SECTOR / size), longer).collect();
        // A gain within the fit's error is not worth leaving the squarest for.
        let mut best = (self.cost(&tile) / 32 * 31, tile);
        for overlaps in [true, false] {
            // As the output's rows lengthen, the input's can only shorten.
            let mut inputs = lengths.iter().rev().peekable();
            for &output in &lengths {
                while let Some(&&input) = inputs.peek() {
                    let tile = self.tile([input, output], overlaps);
                    // An axis that the input repeats along takes no room, but a cube's work must stay small too.
                    let elements = count(&tile.extents);
                    if tile.vec128s <= self.room && elements * size <= 2 * self.room * VEC128_BYTES {
                        let cost = self.cost(&tile);
                        best = if cost < best.0 { (cost, tile) } else { best };
                        break;
                    }
                    inputs.next();
                }
            }
        }
        best.1
    }

    /// The time for the whole problem, with a unit's turn at the output counted as 4. The weights were fitted to
    /// random permutations on an H200, where a sector that two cubes each write part of costs most.
    fn cost(&self, tile: &Tile) -> usize {
        let (problem, width) = (self.problem, self.problem.width);
        let (elements, len) = (count(&tile.extents), volume(&tile.row(problem)));
        let scalars = Slots::new(1, len, width, tile.starts_on(problem, width), false).scalars;
        let parts_sectors = tile.overlap.is_none() && !tile.starts_on(problem, problem.sector());
        let output_row = 4 * (len / width + scalars) + 6 + if parts_sectors { 44 } else { 0 };
        let input_rows = tile.loads.iter().skip(1).map(|axis| axis.extent).product::<usize>();
        (3 * self.units + 24 * input_rows + output_row * elements / len).saturating_mul(tile.total(problem))
    }

    /// The box whose rows have about `rows` elements: in the input, and in the output.
    fn tile(&self, rows: [usize; 2], overlaps: bool) -> Tile {
        let Self { problem, order, .. } = *self;
        let axes = &problem.axes;
        let mut extents = Dims::from_elem(1, axes.len());
        let mut cover = |order: &mut dyn Iterator<Item = usize>, row: usize| {
            let mut inner = 1usize;
            for axis in order.take_while(|_| row > 1) {
                let extent = axes[axis].extent;
                // Equal parts, so that the last tile is not mostly empty.
                let part = extent.div_ceil(extent.div_ceil(row.div_ceil(inner)));
                let grain = ((SECTOR / problem.size) >> inner.trailing_zeros().min(8)).max(1);
                let part = if part >= grain { part.next_multiple_of(grain).min(extent) } else { part };
                extents[axis] = extents[axis].max(part);
                inner *= extent;
                if part < extent || inner >= row {
                    break;
                }
            }
        };
        cover(&mut order.iter().copied(), rows[0]);
        cover(&mut (0..axes.len()), rows[1]);

        let last = contiguous_axes(problem, &extents, OUT, 0..axes.len()) - 1;
        let mut steps = extents.clone();
        let mut overlap = None;
        if overlaps && (2..axes[last].extent).contains(&extents[last]) {
            let (sector, inner) = (problem.sector(), axes[last].strides[OUT]);
            let mut starts = axes[last + 1..]
                .iter()
                .map(|axis| axis.strides[OUT])
                .chain([problem.offsets[OUT], extents[last] * inner]);
            let extra = (sector - 1).div_ceil(inner);
            if !starts.all(|start| start.is_multiple_of(sector)) && 3 * extra <= extents[last] {
                overlap = Some((last, extra));
                extents[last] = (steps[last] + extra).min(axes[last].extent);
                // An axis that the overlap would make whole needs no halo.
                if extents[last] == axes[last].extent {
                    (overlap, steps[last]) = (None, extents[last]);
                }
            }
        }

        let per_vec128 = VEC128_BYTES / problem.size;
        let stride = |axis: usize| axes[axis].strides[OWN];
        let row = &order[..contiguous_axes(problem, &extents, OWN, order.iter().copied())];
        let step = |axis: usize| if row.contains(&axis) { stride(axis) * steps[axis] } else { stride(axis) };
        let starts =
            (0..axes.len()).filter(|&axis| !row.contains(&axis) || extents[axis] < axes[axis].extent).map(step);
        let lead_in = if starts.chain([problem.offsets[OWN]]).all(|step| step.is_multiple_of(per_vec128)) {
            0
        } else {
            per_vec128 - 1
        };
        let row_vec128s = (lead_in + row.iter().map(|&axis| extents[axis]).product::<usize>()).div_ceil(per_vec128);

        let mut shared: Dims = (0..axes.len()).map(stride).collect();
        let mut loads = Axes::from_slice(&[Axis { extent: row_vec128s, strides: [per_vec128; 2] }]);
        let mut span = row_vec128s * per_vec128;
        for &axis in &order[row.len()..] {
            shared[axis] = span + (stride(axis) + per_vec128 - span % per_vec128) % per_vec128;
            span += shared[axis] * (extents[axis] - 1);
            loads.push(Axis { extent: extents[axis], strides: [stride(axis), shared[axis]] });
        }
        Tile {
            extents,
            overlap,
            regular: lead_in == 0,
            shared,
            loads: merge(loads),
            vec128s: (lead_in + span) / per_vec128,
        }
    }
}
