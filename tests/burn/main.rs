//! Compares the Burn adapter with Burn's own results, and its gradients with finite differences.

mod device;

use burn::tensor::kind::Basic;
use burn::tensor::module::interpolate;
use burn::tensor::ops::{InterpolateMode as BurnMode, InterpolateOptions};
use burn::tensor::quantization::QuantScheme;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use cubeops::{Error, Interpolate, InterpolateMode, Result, Sample, Sort, TopK, burn::TensorExt};
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};
use rstest::rstest;

use self::device::{assert_close, device, read};

/// The gap between neighbouring values of [`shuffled`].
const GAP: f32 = 0.125;

/// Distinct values, since Burn's sort is not stable.
fn shuffled<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    let count: usize = shape.iter().product();
    let mut values: Vec<f32> = (0..count).map(|i| (i as f32 - (count / 2) as f32) * GAP).collect();
    values.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(count as u64));
    Tensor::from_data(TensorData::new(values, shape), &device())
}

#[track_caller]
fn assert_same<const D: usize, K: Basic>(ours: &Tensor<D, K>, burns: &Tensor<D, K>) {
    assert_eq!((ours.dims(), ours.dtype()), (burns.dims(), burns.dtype()));
    assert_eq!(read(ours), read(burns));
}

/// How an input of shape `[2, 3, 5, 7]` lies in Burn's hands.
#[derive(Clone, Copy, Debug)]
enum Layout {
    Dense,
    /// Rows shorter than their stride.
    Padded,
    /// The end of a longer buffer.
    Offset,
    ChannelsLast,
    /// Not yet computed, if fusion is on.
    Pending,
}

impl Layout {
    fn input(self) -> Tensor<4> {
        match self {
            Self::Dense => shuffled([2, 3, 5, 7]),
            Self::Padded => shuffled([2, 3, 5, 64]).narrow(3, 0, 7),
            Self::Offset => shuffled([66, 3, 5, 7]).narrow(0, 64, 2),
            Self::ChannelsLast => shuffled([2, 5, 7, 3]).permute([0, 3, 1, 2]),
            Self::Pending => shuffled([2, 3, 5, 7]) * 2.0 + 1.0,
        }
    }

    fn inputs() -> [Tensor<4>; 5] {
        [Self::Dense, Self::Padded, Self::Offset, Self::ChannelsLast, Self::Pending].map(Self::input)
    }
}

#[rstest]
fn burn_sorts_agree(#[values(-1, 1)] axis: isize, #[values(false, true)] descending: bool) -> Result<()> {
    let options = Sort { descending, ..Sort::ascending().axis(axis) };
    for x in Layout::inputs() {
        let (values, indices) = x.clone().cubeops_sort(options)?;
        let alone = x.clone().cubeops_argsort(options)?;
        let expected = if descending { x.sort_descending_with_indices(axis) } else { x.sort_with_indices(axis) };
        assert_same(&values, &expected.0);
        assert_same(&indices, &expected.1);
        assert_same(&alone, &expected.1);
    }
    Ok(())
}

#[rstest]
fn burn_top_k_agrees(#[values(-1, 2)] axis: isize) -> Result<()> {
    for x in Layout::inputs() {
        let (values, indices) = x.clone().cubeops_top_k(TopK::largest(3).axis(axis))?;
        let expected = x.topk_with_indices(3, axis);
        assert_same(&values, &expected.0);
        assert_same(&indices, &expected.1);
    }
    Ok(())
}

#[rstest]
#[case(InterpolateMode::Nearest, BurnMode::Nearest, false)]
#[case(InterpolateMode::Bilinear, BurnMode::Bilinear, false)]
#[case(InterpolateMode::Bilinear, BurnMode::Bilinear, true)]
#[case(InterpolateMode::Bicubic, BurnMode::Bicubic, false)]
fn burn_interpolate_agrees(
    #[case] mode: InterpolateMode,
    #[case] burns: BurnMode,
    #[case] align_corners: bool,
) -> Result<()> {
    let options = Interpolate { align_corners, ..Interpolate::new(mode).size([10, 16]) };
    let burns = InterpolateOptions::new(burns).with_align_corners(align_corners).with_output_size([10, 16]);
    for x in Layout::inputs() {
        let resized = x.clone().cubeops_interpolate(&options)?;
        assert_eq!(resized.dims(), [2, 3, 10, 16]);
        assert_close(&read(&resized), &read(&interpolate(x, burns.clone())), 1e-5);
    }
    Ok(())
}

