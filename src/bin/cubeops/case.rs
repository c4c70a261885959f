//! Case files: safetensors files that hold a job and, for `verify`, its answers.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cubeops::DType;
use cubeops::reference::{Array, Tolerance};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::job::{Job, Operand};
use crate::op::Op;

/// A job, and what it must give.
pub struct Case {
    pub job: Job,
    /// The answers, by the name of their result.
    pub answers: BTreeMap<String, Array>,
    pub tolerance: Option<Tolerance>,
    /// Whether the library must refuse the job.
    pub refused: bool,
}

impl Case {
    /// Reads a case file. `fallback` serves one whose metadata names no operation.
    pub fn read(path: &Path, fallback: Option<&Op>) -> Result<Self> {
        ensure!(fs::metadata(path)?.is_file(), "not a file");
        let bytes = fs::read(path)?;
        let (_, header) = SafeTensors::read_metadata(&bytes).context("not a valid safetensors file")?;
        // The reader's own check of this can wrap around.
        ensure!(header.data_len() <= bytes.len(), "not a valid safetensors file: its tensors pass its end");
        let metadata = header.metadata().clone().unwrap_or_default();

        let op = match metadata.get("op") {
            Some(json) => serde_json::from_str(json).context("metadata `op`")?,
            None => fallback.cloned().context("the metadata has no `op` (`run` takes one from --op)")?,
        };

        let (mut operands, mut answers) = (BTreeMap::new(), BTreeMap::new());
        for (name, tensor) in SafeTensors::deserialize(&bytes)?.tensors() {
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
        Ok(Self { job: Job::new(op, operands)?, answers, tolerance, refused: metadata.contains_key("refused") })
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

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::U16 => Dtype::U16,
        DType::I16 => Dtype::I16,
        DType::U32 => Dtype::U32,
        DType::I32 => Dtype::I32,
        DType::U64 => Dtype::U64,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}
