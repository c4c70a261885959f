//! What every sorting algorithm is given: tensors whose last axis is the sorted one.

use cubecl::prelude::ComptimeOptionArgs;

use crate::{
    Algorithm, Capabilities, DType, Result, Tensor,
    kernels::{
        io::rows::{RowLayoutLaunch, RowReader, RowReaderLaunch, RowWriterLaunch},
        numeric::key::Key,
        sort::{
            bitonic::TilesLaunch,
            results::{LengthLaunch, ResultsLaunch},
        },
    },
    launch::{Launch, offset_calculator},
    tensor::layout::{Axis, Dims, count, merge},
};

/// A tensor whose last axis is the sorted one.
#[derive(Clone)]
pub(crate) struct Rows {
    pub tensor: Tensor,
    /// Nothing needs them once the sort has read them.
    pub is_scratch: bool,
}

impl From<&Tensor> for Rows {
    fn from(tensor: &Tensor) -> Self {
        Self { tensor: tensor.clone(), is_scratch: false }
    }
}

impl Rows {
    /// Bytes in an element.
    pub fn size(&self) -> usize {
        self.tensor.dtype.size()
    }

    fn layout(&self) -> RowLayoutLaunch {
        let view = &self.tensor.layout;
        let last = view.shape.len() - 1;
        let step = (view.shape[last] > 1 && view.strides[last] != 1).then_some(view.strides[last]);
        RowLayoutLaunch {
            rows: offset_calculator(&merge((0..last).rev().map(|axis| Axis::of([view], axis))), [view.offset]),
            step: step.into(),
        }
    }

    pub fn reader(&self, launch: &mut Launch) -> RowReaderLaunch {
        let last_column = self.tensor.shape()[self.tensor.rank() - 1].saturating_sub(1);
        RowReaderLaunch { buffer: launch.scalars(&self.tensor), layout: self.layout(), last_column, size: self.size() }
    }

    pub fn writer(&self, launch: &mut Launch) -> RowWriterLaunch {
        RowWriterLaunch { writer: launch.writer(&self.tensor, 1, true), layout: self.layout() }
    }
}

/// Where the first `keep` of each sorted row go.
#[derive(Clone)]
pub(crate) struct Outputs {
    pub keys: Option<Rows>,
    /// Gets each key's position, or its element of `payload`.
    pub values: Option<Rows>,
    pub payload: Option<Rows>,
    pub keep: usize,
}

impl Outputs {
    pub const NONE: Self = Self { keys: None, values: None, payload: None, keep: 0 };

    pub fn args(&self, launch: &mut Launch) -> ResultsLaunch {
        let [keys, values] =
            [&self.keys, &self.values].map(|rows| rows.as_ref().map(|rows| rows.writer(launch)).into());
        ResultsLaunch { keys, values, payload: reader(self.payload.as_ref(), launch), keep: self.keep }
    }
}

pub(crate) fn reader(rows: Option<&Rows>, launch: &mut Launch) -> ComptimeOptionArgs<RowReader> {
    rows.map(|rows| rows.reader(launch)).into()
}

/// A sort of rows that are not empty.
#[derive(Clone)]
pub(crate) struct Job {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: Tensor,
    pub keys: Rows,
    pub key: Key,
    /// One `u32` that lowers the length of the only row.
    pub counter: Option<Rows>,
    pub outputs: Outputs,
    pub algorithm: Algorithm,
}

impl Job {
    pub fn capabilities(&self) -> &Capabilities {
        self.lead.capabilities()
    }

    pub fn len(&self) -> usize {
        self.keys.tensor.shape()[self.keys.tensor.rank() - 1]
    }

    pub fn rows(&self) -> usize {
        count(&self.keys.tensor.shape()[..self.keys.tensor.rank() - 1])
    }

    pub fn length(&self, launch: &mut Launch) -> LengthLaunch {
        LengthLaunch { capacity: self.len(), counter: reader(self.counter.as_ref(), launch) }
    }

    /// The rows dealt to tiles of `size` slots, `slots` to a row, and how many cubes that takes.
    pub fn tiles(&self, launch: &mut Launch, size: usize, slots: usize) -> (TilesLaunch, usize) {
        let per_row = self.len().div_ceil(size);
        let tiles = TilesLaunch { rows: self.rows(), length: self.length(launch), per_row, slots };
        (tiles, self.rows().div_ceil(size / slots) * per_row)
    }

    /// The shape of the keys, with another length.
    pub fn shape(&self, len: usize) -> Dims {
        self.keys.tensor.shape().iter().copied().take(self.keys.tensor.rank() - 1).chain([len]).collect()
    }

    /// New dense rows of `len` elements of `size` bytes. Without narrow stores a word for each is quicker, if a buffer can
    /// hold that.
    pub fn scratch(&self, len: usize, size: usize) -> Result<Rows> {
        let shape = self.shape(len);
        let widens = !self.capabilities().narrow && self.lead.check_room(self.op, DType::U32, &shape).is_ok();
        let dtype = DType::unsigned_of(if widens { size.max(4) } else { size });
        Ok(Rows { is_scratch: true, ..Rows::from(&self.lead.allocate(self.op, dtype, &shape)?) })
    }

    /// A job that is to write `len` candidates from each row to scratch memory, and the job that then remains.
    pub fn in_two_rounds(&self, len: usize) -> Result<(Self, Self)> {
        let keys = Rows::from(&self.lead.allocate(self.op, self.keys.tensor.dtype, &self.shape(len))?);
        let values = self.outputs.values.as_ref().map(|_| self.scratch(len, 4)).transpose()?;
        let candidates = Outputs { keys: Some(keys.clone()), values: values.clone(), ..self.outputs.clone() };
        let rest = Outputs { payload: values, ..self.outputs.clone() };
        Ok((Self { outputs: candidates, ..self.clone() }, Self { keys, outputs: rest, ..self.clone() }))
    }

    /// The job with only `len` of each row's keys, from `first`.
    pub fn part(&self, first: usize, len: usize) -> Self {
        let keys = &self.keys.tensor;
        Self { keys: Rows::from(&keys.with(keys.layout.narrow(keys.rank() - 1, first, len))), ..self.clone() }
    }

    pub fn launch(&self) -> Launch<'_> {
        Launch::counting(&self.lead, self.rows() * self.len() * self.key.stored)
    }
}
