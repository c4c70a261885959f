//! Sorting, top-k and `sort_indices`.

use cubeops::reference::{self, Array, encode};
use cubeops::{Algorithm, DType, Scalar, Sort, SortIndices, TopK};
use rstest::rstest;
use strum::VariantArray;

use crate::harness::{Mirror, Op, Placement, Profile, Trial, Values, assert_refused, blank, sweep};

/// One length for each way to sort: in a plane, in a cube, and across cubes.
const LENGTHS: [usize; 3] = [13, 700, 9001];

#[derive(Clone, Copy, Debug)]
enum Keys {
    Random,
    Sorted,
    Reversed,
    Constant,
    FewValued,
    /// NaNs of both signs, both zeros, subnormals, and the extremes that a kernel might pad with.
    Edges,
}

impl Keys {
    const ALL: [Self; 6] = [Self::Random, Self::Sorted, Self::Reversed, Self::Constant, Self::FewValued, Self::Edges];

    fn array(self, t: &mut Trial, dtype: DType, shape: &[usize]) -> Array {
        let random = t.array(dtype, shape, Values::Bits);
        let sorted = |options| reference::sort(random.view(), options).0.to_array();
        match self {
            Self::Random => random,
            Self::Sorted => sorted(Sort::ascending()),
            Self::Reversed => sorted(Sort::descending()),
            Self::Constant => Array::from_bits(dtype, shape, |_| random.bits(0)),
            Self::FewValued => Array::from_bits(dtype, shape, |i| random.bits(t.within(0..=i.min(3)))),
            Self::Edges => t.array(dtype, shape, Values::Edges),
        }
    }

    fn dense(self, t: &mut Trial, dtype: DType, shape: &[usize]) -> Mirror {
        let keys = self.array(t, dtype, shape);
        t.place(&keys, Placement::Dense)
    }
}

/// Keys of any kind, in any view.
fn any_keys(t: &mut Trial, dtype: DType, shape: &[usize]) -> Mirror {
    if t.one_in(3) {
        return t.input(dtype, shape, Values::Edges);
    }
    let (keys, placement) = (t.pick(&Keys::ALL).array(t, dtype, shape), t.placement());
    t.place(&keys, placement)
}

fn any_sort(t: &mut Trial) -> Sort {
    Sort { descending: t.one_in(2), algorithm: t.pick(Algorithm::VARIANTS), ..Sort::default() }
}

/// A shape with one axis of about one of `LENGTHS`, and that axis.
fn any_rows(t: &mut Trial) -> (Vec<usize>, usize) {
    let longest = t.pick(&LENGTHS);
    let len = t.within(longest / 2..=longest);
    let mut shape = t.shape(0..=3, 30_000 / len);
    let axis = t.within(0..=shape.len());
    shape.insert(axis, len);
    (shape, axis)
}

#[rstest]
fn lengths_around_powers_of_two(
    #[values(Algorithm::Auto, Algorithm::Bitonic, Algorithm::Radix)] algorithm: Algorithm,
    #[values(Profile::Planes, Profile::NoPlanes)] profile: Profile,
) {
    let lengths = (0..=16).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]).chain([3000, 70_001]);
    sweep((algorithm, profile), lengths, |t, len: usize| {
        t.set_profile(profile);
        let rows = t.within(1..=(5000 / len.max(1)).clamp(2, 70));
        let keys = t.pick(&Keys::ALL).dense(t, DType::F32, &[rows, len]);
        let outputs = [DType::F32, DType::U32].map(|dtype| t.output(dtype, &[rows, len], Placement::Dense));
        let options = Sort { descending: t.one_in(2), algorithm, ..Sort::default() };
        t.check_into(&Op::Sort(options), &[keys], &outputs);
    });
}

