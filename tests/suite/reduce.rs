//! `reduce` and `dense`.

use cubeops::ReduceOp::{self, *};
use cubeops::reference::{Array, encode};
use cubeops::{Activation, Combine, DType, Dense, Pool, Reduce, Scalar, Strategy, Tensor};
use rstest::rstest;

use crate::harness::{
    FLOATS, Mirror, Op, Placement, Profile, Trial, Values, activations, as_each, assert_refused, blank, client,
    edge_cases, numbers, sweep, sweep_as,
};

fn takes(kind: ReduceOp, dtype: DType) -> bool {
    match kind {
        Mean | Var | LogSumExp => dtype.is_float(),
        Prod => dtype != DType::Bool,
        _ => true,
    }
}

/// Elements on which a mistake in this reduction shows.
fn operand(t: &mut Trial, kind: ReduceOp, dtype: DType, shape: &[usize], placement: Placement) -> Mirror {
    let len: usize = shape.iter().product();
    let elements = match kind {
        // Factors that neither vanish nor overflow.
        Prod if dtype.is_float() => Array::from_fn(dtype, shape, |_| {
            let size = if t.one_in(len / 32 + 1) { 1.0 + 1.0 / 128.0 } else { 1.0 };
            (size * t.pick(&[1.0, -1.0])).into()
        }),
        Prod => Array::from_bits(dtype, shape, |_| t.bits() | 1),
        Sum | Mean | Var | LogSumExp => t.array(dtype, shape, Values::Ordinary),
        _ => {
            let values = t.pick(&[Values::Ordinary, Values::Ordinary, Values::Edges]);
            t.array(dtype, shape, if dtype == DType::Bool { Values::Ordinary } else { values })
        }
    };
    t.place(&elements, placement)
}

#[rstest]
fn any_type_axes_and_view(#[values(Sum, Mean, Prod, Min, Max, ArgMin, ArgMax, Var, LogSumExp)] kind: ReduceOp) {
    sweep(kind, DType::ALL, |t, dtype| {
        if !takes(kind, dtype) {
            return assert_refused!(cubeops::reduce(blank(dtype, &[4]), kind.over([0])), Type);
        }
        let shape = t.shape(1..=6, 30_000);
        let mut axes = t.permutation(shape.len());
        axes.truncate(if kind.is_arg() { 1 } else { t.within(1..=shape.len()) });
        let over_nothing = axes.iter().any(|&axis| shape[axis] == 0);
        let axes = axes.into_iter().map(|axis| t.spell(axis, shape.len())).collect();
        let options = Reduce {
            kind,
            axes,
            keep_dims: t.one_in(2),
            dtype: None,
            correction: usize::from(kind == Var && t.one_in(2)),
        };
        let placement = if t.one_in(8) { Placement::Broadcast } else { t.placement() };
        let x = operand(t, kind, dtype, &shape, placement);
        if over_nothing && matches!(kind, Min | Max | ArgMin | ArgMax) {
            assert_refused!(cubeops::reduce(&x.tensor, &options), Shape | Axes);
        } else {
            t.check(&Op::Reduce(options), &[x]);
        }
    });
}

/// Integer sums are exact, so one element missed or counted twice shows.
#[rstest]
#[case::one_long_row(&[100_003], &[0])]
#[case::rows(&[37, 1024], &[1])]
#[case::short_rows(&[5001, 3], &[1])]
#[case::long_columns(&[9001, 12], &[0])]
#[case::short_columns(&[5, 4100], &[0])]
#[case::middle(&[7, 300, 9], &[1])]
#[case::both_sides(&[9, 5, 23, 28], &[0, 2, 3])]
fn every_plan(#[case] shape: &[usize], #[case] axes: &[isize]) {
    as_each((shape, axes), Profile::ALL, |t| {
        let others =
            [(Mean, DType::F32), (Max, DType::F16), (Sum, DType::F64), (ArgMin, DType::I8), (ArgMax, DType::F32)];
        for (kind, dtype) in [t.pick(&others[..if axes.len() == 1 { 5 } else { 3 }]), (Sum, DType::I32)] {
            let x = operand(t, kind, dtype, shape, Placement::Dense);
            t.check_placed(&Op::Reduce(kind.over(axes)), &[x], Placement::Dense);
        }
    });
}

