//! Times workloads from Burn, with fusion and autotune on: its own operations, and the same calls through cubeops.
//!
//! Times are wall time, so they include what a launch costs the host.

use std::{
    any::Any,
    cmp::Reverse,
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use burn::tensor::{
    DType as BurnDType, Device, DeviceKind, Distribution, Tensor,
    activation::relu,
    module::interpolate,
    ops::{InterpolateMode as BurnMode, InterpolateOptions},
};
use clap::{Parser, ValueEnum};
use cubeops::{
    Activation, Binary, BinaryOp, DType, Interpolate, InterpolateMode, Reduce, ReduceOp, Sort,
    burn::TensorExt,
    testing::{Op, workload::Workload},
};
use serde::Serialize;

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

/// Calls between two waits for the device.
const CALLS: u32 = 10;
/// Runs of [`CALLS`], of which the median counts.
const ROUNDS: usize = 3;
/// Under Vulkan an idle card's clocks fall, and take this long to rise again.
const WARM_UP: Duration = Duration::from_millis(250);

/// Times workloads from Burn, with and without cubeops.
#[derive(Parser)]
struct Arguments {
    /// Time only names that hold one of these.
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// The runtime to time.
    #[arg(long, value_enum, default_value_t = Runtime::Wgpu)]
    device: Runtime,
    /// Read the workloads from here, instead of the built-in benches/workloads.json.
    #[arg(long, value_name = "FILE")]
    workloads: Option<PathBuf>,
    /// Write the times here, after each one.
    #[arg(long, value_name = "FILE")]
    json: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    Cuda,
    Wgpu,
}

impl Runtime {
    /// The device, and its name in reports.
    fn open(self) -> Result<(Device, &'static str)> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok((Device::cuda(0), "CUDA")),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => bail!("this build has no `cuda` feature"),
            Self::Wgpu => Ok((Device::wgpu(DeviceKind::DefaultDevice), "wgpu")),
        }
    }
}

#[derive(Serialize)]
struct Row {
    workload: String,
    device: String,
    micros: f64,
}

/// Queues an operation, and returns its results so that they outlive the launch.
type Call = Box<dyn Fn() -> cubeops::Result<Box<dyn Any>>>;

/// The ways to run a workload.
struct Calls {
    burn: Call,
    /// Burn does the work on the host, where one call is slow enough to time.
    on_host: bool,
    adapted: Option<Call>,
}

impl Calls {
    fn new(burn: Call, adapted: Option<Call>) -> Self {
        Self { burn, on_host: false, adapted }
    }
}

