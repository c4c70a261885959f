//! Expressions: each function, random ones over any views, their kernels, and their refusals.

use cubecl::std::tensor::TensorHandle;
use cubeops::DType::{self, *};
use cubeops::reference::{Array, encode};
use cubeops::testing::{record, tolerance::expression_error};
use cubeops::{BinaryOp, Expr, Scalar, Tensor, map, map_into};
use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{
    FLOATS, Mirror, Op, Placement, Profile, Trial, Values, as_each, assert_refused, blank, client, edge_cases,
    functions, op, sweep, sweep_as, takes, type_of,
};

fn outputs(formulas: impl IntoIterator<Item = Value>) -> Op {
    let named = formulas.into_iter().enumerate().map(|(k, formula)| (k.to_string(), formula));
    op(json!({"op": "map", "outputs": Value::from_iter(named)}))
}

/// The edge cases of a type, and then random bits and ordinary values.
fn hard_values(t: &mut Trial, dtype: DType) -> Array {
    let mut bits = edge_cases(dtype);
    let near = [0.5, 1.5, 2.5, 8_388_607.5, 88.7, 87.3, 103.0, 709.7, 740.0, 1e-5, 0.75, 1e22, 4_294_967_296.0];
    bits.extend(near.into_iter().flat_map(|x| [x, -x]).map(|x| encode(dtype, Scalar::Float(x))));
    let random = [Values::Bits, Values::Ordinary].map(|values| t.array(dtype, &[1000], values));
    bits.extend(random.iter().flat_map(|array| (0..1000).map(|i| array.bits(i))));
    Array::from_bits(dtype, &[bits.len()], |i| bits[i])
}

/// Floats are not thinned out, since each width has series of its own.
#[rstest]
fn every_function(#[values(F16, BF16, F32, F64, I8, I32, U16, I64, Bool)] dtype: DType) {
    as_each(("functions", dtype), Profile::STORAGE, |t| {
        let x = hard_values(t, dtype);
        for some in functions(dtype).chunks(4) {
            let op = outputs(some.iter().map(|function| json!([function.to_string(), "x"])));
            if t.capabilities.computes(dtype) {
                t.check_dense(&op, &[&x]);
            } else {
                assert_refused!(op.allocate(client(), &[t.profiled(&blank(dtype, &[1]))]), Unsupported);
            }
        }
    });
}

#[test]
fn casts_between_every_pair_of_types() {
    sweep("map casts", DType::ALL, |t, from| {
        let x = hard_values(t, from);
        // Integers convert on any device.
        let works = |to: DType| {
            !(from.is_float() || to.is_float()) || [from, to].map(|dtype| t.capabilities.computes(dtype)) == [true; 2]
        };
        let types = Vec::from_iter(DType::ALL.into_iter().filter(|&to| works(to)));
        for some in types.chunks(3) {
            t.check_dense(&outputs(some.iter().map(|to| json!(["cast", to, "x"]))), &[&x]);
        }
    });
}

/// SPIR-V has one type for a signed word and an unsigned one, and CubeCL can lose track of which a value is.
#[test]
fn a_computed_integer_converts_by_its_own_sign() {
    let pairs = [(I8, U8), (I16, U16), (I32, U32), (I64, U64)].into_iter().filter(|pair| device_has(pair.0));
    sweep("signs", pairs, |t, (signed, unsigned)| {
        let x = hard_values(t, signed);
        for value in [json!(["shift_right", "x", 1]), json!(["sub", "x", 1])] {
            let bits = json!(["bitcast", unsigned, value]);
            let mut uses =
                vec![json!(["cast", F32, value]), json!(["shift_right", value, 2]), json!(["cast", F32, bits])];
            uses.extend(device_has(U64).then(|| json!(["add", ["cast", U64, bits], 1])));
            t.check_dense(&outputs(uses.iter().cloned()), &[&x]);
            t.check_dense(&outputs(uses.into_iter().rev()), &[&x]);
        }
    });
}

#[test]
fn one_value_may_be_both_sides_of_an_operator() {
    sweep("both sides", [F16, F32, F64, I32].into_iter().filter(|&dtype| device_has(dtype)), |t, dtype| {
        let x = hard_values(t, dtype);
        let lacks = |op| dtype == F64 && matches!(op, BinaryOp::Pow | BinaryOp::Atan2);
        for op in BinaryOp::ALL.into_iter().filter(|&op| takes(op, dtype) && !lacks(op)) {
            t.check_dense(&outputs([json!([op, "x", "x"])]), &[&x]);
        }
    });
    let x = Tensor::from_slice(client(), &[f32::INFINITY, f32::NAN, 2.0], [3]).unwrap();
    let differences = cubeops::binary(BinaryOp::Sub, &x, &x).unwrap().to_vec::<f32>().unwrap();
    assert_eq!(format!("{differences:?}"), "[NaN, NaN, 0.0]");
}

