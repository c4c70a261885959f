//! Some of the benchmark's workloads, as Burn runs them.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::{
    DType as BurnDType, Device, Distribution, Tensor,
    activation::relu,
    module::interpolate,
    ops::{InterpolateMode as BurnMode, InterpolateOptions},
};
use cubeops::{
    Activation, Binary, BinaryOp, DType, Interpolate, InterpolateMode, Reduce, ReduceOp, Sort,
    burn::TensorExt,
    testing::{
        Op,
        workload::{Workload, built_in},
    },
};

use crate::timing::{Calls, Case, call};

/// A few of each family: Burn tunes its kernels anew for each, which takes far longer than the timing.
const TIMED: [&str; 17] = [
    "binary/add-f32",
    "binary/bias-relu-f16",
    "binary/channel-f16",
    "binary/transposed-f32",
    "resize/nearest-2x-f16",
    "resize/bilinear-2x-f32",
    "resize/bilinear-nhwc-f16",
    "resize/bicubic-2x-f32",
    "permute/2d-f32",
    "permute/2d-f16",
    "permute/nchw-nhwc-f16",
    "sort/rows-1024",
    "sort/flat-1m",
    "topk/vocab-k50",
    "topk/experts-k8",
    "reduce/all-f32",
    "reduce/columns-f32",
];

/// The workloads have no argsort, so this one is timed as that too, under the other name.
const SORT: &str = "sort/rows-1024";
const ARGSORT: &str = "argsort/rows-1024";

pub fn cases() -> Vec<Case> {
    let mut workloads = built_in();
    workloads.retain(|workload| TIMED.contains(&workload.name.as_str()));
    let sort = workloads.iter().find(|workload| workload.name == SORT).cloned();
    workloads.extend(sort.map(|sort| Workload { name: ARGSORT.into(), op: Op::Argsort(Sort::ascending()), ..sort }));
    let case = |workload: Workload| Case::new(workload.name.clone(), move |device| Timed(workload).calls(device));
    workloads.into_iter().map(case).collect()
}

/// A workload, as Burn runs it.
struct Timed(Workload);

impl Timed {
    /// A random input, given leading axes of 1 up to rank `D`.
    fn input<const D: usize>(&self, name: &str, device: &Device) -> Result<Tensor<D>> {
        let input = self.0.inputs.get(name).with_context(|| format!("no input `{name}`"))?;
        let dtype = match input.dtype {
            DType::F16 => BurnDType::F16,
            DType::F32 => BurnDType::F32,
            other => bail!("{other} is not timed"),
        };
        let lead = D.checked_sub(input.shape.len()).with_context(|| format!("`{name}` has more than {D} axes"))?;
        let mut order: [usize; D] = std::array::from_fn(|axis| axis);
        if let Some(strides) = &input.strides {
            order[lead..].sort_by_key(|&axis| Reverse(strides.get(axis - lead)));
        }
        let stored = order.map(|axis| axis.checked_sub(lead).map_or(1, |axis| input.shape[axis]));
        let mut axes = [0; D];
        for (place, axis) in order.into_iter().enumerate() {
            axes[axis] = place;
        }
        Ok(Tensor::<D>::random(stored, Distribution::Uniform(-1.0, 1.0), device).cast(dtype).permute(axes))
    }

    fn calls(&self, device: &Device) -> Result<Calls> {
        match self.0.inputs.values().map(|input| input.shape.len()).max() {
            Some(1) => self.calls_at::<1>(device),
            Some(2) => self.calls_at::<2>(device),
            Some(4) => self.calls_at::<4>(device),
            _ => bail!("only ranks 1, 2 and 4 are timed"),
        }
    }

    fn calls_at<const D: usize>(&self, device: &Device) -> Result<Calls> {
        let input = |name| self.input::<D>(name, device);
        Ok(match self.0.op.clone() {
            Op::Binary(Binary { kind, activation, .. }) => {
                let (a, b) = (input("a")?, input("b")?);
                let operation: fn(Tensor<D>, Tensor<D>) -> Tensor<D> = match (kind, activation) {
                    (BinaryOp::Add, None) => |a, b| a + b,
                    (BinaryOp::Add, Some(Activation::Relu)) => |a, b| relu(a + b),
                    (BinaryOp::Mul, None) => |a, b| a * b,
                    other => bail!("{other:?} is not timed"),
                };
                Calls::fused(call(&a, move |a| Ok(operation(a, b.clone()))))
            }
            Op::Interpolate(options) => {
                let (x, burns) = (self.input::<4>("x", device)?, interpolate_options(&options)?);
                let burn = call(&x, move |x| Ok(interpolate(x, burns.clone())));
                Calls::new(burn).by_trait(call(&x, move |x| x.cubeops_interpolate(&options)))
            }
            Op::Permute { axes, activation: None } => {
                let (x, axes) = (input("x")?, <[isize; D]>::try_from(&axes[..])?);
                // Burn's permute is a view. Flattening it moves the data.
                let burn = call(&x, move |x| Ok(x.permute(axes).reshape([-1])));
                Calls::fused(burn).by_trait(call(&x, move |x| x.cubeops_permute(axes)))
            }
            Op::Argsort(options) => {
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.argsort(options.axis)));
                Calls::on_host(burn).by_trait(call(&x, move |x| x.cubeops_argsort(options)))
            }
            Op::Sort(options) => {
                ensure!(!options.descending, "only ascending sorts are timed");
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.sort_with_indices(options.axis)));
                Calls::on_host(burn).by_trait(call(&x, move |x| x.cubeops_sort(options)))
            }
            Op::TopK(options) => {
                ensure!(options.largest, "Burn selects only the largest");
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.topk_with_indices(options.k, options.axis)));
                Calls::new(burn).by_trait(call(&x, move |x| x.cubeops_top_k(options)))
            }
            Op::Reduce(Reduce { kind, axes, .. }) => {
                let burn = match (kind, &axes[..]) {
                    (ReduceOp::Sum, all) if all.len() == D => call(&input("x")?, |x| Ok(x.sum())),
                    (ReduceOp::Sum, &[axis]) => call(&input("x")?, move |x| Ok(x.sum_dim(axis))),
                    other => bail!("{other:?} is not timed"),
                };
                Calls::fused(burn)
            }
            other => bail!("{other:?} is not timed"),
        })
    }
}

fn interpolate_options(options: &Interpolate) -> Result<InterpolateOptions> {
    let mode = match (options.mode, options.antialias) {
        (InterpolateMode::Nearest, false) => BurnMode::Nearest,
        (InterpolateMode::Bilinear, false) => BurnMode::Bilinear,
        (InterpolateMode::Bicubic, false) => BurnMode::Bicubic,
        _ => bail!("{options:?} is not timed"),
    };
    let Some(&[down, across]) = options.scale_factor.as_deref() else { bail!("only two scale factors are timed") };
    Ok(InterpolateOptions::new(mode)
        .with_align_corners(options.align_corners)
        .with_scale_factor([down as f32, across as f32]))
}