/// The first chunk's cube collects the others. As the least device, it has to work them all out itself.
#[rstest]
fn a_few_long_rows_take_one_launch(#[values(Profile::Planes, Profile::Minimum)] profile: Profile) {
    use DType::*;
    let calls = [(ArgMax, F32), (Sum, F32), (Var, F16), (Min, I32), (LogSumExp, F32), (Sum, U8)];
    sweep_as("collected", &[profile], calls, |t, (kind, dtype)| {
        t.tuning.parallelism = 1024;
        let len = t.within(40_000..=70_000);
        let x = operand(t, kind, dtype, &[3, len], Placement::Dense);
        t.check(&Op::Reduce(kind.over([1])), &[x]);
        t.expect("Reduce inbox: Some");
    });
}

#[test]
fn wide_columns_that_are_not_aligned() {
    use DType::*;
    let calls = [(Sum, I32, [2, 1100, 515]), (ArgMax, F32, [1, 2500, 513]), (ArgMin, F16, [1, 3600, 1027])];
    let calls = calls.into_iter().chain([(Sum, I64, [1, 1300, 257]), (Sum, U8, [1, 7800, 2051])]);
    sweep_as("wide columns", Profile::PLANES, calls, |t, (kind, dtype, shape)| {
        let placement = if t.capabilities.plane.is_some() { Placement::Whole } else { Placement::Offset };
        let x = operand(t, kind, dtype, &shape, placement);
        t.check_placed(&Op::Reduce(kind.over([1])), &[x], Placement::Dense);
    });
}

#[rstest]
#[case::few(Sum, [2, 300, 33], 8)]
#[case::winners(ArgMax, [1, 512, 100], 8)]
#[case::moments(Var, [3, 130, 64], 8)]
#[case::many_means(Mean, [3, 129, 1400], 32)]
fn short_columns_are_read_by_scalars(#[case] kind: ReduceOp, #[case] shape: [usize; 3], #[case] stride: usize) {
    sweep_as(shape, &[Profile::Planes, Profile::Minimum], [DType::BF16, DType::F32], |t, dtype| {
        (t.capabilities.checked, t.tuning.parallelism) = (true, 1024);
        let x = operand(t, kind, dtype, &shape, Placement::Offset);
        t.check(&Op::Reduce(kind.over([1])), &[x]);
        t.expect(&format!("Reduce stride: {stride}, size: {}", 256 / stride));
    });
}

/// The NaNs nearest to the infinities and furthest from them, of both signs.
#[rstest]
fn every_nan_is_the_extreme_of_both_infinities(#[values(Min, Max)] kind: ReduceOp) {
    sweep(kind, FLOATS.repeat(2), |t, dtype| {
        let (infinity, negative) = (encode(dtype, f64::INFINITY.into()), 1 << (8 * dtype.size() - 1));
        let thirds = [0, infinity + 1, negative - 1].map(|bits| [bits, bits | negative]).concat();
        let x = Array::from_bits(dtype, &[thirds.len(), 3], |i| [infinity, thirds[i / 3], infinity | negative][i % 3]);
        t.check_dense(&Op::Reduce(kind.over([1])), &[&x]);
    });
}

#[test]
fn the_first_winner_and_any_nan_wins() {
    as_each("winners", Profile::PLANES, |t| {
        // Each row is its first value, but for its second at two random places.
        let rows = [(0.0, f64::NAN), (1.0, 2.0), (1.0, -2.0), (-0.0, 0.0), (f64::NEG_INFINITY, f64::NEG_INFINITY)];
        for len in [50, 40_000] {
            let places = rows.map(|_| [(); 2].map(|()| t.within(0..=len - 1)));
            let x = Array::from_fn(DType::F32, &[rows.len(), len], |i| {
                let (most, few) = rows[i / len];
                if places[i / len].contains(&(i % len)) { few } else { most }.into()
            });
            let x = [t.place(&x, Placement::Dense)];
            for kind in [Min, Max, ArgMin, ArgMax] {
                t.check_allocating(&Op::Reduce(kind.over([1])), &x);
            }
        }
    });
}

#[test]
fn no_axes_and_no_elements() {
    sweep("nothing", [Sum, Mean, Prod, Var, LogSumExp], |t, kind| {
        for (shape, axes) in [(&[4, 0][..], &[1][..]), (&[0, 4], &[1]), (&[3, 5], &[]), (&[], &[])] {
            let x = t.input(DType::F16, shape, Values::Ordinary);
            t.check(&Op::Reduce(kind.over(axes)), &[x]);
        }
    });
}