#[test]
fn burn_permute_agrees() -> Result<()> {
    let repeated = shuffled([2, 1, 5, 1]).expand([2, 3, 5, 7]);
    for x in Layout::inputs().into_iter().chain([repeated]) {
        assert_same(&x.clone().cubeops_permute([2, 0, -1, 1])?, &x.permute([2, 0, 3, 1]));
    }
    Ok(())
}

#[rstest]
fn burn_cumsum_agrees(#[values(-1, 1)] axis: isize) -> Result<()> {
    for x in Layout::inputs() {
        assert_same(&x.clone().cubeops_cumsum(axis)?, &x.clone().cumsum(axis));
        assert_same(&x.clone().int().cubeops_cumsum(axis)?, &x.int().cumsum(axis));
    }
    Ok(())
}

#[test]
fn burn_nonzero_agrees() -> Result<()> {
    for mask in Layout::inputs().map(|x| x.remainder_scalar(1.0).greater_elem(0.5)) {
        let mut expected = read(&mask.clone().reshape([-1]).nonzero()[0]);
        let count = expected.len() as f32;
        expected.resize(mask.shape().num_elements(), 0.0);
        for (indices, total) in [mask.clone().cubeops_nonzero()?, mask.float().cubeops_nonzero()?] {
            assert_eq!((read(&indices), read(&total)), (expected.clone(), vec![count]));
        }
    }
    Ok(())
}

#[test]
fn burn_samples_follow_their_logits() -> Result<()> {
    for x in Layout::inputs() {
        assert_same(&x.clone().cubeops_sample(Sample::default().top_k(1))?, &x.argmax(3));
    }
    let logits = Tensor::<1>::from_floats([0.25, 0.0, 0.75], &device()).log().expand([4000, 3]);
    let tokens = read(&logits.cubeops_sample(Sample::default())?);
    let counts = [0.0, 1.0, 2.0].map(|token| tokens.iter().filter(|&&drawn| drawn == token).count());
    assert!((850..1150).contains(&counts[0]) && counts[0] + counts[2] == 4000, "{counts:?}");
    Ok(())
}

#[cfg(feature = "burn-fusion")]
#[test]
fn burn_install_after_the_first_tensor_is_refused() {
    assert_eq!(read(&(Tensor::<1>::ones([1], &device()) * 2.0)), [2.0]);
    let error = cubeops::burn::install().unwrap_err();
    assert!(error.to_string().contains("before making the first tensor"), "{error}");
}

#[test]
fn burn_halves_integers_and_booleans_keep_their_types() -> Result<()> {
    let x = shuffled([3, 5]);
    let (integers, booleans) = ((x.clone() / GAP).int(), x.clone().greater_elem(0.0));
    assert_same(&integers.clone().cubeops_sort(Sort::ascending())?.0, &integers.sort(1));
    assert_same(&booleans.clone().cubeops_permute([1, 0])?.int(), &booleans.transpose().int());
    if device().supports_dtype(DType::F16) {
        let halves = x.cast(DType::F16);
        assert_same(&halves.clone().cubeops_sort(Sort::ascending())?.0, &halves.sort(1));
    }
    Ok(())
}

#[test]
fn burn_computes_on_results_and_inputs_stay_as_they_were() -> Result<()> {
    let x = shuffled([4, 33]);
    let (values, indices) = (x.clone() + 1.0).cubeops_sort(Sort::ascending())?;
    assert_same(&(values - 1.0), &x.clone().gather(1, indices));

    // Burn may write over the input, now that nothing else holds it.
    let turned = x.clone().cubeops_permute([1, 0])?;
    assert_same(&(x * 2.0), &(shuffled([4, 33]) * 2.0));
    assert_same(&turned, &shuffled([4, 33]).transpose());
    Ok(())
}

