//! The yardsticks, which are plain CubeCL kernels: a device's streaming rate, and what a launch costs the host.

use anyhow::{Result, ensure};
use cubecl::bytes::Bytes;
use cubecl::prelude::{BufferArg, CubeCount, CubeDim};
use cubecl::server::Handle;
use rayon::prelude::*;

use super::timing::{Batch, median, wall_time};
use super::{Device, SOFTWARE_ELEMENTS, report::Row};
use crate::{BinaryOp, Capabilities, Client, Tensor};

mod kernels {
    use cubecl::prelude::*;

    #[cube(launch_unchecked)]
    pub fn add_elements(a: &[f32], b: &[f32], out: &mut [f32]) {
        out[ABSOLUTE_POS] = a[ABSOLUTE_POS] + b[ABSOLUTE_POS];
    }

    #[cube(launch_unchecked)]
    pub fn add_vectors(a: &[Vector<f32, Const<4>>], b: &[Vector<f32, Const<4>>], out: &mut [Vector<f32, Const<4>>]) {
        out[ABSOLUTE_POS] = a[ABSOLUTE_POS] + b[ABSOLUTE_POS];
    }
}

/// Elements of the streaming add: far more than a cache holds.
const STREAM: usize = if cfg!(target_family = "wasm") { 1 << 25 } else { 1 << 26 };
/// Units in its cubes, and cubes in each row of its grid.
const WIDTH: usize = 256;
/// Elements of a tiny call.
const TINY: usize = 16;

/// The rows that time the host's part of a call.
pub const CALLS: [&str; 2] = ["call/tiny", "call/bare"];

/// Times one of the [`CALLS`].
pub async fn time_call(name: &str, device: &Device) -> Result<Row> {
    let micros = if name == CALLS[0] { tiny_call(device).await } else { bare_call(device).await }?;
    Ok(device.row(name, None, Row { bytes: 3 * 4 * TINY as u64, micros, ..Row::default() }))
}

/// The rate of a streaming `f32` add, in bytes a microsecond.
pub async fn streaming_rate(device: &Device) -> Result<f64> {
    let client = &device.client;
    let fits = 1_usize << (Capabilities::of(client).max_buffer / 4).min(STREAM as u64).ilog2();
    let len = if device.software { SOFTWARE_ELEMENTS } else { fits };
    let buffers = Buffers::new(client, len);
    let launch = || {
        let grid = CubeCount::Static(WIDTH as u32, (len / (4 * WIDTH * WIDTH)) as u32, 1);
        let [a, b, out] = buffers.arguments();
        // SAFETY: `len` is a power of two and fills at least one row of the grid, so each unit has one vector.
        unsafe { kernels::add_vectors::launch_unchecked(client, grid, CubeDim::new_1d(WIDTH as u32), a, b, out) };
        Ok(())
    };
    let micros = Batch::record(device, &launch).await?.micros().await?;
    buffers.check(client).await?;
    Ok((3 * 4 * len) as f64 / micros)
}

async fn tiny_call(device: &Device) -> Result<f64> {
    let tensor = |values: &[f32]| Tensor::from_slice(&device.client, values, [TINY]);
    let values: Vec<f32> = (0..TINY).map(operand).collect();
    let (a, b, out) = (tensor(&values)?, tensor(&values)?, tensor(&[f32::NAN; TINY])?);
    let micros = host_to_host(device, || Ok(crate::binary_into(BinaryOp::Add, &a, &b, &out)?)).await?;
    check_sums(&out.to_bytes_async().await?)?;
    Ok(micros)
}

async fn bare_call(device: &Device) -> Result<f64> {
    let client = &device.client;
    let buffers = Buffers::new(client, TINY);
    let micros = host_to_host(device, || {
        let [a, b, out] = buffers.arguments();
        let (grid, cube) = (CubeCount::Static(1, 1, 1), CubeDim::new_1d(TINY as u32));
        // SAFETY: there is one unit for each element.
        unsafe { kernels::add_elements::launch_unchecked(client, grid, cube, a, b, out) };
        Ok(())
    })
    .await?;
    buffers.check(client).await?;
    Ok(micros)
}

/// The wall time of one call among many, with one wait after them all.
async fn host_to_host(device: &Device, call: impl Fn() -> Result<()>) -> Result<f64> {
    let calls: u32 = if device.software { 200 } else { 4000 };
    let round = || wall_time(&device.client, || (0..calls).try_for_each(|_| call()));
    round().await?;
    let mut rounds = Vec::new();
    for _ in 0..5 {
        rounds.push(round().await?.as_secs_f64() * 1e6);
    }
    Ok(median(rounds) / f64::from(calls))
}

/// The two operands and the output of a bare add.
struct Buffers {
    handles: [Handle; 3],
    len: usize,
}

impl Buffers {
    fn new(client: &Client, len: usize) -> Self {
        let filled = |value: fn(usize) -> f32| {
            let mut bytes = vec![0_u8; 4 * len];
            bytes.par_chunks_mut(4).enumerate().for_each(|(i, to)| to.copy_from_slice(&value(i).to_le_bytes()));
            client.create(Bytes::from_bytes_vec(bytes))
        };
        Self { handles: [filled(operand), filled(operand), filled(|_| f32::NAN)], len }
    }

    fn arguments(&self) -> [BufferArg; 3] {
        // SAFETY: each buffer holds `len` elements.
        self.handles.clone().map(|handle| unsafe { BufferArg::from_raw_parts(handle, self.len) })
    }

    async fn check(&self, client: &Client) -> Result<()> {
        check_sums(&client.read_async(vec![self.handles[2].clone()]).await?[0][..4 * self.len])
    }
}

/// Scattered values: memory can be quicker with constant ones.
fn operand(i: usize) -> f32 {
    ((i as u32).wrapping_mul(0x9e37_79b9) >> 8) as f32
}

fn check_sums(bytes: &[u8]) -> Result<()> {
    let right = bytes.par_chunks(4).enumerate().all(|(i, sum)| *sum == (2.0 * operand(i)).to_le_bytes());
    ensure!(right, "the sums of an add are wrong");
    Ok(())
}
