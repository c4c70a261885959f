//! Waiting for a tensor, and reading it back.

use std::ops::Range;

#[cfg(not(target_family = "wasm"))]
use cubecl::future::block_on;

use super::Tensor;
use crate::launch::{failure::settled, order::Turn};
use crate::{Element, Error, Result, contiguous};

impl Tensor {
    /// Waits for the calls that write this tensor, and reports a failed allocation or launch behind it.
    #[cfg(not(target_family = "wasm"))]
    pub fn sync(&self) -> Result<()> {
        block_on(self.sync_async())
    }

    /// As `sync`, without blocking. It waits for the calls that came before this one.
    pub fn sync_async(&self) -> impl Future<Output = Result<()>> + Send {
        let started = Turn::take(self, [(self, false)]).map(|turn| {
            turn.queued();
            let Range { start, end } = self.byte_range();
            (turn, self.client().sync_buffers([&self.buffer.handle_of(start, end)]), settled(self.client()))
        });
        async move {
            let (turn, synced, settled) = started?;
            synced.await?;
            turn.finished();
            settled.await
        }
    }

    /// Reads the elements back, in row-major order.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        block_on(self.to_vec_async())
    }

    /// As `to_vec`, without waiting for the device. It gives what the tensor held at the call, however
    /// late it is awaited.
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send {
        let mismatch = Error::TypeMismatch { op: "to_vec", name: "T", dtype: T::DTYPE, expected: self.dtype };
        let read = if T::DTYPE == self.dtype { self.start_reading(T::from_bytes) } else { Err(mismatch) };
        async move { read?.await }
    }

    /// Reads the elements' little-endian bytes back, in row-major order.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        block_on(self.to_bytes_async())
    }

    /// As [`to_vec_async`](Self::to_vec_async), for those bytes.
    pub fn to_bytes_async(&self) -> impl Future<Output = Result<Vec<u8>>> + Send {
        let read = self.start_reading(<[u8]>::to_vec);
        async move { read?.await }
    }

    /// Queues the copy to the host.
    fn start_reading<T>(&self, convert: fn(&[u8]) -> Vec<T>) -> Result<impl Future<Output = Result<Vec<T>>> + Send> {
        let dense = if self.is_contiguous() { self.clone() } else { contiguous(self)? };
        let Range { start, end } = dense.byte_range();
        // Copies out of a buffer start on a word.
        let lead = start % 4;
        let turn = Turn::take(self, [(self, false)])?;
        let copy =
            (!self.is_empty()).then(|| self.client().read_async(vec![dense.buffer.handle_of(start - lead, end)]));
        turn.queued();
        let settled = settled(self.client());
        Ok(async move {
            let Some(copy) = copy else { return Ok(Vec::new()) };
            let bytes = copy.await?;
            turn.finished();
            settled.await?;
            Ok(convert(&bytes[0][lead as usize..(lead + end - start) as usize]))
        })
    }
}