/// Burn 0.22.1's fused kernels misindex if the channel keeps the stride of 1 that it has in the input.
#[test]
fn burn_fuses_a_result_of_one_channel() -> Result<()> {
    let resized =
        || shuffled([4, 8, 8, 1]).permute([0, 3, 1, 2]).cubeops_interpolate(Interpolate::nearest().scale(2.0));
    let other = || shuffled([4, 1, 16, 16]);
    let expected: Vec<f32> = read(&resized()?).iter().zip(read(&other())).map(|(a, b)| (a - b) * (a - b)).collect();
    assert_close(&read(&(resized()? - other()).square()), &expected, 1e-6);
    Ok(())
}

#[test]
fn burn_tensors_cross_threads() -> Result<()> {
    let x = Layout::Pending.input();
    let sent = x.clone();
    let (values, _) = std::thread::spawn(|| sent.cubeops_sort(Sort::ascending())).join().unwrap()?;
    assert_same(&values, &x.sort(3));
    Ok(())
}

#[test]
fn burn_empty_tensors_give_empty_results() -> Result<()> {
    let (values, indices) = shuffled([3, 5]).cubeops_top_k(0)?;
    assert_eq!((values.dims(), indices.dims()), ([3, 0], [3, 0]));
    assert_eq!(values.cubeops_permute([1, 0])?.dims(), [0, 3]);
    assert_eq!(Tensor::<2>::empty([0, 4], &device()).cubeops_argsort(Sort::ascending())?.dims(), [0, 4]);
    Ok(())
}

type Function = fn(Tensor<4>) -> Result<Tensor<4>>;

#[rstest]
#[case::nearest(|x: Tensor<4>| x.cubeops_interpolate(Interpolate::nearest().scale(2.0)))]
#[case::bilinear(|x: Tensor<4>| x.cubeops_interpolate(Interpolate::bilinear().scale(2.0)))]
#[case::bicubic(|x: Tensor<4>| x.cubeops_interpolate(Interpolate::bicubic().size([4, 7]).align_corners()))]
#[case::antialias(|x: Tensor<4>| x.cubeops_interpolate(Interpolate::bilinear().size([2, 2]).antialias()))]
#[case::sort(|x: Tensor<4>| Ok(x.cubeops_sort(Sort::ascending())?.0))]
#[case::sort_columns(|x: Tensor<4>| Ok(x.cubeops_sort(Sort::descending().axis(2))?.0))]
#[case::top_k(|x: Tensor<4>| Ok(x.cubeops_top_k(2)?.0))]
#[case::least_k(|x: Tensor<4>| Ok(x.cubeops_top_k(TopK::smallest(2).axis(2))?.0))]
#[case::cumsum(|x: Tensor<4>| x.cubeops_cumsum(2))]
#[case::permute(|x: Tensor<4>| x.cubeops_permute([2, 0, 3, 1]))]
fn burn_gradients_match_finite_differences(#[case] function: Function) -> Result<()> {
    // Too short to change the order, and within it every function here is linear.
    const STEP: f32 = GAP / 4.0;
    let shape = [1, 2, 3, 5];
    let point = read(&shuffled(shape));
    let at = |point: &[f32], device: &Device| Tensor::from_data(TensorData::new(point.to_vec(), shape), device);
    let weights = shuffled(function(at(&point, &device()))?.dims());

    let factors = read(&weights);
    let loss = |i: usize, step: f32| -> Result<f64> {
        let mut moved = point.clone();
        moved[i] += step;
        let result = read(&function(at(&moved, &device()))?);
        Ok(result.iter().zip(&factors).map(|(&value, &factor)| f64::from(value) * f64::from(factor)).sum())
    };
    let slope = |i| Ok((loss(i, STEP)? - loss(i, -STEP)?) as f32 / (2.0 * STEP));
    let slopes = (0..point.len()).map(slope).collect::<Result<Vec<f32>>>()?;

    for device in [device().autodiff(), device().autodiff().gradient_checkpointing()] {
        // Burn's own steps on either side, which checkpointing recomputes.
        let x = at(&point, &device).require_grad();
        let result = function(x.clone() + 0.0)? + 0.0;
        let grads = (result * Tensor::from_data(weights.to_data(), &device)).sum().backward();
        assert_close(&read(&x.grad(&grads).unwrap()), &slopes, 1e-3);
    }
    Ok(())
}

