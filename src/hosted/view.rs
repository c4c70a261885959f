//! [`View`]: an operand in an application's memory.

use std::ops::Range;

use super::OP;
use crate::tensor::layout::Layout;
use crate::{DType, Error, Result};

/// Device memory of an application's: a `&wgpu::Buffer`, or a CUDA `Pointer`.
pub trait Memory: Copy {
    /// What has addresses of its own: each buffer under wgpu, and the whole device under CUDA.
    #[doc(hidden)]
    type Space: Copy + Ord;

    /// Its space, and the bytes of that which a kernel may be given.
    #[doc(hidden)]
    fn place(self) -> Result<(Self::Space, Range<u64>)>;
}

/// A type, a shape and strides over some [`Memory`], which may end right after the last element.
#[derive(Clone, Debug)]
pub struct View<M> {
    pub(super) memory: M,
    pub(super) dtype: DType,
    pub(super) layout: Layout,
}

/// Where a view lies.
pub(super) struct Span<S> {
    pub space: S,
    /// From its first element to its last.
    pub bytes: Range<u64>,
    /// The end of its memory.
    pub limit: u64,
}

impl<M: Memory> View<M> {
    /// Dense and row-major, from the memory's first byte. A call checks that it fits.
    pub fn new(memory: M, dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { memory, dtype, layout: Layout::contiguous(shape.as_ref()) }
    }

    /// With another step along each axis, in elements.
    pub fn strides(mut self, strides: impl AsRef<[usize]>) -> Self {
        self.layout.strides = strides.as_ref().into();
        self
    }

    /// With its first element so many elements into the memory.
    pub fn offset(mut self, offset: usize) -> Self {
        self.layout.offset = offset;
        self
    }

    /// `None` if it has no elements.
    pub(super) fn span(&self) -> Result<Option<Span<M::Space>>> {
        let (Layout { shape, strides, offset }, size) = (&self.layout, self.dtype.size() as u64);
        let (space, Range { start, end: limit }) = self.memory.place()?;
        let (end, capacity) = (self.layout.end(), ((limit - start) / size) as usize);
        if strides.len() != shape.len() || end > capacity {
            let (shape, strides) = (shape.to_vec(), strides.to_vec());
            return Err(Error::View { op: OP, shape, strides, offset: *offset, capacity });
        }
        if !start.is_multiple_of(size) {
            return Err(Error::Misaligned { op: OP, bytes: start, alignment: size });
        }
        let byte = |index: usize| start + index as u64 * size;
        Ok((end > 0).then(|| Span { space, bytes: byte(*offset)..byte(end), limit }))
    }
}
