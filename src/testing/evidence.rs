//! Checks large results against the reference, at a cost that does not grow with them.

use super::job::{Job, download};
use super::op::Op;
use super::reference::{Array, Expected, View, decode, place_of, resolve};
use super::tolerance::{passes, terms};
use crate::tensor::layout::{Layout, count};
use crate::{DType, Scalar, Sort, Tensor};
use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

/// A result of at most this many elements is read whole.
const SMALL: usize = 1 << 15;
/// Elements sampled at each end of a larger one.
const END: usize = 64;
/// Between the ends, the sample is this many evenly spaced runs, each with a step of its own.
const COMBS: usize = 4;
/// The most elements in one such run.
const TEETH: usize = 1536;
/// Input elements that the reference may visit for one result: under a second on one core.
const BUDGET: usize = 1 << 24;
/// Sorted rows longer than this are checked by their properties, as the reference would sort one for each sample.
const LONG_ROW: usize = 1 << 13;

/// What was read back of a job's results. Judging it needs no device.
pub enum Evidence {
    Samples(Vec<Sample>),
    Sorted { options: Sort, values: Array, indices: Array },
}

/// Some elements of one result.
pub struct Sample {
    dtype: DType,
    shape: Vec<usize>,
    /// The row-major index and the bits of each.
    elements: Vec<(usize, u64)>,
}

impl Evidence {
    /// Reads from dense results.
    pub async fn read(job: &Job, results: &[Tensor]) -> crate::Result<Self> {
        Ok(match long_sort(job) {
            Some(options) => {
                Self::Sorted { options, values: download(&results[0]).await?, indices: download(&results[1]).await? }
            }
            None => {
                let mut samples = Vec::new();
                for result in results {
                    samples.push(sample(result).await?);
                }
                Self::Samples(samples)
            }
        })
    }

    /// Takes it from results that have been read whole.
    pub fn of(job: &Job, results: Vec<Array>) -> Self {
        let sample = |result: Array| {
            let places =
                runs(result.len()).into_iter().flat_map(|(start, step, len)| (start..).step_by(step).take(len));
            let elements = places.map(|i| (i, result.bits(i))).collect();
            Sample { dtype: result.dtype, shape: result.shape, elements }
        };
        match (long_sort(job), results) {
            (Some(options), mut results) => {
                Self::Sorted { options, values: results.remove(0), indices: results.remove(0) }
            }
            (None, results) => Self::Samples(results.into_iter().map(sample).collect()),
        }
    }

    /// Fails on the first thing that is wrong.
    pub fn judge(&self, job: &Job) -> Result<()> {
        let (names, operands) = (job.op.signature().results, job.views());
        let expected = job.op.reference(&operands);
        match self {
            Self::Samples(samples) => {
                (0..names.len()).try_for_each(|i| agree(&job.op, &operands, names[i], &samples[i], (i, &expected[i])))
            }
            Self::Sorted { options, values, indices } => {
                for ((name, got), want) in names.iter().zip([values, indices]).zip(&expected) {
                    form(name, (got.dtype, &got.shape), (want.dtype, &want.shape))?;
                }
                sorted(&operands[0], *options, values, indices)
            }
        }
    }
}

/// The options of a sort or a top-k of long rows.
fn long_sort(job: &Job) -> Option<Sort> {
    let sort = match &job.op {
        Op::Sort(sort) => *sort,
        Op::TopK(top) => Sort { axis: top.axis, descending: top.largest, ..Sort::default() },
        _ => return None,
    };
    let x = &job.views()[0];
    (x.shape()[resolve(sort.axis, x.shape().len())] > LONG_ROW).then_some(sort)
}

/// The start, the step and the length of each run that is sampled of `len` elements.
fn runs(len: usize) -> Vec<(usize, usize, usize)> {
    if len <= SMALL {
        return vec![(0, 1, len)];
    }
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(len as u64);
    let combs = (0..COMBS).map(|_| {
        // An odd step meets every element of a vector.
        let step = rng.random_range(len / TEETH..2 * len / TEETH) | 1;
        let start = rng.random_range(0..step);
        (start, step, (len - start).div_ceil(step))
    });
    [(0, 1, END)].into_iter().chain(combs).chain([(len - END, 1, END)]).collect()
}

