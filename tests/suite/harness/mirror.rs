//! Tensors that lie in a larger buffer, with a copy of that buffer on the host.

use cubeops::reference::{Array, View};
use cubeops::testing::job::{Layout, upload};
use cubeops::{DType, Result, Tensor};

use super::{Trial, Values, client};

/// Spare elements at each end of a buffer. The count keeps any vector's alignment.
const GUARD: usize = 64;

/// How a view lies in its buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// Row-major, and the whole buffer.
    Whole,
    /// Row-major, at an aligned offset.
    Dense,
    /// Row-major, at an offset that breaks the alignment.
    Offset,
    /// With a gap after each row.
    Padded,
    /// With its axes in any order.
    Permuted,
    /// With axis 1 innermost.
    ChannelsLast,
    /// With a gap after each element.
    Stepped,
    /// With some strides 0: for inputs only.
    Broadcast,
}

impl Placement {
    pub const WRITABLE: [Self; 7] =
        [Self::Whole, Self::Dense, Self::Offset, Self::Padded, Self::Permuted, Self::ChannelsLast, Self::Stepped];
}

/// A view on the device, and what its buffer held when the host last wrote it.
#[derive(Clone)]
pub struct Mirror {
    pub tensor: Tensor,
    pub(super) whole: Tensor,
    pub(super) buffer: Array,
    pub(super) layout: Layout,
}

impl Mirror {
    /// Uploads a flat buffer, and takes a view of it.
    pub fn new(buffer: Array, layout: Layout) -> Result<Self> {
        let whole = upload(client(), &buffer)?;
        let tensor = whole.view(&layout.shape, &layout.strides, layout.offset)?;
        Ok(Self { tensor, whole, buffer, layout })
    }

    pub fn host(&self) -> View<'_> {
        self.buffer.strided(&self.layout.shape, &self.layout.strides, self.layout.offset)
    }

    /// Puts other elements in the view, in the same device memory.
    pub fn store(&mut self, elements: &Array) {
        store_in(elements, &self.layout, &mut self.buffer);
        self.restore();
    }

    /// Undoes whatever the device has written.
    pub fn restore(&self) {
        cubeops::copy_into(&upload(client(), &self.buffer).unwrap(), &self.whole).unwrap();
    }
}

fn store_in(elements: &Array, layout: &Layout, buffer: &mut Array) {
    let (size, view) = (elements.dtype.size(), elements.strided(&layout.shape, &layout.strides, layout.offset));
    for (i, element) in elements.bytes.chunks_exact(size).enumerate() {
        buffer.bytes[view.position(i) * size..][..size].copy_from_slice(element);
    }
}

impl Trial {
    /// Random elements in a random view.
    pub fn input(&mut self, dtype: DType, shape: &[usize], values: Values) -> Mirror {
        let elements = self.array(dtype, shape, values);
        let placement = if self.one_in(8) { Placement::Broadcast } else { self.placement() };
        self.place(&elements, placement)
    }

    /// Random elements in a view of this kind.
    pub fn placed(&mut self, dtype: DType, shape: &[usize], values: Values, placement: Placement) -> Mirror {
        let elements = self.array(dtype, shape, values);
        self.place(&elements, placement)
    }

    /// Ordinary elements at these strides. If those overlap, a huge input costs little memory.
    pub fn strided(&mut self, dtype: DType, shape: &[usize], strides: &[usize]) -> Mirror {
        let span = shape.iter().zip(strides).map(|(extent, stride)| (extent - 1) * stride).sum::<usize>() + 1;
        let layout = Layout { shape: shape.to_vec(), strides: strides.to_vec(), offset: 0 };
        Mirror::new(self.array(dtype, &[span], Values::Ordinary), layout).unwrap()
    }

    /// These elements in a view of this kind, with random bits around and between them.
    pub fn place(&mut self, elements: &Array, placement: Placement) -> Mirror {
        let (layout, capacity) = self.layout(&elements.shape, placement);
        let mut buffer = Array::from_bits(elements.dtype, &[capacity], |_| self.bits());
        store_in(elements, &layout, &mut buffer);
        Mirror::new(buffer, layout).unwrap()
    }

    /// A view of random bits, so that an element left unwritten shows.
    pub fn output(&mut self, dtype: DType, shape: &[usize], placement: Placement) -> Mirror {
        let (layout, capacity) = self.layout(shape, placement);
        Mirror::new(Array::from_bits(dtype, &[capacity], |_| self.bits()), layout).unwrap()
    }

    /// Any writable placement. Dense ones, which have the most kernels, come up most.
    pub fn placement(&mut self) -> Placement {
        if self.one_in(4) { Placement::Dense } else { self.pick(&Placement::WRITABLE) }
    }

    /// A layout, and the length of the buffer for it.
    fn layout(&mut self, shape: &[usize], placement: Placement) -> (Layout, usize) {
        let rank = shape.len();
        let outermost_first = match placement {
            Placement::Permuted => self.permutation(rank),
            Placement::ChannelsLast if rank > 2 => [0].into_iter().chain(2..rank).chain([1]).collect(),
            _ => (0..rank).collect(),
        };
        let mut strides = vec![0; rank];
        let mut span = if placement == Placement::Stepped { self.within(2..=3) } else { 1 };
        for &axis in outermost_first.iter().rev() {
            if placement == Placement::Broadcast && self.one_in(2) {
                continue;
            }
            strides[axis] = span;
            span *= shape[axis].max(1);
            if placement == Placement::Padded && axis == rank - 1 {
                span = (span + 1).next_multiple_of(self.pick(&[1, 4, 16]));
            }
        }
        let (offset, after) = match placement {
            Placement::Whole => (0, 0),
            Placement::Offset | Placement::Stepped => (GUARD + self.within(1..=7), GUARD),
            _ => (GUARD, GUARD),
        };
        (Layout { shape: shape.to_vec(), strides, offset }, offset + span + after)
    }
}
