//! Softmax, the norms, and random numbers.

use std::sync::OnceLock;

use super::array::{Expected, View, count, ravel, resolve, unravel};
use super::binary::finish;
use super::number::{encode, to_f64};
use super::{Formula, Term};
use crate::{DType, Norm, Normalize};

/// The result of [`softmax`](crate::softmax), or of [`log_softmax`](crate::log_softmax).
pub fn softmax(x: View<'_>, axis: isize, log: bool) -> Expected<'_> {
    softmax_of(term(x), axis, log)
}

pub(crate) fn softmax_of(x: Term<'_>, axis: isize, log: bool) -> Expected<'_> {
    let dtype = x.dtype;
    let statistics = |row: &[f64]| {
        let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        [top, sum(row, &|x| libm::exp(x - top))]
    };
    rowwise(x, &[axis], statistics, move |_, x, [top, total]| {
        encode(dtype, if log { x - top - libm::log(total) } else { libm::exp(x - top) / total }.into())
    })
}

/// The result of [`normalize`](crate::normalize).
pub fn normalize<'a>(
    x: View<'a>,
    weight: Option<View<'a>>,
    bias: Option<View<'a>>,
    options: &Normalize,
) -> Expected<'a> {
    normalize_of(term(x), weight, bias, options)
}

pub(crate) fn normalize_of<'a>(
    x: Term<'a>,
    weight: Option<View<'a>>,
    bias: Option<View<'a>>,
    options: &Normalize,
) -> Expected<'a> {
    let (&Normalize { kind, epsilon, activation, .. }, dtype) = (options, x.dtype);
    let [weight, bias] = [weight, bias].map(|parameter| parameter.map(|view| view.broadcast(&x.shape)));
    let statistics = move |row: &[f64]| {
        let mean = if kind == Norm::Layer { sum(row, &|x| x) / row.len() as f64 } else { 0.0 };
        [mean, (sum(row, &|x| (x - mean).powi(2)) / row.len() as f64 + epsilon).sqrt()]
    };
    rowwise(x, &options.axes, statistics, move |i, x, [mean, deviation]| {
        let at = |parameter: &Option<View>, absent: f64| parameter.as_ref().map_or(absent, |view| to_f64(view.get(i)));
        finish(dtype, ((x - mean) / deviation * at(&weight, 1.0) + at(&bias, -0.0)).into(), activation)
    })
}

/// The result of [`random`](crate::random).
pub fn random<'a>(state: View<'a>, shape: &[usize]) -> Expected<'a> {
    let len = count(&shape[state.shape().len() - 1..]);
    Expected::new(DType::F32, shape.to_vec(), move |i| {
        let ([first, second, third, fourth], i) =
            ([0, 1, 2, 3].map(|word| state.bits(i / len * 4 + word) as u32), i % len);
        let block = i as u64 / 4;
        let words = philox([block as u32, (block >> 32) as u32, third, fourth], [first, second]);
        encode(DType::F32, (f64::from(words[i % 4] >> 8) / f64::from(1 << 24)).into())
    })
}

/// Philox4x32-10, of Salmon and others (2011).
fn philox(counter: [u32; 4], key: [u32; 2]) -> [u32; 4] {
    (0..10u32).fold(counter, |[a, b, c, d], round| {
        let key = |which: usize| key[which].wrapping_add(round.wrapping_mul([0x9E37_79B9, 0xBB67_AE85][which]));
        let (left, right) = (u64::from(a) * 0xD251_1F53, u64::from(c) * 0xCD9E_8D57);
        [(right >> 32) as u32 ^ b ^ key(0), right as u32, (left >> 32) as u32 ^ d ^ key(1), left as u32]
    })
}

fn term(x: View<'_>) -> Term<'_> {
    Term::all(&[&Formula::Name("x".into())], vec![("x", x.into())], &[]).remove(0)
}

/// Each element's `result`, from its index, its value and the `statistics` of its row over `axes`.
fn rowwise<'a>(
    x: Term<'a>,
    axes: &[isize],
    statistics: impl Fn(&[f64]) -> [f64; 2] + Send + Sync + 'a,
    result: impl Fn(usize, f64, [f64; 2]) -> u64 + Send + Sync + 'a,
) -> Expected<'a> {
    let (axes, shape) = (Vec::from_iter(axes.iter().map(|&axis| resolve(axis, x.shape.len()))), x.shape.to_vec());
    let extents = Vec::from_iter(axes.iter().map(|&axis| shape[axis]));
    let rows = vec![OnceLock::new(); count(&shape) / count(&extents).max(1)];
    Expected::new(x.dtype, shape.clone(), move |i| {
        let at = unravel(i, shape.clone());
        let element = |j| {
            let mut at = at.clone();
            axes.iter().zip(unravel(j, extents.clone())).for_each(|(&axis, place)| at[axis] = place);
            to_f64(x.value(ravel(&at, &shape)))
        };
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        let row = &rows[kept.fold(0, |row, axis| row * shape[axis] + at[axis])];
        let of_row = row.get_or_init(|| statistics(&Vec::from_iter((0..count(&extents)).map(element))));
        result(i, to_f64(x.value(i)), *of_row)
    })
}

/// Of a row that is not empty, by halves.
fn sum(row: &[f64], term: &impl Fn(f64) -> f64) -> f64 {
    let (left, right) = row.split_at(row.len() / 2);
    if left.is_empty() { term(row[0]) } else { sum(left, term) + sum(right, term) }
}
