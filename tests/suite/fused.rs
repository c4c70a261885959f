//! Expressions within other operations: reductions of them, and resizes followed by them.

use cubeops::DType::{self, *};
use cubeops::ReduceOp::{self, *};
use cubeops::reference::{self, Array, to_f64};
use cubeops::testing::record;
use cubeops::{CoordinateMode, Interpolate, Resize, ResizeMode, Tensor};
use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{
    FLOATS, Op, Placement, Profile, Values, as_each, assert_refused, blank, client, op, sweep, sweep_as,
};
use crate::resize::{any_case, output_shape};

/// Its operands are `a`, of `dtype`, then bytes `b` and a `mask`.
fn masked(dtype: DType) -> Value {
    let small = json!(["cast", dtype, ["and", ["xor", "b", ["cast", "u8", ["index", -1]]], 3]]);
    json!(["min", ["sub", "a", small], ["where", "mask", 3, ["cast", dtype, 1]]])
}

#[rstest]
fn reductions_of_an_expression(#[values(Sum, Mean, Max, ArgMin, Var, LogSumExp)] kind: ReduceOp) {
    let types: &[DType] =
        if matches!(kind, Sum | Max | ArgMin) { &[F16, I8, F32, I32, BF16] } else { &[F16, F32, BF16] };
    sweep(("of", kind), types.repeat(3), |t, dtype| {
        let shape = Vec::from_iter(t.shape(1..=4, 30_000).into_iter().map(|extent| extent.max(1)));
        let mut axes = t.permutation(shape.len());
        axes.truncate(if kind.is_arg() { 1 } else { t.within(1..=shape.len()) });
        let full = t.within(0..=2);
        let operands = [(0, dtype), (1, U8), (2, Bool)].map(|(k, dtype)| {
            let own = if k == full || t.one_in(2) { shape.clone() } else { t.broadcastable(&shape) };
            t.input(dtype, &own, Values::Ordinary)
        });
        t.check(&op(json!({"op": "reduce", "kind": kind, "axes": axes, "of": masked(dtype)})), &operands);
        t.expect("Reduce Terms");
    });
}

#[test]
fn terms_that_one_launch_cannot_take_are_evaluated_first() {
    let many = (1..9).fold(json!("0"), |sum, k| json!(["max", sum, k.to_string()]));
    as_each("spilled terms", &[Profile::Minimum], |t| {
        for (of, operands) in [(many.clone(), 9), (json!(["rem", "a", "b"]), 2)] {
            let op = op(json!({"op": "reduce", "kind": "sum", "axes": [1], "of": of}));
            t.check_ordinary(&op, F16, &vec![&[5, 300][..]; operands], Placement::Dense);
            t.expect("Stream");
        }
    });
}

#[test]
fn a_mean_of_squares_does_not_overflow_in_a_half() {
    let x = Tensor::from_slice(client(), &[1000.0f32, 0.0, 0.0, 0.0], [4]).unwrap().broadcast_to([50, 4]).unwrap();
    let halves = (x * cubeops::Expr::index(0).less(1).cast(F32)).cast(F16).eval().unwrap();
    let (mean, launched) = record(true, || cubeops::reduce(halves.square(), Mean.over([0, 1])).unwrap());
    assert_eq!((mean.cast(F32).eval().unwrap().to_vec::<f32>().unwrap(), launched.len()), (vec![5000.0], 1));
}

