//! Scans and compaction.

use cubeops::DType::{self, *};
use cubeops::reference::Array;
use cubeops::{Scalar, Scan, ScanOp, Tensor};
use rstest::rstest;

use crate::harness::Profile::{self, *};
use crate::harness::{
    FLOATS, Mirror, Op, Placement, Trial, Values, alone, as_each, assert_refused, blank, client, device, sweep,
    sweep_as,
};

fn any_scan(t: &mut Trial, dtype: DType, axis: isize) -> Scan {
    let kinds = Vec::from_iter(ScanOp::ALL.into_iter().filter(|&kind| (kind, dtype) != (ScanOp::Prod, Bool)));
    Scan { exclusive: t.one_in(2), reverse: t.one_in(2), ..t.pick(&kinds).along(axis) }
}

/// Terms whose running results stay within the tolerance in any order.
fn terms(t: &mut Trial, options: Scan, dtype: DType, shape: &[usize]) -> Array {
    match options.kind {
        ScanOp::Prod if dtype.is_float() => Array::from_fn(dtype, shape, |_| t.uniform(-0.02..=0.02).exp().into()),
        ScanOp::Min | ScanOp::Max if t.one_in(3) => t.array(dtype, shape, Values::Edges),
        _ => t.array(dtype, shape, Values::Ordinary),
    }
}

#[rstest]
fn any_type_axis_and_view(#[values(0, 1, 2)] round: usize) {
    sweep(("scans", round), DType::ALL.repeat(3), |t, dtype| {
        t.vary_parallelism();
        let budget = t.pick(&[300, 40_000]);
        let shape = t.shape(1..=4, budget);
        let axis = t.within(0..=shape.len() - 1);
        let axis = t.spell(axis, shape.len());
        let options = any_scan(t, dtype, axis);
        let placement = if t.one_in(8) { Placement::Broadcast } else { t.placement() };
        let elements = terms(t, options, dtype, &shape);
        let x = t.place(&elements, placement);
        t.check(&Op::Scan(options), &[x]);
    });
}

/// Each geometry, with one tile a row and with several.
#[rstest]
#[case::tiny_rows(&[700, 3], 1, "width: 1, across: false")]
#[case::short_rows(&[300, 64], 1, "width: 4, across: false")]
#[case::odd_rows(&[9, 1001], 1, "peels: true")]
#[case::long_rows(&[3, 20_001], 1, "tree: Some")]
#[case::short_columns(&[5, 2000], 0, "width: 4, across: true")]
#[case::long_columns(&[3000, 72], 0, "across: true")]
#[case::three_columns(&[2, 9000, 3], 1, "stride: 4")]
fn every_geometry(#[case] shape: &[usize], #[case] axis: isize, #[case] kernel: &str) {
    sweep_as((shape, axis), &[NoPlanes, Planes, Unrolled, Roomy, Minimum], [F32, I32], |t, dtype| {
        t.tuning.parallelism = 1;
        let options = any_scan(t, dtype, axis);
        let x = terms(t, options, dtype, shape);
        t.check_dense(&Op::Scan(options), &[&x]);
        t.expect(&format!("Scan {kernel}"));
    });
}

/// Some rows are shorter than a vector, and some end with their tile.
#[rstest]
fn small_work_of_any_length_and_alignment(#[values(U8, F16, F32)] dtype: DType) {
    sweep(("small", dtype), [1, 2, 3, 5, 15, 127, 128, 129, 1021, 1024, 2047, 2048].repeat(2), |t, len| {
        t.tuning.parallelism = 1024;
        let options = any_scan(t, dtype, 1);
        let (elements, placement) = (terms(t, options, dtype, &[7, len]), t.placement());
        let x = t.place(&elements, placement);
        t.check(&Op::Scan(options), &[x]);
    });
}

/// With and without a look-back, where the device has one.
#[rstest]
#[case::one_row(&[2_200_001])]
#[case::columns(&[70_001, 32])]
fn trees_of_several_levels(#[case] shape: &[usize], #[values(Minimum, Roomy)] profile: Profile) {
    as_each((shape, profile), &[profile], |t| {
        t.check_ordinary(&Op::Scan(ScanOp::Sum.along(0).exclusive()), U32, &[shape], Placement::Dense);
        t.expect(if t.capabilities.look_back { "Scan looks_back: true" } else { "NodeTotals" });
    });
}

