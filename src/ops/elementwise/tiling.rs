//! The plan for inputs that lie in another order than the output, and so are staged in tiles.

use super::plan::{OUT, OWN, Problem, Read, View, small_bytes};
use super::tile::{Choice, LONG_ROW, Reordering, Tile};
use crate::kernels::{
    elementwise::{Path, tile_words},
    io::VEC128_BYTES,
};
use crate::tensor::layout::{Axis, Dims, volume};
use crate::{Capabilities, Tuning};

/// The most inputs that are staged. More would leave too little room for each.
const MAX_STAGED: usize = 3;

#[derive(Debug)]
pub(super) struct Tiling {
    pub reordering: Reordering,
    /// The inputs that are staged, which all lie alike.
    pub staged: Dims,
    pub reads: Vec<Read>,
    pub units: usize,
    pub tile: Tile,
    /// `Vec128`s that a unit stages of each input.
    pub depth: usize,
    /// The kernel counts on the tile's rows to start on a vector's boundary.
    pub aligned: bool,
    /// Walks are given at least so many axes.
    pub min_rank: usize,
    /// The order in which cubes take the axes.
    pub order: Dims,
    /// Bytes that shared memory is read by.
    pub cell: usize,
    pub path: Path,
    pub gaps: bool,
}

/// The axes along which an input moves, in its memory order, if reading it in the output's order would be slow.
fn foreign_order(x: &View, long_row: usize) -> Option<Dims> {
    let stride = |axis: usize| x.axes[axis].strides[OWN];
    let mut order: Dims = (0..x.axes.len()).filter(|&axis| stride(axis) > 0).collect();
    let in_order = order.is_sorted_by_key(|&axis| stride(axis));
    order.sort_by_key(|&axis| stride(axis));
    let straight = order.first() == Some(&0) && x.axes[0].extent * x.size >= long_row;
    (x.is_free && !in_order && !straight && stride(0) > 0 && stride(order[0]) == 1).then_some(order)
}

/// The way to a vector's elements along the merged axes of a `row` that locates the fewest of them by division.
fn path(row: &[Axis<1>], width: usize, aligned: bool) -> Path {
    let [inner, next, rest @ ..] = row else { return Path::Turns(width) };
    let piece = width.min(1 << (inner.extent + 1).ilog2());
    let whole_turns =
        width.is_multiple_of(inner.extent) && (rest.is_empty() || (next.extent * inner.extent).is_multiple_of(width));
    if aligned && (whole_turns || inner.extent.is_multiple_of(width)) {
        Path::Turns(inner.extent.min(width))
    } else if rest.is_empty() && inner.extent < 2 * width / piece {
        Path::Cycle(inner.extent)
    } else {
        Path::Pieces(piece)
    }
}

