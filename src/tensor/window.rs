//! A tensor's *window*: the bytes of its allocation that launches bind, and that its layout counts from.
//!
//! It runs from the last offset that the device can bind before the view's first element, to the end of its last. A
//! view that an operation takes of an operand keeps the operand's window.

use std::ops::Range;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use cubecl::server::Handle;

use super::{Tensor, layout::Layout};
use crate::{DType, kernels::io::VEC128_BYTES, launch::order::History};

impl Tensor {
    /// The bytes of the allocation from the view's first element to its last.
    pub(crate) fn byte_range(&self) -> Range<u64> {
        let byte = |index: usize| self.window.start + (index * self.stored_size()) as u64;
        if self.is_empty() { 0..0 } else { byte(self.layout.offset)..byte(self.layout.end()) }
    }

    /// The view with the smallest window.
    pub(super) fn trimmed(mut self) -> Self {
        let bytes = self.byte_range();
        let lead = bytes.start % self.client().properties().memory.alignment.max(VEC128_BYTES as u64);
        (self.window, self.layout.offset) = (bytes.start - lead..bytes.end, lead as usize / self.stored_size());
        self
    }

    pub(crate) fn window_len(&self) -> usize {
        (self.window.end - self.window.start) as usize
    }

    /// The number of the last `Vec128` that a kernel may read.
    pub(crate) fn last_vec128(&self) -> usize {
        (self.window_len() / self.stored_size() * self.dtype.size()).saturating_sub(1) / VEC128_BYTES
    }

    /// Whether an output has every byte of its window.
    pub(crate) fn fills_window(&self) -> bool {
        self.len() * self.stored_size() == self.window_len()
    }

    /// The most that a kernel counts to in this view: in elements, or in words if those are smaller.
    pub(crate) fn largest_index(&self) -> usize {
        self.len().max(self.window_len() / self.stored_size().min(4))
    }

    /// The bytes from the window's start to the allocation's end. CubeCL pads its own to whole `Vec128`s.
    pub(crate) fn room(&self) -> usize {
        (self.buffer.handle.size() - self.window.start) as usize
    }

    /// The handle that binds the window, up to the end of its last `Vec128` or of the allocation.
    ///
    /// CubeCL binds by a handle's offsets, but records failures by its size, which here ends with the window.
    pub(crate) fn bound_handle(&self) -> Handle {
        let whole = &self.buffer.handle;
        let spare = whole.size().saturating_sub(self.window.end.max(1).next_multiple_of(VEC128_BYTES as u64));
        let handle = Handle::from_memory(whole.memory.clone(), whole.service, whole.stream, self.window.end + spare);
        handle.offset_start(self.window.start).offset_end(spare)
    }

    /// The whole window as a list. It grows to the end of its last element.
    pub(crate) fn window_as(&self, dtype: DType) -> Self {
        let layout = Layout::contiguous(&[self.window_len().div_ceil(dtype.size())]);
        let window = self.window.start..self.window.start + (layout.len() * dtype.size()) as u64;
        Self { dtype, window, converts: false, rewrite: None, ..self.with(layout) }
    }

    /// This view, of a `copy` of its window.
    pub(crate) fn moved_to(&self, copy: &Self) -> Self {
        Self { dtype: self.dtype, converts: self.converts, ..copy.with(self.layout.clone()) }
    }

    /// This output, for a call that will write all of it.
    pub(crate) fn to_rewrite(&self) -> Self {
        Self { rewrite: self.fills_window().then(|| Arc::new(AtomicBool::new(true))), ..self.clone() }
    }

    /// Whether a call that rewrites the whole window has yet to write any of it. It answers yes once.
    pub(crate) fn begins_rewrite(&self) -> bool {
        self.rewrite.as_ref().is_some_and(|pending| pending.swap(false, Ordering::Relaxed))
    }

    pub(crate) fn shares_allocation(&self, other: &Self) -> bool {
        self.buffer.id() == other.buffer.id()
    }

    pub(crate) fn history(&self) -> &History {
        &self.buffer.allocation.history
    }
}