/// The rows lie far from 0, or have one far outlier, which comes first.
#[rstest]
fn moments_stay_accurate(#[values(Profile::Planes, Profile::Serial, Profile::Parallel)] profile: Profile) {
    sweep_as("moments", &[profile], [(7, 0), (70_001, 0), (9000, 1)], |t, (len, axis)| {
        let noise = t.array(F32, &[4, len], Values::Ordinary);
        let at = |row: usize, i: usize| match (row, to_f64(noise.get(row * len + i))) {
            (0, x) => x + 25_000.0,
            (1, x) => x * 1e-3 - 1e3,
            (2, x) => {
                if i == 0 {
                    1e7
                } else {
                    x
                }
            }
            _ => 1e30,
        };
        let rows = match axis {
            0 => Array::from_fn(F32, &[4, len], |i| at(i / len, i % len).into()),
            _ => Array::from_fn(F32, &[len, 4], |i| at(i % 4, i / 4).into()),
        };
        let options = Var.over([1 - axis]).correction(1);
        t.check_dense(&Op::Reduce(options.clone()), &[&rows]);
        t.check_dense(&Op::Reduce(LogSumExp.over([1 - axis])), &[&rows]);

        let x = t.place(&rows, Placement::Offset);
        let outputs = [Placement::Dense, Placement::Stepped].map(|placement| t.output(F32, &[4], placement));
        cubeops::var_mean_into(t.profiled(&x.tensor), &options, &outputs[0].tensor, &outputs[1].tensor).unwrap();
        t.compare(&Op::Reduce(options), std::slice::from_ref(&x), &outputs[..1]);
        let want = reference::reduce(x.host(), &Mean.over([1 - axis])).to_array();
        for (row, got) in outputs[1].tensor.to_vec::<f32>().unwrap().into_iter().enumerate() {
            assert!((f64::from(got) / to_f64(want.get(row)) - 1.0).abs() < 1e-5, "{got} in row {row}");
        }
    });
}

#[test]
fn a_variance_that_overflows_is_infinite() {
    for values in [[1e20f32, -1e20], [1e30, 1e30f32.next_up()]] {
        let x = Tensor::from_slice(client(), &values.repeat(389), [778]).unwrap();
        assert_eq!(cubeops::reduce(&x, Var.over([0])).unwrap().to_vec::<f32>().unwrap(), [f32::INFINITY]);
    }
}

#[test]
fn moments_and_logsumexp_of_specials() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let rows = [(0.0, nan), (0.0, inf), (0.0, -inf), (-inf, -inf), (inf, inf), (-inf, inf), (-inf, 3.0), (inf, nan)];
    sweep("specials", FLOATS.repeat(2), |t, dtype| {
        for len in [1, 5, 3000] {
            let place = t.within(0..=len - 1);
            let x = Array::from_fn(dtype, &[rows.len(), len], |i| {
                if i % len == place { rows[i / len].1 } else { rows[i / len].0 }.into()
            });
            [Var, LogSumExp].into_iter().for_each(|kind| t.check_dense(&Op::Reduce(kind.over([1])), &[&x]));
        }
    });
}

#[rstest]
fn resizes_with_an_expression(#[values(U8, F16, F32, I16)] dtype: DType) {
    sweep(("then", dtype), 0..30, |t, _| {
        let (resize, shape) = any_case(t);
        let resized = output_shape(&resize, &shape);
        let to = t.pick(&[F32, F16, BF16]);
        let sum =
            json!(["add", ["add", ["mul", "y", "scale"], ["cast", "f32", "skip"]], ["cast", "f32", ["index", -1]]]);
        let then = if t.one_in(5) { json!(["greater", sum, 0.3]) } else { json!(["cast", to, sum]) };
        let (scale, skip) = (t.broadcastable(&resized), t.pick(&[F16, I8]));
        let operands = [(dtype, &shape), (F32, &scale), (skip, &resized)]
            .map(|(dtype, shape)| t.input(dtype, shape, Values::Ordinary));
        t.check(&Op::Then { resize: resize.into(), then: then.into() }, &operands);
    });
}

#[rstest]
#[case::enlarged(Interpolate::bilinear().size([64, 96]), "SlidingWindow")]
#[case::reduced(Interpolate::bilinear().size([20, 17]), "SlidingWindow")]
#[case::antialiased(Interpolate::bicubic().antialias().size([9, 14]), "Separable")]
fn interleaved_bytes_become_planar_halves_in_one_pass(#[case] options: Interpolate, #[case] kernel: &str) {
    let then = json!(["cast", "f16", ["div", ["sub", ["div", "y", 255], "mean"], ["add", ["abs", "std"], 1]]]);
    let op = Op::Then { resize: Op::Interpolate(options).into(), then: then.into() };
    as_each(kernel, Profile::STORAGE, |t| {
        let pixels = t.placed(U8, &[2, 3, 45, 64], Values::Bits, Placement::ChannelsLast);
        let [mean, std] = [(); 2].map(|()| t.placed(F32, &[3, 1, 1], Values::Ordinary, Placement::Offset));
        t.check_placed(&op, &[pixels, mean, std], Placement::Dense);
        t.expect(&format!("{kernel} Binary(Div"));
    });
}