#[rstest]
#[case(Sum, DType::F32, 1 << 26, 1.0, 67_108_864.0)]
#[case(Sum, DType::F16, 6000, 1.0, 6000.0)]
#[case(Sum, DType::BF16, 4096, 1.0, 4096.0)]
#[case(Mean, DType::F16, 1000, 100.0, 100.0)]
fn sums_are_as_accurate_as_a_tree(
    #[case] kind: ReduceOp,
    #[case] dtype: DType,
    #[case] len: usize,
    #[case] each: f64,
    #[case] total: f64,
) {
    as_each((dtype, len), &[Profile::Native, Profile::Serial], |t| {
        let one = t.place(&Array::from_fn(dtype, &[], |_| Scalar::Float(each)), Placement::Whole);
        let x = t.profiled(&one.tensor).broadcast_to([len]).unwrap();
        let got = cubeops::reduce(&x, kind.over([0])).unwrap().to_bytes().unwrap();
        assert_eq!(got, encode(dtype, total.into()).to_le_bytes()[..dtype.size()]);
    });
}

#[test]
fn narrow_integers_sum_in_32_bits_unless_the_output_is_narrow() -> cubeops::Result<()> {
    let ones = Tensor::from_slice(client(), &[1u8; 1000], [1, 1000, 1])?;
    assert_eq!(cubeops::reduce(&ones, Sum.over([1]))?.to_vec::<u32>()?, [1000]);
    assert_eq!(cubeops::dense(&ones, &ones, None, Dense::linear())?.to_vec::<u32>()?, [1000]);
    let bias = Tensor::from_slice(client(), &[70_000u32], [1, 1])?;
    assert_eq!(cubeops::dense(&ones, &ones, Some(&bias), Dense::linear())?.to_vec::<u32>()?, [71_000]);
    let wrapped = [(); 2].map(|()| blank(DType::U8, &[1, 1, 1]));
    cubeops::reduce_into(&ones, Sum.over([1]).keep_dims(), &wrapped[0])?;
    cubeops::dense_into(&ones, &ones, None, Dense::linear(), &wrapped[1])?;
    assert_eq!(wrapped.map(|out| out.to_vec::<u8>().unwrap()), [[232]; 2]);
    Ok(())
}

/// Over no axes, a sum is the cast alone.
#[rstest]
fn elements_are_cast_to_the_dtype_first(#[values(0, 1, 2)] third: usize) {
    let pairs = DType::ALL.into_iter().flat_map(|from| numbers().into_iter().map(move |to| (from, to)));
    sweep(("casts", third), pairs.skip(third).step_by(3), |t, (from, to)| {
        t.set_profile(Profile::STORAGE[(from as usize + to as usize) % 3]);
        let mut bits = edge_cases(from);
        // Just past a tie between two halves, by less than an f32 holds.
        for (tie, hair) in [(1i128 << 22, 1), (1 << 19, 1), (1 << 22, -1)] {
            let value = (1 << 30) + 2 * tie + tie * hair + hair;
            bits.extend([Scalar::Int(value), Scalar::Float(value as f64 / 1048576.0)].map(|value| encode(from, value)));
        }
        let mut x = Array::from_bits(from, &[bits.len()], |i| bits[i]);
        x.bytes.extend(
            [Values::Bits, Values::Ordinary].into_iter().flat_map(|values| t.array(from, &[300], values).bytes),
        );
        x.shape[0] += 600;
        t.check_dense(&Op::Reduce(Sum.over([]).dtype(to)), &[&x]);
    });
}

#[test]
fn reductions_in_another_type() {
    use DType::*;
    let cases = [(Mean, U8, F32), (Mean, Bool, F16), (Sum, F16, F32), (Sum, I8, I64), (Sum, F32, F64), (Prod, I32, U8)];
    sweep("dtype", cases, |t, (kind, from, to)| {
        for (shape, axis) in [([7, 5001], 1), ([3000, 48], 0)] {
            let x = match kind {
                Mean => t.place(&Array::from_bits(from, &shape, |i| (i % 7 % 4) as u64), Placement::Dense),
                _ => operand(t, kind, from, &shape, Placement::Dense),
            };
            t.check_placed(&Op::Reduce(kind.over([axis]).dtype(to)), &[x], Placement::Dense);
        }
    });
}

