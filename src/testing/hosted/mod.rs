//! Jobs on the memory of an application, for checking and timing hosted calls.

#[cfg(feature = "hosted-cuda")]
mod cuda;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

#[cfg(feature = "hosted-cuda")]
pub use self::cuda::CudaApplication;
#[cfg(feature = "wgpu")]
pub use self::wgpu::WgpuApplication;
use super::evidence::Evidence;
use super::job::{Job, POISON};
use super::{Op, case::Case, reference::Array, verify};
use crate::hosted::{Backend, Call, Host, Limits, View};
use crate::{DType, Error, tensor::layout::Layout};

pub type Memory<'a, A> = <<A as Application>::Backend as Backend>::Memory<'a>;

/// A program that has a device, memory and a queue of its own. It panics where those fail.
pub trait Application: Sync + Sized {
    type Backend: Backend;
    type Buffer: Sync;

    /// On the kind of device that `connect` has this name for.
    fn open(name: &str, limits: Limits) -> Self;
    fn host(&self) -> &Host<Self::Backend>;
    fn pooled_bytes(&self) -> u64;
    /// A buffer of as few bytes as the API allows.
    fn upload(&self, bytes: &[u8]) -> Self::Buffer;
    /// Its bytes once all that is queued has run.
    fn download(&self, buffer: &Self::Buffer) -> Vec<u8>;
    fn memory(buffer: &Self::Buffer) -> Memory<'_, Self>;
    /// Queues calls, which must be on its own buffers.
    fn queue<'a>(&self, calls: impl IntoIterator<Item = crate::Result<Call<'a, Self::Backend>>>) -> crate::Result<()>
    where
        Self::Backend: 'a;
    fn wait(&self);
    /// Makes one graph or compute pass of such calls, and gives the time that it takes to run.
    fn time_batch<'a>(
        &self,
        calls: impl IntoIterator<Item = crate::Result<Call<'a, Self::Backend>>>,
    ) -> crate::Result<Duration>
    where
        Self::Backend: 'a;
}

/// A view of a buffer that the application holds.
struct Held<A: Application> {
    buffer: A::Buffer,
    dtype: DType,
    layout: Layout,
}

impl<A: Application> Held<A> {
    fn view(&self) -> View<Memory<'_, A>> {
        let Layout { shape, strides, offset } = &self.layout;
        View::new(A::memory(&self.buffer), self.dtype, shape).strides(strides).offset(*offset)
    }
}

/// The options of a job's call. An `Op` has variants that no file holds, so its description stands for it.
#[derive(Serialize)]
struct Options<'a> {
    description: String,
    operands: usize,
    #[serde(skip)]
    op: &'a Op,
    #[serde(skip)]
    results: Mutex<Vec<(DType, Layout)>>,
}

/// A job whose operands are in an application's buffers.
pub struct Staged<'a, A: Application> {
    application: &'a A,
    options: Options<'a>,
    /// The operands, and then the outputs unless those are among them.
    views: Vec<Held<A>>,
}

impl<'a, A: Application> Staged<'a, A> {
    /// With poisoned outputs, each between two `guards` of so many elements.
    pub fn new(application: &'a A, job: &'a Job, guards: usize) -> crate::Result<Self> {
        let mut staged = Self::operands(application, job);
        staged.add_outputs(staged.results()?, guards);
        Ok(staged)
    }

    fn operands(application: &'a A, job: &'a Job) -> Self {
        let views = Vec::from_iter(job.operands.iter().map(|operand| {
            let layout = operand.layout.as_ref().map_or(Layout::contiguous(&operand.buffer.shape), |view| Layout {
                shape: view.shape[..].into(),
                strides: view.strides[..].into(),
                offset: view.offset,
            });
            Held { buffer: application.upload(&operand.buffer.bytes), dtype: operand.buffer.dtype, layout }
        }));
        let description = format!("{:?}", job.op);
        let options = Options { description, operands: views.len(), op: &job.op, results: Mutex::default() };
        Self { application, options, views }
    }

