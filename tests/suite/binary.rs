//! `binary`: every operator on every type, then views, scalars and refusals.

use cubeops::BinaryOp::{self, *};
use cubeops::reference::{Array, decode, encode, to_f64};
use cubeops::{Activation, Binary, DType, Operand, Scalar, Tensor, binary, binary_into};
use half::{bf16, f16};
use rstest::rstest;

use crate::harness::{
    Mirror, Op, Placement, Profile, Trial, Values, activations, as_each, assert_refused, blank, client, edge_cases,
    numbers, sweep, takes,
};

/// An operator that takes this type, now and then with an activation or a result type.
fn any_operator(t: &mut Trial, dtype: DType) -> Binary {
    let kinds: Vec<_> = BinaryOp::ALL.into_iter().filter(|&kind| takes(kind, dtype)).collect();
    let kind = t.pick(&kinds);
    if kind.is_comparison() && t.one_in(2) {
        let results: Vec<_> = DType::ALL.into_iter().filter(|&result| t.capabilities.computes(result)).collect();
        kind.result(t.pick(&results))
    } else if !kind.is_comparison() && dtype != DType::Bool && t.one_in(3) {
        kind.then(t.pick(activations(dtype)))
    } else {
        kind.into()
    }
}

/// Two operands that hold every pair of these values, and then random ones.
fn every_pair(t: &mut Trial, dtype: DType, values: &[u64]) -> [Mirror; 2] {
    let n = values.len();
    [1, n].map(|period| {
        let mut elements = Array::from_bits(dtype, &[n * n], |i| values[i / period % n]);
        for tail in [Values::Ordinary, Values::Bits] {
            elements.bytes.extend(t.array(dtype, &[1024], tail).bytes);
            elements.shape[0] += 1024;
        }
        t.place(&elements, Placement::Dense)
    })
}

#[rstest]
fn every_operator_on_every_type(#[values(0, 1, 2, 3, 4, 5)] sixth: usize) {
    let kinds = BinaryOp::ALL.into_iter().skip(sixth).step_by(6);
    sweep(("operators", sixth), kinds.flat_map(|kind| DType::ALL.map(|dtype| (kind, dtype))), |t, (kind, dtype)| {
        let op = Op::Binary(kind.into());
        if !takes(kind, dtype) {
            assert_refused!(binary(kind, &blank(dtype, &[4]), &blank(dtype, &[4])), Type);
        } else if dtype.is_integer() && dtype.size() == 1 {
            let operands = every_pair(t, dtype, &Vec::from_iter(0..256));
            for &profile in Profile::STORAGE {
                t.set_profile(profile);
                t.check_placed(&op, &operands, Placement::Dense);
            }
        } else {
            let operands = every_pair(t, dtype, &edge_cases(dtype));
            t.check_placed(&op, &operands, Placement::Dense);
            if !t.capabilities.computes(dtype) {
                t.set_profile(Profile::Native);
                t.check_placed(&op, &operands, Placement::Dense);
            }
        }
    });
}

#[test]
fn activation_on_every_type() {
    let cases = numbers().into_iter().flat_map(|dtype| activations(dtype).iter().map(move |&then| (dtype, then)));
    sweep("activations", cases, |t, (dtype, activation)| {
        let operands = every_pair(t, dtype, &edge_cases(dtype));
        t.check_placed(&Op::Binary(Add.then(activation)), &operands, Placement::Dense);
    });
}

/// A driver may flush a subnormal sum, and `mod` adds the divisor to a remainder of the other sign.
#[test]
fn mod_keeps_subnormals() {
    sweep("tiny mod", [DType::BF16, DType::F32, DType::F64], |t, dtype| {
        let (point, sign) = (encode(dtype, f64::INFINITY.into()).trailing_zeros(), 8 * dtype.size() - 1);
        let operands = [(); 2].map(|()| {
            let random = t.array(dtype, &[4000], Values::Bits);
            let tiny = Array::from_bits(dtype, &[4000], |i| {
                let highest = t.pick(&[1, 30, 70]);
                random.bits(i) & (1 << sign | ((1 << point) - 1)) | (t.within(0..=highest) as u64) << point
            });
            t.place(&tiny, Placement::Dense)
        });
        t.check_placed(&Op::Binary(Mod.into()), &operands, Placement::Dense);
    });
}