/// The largest numbers, the least normal ones, and factors whose running product leaves the type both ways.
#[rstest]
fn means_and_products_survive_any_size(#[values(Profile::Planes, Profile::Serial)] profile: Profile) {
    sweep_as("extremes", &[profile], FLOATS, |t, dtype| {
        let infinity = encode(dtype, f64::INFINITY.into());
        let (least, negative) = (1 << infinity.trailing_zeros(), 1 << (8 * dtype.size() - 1));
        for len in [4, 70_000] {
            let rows = Array::from_bits(dtype, &[4, len], |i| match (i / len, i % len) {
                (0, _) => infinity - 1,
                (1, column) => ((infinity - 1) | negative) * u64::from(column % 4 != 0),
                (2, _) => least,
                (_, column) => infinity - u64::from(column != 1),
            });
            let x = t.place(&rows, Placement::Dense);
            t.check_allocating(&Op::Reduce(Mean.over([1])), std::slice::from_ref(&x));
            if t.capabilities.computes(dtype) {
                let means = cubeops::reduce(t.profiled(&x.tensor), Mean.over([1])).unwrap().to_bytes().unwrap();
                assert_eq!(means[2 * dtype.size()..][..dtype.size()], least.to_le_bytes()[..dtype.size()]);
            }
            let zeros = Array::from_bits(dtype, &[1, len, 1], |_| 0);
            t.check_dense(&Op::Dense(Dense::additive()), &[&zeros, &Array { shape: vec![4, len, 1], ..rows }]);

            // The greatest power of two is 2 over the least normal number, and 4 over the subnormal below that.
            let [great, half, quarter] = [infinity - least, encode(dtype, 0.5.into()), encode(dtype, 0.25.into())];
            let rows = Array::from_bits(dtype, &[6, 3 * len], |i| match (i / (3 * len), i % (3 * len)) {
                (0, column) => [great, least, half][column / len],
                (1, column) => [least, half, great][column % 3] | negative,
                (2, column) => [least / 2, great, encode(dtype, 1.0.into())][column / len],
                (3, column) => great * u64::from(column != 5),
                (4, _) => great,
                _ => quarter,
            });
            t.check_dense(&Op::Reduce(Prod.over([1])), &[&rows]);
        }
    });
}

#[test]
fn a_large_value_does_not_swallow_the_rest() {
    let mut values = vec![1.0f32; 1 << 22];
    values[0] = 16_777_216.0;
    let x = Tensor::from_slice(client(), &values, [values.len()]).unwrap();
    let got = cubeops::reduce(&x, Sum.over([0])).unwrap().to_vec::<f32>().unwrap()[0];
    let want = values[0] + (values.len() - 1) as f32;
    assert!((got - want).abs() <= 1e-4 * want, "{got}, not {want}");
}

#[test]
fn repeats_give_the_same_bits() {
    let cases: [(Op, &[&[usize]]); 3] = [
        (Op::Reduce(Sum.over([0])), &[&[300_001]]),
        (Op::Reduce(Mean.over([0])), &[&[9001, 12]]),
        (Op::Dense(Dense { strategy: Strategy::Staged, ..Dense::linear() }), &[&[2, 5000, 1], &[3, 5000, 1]]),
    ];
    sweep("repeats", cases, |t, (op, shapes)| {
        let inputs: Vec<_> =
            shapes.iter().map(|shape| t.placed(DType::F32, shape, Values::Ordinary, Placement::Dense)).collect();
        for profile in [Profile::Planes, Profile::Parallel] {
            t.set_profile(profile);
            let run = || op.allocate(client(), &t.tensors(&inputs)).unwrap()[0].to_bytes().unwrap();
            let first = run();
            assert!((0..5).all(|_| run() == first), "{op:?}");
        }
    });
}

#[rstest]
fn dense_of_any_type_and_view(#[values(Strategy::Auto, Strategy::Fused, Strategy::Staged)] strategy: Strategy) {
    sweep(strategy, numbers(), |t, dtype| {
        let (batch, channels) = (t.pick(&[1, 2, 5, 9]), t.pick(&[1, 1, 3, 4, 8]));
        let [outputs, inputs] = t.shape(2..=2, 3000)[..] else { unreachable!() };
        let weights = &[batch, outputs, inputs, channels][t.within(0..=1)..];
        let shapes = [&[batch, inputs, channels], weights, &[outputs, channels]];
        let count = t.within(2..=3);
        let operands: Vec<_> = shapes[..count].iter().map(|shape| t.input(dtype, shape, Values::Ordinary)).collect();
        let options = Dense {
            combine: t.pick(&[Combine::Add, Combine::Mul]),
            reduce: if dtype.is_float() && t.one_in(2) { Pool::Mean } else { Pool::Sum },
            activation: t.one_in(2).then(|| t.pick(activations(dtype))),
            strategy,
        };
        t.check(&Op::Dense(options), &operands);
    });
}

