//! Compares the adapter on a CUDA device with candle's own results on the CPU.

use std::sync::LazyLock;

use candle_core::{D, DType, Device, Result, Tensor, Var};
use cubeops_candle::{Interpolate, InterpolateMode, Sampling, Sort, TopK};
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};
use rstest::rstest;

static GPU: LazyLock<Device> = LazyLock::new(|| Device::new_cuda(0).expect("the tests need a CUDA device"));

/// The numbers from 0, shuffled: candle's sort is not stable.
fn distinct(shape: &[usize]) -> Tensor {
    let mut values = Vec::from_iter((0..shape.iter().product::<usize>()).map(|i| i as f32));
    values.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(shape.len() as u64));
    Tensor::from_vec(values, shape, &Device::Cpu).unwrap()
}

/// Such numbers from -1 to 1.
fn signed(shape: &[usize]) -> Tensor {
    distinct(shape).affine(2.0 / shape.iter().product::<usize>() as f64, -1.0).unwrap()
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!((got.dims(), got.dtype()), (want.dims(), want.dtype()));
    let values = |x: &Tensor| x.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>();
    for (i, (got, want)) in values(got).unwrap().into_iter().zip(values(want).unwrap()).enumerate() {
        assert!((got - want).abs() <= tolerance, "element {i} is {got}, but must be {want}");
    }
}

type Layout = fn(&Tensor) -> Result<Tensor>;
const LAYOUTS: [Layout; 4] = [
    |x| Ok(x.clone()),
    |x| x.t(),
    |x| x.narrow(D::Minus1, 1, x.dim(D::Minus1)? - 2),
    |x| x.narrow(0, 1, 1)?.broadcast_as(x.shape())?.narrow(D::Minus1, 1, 3),
];

/// Runs both on each layout of `x`, and compares their results and the gradients of a weighted sum of those.
fn assert_same_function(
    x: &Tensor,
    ours: impl Fn(&Tensor) -> Result<Tensor>,
    theirs: impl Fn(&Tensor) -> Result<Tensor>,
    tolerance: f64,
) {
    for layout in LAYOUTS {
        let run = |device: &Device, function: &dyn Fn(&Tensor) -> Result<Tensor>| {
            let x = Var::from_tensor(&x.to_device(device)?)?;
            let y = function(&layout(&x)?)?;
            let grads = (&y * signed(y.dims()).to_device(device)?)?.sum_all()?.backward()?;
            Result::Ok([y, grads.get(&x).expect("x has a gradient").clone()])
        };
        let (got, want) = (run(&GPU, &ours).unwrap(), run(&Device::Cpu, &|x| theirs(&x.contiguous()?)).unwrap());
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, tolerance));
    }
}

#[rstest]
fn sorts_and_top_k(
    #[values(
        (DType::U8, [3, 83]),
        (DType::BF16, [3, 83]),
        (DType::F16, [7, 291]),
        (DType::I16, [3, 9001]),
        (DType::U32, [5, 1001]),
        (DType::I32, [5, 1001]),
        (DType::F32, [3, 151_937]),
        (DType::I64, [3, 20_001]),
        (DType::F64, [301, 7])
    )]
    (dtype, shape): (DType, [usize; 2]),
    #[values(true, false)] ascending: bool,
) -> Result<()> {
    let x = distinct(&shape).to_dtype(dtype)?;
    for layout in LAYOUTS {
        let (gpu, (values, indices)) =
            (layout(&x.to_device(&GPU)?)?, layout(&x)?.contiguous()?.sort_last_dim(ascending)?);
        let options = if ascending { Sort::ascending() } else { Sort::descending() };
        let sorted = cubeops_candle::sort(&gpu, options)?;
        assert_close(&sorted.0, &values, 0.0);
        assert_close(&sorted.1, &indices, 0.0);
        assert_close(&cubeops_candle::argsort(&gpu.t()?, options.axis(0))?.t()?, &indices, 0.0);
        let k = gpu.dim(1)?.min(50);
        let top = cubeops_candle::top_k(&gpu, if ascending { TopK::smallest(k) } else { TopK::largest(k) })?;
        assert_close(&top.0, &values.narrow(1, 0, k)?, 0.0);
        assert_close(&top.1, &indices.narrow(1, 0, k)?, 0.0);
    }
    Ok(())
}

