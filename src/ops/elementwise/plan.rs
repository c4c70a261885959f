//! Which kernel an element-wise call takes, and how it reads each input.

use super::tiling::Tiling;
use crate::kernels::{
    elementwise::{Block, Crossing},
    io::{Access, VEC128_BYTES},
};
use crate::tensor::layout::{Axes, Axis, Layout, count, merge, volume};
use crate::{Capabilities, Tuning};

/// The offsets of a [`View`]'s axes: its own, the first output's, and the flat index in that output's memory order.
pub(super) const OWN: usize = 0;
pub(super) const OUT: usize = 1;
pub(super) const POSITION: usize = 2;

/// The most nodes that a vector's elements take between them. More would compile slowly, and gain nothing.
const MAX_UNROLLED: usize = 512;

/// Units along each side of a cube that transposes much in registers.
const SIDE: usize = 16;

/// So few bytes stay in the cache, and latency sets their pace.
pub(super) fn small_bytes(capabilities: &Capabilities, tuning: Tuning) -> usize {
    32 * tuning.units(capabilities)
}

/// An input or an output, as it lies beside the first output.
#[derive(Clone, Debug)]
pub(super) struct View {
    /// Merged, in that output's memory order. There is at least one.
    pub axes: Axes<3>,
    pub offsets: [usize; 2],
    /// Bytes in an element, and those that cross from or to memory for each result.
    pub size: usize,
    pub moved: usize,
    /// It is an input that may be read in any order: a tensor that is not written in place.
    pub is_free: bool,
}

impl View {
    pub fn new(own: &Layout, out: &Layout, order: &[usize], size: usize) -> Self {
        let mut position = 1;
        let mut axes = merge(order.iter().map(|&axis| {
            let strides = [own.strides[axis], out.strides[axis], position];
            position *= out.shape[axis];
            Axis { extent: out.shape[axis], strides }
        }));
        if axes.is_empty() {
            axes.push(Axis { extent: 1, strides: [0, 1, 1] });
        }
        Self { axes, offsets: [own.offset, out.offset], size, moved: size, is_free: false }
    }

    /// The length of its one row, if it only repeats that and has no more than a picture has channels.
    fn period(&self) -> Option<usize> {
        let (row, rest) = self.axes.split_first()?;
        (row.extent <= 4 && !rest.is_empty() && rest.iter().all(|axis| axis.strides[OWN] == 0)).then_some(row.extent)
    }
}

/// All that plans depend on.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub inputs: Vec<View>,
    pub outs: Vec<View>,
    /// The nodes of the expression.
    pub nodes: usize,
    /// Elements in a vector.
    pub width: usize,
}

impl Problem {
    pub fn new(inputs: Vec<View>, outs: Vec<View>, nodes: usize) -> Self {
        // A vector is a `Vec128` of the widest type that moves along it, but never less than a word of an output.
        let moving = inputs.iter().filter(|view| view.axes[0].strides[OWN] > 0 && view.period().is_none());
        let widest = moving.map(|view| view.size).chain(outs.iter().map(|out| out.moved)).fold(1, usize::max);
        let most = (VEC128_BYTES / widest).min(1 << (MAX_UNROLLED / nodes).max(1).ilog2());
        let width = outs.iter().map(|out| 4 / out.size).fold(most, usize::max);
        Self { width: if outs[0].axes[0].strides[OUT] == 1 { width } else { 1 }, inputs, outs, nodes }
    }

    /// The first output.
    pub fn out(&self) -> &View {
        &self.outs[0]
    }

    /// Its contiguous row, and the axes across its rows.
    pub fn rows(&self) -> (usize, Axes<2>) {
        let mut axes = merge(self.out().axes.iter().map(|axis| axis.pick([OUT, POSITION])));
        let len = if axes.first().is_some_and(|axis| axis.strides[0] == 1) { axes.remove(0).extent } else { 1 };
        (len, axes)
    }

    /// Whether each of its rows starts on a vector's boundary.
    pub fn rows_are_aligned(&self) -> bool {
        self.out().offsets[OUT].is_multiple_of(self.width)
            && self.rows().1.iter().all(|axis| axis.strides[0].is_multiple_of(self.width))
    }

    /// How to reach each input, and then each later output, where it lies.
    pub fn reads(&self) -> Vec<Read> {
        self.inputs.iter().chain(&self.outs[1..]).map(|view| self.read(view)).collect()
    }

