//! Sorting and selecting.

use std::sync::{Arc, OnceLock};

use super::array::{Expected, View, count, ravel, unravel};
use super::number::{decode, integer};
use crate::{DType, Scalar, Sort, SortInPlace, SortIndices, TopK};

/// The values and `u32` indices of [`sort`](crate::sort).
pub fn sort(x: View<'_>, options: Sort) -> (Expected<'_>, Expected<'_>) {
    let order = Order::new(x.clone(), options, None);
    (order.pick(x), order.indices())
}

/// The values and payload of [`sort_pairs`](crate::sort_pairs).
pub fn sort_pairs<'a>(x: View<'a>, payload: View<'a>, options: Sort) -> (Expected<'a>, Expected<'a>) {
    let order = Order::new(x.clone(), options, None);
    (order.pick(x), order.pick(payload))
}

/// The values and `u32` indices of [`top_k`](crate::top_k).
pub fn top_k(x: View<'_>, options: TopK) -> (Expected<'_>, Expected<'_>) {
    let sort = Sort { axis: options.axis, descending: options.largest, ..Sort::default() };
    let order = Order::new(x.clone(), sort, Some(options.k));
    (order.pick(x), order.indices())
}

/// What [`sort_indices`](crate::sort_indices) leaves in `indices`.
pub fn sort_indices<'a>(
    keys: View<'a>,
    indices: View<'a>,
    counter: Option<View<'a>>,
    options: SortIndices,
) -> Expected<'a> {
    let (shape, entries) = (indices.shape().to_vec(), indices.clone());
    let source = in_place(count(&shape), counter, options, move |entry| match entries.bits(entry) as usize {
        index if index < count(keys.shape()) => place_of(keys.bits(index), keys.dtype(), order_of(options)).into(),
        _ => 1 << 64,
    });
    Expected::new(indices.dtype(), shape, move |i| indices.bits(source(i)))
}

/// What [`sort_pairs_in_place`](crate::sort_pairs_in_place) leaves in `keys` and in `payload`.
pub fn sort_pairs_in_place<'a>(
    keys: View<'a>,
    payload: View<'a>,
    counter: Option<View<'a>>,
    options: SortInPlace,
) -> (Expected<'a>, Expected<'a>) {
    let compared = keys.clone();
    let place = move |entry| place_of(compared.bits(entry), compared.dtype(), order_of(options)).into();
    let source = Arc::new(in_place(count(keys.shape()), counter, options, place));
    let moved = |x: View<'a>, source: Arc<dyn Fn(usize) -> usize + Send + Sync + 'a>| {
        Expected::new(x.dtype(), x.shape().to_vec(), move |i| x.bits(source(i)))
    };
    (moved(keys, source.clone()), moved(payload, source))
}

fn order_of(options: SortInPlace) -> Sort {
    Sort { descending: options.descending, bits: options.bits, ..Sort::default() }
}

/// Where each entry of a list of `len` comes from, once those that are counted are in the order of `place`.
fn in_place<F: Fn(usize) -> u128>(
    len: usize,
    counter: Option<View>,
    options: SortInPlace,
    place: F,
) -> impl Fn(usize) -> usize + use<F> {
    let live = counter.map_or(len, |counter| integer(counter.get(options.count_at)).clamp(0, len as i128) as usize);
    let order = OnceLock::new();
    move |i| if i < live { order.get_or_init(|| stable_order(live, &place))[i] as usize } else { i }
}

/// The order of each row of keys, found when the row is first asked for.
struct Order<'a> {
    keys: View<'a>,
    options: Sort,
    /// The keys' shape as three axes: those before the sorted one, that one, and those after it.
    input: [usize; 3],
    /// How many elements of each row the result keeps.
    kept: usize,
    shape: Vec<usize>,
    rows: Vec<OnceLock<Box<[u32]>>>,
}

impl<'a> Order<'a> {
    fn new(keys: View<'a>, options: Sort, kept: Option<usize>) -> Arc<Self> {
        let (axis, mut shape) = (keys.axis(options.axis), keys.shape().to_vec());
        let input = [count(&shape[..axis]), shape[axis], count(&shape[axis + 1..])];
        let kept = kept.unwrap_or(shape[axis]);
        shape[axis] = kept;
        let rows = vec![OnceLock::new(); count(&shape) / kept.max(1)];
        Arc::new(Self { keys, options, input, kept, shape, rows })
    }

    /// The coordinates in the input of the result's element `i`.
    fn source(&self, i: usize) -> [usize; 3] {
        let [before, len, after] = self.input;
        let [outer, column, inner] = unravel(i, [before, self.kept, after]);
        let row = self.rows[outer * after + inner].get_or_init(|| {
            let mut order = stable_order(len, |j| {
                place_of(self.keys.bits(ravel([outer, j, inner], self.input)), self.keys.dtype(), self.options).into()
            });
            order.truncate(self.kept);
            order.into()
        });
        [outer, row[column] as usize, inner]
    }

    fn pick(self: &Arc<Self>, x: View<'a>) -> Expected<'a> {
        let order = Arc::clone(self);
        Expected::new(x.dtype(), self.shape.clone(), move |i| x.bits(ravel(order.source(i), order.input)))
    }

    fn indices(self: Arc<Self>) -> Expected<'a> {
        Expected::new(DType::U32, self.shape.clone(), move |i| self.source(i)[1] as u64)
    }
}

/// The [`place`] of a key with these bits.
pub(crate) fn place_of(bits: u64, dtype: DType, options: Sort) -> u64 {
    let part = options.bits.map(|[low, high]| Scalar::Int((i128::from(bits) % (1 << high)) >> low));
    place(part.unwrap_or_else(|| decode(dtype, bits)), dtype, options.descending)
}

/// A number that is smaller for keys that sort earlier, and equal for equal keys.
fn place(key: Scalar, dtype: DType, descending: bool) -> u64 {
    const MIDDLE: u64 = 1 << 63;
    let ascending = match key {
        Scalar::Float(x) if x.is_nan() => u64::MAX,
        Scalar::Float(x) if x < 0.0 => MIDDLE - x.abs().to_bits(),
        Scalar::Float(x) => MIDDLE + x.abs().to_bits(),
        Scalar::Int(x) if dtype.is_signed() => (i128::from(MIDDLE) + x) as u64,
        Scalar::Int(x) => x as u64,
    };
    if descending { u64::MAX - ascending } else { ascending }
}

/// `0..len` in the order of `place`, which is below 2^96. Equal places keep their order.
fn stable_order(len: usize, place: impl Fn(usize) -> u128) -> Vec<u32> {
    let mut tagged: Vec<u128> = (0..len).map(|i| place(i) << 32 | i as u128).collect();
    tagged.sort_unstable();
    tagged.iter().map(|&tagged| tagged as u32).collect()
}