/// A GPU's blocks of 20 or 24 records, and of 10 or 12 for wide keys.
#[rstest]
#[case(DType::F32, Profile::Unrolled)]
#[case(DType::F32, Profile::Roomy)]
#[case(DType::I64, Profile::Unrolled)]
fn lengths_between_powers_of_two(#[case] dtype: DType, #[case] profile: Profile) {
    sweep(("between", dtype, profile), [5, 33, 90, 290, 700, 1200, 2600], |t, len: usize| {
        t.set_profile(profile);
        let keys = Keys::Edges.dense(t, dtype, &[3000 / len, len]);
        let options = Sort { descending: t.one_in(2), ..Sort::default() };
        t.check_allocating(&Op::Sort(options), &[keys]);
    });
}

/// The keys past a power of two are sorted apart and merged in. Only a GPU's shared memory holds the longest row.
#[rstest]
fn lengths_just_past_a_power_of_two(#[values(Profile::Serial, Profile::Unrolled, Profile::Roomy)] profile: Profile) {
    let rows = [(129, DType::F32), (272, DType::I32), (515, DType::U8), (1152, DType::F32), (17_000, DType::F32)];
    sweep(("tails", profile), rows, |t, (len, dtype)| {
        t.set_profile(profile);
        let (shape, options) = ([2 + 2000 / len, len], Sort { descending: t.one_in(2), ..Sort::default() });
        for keys in Keys::ALL {
            let keys = keys.dense(t, dtype, &shape);
            t.check_placed(&Op::Sort(options), &[keys], Placement::Dense);
        }
        let operands = [any_keys(t, dtype, &shape), t.input(DType::I64, &shape, Values::Bits)];
        t.check(&Op::SortPairs(options), &operands);
    });
}

/// These tails have tails of their own. The second is longer than `k`.
#[test]
fn tails_of_tails() {
    sweep("nested tails", [(2179, DType::U32), (4640, DType::U16)], |t, (len, dtype)| {
        t.set_profile(Profile::Serial);
        let keys = [Keys::Random.dense(t, dtype, &[9, len])];
        t.check_placed(&Op::Sort(Sort { bits: Some([3, 9]), ..Sort::ascending() }), &keys, Placement::Dense);
        t.check_placed(&Op::Sort(Sort::descending()), &keys, Placement::Dense);
        let options = TopK { algorithm: Algorithm::Bitonic, ..TopK::largest(len / 9) };
        t.check_placed(&Op::TopK(options), &keys, Placement::Dense);
    });
}

/// Floats that differ only in their last bits: in ties of every length, among keys that have none.
#[rstest]
fn nearly_equal_floats(#[values(Profile::Native, Profile::Roomy)] profile: Profile) {
    sweep(("close", profile), [65, 256, 300, 540, 1100, 2048], |t, len: usize| {
        t.set_profile(profile);
        for tie in [1, 2, 5, 9, 10, 16, 17, 18, 33, 34, 60] {
            let others = t.array(DType::F32, &[3, len], Values::Ordinary);
            let places: Vec<_> = (0..3).flat_map(|_| t.permutation(len)).collect();
            // Either the tie's keys are in any order, or just one of them is less than those before it.
            let (centre, scattered) = (t.pick(&[0, 0x3f00_0000, 0xc200_0000, 0x7f00_0000]), t.one_in(2));
            let keys = Array::from_bits(DType::F32, &[3, len], |i| match places[i] {
                place if place >= tie => others.bits(i),
                _ if scattered => centre + t.within(0..=9) as u64,
                place => centre + u64::from(place > 0),
            });
            let keys = [t.place(&keys, Placement::Dense)];
            let options = Sort { descending: t.one_in(2), ..Sort::default() };
            t.check_placed(&Op::Sort(options), &keys, Placement::Dense);
            for k in [len / 2 + 1, len / 2 - 16, len / 3] {
                t.check_placed(&Op::TopK(TopK::smallest(k)), &keys, Placement::Dense);
            }
        }
    });
}