    fn read(&self, view: &View) -> Read {
        let axes = merge(view.axes.iter().map(|axis| axis.pick([OWN])));
        let inner = axes.first().unwrap_or(&Axis::UNIT);
        let in_step = |pair: &[usize]| pair[OWN] % self.width == pair[OUT] % self.width;
        let aligned = in_step(&view.offsets) && view.axes.iter().all(|axis| in_step(&axis.strides));
        let access = Access::of(inner.strides[0], aligned);
        let crosses = axes.len() > 1
            && inner.extent < self.rows().0
            && !(inner.extent.is_multiple_of(self.width) && self.rows_are_aligned());
        if crosses && self.has_copies(view, &axes) {
            let (row, crossing) = (Some(inner.extent), Crossing::Copies(inner.extent));
            return Read { row, axes, access: Access::Aligned, crossing };
        }
        let crossing = match view.period() {
            Some(period) if crosses => Crossing::Period(period),
            _ if crosses && access == Access::Repeated && inner.extent >= self.width => Crossing::TwoValues,
            _ => Crossing::Anything,
        };
        Read { row: crosses.then_some(inner.extent), axes, access, crossing }
    }

    /// Whether each vector is copies of an aligned vector of a view, which has these merged `axes`.
    fn has_copies(&self, view: &View, axes: &[Axis<1>]) -> bool {
        let [Axis { extent: copies, strides: [0] }, Axis { extent, strides: [1] }, rest @ ..] = axes else {
            return false;
        };
        let mut starts = rest.iter().map(|axis| axis.strides[0]).chain([view.offsets[OWN], *extent]);
        self.width.is_multiple_of(*copies)
            && starts.all(|start| start.is_multiple_of(self.width / copies))
            && self.rows().0.is_multiple_of(self.width)
            && self.rows_are_aligned()
    }

    /// Treats pairs of elements as one, for a copy whose two views keep them together.
    pub fn widen(&mut self) -> bool {
        let x = &mut self.inputs[0];
        let even = |value: usize| value.is_multiple_of(2);
        let (inner, outer) = (x.axes[0], &x.axes[1..]);
        let paired = x.size < 4
            && (inner.strides[OWN], inner.strides[OUT]) == (1, 1)
            && even(inner.extent)
            && x.offsets.into_iter().chain(outer.iter().flat_map(|axis| axis.strides)).all(even);
        if paired {
            x.axes[0].extent /= 2;
            x.axes[1..].iter_mut().for_each(|axis| axis.strides = axis.strides.map(|stride| stride / 2));
            (x.offsets, x.size, x.moved) = (x.offsets.map(|offset| offset / 2), 2 * x.size, 2 * x.moved);
            if x.axes[0].extent == 1 && x.axes.get(1).is_some_and(|axis| axis.strides[OUT] == 1) {
                x.axes.remove(0);
            }
            // Only its second offsets are used.
            self.outs[0] = x.clone();
            self.width /= 2;
        }
        paired
    }
}

/// How rows of one length divide into vectors and scalars.
#[derive(Debug)]
pub(super) struct Slots {
    pub rows: usize,
    pub len: usize,
    pub width: usize,
    pub aligned: bool,
    /// The most scalars in a row.
    pub scalars: usize,
    pub halo: Option<usize>,
}

impl Slots {
    /// `ragged` says that an aligned row may be shorter than `len` by part of a vector.
    pub fn new(rows: usize, len: usize, width: usize, aligned: bool, ragged: bool) -> Self {
        let scalars = match (aligned, ragged) {
            (true, false) => len % width,
            (true, true) => width - 1,
            (false, _) => 2 * (width - 1),
        };
        Self { rows, len, width, aligned, scalars: scalars.min(len), halo: None }
    }

    pub fn vectors(&self) -> usize {
        (self.len / self.width).max(1)
    }

    pub fn total(&self) -> usize {
        self.rows * self.vectors()
    }
}

/// How a view is reached where it lies. The fields are those of the kernel's `Operand`.
#[derive(Debug)]
pub(super) struct Read {
    pub axes: Axes<1>,
    pub access: Access,
    pub row: Option<usize>,
    pub crossing: Crossing,
}

/// Each unit writes `batch` vectors. `across` are the axes across the output's rows.
#[derive(Debug)]
pub(super) struct Streaming {
    pub reads: Vec<Read>,
    pub slots: Slots,
    pub across: Axes<2>,
    pub batch: usize,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every call an allocation")]
pub(super) enum Plan {
    Stream(Streaming),
    /// Input number `lead`, which is contiguous `along` that axis, is transposed in registers.
    Transposed {
        lead: usize,
        along: usize,
        block: Block,
        reads: Vec<Read>,
    },
    Tiled(Tiling),
}

impl Problem {
    pub fn plan(&self, capabilities: &Capabilities, tuning: Tuning) -> Plan {
        let staged = || Tiling::new(self, capabilities, tuning).map(Plan::Tiled);
        self.transposed(capabilities, tuning)
            .or_else(staged)
            .unwrap_or_else(|| Plan::Stream(self.stream(capabilities, tuning)))
    }