#[test]
fn a_slice_of_a_resize_is_that_of_its_result() {
    sweep("sliced", [U8, F32, I32].repeat(15), |t, dtype| {
        let (resize, shape) = any_case(t);
        let x = t.input(dtype, &shape, Values::Ordinary);
        let whole = match &resize {
            Op::Upsample(options) => t.profiled(&x.tensor).upsampled(options),
            Op::Resize(options) => t.profiled(&x.tensor).resized(options),
            Op::Interpolate(options) => t.profiled(&x.tensor).interpolated(options),
            _ => unreachable!(),
        };
        // Only the nearest modes take 32-bit integers.
        let Ok(mut part) = whole else { return assert_refused!(whole, Type) };
        let mut made = cubeops::Expr::from(&part).eval().unwrap();
        for _ in 0..3 {
            let axis = t.within(0..=shape.len() - 1);
            let start = t.within(0..=part.shape()[axis] / 2);
            let end = t.within(part.shape()[axis].min(start + 1)..=part.shape()[axis]);
            (part, made) =
                (part.slice(axis as isize, start..end).unwrap(), made.slice(axis as isize, start..end).unwrap());
        }
        let got = (part * 1.0).eval().unwrap();
        assert_eq!(got.shape(), made.shape());
        let [got, want] = [got, made].map(|tensor| tensor.to_vec::<f32>().unwrap());
        assert!(got.iter().zip(&want).all(|(a, b)| (a - b).abs() <= 1e-3), "{resize:?} of {shape:?}");
    });
}

#[test]
fn resizes_that_cannot_be_fused_are_made_first() -> cubeops::Result<()> {
    let x = Tensor::from_slice(client(), &[0u8, 4], [1, 1, 1, 2])?;
    let y = x.interpolated(Interpolate::bilinear().size([1, 4]))?;
    let sum = Tensor::full(client(), F32, [1, 1, 2, 4], 10)?;
    (&sum + &y).eval_into(&sum)?;
    assert_eq!(sum.to_vec::<f32>()?, [10.0, 11.0, 13.0, 14.0].repeat(2));
    assert_eq!(cubeops::reduce(&y, Sum.over([3]))?.to_vec::<f32>()?, [8.0]);
    let crop = Resize {
        mode: ResizeMode::Linear,
        sizes: Some(vec![4]),
        axes: Some(vec![3]),
        coordinate_transformation_mode: CoordinateMode::TfCropAndResize,
        roi: Some(vec![0.0, 1.5]),
        extrapolation_value: 0.5,
        ..Resize::default()
    };
    assert_eq!((x.resized(&crop)? - &y).eval()?.to_vec::<f32>()?, [0.0, 1.0, 1.0, -3.5]);
    let bytes = Array::from_bits(U8, &[1, 1, 300, 300], |i| i as u64 % 251);
    let options = Interpolate::bicubic().antialias().size([2, 2]);
    let tiny = cubeops::testing::job::upload(client(), &bytes)?.interpolated(&options)?.round().cast(U8).eval()?;
    assert_eq!(tiny.to_bytes()?, reference::interpolate(bytes.view(), &options).to_array().bytes);
    Ok(())
}

#[test]
fn refusals() {
    let x = blank(F32, &[1, 1, 4, 4]);
    assert_refused!(cubeops::reduce(x.cast(I32), Var.over([0])), Type);
    assert_refused!(cubeops::reduce(&x, Sum.over([0]).correction(1)), Option);
    assert_refused!(cubeops::reduce(cubeops::Expr::index(0).broadcast_to([3]), Sum.over([0])), Expression);
    assert_refused!(cubeops::var_mean(&x, Mean.over([0])), Option);
    let out = blank(F32, &[1, 1, 4]);
    assert_refused!(cubeops::var_mean_into(&x, Var.over([3]), &out, &out), Overlap);
    assert_refused!(cubeops::reduce_into(&x + &out, Sum.over([3]), &out), Overlap);
    let y = x.interpolated(Interpolate::bilinear().size([8, 4])).unwrap();
    assert_refused!(y.slice(2, 4..9), Option);
    assert_refused!(y.slice(2, ..4).unwrap().relu().eval_into(&x), Overlap);
}