#[rstest]
fn every_kind_of_keys(#[values(Algorithm::Bitonic, Algorithm::Radix)] algorithm: Algorithm) {
    sweep(("kinds", algorithm), Profile::ALL, |t, profile| {
        t.set_profile(profile);
        for (kind, len) in Keys::ALL.into_iter().flat_map(|kind| LENGTHS.map(|len| (kind, len))) {
            let keys = kind.dense(t, DType::F32, &[2, len]);
            let options = Sort { descending: t.one_in(2), algorithm, ..Sort::default() };
            t.check_allocating(&Op::Sort(options), &[keys]);
        }
    });
}

/// A GPU's tiles, whose tags lie beside the keys or follow them. Top-k keeps only a part of each.
#[rstest]
fn large_radix_tiles(#[values(Profile::Unrolled, Profile::Roomy)] profile: Profile) {
    sweep(("radix tiles", profile), [(DType::I64, 7001), (DType::U32, 20_001)], |t, (dtype, len)| {
        t.set_profile(profile);
        for keys in Keys::ALL {
            let keys = keys.dense(t, dtype, &[2, len]);
            let options = TopK { algorithm: Algorithm::Radix, ..TopK::largest(len - 100) };
            t.check_placed(&Op::TopK(options), &[keys], Placement::Dense);
        }
    });
}

#[rstest]
fn every_key_type(#[values(Algorithm::Bitonic, Algorithm::Radix)] algorithm: Algorithm) {
    sweep(("types", algorithm), DType::ALL, |t, dtype| {
        let len = t.pick(&LENGTHS);
        for (kind, descending) in [(Keys::Edges, false), (Keys::Edges, true), (Keys::Random, false)] {
            let keys = kind.dense(t, dtype, &[3, len]);
            t.check_allocating(&Op::Sort(Sort { descending, algorithm, ..Sort::default() }), &[keys]);
        }
    });
}

#[test]
fn any_axis_view_and_result() {
    sweep("sort views", [Op::Sort, Op::SortValues, Op::Argsort].repeat(8), |t, op| {
        let (dtype, (shape, axis)) = (t.pick(&DType::ALL), any_rows(t));
        let (keys, options) = (any_keys(t, dtype, &shape), any_sort(t).axis(t.spell(axis, shape.len())));
        t.check(&op(options), &[keys]);
    });
}

#[test]
fn every_payload_type() {
    sweep("payloads", DType::ALL, |t, payload| {
        let (dtype, (shape, axis)) = (t.pick(&DType::ALL), any_rows(t));
        let operands = [any_keys(t, dtype, &shape), t.input(payload, &shape, Values::Bits)];
        let options = any_sort(t).axis(axis as isize);
        t.check(&Op::SortPairs(options), &operands);
    });
}

/// Those that a cube holds several of are sorted where they lie.
#[rstest]
fn short_columns(#[values(Profile::Serial, Profile::Unrolled, Profile::Roomy)] profile: Profile) {
    sweep(("short columns", profile), [2, 3, 10, 16, 33, 90, 256, 300, 1024], |t, len: usize| {
        t.set_profile(profile);
        let (dtype, columns) =
            (t.pick(&[DType::F32, DType::F32, DType::I32, DType::F16]), t.within(4..=40) * (1 + 100 / len));
        let options = Sort { descending: t.one_in(2), ..Sort::ascending().axis(1) };
        for keys in [Keys::Random, Keys::Edges] {
            let keys = keys.dense(t, dtype, &[2, len, columns]);
            t.check_placed(&Op::Sort(options), &[keys], Placement::Dense);
        }
    });
}

#[test]
fn long_columns() {
    sweep("columns", [(DType::F32, 15), (DType::U8, 16), (DType::I64, 7)], |t, (dtype, columns)| {
        let operands = [dtype, DType::F16].map(|dtype| Keys::Random.dense(t, dtype, &[5001, columns]));
        let options = any_sort(t).axis(0);
        t.check(&Op::SortPairs(options), &operands);
        t.check_allocating(&Op::TopK(TopK { axis: 0, ..TopK::largest(9) }), &operands[..1]);
    });
}