impl Tiling {
    pub fn new(whole: &Problem, capabilities: &Capabilities, tuning: Tuning) -> Option<Self> {
        // One cube reads so few elements in any order, and the host is spared the planning.
        if whole.out().axes[0].strides[OUT] != 1 || volume(&whole.out().axes) <= capabilities.units() {
            return None;
        }
        // The cache serves two sectors as well as a long row. Small tiles then end sooner.
        let is_small = volume(&whole.out().axes) * whole.out().size <= small_bytes(capabilities, tuning);
        let long_row = if is_small { 64 } else { LONG_ROW };
        let foreign = whole.inputs.iter().rev().filter_map(|x| Some((x, foreign_order(x, long_row)?)));
        let (x, order) = foreign.max_by_key(|(x, _)| x.moved)?;
        let phase = |view: &View| view.offsets[OWN] * view.size % VEC128_BYTES;
        let is_twin =
            |view: &View| view.is_free && view.axes == x.axes && view.size == x.size && phase(view) == phase(x);
        let staged: Dims =
            (0..whole.inputs.len()).filter(|&which| is_twin(&whole.inputs[which])).take(MAX_STAGED).collect();
        let (out_size, width, copies) = (whole.out().size, whole.width, staged.len());
        let reordering = Reordering { axes: x.axes.clone(), offsets: x.offsets, size: x.size, out_size, width };
        let problem = &reordering;

        let units = if tuning.short_of_shared { 128 } else { capabilities.units() };
        let fits = |depth: &usize| 4 * copies * tile_words(*depth, units) <= capabilities.shared_bytes;
        // Four `Vec128`s a unit and their slack; twice that for 256-byte rows of halves, where there is room to spare.
        let depth = if is_small && !tuning.short_of_shared {
            3
        } else if problem.size == 2 && !tuning.short_of_shared {
            10
        } else {
            5
        };
        let deepest = (1..=depth).rev().find(fits)?;
        let choice = Choice { problem, order: &order, units, room: units * deepest };
        let mut tile = choice.squarest();
        // Weighing other tiles takes the host some microseconds, which only a device that is filled many times repays.
        let tidy = tile.regular && tile.starts_on(problem, problem.width);
        if !tidy && tile.total(problem) >= 4 * tuning.parallelism {
            tile = choice.cheapest(tile);
        }
        let cell = if capabilities.narrow && capabilities.narrow_shared { problem.size.min(4) } else { 4 };
        // With under an element for each unit of the device, a launch costs more than a close fit would gain. Such shapes
        // share a few kernels.
        let is_general = volume(&whole.out().axes) <= tuning.units(capabilities);
        let (depth, min_rank) = if is_general { (deepest, 2) } else { (tile.vec128s.div_ceil(units), 0) };
        let (row, aligned) = (tile.row(problem), !is_general && tile.starts_on(problem, problem.width));
        let path = path(&row, problem.width, aligned);
        // Neighbours in one channel of a short axis are close already, so a gap would only cost time.
        let is_short = matches!(path, Path::Turns(period) | Path::Cycle(period) if period < problem.width);
        // So are vectors that lie an odd number of words apart, or of pairs of words.
        let is_spread =
            matches!(row[..], [only] if !(only.strides[0] * problem.width * problem.size).is_multiple_of(16));
        let gaps = if is_short { row[1].strides[0] * problem.size > 4 } else { !is_spread };
        let streams = |which: usize| !staged.contains(&which) && whole.inputs[which].axes[0].strides[OWN] == 1;
        let order = tile.grid_order(problem, &order, (0..whole.inputs.len()).any(streams));
        Some(Self {
            reordering,
            staged,
            reads: whole.reads(),
            units,
            tile,
            depth,
            aligned,
            min_rank,
            order,
            cell,
            path,
            gaps,
        })
    }
}

impl Tile {
    /// The order in which cubes take the axes. It continues the output's rows and the input's in turn, so that tiles
    /// which share a line of memory run at about the same time.
    /// An input that `streams` beside the output must be read in its order.
    fn grid_order(&self, problem: &Reordering, order: &[usize], streams: bool) -> Dims {
        let mut taken = Dims::new();
        loop {
            let count = |axis: usize| self.count(problem, axis);
            let open = |axis: &usize| !taken.contains(axis) && count(*axis) > 1;
            let Some(output) = (0..problem.axes.len()).find(open) else { return taken };
            let input = order.iter().copied().find(open).filter(|&input| !streams && 4 * count(input) < count(output));
            taken.push(input.unwrap_or(output));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::layout::Layout;

    fn tiling(x: &Layout, size: usize) -> Option<Tiling> {
        let out = Layout::contiguous(&x.shape);
        let view = |own| [View { is_free: true, ..View::new(own, &out, &out.order(), size) }].into_iter();
        Tiling::new(&Problem::new(view(x).collect(), view(&out).collect(), 1), &Capabilities::minimal(), Tuning::WGPU)
    }

    fn plan(shape: &[usize], axes: &[usize], size: usize) -> Option<Tiling> {
        tiling(&Layout::contiguous(shape).select(axes.iter().copied()), size)
    }

    #[test]
    fn long_shared_rows_need_no_tile() {
        assert!(plan(&[16, 2048, 32, 128], &[0, 2, 1, 3], 2).is_none());
    }

    #[test]
    fn a_tile_stays_small_along_an_axis_that_its_input_repeats_along() {
        for len in [3001, 4095, 10_001] {
            let points = Layout { strides: [1, 0, len][..].into(), ..Layout::contiguous(&[len, len, 3]) };
            let tile = tiling(&points, 4).unwrap().tile;
            assert!(tile.extents.iter().product::<usize>() <= 8 << 10, "{tile:?}");
        }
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
                assert!(
                    tile.vec128s * VEC128_BYTES <= 16 << 10 && bytes >= 3 << 10,
                    "{shape:?}, {size} bytes: {tile:?}"
                );
            }
        }
    }
}
