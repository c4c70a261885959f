//! The error of each `f32` function, in units in the last place of the exact value.

use cubeops::reference::{self, Array};
use cubeops::{Activation, Binary, BinaryOp, DType, Tensor};
use rstest::rstest;

use crate::harness::{Trial, client, sweep};

const SAMPLES: usize = 200_000;

/// The worst error among the results that are normal numbers, and its operands.
fn worst(op: Binary, a: &[f32], b: &[f32]) -> (f64, f32, f32) {
    let [x, y] = [a, b].map(|values| Tensor::from_slice(client(), values, [values.len()]).unwrap());
    let got = cubeops::binary(op, &x, &y).unwrap().to_vec::<f32>().unwrap();
    let [x, y] = [a, b].map(|values| Array::from_fn(DType::F64, &[values.len()], |i| values[i].into()));
    let exact = reference::binary(op, x.view(), y.view());
    let errors = (0..a.len()).filter_map(|i| {
        let want = f64::from_bits(exact.bits(i));
        let ulp = 2f64.powf(want.abs().log2().floor() - 23.0);
        (want as f32).is_normal().then(|| ((f64::from(got[i]) - want).abs() / ulp, a[i], b[i]))
    });
    errors.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap()
}

/// Uniform up to `reach`, uniform up to 2, or any normal number but the very least.
fn draw(t: &mut Trial, reach: f64) -> Vec<f32> {
    let mut one = || match t.within(0..=2) {
        0 => t.uniform(-reach..=reach),
        1 => t.uniform(-2.0..=2.0),
        _ => t.uniform(-124.0..=127.9).exp2() * t.pick(&[1.0, -1.0]),
    };
    (0..SAMPLES).map(|_| one() as f32).collect()
}

/// An activation follows a product with 1.
#[rstest]
#[case(BinaryOp::Mul.then(Activation::Sigmoid), 90.0, 8.0)]
#[case(BinaryOp::Mul.then(Activation::Tanh), 10.0, 8.0)]
#[case(BinaryOp::Mul.then(Activation::Silu), 95.0, 8.0)]
#[case(BinaryOp::Mul.then(Activation::Gelu), 14.0, 18.0)]
#[case(BinaryOp::Atan2.into(), 10.0, 8.0)]
#[case(BinaryOp::MulSilu.into(), 190.0, 8.0)]
#[case(BinaryOp::Pow.into(), 30.0, 16.0)]
fn functions(#[case] op: Binary, #[case] reach: f64, #[case] most: f64) {
    sweep(op, [()], |t, ()| {
        let second = if op.activation.is_some() { vec![1.0; SAMPLES] } else { draw(t, reach) };
        let (error, a, b) = worst(op, &draw(t, reach), &second);
        assert!(error <= most, "{error:.1} ULP off at {a:e} and {b:e}");
    });
}

#[test]
fn large_powers() {
    sweep("large powers", [0.001, 0.1, 1.0, 20.0], |t, spread: f64| {
        let bases: Vec<f32> = (0..50_000).map(|_| t.uniform(-spread..=spread).exp2() as f32).collect();
        let exponents: Vec<f32> = bases.iter().map(|base| t.uniform(-125.0..=127.0) as f32 / base.log2()).collect();
        let (error, a, b) = worst(BinaryOp::Pow.into(), &bases, &exponents);
        assert!(error <= 16.0, "{error:.1} ULP off at {a:e} and {b:e}");
    });
}

#[test]
fn whole_powers_are_exact() {
    let pairs = (-4096..=4096i32).flat_map(|base| (0..=24).map(move |exponent| (base, exponent)));
    let (bases, exponents): (Vec<f32>, Vec<f32>) = pairs
        .filter(|&(base, exponent)| f64::from(base).powi(exponent).abs() < 16_777_216.0)
        .map(|(base, exponent)| (base as f32, exponent as f32))
        .unzip();
    assert_eq!(worst(BinaryOp::Pow.into(), &bases, &exponents).0, 0.0);
}
