//! Workloads files, and the seeded inputs that they describe.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::formula::scalar;
use super::job::{Job, Layout, Operand};
use super::op::Op;
use super::reference::{self, Array, cast, encode, to_f64};
use super::text::read_json;
use crate::tensor::layout::{self, count};
use crate::{DType, Scalar, Sort};
use anyhow::{Context, Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use serde::{Deserialize, Deserializer};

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

/// A random tensor: uniform within its range. Without one, floats are normal and integers positive.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Option<Vec<usize>>,
    /// `[low, high]`, without `high`.
    #[serde(default, deserialize_with = "bounds")]
    pub range: Option<[Scalar; 2]>,
    /// Its buffer is in ascending order.
    #[serde(default)]
    pub sorted: bool,
    /// The share of a float's elements that are -inf.
    #[serde(default)]
    pub masked: f64,
    /// A float's values are rounded to those of this type.
    pub rounded_to: Option<DType>,
}

fn bounds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<[Scalar; 2]>, D::Error> {
    Ok(Option::<[serde_json::Number; 2]>::deserialize(deserializer)?.map(|range| range.each_ref().map(scalar)))
}

/// A bound of a range of integers.
fn whole(bound: Scalar) -> Option<i128> {
    match bound {
        Scalar::Int(value) => Some(value),
        Scalar::Float(value) => (value.fract() == 0.0).then_some(value as i128),
    }
}

/// The workloads of `benches/workloads.json`.
pub fn built_in() -> Vec<Workload> {
    serde_json::from_str(include_str!("../../benches/workloads.json")).expect("the built-in workloads are valid")
}

/// The workloads of a file, if they are [valid](validate).
pub fn read(path: &Path) -> Result<Vec<Workload>> {
    let workloads: Vec<_> = read_json(path)?;
    validate(&workloads).with_context(|| path.display().to_string())?;
    Ok(workloads)
}

/// Checks what generating the inputs relies on. The library checks the rest.
pub fn validate(workloads: &[Workload]) -> Result<()> {
    let mut names = HashSet::new();
    for Workload { name, op, inputs } in workloads {
        ensure!(names.insert(name), "two workloads are named `{name}`");
        op.in_order(inputs.clone()).with_context(|| format!("workload `{name}`"))?;
        for (operand, input) in inputs {
            input.validate().with_context(|| format!("workload `{name}`: input `{operand}`"))?;
        }
    }
    Ok(())
}

impl Workload {
    /// Draws the inputs, unless one would take more than `max_buffer` bytes.
    pub fn generate(&self, max_buffer: u64) -> Result<Job> {
        for (name, input) in &self.inputs {
            let bytes = input.stored() as u128 * input.dtype.size() as u128;
            ensure!(bytes <= u128::from(max_buffer), "`{name}` is past the limit of {max_buffer} bytes in a buffer");
        }
        let operands = self.inputs.iter().zip(0..).map(|((name, input), seed)| (name.clone(), input.generate(seed)));
        let (op, operands) = self.op.in_order(operands.collect())?;
        Ok(Job { op, operands })
    }
}

impl Input {
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec(), strides: None, range: None, sorted: false, masked: 0.0, rounded_to: None }
    }

    fn validate(&self) -> Result<()> {
        if let Some(strides) = &self.strides {
            ensure!(strides.len() == self.shape.len(), "`strides` {strides:?} do not match `shape` {:?}", self.shape);
        }
        ensure!((0.0..=1.0).contains(&self.masked), "`masked` is {}, but must be from 0 to 1", self.masked);
        ensure!(self.masked == 0.0 || self.dtype.is_float(), "`masked` needs a float type, not {}", self.dtype);
        ensure!(
            self.rounded_to.is_none() || self.dtype.is_float(),
            "`rounded_to` needs a float type, not {}",
            self.dtype
        );
        if let Some([low, high]) = self.range {
            if self.dtype.is_float() {
                let width = to_f64(high) - to_f64(low);
                ensure!(
                    width > 0.0 && width.is_finite(),
                    "`range` is [{low}, {high}], but must rise by a finite amount"
                );
                return Ok(());
            }
            let [least, end] = values(self.dtype);
            let valid =
                whole(low).zip(whole(high)).is_some_and(|(low, high)| least <= low && low < high && high <= end);
            ensure!(
                valid,
                "`range` is [{low}, {high}], but must be whole and rise within [{least}, {end}] for {}",
                self.dtype
            );
        }
        Ok(())
    }

    /// The elements of its buffer, or `usize::MAX` if there are more.
    fn stored(&self) -> usize {
        let view =
            |strides: &[usize]| layout::Layout { shape: self.shape[..].into(), strides: strides.into(), offset: 0 };
        self.strides.as_deref().map_or(count(&self.shape), |strides| view(strides).end())
    }

    pub fn generate(&self, seed: u64) -> Operand {
        let (dtype, len) = (self.dtype, self.stored());
        let [low, high] = self.range.map_or_else(
            || [i128::from(dtype != DType::Bool), values(dtype)[1]],
            |range| range.map(|bound| whole(bound).unwrap_or(0)),
        );
        let mut bytes = vec![0_u8; len * dtype.size()];
        bytes.par_chunks_mut(CHUNK * dtype.size()).enumerate().for_each(|(chunk, bytes)| {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64((seed << 32) | chunk as u64);
            for element in bytes.chunks_exact_mut(dtype.size()) {
                let value = match self.range {
                    _ if !dtype.is_float() => Scalar::Int(rng.random_range(low..high)),
                    _ if self.masked > 0.0 && rng.random_bool(self.masked) => Scalar::Float(f64::NEG_INFINITY),
                    Some([low, high]) => Scalar::Float(rng.random_range(to_f64(low)..to_f64(high))),
                    None => Scalar::Float(rng.sample(StandardNormal)),
                };
                let value = self.rounded_to.map_or(value, |coarse| cast(coarse, value));
                element.copy_from_slice(&encode(dtype, value).to_le_bytes()[..dtype.size()]);
            }
        });
        if self.sorted {
            let drawn = Array { dtype, shape: vec![len], bytes };
            bytes = reference::sort(drawn.view(), Sort::ascending()).0.to_array().bytes;
        }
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

#[test]
fn a_masked_input_has_its_share_of_infinities() {
    let input = Input { masked: 0.9, ..Input::dense(DType::F32, &[10_000]) }.generate(0);
    let masked = input.buffer.bytes.chunks(4).filter(|bytes| *bytes == f32::NEG_INFINITY.to_le_bytes()).count();
    assert!((8_900..9_100).contains(&masked), "{masked}");
}
