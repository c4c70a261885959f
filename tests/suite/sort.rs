//! Sorting, top-k and `sort_indices`.

use cubeops::Algorithm::{Auto, Bitonic, Radix};
use cubeops::DType::*;
use cubeops::reference::{self, Array, encode};
use cubeops::testing::op::InPlace;
use cubeops::{Algorithm, DType, Scalar, Sort, SortIndices, TopK};
use rstest::rstest;
use strum::VariantArray;

use crate::harness::Profile::*;
use crate::harness::{
    Mirror, Op, Placement, Profile, Trial, Values, as_each, assert_refused, blank, sweep, sweep_as, thinned,
};

/// One length for each way to sort: in a plane, in a cube, and across cubes.
const LENGTHS: [usize; 3] = [13, 700, 9001];

#[derive(Clone, Copy, Debug, VariantArray)]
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
    let (keys, placement) = (t.pick(Keys::VARIANTS).array(t, dtype, shape), t.placement());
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

fn sort_by(algorithm: Algorithm) -> Op {
    Op::Sort(Sort { algorithm, ..Sort::default() })
}

fn top_k(k: usize, algorithm: Algorithm) -> Op {
    Op::TopK(TopK { algorithm, ..TopK::largest(k) })
}

/// Checks a sort or a top-k of every kind of keys, in a random direction.
fn check_kinds(t: &mut Trial, mut op: Op, dtype: DType, shape: &[usize]) {
    if let Op::Sort(Sort { descending, .. }) | Op::TopK(TopK { largest: descending, .. }) = &mut op {
        *descending = t.one_in(2);
    }
    for kind in Keys::VARIANTS {
        let keys = kind.array(t, dtype, shape);
        let keys = [t.place(&keys, Placement::Dense)];
        let outputs =
            [dtype, U32].map(|dtype| t.output(dtype, &op.reference(&[keys[0].host()])[0].shape, Placement::Dense));
        t.check_into(&op, &keys, &outputs);
    }
}

#[rstest]
#[case::whole(Minimum, sort_by(Bitonic), F16, &[3, 700], "SortPacked Whole")]
#[case::register_staged(Minimum, sort_by(Bitonic), F32, &[3, 700], "SortPacked RegisterStaged")]
#[case::high_digit(Roomy, sort_by(Auto), F32, &[9, 128], "SortPacked HighDigit")]
#[case::remainder(Serial, sort_by(Auto), I32, &[9, 272], "SortPacked Remainders")]
#[case::columns(Serial, Op::Sort(Sort::ascending().axis(0)), F32, &[33, 40], "SortPacked across: true")]
#[case::one_tile(Minimum, sort_by(Auto), I64, &[3, 300], "SortTiles")]
#[case::merges(Minimum, sort_by(Bitonic), F32, &[2, 9001], "MergeAcross")]
#[case::alone(Minimum, sort_by(Radix), U8, &[2, 300], "Downsweep Alone")]
#[case::looks_back(Parallel, sort_by(Radix), U8, &[2, 9001], "Downsweep LookBack")]
#[case::recounts(Minimum, sort_by(Radix), U16, &[2, 9001], "Downsweep Some(())")]
#[case::scanned(Minimum, top_k(9000, Radix), I64, &[2, 9001], "Downsweep Scanned")]
#[case::listed_whole(Minimum, sort_by(Auto), F32, &[3, 300], "SampleSort")]
#[case::shares(Parallel, sort_by(Auto), I32, &[2, 4001], "SampleSort")]
#[case::sampled_threshold(Parallel, top_k(70, Auto), F32, &[2, 4001], "SampleSort")]
#[case::grid_select(Serial, top_k(3000, Auto), F32, &[2, 20_001], "CopyWinners")]
#[case::tournament(Serial, top_k(2, Auto), U32, &[99, 64], "Tournament")]
#[case::threshold(Minimum, top_k(32, Auto), U32, &[9, 1024], "ThresholdSelect")]
#[case::radix_select(Serial, top_k(450, Auto), F32, &[2, 2100], "RadixSelect")]
#[case::groups(Serial, top_k(9, Auto), F32, &[2, 9001], "CopyGroups")]
fn each_kernel(
    #[case] profile: Profile,
    #[case] op: Op,
    #[case] dtype: DType,
    #[case] shape: &[usize],
    #[case] kernel: &str,
) {
    as_each(kernel, &[profile], |t| {
        check_kinds(t, op.clone(), dtype, shape);
        t.expect(kernel);
    });
}