/// Adding half an ulp makes a tie of every finite value, and multiplying by 1.5 of every other one.
#[rstest]
fn every_half_precision_pattern(#[values(DType::F16, DType::BF16)] dtype: DType) {
    as_each(dtype, Profile::STORAGE, |t| {
        let patterns = Array::from_bits(dtype, &[1 << 16], |i| i as u64);
        let value = |bits: usize| to_f64(decode(dtype, bits as u64));
        let half_ulps = Array::from_fn(dtype, &[1 << 16], |i| ((value(i | 1) - value(i & !1)) / 2.0).into());
        let constant = |value: f64| Array::from_bits(dtype, &[1 << 16], |_| encode(dtype, value.into()));
        let neighbours = Array::from_bits(dtype, &[1 << 16], |i| i as u64 + 1);
        let cases = [(Add, half_ulps), (Min, constant(f64::INFINITY)), (Less, neighbours)];
        for (kind, other) in cases.into_iter().chain([1.0, 1.5, 0.5].map(|factor| (Mul, constant(factor)))) {
            t.check_dense(&Op::Binary(kind.into()), &[&patterns, &other]);
        }
        t.check_dense(&Op::Binary(Mul.then(Activation::Gelu)), &[&patterns, &constant(1.0)]);
    });
}

#[rstest]
fn random_views(#[values(3, 8)] max_rank: usize) {
    let types = DType::ALL.into_iter().cycle().take(4 * DType::ALL.len());
    sweep(("binary views", max_rank), types, |t, dtype| {
        let full = t.shape(0..=max_rank, 20_000);
        let operands = [(); 2].map(|()| {
            let shape = if t.one_in(2) { full.clone() } else { t.broadcastable(&full) };
            t.input(dtype, &shape, Values::Ordinary)
        });
        let op = any_operator(t, dtype);
        t.check(&Op::Binary(op), &operands);
    });
}

#[rstest]
#[case::per_channel(&[2, 5, 7, 9], &[5, 1, 1], Placement::Dense)]
#[case::channels_last(&[2, 3, 16, 20], &[3, 1, 1], Placement::ChannelsLast)]
#[case::odd_rows(&[67, 33], &[33], Placement::Dense)]
#[case::short_rows(&[1001, 3], &[1001, 1], Placement::Dense)]
#[case::outer(&[65, 1], &[1, 129], Placement::Dense)]
#[case::transposed(&[3, 70, 45], &[3, 70, 45], Placement::ChannelsLast)]
#[case::rank_0(&[], &[], Placement::Offset)]
#[case::empty(&[3, 0, 2], &[1, 2], Placement::Dense)]
fn common_shapes(#[case] a: &[usize], #[case] b: &[usize], #[case] placement: Placement) {
    sweep((a, b), [DType::U8, DType::BF16, DType::F32], |t, dtype| {
        let operands =
            [t.placed(dtype, a, Values::Ordinary, placement), t.placed(dtype, b, Values::Ordinary, Placement::Dense)];
        t.check_placed(&Op::Binary(Sub.into()), &operands, placement);
        t.check_allocating(&Op::Binary(Sub.into()), &operands);
    });
}