#[rstest]
fn a_few_columns_take_large_tiles_under_a_look_back(
    #[values(2049, 9000)] len: usize,
    #[values(F32, I32, U8)] dtype: DType,
) {
    as_each((len, dtype), &[Roomy], |t| {
        let options = Scan { kind: t.pick(&[ScanOp::Sum, ScanOp::Min, ScanOp::Max]), ..any_scan(t, dtype, 0) };
        let x = terms(t, options, dtype, &[len, 3]);
        t.check_dense(&Op::Scan(options), &[&x]);
        t.expect(if t.capabilities.look_back { "Scan items: 32" } else { "Scan items: 8" });
    });
}

/// The first vector of a row stands in for those past its end.
#[rstest]
fn what_fills_a_tile_past_its_row_reaches_no_result(#[values(false, true)] reverse: bool) {
    sweep_as(reverse, &[NoPlanes, Planes, Roomy], [20, 1000, 1001, 8200], |t, len| {
        t.tuning.parallelism = 1;
        let x = Array::from_fn(F32, &[5, len], |i| Scalar::Float(if i % (2 * len) == 0 { f64::NAN } else { 1.0 }));
        t.check_dense(&Op::Scan(Scan { reverse, ..ScanOp::Sum.along(1) }), &[&x]);
    });
}

#[test]
fn an_exclusive_scan_starts_at_its_identity() {
    let cases = DType::ALL.into_iter().flat_map(|dtype| [ScanOp::Min, ScanOp::Max].map(|kind| (dtype, kind)));
    sweep("starts", cases, |t, (dtype, kind)| {
        t.check_ordinary(&Op::Scan(kind.along(0).exclusive()), dtype, &[&[3, 8]], Placement::Dense);
    });
}

#[test]
fn the_type_of_the_result() {
    sweep("dtype", [(U8, F32), (BF16, F32), (F32, F16), (Bool, I16), (I32, I64), (F32, U8)], |t, (from, to)| {
        let x = Array::from_fn(from, &[3, 700], |_| Scalar::Int(t.within(0..=3) as i128));
        t.check_dense(&Op::Scan(ScanOp::Sum.along(1).dtype(to)), &[&x]);
    });
    let bytes = Tensor::from_slice(client(), &[200u8, 100], [2]).unwrap();
    let wrapped = blank(U8, &[2]);
    cubeops::scan_into(&bytes, ScanOp::Sum.along(0), &wrapped).unwrap();
    assert_eq!(wrapped.to_vec::<u8>().unwrap(), [200, 44]);
}

#[test]
fn a_product_recovers_from_past_the_range() {
    sweep("products", FLOATS, |t, dtype| {
        let factor = |i: usize| Scalar::Float(if i < 2500 { 256.0 } else { 1.0 / 256.0 });
        t.check_dense(&Op::Scan(ScanOp::Prod.along(0)), &[&Array::from_fn(dtype, &[5000], factor)]);
    });
}

/// Each normal power of two, and some past both ends of the type. A driver may flush the subnormals between.
#[test]
fn a_product_of_every_size() {
    let (single, double) = ((F32, -152, -126), (F64, -1077, -1022));
    sweep("sizes", [single, double, single].repeat(4), |t, (dtype, vanishes, least)| {
        let pairs = (vanishes - 50..=vanishes).chain(least..50 - least).flat_map(|power: i32| {
            let [a, b] = [power / 2, power - power / 2].map(|half| 2f64.powi(half));
            [1.25 * a, b, -1.25 * a, 1.5 * b]
        });
        let factors = Vec::from_iter(pairs);
        let x = Array::from_fn(dtype, &[factors.len() / 2, 2], |i| factors[i].into());
        t.check_dense(&Op::Scan(ScanOp::Prod.along(1)), &[&x]);
    });
}

#[test]
fn a_long_sum_is_as_accurate_as_a_tree() {
    let len = 3_000_000;
    let sums = cubeops::scan(Tensor::full(client(), F32, [len], 0.1f32).unwrap(), ScanOp::Sum.along(0)).unwrap();
    let error = |(i, sum): (usize, f32)| (f64::from(sum) / (f64::from(0.1f32) * (i + 1) as f64) - 1.0).abs();
    let worst = sums.to_vec::<f32>().unwrap().into_iter().enumerate().map(error).fold(0.0, f64::max);
    assert!(worst < 1e-6, "{worst}");
}