/// A GPU's tiles, of which top-k keeps only a part.
#[rstest]
fn large_radix_tiles(#[values(Unrolled, Roomy)] profile: Profile) {
    sweep_as("radix tiles", &[profile], [(I64, 7001), (U32, 20_001)], |t, (dtype, len)| {
        check_kinds(t, top_k(len - 100, Radix), dtype, &[2, len]);
        // A bounded look-back gives way to a scan if planes are so narrow that its states pass the limit on scratch memory.
        t.expect(if t.capabilities.look_back { "Downsweep LookBack" } else { "Downsweep" });
    });
}

/// Each choice of the bytes in which keys differ. Under Onesweep the passes of the others are skipped.
#[rstest]
fn keys_that_share_digits(#[values(U32, F32, I64)] dtype: DType) {
    as_each(("digits", dtype), &[Roomy, Unrolled], |t| {
        let choices =
            if dtype == I64 { vec![0, 1, 0x80, 0x07, 0x24, 0x9a, 0x1f, 0xfe, 0xff] } else { Vec::from_iter(0..16) };
        for varying in choices {
            let (mask, shared) =
                (u64::from_le_bytes(std::array::from_fn(|byte| 0u8.wrapping_sub(varying >> byte & 1))), t.bits());
            // The last key alone may be the one that differs.
            let (len, rare) = (9001, t.one_in(3));
            let keys =
                Array::from_bits(
                    dtype,
                    &[len],
                    |i| if rare && i + 1 < len { shared } else { shared ^ (t.bits() & mask) },
                );
            t.check_dense(&sort_by(Radix), &[&keys]);
            t.expect("Downsweep skips: true");
            let payload = Array::from_bits(U32, &[len], |i| i as u64);
            let in_place =
                Op::SortPairsInPlace(InPlace(cubeops::SortInPlace { algorithm: Radix, ..Default::default() }));
            let operands = [&keys, &payload].map(|array| t.place(array, Placement::Dense));
            t.check(&in_place, &operands);
        }
    });
}

#[rstest]
fn lengths_around_powers_of_two(#[values(Auto, Bitonic, Radix)] algorithm: Algorithm) {
    let lengths = (0..=16).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]).chain([3000, 70_001]);
    sweep_as(algorithm, Profile::PLANES, thinned(lengths), |t, len: usize| {
        let rows = t.within(1..=(5000 / len.max(1)).clamp(2, 70));
        check_kinds(t, sort_by(algorithm), F32, &[rows, len]);
    });
}

#[rstest]
fn every_profile(#[values(Bitonic, Radix)] algorithm: Algorithm) {
    sweep_as(("kinds", algorithm), Profile::ALL, thinned(LENGTHS), |t, len| {
        check_kinds(t, sort_by(algorithm), F32, &[2, len])
    });
}

/// A GPU's units hold 20 or 24 records, and 10 or 12 of wide keys.
#[test]
fn lengths_between_powers_of_two() {
    let rows = [5, 33, 90, 290, 700, 1200, 2600].into_iter().flat_map(|len| [(len, F32), (len, I64)]);
    sweep_as("between", &[Unrolled, Roomy], thinned(rows), |t, (len, dtype)| {
        check_kinds(t, sort_by(Auto), dtype, &[3000 / len, len])
    });
}

/// Only a GPU's shared memory holds the longest row. Some remainders have their own, and one is longer than `k`.
#[test]
fn lengths_just_past_a_power_of_two() {
    let rows = [(515, U8), (2179, U32), (4640, U16), (1152, F32), (17_000, F32), (129, F32), (272, I32)];
    sweep_as("remainders", &[Serial, Unrolled, Roomy], thinned(rows), |t, (len, dtype)| {
        let shape = [2 + 2000 / len, len];
        check_kinds(t, sort_by(Auto), dtype, &shape);
        if len < 1 << 14 {
            t.expect("SortPacked Remainders");
        }
        check_kinds(t, top_k(len / 9, Bitonic), dtype, &shape);
        let operands = [any_keys(t, dtype, &shape), t.input(I64, &shape, Values::Bits)];
        t.check(&Op::SortPairs(Sort { bits: dtype.is_unsigned().then_some([3, 8]), ..Sort::default() }), &operands);
    });
}

