//! Checks large results against the reference, at a cost that does not grow with them.

use anyhow::{Result, bail, ensure};
use cubeops::reference::{Array, Expected, Tolerance, View, decode, matches};
use cubeops::{DType, Pool, ReduceOp, Scalar, Sort, Tensor};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::job::{Job, Layout, count, download, resolve};
use crate::op::Op;

/// A result of at most this many elements is read whole.
const SMALL: usize = 1 << 13;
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
    pub fn read(job: &Job, results: &[Tensor]) -> cubeops::Result<Self> {
        let sort = match job.op() {
            Op::Sort(sort) => Some(*sort),
            Op::TopK(top) => Some(Sort { axis: top.axis, descending: top.largest, ..Sort::default() }),
            _ => None,
        };
        Ok(match sort.filter(|sort| extent(job, sort.axis) > LONG_ROW) {
            Some(options) => Self::Sorted { options, values: download(&results[0])?, indices: download(&results[1])? },
            None => Self::Samples(results.iter().map(sample).collect::<cubeops::Result<_>>()?),
        })
    }

    /// Fails on the first thing that is wrong.
    pub fn judge(&self, job: &Job) -> Result<()> {
        let (names, expected) = (job.op().results(), job.expected());
        match self {
            Self::Samples(samples) => {
                names.iter().zip(samples).zip(&expected).try_for_each(|((name, got), want)| agree(job, name, got, want))
            }
            Self::Sorted { options, values, indices } => {
                for ((name, got), want) in names.iter().zip([values, indices]).zip(&expected) {
                    form(name, (got.dtype, &got.shape), (want.dtype, &want.shape))?;
                }
                sorted(&job.view("x"), *options, values, indices)
            }
        }
    }
}

/// Samples on the device, through strided views: reading a whole result back would take longer than timing it.
fn sample(result: &Tensor) -> cubeops::Result<Sample> {
    let (dtype, shape, len) = (result.dtype(), result.shape().to_vec(), result.len());
    if len <= SMALL {
        let array = download(result)?;
        return Ok(Sample { dtype, shape, elements: (0..len).map(|i| (i, array.bits(i))).collect() });
    }

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(len as u64);
    let mut runs = vec![(0, 1, END)];
    for _ in 0..COMBS {
        // An odd step meets every element of a vector.
        let step = rng.random_range(len / TEETH..2 * len / TEETH) | 1;
        let start = rng.random_range(0..step);
        runs.push((start, step, (len - start).div_ceil(step)));
    }
    runs.push((len - END, 1, END));

    let row_major = Layout::row_major(&shape).strides;
    let index = |position: usize| -> usize {
        let axes = shape.iter().zip(result.strides()).zip(&row_major);
        axes.map(|((extent, &stride), weight)| position / stride.max(1) % extent * weight).sum()
    };
    let mut elements = Vec::new();
    for (start, step, taken) in runs {
        let run = download(&cubeops::contiguous(&result.view([taken], [step], result.offset() + start)?)?)?;
        elements.extend((0..taken).map(|i| (index(start + i * step), run.bits(i))));
    }
    Ok(Sample { dtype, shape, elements })
}

fn agree(job: &Job, name: &str, got: &Sample, want: &Expected<'_>) -> Result<()> {
    form(name, (got.dtype, &got.shape), (want.dtype, &want.shape))?;
    let (dtype, tolerance) = (want.dtype, tolerance(job, want));
    // A filtered integer may round either way from near a tie.
    let filtered = is_resize(job.op()) && dtype.is_integer() && dtype.size() <= 2;
    let passes = |got: u64, want: u64| match (decode(dtype, got), decode(dtype, want)) {
        (Scalar::Int(got), Scalar::Int(want)) if filtered => got.abs_diff(want) <= 1,
        _ => matches(dtype, got, want, tolerance),
    };

    let affordable = (BUDGET / terms(job, want)).max(1);
    let step = (got.elements.len() / affordable) | 1;
    let mut chosen: Vec<(usize, u64)> = got.elements.iter().step_by(step).chain(got.elements.last()).copied().collect();
    chosen.dedup();
    chosen.into_par_iter().try_for_each(|(i, got)| {
        let want = want.bits(i);
        if !passes(got, want) {
            bail!(mismatch(name, dtype, i, got, want));
        }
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
    let place = |bits: u64| -> i128 {
        let ascending = match (options.bits, decode(values.dtype, bits)) {
            (Some([low, high]), _) => (i128::from(bits) % (1 << high)) >> low,
            (None, Scalar::Int(key)) => key,
            (None, Scalar::Float(key)) if key.is_nan() => i128::MAX,
            (None, Scalar::Float(key)) if key < 0.0 => -i128::from(key.abs().to_bits()),
            (None, Scalar::Float(key)) => i128::from(key.abs().to_bits()),
        };
        if options.descending { -ascending } else { ascending }
    };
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

/// How far a float result of `job` may lie from the reference, for operands drawn from the standard normal.
pub fn tolerance(job: &Job, result: &Expected<'_>) -> Option<Tolerance> {
    // The error of a stored result and of a sum, and the size of the subnormals that a driver may flush.
    let (stored, summed, flushed) = match result.dtype {
        DType::F16 => (2e-3, 2e-5, 6.2e-5),
        DType::BF16 => (1.6e-2, 2e-5, 0.0),
        DType::F32 => (2e-5, 2e-5, 0.0),
        DType::F64 => (1e-12, 1e-12, 0.0),
        _ => return None,
    };
    // A sum of n such operands is about √n, and errs in proportion even where its terms cancel.
    let spread = (terms(job, result) as f64).sqrt();
    let pooled = |mean: bool| if mean { summed / spread } else { summed * spread };
    let (rtol, atol): (f64, f64) = match job.op() {
        Op::Binary(_) => (f64::max(stored, 5.0 * summed), summed),
        Op::Permute { .. } | Op::Untile4x4(_) if job.is_fused() => (stored, summed),
        Op::Reduce(reduce) => (stored, pooled(reduce.kind == ReduceOp::Mean)),
        Op::Dense(dense) => (stored, pooled(dense.reduce == Pool::Mean) + summed / 10.0),
        Op::InterpolateBackward(_) => (stored, 2.0 * stored * spread),
        op if is_resize(op) => (stored, 2.0 * stored),
        _ => return None,
    };
    Some(Tolerance { rtol, atol: atol + flushed })
}

/// About how many input elements the reference visits for one element of a result.
fn terms(job: &Job, result: &Expected<'_>) -> usize {
    let terms = match job.op() {
        Op::Binary(_) | Op::SortIndices(_) => 1,
        Op::Dense(_) => extent(job, 1),
        _ => count(job.view("x").shape()) / result.len().max(1),
    };
    terms.max(1)
}

fn extent(job: &Job, axis: isize) -> usize {
    let x = job.view("x");
    x.shape().get(resolve(axis, x.shape().len())).copied().unwrap_or(1)
}

fn is_resize(op: &Op) -> bool {
    matches!(op, Op::Upsample(_) | Op::Resize(_) | Op::Interpolate(_))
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
