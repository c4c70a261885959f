//! [`Call`]: a recorded call, with the addresses and numbers of one replay.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::host::Compiled;
use super::placement::{Few, Region};
use super::{Backend, Host, Memory, OP, parameter};
use crate::error::expect_option;
use crate::{Error, Result, Scalar};

type Space<'a, B> = <<B as Backend>::Memory<'a> as Memory>::Space;

/// Launches that are ready to be queued, by `encode` or `dispatch` under wgpu or `launch` under CUDA.
#[must_use = "a call does nothing until it is encoded or launched"]
pub struct Call<'a, B: Backend> {
    pub(super) host: &'a Host<B>,
    pub(super) compiled: Arc<Compiled<B>>,
    pub(super) regions: Few<Region<Space<'a, B>>>,
    numbers: Few<Scalar>,
    scratch: Option<(B::Memory<'a>, u64)>,
}

impl<'a, B: Backend> Call<'a, B> {
    pub(super) fn new(host: &'a Host<B>, compiled: Arc<Compiled<B>>, regions: Few<Region<Space<'a, B>>>) -> Self {
        Self { host, compiled, regions, numbers: Few::new(), scratch: None }
    }

    /// With the values of its [`number`](super::number)s, from the first. They follow any that it already has.
    pub fn numbers(mut self, numbers: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        self.numbers.extend(numbers.into_iter().map(Into::into));
        self
    }

    /// The bytes of scratch memory that it needs. The same operands' layouts and options always need as many.
    pub fn scratch_bytes(&self) -> u64 {
        self.compiled.program.scratch_bytes()
    }

    /// With scratch memory of the caller's, from byte `start` of `memory`, in place of the host's. It need not be zeroed,
    /// and must hold no operand.
    pub fn scratch(self, memory: B::Memory<'a>, start: u64) -> Self {
        Self { scratch: Some((memory, start)), ..self }
    }

    /// Where the caller's scratch memory starts, if the call has any and needs it.
    pub(super) fn own_scratch(&self) -> Result<Option<(Space<'a, B>, u64)>> {
        let Some((memory, start)) = self.scratch.filter(|_| self.scratch_bytes() > 0) else { return Ok(None) };
        let ((space, bytes), alignment) = (memory.place()?, self.host.alignment());
        let bytes = bytes.start.saturating_add(start).min(bytes.end)..bytes.end;
        let (has, needs) = (bytes.end - bytes.start, self.scratch_bytes());
        let short = format_args!("{has} bytes where {needs} are needed");
        expect_option(OP, "scratch", short, has >= needs, "as large as `scratch_bytes` says")?;
        let place = format_args!("at {:#x}, where the device binds multiples of {alignment}", bytes.start);
        expect_option(OP, "scratch", place, bytes.start.is_multiple_of(alignment), "aligned")?;
        if !self.host.capabilities().aliasing {
            return Err(Error::Hosted { reason: "takes no scratch memory under CubeCL's `exclusive-memory-only`" });
        }
        if self.regions.iter().any(|region| region.overlaps(space, &(bytes.start..bytes.start + needs))) {
            return Err(Error::Overlap { op: OP, name: "scratch", other: "an operand" });
        }
        Ok(Some((space, bytes.start)))
    }

    /// The program's words, with the numbers in place of their marks.
    pub(super) fn words(&self) -> Result<Cow<'_, [u64]>> {
        let program = &self.compiled.program;
        let mut words = Cow::Borrowed(&program.words[..]);
        for &at in &program.marks {
            let word = &mut bytemuck::cast_slice_mut::<u64, u32>(words.to_mut())[at];
            *word = parameter::resolve(*word, &self.numbers)?;
        }
        Ok(words)
    }
}

impl<B: Backend> fmt::Debug for Call<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (launches, scratch_bytes) = (self.compiled.kernels.len(), self.scratch_bytes());
        f.debug_struct("Call")
            .field("launches", &launches)
            .field("scratch_bytes", &scratch_bytes)
            .finish_non_exhaustive()
    }
}