/// These keep no codes between launches. Keys that differ outside `bits` show that ties keep their order.
#[test]
fn long_bitonic_values_of_bytes() {
    sweep("byte values", [(DType::I8, None), (DType::U8, Some([2, 5]))], |t, (dtype, bits)| {
        let options = Sort { bits, algorithm: Algorithm::Bitonic, ..any_sort(t) };
        let (op, keys) = (Op::Sort(options), [any_keys(t, dtype, &[2, 20_001])]);
        let outputs = t.outputs(&op, &keys, Placement::Dense);
        cubeops::sort_into(&keys[0].tensor, options, Some(&outputs[0].tensor), None).unwrap();
        cubeops::sort_into(&keys[0].tensor, options, None, Some(&outputs[1].tensor)).unwrap();
        t.compare(&op, &keys, &outputs);
    });
}

#[test]
fn a_range_of_bits() {
    sweep("bits", [DType::U8, DType::U16, DType::U32, DType::U64].repeat(2), |t, dtype| {
        let (width, len, sort) = (8 * dtype.size(), t.pick(&LENGTHS[1..]), any_sort(t));
        let operands = [dtype, DType::U32].map(|dtype| Keys::Random.dense(t, dtype, &[len]));
        let low = t.within(0..=width - 1);
        for [low, high] in [[0, width], [0, 1], [width - 1, width], [low, t.within(low + 1..=width)]] {
            t.check_allocating(&Op::SortPairs(Sort { bits: Some([low as u32, high as u32]), ..sort }), &operands);
        }
    });
}

#[rstest]
fn top_k_at_many_k(#[values(40, 1000, 33_000)] len: usize) {
    sweep(("top_k", len), Profile::PLANES, |t, profile| {
        t.set_profile(profile);
        for k in [0, 1, 2, 7, 32, 33, 50, 256, 257, 1025, 5000, len - 1, len].into_iter().filter(|&k| k <= len) {
            let keys = t.pick(&Keys::ALL).dense(t, DType::F32, &[3, len]);
            let options = TopK { largest: t.one_in(2), ..TopK::largest(k) };
            t.check_allocating(&Op::TopK(options), &[keys]);
        }
    });
}

/// Winners may all come from one part of a row, and may have the very code that a kernel pads with.
#[rstest]
fn top_k_of_short_rows(#[values(Profile::Native, Profile::Roomy)] profile: Profile) {
    sweep(("short top_k", profile), [(9, 8), (64, 4), (150, 32), (256, 8), (513, 3), (1024, 32)], |t, (len, k)| {
        t.set_profile(profile);
        let shape = [9000 / len, len];
        let least = Array::from_bits(DType::U32, &shape, |_| u64::from(t.one_in(100)));
        for keys in Keys::ALL.map(|keys| keys.array(t, DType::U32, &shape)).into_iter().chain([least]) {
            let keys = t.place(&keys, Placement::Dense);
            t.check_placed(&Op::TopK(TopK::largest(k)), &[keys], Placement::Dense);
        }
    });
}

/// The least keys fill whole heats, which makes a shortlist as long as it can be.
#[test]
fn top_k_with_the_longest_shortlist() {
    sweep("shortlist", [(64, 8, 16), (256, 8, 16), (1024, 32, 64)], |t, (len, k, heats)| {
        t.set_profile(Profile::Minimum);
        let heat = |column| (column % heats) ^ (column / heats % heats);
        let keys = Array::from_bits(DType::U32, &[19, len], |i| (heat(i % len) * 100 + t.within(0..=99)) as u64);
        let keys = t.place(&keys, Placement::Dense);
        t.check_placed(&Op::TopK(TopK::smallest(k)), &[keys], Placement::Dense);
    });
}

