//! Scans, gathers, scatters, compaction, searching and counting.

use std::sync::{Arc, OnceLock};

use super::array::{Expected, View, count, ravel, unravel};
use super::binary::apply;
use super::number::{cast, decode, encode, integer, to_f64};
use super::reduce::{Product, total_type};
use super::sort::place_of;
use crate::{BinaryOp, DType, Scalar, Scan, ScanOp, Scatter, ScatterOp, Side, Sort};

/// A shape as three axes: those before one, that one, and those after it.
fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [count(&shape[..axis]), shape[axis], count(&shape[axis + 1..])]
}

/// The position that element `i` of some `indices` names along an axis of `extent`, if any.
fn named(indices: &View, i: usize, extent: usize) -> Option<usize> {
    let index = integer(indices.get(i));
    usize::try_from(if index < 0 { index + extent as i128 } else { index }).ok().filter(|&place| place < extent)
}

/// The row-major index in `whole` of element `i` of a `corner` of it, once that is moved to a `place` along an axis.
fn moved(i: usize, corner: &[usize], whole: &[usize], axis: usize, place: usize) -> usize {
    let mut at = unravel(i, corner.to_vec());
    at[axis] = place;
    ravel(&at[..], whole)
}

/// The result of [`scan`](crate::scan).
pub fn scan(x: View<'_>, options: Scan) -> Expected<'_> {
    let totals = matches!(options.kind, ScanOp::Sum | ScanOp::Prod);
    let dtype = options.dtype.unwrap_or(if totals { total_type(x.dtype()) } else { x.dtype() });
    let shape @ [before, len, after] = around(x.shape(), x.axis(options.axis));
    let rows = vec![OnceLock::<Vec<u64>>::new(); if len == 0 { 0 } else { before * after }];
    Expected::new(dtype, x.shape().to_vec(), move |i| {
        let [outer, column, inner] = unravel(i, shape);
        let oriented = |step: usize| if options.reverse { len - 1 - step } else { step };
        let terms = (0..len).map(|step| cast(dtype, x.get(ravel([outer, oriented(step), inner], shape))));
        let row = rows[outer * after + inner].get_or_init(|| running(options.kind, dtype, terms));
        row[oriented(column) + usize::from(!options.exclusive)]
    })
}

/// The bits of the result over no terms, and then after each.
fn running(kind: ScanOp, dtype: DType, terms: impl Iterator<Item = Scalar>) -> Vec<u64> {
    let (op, start) = match kind {
        ScanOp::Sum => (BinaryOp::Add, 0.0),
        ScanOp::Prod => (BinaryOp::Mul, 1.0),
        ScanOp::Min => (BinaryOp::Min, f64::INFINITY),
        ScanOp::Max => (BinaryOp::Max, f64::NEG_INFINITY),
    };
    let start = cast(dtype, if dtype == DType::Bool { start.max(0.0) } else { start }.into());
    let (mut total, mut lost, mut product) = (start, 0.0, Product::ONE);
    let results = terms.map(|term| {
        let (a, b) = (to_f64(total), to_f64(term));
        total = apply(op, dtype, total, term);
        match kind {
            ScanOp::Prod if dtype.is_float() => {
                product = product.times(b);
                product.value().into()
            }
            // What each rounding loses is kept apart, so that even an `f64` sum is accurate.
            ScanOp::Sum if dtype.is_float() && (a + b).is_finite() => {
                lost += if a.abs() >= b.abs() { (a - (a + b)) + b } else { (b - (a + b)) + a };
                (a + b + lost).into()
            }
            _ => total,
        }
    });
    [start].into_iter().chain(results).map(|value| encode(dtype, value)).collect()
}

/// The bits that an index out of range gives.
fn missing(dtype: DType) -> u64 {
    let value = match dtype {
        _ if dtype.is_float() => f64::NAN,
        _ if dtype.is_signed() => f64::NEG_INFINITY,
        _ => f64::INFINITY,
    };
    encode(dtype, cast(dtype, value.into()))
}

/// The result of [`gather`](crate::gather).
pub fn gather<'a>(x: View<'a>, indices: View<'a>, axis: isize) -> Expected<'a> {
    let axis = x.axis(axis);
    let whole @ [before, extent, after] = around(x.shape(), axis);
    let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
    Expected::new(x.dtype(), shape, move |i| {
        let [outer, j, inner] = unravel(i, [before, count(indices.shape()), after]);
        named(&indices, j, extent).map_or(missing(x.dtype()), |place| x.bits(ravel([outer, place, inner], whole)))
    })
}

/// The result of [`gather_elements`](crate::gather_elements).
pub fn gather_elements<'a>(x: View<'a>, indices: View<'a>, axis: isize) -> Expected<'a> {
    let axis = x.axis(axis);
    Expected::new(x.dtype(), indices.shape().to_vec(), move |i| {
        let picked = |place| x.bits(moved(i, indices.shape(), x.shape(), axis, place));
        named(&indices, i, x.shape()[axis]).map_or(missing(x.dtype()), picked)
    })
}

/// The result of [`scatter`](crate::scatter).
pub fn scatter<'a>(x: View<'a>, indices: View<'a>, updates: View<'a>, options: Scatter) -> Expected<'a> {
    let whole @ [before, extent, after] = around(x.shape(), x.axis(options.axis));
    let len = count(indices.shape());
    let arrivals = Arrivals::new(len, move |j| named(&indices, j, extent));
    Expected::new(x.dtype(), x.shape().to_vec(), move |i| {
        let [outer, place, inner] = unravel(i, whole);
        let own = arrivals.at(place).map(|j| updates.bits(ravel([outer, j, inner], [before, len, after])));
        updated(options.reduce, x.dtype(), x.bits(i), own)
    })
}

