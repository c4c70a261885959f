//! The plan for inputs that lie in another order than the output: a box of several axes, staged in shared memory.

use super::{Call, Input, OUT, POSITION, Problem, Slots};
use crate::{
    Capabilities,
    geometry::{Axes, Axis, Dims, merge, volume},
    kernels::{
        map::{
            JobLaunch,
            input::{InputArgs, OperandLaunch, StagedLaunch},
            tile::{CutLaunch, LEAST_BLOCK, TilingLaunch, tile_words, tiled},
        },
        memory::{Access, QUAD},
    },
    launch::{addresses, cube, grid, walk},
};

/// Rows that input and output share are copied straight from this many bytes on: whole cache lines, mostly.
const STRAIGHT_ROW: usize = 256;
/// A tile with rows that long stops growing at this many bytes, which keeps enough loads in flight.
const FULL_TILE: usize = 15 << 10;
/// A cut keeps rows a multiple of this many bytes where it can: a sector of the cache.
const SECTOR: usize = 32;

#[derive(Debug)]
pub(super) struct Plan {
    /// Which inputs are staged. If both are, they have the same strides.
    staged: [bool; 2],
    lead: usize,
    units: usize,
    tile: Tile,
}

#[derive(Debug)]
struct Tile {
    /// Its extent along each axis of the problem. At most two are cut: neither 1 nor whole.
    extents: Dims,
    /// The cut axis along the output's rows, and by how much tiles overlap there so as to part on a sector's boundary.
    /// Two cubes that each wrote part of a sector would make the cache fetch it.
    overlap: Option<(usize, usize)>,
    /// Every load is aligned, so the tile lies in shared memory with no slack.
    regular: bool,
    /// Each axis's stride in shared memory, equal to the input's modulo a quad.
    shared: Dims,
    /// The quads to load: input and shared strides, with a row's quads innermost.
    loads: Axes<2>,
    /// Quads of shared memory.
    quads: usize,
}

impl Problem {
    /// Elements of the output in a sector, or a run if that is more.
    fn sector(&self) -> usize {
        (SECTOR / self.out_size).max(self.run)
    }
}

/// The axes along which input `which` moves, in its memory order, if reading it in the output's order would be slow.
fn foreign_order(problem: &Problem, which: usize) -> Option<Dims> {
    let stride = |axis: usize| problem.axes[axis].strides[which];
    let mut order: Dims = (0..problem.axes.len()).filter(|&axis| stride(axis) > 0).collect();
    let in_order = order.is_sorted_by_key(|&axis| stride(axis));
    order.sort_by_key(|&axis| stride(axis));
    let straight = order.first() == Some(&0) && problem.axes[0].extent * problem.size >= STRAIGHT_ROW;
    (!in_order && !straight && stride(0) > 0 && stride(order[0]) == 1).then_some(order)
}

impl Plan {
    pub fn new(problem: &Problem, capabilities: &Capabilities) -> Option<Self> {
        if problem.axes[0].strides[OUT] != 1 {
            return None;
        }
        let (lead, order) = (0..2).find_map(|which| Some((which, foreign_order(problem, which)?)))?;
        let per_quad = QUAD / problem.size;
        let twins = problem.axes.iter().all(|axis| axis.strides[0] == axis.strides[1])
            && problem.offsets[0] % per_quad == problem.offsets[1] % per_quad;
        let staged = [lead == 0, lead == 1 || twins];
        let copies = 1 + usize::from(twins);

        let units = if capabilities.is_short_of_shared() { 128 } else { capabilities.units() };
        let fits = |depth: &usize| 4 * copies * tile_words(*depth, units) <= capabilities.shared_bytes;
        // Four quads a unit and their slack; twice that for 256-byte rows of halves, where there is room to spare.
        let depth = if problem.size == 2 && !capabilities.is_short_of_shared() { 10 } else { 5 };
        let room = units * (1..=depth).rev().find(fits)?;
        // Lengthen the input's rows and the output's in turn: by doubling, then by smaller steps if they are still short.
        let mut rows = [1, 1];
        let mut tile = Tile::new(problem, lead, &order, rows);
        for eighths in [8, 4, 2, 1] {
            let mut open = [true, true];
            while let Some(side) = [1, 0].into_iter().filter(|&side| open[side]).min_by_key(|&side| rows[side]) {
                let enough = rows[side] * problem.size >= STRAIGHT_ROW
                    && tile.extents.iter().product::<usize>() * problem.size >= FULL_TILE;
                let mut longer = rows;
                longer[side] = (rows[side] + (rows[side] * eighths).div_ceil(8)).max(SECTOR / problem.size);
                let grown = Tile::new(problem, lead, &order, longer);
                open[side] = !enough && grown.quads <= room && rows[side] < room * per_quad;
                if open[side] {
                    (rows, tile) = (longer, grown);
                }
            }
        }
        Some(Self { staged, lead, units, tile })
    }