#[test]
fn expressions_are_scanned_on_the_way() {
    let x = Tensor::from_slice(client(), &[1.0f32, -2.0, 3.0, -4.0], [2, 2]).unwrap();
    let scale = Tensor::from_slice(client(), &[10.0f32, 100.0], [2]).unwrap();
    let sums = |x| cubeops::testing::record(true, || cubeops::scan(x, ScanOp::Sum.along(0)).unwrap());
    let (squares, launched) = sums(x.square());
    assert_eq!((squares.to_vec::<f32>().unwrap(), launched.len()), (vec![1.0, 4.0, 10.0, 20.0], 1));
    assert_eq!(sums(&x * &scale).0.to_vec::<f32>().unwrap(), [10.0, -200.0, 40.0, -600.0]);
}

/// A GPU gets enough tiles for them to finish in another order each time.
#[rstest]
#[case::one_row(1, 1)]
#[case::rows(7, 1)]
#[case::columns(1, 96)]
fn every_run_gives_the_same_bits(#[case] rows: usize, #[case] columns: usize) {
    alone(("repeats", rows, columns), |t| {
        let (len, runs) = if device().software { (1 << 17, 2) } else { (1 << 25, 20) };
        let x = t.placed(F32, &[rows, len / rows / columns, columns], Values::Ordinary, Placement::Whole);
        let run = || cubeops::scan(&x.tensor, ScanOp::Sum.along(1)).unwrap().to_bytes().unwrap();
        let first = run();
        assert!((0..runs).all(|_| run() == first));
    });
}

/// Any byte but 0 is true.
fn any_mask(t: &mut Trial, len: usize) -> Mirror {
    let share = t.pick(&[0.0, 0.02, 0.5, 0.5, 1.0]);
    let mask =
        Array::from_bits(Bool, &[len], |_| if t.uniform(0.0..=0.999) < share { t.pick(&[1, 2, 255]) } else { 0 });
    let placement = t.placement();
    t.place(&mask, placement)
}

#[rstest]
fn compress_lists(#[values(Native, Packed, Planes, Roomy, Minimum)] profile: Profile) {
    sweep_as(("lists", profile), &[profile], [U8, F16, F32, I64].repeat(3), |t, dtype| {
        let len = t.pick(&[0, 1, 77, 1024, 4099, 8192, 70_001, 70_001]);
        let operands = [t.input(dtype, &[len], Values::Bits), any_mask(t, len)];
        t.check(&Op::Compress {}, &operands);
    });
}

#[test]
fn compress_rows() {
    sweep("rows", DType::ALL.repeat(2), |t, dtype| {
        let shape = t.shape(2..=4, 20_000);
        let operands = [t.input(dtype, &shape, Values::Bits), any_mask(t, shape[0])];
        t.check(&Op::Compress {}, &operands);
    });
}

#[test]
fn nonzero_of_any_type_and_view() {
    sweep("nonzero", DType::ALL.repeat(3), |t, dtype| {
        let shape = t.shape(0..=3, 30_000);
        let x = t.input(dtype, &shape, Values::Edges);
        t.check(&Op::Nonzero {}, &[x]);
    });
}

#[test]
fn refusals() {
    let (x, mask, count) = (blank(F32, &[6, 2]), blank(Bool, &[6]), blank(U32, &[1]));
    assert_refused!(cubeops::scan(&x, ScanOp::Sum.along(2)), Axes);
    assert_refused!(cubeops::scan(blank(F32, &[]), ScanOp::Sum.along(0)), Axes);
    assert_refused!(cubeops::scan(&mask, ScanOp::Prod.along(0)), Type);
    assert_refused!(cubeops::scan(&x, ScanOp::Max.along(0).dtype(F16)), Option);
    assert_refused!(cubeops::scan_into(&x, ScanOp::Sum.along(0), &x), Overlap);
    assert_refused!(cubeops::compress(&x, blank(U8, &[6])), Type);
    assert_refused!(cubeops::compress(&x, blank(Bool, &[6, 2])), ShapeMismatch);
    assert_refused!(cubeops::compress(&blank(F32, &[]), &mask), Shape);
    assert_refused!(cubeops::compress_into(&x, &mask, &x, &count), Overlap);
    assert_refused!(cubeops::compress_into(&x, &mask, &blank(F32, &[6, 2]), &blank(U32, &[2])), Shape);
    assert_refused!(cubeops::nonzero_into(&x, &blank(U16, &[12]), &count), Type);
    assert_refused!(cubeops::nonzero_into(blank(F32, &[1]), &count, &count), Overlap);
    assert_refused!(blank(U8, &[]).broadcast_to([1 << 32]).and_then(cubeops::nonzero), TooLarge);
}
