//! How many kernels a stream of new shapes compiles.

use std::collections::HashSet;

use cubeops::testing::record;
use cubeops::{DType, Interpolate, InterpolateMode, ReduceOp, Result, ScanOp, Sort, Tensor};
use rstest::rstest;

use crate::harness::{Profile, Trial, blank};

/// The distinct kernels that `call` launches for some shapes, with a large GPU's plans.
fn kernels(
    dtype: DType,
    shapes: impl IntoIterator<Item = Vec<usize>>,
    call: impl Fn(&Tensor) -> Result<Tensor>,
) -> HashSet<String> {
    let (all, trial) = (blank(dtype, &[8 << 20]), Trial::new(0, Profile::Roomy));
    let mut tuning = trial.tuning;
    tuning.parallelism = 1056;
    let launched = |shape: Vec<usize>| {
        let x = trial.profiled(&all).with_tuning(tuning).slice(0, ..shape.iter().product::<usize>()).unwrap();
        let (result, kernels) = record(false, || call(&x.reshape(&shape)?));
        result.map(|_| kernels).unwrap()
    };
    shapes.into_iter().flat_map(launched).collect()
}

#[rstest]
fn reductions_of_rows_of_any_length(
    #[values(DType::F32, DType::F16)] dtype: DType,
    #[values(ReduceOp::Sum, ReduceOp::ArgMax)] kind: ReduceOp,
) {
    let shapes = (2..300).chain((300..60_000).step_by(131)).map(|len| vec![8, len]);
    let kernels = kernels(dtype, shapes, |x| cubeops::reduce(x, kind.over([1])));
    assert!((2..=8).contains(&kernels.len()), "{kernels:#?}");
}

#[rstest]
#[case::rows(|len| vec![2048, len], 1)]
#[case::columns(|len| vec![len, 768], 0)]
fn sums_of_a_matrix_with_one_side_of_any_length(#[case] shape: fn(usize) -> Vec<usize>, #[case] axis: isize) {
    let shapes = (2..300).chain((300..4000).step_by(31)).map(shape);
    let kernels = kernels(DType::F32, shapes, |x| cubeops::reduce(x, ReduceOp::Sum.over([axis])));
    assert!((2..=8).contains(&kernels.len()), "{kernels:#?}");
}

#[rstest]
fn running_sums_of_rows_of_any_length(#[values(DType::F32, DType::F16)] dtype: DType) {
    let shapes = (2..300).chain((300..200_000).step_by(131)).map(|len| vec![8, len]);
    let kernels = kernels(dtype, shapes, |x| cubeops::scan(x, ScanOp::Sum.along(1)));
    assert!((2..=8).contains(&kernels.len()), "{kernels:#?}");
}

/// A row's sums follow its vectors, so each width of those has its kernels.
#[test]
fn softmax_over_a_growing_context() {
    let kernels = kernels(DType::F32, (2..=4096).map(|len| vec![32, len]), |x| cubeops::softmax(x, -1));
    assert!((2..=8).contains(&kernels.len()), "{kernels:#?}");
}

#[test]
fn transposes_of_small_matrices() {
    let shapes = (2..500).step_by(3).flat_map(|rows| (2..500).step_by(19).map(move |columns| vec![rows, columns]));
    let kernels = kernels(DType::F32, shapes, |x| cubeops::permute(x, &[1, 0]));
    assert!((2..=8).contains(&kernels.len()), "{kernels:#?}");
}

#[rstest]
fn antialiased_thumbnails_of_any_photo(#[values(Interpolate::bilinear(), Interpolate::bicubic())] filter: Interpolate) {
    let (options, shapes) =
        (filter.antialias().size([224, 224]), (0..1000).map(|i| vec![1, 480 + i * 7 % 1100, 480 + i * 13 % 1100, 3]));
    let kernels = kernels(DType::U8, shapes, |x| cubeops::interpolate(&x.permuted(&[0, 3, 1, 2])?, &options));
    assert!((2..=4).contains(&kernels.len()), "{kernels:#?}");
}

#[test]
fn top_k_and_sorts_of_rows_of_any_length() {
    let shapes = |longest| (51..300).chain((300..longest).step_by(131)).map(|len| vec![8, len]);
    let selecting = kernels(DType::F32, shapes(200_000), |x| Ok(cubeops::top_k(x, 50)?.0));
    let sorting = kernels(DType::F32, shapes(32_000), |x| Ok(cubeops::sort(x, Sort::ascending())?.0));
    assert!((2..=8).contains(&selecting.len()), "{selecting:#?}");
    assert!((2..=8).contains(&sorting.len()), "{sorting:#?}");
}

#[rstest]
#[case::nearest(&[1, 256, 40, 40], |x: &_| cubeops::interpolate(x, Interpolate::nearest().scale(2.0)))]
#[case::bilinear(&[1, 256, 40, 40], |x: &_| cubeops::interpolate(x, Interpolate::bilinear().scale(2.0)))]
#[case::audio(&[1, 9, 800], |x: &_| cubeops::interpolate(x, Interpolate::new(InterpolateMode::Linear).scale(300.0)))]
#[case::argmax(&[1, 151_936], |x: &_| cubeops::reduce(x, ReduceOp::ArgMax.over([1])))]
#[case::sort(&[5000], |x: &_| Ok(cubeops::sort(x, Sort::ascending())?.0))]
fn small_work_is_one_launch(#[case] shape: &[usize], #[case] call: fn(&Tensor) -> Result<Tensor>) {
    let kernels = kernels(DType::F32, [shape.to_vec()], call);
    assert_eq!(kernels.len(), 1, "{kernels:#?}");
}