    /// How runs are read from the copy at `base`, along the merged axes of a `row`; and whether one can cross an axis.
    fn staged(&self, problem: &Problem, row: &[Axis<1>], aligned: bool, base: usize) -> (StagedLaunch, bool) {
        let (run, size, inner) = (problem.run, problem.size, *row.first().unwrap_or(&Axis::UNIT));
        // A run may also be several whole turns of a short inner axis.
        let turns = aligned
            && row.len() > 1
            && run.is_multiple_of(inner.extent)
            && (row.len() == 2 || (row[1].extent * inner.extent).is_multiple_of(run));
        let (period, leap) = if turns { (inner.extent, row[1].strides[0]) } else { (run, 0) };
        let crosses = row.len() > 1 && !turns && !(aligned && inner.extent.is_multiple_of(run));

        // If blocks of one run's span tile the copy, a gap after each puts neighbouring runs an odd distance apart.
        let span = run * inner.strides[0];
        let strides =
            (0..problem.axes.len()).filter(|&axis| self.tile.extents[axis] > 1).map(|axis| self.tile.shared[axis]);
        let tiled = aligned
            && self.tile.regular
            && !crosses
            && period == run
            && (span * size).is_multiple_of(QUAD)
            && span > 0
            && self.tile.overlap.is_none()
            && strides.filter(|&stride| stride > inner.strides[0]).all(|stride| stride.is_multiple_of(span));
        let words = span * size / 4;
        let block = match words {
            // Neighbours in a plane of a short axis are close already, so a gap would only cost time.
            _ if turns && leap * size <= 4 && period < run => Some(1 << 20),
            _ if !tiled => None,
            LEAST_BLOCK.. => Some(words),
            _ => Some(32),
        };
        let word_steps = block.is_some() && (inner.strides[0] * size).is_multiple_of(4);
        (StagedLaunch::new(block.into(), leap, period, word_steps, base), crosses)
    }

    pub fn launch(&self, problem: &Problem, call: &Call) {
        let (axes, tile, run) = (&problem.axes, &self.tile, problem.run);
        let mut cuts: Dims =
            (0..axes.len()).filter(|&axis| (2..axes[axis].extent).contains(&tile.extents[axis])).collect();
        cuts.sort_by_key(|&axis| tile.step(axis) == tile.extents[axis]);
        let is_cut = |axis: usize, which: usize| usize::from(cuts.get(which) == Some(&axis));

        let in_row = contiguous_axes(problem, &tile.extents, OUT, 0..axes.len());
        let len: usize = tile.extents[..in_row].iter().product();
        let row = merge((0..in_row).map(|axis| Axis { extent: tile.extents[axis], strides: [tile.shared[axis]] }));
        let across = merge((in_row..axes.len()).map(|axis| {
            let [_, _, out, position] = axes[axis].strides;
            Axis {
                extent: tile.extents[axis],
                strides: [out, position, tile.shared[axis], is_cut(axis, 0) | is_cut(axis, 1) << 16],
            }
        }));
        let tiles = merge((0..axes.len()).map(|axis| {
            let [a, b, out, position] = axes[axis].strides;
            let strides =
                [a, b, out, position, is_cut(axis, 0), is_cut(axis, 1)].map(|stride| stride * tile.step(axis));
            Axis { extent: axes[axis].extent.div_ceil(tile.step(axis)), strides }
        }));
        let starts = across.iter().map(|axis| axis.strides[0]).chain(tiles.iter().map(|axis| axis.strides[OUT]));
        let aligned = starts.chain([problem.offsets[OUT]]).all(|start| start.is_multiple_of(run));
        let whole_row = volume(&axes[..in_row]);
        let seams = tile.overlap.map(|_| problem.sector());
        let slots = Slots { seams, ..Slots::new(volume(&across), len, run, aligned, !whole_row.is_multiple_of(run)) };

        let depth = tile.quads.div_ceil(self.units);
        let [a, b] = [0, 1].map(|which| match call.inputs[which] {
            Input::View(tensor, _) if self.staged[which] => {
                let (staged, crosses) =
                    self.staged(problem, &row, aligned, (which - self.lead) * tile_words(depth, self.units));
                let inner = crosses.then(|| row[0].extent).into();
                InputArgs::View(OperandLaunch::new(
                    tensor.bind(QUAD),
                    walk(&row, [0]),
                    inner,
                    Access::Strided,
                    false,
                    Some(staged).into(),
                ))
            }
            input => problem.input(input, which),
        });
        let [first_cut, second_cut] = [0, 1].map(|which| match cuts.get(which) {
            Some(&axis) => {
                let stride = if axis < in_row { axes[axis].strides[POSITION] } else { 0 };
                CutLaunch::new(axes[axis].extent, tile.extents[axis], stride)
            }
            None => CutLaunch::new(1, 1, 0),
        });
        let [a_offset, b_offset, out_offset] = problem.offsets;
        let tiling = TilingLaunch::new(
            walk(&tiles, [a_offset, b_offset, out_offset, 0, 0, 0]),
            volume(&tiles),
            first_cut,
            second_cut,
            walk(&tile.loads, [0, 0]),
            volume(&tile.loads),
            tile.overlap.map_or(0, |(axis, _)| tile.step(axis) * axes[axis].strides[OUT]),
            depth,
            self.units,
            self.staged.iter().filter(|&&staged| staged).count(),
        );
        // Taking several tiles in turn repays a unit's arguments, and keeps loads in flight beyond what shared memory holds.
        let in_turn = !call.capabilities.free_arguments && volume(&tiles) >= 8 * call.capabilities.parallelism;
        let turns = if in_turn { 4 } else { 1 };
        // SAFETY: loads are clamped to their buffers, shared memory holds `tile.quads`, and rows stop at the cuts.
        unsafe {
            tiled::launch_unchecked(
                call.out.client(),
                grid(call.capabilities, volume(&tiles).div_ceil(turns)),
                cube(self.units),
                addresses(call.tensors(), 0),
                JobLaunch::new(a, b, slots.args(&across, [0; 4]), call.function),
                call.out.sink(call.capabilities, run, slots.singles > 0),
                tiling,
                self.lead,
                turns,
            );
        }
    }
}

