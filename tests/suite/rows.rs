//! Softmax, the norms, and random numbers.

use cubecl::future::block_on;
use cubeops::DType::{self, *};
use cubeops::reference::{Array, to_f64};
use cubeops::testing::job::download;
use cubeops::{Activation, Norm, Tensor};
use rstest::rstest;
use serde_json::json;

use crate::harness::Profile::{self, *};
use crate::harness::{FLOATS, Op, Placement, Trial, Values, as_each, assert_refused, blank, client, sweep, sweep_as};

fn kinds(axis: isize) -> [Op; 4] {
    let softmax = |log| Op::Softmax { axis, log };
    [softmax(false), softmax(true), Op::Normalize(Norm::Layer.over([axis])), Op::Normalize(Norm::Rms.over([axis]))]
}

#[test]
fn softmax_of_any_type_axis_and_view() {
    sweep("softmax", FLOATS.repeat(6), |t, dtype| {
        t.vary_parallelism();
        let budget = t.pick(&[300, 40_000]);
        let shape = t.shape(1..=4, budget);
        let axis = t.within(0..=shape.len() - 1);
        let op = Op::Softmax { axis: t.spell(axis, shape.len()), log: t.one_in(2) };
        let placement = if t.one_in(8) { Placement::Broadcast } else { t.placement() };
        let x = t.placed(dtype, &shape, Values::Ordinary, placement);
        t.check(&op, &[x]);
    });
}

#[test]
fn norms_of_any_type_axes_and_view() {
    sweep("norms", FLOATS.repeat(6), |t, dtype| {
        t.vary_parallelism();
        let budget = t.pick(&[300, 40_000]);
        let shape = t.shape(1..=4, budget);
        let axes = Vec::from_iter((0..shape.len() as isize).filter(|_| t.one_in(2)));
        let mut options = t.pick(&[Norm::Layer, Norm::Rms]).over(axes);
        options.activation = t.pick(&[None, None, Some(Activation::Silu)]);
        let operands = Vec::from_iter((0..t.within(1..=3)).map(|which| {
            let shape = Vec::from_iter(shape.iter().map(|&len| if which > 0 && t.one_in(2) { 1 } else { len }));
            let placement = t.placement();
            t.placed(dtype, &shape, Values::Ordinary, placement)
        }));
        t.check(&Op::Normalize(options), &operands);
    });
}

#[rstest]
#[case(Parallel, "Rowwise loads_early: true")]
#[case(Serial, "Rowwise loads_early: false")]
fn a_few_rows_load_their_parameters_first(#[case] profile: Profile, #[case] kernel: &str) {
    sweep_as(kernel, &[profile], [F16, F32], |t, dtype| {
        t.capabilities.checked = true;
        t.check_ordinary(&Op::Normalize(Norm::Layer.over([1])), dtype, &[&[5, 772], &[772], &[772]], Placement::Dense);
        t.expect(kernel);
    });
}

/// The inner axis of a row is one vector, and the next lies further on.
#[rstest]
fn norms_of_axes_that_are_apart(#[values((F16, 8), (F16, 2), (F32, 4), (F32, 2))] vector: (DType, usize)) {
    let (dtype, width) = vector;
    sweep_as(("apart", vector), &[Serial, Parallel], [Norm::Layer, Norm::Rms], |t, kind| {
        t.check_ordinary(&Op::Normalize(kind.over([0, 2])), dtype, &[&[65, 3, width]], Placement::Dense);
    });
}

#[rstest]
#[case::tiny_rows(&[700, 3], 1, "Rowwise")]
#[case::short_rows(&[30, 768], 1, "Rowwise")]
#[case::columns(&[21, 500], 0, "Rowwise")]
#[case::long_rows(&[2, 40_001], 1, "TileStatistics")]
fn every_geometry(#[case] shape: &[usize], #[case] axis: isize, #[case] kernel: &str) {
    sweep_as((shape, axis), &[NoPlanes, Planes, Unrolled, Minimum], kinds(axis), |t, op| {
        t.tuning.parallelism = 1;
        t.check_ordinary(&op, F32, &[shape], Placement::Dense);
        t.expect(kernel);
    });
}

#[rstest]
#[case([3, 37], 256)]
#[case([300, 37], 128)]
#[case([3, 1022], 256)]
fn a_few_rows_take_a_cube_each(#[case] shape: [usize; 2], #[case] units: usize) {
    sweep_as(("few rows", shape), &[NoPlanes, Planes, Unrolled, Minimum], kinds(1), |t, op| {
        t.tuning.parallelism = 1024;
        t.check_ordinary(&op, F32, &[&shape], Placement::Offset);
        t.expect(&format!("Rowwise units: {units}, stride: 1, size: {units}"));
    });
}

#[test]
fn a_row_of_very_many_tiles() {
    sweep_as("many tiles", &[Native], [kinds(0)[2].clone()], |t, op| {
        t.check_ordinary(&op, F32, &[&[4_200_001]], Placement::Dense);
        t.expect("MergeStatistics");
    });
}

#[rstest]
fn masked_rows_and_rows_without_a_distribution(#[values(9, 40_000)] len: usize) {
    sweep_as(("masked", len), &[Unrolled, Minimum], [false, true], |t, log| {
        let x = Array::from_fn(F32, &[4, len], |i| match (i / len, len - i % len) {
            (0, 1) => f64::NAN.into(),
            (1, 1) => f64::INFINITY.into(),
            (2, _) | (3, 4..) => f64::NEG_INFINITY.into(),
            _ => t.uniform(-4.0..=4.0).into(),
        });
        t.check_dense(&Op::Softmax { axis: 1, log }, &[&x]);
    });
}