/// Selection by groups, by one cube and by several, with the cut falling inside every kind of tie.
#[rstest]
fn top_k_of_long_rows(
    #[values(Profile::Serial, Profile::Parallel, Profile::Unrolled, Profile::Minimum)] profile: Profile,
) {
    sweep(("long top_k", profile), [(1025, 512), (2049, 1), (16_385, 2048), (70_001, 300)], |t, (len, k)| {
        t.set_profile(profile);
        let dtype = t.pick(&[DType::F32, DType::I32, DType::F16, DType::U8, DType::Bool]);
        for keys in Keys::ALL {
            let keys = keys.dense(t, dtype, &[2, len]);
            let options = TopK { largest: t.one_in(2), ..TopK::largest(k) };
            t.check_placed(&Op::TopK(options), &[keys], Placement::Dense);
        }
    });
}

#[test]
fn top_k_of_masked_logits() {
    sweep("masked", [DType::F32, DType::F16, DType::BF16], |t, dtype| {
        // Rows with no logit, fewer than k, and more.
        let (len, kept) = (50_257, [0, 20, 300]);
        let logits = Array::from_bits(dtype, &[kept.len(), len], |i| {
            let live = t.within(1..=len) <= kept[i / len];
            encode(dtype, if live { t.uniform(-9.0..=9.0) } else { f64::NEG_INFINITY }.into())
        });
        let logits = [t.place(&logits, Placement::Dense)];
        t.check_allocating(&Op::TopK(TopK::largest(50)), &logits);
        t.check_allocating(&Op::TopK(TopK::smallest(50)), &logits);
    });
}

#[test]
fn top_k_of_any_type_axis_and_view() {
    sweep("top_k views", DType::ALL, |t, dtype| {
        let (shape, axis) = any_rows(t);
        let most = t.pick(&[5, 100, usize::MAX]).min(shape[axis]);
        let (k, axis) = (t.within(1..=most), t.spell(axis, shape.len()));
        let options = TopK { k, axis, largest: t.one_in(2), algorithm: t.pick(Algorithm::VARIANTS) };
        let keys = any_keys(t, dtype, &shape);
        t.check(&Op::TopK(options), &[keys]);
    });
}

#[test]
fn top_k_gives_either_result_alone() {
    sweep("top_k alone", [700, 9001], |t, len| {
        let (keys, options) = ([Keys::Random.dense(t, DType::I32, &[2, len])], TopK::largest(9));
        let outputs = t.outputs(&Op::TopK(options), &keys, Placement::Dense);
        cubeops::top_k_into(&keys[0].tensor, options, Some(&outputs[0].tensor), None).unwrap();
        cubeops::top_k_into(&keys[0].tensor, options, None, Some(&outputs[1].tensor)).unwrap();
        t.compare(&Op::TopK(options), &keys, &outputs);
    });
}

/// Positions in `keys` keys with gaps and repeats, a few of them past the end.
fn any_indices(t: &mut Trial, len: usize, keys: usize) -> Mirror {
    let indices = Array::from_bits(DType::U32, &[len], |_| {
        if t.one_in(20) { t.pick(&[keys as u64, 1 << 31, u32::MAX.into()]) } else { t.within(0..=keys) as u64 }
    });
    t.place(&indices, Placement::Dense)
}

#[rstest]
fn sort_indices_with_a_count(
    #[values(Algorithm::Auto, Algorithm::Bitonic, Algorithm::Radix)] algorithm: Algorithm,
    #[values(DType::F32, DType::U32)] dtype: DType,
) {
    sweep(("counts", algorithm, dtype), [512, 20_000], |t, len| {
        for count in [0, 1, 2, 255, len / 2 + 1, len - 1, len, len + 1, u32::MAX as usize] {
            let options = SortIndices { count_at: t.within(0..=2), descending: t.one_in(2), algorithm };
            let counts = |i| Scalar::Int(if i == options.count_at { count as i128 } else { 3 });
            let counter = t.place(&Array::from_fn(DType::U32, &[3], counts), Placement::Offset);
            let keys = t.pick(&[Keys::Random, Keys::Edges]).dense(t, dtype, &[len + 77]);
            let operands = [keys, any_indices(t, len, len + 77), counter];
            t.check_placed(&Op::SortIndices(options), &operands, Placement::Dense);
        }
    });
}

