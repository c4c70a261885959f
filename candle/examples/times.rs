//! Times calls on a CUDA device with candle alone, and with the adapter, and checks that they agree.

use std::time::Instant;

use candle_core::{D, DType, Device, Result, Tensor, Var};
use cubeops_candle::{Interpolate, InterpolateMode, Sampling, Sort};

type Call<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// The median time of one call among many, by the host's clock, and its result.
fn micros(x: &Tensor, call: Call) -> Result<(f64, Tensor)> {
    let batch = |calls: u32| {
        x.device().synchronize()?;
        let started = Instant::now();
        (0..calls).try_for_each(|_| call(x).map(drop))?;
        x.device().synchronize()?;
        Result::Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
    };
    let result = call(x)?;
    let calls = (20_000.0 / batch(2)?).clamp(2.0, 1000.0) as u32;
    let mut times = (0..7).map(|_| batch(calls)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok((times[times.len() / 2], result))
}

fn row(name: &str, x: &Tensor, theirs: Call, ours: Call) -> Result<()> {
    let (with, got) = micros(x, ours)?;
    let Ok((without, want)) = micros(x, theirs) else {
        println!("| {name} | fails | {with:.1} |");
        return Ok(());
    };
    let [got, want] = [got, want].map(|result| result.to_dtype(DType::F32));
    let (got, want) = (got?, want?);
    let largest = |x: &Tensor| x.abs()?.max_all()?.to_scalar::<f32>();
    assert!(largest(&(got - &want)?)? <= 1e-4 * largest(&want)?, "{name}: the results differ");
    println!("| {name} | {without:.1} | {with:.1} |");
    Ok(())
}

/// The gradient of the sum of a function's results, which candle starts from ones.
fn gradient(x: &Tensor, function: Call) -> Result<Tensor> {
    Ok(function(x)?.backward()?.remove(x).expect("x is a variable"))
}

/// Sampling as candle's own `LogitsProcessor` does it: a softmax on the device, and the rest on the host.
fn sample_on_host(logits: &Tensor, share: f32) -> Result<Tensor> {
    let weights = logits.broadcast_sub(&logits.max_keepdim(1)?)?.exp()?.squeeze(0)?.to_vec1::<f32>()?;
    let mut kept = Vec::from_iter(0..weights.len());
    kept.select_nth_unstable_by(50, |&a, &b| weights[b].total_cmp(&weights[a]));
    kept[..50].sort_unstable();
    let mut goal = share * kept[..50].iter().map(|&token| weights[token]).sum::<f32>();
    let token = kept[..49].iter().find(|&&token| {
        goal -= weights[token];
        goal < 0.0
    });
    Tensor::new(&[*token.unwrap_or(&kept[49]) as u32], logits.device())
}

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let normal = |shape: &[usize]| Tensor::randn(0f32, 1.0, shape, &device);
    println!("| Call | candle | With cubeops |\n|---|--:|--:|");
    let sorted = |x: &Tensor| Ok(x.sort_last_dim(false)?.0);
    for shape in [[16, 128], [4096, 1024], [64, 8192], [1, 151_936]] {
        row(&format!("Sort {shape:?}"), &normal(&shape)?, &sorted, &|x| {
            Ok(cubeops_candle::sort(x, Sort::descending())?.0)
        })?;
    }
    for (k, shape) in [(8, [4096, 256]), (50, [1, 151_936])] {
        let theirs = |x: &Tensor| x.gather(&x.arg_sort_last_dim(false)?.narrow(1, 0, k)?.contiguous()?, 1);
        row(&format!("Top {k} of {shape:?}"), &normal(&shape)?, &theirs, &|x| Ok(cubeops_candle::top_k(x, k)?.0))?;
    }
    for shape in [[4096, 1024], [8, 16_384]] {
        row(&format!("`cumsum` of {shape:?}"), &normal(&shape)?, &|x| x.cumsum(1), &|x| {
            cubeops_candle::cumsum(x, D::Minus1)
        })?;
    }

    let pictures = Var::from_tensor(&normal(&[8, 64, 128, 128])?)?;
    let missing = |_: &Tensor| candle_core::bail!("candle has none");
    let modes: [(InterpolateMode, Call); 3] = [
        (InterpolateMode::Nearest, &|x| x.upsample_nearest2d(256, 256)),
        (InterpolateMode::Bilinear, &|x| x.upsample_bilinear2d(256, 256, false)),
        (InterpolateMode::Bicubic, &missing),
    ];
    for (mode, theirs) in modes {
        let options = Interpolate::new(mode).size([256]);
        let ours = |x: &Tensor| cubeops_candle::interpolate(x, &options);
        row(&format!("{mode:?} 2× of {:?}", pictures.dims()), &pictures, theirs, &ours)?;
        row("… with its gradient", &pictures, &|x| gradient(x, theirs), &|x| gradient(x, &ours))?;
    }

    let (uniform, options) = (Tensor::new(&[0.5f32], &device)?, Sampling { top_k: 50, ..Sampling::default() });
    let ours = |logits: &Tensor| {
        cubeops_candle::sample(logits, &uniform, options)?.to_device(&Device::Cpu)?.to_device(&device)
    };
    row("A token of the top 50 of 151,936, read back", &normal(&[1, 151_936])?, &|x| sample_on_host(x, 0.5), &ours)
}
