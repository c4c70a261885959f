//! What every sorting algorithm is given: tensors whose last axis is the sorted one.

use crate::kernels::{
    numeric::Key,
    sort::{LengthLaunch, PartsLaunch, ResultsLaunch, TilesLaunch},
};
use crate::launch::Launch;
use crate::tensor::layout::{Dims, count};
use crate::{DType, Result, Tensor};

/// Where the first `keep` of each sorted row go.
#[derive(Clone)]
pub(crate) struct Outputs {
    pub keys: Option<Tensor>,
    /// Gets each key's position, or its element of `payload`.
    pub values: Option<Tensor>,
    pub payload: Option<Tensor>,
    pub keep: usize,
}

impl Outputs {
    pub const NONE: Self = Self { keys: None, values: None, payload: None, keep: 0 };

    pub fn args(&self, launch: &mut Launch) -> ResultsLaunch {
        let [keys, values] =
            [&self.keys, &self.values].map(|rows| rows.as_ref().map(|rows| rows.row_writer(launch)).into());
        let payload = self.payload.as_ref().map(|payload| payload.row_reader(launch)).into();
        ResultsLaunch { keys, values, payload, keep: self.keep }
    }
}

/// A sort of rows that are not empty.
#[derive(Clone)]
pub(crate) struct Job {
    pub op: &'static str,
    /// The operand whose capabilities count.
    pub lead: Tensor,
    pub keys: Tensor,
    pub key: Key,
    /// One `u32` that lowers the length of the only row.
    pub counter: Option<Tensor>,
    pub outputs: Outputs,
}

impl Job {
    pub fn len(&self) -> usize {
        self.keys.shape()[self.keys.rank() - 1]
    }

    pub fn rows(&self) -> usize {
        count(&self.keys.shape()[..self.keys.rank() - 1])
    }

    pub fn length(&self, launch: &mut Launch) -> LengthLaunch {
        let counter = self.counter.as_ref().map(|counter| counter.row_reader(launch));
        LengthLaunch { capacity: self.len(), counter: counter.into() }
    }

    /// The rows dealt to tiles of `size` slots, `slots` to a row, and how many cubes that takes.
    pub fn tiles(&self, launch: &mut Launch, size: usize, slots: usize) -> (TilesLaunch, usize) {
        let per_row = self.len().div_ceil(size);
        let tiles = TilesLaunch { rows: self.rows(), length: self.length(launch), per_row, slots };
        (tiles, self.rows().div_ceil(size / slots) * per_row)
    }

    /// The rows, each cut into so many parts.
    pub fn parts(&self, per_row: usize) -> PartsLaunch {
        PartsLaunch { rows: self.rows(), per_row, len: self.len() / per_row, longer: self.len() % per_row }
    }

    /// The shape of the keys, with another length.
    pub fn shape(&self, len: usize) -> Dims {
        self.keys.shape().iter().copied().take(self.keys.rank() - 1).chain([len]).collect()
    }

    /// New dense rows of `len` elements of `size` bytes.
    pub fn scratch(&self, len: usize, size: usize) -> Result<Tensor> {
        self.lead.allocate(self.op, DType::unsigned_of(size), &self.shape(len))
    }

    /// The job that writes only the positions of its first keys, to scratch memory.
    pub fn for_positions(self) -> Result<Self> {
        let keep = self.outputs.keep.min(self.len());
        Ok(Self { outputs: Outputs { values: Some(self.scratch(keep, 4)?), keep, ..Outputs::NONE }, ..self })
    }

    /// What such a job has written.
    pub fn positions(&self) -> &Tensor {
        self.outputs.values.as_ref().expect("the job writes positions")
    }

    /// The job with only `len` of each row's keys, from `first`.
    pub fn part(&self, first: usize, len: usize) -> Self {
        Self { keys: self.keys.with(self.keys.layout.narrow(self.keys.rank() - 1, first, len)), ..self.clone() }
    }

    pub fn launch(&self) -> Launch<'_> {
        Launch::counting(&self.lead, self.rows() * self.len() * self.key.stored)
    }
}