fn call<const D: usize, T: 'static>(
    x: &Tensor<D>,
    operation: impl Fn(Tensor<D>) -> cubeops::Result<T> + 'static,
) -> Call {
    let x = x.clone();
    Box::new(move || Ok(Box::new(operation(x.clone())?)))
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
                Calls::new(call(&a, move |a| Ok(operation(a, b.clone()))), None)
            }
            Op::Interpolate(options) => {
                let (x, burns) = (self.input::<4>("x", device)?, interpolate_options(&options)?);
                let burn = call(&x, move |x| Ok(interpolate(x, burns.clone())));
                Calls::new(burn, Some(call(&x, move |x| x.cubeops_interpolate(&options))))
            }
            Op::Permute { axes, activation: None } => {
                let (x, axes) = (input("x")?, <[isize; D]>::try_from(&axes[..])?);
                // Burn's permute is a view. Flattening it moves the data.
                let burn = call(&x, move |x| Ok(x.permute(axes).reshape([-1])));
                Calls::new(burn, Some(call(&x, move |x| x.cubeops_permute(axes))))
            }
            Op::Argsort(options) => {
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.argsort(options.axis)));
                Calls { burn, on_host: true, adapted: Some(call(&x, move |x| x.cubeops_argsort(options))) }
            }
            Op::Sort(options) => {
                ensure!(!options.descending, "only ascending sorts are timed");
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.sort_with_indices(options.axis)));
                Calls { burn, on_host: true, adapted: Some(call(&x, move |x| x.cubeops_sort(options))) }
            }
            Op::TopK(options) => {
                ensure!(options.largest, "Burn selects only the largest");
                let x = input("x")?;
                let burn = call(&x, move |x| Ok(x.topk_with_indices(options.k, options.axis)));
                Calls::new(burn, Some(call(&x, move |x| x.cubeops_top_k(options))))
            }
            Op::Reduce(Reduce { kind, axes, .. }) => {
                let burn = match (kind, &axes[..]) {
                    (ReduceOp::Sum, all) if all.len() == D => call(&input("x")?, |x| Ok(x.sum())),
                    (ReduceOp::Sum, &[axis]) => call(&input("x")?, move |x| Ok(x.sum_dim(axis))),
                    other => bail!("{other:?} is not timed"),
                };
                Calls::new(burn, None)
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

/// The microseconds of a call, over `calls` of them.
fn run(call: &Call, calls: u32, device: &Device) -> Result<f64> {
    device.sync()?;
    let start = Instant::now();
    for _ in 0..calls {
        // Fusion skips work whose results are dropped before its queue runs.
        let _results = call()?;
        device.flush()?;
    }
    device.sync()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
}

fn time(call: &Call, on_host: bool, device: &Device) -> Result<f64> {
    if on_host {
        return run(call, 1, device);
    }
    // The first call tunes, and the next ones compile what won, fill the memory pool and raise the clocks.
    run(call, 1, device)?;
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        run(call, 2, device)?;
    }
    let mut rounds = (0..ROUNDS).map(|_| run(call, CALLS, device)).collect::<Result<Vec<f64>>>()?;
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[ROUNDS / 2])
}

/// Burn reports most failures by panicking, and one should not cost the other workloads.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("Burn panicked")))
}

fn main() -> Result<()> {
    let Arguments { filters, device, workloads, json } = Arguments::parse();
    let text = match workloads {
        Some(path) => fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?,
        None => include_str!("../workloads.json").to_owned(),
    };
    let mut workloads: Vec<Workload> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("cannot read the workloads")?;
    workloads.retain(|workload| TIMED.contains(&workload.name.as_str()));
    let argsort = workloads.iter().find(|workload| workload.name == SORT).cloned();
    workloads.extend(argsort.map(|workload| Workload {
        name: ARGSORT.into(),
        op: Op::Argsort(Sort::ascending()),
        ..workload
    }));
    workloads.retain(|workload| filters.is_empty() || filters.iter().any(|filter| workload.name.contains(filter)));
    ensure!(!workloads.is_empty(), "no workload matches: Burn is timed on {}", TIMED.join(", "));

    let save = |rows: &[Row]| -> Result<()> {
        fs::write(&json, serde_json::to_string_pretty(rows)? + "\n")
            .with_context(|| format!("cannot write {}", json.display()))
    };
    let (device, runtime) = device.open()?;
    let (mut rows, mut failures) = (Vec::new(), 0);
    save(&rows)?;
    for workload in workloads {
        let name = &workload.name;
        let mut fail = |error: anyhow::Error| {
            eprintln!("{name}: {error:#}");
            failures += 1;
        };
        let Ok(calls) = contained(|| Timed(workload.clone()).calls(&device)).map_err(&mut fail) else { continue };
        let adapted = calls.adapted.map(|call| ("Burn + cubeops", call, false));
        for (library, call, on_host) in [("Burn", calls.burn, calls.on_host)].into_iter().chain(adapted) {
            let label = format!("{library}, {runtime}");
            match contained(|| time(&call, on_host, &device)) {
                Ok(micros) => {
                    println!("{name:<30} {label:<22} {micros:>12.1} us");
                    rows.push(Row { workload: name.clone(), device: label, micros });
                    save(&rows)?;
                }
                Err(error) => fail(error.context(label)),
            }
        }
    }
    ensure!(failures == 0, "{failures} measurements failed");
    Ok(())
}