#[test]
fn gradients_of_sort_and_top_k() {
    let x = signed(&[5, 9003]);
    let sort = |x: &Tensor| Ok(cubeops_candle::sort(x, Sort::ascending())?.0);
    assert_same_function(&x, sort, |x| Ok(x.sort_last_dim(true)?.0), 1e-6);
    let top = |x: &Tensor| Ok(cubeops_candle::top_k(x, 2)?.0);
    assert_same_function(&x, top, |x| x.sort_last_dim(false)?.0.narrow(1, 0, 2), 1e-6);
}

#[rstest]
fn cumsum(#[values(0, 1, 2)] dim: usize) -> Result<()> {
    assert_same_function(&signed(&[3, 11, 1001]), |x| cubeops_candle::cumsum(x, dim), |x| x.cumsum(dim), 1e-3);
    let x = distinct(&[3, 5, 7]);
    for dtype in [DType::U32, DType::I64, DType::F16] {
        let sums = cubeops_candle::cumsum(&x.to_dtype(dtype)?.to_device(&GPU)?, dim)?;
        assert_close(&sums, &x.cumsum(dim)?.to_dtype(dtype)?, 0.0);
    }
    Ok(())
}

#[test]
fn nearest() {
    let theirs = |x: &Tensor| x.upsample_nearest2d(2 * x.dim(2)?, 2 * x.dim(3)?);
    let options = Interpolate::nearest().scale(2.0);
    assert_same_function(&signed(&[3, 3, 9, 13]), |x| cubeops_candle::interpolate(x, &options), theirs, 1e-5);
}

#[rstest]
fn bilinear(#[values(true, false)] align_corners: bool, #[values([23, 17], [5, 7])] size: [usize; 2]) -> Result<()> {
    let (x, options) = (signed(&[3, 3, 9, 13]), Interpolate { align_corners, ..Interpolate::bilinear().size(size) });
    // candle's has no gradient. It is a product with a matrix on each side, which are what it makes of identities.
    let theirs = |x: &Tensor| {
        let matrix = |from: usize, to: usize| {
            let identity = Tensor::eye(from, DType::F32, &Device::Cpu)?.reshape((1, 1, from, from))?;
            identity.upsample_bilinear2d(from, to, align_corners)
        };
        matrix(x.dim(2)?, size[0])?.t()?.broadcast_matmul(&x.broadcast_matmul(&matrix(x.dim(3)?, size[1])?)?)
    };
    assert_same_function(&x, |x| cubeops_candle::interpolate(x, &options), theirs, 1e-4);
    let want = x.upsample_bilinear2d(size[0], size[1], align_corners)?;
    assert_close(&cubeops_candle::interpolate(&x.to_device(&GPU)?, &options)?, &want, 1e-5);
    Ok(())
}

/// candle has none, so its matrices are written out: Keys's cubic with a = -0.75, and the edges repeated.
#[test]
fn bicubic() {
    let matrix = |from: usize, to: usize| {
        let mut weights = vec![0f32; from * to];
        for out in 0..to {
            let at = (out as f64 + 0.5) * from as f64 / to as f64 - 0.5;
            for tap in at.floor() as i64 - 1..at.floor() as i64 + 3 {
                let d = (at - tap as f64).abs();
                let weight =
                    if d <= 1.0 { (1.25 * d - 2.25) * d * d + 1.0 } else { -0.75 * (d - 1.0) * (d - 2.0).powi(2) };
                weights[tap.clamp(0, from as i64 - 1) as usize * to + out] += weight as f32;
            }
        }
        Tensor::from_vec(weights, (from, to), &Device::Cpu)
    };
    let theirs =
        |x: &Tensor| matrix(x.dim(2)?, 21)?.t()?.broadcast_matmul(&x.broadcast_matmul(&matrix(x.dim(3)?, 10)?)?);
    let options = Interpolate::new(InterpolateMode::Bicubic).size([21, 10]);
    assert_same_function(&signed(&[3, 3, 9, 13]), |x| cubeops_candle::interpolate(x, &options), theirs, 1e-4);
}