/// Floats that differ only in their last bits: in ties of every length, among keys that have none.
#[rstest]
fn nearly_equal_floats(#[values(Serial, Roomy)] profile: Profile) {
    sweep_as("close", &[profile], thinned([256, 2048, 300, 540, 1100, 65, 1024]), |t, len: usize| {
        for tie in [1, 2, 5, 9, 10, 16, 17, 18, 33, 34, 60] {
            let others = t.array(F32, &[3, len], Values::Ordinary);
            let places: Vec<_> = (0..3).flat_map(|_| t.permutation(len)).collect();
            // Either the tie's keys are in any order, or just one of them is less than those before it.
            let (centre, shuffled) = (t.pick(&[0, 0x3f00_0000, 0xc200_0000, 0x7f00_0000]), t.one_in(2));
            let keys = Array::from_bits(F32, &[3, len], |i| match places[i] {
                place if place >= tie => others.bits(i),
                _ if shuffled => centre + t.within(0..=9) as u64,
                place => centre + u64::from(place > 0),
            });
            let options = Sort { descending: tie % 2 == 0, ..Sort::default() };
            t.check_dense(&Op::Sort(options), &[&keys]);
            t.expect(if len <= 1024 && !t.tuning.short_of_shared { "SortPacked HighDigit" } else { "SortPacked" });
            for k in [len / 2 + 1, len / 2 - 16, len / 3] {
                t.check_dense(&Op::TopK(TopK::smallest(k)), &[&keys]);
            }
        }
    });
}

/// Rows whose keys lie close together, share their low bits or both, beside rows that do not, with and without a remainder.
#[test]
fn floats_that_differ_in_few_bits() {
    sweep_as("few bits", &[Roomy], [256, 200, 1024, 1100], |t, len: usize| {
        for _ in 0..16 {
            let rows = Vec::from_iter((0..9).map(|_| {
                let (high, low) = (t.pick(&[32, 31, 30, 25, 24, 23, 22, 21, 13, 4]), t.pick(&[0, 0, 1, 3, 16]));
                // Anywhere, or across ±2, ±0 or ±infinity.
                let edge = t.pick(&[0, 0x4000_0000, 0x7f80_0000]) * t.pick(&[1, -1]);
                let centre = if t.one_in(3) { t.bits() as i32 } else { edge };
                (i64::from(centre) - (1 << (high - 1)), ((1 << high) - 1) >> low << low)
            }));
            // Counted from zero, with a sign and a magnitude.
            let mut bits = |(least, spread): (i64, u64)| {
                let steps = (least + (t.bits() & spread) as i64) as i32;
                u64::from(steps.unsigned_abs() | (steps as u32 & 1 << 31))
            };
            let keys = Array::from_bits(F32, &[rows.len(), len], |i| bits(rows[i / len]));
            let options = Sort { descending: t.one_in(2), ..Sort::default() };
            t.check_dense(&Op::Sort(options), &[&keys]);
            t.expect("SortPacked HighDigit");
        }
    });
}

/// With a large GPU's plans: lists of each size, shares, parts, and the winners of those.
#[test]
fn a_few_rows_in_one_launch_or_two() {
    let sorts = [1, 63, 1024, 1025, 5000, 14_001].map(|len| (len, len, "SampleSort"));
    let selections = [(12_001, 700, "SampleSort"), (120_001, 65, "SampleSort"), (33_001, 64, "ThresholdSelect")];
    sweep_as("few rows", &[Roomy], [&sorts[..], &selections].concat(), |t, (len, k, kernel)| {
        t.tuning.parallelism = 256;
        let dtype = t.pick(&[F32, F32, I32, F16, U8]);
        check_kinds(t, top_k(k, Auto), dtype, &[2, len]);
        t.expect_only(kernel);
    });
}

/// More winners than a cube holds, from the rows themselves or from their best groups.
#[test]
fn top_k_with_thousands_of_winners() {
    sweep_as("thousands", &[Serial, Minimum], [(17_001, 4000), (150_001, 2100)], |t, (len, k)| {
        t.tuning.parallelism = 8;
        let dtype = t.pick(&[F32, I32, F16, U8]);
        check_kinds(t, top_k(k, Auto), dtype, &[2, len]);
        t.expect("CopyWinners");
    });
}

#[rstest]
fn every_key_type(#[values(Bitonic, Radix)] algorithm: Algorithm) {
    sweep(("types", algorithm), thinned(DType::ALL.repeat(2)), |t, dtype| {
        let len = t.pick(&LENGTHS);
        check_kinds(t, sort_by(algorithm), dtype, &[3, len]);
    });
}

