//! Drawing tokens.

use cubeops::DType::{self, *};
use cubeops::reference::{Array, Draw, kept_weights};
use cubeops::testing::sampling::Sampling;
use cubeops::{Sample, Tensor};
use rstest::rstest;
use serde_json::json;

use crate::harness::Profile::*;
use crate::harness::{FLOATS, Op, Placement, Trial, as_each, assert_refused, blank, client, op, sweep, sweep_as};

/// Kinds of logits that models give, or that put many in one bin.
const KINDS: usize = 11;

fn logits(t: &mut Trial, dtype: DType, rows: usize, len: usize, kind: impl Fn(usize) -> usize) -> Array {
    Array::from_fn(dtype, &[rows, len], |i| {
        let (value, column) = (t.uniform(-1.0..=1.0), i % len);
        match kind(i / len) % KINDS {
            0 => 4.0 * value,
            1 => 20.0 * value.powi(101) + value,
            2 => 7.0 + 1e-3 * value,
            3 => 0.0,
            4 => (2.0 * value).round(),
            5 if t.one_in(300) => value,
            5 => t.pick(&[f64::NEG_INFINITY, f64::NAN]),
            6 if column % 64 == 5 => value,
            6 => -6e4,
            7 => -1e-3 * column as f64,
            8 if t.one_in(len) => f64::INFINITY,
            8 => value,
            9 if dtype == F32 && column % 1000 == 127 => f32::MIN.into(),
            9 => f64::NEG_INFINITY,
            _ if column == len / 2 => 3.0,
            _ => -2.0,
        }
        .into()
    })
}

fn list(t: &mut Trial, dtype: DType, rows: usize, choices: &[f64]) -> Array {
    Array::from_fn(dtype, &[rows], |_| t.pick(choices).into())
}

fn uniform(t: &mut Trial, rows: usize) -> Array {
    Array::from_fn(F32, &[rows], |row| {
        [0.0, 0.999_999_94, -1.0, 2.0].get(row % 16).copied().unwrap_or(t.uniform(0.0..=0.999)).into()
    })
}

fn each_its_own() -> Op {
    Op::Sample(Sampling { per_row: [true; 4], ..Sampling::default() })
}

/// The operands of [`each_its_own`].
fn requests(t: &mut Trial, dtype: DType, rows: usize, len: usize) -> [Array; 6] {
    [
        logits(t, dtype, rows, len, |row| row),
        uniform(t, rows),
        list(t, F32, rows, &[0.0, -1.0, 0.05, 0.7, 0.7, 1.0, 1.0, 30.0]),
        list(t, U32, rows, &[0.0, 0.0, 0.0, 1.0, 2.0, 50.0, 3000.0, (len - 1) as f64, 4e9]),
        list(t, F32, rows, &[-1.0, 0.0, 0.3, 0.9, 0.9, 0.999, 1.0, 2.0]),
        list(t, F32, rows, &[-1.0, 0.0, 0.0, 0.0, 0.01, 0.5, 1.0, 2.0]),
    ]
}

#[test]
fn any_type_length_and_view() {
    sweep("sample", FLOATS.repeat(3), |t, dtype| {
        let (rows, len) = (t.pick(&[0, 1, 12, 12]), t.pick(&[1, 2, 97, 4096, 4098, 9001, 17_000]));
        let inputs = requests(t, dtype, rows, len).map(|array| {
            let placement = t.placement();
            t.place(&array, placement)
        });
        t.check(&each_its_own(), &inputs);
    });
}

#[rstest]
#[case::short(3000, "DrawShort")]
#[case::long(20_004, "DrawLong")]
fn each_row_with_its_own_settings(#[case] len: usize, #[case] kernel: &str) {
    as_each(("own settings", len), &[Planes, Minimum], |t| {
        let operands = requests(t, F32, 120, len);
        t.check_dense(&each_its_own(), &operands.each_ref());
        t.expect(kernel);
    });
}

#[rstest]
#[case::plain(json!({"op": "sample", "min_p": 0.1}), "DrawLong")]
#[case::top_p(json!({"op": "sample", "top_p": 0.9}), "DrawLong")]
#[case::large_top_k(json!({"op": "sample", "top_k": 5000}), "DrawLong")]
#[case::more_candidates_than_fit(json!({"op": "sample", "top_k": 30_000, "top_p": 0.1}), "DrawLong")]
#[case::small_top_k(json!({"op": "sample", "top_k": 50, "top_p": 0.9}), "GroupPeaks")]
#[case::top_k_of_a_whole_tile(json!({"op": "sample", "top_k": 256}), "GroupPeaks")]
#[case::greedy(json!({"op": "sample", "temperature": 0}), "Reduce")]
fn long_rows_of_every_kind(#[case] options: serde_json::Value, #[case] kernel: &str) {
    sweep_as(&options, &[NoPlanes, Planes], [(F32, 33_003), (BF16, 33_000)], |t, (dtype, len)| {
        let operands = [logits(t, dtype, 3 * KINDS, len, |row| row), uniform(t, 3 * KINDS)];
        t.check_dense(&op(options.clone()), &operands.each_ref());
        t.expect(kernel);
    });
}