#[rstest]
fn sampling(#[values(0, 1, 40)] top_k: usize, #[values(DType::F32, DType::F16)] dtype: DType) -> Result<()> {
    let logits = (signed(&[50_257, 5]) * 8.0)?.to_dtype(dtype)?.t()?;
    let uniform = Tensor::new(&[0.01f32, 0.31, 0.51, 0.77, 0.99], &Device::Cpu)?;
    let options = Sampling { temperature: 0.7, top_k, ..Sampling::default() };
    let tokens =
        cubeops_candle::sample(&logits.to_device(&GPU)?, &uniform.to_device(&GPU)?, options)?.to_vec1::<u32>()?;
    for (row, (token, share)) in tokens.into_iter().zip(uniform.to_vec1::<f32>()?).enumerate() {
        let mut weights = (logits.get(row)?.to_dtype(DType::F64)? / 0.7)?.exp()?.to_vec1::<f64>()?;
        let mut order = Vec::from_iter(0..weights.len());
        order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        order.iter().skip(if top_k == 0 { order.len() } else { top_k }).for_each(|&cut| weights[cut] = 0.0);
        let below = |end: u32| weights[..end as usize].iter().sum::<f64>() / weights.iter().sum::<f64>();
        assert!(
            weights[token as usize] > 0.0 && (below(token) - 1e-5..below(token + 1) + 1e-5).contains(&share.into())
        );
    }
    Ok(())
}

#[test]
fn empty_tensors_and_other_streams() -> Result<()> {
    let empty = distinct(&[2, 5]).to_device(&GPU)?.narrow(0, 1, 0)?;
    assert_eq!(cubeops_candle::top_k(&empty, 3)?.0.dims(), [0, 3]);
    let x = distinct(&[300_001]);
    let sorted = x.sort_last_dim(true)?.0;
    std::thread::scope(|scope| {
        for device in [GPU.clone(), GPU.clone(), Device::new_cuda_with_stream(0).unwrap()] {
            let (x, sorted) = (&x, &sorted);
            scope.spawn(move || {
                let x = x.to_device(&device).unwrap();
                device.synchronize().unwrap();
                let results = [(); 8].map(|()| cubeops_candle::sort(&x, Sort::ascending()).unwrap().0);
                results.iter().for_each(|result| assert_close(result, sorted, 0.0));
            });
        }
    });
    Ok(())
}

#[test]
fn what_it_cannot_take_is_a_clear_error() -> Result<()> {
    let (cpu, refusal) =
        (distinct(&[2, 5]), |x: &Tensor, options: TopK| cubeops_candle::top_k(x, options).unwrap_err().to_string());
    let x = cpu.to_device(&GPU)?;
    assert!(refusal(&cpu, TopK::largest(1)).contains("on a CUDA device"));
    assert!(refusal(&cpu.to_dtype(DType::F8E4M3)?.to_device(&GPU)?, TopK::largest(1)).contains("no F8E4M3 tensor"));
    assert!(refusal(&x, TopK::largest(6)).contains("`k` is 6"));
    assert!(refusal(&x, TopK::largest(1).axis(-3)).contains("axes [-3]"));
    assert!(refusal(&x.reshape(vec![1, 1, 1, 1, 1, 1, 1, 2, 5])?, TopK::largest(1)).contains("past the limit of 8"));
    let mixed = cubeops_candle::sample(&x, &cpu.narrow(1, 0, 1)?.squeeze(1)?, Sampling::default());
    assert!(mixed.unwrap_err().to_string().contains("one device"));
    assert!(cubeops_candle::interpolate(&x, &Interpolate::bilinear().size([4])).is_err());
    Ok(())
}