#[rstest]
fn a_layer_norm_of_large_activations(#[values(F16, F32)] dtype: DType) {
    sweep_as(("large", dtype), &[Native], [768, 40_000], |t, len| {
        let x = Array::from_fn(dtype, &[2, len], |_| t.uniform(3000.0..=3020.0).into());
        t.check_dense(&kinds(1)[2], &[&x]);
    });
}

#[test]
fn rows_of_an_expression() {
    let ops = [
        json!({"op": "softmax", "axis": 1, "of": ["add", "x", "mask"]}),
        json!({"op": "normalize", "kind": "rms", "axes": [1], "of": ["add", "x", "skip"]}),
    ];
    sweep("rows of", ops, |t, op| {
        let op: Op = serde_json::from_value(op).unwrap();
        let shapes: [&[usize]; 4] = [&[7, 200], &[200], &[200], &[7, 1]];
        t.check_ordinary(&op, BF16, &shapes[..op.signature().operands.len()], Placement::Dense);
    });
}

#[rstest]
fn a_row_has_the_same_bits_in_any_batch(#[values(21, 768, 4098, 33_001)] len: usize, #[values(0, 1)] axis: isize) {
    sweep_as(("batches", len, axis), &[Native], kinds(axis), |t: &mut Trial, op| {
        let shape = if axis == 0 { [len, 37] } else { [37, len] };
        // So long rows merge their statistics in a launch of their own in large batches only.
        t.tuning.parallelism = 8;
        let x = t.placed(F32, &shape, Values::Ordinary, Placement::Dense).tensor;
        let last_row = |batch: usize| {
            let rows = t.profiled(&x.slice(1 - axis, 37 - batch..).unwrap());
            op.allocate(client(), &[rows]).unwrap()[0].select(1 - axis, -1).unwrap().to_bytes().unwrap()
        };
        let alone = last_row(1);
        assert!([2, 7, 37].into_iter().all(|batch| last_row(batch) == alone), "{op:?}");
    });
}

/// Alone, the row is padded to its cube with positive zeros. Among many, it fills its units exactly.
#[test]
fn a_row_of_negative_zeros_has_the_same_bits_in_any_batch() {
    as_each("zeros", &[Native], |t| {
        t.tuning.parallelism = 8;
        let zeros = t.profiled(&Tensor::full(client(), F32, [37, 768], -0.0f32).unwrap());
        let last_row = |first: usize| {
            let rows = cubeops::normalize(zeros.slice(0, first..).unwrap(), None, None, Norm::Layer.over([1]));
            rows.unwrap().select(0, -1).unwrap().to_bytes().unwrap()
        };
        assert!(last_row(0) == last_row(36));
    });
}

#[rstest]
fn a_result_in_another_float_type(#[values((F32, F16), (BF16, F32))] types: (DType, DType)) {
    sweep_as(("another type", types), &[Native, Halves], kinds(1), |t: &mut Trial, op| {
        let x = t.placed(types.0, &[3, 64], Values::Ordinary, Placement::Dense);
        let out = t.output(types.1, &[3, 64], Placement::Dense);
        op.write(&[t.profiled(&x.tensor)], &[t.profiled(&out.tensor)]).unwrap();
        let wide = Array::from_fn(F32, &[3, 64], |i| x.host().get(i));
        let (want, got) = (op.reference(&[wide.view()]).remove(0).to_array(), block_on(download(&out.tensor)).unwrap());
        let bound = if types.1 == F16 { 1e-3 } else { 1e-5 };
        for (want, got) in (0..want.len()).map(|i| (to_f64(want.view().get(i)), to_f64(got.view().get(i)))) {
            assert!((got - want).abs() <= bound * (want.abs() + 0.1), "{got} is not {want}");
        }
    });
}

#[test]
fn random_numbers_in_any_view() {
    sweep("random", 0..20, |t, _| {
        let (shape, placement) = (t.shape(0..=3, 3000), t.placement());
        let states = if shape.is_empty() || t.one_in(3) { vec![4] } else { vec![shape[0], 4] };
        let state = t.placed(U32, &states, Values::Ordinary, placement);
        t.check(&Op::Random { shape }, &[state]);
    });
}

#[test]
fn refusals() {
    let (x, integers) = (blank(F32, &[3, 4]), blank(I32, &[4]));
    let norm =
        |weight: Option<&Tensor>, epsilon| cubeops::normalize(&x, weight, None, Norm::Rms.over([1]).epsilon(epsilon));
    assert_refused!(cubeops::softmax(&integers, 0), Type);
    assert_refused!(norm(Some(&integers), 0.0), TypeMismatch);
    assert_refused!(cubeops::random(&integers, [2]), Type);
    assert_refused!(cubeops::random(&blank(U32, &[3, 4]), [2]), Shape);
    assert_refused!(norm(Some(&blank(F32, &[3])), 0.0), Shape);
    assert_refused!(cubeops::softmax(&x, 2), Axes);
    assert!(norm(None, -1.0).unwrap_err().to_string().contains("epsilon"));
}