#[test]
fn any_axis_view_and_result() {
    sweep("sort views", thinned([Op::Sort, Op::SortValues, Op::Argsort].repeat(8)), |t, op| {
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
#[test]
fn short_columns() {
    sweep_as(
        "short columns",
        &[Serial, Unrolled, Roomy],
        thinned([2, 3, 10, 16, 33, 90, 256, 300, 1024]),
        |t, len: usize| {
            let (dtype, columns) = (t.pick(&[F32, F32, I32, F16]), t.within(4..=40) * (1 + 100 / len));
            check_kinds(t, Op::Sort(Sort::ascending().axis(1)), dtype, &[2, len, columns]);
        },
    );
}

#[test]
fn long_columns() {
    sweep("columns", [(F32, 15), (U8, 16), (I64, 7)], |t, (dtype, columns)| {
        let operands = [dtype, F16].map(|dtype| Keys::Random.dense(t, dtype, &[5001, columns]));
        let options = any_sort(t).axis(0);
        t.check(&Op::SortPairs(options), &operands);
        t.check_allocating(&Op::TopK(TopK { axis: 0, ..TopK::largest(9) }), &operands[..1]);
    });
}

/// These store no ordered keys between launches. Keys that differ outside `bits` show that ties keep their order.
#[test]
fn long_bitonic_values_of_bytes() {
    sweep("byte values", [(I8, None), (U8, Some([2, 5]))], |t, (dtype, bits)| {
        let (options, keys) = (Sort { bits, algorithm: Bitonic, ..any_sort(t) }, any_keys(t, dtype, &[2, 20_001]));
        t.check(&Op::SortValues(options), &[keys]);
        t.expect("MergeAcross SourceKeys");
    });
}

#[test]
fn a_range_of_bits() {
    sweep("bits", thinned([U8, U16, U32, U64].repeat(2)), |t, dtype| {
        let (width, len, sort) = (8 * dtype.size(), t.pick(&LENGTHS[1..]), any_sort(t));
        let operands = [dtype, U32].map(|dtype| Keys::Random.dense(t, dtype, &[len]));
        let low = t.within(0..=width - 1);
        for [low, high] in [[0, width], [0, 1], [width - 1, width], [low, t.within(low + 1..=width)]] {
            t.check_allocating(&Op::SortPairs(Sort { bits: Some([low as u32, high as u32]), ..sort }), &operands);
        }
    });
}

#[rstest]
fn top_k_at_many_k(#[values(40, 1000, 33_000)] len: usize) {
    let ks = [0, 1, 2, 7, 32, 33, 50, 256, 257, 1025, 5000, len - 1, len].into_iter().filter(|&k| k <= len);
    sweep_as(("top_k", len), Profile::PLANES, thinned(ks.rev()), |t, k| check_kinds(t, top_k(k, Auto), F32, &[3, len]));
}

/// Winners may all come from one part of a row, and may have the very ordered key that a kernel pads with.
#[test]
fn top_k_of_short_rows() {
    let rows = [(9, 8), (64, 4), (150, 32), (256, 8), (513, 3), (1024, 32)];
    sweep_as("short top_k", &[Native, Roomy], rows, |t, (len, k)| {
        check_kinds(t, top_k(k, Auto), U32, &[9000 / len, len]);
        let least = Array::from_bits(U32, &[9000 / len, len], |_| u64::from(t.one_in(100)));
        t.check_dense(&top_k(k, Auto), &[&least]);
    });
}

/// The least keys fill whole groups, which makes the list as long as it can be.
#[test]
fn top_k_with_the_most_candidates() {
    sweep_as("candidates", &[Minimum], [(64, 8, 16), (256, 8, 16), (1024, 32, 64)], |t, (len, k, groups)| {
        let group = |column| (column % groups) ^ (37 * (column / groups) % groups);
        let keys = Array::from_bits(U32, &[19, len], |i| (group(i % len) * 100 + t.within(0..=99)) as u64);
        t.check_dense(&Op::TopK(TopK::smallest(k)), &[&keys]);
        t.expect("ThresholdSelect");
    });
}

/// Selection by groups, by one cube and by several, with the cut falling inside every kind of tie.
#[test]
fn top_k_of_long_rows() {
    let rows = [(1025, 512), (2049, 1), (16_385, 2048), (70_001, 300)];
    sweep_as("long top_k", &[Serial, Parallel, Unrolled, Minimum], rows, |t, (len, k)| {
        let dtype = t.pick(&[F32, I32, F16, U8, Bool]);
        check_kinds(t, top_k(k, Auto), dtype, &[2, len]);
    });
}

#[test]
fn top_k_of_masked_logits() {
    sweep("masked", [F32, F16, BF16], |t, dtype| {
        // Rows with no logit, fewer than k, and more.
        let (len, kept) = (50_257, [0, 20, 300]);
        let logits = Array::from_bits(dtype, &[kept.len(), len], |i| {
            let live = t.within(1..=len) <= kept[i / len];
            encode(dtype, if live { t.uniform(-9.0..=9.0) } else { f64::NEG_INFINITY }.into())
        });
        t.check_dense(&Op::TopK(TopK::largest(50)), &[&logits]);
        t.check_dense(&Op::TopK(TopK::smallest(50)), &[&logits]);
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
        let (keys, options) = ([Keys::Random.dense(t, I32, &[2, len])], TopK::largest(9));
        let outputs = t.outputs(&Op::TopK(options), &keys, Placement::Dense);
        cubeops::top_k_into(&keys[0].tensor, options, Some(&outputs[0].tensor), None).unwrap();
        cubeops::top_k_into(&keys[0].tensor, options, None, Some(&outputs[1].tensor)).unwrap();
        t.compare(&Op::TopK(options), &keys, &outputs);
    });
}

/// Positions in `keys` keys with gaps and repeats, a few of them past the end.
fn any_indices(t: &mut Trial, len: usize, keys: usize) -> Mirror {
    let indices = Array::from_bits(U32, &[len], |_| {
        if t.one_in(20) { t.pick(&[keys as u64, 1 << 31, u32::MAX.into()]) } else { t.within(0..=keys) as u64 }
    });
    t.place(&indices, Placement::Dense)
}

#[rstest]
fn sort_indices_with_a_count(#[values(Auto, Bitonic, Radix)] algorithm: Algorithm, #[values(F32, U32)] dtype: DType) {
    sweep(("counts", algorithm, dtype), [512, 20_000], |t, len| {
        for count in [0, 1, 2, 255, len / 2 + 1, len - 1, len, len + 1, u32::MAX as usize] {
            let options = SortIndices { bits: None, count_at: t.within(0..=2), descending: t.one_in(2), algorithm };
            let counts = |i| Scalar::Int(if i == options.count_at { count as i128 } else { 3 });
            let counter = t.place(&Array::from_fn(U32, &[3], counts), Placement::Offset);
            let keys = t.pick(&[Keys::Random, Keys::Edges]).dense(t, dtype, &[len + 77]);
            let operands = [keys, any_indices(t, len, len + 77), counter];
            t.check_placed(&Op::SortIndices(options), &operands, Placement::Dense);
            t.expect("CopyPairs");
        }
    });
}

#[test]
fn sort_indices_of_any_type_and_view() {
    sweep("whole lists", DType::ALL, |t, dtype| {
        let (len, keys) = (t.pick(&LENGTHS), t.pick(&[0, 5, 3000, 3000, 3000]));
        let operands = [t.input(dtype, &[keys], Values::Edges), any_indices(t, len, keys)];
        let (options, placement) = (any_sort(t), t.placement());
        let options = SortIndices {
            bits: any_bits(t, dtype),
            count_at: 0,
            descending: options.descending,
            algorithm: options.algorithm,
        };
        t.check_placed(&Op::SortIndices(options), &operands, placement);
    });
}

/// Mostly a range of an unsigned key.
fn any_bits(t: &mut Trial, dtype: DType) -> Option<[u32; 2]> {
    let high = t.within(0..=8 * dtype.size());
    (dtype.is_unsigned() && !t.one_in(4)).then(|| [t.within(0..=high) as u32, high as u32])
}

#[rstest]
fn sort_indices_by_some_bits(#[values(U8, U32, DType::U64)] dtype: DType) {
    sweep(("bits", dtype), 0..5, |t, _| {
        let operands = [t.input(dtype, &[900], Values::Bits), any_indices(t, 6000, 900)];
        let half = 4 * dtype.size() as u32;
        for bits in [any_bits(t, dtype), Some([0, half]), Some([half, 2 * half])] {
            let options = SortIndices { bits, descending: t.one_in(2), ..Default::default() };
            t.check_placed(&Op::SortIndices(options), &operands, Placement::Dense);
        }
    });
}

#[rstest]
fn pairs_in_place_with_a_count(#[values(Auto, Bitonic, Radix)] algorithm: Algorithm) {
    sweep(("in place", algorithm), DType::ALL.repeat(2), |t, dtype| {
        // It may take all the bindings of the least device, and the checked mode's report needs one more.
        t.capabilities.max_bindings = t.capabilities.max_bindings.max(7 + u32::from(t.capabilities.checked));
        let (len, payload) = (t.pick(&[0, 1, 700, 9001, 40_000]), t.pick(&[U8, DType::F16, U32, U32, DType::I64]));
        let options = SortIndices { count_at: 1, descending: t.one_in(2), bits: any_bits(t, dtype), algorithm };
        let count = t.pick(&[0, 1, len / 3, len / 2 + 1, len, u32::MAX as usize]);
        let counter = t.place(&Array::from_fn(U32, &[2], |i| (i * count).into()), Placement::Offset);
        let operands = [t.input(dtype, &[len], Values::Bits), t.input(payload, &[len], Values::Bits), counter];
        t.check(&Op::SortPairsInPlace(InPlace(options)), &operands);
    });
}

#[test]
fn a_sum_serves_as_a_counter() {
    let [keys, payload] = [[3, 1, 2, 0], [7, 8, 9, 6]]
        .map(|list| cubeops::Tensor::from_slice(crate::harness::client(), &list, [4]).unwrap());
    let count = cubeops::reduce(keys.greater(0), cubeops::ReduceOp::Sum.over([0])).unwrap();
    cubeops::sort_pairs_in_place(&keys, &payload, Some(&count), Default::default()).unwrap();
    assert_eq!(payload.to_vec::<i32>().unwrap(), [8, 9, 7, 6]);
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
    let (x, words) = (blank(F32, &[6]), blank(U32, &[6]));
    let ascending = Sort::ascending();
    assert_refused!(cubeops::sort(&x, ascending.axis(1)), Axes);
    assert_refused!(cubeops::sort(&x, ascending.axis(-2)), Axes);
    assert_refused!(blank(U8, &[]).broadcast_to([1 << 32]).and_then(|x| cubeops::sort(&x, ascending)), TooLarge);
    assert_refused!(cubeops::sort_into(&x, ascending, Some(&x), None), Overlap);
    assert_refused!(cubeops::sort_into(&x, ascending, Some(&words), None), TypeMismatch);
    assert_refused!(cubeops::sort_into(&x, ascending, None, Some(&blank(U16, &[6]))), Type);
    assert_refused!(cubeops::sort_into(&blank(U32, &[6]), ascending, Some(&words), Some(&words)), Overlap);
    assert_refused!(cubeops::sort_pairs(&x, &blank(U32, &[5]), ascending), ShapeMismatch);
    assert_refused!(cubeops::sort_pairs(&x, &words, Sort { bits: Some([0, 8]), ..ascending }), Type | Option);
    for bits in [[9, 8], [0, 33]] {
        assert_refused!(cubeops::sort_pairs(&words, &x, Sort { bits: Some(bits), ..ascending }), Option);
    }
    assert_refused!(cubeops::top_k(&x, TopK::largest(7)), Option);
    assert_refused!(cubeops::top_k_into(&x, TopK::largest(2), None, Some(&words)), ShapeMismatch);

    let (counter, options) = (blank(U32, &[2]), SortIndices::default());
    assert_refused!(cubeops::sort_indices(&x, &blank(F32, &[6]), None, options), Type | TypeMismatch);
    assert_refused!(cubeops::sort_indices(&blank(F32, &[2, 3]), &words, None, options), Shape);
    assert_refused!(cubeops::sort_pairs_in_place(&words, &words, None, options), Overlap);
    assert_refused!(cubeops::sort_pairs_in_place(&x, &counter, None, options), ShapeMismatch);
    assert_refused!(cubeops::sort_indices(&x, &words, None, SortIndices { bits: Some([0, 8]), ..options }), Type);
    assert_refused!(cubeops::sort_indices(&x, &words, Some(&x), options), Type | TypeMismatch);
    assert_refused!(cubeops::sort_indices(&x, &words, Some(&counter), SortIndices { count_at: 2, ..options }), Option);
}