#[test]
fn a_bitcast_keeps_every_pattern() {
    as_each("bitcasts", Profile::STORAGE, |t| {
        let patterns = Vec::from_iter(0..=u16::MAX);
        let x = t.profiled(&Tensor::from_slice(client(), &patterns, [1 << 16]).unwrap());
        for half in [F16, BF16] {
            let halves = (&x ^ 0).bitcast(half).eval().unwrap();
            assert_eq!(halves.bitcast(U16).eval().unwrap().to_vec::<u16>().unwrap(), patterns);
            (halves.bitcast(U16) ^ 0x8000).bitcast(half).eval_into(&halves).unwrap();
            assert_eq!((halves.bitcast(U16) ^ 0x8000).eval().unwrap().to_vec::<u16>().unwrap(), patterns);
        }
        // The low bytes of a computed float, which a compiler may mistake for a conversion.
        for (float, integer) in [(F32, U32), (F64, U64)].into_iter().filter(|pair| pair.0 == F32 || device_has(F64)) {
            let x = t.strided(float, &[100], &[2]);
            let narrowed = [U8, U32].map(|to| json!(["cast", to, ["bitcast", integer, ["neg", ["floor", "x"]]]]));
            t.check_placed(&outputs(narrowed), &[x], Placement::Stepped);
        }
    });
}

fn device_has(dtype: DType) -> bool {
    blank(U8, &[]).capabilities().computes(dtype)
}

#[rstest]
fn random_expressions_over_any_types_and_views(#[values(0, 1, 2, 3)] quarter: usize) {
    let (mut judged, mut all) = (0, 0);
    sweep(("expressions", quarter), 0..100, |t, _| {
        let shape = t.shape(0..=4, 6000);
        let formulas = Vec::from_iter((0..t.pick(&[1, 1, 2, 4])).map(|_| {
            let (dtype, depth) = (t.computed_type(), t.within(1..=3));
            t.formula(dtype, shape.len(), depth)
        }));
        let Op::Map(mut options) = outputs(formulas) else { unreachable!() };
        options.shape = shape.clone();
        let op = Op::Map(options);
        let names = op.signature().operands;
        let operands = Vec::from_iter(names.iter().map(|name| {
            let own = if t.one_in(3) { t.broadcastable(&shape) } else { shape.clone() };
            let values = if t.one_in(6) { Values::Edges } else { Values::Ordinary };
            t.input(type_of(name), &own, values)
        }));
        if names.len() > 16 {
            return assert_refused!(op.allocate(client(), &t.tensors(&operands)), TooLarge);
        }
        // Each output lies in a way of its own.
        let forms = op.reference(&Vec::from_iter(operands.iter().map(Mirror::host)));
        let results = Vec::from_iter(forms.iter().map(|form| {
            let placement = t.placement();
            t.output(form.dtype, &shape, placement)
        }));
        t.check_into(&op, &operands, &results);
        if t.one_in(4) {
            t.check_allocating(&op, &operands);
        }
        let views = Vec::from_iter(operands.iter().map(Mirror::host));
        for (k, i) in (0..forms.len()).flat_map(|k| (0..forms[k].len().min(20)).map(move |i| (k, i))) {
            (judged, all) = (judged + usize::from(expression_error(&op, &views, k, i) < 1e-2), all + 1);
        }
    });
    assert!(10 * judged >= 8 * all, "only {judged} of {all} elements had a tight bound");
}

#[rstest]
#[case::narrowed(F32, BF16)]
#[case::widened(U8, F16)]
#[case::same(F16, F16)]
#[case::to_a_mask(F64, Bool)]
fn transposed_operands_are_tiled_whatever_their_size(#[case] from: DType, #[case] to: DType) {
    let from = if device_has(from) { from } else { F32 };
    let op = outputs([json!(["cast", to, ["max", ["max", "a", "b"], "bias"]]), json!(["neg", "b"])]);
    sweep_as(
        (from, to),
        &[Profile::Native, Profile::Roomy, Profile::Halves],
        [[128, 256], [67, 130]],
        |t, [rows, columns]| {
            t.tuning.parallelism = 1;
            let [a, b] = [(); 2].map(|()| t.strided(from, &[rows, columns], &[1, rows]));
            let bias = t.placed(from, &[columns], Values::Ordinary, Placement::Offset);
            t.check_placed(&op, &[a.clone(), b, bias], Placement::Dense);
            t.expect("Tiled");
            t.check_placed(&outputs([json!(["cast", to, "a"])]), &[a], Placement::Dense);
            let in_registers = t.tuning.short_of_shared && rows == 128 && from.size() > 1 && to != Bool;
            t.expect(if in_registers { "Transposed" } else { "Tiled" });
        },
    );
}

