//! The plan and launch for inputs that lie in another order than the output, and so are staged in tiles.

use super::{
    Call, Input, OUT, POSITION, Problem, Slots,
    tile::{Choice, LONG_ROW, Tile},
};
use crate::{
    Capabilities, Result,
    kernels::{
        elementwise::{
            JobLaunch,
            input::InputArgs,
            staged::{GapsArgs, Path, StagedLaunch},
            tile::{CutLaunch, MIN_PERIOD, Tiled, TiledLaunch, TilingLaunch, tile_words},
        },
        io::binding::VEC128_BYTES,
    },
    launch::{Grid, Launch, offset_calculator},
    tensor::layout::{Axis, Dims, merge, volume},
};

#[derive(Debug)]
pub(super) struct Plan {
    /// Which inputs are staged. If both are, they have the same strides.
    staged: [bool; 2],
    lead: usize,
    /// The axes that it moves along, in its memory order.
    order: Dims,
    units: usize,
    tile: Tile,
}

/// The axes along which input `which` moves, in its memory order, if reading it in the output's order would be slow.
fn foreign_order(problem: &Problem, which: usize) -> Option<Dims> {
    let stride = |axis: usize| problem.axes[axis].strides[which];
    let mut order: Dims = (0..problem.axes.len()).filter(|&axis| stride(axis) > 0).collect();
    let in_order = order.is_sorted_by_key(|&axis| stride(axis));
    order.sort_by_key(|&axis| stride(axis));
    let straight = order.first() == Some(&0) && problem.axes[0].extent * problem.size >= LONG_ROW;
    (!in_order && !straight && stride(0) > 0 && stride(order[0]) == 1).then_some(order)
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

impl Plan {
    pub fn new(problem: &Problem, capabilities: &Capabilities) -> Option<Self> {
        // One cube reads so few elements in any order, and the host is spared the planning.
        if problem.axes[0].strides[OUT] != 1 || volume(&problem.axes) <= capabilities.units() {
            return None;
        }
        let (lead, order) = (0..2).find_map(|which| Some((which, foreign_order(problem, which)?)))?;
        let per_vec128 = VEC128_BYTES / problem.size;
        let twins = problem.axes.iter().all(|axis| axis.strides[0] == axis.strides[1])
            && problem.offsets[0] % per_vec128 == problem.offsets[1] % per_vec128;
        let staged = [lead == 0, lead == 1 || twins];
        let copies = 1 + usize::from(twins);

        let units = if capabilities.short_of_shared { 128 } else { capabilities.units() };
        let fits = |depth: &usize| 4 * copies * tile_words(*depth, units) <= capabilities.shared_bytes;
        // Four `Vec128`s a unit and their slack; twice that for 256-byte rows of halves, where there is room to spare.
        let depth = if problem.size == 2 && !capabilities.short_of_shared { 10 } else { 5 };
        let room = units * (1..=depth).rev().find(fits)?;
        let choice = Choice { problem, lead, order: &order, units, room };
        let mut tile = choice.squarest();
        // Weighing other tiles takes the host some microseconds, which only a device that is filled many times repays.
        let tidy = tile.regular && tile.starts_on(problem, problem.width);
        if !tidy && tile.total(problem) >= 4 * capabilities.parallelism {
            tile = choice.cheapest(tile);
        }
        Some(Self { staged, lead, order, units, tile })
    }

    /// The order in which cubes take the axes. It continues the output's rows and the input's in turn, so that tiles
    /// which share a line of memory run at about the same time.
    fn sweep(&self, problem: &Problem) -> Dims {
        // An input that streams beside the output must be read in its order.
        let streams = (0..2).any(|which| !self.staged[which] && problem.axes[0].strides[which] == 1);
        let mut swept = Dims::new();
        loop {
            let count = |axis: usize| self.tile.count(problem, axis);
            let open = |axis: &usize| !swept.contains(axis) && count(*axis) > 1;
            let Some(output) = (0..problem.axes.len()).find(open) else { return swept };
            let input =
                self.order.iter().copied().find(open).filter(|&input| !streams && 4 * count(input) < count(output));
            swept.push(input.unwrap_or(output));
        }
    }

    /// The gaps for vectors that take `path` along a `row`, and whether their steps are whole words within a period.
    fn gaps(&self, problem: &Problem, row: &[Axis<1>], path: Path, aligned: bool) -> (GapsArgs, bool) {
        let (width, size, step) = (problem.width, problem.size, row.first().map_or(0, |axis| axis.strides[0]));
        // If periods of one vector's span tile the copy, a gap after each puts neighbouring vectors an odd distance apart.
        let span = width * step;
        let strides =
            (0..problem.axes.len()).filter(|&axis| self.tile.extents[axis] > 1).map(|axis| self.tile.shared[axis]);
        let periodic = aligned
            && self.tile.regular
            && (span * size).is_multiple_of(VEC128_BYTES)
            && span > 0
            && self.tile.overlap.is_none()
            && strides.filter(|&stride| stride > step).all(|stride| stride.is_multiple_of(span));
        let word_steps = (step * size).is_multiple_of(4);
        match path {
            // Neighbours in one channel of a short axis are close already, so a gap would only cost time.
            Path::Turns(period) | Path::Cycle(period) if period < width && row[1].strides[0] * size <= 4 => {
                (GapsArgs::None, word_steps)
            }
            Path::Turns(period) if period == width && periodic => {
                let words = span * size / 4;
                (GapsArgs::Periodic(if words < MIN_PERIOD { 32 } else { words }), word_steps)
            }
            _ => (GapsArgs::Banked, false),
        }
    }

    pub fn launch(&self, problem: &Problem, call: &Call) -> Result<()> {
        let (axes, tile, width) = (&problem.axes, &self.tile, problem.width);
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
        let tiles = merge(self.sweep(problem).into_iter().map(|axis| {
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

        let depth = tile.vec128s.div_ceil(self.units);
        let capabilities = call.capabilities();
        let cell = if capabilities.narrow && capabilities.narrow_shared { problem.size.min(4) } else { 4 };
        let mut launch = Launch::new(call.lead);
        let [a, b] = [0, 1].map(|which| match call.inputs[which] {
            Input::View(tensor, _) if self.staged[which] => {
                let path = path(&row, width, aligned);
                let (gaps, word_steps) = self.gaps(problem, &row, path, aligned);
                InputArgs::Staged(StagedLaunch {
                    buffer: launch.vectors(tensor, VEC128_BYTES),
                    last_vec128: tensor.last_vec128(),
                    offsets: offset_calculator(&row, [0]),
                    turn: row.first().map_or(1, |axis| axis.extent),
                    gaps,
                    path,
                    word_steps,
                    base: (which - self.lead) * tile_words(depth, self.units),
                    cell,
                })
            }
            input => problem.input(&mut launch, input, which),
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
            units: self.units,
            copies: self.staged.iter().filter(|&&staged| staged).count(),
            cell,
        };
        // Taking several tiles in turn repays a unit's arguments, and keeps loads in flight beyond what shared memory holds.
        let in_turn = !capabilities.free_arguments && volume(&tiles) >= 8 * capabilities.parallelism;
        let turns = if in_turn { 4 } else { 1 };
        let arguments = TiledLaunch {
            job: JobLaunch { a, b, rows: slots.args(&across, [0; 4]), function: call.function },
            out: call.writer(&mut launch, width, slots.scalars > 0),
            tiling,
            lead: self.lead,
            turns,
        };
        // SAFETY: loads are clamped to their buffers, shared memory holds `tile.vec128s`, and rows stop at the cuts.
        unsafe { launch.run::<Tiled>(Grid { cubes: volume(&tiles).div_ceil(turns), units: self.units }, arguments) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::layout::Layout;

    fn plan(shape: &[usize], axes: &[usize], size: usize) -> Option<Plan> {
        let x = Layout::contiguous(shape).select(axes.iter().copied());
        let problem = Problem::new([Some(&x), None], &Layout::contiguous(&x.shape), size, size);
        Plan::new(&problem, &Capabilities::minimal())
    }

    #[test]
    fn long_shared_rows_need_no_tile() {
        assert!(plan(&[16, 2048, 32, 128], &[0, 2, 1, 3], 2).is_none());
    }

    #[test]
    fn a_tile_stays_small_along_an_axis_that_its_input_repeats_along() {
        for len in [3001, 4095, 10_001] {
            let out = Layout::contiguous(&[len, len, 3]);
            let points = Layout { strides: [1, 0, len][..].into(), ..out.clone() };
            let problem = Problem::new([Some(&points), None], &out, 4, 4);
            let tile = Plan::new(&problem, &Capabilities::minimal()).unwrap().tile;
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
