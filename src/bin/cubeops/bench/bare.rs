//! The yardsticks, which are plain CubeCL kernels: a device's streaming rate, and what a launch costs the host.

use anyhow::{Result, ensure};
use cubecl::bytes::Bytes;
use cubecl::prelude::{BufferArg, CubeCount, CubeDim};
use cubecl::server::Handle;
use cubeops::{BinaryOp, Capabilities, Client, Tensor};
use rayon::prelude::*;

use super::SOFTWARE_ELEMENTS;
use super::timing::{Batch, median, wall_time};
use crate::devices::Device;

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
const STREAM: usize = 1 << 26;
/// Units in its cubes, and cubes in each row of its grid.
const WIDTH: usize = 256;
/// Elements of a tiny call.
const TINY: usize = 16;

/// The bytes that a tiny call moves.
pub const TINY_BYTES: u64 = 3 * 4 * TINY as u64;

/// Measures the time of a call, in microseconds.
pub type CallTimer = fn(&Device) -> Result<f64>;

/// The rows that time the host's part of a call.
pub const CALLS: [(&str, CallTimer); 2] = [("call/tiny", tiny_call), ("call/bare", bare_call)];

/// The rate of a streaming `f32` add, in bytes a microsecond.
pub fn streaming_rate(device: &Device) -> Result<f64> {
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
    let micros = Batch::record(device, &launch)?.micros()?;
    buffers.check(client)?;
    Ok((3 * 4 * len) as f64 / micros)
}

fn tiny_call(device: &Device) -> Result<f64> {
    let tensor = |values: &[f32]| Tensor::from_slice(&device.client, values, [TINY]);
    let values: Vec<f32> = (0..TINY).map(operand).collect();
    let (a, b, out) = (tensor(&values)?, tensor(&values)?, tensor(&[f32::NAN; TINY])?);
    let micros = host_to_host(device, || Ok(cubeops::binary_into(BinaryOp::Add, &a, &b, &out)?))?;
    check_sums(&out.to_bytes()?)?;
    Ok(micros)
}

fn bare_call(device: &Device) -> Result<f64> {
    let client = &device.client;
    let buffers = Buffers::new(client, TINY);
    let micros = host_to_host(device, || {
        let [a, b, out] = buffers.arguments();
        let (grid, cube) = (CubeCount::Static(1, 1, 1), CubeDim::new_1d(TINY as u32));
        // SAFETY: there is one unit for each element.
        unsafe { kernels::add_elements::launch_unchecked(client, grid, cube, a, b, out) };
        Ok(())
    })?;
    buffers.check(client)?;
    Ok(micros)
}

/// The wall time of one call among many, with one wait after them all.
fn host_to_host(device: &Device, call: impl Fn() -> Result<()>) -> Result<f64> {
    let calls: u32 = if device.software { 200 } else { 4000 };
    let round = || wall_time(&device.client, || (0..calls).try_for_each(|_| call()));
    round()?;
    let rounds = (0..5).map(|_| round().map(|time| time.as_secs_f64() * 1e6)).collect::<Result<Vec<_>>>()?;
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

    fn check(&self, client: &Client) -> Result<()> {
        check_sums(&client.read_one(self.handles[2].clone())?[..4 * self.len])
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
