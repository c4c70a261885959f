//! Counting how often each small integer occurs.

use crate::error::expect_within;
use crate::kernels::index::{BATCH, Bincount, BincountLaunch};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::ops::{elementwise::fill, validate::output};
use crate::tensor::layout::{Axis, merge};
use crate::{Capabilities, DType, Result, Tensor, Tuning};

const OP: &str = "bincount";

/// The sizes of a histogram in shared memory.
const SHARED_BINS: [usize; 3] = [256, 4096, 12_288];
/// The most slices of the bins. Each reads `x`, and more would take longer than atomics in device memory.
const MAX_SLICES: usize = 13;
/// The most batches of one cube, so that no software driver cuts its loop short.
const MAX_BATCHES: usize = 4096;

/// How often each of 0 to `bins - 1` occurs among the integers of `x`, as `u32`s. Other values are skipped.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let experts = cubeops::Tensor::from_slice(&client, &[2, 0, 2, -1, 9], [5])?;
/// assert_eq!(cubeops::bincount(&experts, 3)?.to_vec::<u32>()?, [1, 0, 2]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn bincount(x: &Tensor, bins: usize) -> Result<Tensor> {
    counting(x, bins, None)
}

/// As [`bincount`], into `out`, which is a list with an element for each bin.
pub fn bincount_into(x: &Tensor, out: &Tensor) -> Result<()> {
    counting(x, out.len(), Some(out)).map(drop)
}

fn counting(x: &Tensor, bins: usize, out: Option<&Tensor>) -> Result<Tensor> {
    x.expect_type(OP, "x", x.dtype.is_integer(), "an integer")?;
    expect_within(OP, x.len() as u128, "elements", u32::MAX.into())?;
    expect_within(OP, bins as u128, "bins", u32::MAX.into())?;
    let out = output(OP, out, DType::U32, &[bins], &[("x", Some(x))])?;
    fill(x, 0, &out)?;
    if x.is_empty() || out.is_empty() {
        return Ok(out);
    }
    let Plan { shared, slices, sharers } = Plan::new(x.len(), bins, x.capabilities(), x.tuning());
    let grid = Grid { cubes: slices * sharers, units: x.capabilities().units() };
    let axes = merge(x.layout.order().into_iter().map(|axis| Axis::of([&x.layout], axis)));
    // A unit's place runs up to a grid of batches past the end.
    let mut launch = Launch::counting(x, 2 * x.len());
    let arguments = BincountLaunch {
        x: launch.scalars(x),
        offsets: offset_calculator(&axes, [x.layout.offset]),
        len: x.len(),
        counts: launch.atomics(&out),
        origin: out.layout.offset,
        step: if bins > 1 { out.strides()[0] } else { 0 },
        bins: bins as u32,
        slices,
        sharers,
        dtype: x.dtype,
        shared,
        units: grid.units,
    };
    // SAFETY: reads are clamped to `x`, and a value is compared with the number of bins before it is counted.
    unsafe { launch.run::<Bincount>(grid, arguments) }.map(|()| out)
}

/// As the kernel's.
struct Plan {
    shared: usize,
    slices: usize,
    sharers: usize,
}

impl Plan {
    fn new(len: usize, bins: usize, capabilities: &Capabilities, tuning: Tuning) -> Self {
        let mut sizes = SHARED_BINS.into_iter().filter(|size| 4 * size <= capabilities.shared_bytes);
        // A slice's cubes add all its bins to the result, which only many elements repay, and many cubes at once.
        let repays = |size: &usize| {
            !tuning.short_of_shared && bins <= MAX_SLICES * size && len / 32 >= bins.max(32 * tuning.parallelism)
        };
        let shared = sizes.clone().find(|&size| bins <= size).or(sizes.next_back().filter(repays));
        let (slices, batches) =
            (shared.map_or(1, |size| bins.div_ceil(size)), len.div_ceil(capabilities.units() * BATCH));
        // For that reason too a cube counts several times as many elements as it has bins.
        let most = shared.map_or(usize::MAX, |size| len.div_ceil(4 * bins.min(size))).min(tuning.parallelism / slices);
        Self { shared: shared.unwrap_or(0), slices, sharers: batches.min(most).max(batches.div_ceil(MAX_BATCHES)) }
    }
}