#[test]
fn burn_gradients_add_up_over_uses() -> Result<()> {
    let x = Tensor::<1>::from_floats([3.0, 1.0, 2.0], &device().autodiff()).require_grad();
    let (sorted, indices) = x.clone().cubeops_sort(Sort::ascending())?;
    let greatest = x.clone().gather(0, indices.narrow(0, 2, 1));
    let loss = sorted.sum() + x.clone().cubeops_top_k(2)?.0.sum() + greatest;
    assert_eq!(read(&x.grad(&loss.backward()).unwrap()), [3.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn burn_untracked_tensors_stay_on_their_autodiff_device() -> Result<()> {
    let device = device().autodiff();
    let (values, indices) = Tensor::<1>::from_floats([3.0, 1.0], &device).cubeops_sort(Sort::ascending())?;
    assert!(values.device().is_autodiff() && indices.device().is_autodiff());
    assert!(Tensor::<1, Int>::arange(0..3, &device).cubeops_permute([0])?.device().is_autodiff());
    assert_eq!(read(&values), [1.0, 3.0]);
    Ok(())
}

#[test]
fn burn_bad_options_are_refused() {
    let x = || shuffled([3, 5]);
    assert!(matches!(x().cubeops_sort(Sort::ascending().axis(2)), Err(Error::Axes { op: "sort", .. })));
    assert!(matches!(x().cubeops_argsort(Sort::ascending().axis(-3)), Err(Error::Axes { op: "argsort", .. })));
    assert!(matches!(x().cubeops_top_k(TopK::largest(1).axis(2)), Err(Error::Axes { op: "top_k", .. })));
    for k in [6, usize::MAX] {
        assert!(matches!(x().cubeops_top_k(k), Err(Error::Option { op: "top_k", name: "k", .. })));
    }
    assert!(matches!(x().cubeops_cumsum(2), Err(Error::Axes { op: "cumsum", .. })));
    assert!(matches!(x().bool().cubeops_cumsum(0), Err(Error::Option { op: "cumsum", .. })));
    assert!(matches!(x().int().cubeops_sample(Sample::default()), Err(Error::Type { op: "sample", .. })));
    assert!(matches!(x().cubeops_sample(Sample::default().top_p(f32::NAN)), Err(Error::Option { op: "sample", .. })));
    assert!(matches!(x().cubeops_permute([1, 1]), Err(Error::Axes { op: "permute", .. })));
    assert!(matches!(x().cubeops_interpolate(Interpolate::bilinear().scale(2.0)), Err(Error::Shape { .. })));
}

#[test]
fn burn_quantised_tensors_are_refused() {
    for device in [device(), device().autodiff()] {
        let data = TensorData::quantized(vec![1i8; 32], [2, 16], QuantScheme::default(), &[0.5], None);
        let error = Tensor::<2>::from_data(data, &device).cubeops_top_k(1).unwrap_err();
        assert_eq!(error.to_string(), "top_k: `x` is quantised, but must be dequantised first");
    }
}

#[cfg(feature = "burn-dev")]
#[test]
fn burn_other_backends_are_refused() {
    for device in [Device::flex(), Device::flex().autodiff()] {
        let error = Tensor::<1>::ones([3], &device).cubeops_sort(Sort::ascending()).unwrap_err();
        assert!(matches!(&error, Error::Option { name: "device", value, .. } if value.contains("Flex")), "{error}");
    }
}