    /// The types and layouts of the results that the allocating form would give.
    fn results(&self) -> crate::Result<Vec<(DType, Layout)>> {
        if !self.options.op.in_place().is_empty() {
            let written = &self.views[self.options.op.in_place()];
            return self.call().map(|_| written.iter().map(|held| (held.dtype, held.layout.clone())).collect());
        }
        // An expression may have no operand to take the client from.
        let spare = self.application.upload(&[0; 4]);
        let views =
            Vec::from_iter(self.views.iter().map(Held::view).chain([View::new(A::memory(&spare), DType::U32, [1])]));
        let asked = self.application.host().call_slice(&Vec::from_iter(&views), &self.options, |tensors, options| {
            let results = options.op.allocate(tensors[options.operands].client(), &tensors[..options.operands])?;
            *options.results.lock().unwrap() =
                results.iter().map(|result| (result.dtype, result.layout.clone())).collect();
            Err(Error::Hosted { reason: "was only asked for its results" })
        });
        let results = std::mem::take(&mut *self.options.results.lock().unwrap());
        if results.is_empty() { asked.map(|_| results) } else { Ok(results) }
    }

    fn add_outputs(&mut self, results: Vec<(DType, Layout)>, guards: usize) {
        for (dtype, layout) in results.into_iter().filter(|_| self.options.op.in_place().is_empty()) {
            let buffer = self.application.upload(&vec![POISON; (layout.len() + 2 * guards) * dtype.size()]);
            self.views.push(Held { buffer, dtype, layout: Layout { offset: guards, ..layout } });
        }
    }

    /// The `_into` form, looked up as an application would for each use.
    pub fn call(&self) -> crate::Result<Call<'_, A::Backend>> {
        let views = smallvec::SmallVec::<[_; 4]>::from_iter(self.views.iter().map(Held::view));
        let views = smallvec::SmallVec::<[_; 4]>::from_iter(&views);
        self.application.host().call_slice(&views, &self.options, |tensors, options| {
            let (operands, outputs) = tensors.split_at(options.operands);
            options.op.write(operands, if outputs.is_empty() { &operands[options.op.in_place()] } else { outputs })
        })
    }

    /// The outputs, in row-major order. Fails if anything beside them was written.
    pub fn read(&self) -> Result<Vec<Array>> {
        let (in_place, added) = (self.options.op.in_place(), self.options.operands..self.views.len());
        let read = |Held { buffer, dtype, layout }: &Held<A>| {
            let (bytes, size) = (self.application.download(buffer), dtype.size());
            let (before, after) = (&bytes[..layout.offset * size], &bytes[layout.end().max(layout.offset) * size..]);
            let is_intact = !in_place.is_empty() || before.iter().chain(after).all(|&byte| byte == POISON);
            ensure!(is_intact, "bytes beside an output were written");
            let (dtype, shape) = (*dtype, layout.shape.to_vec());
            if layout.is_contiguous() {
                return Ok(Array {
                    dtype,
                    shape,
                    bytes: bytes[layout.offset * size..][..layout.len() * size].to_vec(),
                });
            }
            let whole = Array { dtype, shape: vec![bytes.len() / size], bytes };
            let view = whole.strided(&shape, &layout.strides, layout.offset);
            Ok(Array::from_bits(dtype, &shape, |i| view.bits(i)))
        };
        self.views[if in_place.is_empty() { added } else { in_place.clone() }].iter().map(read).collect()
    }
}

/// Checks a job against the reference.
pub fn check_job(application: &impl Application, job: &Job, guards: usize) -> Result<()> {
    let staged = Staged::new(application, job, guards)?;
    application.queue([staged.call()])?;
    Evidence::of(job, staged.read()?).judge(job)
}

/// Checks a case file's answers, or its refusal, on buffers of exact size.
pub fn check_case(application: &impl Application, case: &Case) -> Result<()> {
    let mut staged = Staged::operands(application, &case.job);
    if case.refused {
        return verify::expect_refusal(staged.results());
    }
    verify::expect_answers(case)?;
    let results = staged.results()?;
    verify::expect_forms(case, results.iter().map(|(dtype, layout)| (*dtype, &layout.shape[..])))?;
    staged.add_outputs(results, 0);
    application.queue([staged.call()])?;
    verify::compare(case, &staged.read()?)
}
