//! Each call that is taken over, against Burn's backend on the CPU.

use burn::tensor::module::{embedding, interpolate};
use burn::tensor::ops::{InterpolateMode, InterpolateOptions};
use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor, TensorData};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rstest::rstest;

use crate::device::{assert_close, read};
use crate::{Launches, counted, installed, random};

/// Checks that a program gives the CPU's result, and says whose kernels it launched.
fn agrees<const D: usize>(program: impl Fn(&mut Xoshiro256PlusPlus, &Device) -> Tensor<D>) -> Launches {
    let (_turn, device) = installed();
    let run = |device: Device| read(&program(&mut Xoshiro256PlusPlus::seed_from_u64(0), &device.autodiff()));
    let (actual, launches) = counted(&device, || run(device.clone()));
    assert_close(&actual, &run(Device::flex()), 2e-5);
    launches
}

fn ids<const D: usize>(rng: &mut Xoshiro256PlusPlus, shape: [usize; D], end: i32, device: &Device) -> Tensor<D, Int> {
    let ids: Vec<i32> = (0..shape.iter().product()).map(|_| rng.random_range(0..end)).collect();
    Tensor::from_data(TensorData::new(ids, shape), device)
}

fn gradient<const D: usize, const E: usize>(
    rng: &mut Xoshiro256PlusPlus,
    x: Tensor<D>,
    of: impl Fn(Tensor<D>) -> Tensor<E>,
) -> Tensor<D> {
    let x = x.require_grad();
    let y = of(x.clone());
    let weights = random(rng, y.dims(), &y.device());
    x.grad(&(y * weights).sum().backward()).unwrap()
}

type Rows = fn(Tensor<2>) -> Tensor<2>;

#[rstest]
#[case::topk(|x: Tensor<2>| x.topk(20, 1))]
#[case::topk_of_columns(|x: Tensor<2>| x.transpose().topk(20, 0))]
#[case::argtopk(|x: Tensor<2>| x.argtopk(20, 1).float())]
#[case::topk_with_indices(|x: Tensor<2>| { let (values, indices) = x.inner().topk_with_indices(20, 1); values + indices.float() })]
#[case::topk_of_integers(|x: Tensor<2>| (x * 1e4).int().topk(20, 1).float())]
#[case::cumsum(|x: Tensor<2>| (x * 2.0).cumsum(1) + 1.0)]
#[case::cumsum_of_integers(|x: Tensor<2>| (x * 9.0).int().cumsum(1).float())]
#[case::cumprod(|x: Tensor<2>| (x * 0.01 + 1.0).cumprod(1))]
#[case::cummin(|x: Tensor<2>| x.cummin(1))]
#[case::cummax(|x: Tensor<2>| x.transpose().cummax(0))]
fn burn_calls_on_rows_are_taken_over(#[case] call: Rows) {
    assert!(agrees(|rng, device| call(random(rng, [6, 3000], device))).ours > 0);
}

#[rstest]
#[case::topk(|x: Tensor<2>| x.topk(20, 1))]
#[case::cumsum(|x: Tensor<2>| x.cumsum(1))]
fn burn_gradients_of_rows_are_right(#[case] call: Rows) {
    let program = |rng: &mut _, device: &_| {
        let x = random(rng, [6, 3000], device);
        gradient(rng, x, call)
    };
    assert!(agrees(program).ours > 0);
}

#[test]
fn burn_categorical_draws_what_has_weight() {
    let launches = agrees(|_, device| {
        Tensor::<1, Int>::from_ints([7, 2999], device).one_hot::<2>(3000).float().categorical(3).float()
    });
    assert!(launches.ours > 0);
}

