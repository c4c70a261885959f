//! Reductions, and the dense layer.

use core::ops::Range;

use super::array::{Expected, View, count, ravel, resolve, unravel};
use super::binary::{apply, finish, holds};
use super::number::{cast, encode, to_f64};
use super::{Formula, Term};
use crate::{BinaryOp, Combine, DType, Dense, Pool, Reduce, ReduceOp, Scalar};

/// The result of [`reduce`](crate::reduce). The arg kinds give `u32`.
pub fn reduce<'a>(x: View<'a>, options: &Reduce) -> Expected<'a> {
    let copies = options.axes.is_empty() && options.kind != ReduceOp::Var;
    let result = fold(
        x.dtype(),
        x.shape(),
        {
            let x = x.clone();
            move |i| x.get(i)
        },
        options,
    );
    if copies && result.dtype == x.dtype() { x.into() } else { result }
}

/// As [`reduce`], of an expression over named operands.
pub fn reduce_of<'a>(of: &Formula, operands: Vec<(&str, Expected<'a>)>, options: &Reduce) -> Expected<'a> {
    let term = Term::all(&[of], operands, &[]).remove(0);
    fold(term.dtype, &term.shape.clone(), move |i| term.value(i), options)
}

/// Reduces the values of type `from` that `term` gives for the row-major indices of a shape.
fn fold<'a>(
    from: DType,
    whole: &[usize],
    term: impl Fn(usize) -> Scalar + Send + Sync + 'a,
    options: &Reduce,
) -> Expected<'a> {
    let Reduce { kind, keep_dims, correction, .. } = *options;
    let widens = matches!(kind, ReduceOp::Sum | ReduceOp::Prod);
    let dtype = options.dtype.unwrap_or(if widens { total_type(from) } else { from });
    let reduced: Vec<usize> = options.axes.iter().map(|&axis| resolve(axis, whole.len())).collect();
    let kept: Vec<usize> = (0..whole.len()).filter(|axis| !reduced.contains(axis)).collect();
    let extent = |axis| if kept.contains(&axis) { Some(whole[axis]) } else { keep_dims.then_some(1) };
    let shape = (0..whole.len()).filter_map(extent).collect();

    // With the reduced axes last, each result has one run of `len` elements.
    let len = count(&Vec::from_iter(reduced.iter().map(|&axis| whole[axis])));
    let axes = Vec::from_iter(kept.iter().chain(&reduced).rev().map(|&axis| (whole[axis], count(&whole[axis + 1..]))));
    Expected::new(if kind.is_arg() { DType::U32 } else { dtype }, shape, move |i| {
        let element = |j| {
            let step =
                |(rest, index), &(extent, stride): &(usize, usize)| (rest / extent, index + rest % extent * stride);
            let value = term(axes.iter().fold((i * len + j, 0), step).1);
            // A computed half is rounded only to be compared.
            if dtype == from && !kind.is_arg() { value } else { cast(dtype, value) }
        };
        let value = match kind {
            ReduceOp::Sum => tree(BinaryOp::Add, dtype, 0..len, &element),
            ReduceOp::Mean => mean(dtype, len, &element),
            ReduceOp::Prod if dtype.is_float() => {
                (0..len).map(|j| to_f64(element(j))).fold(Product::ONE, Product::times).value().into()
            }
            ReduceOp::Prod => tree(BinaryOp::Mul, dtype, 0..len, &element),
            ReduceOp::Min => tree(BinaryOp::Min, dtype, 0..len, &element),
            ReduceOp::Max => tree(BinaryOp::Max, dtype, 0..len, &element),
            ReduceOp::Var => {
                let mean = to_f64(mean(dtype, len, &element));
                let squares = tree(BinaryOp::Add, dtype, 0..len, &|j| (to_f64(element(j)) - mean).powi(2).into());
                (to_f64(squares) / len.saturating_sub(correction) as f64).into()
            }
            ReduceOp::LogSumExp if len == 0 => f64::NEG_INFINITY.into(),
            ReduceOp::LogSumExp => {
                let top = to_f64(tree(BinaryOp::Max, dtype, 0..len, &element));
                let sum = tree(BinaryOp::Add, dtype, 0..len, &|j| libm::exp(to_f64(element(j)) - top).into());
                if top.is_finite() { top + libm::log(to_f64(sum)) } else { top }.into()
            }
            ReduceOp::ArgMin => return first_winner(BinaryOp::Less, len, element),
            ReduceOp::ArgMax => return first_winner(BinaryOp::Greater, len, element),
        };
        encode(dtype, value)
    })
}