#[rstest]
fn a_value_for_each_interleaved_channel(#[values(2, 3, 4)] channels: usize) {
    let op = outputs([json!(["cast", "f16", ["div", ["sub", ["cast", "f32", "x"], "mean"], ["cast", "f32", "std"]]])]);
    sweep(("channels", channels), [Placement::Dense, Placement::Offset].repeat(5), |t, placement| {
        let x = t.placed(U8, &[7, 45, channels], Values::Bits, placement);
        let [mean, std] = [F32, BF16].map(|dtype| t.placed(dtype, &[channels], Values::Ordinary, Placement::Stepped));
        t.check_placed(&op, &[x, mean, std], placement);
        t.expect(if channels == 3 { "Stream Period" } else { "Stream" });
    });
}

#[test]
fn results_may_be_their_own_operands() {
    let step = |name: &str, other: &str| json!(["sub", ["mul", name, 2], ["add", other, "g"]]);
    let op = outputs([step("a", "b"), step("b", "c"), step("c", "a")]);
    let profiles = [Profile::Native, Profile::Minimum, Profile::Halves];
    sweep_as("in place", &profiles, [I8, F16, I32, F32].repeat(2), |t, dtype| {
        let shape = t.shape(1..=3, 5000);
        // By name: a, b, g and c.
        let operands = [(); 4].map(|()| {
            let placement = t.placement();
            t.placed(dtype, &shape, Values::Ordinary, placement)
        });
        t.check_into(&op, &operands, &[0, 1, 3].map(|k| operands[k].clone()));
    });
}

#[rstest]
fn a_rotary_embedding_works_in_place(#[values(Profile::Native, Profile::Minimum)] profile: Profile) {
    sweep_as("rotary", &[profile], [(F16, 8), (F32, 3), (BF16, 5), (I8, 16)], |t, (dtype, half)| {
        let numbers = Tensor::arange(client(), U32, 7 * 2 * half).unwrap() % 5;
        let x = t.profiled(&numbers.cast(dtype).eval().unwrap().reshape([7, 2 * half]).unwrap());
        let (left, right) = (x.slice(1, ..half).unwrap(), x.slice(1, half..).unwrap());
        map_into([(&left * 2 - &right * 3, &left), (&right * 2 + &left * 3, &right)]).unwrap();
        let old = |i: usize| (i % 5) as i32;
        let new = |i| if i / half % 2 == 0 { 2 * old(i) - 3 * old(i + half) } else { 2 * old(i) + 3 * old(i - half) };
        assert_eq!(x.cast(I32).eval().unwrap().to_vec::<i32>().unwrap(), Vec::from_iter((0..x.len()).map(new)));
    });
}

#[rstest]
fn work_is_split_where_bindings_are_few(#[values(F16, I32)] dtype: DType) {
    let sum =
        |names: std::ops::Range<usize>| names.fold(json!("0"), |sum, k| json!(["sub", k.to_string(), ["mul", sum, 1]]));
    as_each(("split", dtype), &[Profile::Minimum], |t| {
        let shapes = [&[9, 33][..], &[33], &[9, 1], &[9, 33]];
        let operands =
            Vec::from_iter((0..16).map(|k| t.placed(dtype, shapes[k % 4], Values::Ordinary, Placement::Dense)));
        // The second result overwrites an operand of the third.
        let results = [t.output(dtype, &[9, 33], Placement::Padded), operands[15].clone(), operands[12].clone()];
        t.check_into(
            &outputs([sum(1..16), sum(1..3), sum(10..16)]),
            &operands.into_iter().rev().collect::<Vec<_>>(),
            &results,
        );
    });
}

/// Storing `shared` adds a tensor to `first`, which fitted before.
#[rstest]
fn a_split_serves_parts_that_are_shared(#[values(4, 5, 6)] most: usize) {
    let chain = |op: &str, start: Value, names: std::ops::Range<usize>| {
        names.fold(start, |sum, k| json!([op, sum, k.to_string()]))
    };
    let shared = chain("add", json!("0"), 1..most - 1);
    let first = chain("xor", shared.clone(), 0..most);
    let rest = chain("add", json!(most.to_string()), most + 1..most + 2);
    let op = outputs([json!(["add", first, ["add", shared, rest]])]);
    as_each(most, &[Profile::Minimum], |t| t.check_ordinary(&op, U32, &vec![&[5][..]; most + 2], Placement::Dense));
}