#[rstest]
#[case(InterpolateMode::Nearest, true)]
#[case(InterpolateMode::Bilinear, false)]
#[case(InterpolateMode::Bilinear, true)]
#[case(InterpolateMode::Bicubic, false)]
#[case(InterpolateMode::Bicubic, true)]
fn burn_interpolate_and_its_gradient_are_taken_over(
    #[case] mode: InterpolateMode,
    #[case] align_corners: bool,
    #[values([96, 150], [24, 37])] size: [usize; 2],
    #[values(false, true)] channels_last: bool,
) {
    let options = InterpolateOptions::new(mode).with_align_corners(align_corners).with_output_size(size);
    let resize = |x: Tensor<4>| interpolate(if channels_last { x.permute([0, 3, 1, 2]) } else { x }, options.clone());
    let shape = if channels_last { [2, 48, 64, 8] } else { [2, 8, 48, 64] };
    let forward = agrees(|rng, device| resize(random(rng, shape, device)));
    let both = agrees(|rng, device| {
        let x = random(rng, shape, device);
        gradient(rng, x, resize)
    });
    assert!(both.ours > forward.ours, "{forward:?} {both:?}");
}

#[rstest]
fn burn_select_assign_is_taken_over(
    #[values(IndexingUpdateOp::Assign, IndexingUpdateOp::Add, IndexingUpdateOp::Min, IndexingUpdateOp::Max)]
    update: IndexingUpdateOp,
    #[values(false, true)] keeps_input: bool,
) {
    let launches = agrees(|rng, device| {
        let (x, values) = (random(rng, [5, 300], device), random(rng, [5, 2000], device));
        let kept = keeps_input.then(|| x.clone());
        let assigned = x.select_assign(1, ids(rng, [2000], 300, device), values, update);
        Tensor::cat([assigned].into_iter().chain(kept).collect(), 0)
    });
    assert!(launches.ours > 0);
}

#[test]
fn burn_embedding_gradient_is_taken_over() {
    let launches = agrees(|rng, device| {
        let (table, tokens) = (random(rng, [100, 24], device), ids(rng, [4, 500], 100, device));
        gradient(rng, table, |table| embedding(table, tokens.clone()))
    });
    assert!(launches.ours > 0);
}

#[test]
fn burn_keeps_what_cubeops_lacks() {
    let lanczos = InterpolateOptions::new(InterpolateMode::Lanczos3).with_output_size([9, 9]);
    assert_eq!(agrees(|rng, device| interpolate(random(rng, [1, 2, 6, 6], device), lanczos.clone())).ours, 0);
    let products = agrees(|rng, device| {
        let (x, values) = (random(rng, [300, 4], device), random(rng, [2000, 4], device));
        x.select_assign(0, ids(rng, [2000], 300, device), values, IndexingUpdateOp::Mul)
    });
    assert_eq!(products.ours, 0);
}

#[test]
fn burn_plans_replay_on_other_shapes() {
    for len in [3000, 2500, 4001] {
        assert!(agrees(|rng, device| (random(rng, [3, len], device) + 0.5).cumsum(1).topk(20, 1)).ours > 0);
    }
}

/// The same program with our kernels, and with Burn's.
fn both_ways<const D: usize>(program: impl Fn(&Device) -> Tensor<D>) -> [Vec<f32>; 2] {
    let (_turn, device) = installed();
    [true, false].map(|all| {
        cubeops::burn::take_all_sizes(all);
        let (result, launches) = counted(&device, || read(&program(&device)));
        assert_eq!(launches.ours > 0, all);
        result
    })
}

/// At these sizes PyTorch's rounded scale picks other pixels.
#[rstest]
fn burn_nearest_picks_the_pixels_that_burn_picks(
    #[values(InterpolateMode::Nearest, InterpolateMode::NearestExact)] mode: InterpolateMode,
    #[values(([224, 200], [384, 384]), ([480, 112], [224, 96]))] sizes: ([usize; 2], [usize; 2]),
) {
    let ([height, width], options) = (sizes.0, InterpolateOptions::new(mode).with_output_size(sizes.1));
    let [ours, burns] = both_ways(|device| {
        interpolate(random(&mut Xoshiro256PlusPlus::seed_from_u64(0), [1, 1, height, width], device), options.clone())
    });
    assert!(ours == burns);
}

#[test]
fn burn_select_assign_skips_a_negative_index() {
    let (_turn, device) = installed();
    let (indices, values) = (Tensor::from_ints([-1, 0], &device), Tensor::from_floats([5.0, 7.0], &device));
    let assigned = Tensor::<1>::zeros([3], &device).select_assign(0, indices, values, IndexingUpdateOp::Add);
    assert_eq!(read(&assigned), [7.0, 0.0, 0.0]);
}