/// Samples on the device, through strided views: reading a whole result back would take longer than timing it.
async fn sample(result: &Tensor) -> crate::Result<Sample> {
    let (dtype, shape, len) = (result.dtype(), result.shape().to_vec(), result.len());
    if len <= SMALL {
        let array = download(result).await?;
        return Ok(Sample { dtype, shape, elements: (0..len).map(|i| (i, array.bits(i))).collect() });
    }

    let row_major = Layout::contiguous(&shape).strides;
    let index = |position: usize| -> usize {
        let axes = shape.iter().zip(result.strides()).zip(&row_major);
        axes.map(|((extent, &stride), weight)| position / stride.max(1) % extent * weight).sum()
    };
    let mut elements = Vec::new();
    for (start, step, taken) in runs(len) {
        let run = download(&crate::contiguous(&result.view([taken], [step], result.offset() + start)?)?).await?;
        elements.extend((0..taken).map(|i| (index(start + i * step), run.bits(i))));
    }
    Ok(Sample { dtype, shape, elements })
}

fn agree(op: &Op, operands: &[View], name: &str, got: &Sample, (k, result): (usize, &Expected<'_>)) -> Result<()> {
    form(name, (got.dtype, &got.shape), (result.dtype, &result.shape))?;
    // The reference works a scan out by whole rows, and a scatter by its updates, and keeps those.
    let keeps = matches!(op, Op::Scan(_) | Op::Scatter(_) | Op::ScatterElements(_));
    let affordable = if keeps { usize::MAX } else { (BUDGET / terms(op, operands, result)).max(1) };
    let step = (got.elements.len() / affordable) | 1;
    let mut chosen: Vec<(usize, u64)> = got.elements.iter().step_by(step).chain(got.elements.last()).copied().collect();
    chosen.dedup();
    chosen.into_par_iter().try_for_each(|(i, got)| {
        let want = result.bits(i);
        ensure!(passes(op, operands, (k, result), i, [got, want]), mismatch(name, result.dtype, i, got, want));
        Ok(())
    })
}

/// Checks in linear time that each row of the results starts the stable sort of that row of `x`.
///
/// Strictly rising (key, index) pairs are in order, stable and distinct. They are the first ones if no others precede
/// the last of them.
fn sorted(x: &View<'_>, options: Sort, values: &Array, indices: &Array) -> Result<()> {
    let axis = resolve(options.axis, x.shape().len());
    let (len, kept, after) = (x.shape()[axis], values.shape[axis], count(&x.shape()[axis + 1..]));
    let place = |bits: u64| place_of(bits, values.dtype, options);
    let entry = |i: usize| (place(values.bits(i)), indices.bits(i) as usize);

    (0..values.len()).into_par_iter().try_for_each(|i| {
        let key = |index: usize| x.bits((i / (kept * after) * len + index) * after + i % after);
        let (column, here) = (i / after % kept, entry(i));
        ensure!(here.1 < len && key(here.1) == values.bits(i), "`values`[{i}] is not the key at `indices`[{i}]");
        ensure!(column == 0 || entry(i - after) < here, "`values`[{i}] is out of order, or the sort is not stable");
        if column + 1 == kept && kept < len {
            let ahead = (0..len).into_par_iter().filter(|&index| (place(key(index)), index) <= here).count();
            ensure!(ahead == kept, "`values`[{i}] is key number {ahead} of its row, but must be number {kept}");
        }
        Ok(())
    })
}

/// Fails unless a result has the right type and shape.
pub fn form(name: &str, got: (DType, &[usize]), want: (DType, &[usize])) -> Result<()> {
    ensure!(got == want, "`{name}` is {} {:?}, but must be {} {:?}", got.0, got.1, want.0, want.1);
    Ok(())
}

/// Describes a wrong element.
pub fn mismatch(name: &str, dtype: DType, index: usize, got: u64, want: u64) -> String {
    let show = |bits: u64| match decode(dtype, bits) {
        Scalar::Int(value) => format!("{value} ({bits:#x})"),
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?} ({bits:#x})"),
        Scalar::Float(value) => format!("{:?} ({bits:#x})", value as f32),
    };
    format!("`{name}`[{index}] is {}, but must be {}", show(got), show(want))
}