#[test]
fn a_cast_works_in_place_between_two_imports_of_one_buffer() {
    as_each("retyped", &[Profile::Halves], |t| {
        let integers = t.profiled(&Tensor::arange(client(), U16, 40).unwrap());
        let handle = TensorHandle { dtype: F16.into(), ..integers.to_handle().unwrap() };
        let halves = t.profiled(&Tensor::from_handle(client(), handle).unwrap());
        integers.cast(F16).eval_into(&halves).unwrap();
        (&halves * 2).cast(U16).eval_into(&integers).unwrap();
        assert_eq!(integers.to_vec::<u16>().unwrap(), Vec::from_iter((0..80).step_by(2)));
    });
}

#[test]
fn many_loops_take_several_launches() {
    let x = Tensor::from_slice(client(), &[3e38f32; 40], [40]).unwrap();
    let sum = (1..=40).fold(&x * 0.0, |sum, k| sum + (&x % (k as f32 * 1e-37)).less(1.0).cast(F32));
    let (result, launched) = record(true, || sum.eval().unwrap());
    assert_eq!((result.to_vec::<f32>().unwrap(), launched.len()), (vec![40.0; 40], 10));
}

#[test]
fn one_launch_serves_any_numbers_and_computes_shared_parts_once() {
    let x = blank(F32, &[100]);
    let launched = |a: f32, b: f32| record(false, || map([(&x * a).exp() + b, (&x * a).exp()]).unwrap()).1;
    let first = launched(2.0, 3.0);
    assert_eq!((first.len(), first[0].matches("Unary(Exp").count()), (1, 1));
    assert_eq!([launched(1.0, 1.0), launched(0.0, f32::NAN)], [first.clone(), first]);
}

#[rstest]
fn halves_are_rounded_only_where_it_shows(#[values(F16, BF16)] dtype: DType) {
    as_each(dtype, Profile::STORAGE, |t| {
        let x = t.profiled(&Tensor::full(client(), dtype, [1], 4096).unwrap());
        let single = |expr: Expr| expr.cast(F32).eval().unwrap().to_vec::<f32>().unwrap()[0];
        assert_eq!([single(&x + 1 - &x), single(&x + 1), single((&x + 1).cast(dtype) - &x)], [1.0, 4096.0, 0.0]);
        assert_eq!([single((&x + 1).equal(&x)), single(x.equal(4097)), single(&x * 1e9 / 1e9)], [1.0, 1.0, 4096.0]);
    });
}

#[test]
fn a_division_is_exact_where_its_quotient_is() {
    let whole = Tensor::arange(client(), F32, 2000).unwrap();
    let (a, b) = (whole.unsqueeze(1).unwrap(), whole.slice(0, 1..).unwrap());
    let wrong = (&a * &b).eval().and_then(|products| (products / &b).not_equal(&a).eval()).unwrap();
    assert!(!wrong.to_vec::<bool>().unwrap().contains(&true));
}

#[test]
fn refusals() {
    let (x, integers) = (blank(F32, &[2, 3]), blank(I32, &[3]));
    assert_refused!((&x + &integers).eval(), TypeMismatch);
    assert_refused!((&x + blank(F32, &[2])).eval(), Broadcast);
    for wrong in [integers.exp(), !&x, &x << 1, x.if_else(1, &x), x.bitcast(F16), -x.is_nan(), integers.is_inf()] {
        assert_refused!(wrong.eval(), Type);
    }
    for untyped in [Expr::from(1), x.less(0).if_else(1, 2), Expr::index(0)] {
        assert_refused!(untyped.eval(), Expression);
    }
    for divisor in [2.0.into(), x.less(0).if_else(2.0, 255.0)] {
        assert_refused!((&integers / Expr::from(&divisor)).eval(), Option);
    }
    assert_refused!((&integers + 0.5).eval(), Scalar);
    assert_refused!((x.cast(U32) + Expr::index(2)).eval(), Axes);
    assert_refused!(x.exp().eval_into(&blank(F32, &[3])), ShapeMismatch);
    assert_refused!(x.exp().eval_into(&blank(F16, &[2, 3])), TypeMismatch);
    assert_refused!(x.slice(1, ..2).unwrap().exp().eval_into(&x.slice(1, 1..).unwrap()), Overlap);
    assert_refused!(map_into([(x.exp(), &x), (x.log(), &x)]), Overlap);
    assert_refused!(map([&x; 5]), TooLarge);
    assert_refused!((0..16).fold(Expr::from(&x), |sum, _| sum + blank(F32, &[1])).eval(), TooLarge);
    assert_refused!((0..1_000_000).fold(Expr::from(&x), |chain, _| chain.abs()).eval(), TooLarge);
    for float in FLOATS.into_iter().filter(|&float| device_has(float)) {
        // As a tree, this would have 2^200 nodes.
        let doubled = (0..200).fold(Expr::from(blank(float, &[1])), |x, _| &x + &x);
        assert_eq!(record(false, || doubled.eval().unwrap()).1.len(), 1);
    }
}
