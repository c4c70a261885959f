//! The calls that `install` may take over, from tiny to large. A name ends in its sizes.

use burn::tensor::module::interpolate;
use burn::tensor::ops::{InterpolateMode, InterpolateOptions};
use burn::tensor::{Device, Distribution, IndexingUpdateOp, Int, Tensor};
use cubeops::burn::TensorExt;

use crate::timing::{Calls, Case, call};

fn random<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Default, device)
}

fn name(kind: &str, sizes: &[usize]) -> String {
    format!("call/{kind}-{}", sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
}

fn top_k([rows, len, k]: [usize; 3]) -> Case {
    Case::new(name("topk", &[rows, len, k]), move |device| {
        let x = random([rows, len], device);
        Ok(Calls::new(call(&x, move |x| Ok(x.topk_with_indices(k, 1)))).by_trait(call(&x, move |x| x.cubeops_top_k(k))))
    })
}

/// Along the middle axis.
fn cumsum(shape: [usize; 3]) -> Case {
    Case::new(name("cumsum", &shape), move |device| {
        let x = random(shape, device);
        Ok(Calls::new(call(&x, |x| Ok(x.cumsum(1)))).by_trait(call(&x, |x| x.cubeops_cumsum(1))))
    })
}

/// An embedding's gradient.
fn select_assign([rows, width, ids]: [usize; 3]) -> Case {
    Case::new(name("select-assign", &[rows, width, ids]), move |device| {
        let indices = Tensor::<1, Int>::random([ids], Distribution::Uniform(0.0, rows as f64), device);
        Ok(Calls::new(call(&random([ids, width], device), move |values| {
            let zeros = Tensor::zeros([rows, width], &values.device());
            Ok(zeros.select_assign(0, indices.clone(), values, IndexingUpdateOp::Add))
        })))
    })
}

/// Of channels-last squares, to twice their side. The gradient's time includes the forward call. It starts from a
/// row-major one, or a channels-last one for `nhwc`.
fn resize(kind: &str, mode: InterpolateMode, [batch, channels, side]: [usize; 3]) -> Case {
    let gradient = kind.contains("grad");
    let order = if kind.ends_with("nhwc") { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    let needs_install = gradient && !matches!(mode, InterpolateMode::Nearest);
    let case = Case::new(name(kind, &[batch, channels, side]), move |device| {
        let options = InterpolateOptions::new(mode).with_output_size([2 * side; 2]);
        let x = random([batch, side, side, channels], device).permute([0, 3, 1, 2]);
        let resize = move |x: Tensor<4>| {
            if !gradient {
                return Ok(interpolate(x, options.clone()));
            }
            let x = Tensor::from_inner(x).require_grad();
            Ok(x.grad(&interpolate(x.clone(), options.clone()).permute(order).backward())
                .expect("it reaches the result"))
        };
        Ok(Calls::new(call(&x, resize)))
    });
    Case { needs_install, ..case }
}

pub fn cases() -> Vec<Case> {
    let top_ks = [[1, 64, 16], [1, 1000, 5], [1, 50_257, 16], [4096, 1024, 8], [4096, 4096, 4], [4096, 4096, 16]];
    let sums = [[8, 128, 1], [8, 2048, 1], [8, 8000, 1], [65_536, 64, 1], [16, 64, 4096], [1, 4, 1 << 24]];
    let assigned = [[1000, 64, 8], [1000, 64, 1024], [50_257, 768, 16_384], [64, 1 << 16, 1024]];
    let mut cases: Vec<Case> =
        top_ks.map(top_k).into_iter().chain(sums.map(cumsum)).chain(assigned.map(select_assign)).collect();
    let modes = [
        ("nearest", InterpolateMode::Nearest),
        ("bilinear", InterpolateMode::Bilinear),
        ("nearest-grad", InterpolateMode::Nearest),
        ("bilinear-grad", InterpolateMode::Bilinear),
    ];
    for (kind, mode) in modes {
        let pictures = [[1, 256, 40], [16, 3, 512], [16, 8, 256], [16, 128, 128]];
        cases.extend(pictures.map(|sizes| resize(kind, mode.clone(), sizes)));
    }
    // The fewest channels and elements of a nearest gradient that `install` takes, and the layout that it leaves.
    cases.push(resize("nearest-grad", InterpolateMode::Nearest, [16, 32, 128]));
    cases.push(resize("nearest-grad-nhwc", InterpolateMode::Nearest, [16, 128, 128]));
    cases
}
