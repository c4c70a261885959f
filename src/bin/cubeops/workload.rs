//! Workloads files, and the seeded inputs that they describe.

use std::collections::{BTreeMap, HashSet};
use std::f64::consts::TAU;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cubeops::reference::{Array, encode};
use cubeops::{DType, Scalar};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use serde::Deserialize;

use crate::job::{Job, Layout, Operand, count};
use crate::op::Op;
use crate::text;

/// Elements drawn from one seed. Fixed, so that the data does not depend on the number of threads.
const CHUNK: usize = 1 << 16;

/// A named operation on random inputs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub name: String,
    pub op: Op,
    pub inputs: BTreeMap<String, Input>,
}

/// A random tensor: normal for floats, uniform for integers.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Option<Vec<usize>>,
    /// `[low, high]`, without `high`. The default is the positive values.
    pub range: Option<[i128; 2]>,
}

/// The workloads of `benches/workloads.json`.
pub fn built_in() -> Vec<Workload> {
    serde_json::from_str(include_str!("../../../benches/workloads.json")).expect("the built-in workloads are valid")
}

pub fn read(path: &Path) -> Result<Vec<Workload>> {
    let workloads: Vec<Workload> = text::read_json(path)?;
    let mut names = HashSet::new();
    for workload in &workloads {
        ensure!(names.insert(workload.name.clone()), "{}: two workloads are named `{}`", path.display(), workload.name);
        workload.validate().with_context(|| format!("{}: workload `{}`", path.display(), workload.name))?;
    }
    Ok(workloads)
}

impl Workload {
    /// Checks what generating the inputs relies on. The library checks the rest.
    fn validate(&self) -> Result<()> {
        self.op.check_operands(&self.inputs)?;
        self.inputs.iter().try_for_each(|(name, input)| input.validate().with_context(|| format!("input `{name}`")))
    }

    /// Draws the inputs, unless one would take more than `max_buffer` bytes.
    pub fn generate(&self, max_buffer: u64) -> Result<Job> {
        for (name, input) in &self.inputs {
            let bytes = input.stored() as u128 * input.dtype.size() as u128;
            ensure!(bytes <= u128::from(max_buffer), "`{name}` is past the limit of {max_buffer} bytes in a buffer");
        }
        let operands = self.inputs.iter().zip(0..).map(|((name, input), seed)| (name.clone(), input.generate(seed)));
        Job::new(self.op.clone(), operands.collect())
    }
}

impl Input {
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec(), strides: None, range: None }
    }

    fn validate(&self) -> Result<()> {
        if let Some(strides) = &self.strides {
            ensure!(strides.len() == self.shape.len(), "`strides` {strides:?} do not match `shape` {:?}", self.shape);
        }
        if let Some([low, high]) = self.range {
            ensure!(!self.dtype.is_float(), "`range` is for integers, not {}", self.dtype);
            let [least, end] = values(self.dtype);
            let valid = least <= low && low < high && high <= end;
            ensure!(valid, "`range` is [{low}, {high}], but must rise within [{least}, {end}] for {}", self.dtype);
        }
        Ok(())
    }

    /// The elements of its buffer, or `usize::MAX` if there are more.
    fn stored(&self) -> usize {
        match &self.strides {
            Some(strides) if !self.shape.contains(&0) => {
                let steps = self.shape.iter().zip(strides).map(|(extent, &stride)| (extent - 1).saturating_mul(stride));
                steps.fold(1, usize::saturating_add)
            }
            _ => count(&self.shape),
        }
    }

    pub fn generate(&self, seed: u64) -> Operand {
        let (dtype, len) = (self.dtype, self.stored());
        let [low, high] = self.range.unwrap_or_else(|| [i128::from(dtype != DType::Bool), values(dtype)[1]]);
        let mut bytes = vec![0_u8; len * dtype.size()];
        bytes.par_chunks_mut(CHUNK * dtype.size()).enumerate().for_each(|(chunk, bytes)| {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64((seed << 32) | chunk as u64);
            for pair in bytes.chunks_mut(2 * dtype.size()) {
                let drawn = if dtype.is_float() {
                    normal_pair(&mut rng).map(Scalar::Float)
                } else {
                    [uniform(&mut rng, low, high), uniform(&mut rng, low, high)].map(Scalar::Int)
                };
                for (element, value) in pair.chunks_exact_mut(dtype.size()).zip(drawn) {
                    element.copy_from_slice(&encode(dtype, value).to_le_bytes()[..dtype.size()]);
                }
            }
        });
        let layout = self.strides.clone().map(|strides| Layout { shape: self.shape.clone(), strides, offset: 0 });
        let shape = if layout.is_some() { vec![len] } else { self.shape.clone() };
        Operand { buffer: Arc::new(Array { dtype, shape, bytes }), layout }
    }
}

/// The least value of an integer type, and the one past its greatest.
fn values(dtype: DType) -> [i128; 2] {
    let count = if dtype == DType::Bool { 2 } else { 1_i128 << (8 * dtype.size()) };
    if dtype.is_signed() { [-count / 2, count / 2] } else { [0, count] }
}

/// The Box–Muller transform.
fn normal_pair(rng: &mut Xoshiro256PlusPlus) -> [f64; 2] {
    let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    let (sine, cosine) = (TAU * rng.random::<f64>()).sin_cos();
    [radius * sine, radius * cosine]
}

/// From a range of at most 2^64 values.
fn uniform(rng: &mut Xoshiro256PlusPlus, low: i128, high: i128) -> i128 {
    low + ((u128::from(rng.random::<u64>()) * high.abs_diff(low)) >> 64) as i128
}
