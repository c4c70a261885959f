//! Which kernel an element-wise call takes, and how it reads each input.

use super::tiling::Tiling;
use crate::kernels::{
    elementwise::SIDE,
    io::{Access, VEC128_BYTES},
};
use crate::tensor::layout::{Axes, Axis, Layout, merge, volume};
use crate::{Capabilities, Tuning};

/// The views' numbers within an [`Axis`]. `POSITION` is the flat index in the output's memory order.
pub(super) const OUT: usize = 2;
pub(super) const POSITION: usize = 3;

/// The merged axes of `a`, `b` and the output, in the output's memory order: all that plans depend on.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub axes: Axes<4>,
    pub offsets: [usize; 3],
    /// Bytes in an element of the inputs, and of the output.
    pub size: usize,
    pub out_size: usize,
    /// Elements in a vector.
    pub width: usize,
}

impl Problem {
    pub fn new(views: [Option<&Layout>; 2], out: &Layout, size: usize, out_size: usize) -> Self {
        let stride = |view: Option<&Layout>, axis: usize| view.map_or(0, |view| view.strides[axis]);
        let mut position = 1;
        let mut axes = merge(out.order().into_iter().map(|axis| {
            let strides = [stride(views[0], axis), stride(views[1], axis), out.strides[axis], position];
            position *= out.shape[axis];
            Axis { extent: out.shape[axis], strides }
        }));
        if axes.is_empty() {
            axes.push(Axis { extent: 1, strides: [0, 0, 1, 1] });
        }
        // A vector is a `Vec128` of the wider type, but never less than a word of the output.
        let width = if axes[0].strides[OUT] == 1 { (VEC128_BYTES / size.max(out_size)).max(4 / out_size) } else { 1 };
        let offset = |view: Option<&Layout>| view.map_or(0, |view| view.offset);
        Self { axes, offsets: [offset(views[0]), offset(views[1]), out.offset], size, out_size, width }
    }

    /// The output's contiguous row, and the axes across its rows.
    pub fn rows(&self) -> (usize, Axes<2>) {
        let mut axes = merge(self.axes.iter().map(|axis| axis.pick([OUT, POSITION])));
        let len = if axes.first().is_some_and(|axis| axis.strides[0] == 1) { axes.remove(0).extent } else { 1 };
        (len, axes)
    }

    /// Whether every row of the output starts on a vector's boundary.
    pub fn rows_are_aligned(&self) -> bool {
        self.offsets[OUT].is_multiple_of(self.width)
            && self.rows().1.iter().all(|axis| axis.strides[0].is_multiple_of(self.width))
    }

    /// How to read input number `which` where it lies.
    pub fn read(&self, which: usize) -> Read {
        let axes = merge(self.axes.iter().map(|axis| axis.pick([which])));
        let inner = axes.first().unwrap_or(&Axis::UNIT);
        let in_step = |a: usize, b: usize| a % self.width == b % self.width;
        let aligned = in_step(self.offsets[which], self.offsets[OUT])
            && self.axes.iter().all(|axis| in_step(axis.strides[which], axis.strides[OUT]));
        let access = match inner.strides[0] {
            0 => Access::Repeated,
            1 if aligned => Access::Aligned,
            1 => Access::Shifted,
            _ => Access::Strided,
        };
        let crosses = axes.len() > 1
            && inner.extent < self.rows().0
            && !(inner.extent.is_multiple_of(self.width) && self.rows_are_aligned());
        let two_values = crosses && access == Access::Repeated && inner.extent >= self.width;
        Read { row: crosses.then_some(inner.extent), axes, access, two_values }
    }