/// Such as an alpha for each pixel. Its values are a vector of their own where those are aligned.
#[rstest]
fn a_value_for_every_few_elements(#[values(2, 4, 8)] copies: usize) {
    sweep(copies, [DType::U8, DType::F16, DType::F32].repeat(2), |t, dtype| {
        t.capabilities.checked = true;
        let shapes = [&[5, 24, copies][..], &[24, 1]];
        for placement in [Placement::Offset, Placement::Padded, Placement::Dense] {
            t.check_ordinary(&Op::Binary(Sub.into()), dtype, &shapes, placement);
        }
        // A device that converts halves has vectors of four.
        let size = if dtype == DType::F16 && t.capabilities.rounds_halves && !t.capabilities.narrow {
            4
        } else {
            dtype.size()
        };
        t.expect(&if copies * size < 16 { format!("Stream Copies({copies})") } else { "Stream Repeated".into() });
    });
}

#[rstest]
fn lengths_and_offsets_around_a_vector(#[values(DType::I8, DType::F16, DType::F32)] dtype: DType) {
    as_each(("lengths", dtype), Profile::STORAGE, |t| {
        for len in (0..=35).chain([255, 256, 257, 4095, 4096, 4097]) {
            for placement in [Placement::Whole, Placement::Offset] {
                t.check_ordinary(&Op::Binary(Add.into()), dtype, &[&[len], &[len]], placement);
            }
        }
        t.expect("Stream");
    });
}

#[rstest]
fn host_scalars(#[values(0, 1)] side: usize) {
    sweep(("scalars", side), DType::ALL, |t, dtype| {
        t.capabilities.max_cubes = t.capabilities.max_cubes.max(256);
        let shape = t.shape(0..=3, 3000);
        let scalar = t.input(dtype, &[], Values::Ordinary);
        let (op, x) = (any_operator(t, dtype), t.input(dtype, &shape, Values::Ordinary));
        let (tensor, mut operands) = (t.profiled(&x.tensor), vec![x]);
        let mut sides = [Operand::from(&tensor); 2];
        sides[side] = scalar.host().get(0).into();
        operands.insert(side, scalar);
        let placement = t.placement();
        let outputs = t.outputs(&Op::Binary(op), &operands, placement);
        match binary_into(op, sides[0], sides[1], &outputs[0].tensor) {
            Ok(()) => t.compare(&Op::Binary(op), &operands, &outputs),
            refused => assert!(!t.supports(&Op::Binary(op), &operands), "{refused:?}"),
        }
    });
}

#[test]
fn a_scalar_takes_the_tensors_type() {
    let x = Tensor::from_slice(client(), &[1u8, 250], [2]).unwrap();
    assert_eq!(binary(Add, &x, 10).unwrap().to_vec::<u8>().unwrap(), [11, 4]);
    assert_eq!(binary(Sub, 255.0, &x).unwrap().to_vec::<u8>().unwrap(), [254, 5]);
    for scalar in [Scalar::Int(256), Scalar::Int(-1), Scalar::Float(0.5), Scalar::Float(f64::NAN)] {
        assert_refused!(binary(Add, &x, scalar), Scalar);
    }
    assert!(binary(Add, 1, 2).is_err(), "two scalars name no device");
}

#[test]
fn arithmetic_on_halves_takes_a_host_number_as_f32() {
    as_each("fine scalars", Profile::STORAGE, |t| {
        let x = t.profiled(&Tensor::from_slice(client(), &[0.5, 60000.0, 0.1].map(f16::from_f32), [3]).unwrap());
        let halves = |y: cubeops::Result<Tensor>| y.unwrap().to_vec::<f16>().unwrap();
        assert_eq!(halves(binary(Mul, &x, 65536))[0], f16::from_f32(32768.0));
        assert_eq!(halves(binary(Mul, 1e-8, &x))[1], f16::from_f32(6e-4));
        assert_eq!(binary(Equal, &x, 0.1).unwrap().to_vec::<bool>().unwrap(), [false, false, true]);
        let x = t.profiled(&Tensor::from_slice(client(), &[bf16::from_f32(256.0); 11], [11]).unwrap());
        assert_eq!(binary(Sub, 257, &x).unwrap().to_vec::<bf16>().unwrap(), [bf16::ONE; 11]);
    });
}