#[test]
fn sort_indices_of_any_type_and_view() {
    sweep("whole lists", DType::ALL, |t, dtype| {
        let (len, keys) = (t.pick(&LENGTHS), t.pick(&[0, 5, 3000, 3000, 3000]));
        let operands = [t.input(dtype, &[keys], Values::Edges), any_indices(t, len, keys)];
        let (options, placement) = (any_sort(t), t.placement());
        let options = SortIndices { count_at: 0, descending: options.descending, algorithm: options.algorithm };
        t.check_placed(&Op::SortIndices(options), &operands, placement);
    });
}

#[test]
fn sort_indices_that_are_their_own_keys() {
    sweep("own keys", LENGTHS, |t, len| {
        let list = any_indices(t, len, len).tensor;
        let keys = list.to_vec::<u32>().unwrap();
        let mut expected = keys.clone();
        expected.sort_by_key(|&index| keys.get(index as usize).map_or(u64::MAX, |&key| key.into()));
        cubeops::sort_indices(&list, &list, None, SortIndices::default()).unwrap();
        assert_eq!(list.to_vec::<u32>().unwrap(), expected);
    });
}

#[test]
fn refusals() {
    let (x, words) = (blank(DType::F32, &[6]), blank(DType::U32, &[6]));
    let ascending = Sort::ascending();
    assert_refused!(cubeops::sort(&x, ascending.axis(1)), Axes);
    assert_refused!(cubeops::sort(&x, ascending.axis(-2)), Axes);
    assert_refused!(blank(DType::U8, &[]).broadcast_to([1 << 32]).and_then(|x| cubeops::sort(&x, ascending)), TooLarge);
    assert_refused!(cubeops::sort_into(&x, ascending, Some(&x), None), Overlap);
    assert_refused!(cubeops::sort_into(&x, ascending, Some(&words), None), TypeMismatch);
    assert_refused!(cubeops::sort_into(&x, ascending, None, Some(&blank(DType::U16, &[6]))), Type);
    assert_refused!(cubeops::sort_into(&blank(DType::U32, &[6]), ascending, Some(&words), Some(&words)), Overlap);
    assert_refused!(cubeops::sort_pairs(&x, &blank(DType::U32, &[5]), ascending), ShapeMismatch);
    assert_refused!(cubeops::sort_pairs(&x, &words, Sort { bits: Some([0, 8]), ..ascending }), Type | Option);
    for bits in [[9, 8], [0, 33]] {
        assert_refused!(cubeops::sort_pairs(&words, &x, Sort { bits: Some(bits), ..ascending }), Option);
    }
    assert_refused!(cubeops::top_k(&x, TopK::largest(7)), Option);
    assert_refused!(cubeops::top_k_into(&x, TopK::largest(2), None, Some(&words)), ShapeMismatch);

    let (counter, options) = (blank(DType::U32, &[2]), SortIndices::default());
    assert_refused!(cubeops::sort_indices(&x, &blank(DType::F32, &[6]), None, options), Type | TypeMismatch);
    assert_refused!(cubeops::sort_indices(&blank(DType::F32, &[2, 3]), &words, None, options), Shape);
    assert_refused!(cubeops::sort_indices(&x, &words, Some(&x), options), Type | TypeMismatch);
    assert_refused!(cubeops::sort_indices(&x, &words, Some(&counter), SortIndices { count_at: 2, ..options }), Option);
}
