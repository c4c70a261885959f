//! Case files: safetensors files that hold a job and, for `verify`, its answers.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use super::job::{Job, Operand};
use super::op::Op;
use super::reference::{Array, Tolerance};
use crate::DType;
use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};

/// A job, and what it must give.
pub struct Case {
    pub job: Job,
    /// The answers, by the name of their result.
    pub answers: BTreeMap<String, Array>,
    pub tolerance: Option<Tolerance>,
    /// Whether the library must refuse the job.
    pub refused: bool,
}

/// A case that must be refused, and is as soon as it is read.
#[derive(Debug, thiserror::Error)]
#[error("refused, as its metadata expects")]
pub struct Refused;

const INVALID: &str = "not a valid safetensors file";
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

/// The header of a safetensors file, without reading its tensors.
fn header(mut file: impl Read) -> Result<Metadata> {
    let mut length = [0; 8];
    file.read_exact(&mut length).context(INVALID)?;
    let mut json = Vec::new();
    file.take(u64::from_le_bytes(length).min(MAX_HEADER)).read_to_end(&mut json)?;
    serde_json::from_slice(&json).context(INVALID)
}

impl Case {
    /// Reads a case file, unless a tensor has more than `max_buffer` bytes. `fallback` serves one whose metadata names
    /// no operation.
    pub fn read(path: &Path, fallback: Option<&Op>, max_buffer: u64) -> Result<Self> {
        let file = fs::metadata(path)?;
        ensure!(file.is_file(), "not a file");
        Self::from_file(File::open(path)?, file.len(), fallback, max_buffer)
    }

    /// As [`read`](Self::read), for a file in memory.
    pub fn parse(bytes: &[u8], max_buffer: u64) -> Result<Self> {
        Self::from_file(Cursor::new(bytes), bytes.len() as u64, None, max_buffer)
    }

    fn from_file(mut file: impl Read + Seek, len: u64, fallback: Option<&Op>, max_buffer: u64) -> Result<Self> {
        let header = header(&mut file)?;
        // The reader's own check of this can wrap around.
        ensure!(header.data_len() as u64 <= len, "{INVALID}: its tensors pass its end");
        ensure!(len - header.data_len() as u64 <= 8 + MAX_HEADER, "{INVALID}: it goes on past its tensors");
        let metadata = header.metadata().clone().unwrap_or_default();
        let refused = metadata.contains_key("refused");
        let refusal = |error: anyhow::Error| if refused { error.context(Refused) } else { error };
        let sizes = header.tensors().into_iter().map(|(name, info)| (info.data_offsets.1 - info.data_offsets.0, name));
        if let Some((bytes, name)) = sizes.max().filter(|&(bytes, _)| bytes as u64 > max_buffer) {
            return Err(refusal(anyhow!(
                "`{name}` has {bytes} bytes, which is past the limit of {max_buffer} in a buffer"
            )));
        }

        let op: Op = match metadata.get("op") {
            Some(json) => serde_json::from_str(json).map_err(|error| {
                // Where a `usize` has 32 bits, a larger size cannot even be passed.
                let is_too_large = usize::BITS < 64 && error.to_string().contains("expected usize");
                let error = anyhow!(error).context("metadata `op`");
                if is_too_large { refusal(error) } else { error }
            })?,
            None => fallback.cloned().context("the metadata has no `op` (`run` takes one from --op)")?,
        };

        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let (mut operands, mut answers) = (BTreeMap::new(), BTreeMap::new());
        for (name, tensor) in SafeTensors::deserialize(&bytes).context(INVALID)?.tensors() {
            let Some(dtype) = DType::ALL.into_iter().find(|&dtype| stored_as(dtype) == tensor.dtype()) else {
                bail!("`{name}` has the unknown type {:?}", tensor.dtype());
            };
            let array = Array { dtype, shape: tensor.shape().to_vec(), bytes: tensor.data().to_vec() };
            if let Some(result) = name.strip_prefix("expect.") {
                answers.insert(result.to_owned(), array);
            } else {
                let layout = metadata.get(&format!("view.{name}")).map(|json| serde_json::from_str(json));
                let layout = layout.transpose().with_context(|| format!("metadata `view.{name}`"))?;
                operands.insert(name, Operand { buffer: Arc::new(array), layout });
            }
        }
        for name in metadata.keys().filter_map(|key| key.strip_prefix("view.")) {
            ensure!(operands.contains_key(name), "metadata `view.{name}` is of no operand");
        }

        let tolerance = match (bound(&metadata, "rtol")?, bound(&metadata, "atol")?) {
            (None, None) => None,
            (rtol, atol) => Some(Tolerance { rtol: rtol.unwrap_or(0.0), atol: atol.unwrap_or(0.0) }),
        };
        // The names in an expression are arguments. Those of any other operation are part of the format.
        let (op, operands) =
            op.in_order(operands).map_err(|error| if op.formulas().is_empty() { error } else { refusal(error) })?;
        Ok(Self { job: Job { operands, op }, answers, tolerance, refused })
    }
}

fn bound(metadata: &HashMap<String, String>, key: &str) -> Result<Option<f64>> {
    let Some(text) = metadata.get(key) else { return Ok(None) };
    match text.trim().parse::<f64>() {
        Ok(value) if value.is_finite() && value >= 0.0 => Ok(Some(value)),
        _ => bail!("metadata `{key}` is `{text}`, but must be a finite number, 0 or more"),
    }
}

/// A safetensors file of named arrays.
pub fn serialize(names: &[&str], arrays: &[Array]) -> Result<Vec<u8>> {
    let mut tensors = Vec::new();
    for (&name, array) in names.iter().zip(arrays) {
        // The format multiplies the extents in order, so even an empty tensor can overflow it.
        let product = array.shape.iter().try_fold(1, |product: usize, &extent| product.checked_mul(extent));
        ensure!(product.is_some(), "safetensors cannot hold the shape {:?}", array.shape);
        tensors.push((name, TensorView::new(stored_as(array.dtype), array.shape.clone(), &array.bytes)?));
    }
    Ok(safetensors::serialize(tensors, None)?)
}

/// The format's names are ours, in capitals.
fn stored_as(dtype: DType) -> Dtype {
    serde_json::from_value(dtype.to_string().to_uppercase().into()).expect("safetensors has every type")
}