#[test]
fn an_integer_division_refuses_a_float() {
    let bytes = Tensor::from_slice(client(), &[255u8, 254], [2]).unwrap();
    for refusal in [binary(Div, &bytes, 255.0), binary(Div, 255.0f32, &bytes)] {
        assert!(refusal.unwrap_err().to_string().contains("cast"));
    }
    assert_eq!(binary(Div, &bytes, 255).unwrap().to_vec::<u8>().unwrap(), [1, 0]);
}

#[rstest]
#[case::left(&[0])]
#[case::right(&[1])]
#[case::both(&[0, 1])]
fn in_place(#[case] sides: &[usize]) {
    sweep(("in place", sides), numbers(), |t, dtype| {
        let (shape, placement) = (t.shape(1..=3, 10_000), t.placement());
        let out = t.placed(dtype, &shape, Values::Ordinary, placement);
        let other = t.broadcastable(&shape);
        let mut operands = vec![t.input(dtype, &other, Values::Ordinary); 2];
        sides.iter().for_each(|&side| operands[side] = out.clone());
        let kind = t.pick(&[Add, Mul, Sub]);
        t.check_into(&Op::Binary(kind.into()), &operands, &[out]);
    });
}

#[test]
fn one_tensor_as_both_operands() {
    sweep("square", [DType::I16, DType::F32], |t, dtype| {
        let x = t.input(dtype, &[33, 33], Values::Ordinary);
        t.check(&Op::Binary(Mul.into()), &[x.clone(), x]);
    });
}

#[test]
fn refusals() {
    let (x, bytes) = (blank(DType::F32, &[2, 3]), blank(DType::U8, &[2, 3]));
    assert_refused!(binary(Add, &x, &blank(DType::F32, &[4])), Broadcast);
    assert_refused!(binary(Add, &x, &bytes), TypeMismatch);
    assert_refused!(binary(Add.then(Activation::Tanh), &bytes, &bytes), Type | Option);
    assert_refused!(binary(Less.then(Activation::Relu), &x, &x), Option);
    assert_refused!(binary(Add.result(DType::I32), &x, &x), Option);
    assert_refused!(binary_into(Add, &x, &x, &bytes), TypeMismatch);
    assert_refused!(binary_into(Less, &x, &x, &blank(DType::F32, &[2, 3])), TypeMismatch);
    assert_refused!(binary_into(Add, &x, &x, &blank(DType::F32, &[3, 2])), ShapeMismatch);

    let message = binary(Add, &x, &blank(DType::F32, &[4])).unwrap_err().to_string();
    assert!(["binary", "[2, 3]", "[4]"].iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn overlap_is_refused_unless_the_views_are_identical() {
    let square = blank(DType::F32, &[4, 4]);
    let [top, middle] = [0..2, 1..3].map(|rows| square.slice(0, rows).unwrap());
    assert_refused!(binary_into(Add, &top, 1, &middle), Overlap);
    assert_refused!(binary_into(Add, &square.permuted(&[1, 0]).unwrap(), 1, &square), Overlap);
    assert_refused!(binary_into(Add, &square, &square.slice(0, 0..1).unwrap(), &square), Overlap);
    for strides in [[0, 1], [1, 1], [3, 1]] {
        let out = blank(DType::F32, &[16]).view([4, 4], strides, 0).unwrap();
        assert_refused!(binary_into(Add, &square, 1, &out), Overlap);
    }
}

#[test]
fn silu_is_right_where_only_its_exponential_is_subnormal() {
    as_each("silu", &[Profile::Native], |t| {
        let [a, b] = [[f64::INFINITY, 1e38, 1e30], [-89.0, -89.0, -90.0]]
            .map(|x| Array::from_fn(DType::F32, &[3], |i| x[i].into()));
        t.check_dense(&Op::Binary(MulSilu.into()), &[&a, &b]);
    });
}