/// The result of [`scatter_elements`](crate::scatter_elements).
pub fn scatter_elements<'a>(x: View<'a>, indices: View<'a>, updates: View<'a>, options: Scatter) -> Expected<'a> {
    let (axis, whole) = (x.axis(options.axis), x.shape().to_vec());
    let arrivals = Arrivals::new(count(indices.shape()), move |j| {
        named(&indices, j, whole[axis]).map(|place| moved(j, indices.shape(), &whole, axis, place))
    });
    Expected::new(x.dtype(), x.shape().to_vec(), move |i| {
        updated(options.reduce, x.dtype(), x.bits(i), arrivals.at(i).map(|j| updates.bits(j)))
    })
}

/// Which of some numbered things go to each place. That is worked out when it is first asked for.
struct Arrivals<F> {
    len: usize,
    place: F,
    sorted: OnceLock<Vec<(usize, usize)>>,
}

impl<F: Fn(usize) -> Option<usize>> Arrivals<F> {
    fn new(len: usize, place: F) -> Self {
        Self { len, place, sorted: OnceLock::new() }
    }

    /// In their order.
    fn at(&self, place: usize) -> impl Iterator<Item = usize> {
        let sorted = self.sorted.get_or_init(|| {
            let mut pairs = Vec::from_iter((0..self.len).filter_map(|j| Some(((self.place)(j)?, j))));
            pairs.sort_unstable();
            pairs
        });
        let first = sorted.partition_point(|pair| pair.0 < place);
        sorted[first..].iter().take_while(move |pair| pair.0 == place).map(|pair| pair.1)
    }
}

/// The bits of an element after some updates.
fn updated(op: ScatterOp, dtype: DType, own: u64, updates: impl Iterator<Item = u64>) -> u64 {
    let mut updates = updates.peekable();
    let kind = match op {
        ScatterOp::Add if updates.peek().is_some() => ScanOp::Sum,
        ScatterOp::Min if updates.peek().is_some() => ScanOp::Min,
        ScatterOp::Max if updates.peek().is_some() => ScanOp::Max,
        _ => return updates.last().unwrap_or(own),
    };
    let terms = [own].into_iter().chain(updates).map(|bits| decode(dtype, bits));
    running(kind, dtype, terms).pop().expect("there is a result over no terms")
}

/// The row-major positions of the elements that are not zero, on demand, and their count.
fn kept<'a>(mask: View<'a>) -> (impl Fn(usize) -> Option<usize> + Send + Sync + 'a, Expected<'a>) {
    let found = Arc::new((mask, OnceLock::new()));
    fn all<'f>((mask, positions): &'f (View, OnceLock<Vec<usize>>)) -> &'f [usize] {
        positions.get_or_init(|| (0..count(mask.shape())).filter(|&i| to_f64(mask.get(i)) != 0.0).collect())
    }
    let counted = Arc::clone(&found);
    (move |i| all(&found).get(i).copied(), Expected::new(DType::U32, vec![1], move |_| all(&counted).len() as u64))
}

/// The rows and the count of [`compress`](crate::compress).
pub fn compress<'a>(x: View<'a>, mask: View<'a>) -> (Expected<'a>, Expected<'a>) {
    let ((row, total), len) = (kept(mask), count(&x.shape()[1..]));
    (
        Expected::new(x.dtype(), x.shape().to_vec(), move |i| {
            row(i / len).map_or(0, |row| x.bits(row * len + i % len))
        }),
        total,
    )
}

/// The `u32` indices and the count of [`nonzero`](crate::nonzero).
pub fn nonzero(x: View<'_>) -> (Expected<'_>, Expected<'_>) {
    let (len, (position, total)) = (count(x.shape()), kept(x));
    (Expected::new(DType::U32, vec![len], move |i| position(i).unwrap_or(0) as u64), total)
}

/// The `u32` result of [`search_sorted`](crate::search_sorted), for a list that is sorted.
pub fn search_sorted<'a>(sorted: View<'a>, values: View<'a>, side: Side) -> Expected<'a> {
    let (dtype, places) = (sorted.dtype(), OnceLock::new());
    let place = move |bits| place_of(bits, dtype, Sort::ascending());
    Expected::new(DType::U32, values.shape().to_vec(), move |i| {
        let keys = places.get_or_init(|| Vec::from_iter((0..count(sorted.shape())).map(|j| place(sorted.bits(j)))));
        let value = place(values.bits(i));
        keys.partition_point(|&key| key < value || (side == Side::Right && key == value)) as u64
    })
}

/// The result of [`bincount`](crate::bincount).
pub fn bincount(x: View<'_>, bins: usize) -> Expected<'_> {
    let arrivals = Arrivals::new(count(x.shape()), move |i| integer(x.get(i)).try_into().ok());
    Expected::new(DType::U32, vec![bins], move |bin| arrivals.at(bin).count() as u64)
}