    /// Treats pairs of elements as one, for a copy whose views all keep them together.
    pub fn widen(&mut self) -> bool {
        let even = |value: usize| value.is_multiple_of(2);
        let (inner, outer) = (self.axes[0], &self.axes[1..]);
        let paired = self.size < 4
            && (inner.strides[0], inner.strides[OUT]) == (1, 1)
            && even(inner.extent)
            && self.offsets.into_iter().chain(outer.iter().flat_map(|axis| axis.strides)).all(even);
        if paired {
            self.axes[0].extent /= 2;
            self.axes[1..].iter_mut().for_each(|axis| axis.strides = axis.strides.map(|stride| stride / 2));
            (self.offsets, self.size, self.width) =
                (self.offsets.map(|offset| offset / 2), self.size * 2, self.width / 2);
            self.out_size = self.size;
            if self.axes[0].extent == 1 && self.axes.get(1).is_some_and(|axis| axis.strides[OUT] == 1) {
                self.axes.remove(0);
            }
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

/// How an input is read where it lies. The fields are those of the kernel's `Operand`.
#[derive(Debug)]
pub(super) struct Read {
    pub axes: Axes<1>,
    pub access: Access,
    pub row: Option<usize>,
    pub two_values: bool,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every call an allocation")]
pub(super) enum Plan {
    /// Each unit writes `batch` vectors. `across` are the axes across the output's rows.
    Stream {
        reads: [Read; 2],
        slots: Slots,
        across: Axes<2>,
        batch: usize,
    },
    /// Input number `lead`, which is contiguous `along` that axis, is transposed in registers.
    Transposed {
        lead: usize,
        along: usize,
        other: Read,
    },
    Tiled(Tiling),
}

impl Problem {
    /// `streams` says that some input brings a whole vector from memory for each of the output's.
    pub fn plan(&self, streams: bool, capabilities: &Capabilities, tuning: Tuning) -> Plan {
        let staged = || Tiling::new(self, capabilities, tuning).map(Plan::Tiled);
        self.transposed(capabilities, tuning).or_else(staged).unwrap_or_else(|| {
            let (len, across) = self.rows();
            let slots = Slots::new(volume(&across), len, self.width, self.rows_are_aligned(), false);
            // One `Vec128` a unit from memory is quickest. With less than that in flight, as when only writing, take
            // two.
            let batch = if streams || slots.total() < 2 * capabilities.units() * tuning.parallelism { 1 } else { 2 };
            Plan::Stream { reads: [self.read(0), self.read(1)], slots, across, batch }
        })
    }

    fn transposed(&self, capabilities: &Capabilities, tuning: Tuning) -> Option<Plan> {
        let (axes, width) = (&self.axes, self.width);
        // Tiles are quicker where enough of them fit, and a square of bytes would not fit in registers.
        let suits = tuning.short_of_shared
            && capabilities.units() == SIDE * SIDE
            && self.size > 1
            && self.size == self.out_size
            && axes[0].strides[OUT] == 1;
        let lead = (0..2).find(|&which| suits && axes[0].strides[which] > 1 && axes[0].strides[1 - which] <= 1)?;
        let along = axes.iter().position(|axis| axis.strides[lead] == 1)?;
        let aligned = |view: usize, unit: usize| {
            let strides = (0..axes.len()).filter(|&axis| axis != unit).map(|axis| axes[axis].strides[view]);
            strides.chain([self.offsets[view], axes[unit].extent]).all(|start| start.is_multiple_of(width))
        };
        let fills = |axis: usize| 8 * axes[axis].extent >= 7 * axes[axis].extent.next_multiple_of(SIDE * width);
        (aligned(lead, along) && aligned(OUT, 0) && fills(0) && fills(along)).then(|| Plan::Transposed {
            lead,
            along,
            other: self.read(1 - lead),
        })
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
        let read = || {
            let axes = [inner].into_iter().chain(pixels.iter().map(|axis| axis.pick([0]))).collect();
            Read { axes, access: Access::Partial(x.shape[last]), row: None, two_values: false }
        };
        let row = |(index, axis): (usize, &Axis<2>)| Axis {
            strides: [axis.strides[1], 4 * volume(&pixels[..index])],
            ..*axis
        };
        let (slots, across) =
            (Slots::new(volume(&pixels), 4, 4, true, false), pixels.iter().enumerate().map(row).collect());
        Some(Self::Stream { reads: [read(), read()], slots, across, batch: (VEC128_BYTES / (2 * size)).clamp(1, 4) })
    }
}