/// How many axes of `order` form one contiguous row of a tile in view number `view`.
fn contiguous_axes(problem: &Problem, extents: &[usize], view: usize, order: impl IntoIterator<Item = usize>) -> usize {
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
    fn step(&self, axis: usize) -> usize {
        self.extents[axis] - self.overlap.filter(|&(along, _)| along == axis).map_or(0, |(_, extra)| extra)
    }

    /// The box whose rows have about `rows` elements: in the input, whose axes are in `order`, and in the output.
    fn new(problem: &Problem, lead: usize, order: &[usize], rows: [usize; 2]) -> Self {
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
        if (2..axes[last].extent).contains(&extents[last]) {
            let (sector, inner) = (problem.sector(), axes[last].strides[OUT]);
            let mut starts = axes[last + 1..]
                .iter()
                .map(|axis| axis.strides[OUT])
                .chain([problem.offsets[OUT], extents[last] * inner]);
            let extra = (sector - 1).div_ceil(inner);
            if !starts.all(|start| start.is_multiple_of(sector)) && 3 * extra <= extents[last] {
                overlap = Some((last, extra));
                extents[last] = (steps[last] + extra).min(axes[last].extent);
                // An axis that the overlap would make whole needs no seams.
                if extents[last] == axes[last].extent {
                    (overlap, steps[last]) = (None, extents[last]);
                }
            }
        }

        let per_quad = QUAD / problem.size;
        let stride = |axis: usize| axes[axis].strides[lead];
        let row = &order[..contiguous_axes(problem, &extents, lead, order.iter().copied())];
        let step = |axis: usize| if row.contains(&axis) { stride(axis) * steps[axis] } else { stride(axis) };
        let starts =
            (0..axes.len()).filter(|&axis| !row.contains(&axis) || extents[axis] < axes[axis].extent).map(step);
        let lead_in = if starts.chain([problem.offsets[lead]]).all(|step| step.is_multiple_of(per_quad)) {
            0
        } else {
            per_quad - 1
        };
        let row_quads = (lead_in + row.iter().map(|&axis| extents[axis]).product::<usize>()).div_ceil(per_quad);

        let mut shared: Dims = (0..axes.len()).map(stride).collect();
        let mut loads = Axes::from_slice(&[Axis { extent: row_quads, strides: [per_quad; 2] }]);
        let mut span = row_quads * per_quad;
        for &axis in &order[row.len()..] {
            shared[axis] = span + (stride(axis) + per_quad - span % per_quad) % per_quad;
            span += shared[axis] * (extents[axis] - 1);
            loads.push(Axis { extent: extents[axis], strides: [stride(axis), shared[axis]] });
        }
        Self {
            extents,
            overlap,
            regular: lead_in == 0,
            shared,
            loads: merge(loads),
            quads: (lead_in + span) / per_quad,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Geometry;

    fn plan(shape: &[usize], axes: &[usize], size: usize) -> Option<Plan> {
        let x = Geometry::contiguous(shape).select(axes.iter().copied());
        let problem = Problem::new([Some(&x), None], &Geometry::contiguous(&x.shape), size, size);
        Plan::new(&problem, &Capabilities::minimal())
    }

    #[test]
    fn long_shared_rows_need_no_tile() {
        assert!(plan(&[16, 2048, 32, 128], &[0, 2, 1, 3], 2).is_none());
    }

    #[test]
    fn tiles_fill_most_of_a_small_shared_memory() {
        let cases: [(&[usize], &[usize]); 4] = [
            (&[8191, 8193], &[1, 0]),
            (&[99_999, 3], &[1, 0]),
            (&[9999, 4, 4], &[0, 2, 1]),
            (&[7; 8], &[7, 6, 5, 4, 3, 2, 1, 0]),
        ];
        for (shape, axes) in cases {
            for size in [1, 2, 4, 8] {
                let tile = plan(shape, axes, size).unwrap().tile;
                let bytes = tile.extents.iter().product::<usize>() * size;
                assert!(tile.quads * QUAD <= 16 << 10 && bytes >= 3 << 10, "{shape:?}, {size} bytes: {tile:?}");
            }
        }
    }
}
