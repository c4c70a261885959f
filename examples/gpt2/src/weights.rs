//! Moving the tensors of a `model.safetensors` to the device.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use cubeops::{Capabilities, Client, DType, Tensor};
use safetensors::{Dtype, SafeTensors};

/// Columns that fill whole vectors in every type, which `dense` reads quickest.
const COLUMN_STEP: usize = 8;

/// A checkpoint, whose tensors are loaded as one type.
pub struct Weights<'a> {
    file: SafeTensors<'a>,
    client: &'a Client,
    dtype: DType,
}

impl<'a> Weights<'a> {
    pub fn new(bytes: &'a [u8], client: &'a Client, dtype: DType) -> Result<Self> {
        Ok(Self { file: SafeTensors::deserialize(bytes)?, client, dtype })
    }

    pub fn load(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (bytes, stored) = self.find(name, shape)?;
        self.upload(bytes.to_vec(), stored, shape)
    }

    /// A matrix as ranges of its columns, each of which fits in one of the device's buffers.
    pub fn load_in_parts(&self, name: &str, [rows, columns]: [usize; 2]) -> Result<Vec<(Range<usize>, Tensor)>> {
        let (bytes, stored) = self.find(name, &[rows, columns])?;
        let column_bytes = rows * stored.size().max(self.dtype.size());
        let fitting = usize::try_from(Capabilities::of(self.client).max_buffer / column_bytes as u64)?;
        let step = (fitting / COLUMN_STEP).max(1) * COLUMN_STEP;
        let load = |start: usize| {
            let range = start..columns.min(start + step);
            let within_row = range.start * stored.size()..range.end * stored.size();
            let pieces = Vec::from_iter(bytes.chunks(columns * stored.size()).map(|row| &row[within_row.clone()]));
            let part = self.upload(pieces.concat(), stored, &[rows, range.len()])?;
            Ok((range, part))
        };
        (0..columns).step_by(step).map(load).collect()
    }

    /// Some checkpoints have `transformer.` before each name.
    fn find(&self, name: &str, shape: &[usize]) -> Result<(&'a [u8], DType)> {
        let found = self.file.tensor(name).or_else(|_| self.file.tensor(&format!("transformer.{name}")));
        let view = found.ok().with_context(|| format!("{name} is missing"))?;
        ensure!(view.shape() == shape, "{name} has the shape {:?}, but config.json implies {shape:?}", view.shape());
        let dtype = match view.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!("{name} is {other}, and not F32, F16 or BF16"),
        };
        Ok((view.data(), dtype))
    }

    fn upload(&self, bytes: Vec<u8>, stored: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = Tensor::from_bytes(self.client, bytes, stored, shape)?;
        Ok(if stored == self.dtype { tensor } else { tensor.cast(self.dtype).eval()? })
    }
}