/// A unit takes a few rows of weights for a few rows of a batch, whether or not they divide the layer.
#[test]
fn dense_batches() {
    sweep("batches", numbers(), |t, dtype| {
        let (batch, outputs, inputs) = (t.within(2..=11), t.within(2..=21), t.pick(&[3, 64, 77, 2048]));
        let shapes = [&[batch, inputs, 1][..], &[outputs, inputs, 1], &[outputs, 1]];
        let (placement, strategy) =
            (t.pick(&[Placement::Dense, Placement::Offset]), t.pick(&[Strategy::Fused, Strategy::Staged]));
        t.check_ordinary(&Op::Dense(Dense { strategy, ..Dense::linear() }), dtype, &shapes, placement);
    });
}

/// All the channels of a unit meet one element of each row of the batch.
#[test]
fn dense_with_weights_in_columns() {
    let layers = [(DType::F16, 1, 264), (DType::F32, 3, 130), (DType::U8, 2, 48), (DType::I64, 9, 7)];
    sweep_as("columns", &[Profile::Native, Profile::Unrolled], layers, |t, (dtype, batch, outputs)| {
        let inputs = t.within(500..=1500);
        let x = t.placed(dtype, &[batch, inputs, 1], Values::Ordinary, Placement::Dense);
        let weights = t.strided(dtype, &[outputs, inputs, 1], &[1, outputs, 1]);
        t.check_placed(&Op::Dense(Dense::linear()), &[x, weights], Placement::Dense);
    });
}

#[rstest]
#[case::toy_net(Dense::additive(), &[1, 1024, 4], &[64, 1024, 4])]
#[case::population(Dense::additive(), &[6, 64, 4], &[6, 64, 64, 4])]
#[case::linear(Dense::linear().then(Activation::Relu), &[3, 1000, 1], &[130, 1000, 1])]
#[case::few_outputs(Dense::linear(), &[1, 50_001, 1], &[2, 50_001, 1])]
#[case::no_inputs(Dense::linear(), &[2, 0, 4], &[3, 0, 4])]
fn dense_layers(#[case] options: Dense, #[case] x: &[usize], #[case] weights: &[usize]) {
    sweep_as((x, weights), Profile::PLANES, [Strategy::Fused, Strategy::Staged], |t, strategy| {
        t.check_ordinary(&Op::Dense(Dense { strategy, ..options }), DType::F32, &[x, weights], Placement::Dense);
        t.expect(if strategy == Strategy::Staged && x[1] > 0 { "Reduce Partials" } else { "Reduce Terms" });
    });
}

#[test]
fn reduce_refusals() {
    let x = blank(DType::F32, &[4, 3]);
    for options in [Sum.over([2]), Sum.over([-3]), Sum.over([1, -1]), ArgMax.over([0, 1]), ArgMin.over([])] {
        assert_refused!(cubeops::reduce(&x, &options), Axes);
    }
    for kind in [Min, Max, ArgMin, ArgMax] {
        assert_refused!(cubeops::reduce(blank(DType::F32, &[4, 0]), kind.over([1])), Shape | Axes);
    }
    for options in [Max.over([0]).dtype(DType::F32), Mean.over([0]).dtype(DType::I32), Sum.over([0]).dtype(DType::Bool)]
    {
        assert_refused!(cubeops::reduce(&x, &options), Option);
    }
    assert_refused!(cubeops::reduce_into(&x, Sum.over([1]).keep_dims(), &blank(DType::F32, &[4])), ShapeMismatch);
    assert_refused!(cubeops::reduce_into(&x, Sum.over([1]), &blank(DType::F16, &[4])), TypeMismatch);
    assert_refused!(cubeops::reduce_into(&x, ArgMax.over([1]), &blank(DType::F32, &[4])), Type);
    assert_refused!(cubeops::reduce_into(&x, Sum.over([1]), &x.view([4], [3], 0).unwrap()), Overlap);
}

#[test]
fn dense_refusals() {
    let (x, weights) = (blank(DType::F32, &[2, 5, 4]), blank(DType::F32, &[3, 5, 4]));
    let dense = |weights: &Tensor, bias: Option<&Tensor>| cubeops::dense(&x, weights, bias, Dense::additive());
    for shape in [&[3, 6, 4][..], &[3, 5, 2], &[3, 3, 5, 4], &[5, 4]] {
        assert_refused!(dense(&blank(DType::F32, shape), None), Shape | ShapeMismatch);
    }
    assert_refused!(dense(&blank(DType::F16, &[3, 5, 4]), None), TypeMismatch);
    assert_refused!(dense(&weights, Some(&blank(DType::F32, &[2, 4]))), ShapeMismatch);
    let integers = blank(DType::I32, &[2, 5, 4]);
    assert_refused!(cubeops::dense(&integers, &integers, None, Dense::additive()), Type);
}
