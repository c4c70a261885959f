//! The error of each `f32` function, in units in the last place of the exact value. `--nocapture` prints it.

use cubeops::DType;
use cubeops::reference::Array;
use cubeops::testing::job::upload;
use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{Trial, client, op, sweep};

const SAMPLES: usize = 200_000;

/// The worst error of an expression among the results that are normal numbers, and its operands there. A unit is never
/// less than `least`.
fn worst(formula: &Value, operands: &[&[f32]], least: f64) -> (f64, Vec<f32>) {
    let op = op(json!({"op": "map", "outputs": {"out": formula}}));
    let arrays = |dtype| Vec::from_iter(operands.iter().map(|x| Array::from_fn(dtype, &[x.len()], |i| x[i].into())));
    let tensors = Vec::from_iter(arrays(DType::F32).iter().map(|x| upload(client(), x).unwrap()));
    let got = op.allocate(client(), &tensors).unwrap()[0].to_vec::<f32>().unwrap();
    let doubles = arrays(DType::F64);
    let exact = op.reference(&Vec::from_iter(doubles.iter().map(Array::view))).remove(0);
    let errors = (0..got.len()).filter_map(|i| {
        let want = f64::from_bits(exact.bits(i));
        let ulp = 2f64.powf(want.abs().log2().floor() - 23.0).max(least);
        (want as f32).is_normal().then(|| (((f64::from(got[i]) - want) / ulp).abs(), i))
    });
    let (error, i) = errors.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
    (error, operands.iter().map(|x| x[i]).collect())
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

/// The last number is the bound that the manual states.
#[rstest]
#[case("sqrt", 1e4, 2.0)]
#[case("rsqrt", 1e4, 3.0)]
#[case("exp", 89.0, 2.0)]
#[case("expm1", 89.0, 4.0)]
#[case("log", 1e4, 5.0)]
#[case("log1p", 10.0, 5.0)]
#[case("sin", 8e3, 3.0)]
#[case("cos", 8e3, 3.0)]
#[case("erf", 5.0, 4.0)]
#[case("sigmoid", 90.0, 8.0)]
#[case("tanh", 10.0, 8.0)]
#[case("silu", 95.0, 8.0)]
#[case("gelu", 14.0, 18.0)]
#[case("gelu_tanh", 11.0, 400.0)]
#[case("div", 1e4, 8.0)]
#[case("atan2", 10.0, 8.0)]
#[case("mul_silu", 190.0, 8.0)]
#[case("pow", 30.0, 16.0)]
fn functions(#[case] name: &str, #[case] reach: f64, #[case] most: f64) {
    sweep(name, [()], |t, ()| {
        let (mut a, b) = (draw(t, reach), draw(t, reach));
        // Near their zeros, these two are held to 2^-28 a unit.
        let least = if ["sin", "cos"].contains(&name) { 0.5f64.powi(28) } else { 0.0 };
        let (error, at) = if name.parse::<cubeops::BinaryOp>().is_ok() {
            worst(&json!([name, "a", "b"]), &[&a, &b], least)
        } else {
            a.extend(
                (0..1000)
                    .map(|_| f32::from_bits(t.within(1..=1 << 23) as u32))
                    .filter(|_| name.contains("sqrt") || name == "log"),
            );
            worst(&json!([name, "a"]), &[&a], least)
        };
        println!("{name}: {error:.1} ULP");
        assert!(error <= most, "{error:.1} ULP off at {at:?}");
    });
}

#[test]
fn large_powers() {
    sweep("large powers", [0.001, 0.1, 1.0, 20.0], |t, spread: f64| {
        let bases: Vec<f32> = (0..50_000).map(|_| t.uniform(-spread..=spread).exp2() as f32).collect();
        let exponents: Vec<f32> = bases.iter().map(|base| t.uniform(-125.0..=127.0) as f32 / base.log2()).collect();
        let (error, at) = worst(&json!(["pow", "a", "b"]), &[&bases, &exponents], 0.0);
        assert!(error <= 16.0, "{error:.1} ULP off at {at:?}");
    });
}

#[test]
fn whole_powers_are_exact() {
    let pairs = (-4096..=4096i32).flat_map(|base| (0..=24).map(move |exponent| (base, exponent)));
    let (bases, exponents): (Vec<f32>, Vec<f32>) = pairs
        .filter(|&(base, exponent)| f64::from(base).powi(exponent).abs() < 16_777_216.0)
        .map(|(base, exponent)| (base as f32, exponent as f32))
        .unzip();
    assert_eq!(worst(&json!(["pow", "a", "b"]), &[&bases, &exponents], 0.0).0, 0.0);
}