    pub fn stream(&self, capabilities: &Capabilities, tuning: Tuning) -> Streaming {
        let (len, across) = self.rows();
        let slots = Slots::new(volume(&across), len, self.width, self.rows_are_aligned(), false);
        // A `Vec128` a unit each way is quickest. With less than that in flight, as when only writing, take two
        // vectors.
        let moved: usize = self.inputs.iter().chain(&self.outs).map(|view| view.moved).sum();
        let streams = moved * self.width >= 2 * VEC128_BYTES;
        let is_small = slots.total() < 2 * tuning.units(capabilities);
        let batch = if streams || is_small || 2 * self.nodes * self.width > MAX_UNROLLED { 1 } else { 2 };
        Streaming { reads: self.reads(), slots, across, batch }
    }

    fn transposed(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<Plan> {
        let mut strided = (0..self.inputs.len()).filter(|&which| self.inputs[which].axes[0].strides[OWN] > 1);
        let lead = strided.next().filter(|_| strided.next().is_none())?;
        let (x, width) = (&self.inputs[lead], self.width);
        let axes = &x.axes;
        // A square of bytes would not fit in registers.
        let suits = capabilities.units() >= SIDE * SIDE
            && x.is_free
            && x.size > 1
            && x.size * width == VEC128_BYTES
            && 2 * self.out().size >= x.size
            && (self.nodes + self.inputs.len()) * width * width <= MAX_UNROLLED;
        let along = axes.iter().position(|axis| suits && axis.strides[OWN] == 1)?;
        let aligned = |view: usize, unit: usize, width: usize| {
            let strides = (0..axes.len()).filter(|&axis| axis != unit).map(|axis| axes[axis].strides[view]);
            strides.chain([x.offsets[view], axes[unit].extent]).all(|start| start.is_multiple_of(width))
        };
        let padded = |axis: usize, step: usize| axes[axis].extent.next_multiple_of(step);
        // Small work ends sooner in more cubes, with fewer elements a unit.
        let (small, large) = (Block { side: SIDE / 2, height: width.min(4) }, Block { side: SIDE, height: width });
        let others = volume(axes) / axes[0].extent / axes[along].extent;
        let covered = count(&[others, padded(0, small.side * width), padded(along, small.side * small.height), x.size]);
        let fills = |axis: usize| 8 * axes[axis].extent >= 7 * padded(axis, large.side * width);
        // Tiles are quicker where enough of them fit, but small work ends sooner without their barrier.
        let block = match covered <= small_bytes(capabilities, tuning) {
            true => small,
            false if tuning.short_of_shared && fills(0) && fills(along) => large,
            false => return None,
        };
        let reads = (aligned(OWN, along, block.height) && aligned(OUT, 0, width)).then(|| self.reads())?;
        Some(Plan::Transposed { lead, along, block, reads })
    }
}

impl Plan {
    /// Pads the last axis of `x` to the four elements of `out`'s with zeros, if those are one aligned vector.
    pub fn padding(x: &Layout, out: &Layout, size: usize) -> Option<Self> {
        let last = x.shape.len() - 1;
        let pixels = merge(out.order().into_iter().filter(|&axis| axis != last).map(|axis| Axis::of([x, out], axis)));
        let mut starts = pixels.iter().map(|axis| axis.strides[1]).chain([out.offset]);
        if out.strides[last] != 1 || !starts.all(|start| start.is_multiple_of(4)) {
            return None;
        }
        let inner = Axis { extent: 4, strides: [if x.shape[last] > 1 { x.strides[last] } else { 0 }] };
        let axes = [inner].into_iter().chain(pixels.iter().map(|axis| axis.pick([0]))).collect();
        let reads =
            Vec::from([Read { axes, access: Access::Partial(x.shape[last]), row: None, crossing: Crossing::Anything }]);
        let row = |(index, axis): (usize, &Axis<2>)| Axis {
            strides: [axis.strides[1], 4 * volume(&pixels[..index])],
            ..*axis
        };
        let (slots, across) =
            (Slots::new(volume(&pixels), 4, 4, true, false), pixels.iter().enumerate().map(row).collect());
        Some(Self::Stream(Streaming { reads, slots, across, batch: (VEC128_BYTES / (2 * size)).clamp(1, 4) }))
    }
}
