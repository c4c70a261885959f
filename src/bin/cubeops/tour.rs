//! The tour: one workload of each family, checked and timed.

use std::io::{self, Write};

use anyhow::Result;
use cubecl::future::block_on;

use crate::text::{self, figure};
use cubeops::testing::bench::{Device, MODEST_ELEMENTS, SOFTWARE_ELEMENTS, measure};
use cubeops::testing::shrink::shrink;
use cubeops::testing::workload::{self, Workload};

/// What each stop shows, and the built-in workload that it is cut from.
const STOPS: [(&str, &str); 11] = [
    ("add a bias, then relu", "binary/bias-relu-f16"),
    ("bilinear resize by 2", "resize/bilinear-2x-f32"),
    ("transpose", "permute/2d-f32"),
    ("sort rows", "sort/rows-256"),
    ("top 50 of each row", "topk/vocab-k50"),
    ("sum columns", "reduce/columns-f32"),
    ("additive dense layer", "dense/additive-1024"),
    ("running sums", "scan/flat-f32"),
    ("look up embeddings", "index/embedding"),
    ("softmax", "softmax/rows-4096-f16"),
    ("draw the next token", "sample/top-k-top-p-64"),
];

pub fn run(device: &Device) -> Result<bool> {
    let mut out = io::stdout();
    writeln!(out, "cubeops {} on {}: {}", env!("CARGO_PKG_VERSION"), device.name, device.adapter)?;
    if device.software {
        writeln!(out, "This is a software adapter, so the sizes are small and the times are the CPU's.")?;
    }
    writeln!(out, "\n{:<22} {:<22} {:>9} {:>7}", "operation", "input", "µs", "GB/s")?;

    let workloads = workload::built_in();
    let mut succeeded = true;
    for (title, name) in STOPS {
        let workload = workloads.iter().find(|workload| workload.name == name).expect("each stop is a workload");
        let workload =
            shrink(workload, if device.software { SOFTWARE_ELEMENTS } else { MODEST_ELEMENTS }, &device.client);
        let input = ["x", "a", "logits"].iter().find_map(|&name| workload.inputs.get(name)).expect("it has one");
        let input = format!("{} {:?}", input.dtype, input.shape);
        let outcome = visit(&workload, device).unwrap_or_else(|error| {
            succeeded = false;
            format!("FAILED: {}", text::reason(&error))
        });
        writeln!(out, "{title:<22} {input:<22} {outcome}")?;
    }
    if succeeded {
        writeln!(out, "\nEvery result matches the reference. Next: `cubeops devices`, `verify` or `bench`.")?;
    }
    Ok(succeeded)
}

fn visit(workload: &Workload, device: &Device) -> Result<String> {
    let job = workload.generate(u64::MAX)?;
    let (timing, evidence) = block_on(measure(device, &job))?;
    evidence.judge(&job)?;
    Ok(format!("{:>9} {:>7}  ok", figure(timing.micros), figure(timing.bytes as f64 / timing.micros / 1e3)))
}