/// The result of [`dense`](crate::dense).
pub fn dense<'a>(x: View<'a>, weights: View<'a>, bias: Option<View<'a>>, options: Dense) -> Expected<'a> {
    let (&[batch, inputs, channels], &[.., outputs, _, _]) = (x.shape(), weights.shape()) else {
        panic!("{x:?} and {weights:?} are not a layer's operands")
    };
    let (dtype, shape, population) =
        (total_type(x.dtype()), [batch, outputs, channels], [batch, outputs, inputs, channels]);
    let weights = weights.broadcast(&population);
    let combine = match options.combine {
        Combine::Add => BinaryOp::Add,
        Combine::Mul => BinaryOp::Mul,
    };
    Expected::new(dtype, shape.to_vec(), move |i| {
        let [b, m, l] = unravel(i, shape);
        let term = |n| {
            let input = x.get(ravel([b, n, l], [batch, inputs, channels]));
            apply(combine, dtype, input, weights.get(ravel([b, m, n, l], population)))
        };
        let pooled = match options.reduce {
            Pool::Sum => tree(BinaryOp::Add, dtype, 0..inputs, &term),
            Pool::Mean => mean(dtype, inputs, &term),
        };
        let biased =
            bias.as_ref().map_or(pooled, |bias| apply(BinaryOp::Add, dtype, pooled, bias.get(m * channels + l)));
        finish(dtype, biased, options.activation)
    })
}

/// The type of a sum or a product.
pub(super) fn total_type(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::U8 | DType::U16 => DType::U32,
        DType::I8 | DType::I16 => DType::I32,
        wide => wide,
    }
}

/// A product whose exponent is kept apart until the end.
#[derive(Clone, Copy)]
pub(super) struct Product(f64, i64);

impl Product {
    pub const ONE: Self = Self(1.0, 0);

    pub fn times(self, factor: f64) -> Self {
        let (factor, power) = libm::frexp(factor);
        let (fraction, carry) = libm::frexp(self.0 * factor);
        Self(fraction, self.1 + i64::from(power + carry))
    }

    pub fn value(self) -> f64 {
        libm::ldexp(self.0, self.1.clamp(-5000, 5000) as i32)
    }
}

/// Combines the elements by halves, which keeps even an `f64` sum accurate.
fn tree(op: BinaryOp, dtype: DType, range: Range<usize>, element: &(impl Fn(usize) -> Scalar + Sync)) -> Scalar {
    match range.len() {
        0 => Scalar::Int((op == BinaryOp::Mul).into()),
        1 => element(range.start),
        len => {
            let middle = range.start + len / 2;
            let (left, right) =
                (|| tree(op, dtype, range.start..middle, element), || tree(op, dtype, middle..range.end, element));
            let (left, right) = if len > 1 << 20 { rayon::join(left, right) } else { (left(), right()) };
            apply(op, dtype, left, right)
        }
    }
}

fn mean(dtype: DType, len: usize, element: &(impl Fn(usize) -> Scalar + Sync)) -> Scalar {
    let scaled = |scale: f64| {
        let sum = tree(BinaryOp::Add, dtype, 0..len, &|j| Scalar::Float(to_f64(element(j)) * scale));
        to_f64(sum) / len as f64 / scale
    };
    Some(scaled(1.0)).filter(|mean| mean.is_finite()).unwrap_or_else(|| scaled(0.5f64.powi(64))).into()
}

/// The position of the first NaN, or else of the first element that no other `beats`.
fn first_winner(beats: BinaryOp, len: usize, element: impl Fn(usize) -> Scalar) -> u64 {
    let nan = (0..len).find(|&j| to_f64(element(j)).is_nan());
    let best = || (1..len).fold(0, |best, j| if holds(beats, element(j), element(best)) { j } else { best });
    nan.unwrap_or_else(best) as u64
}