#[test]
fn the_longest_rows() {
    as_each("longest", &[Native], |t| {
        let operands = [logits(t, F32, 3, 1 << 20, |row| 3 - row), list(t, F32, 3, &[0.3, 0.9])];
        t.check_dense(&op(json!({"op": "sample", "top_p": 0.9})), &operands.each_ref());
    });
}

#[rstest]
#[case::short(300, 100)]
#[case::groups(9000, 100)]
#[case::long(9000, 0)]
fn draws_follow_the_distribution_of_the_kept_tokens(#[case] len: usize, #[case] top_k: usize) {
    const DRAWS: usize = 2000;
    as_each(("distribution", len, top_k), &[Native], |t| {
        let row = logits(t, F32, 1, len, |_| 1);
        let draw = Draw { uniform: 0.0, temperature: 1.5, top_k, top_p: 0.875, min_p: 0.03125 };
        let weights = kept_weights(&row.view(), 0, draw);
        let rows = t.place(&row, Placement::Dense).tensor.broadcast_to([DRAWS, len]).unwrap();
        let state = Tensor::from_slice(client(), &[t.bits() as u32, 0, 0, 0], [4]).unwrap();
        let options = Sample::default().temperature(1.5).top_k(top_k).top_p(0.875).min_p(0.03125);
        let tokens = cubeops::sample(&rows, &cubeops::random(&state, [DRAWS]).unwrap(), options).unwrap();

        let mut counts = vec![0.0; len];
        tokens.to_vec::<u32>().unwrap().into_iter().for_each(|token| counts[token as usize] += 1.0);
        // Kolmogorov's test, which a right sampler fails once in 30,000 seeds.
        let (total, mut gap) = (weights.iter().sum::<f64>(), 0.0);
        for (token, (weight, count)) in weights.iter().zip(counts).enumerate() {
            assert!(*weight > 0.0 || count == 0.0, "token {token} is not kept");
            gap += count / DRAWS as f64 - weight / total;
            assert!(gap.abs() < 2.35 / (DRAWS as f64).sqrt(), "the shares up to token {token} differ by {gap}");
        }
    });
}

#[rstest]
fn a_row_has_the_same_token_in_any_batch(#[values(3000, 50_001)] len: usize, #[values(0, 40)] top_k: usize) {
    as_each(("batches", len, top_k), &[Native], |t| {
        let arrays = [logits(t, F32, 37, len, |row| 2 * (row % 2)), uniform(t, 37)];
        let [logits, uniform] = arrays.map(|array| t.place(&array, Placement::Dense).tensor);
        let in_batches_of = |size: usize| {
            let batch = |first: usize| {
                let [logits, uniform] = [&logits, &uniform].map(|x| x.slice(0, first..(first + size).min(37)).unwrap());
                let options = Sample::default().top_k(top_k).top_p(0.9);
                cubeops::sample(&logits, &uniform, options).unwrap().to_vec::<u32>().unwrap()
            };
            Vec::from_iter((0..37).step_by(size).flat_map(batch))
        };
        let alone = in_batches_of(1);
        assert!([2, 8, 37].into_iter().all(|size| in_batches_of(size) == alone));
    });
}

#[test]
fn refusals() {
    let (logits, uniform, all) = (blank(F32, &[3, 4]), blank(F32, &[3]), Sample::default);
    assert_refused!(cubeops::sample(&blank(I32, &[3, 4]), &uniform, all()), Type);
    assert_refused!(cubeops::sample(&blank(F32, &[3, 0]), &uniform, all()), Shape);
    assert_refused!(cubeops::sample(&uniform, &uniform, all()), Shape);
    assert_refused!(cubeops::sample(&blank(F16, &[3, (1 << 20) + 1]), &uniform, all()), TooLarge);
    assert_refused!(cubeops::sample(&logits, &blank(F32, &[4]), all()), ShapeMismatch);
    assert_refused!(cubeops::sample(&logits, &uniform, all().top_k(&uniform)), Type);
    for (name, options) in
        [("top_p", all().top_p(1.5)), ("min_p", all().min_p(-0.1)), ("temperature", all().temperature(f32::NAN))]
    {
        assert!(cubeops::sample(&logits, &uniform, options).unwrap_err().to_string().contains(name));
    }
}
