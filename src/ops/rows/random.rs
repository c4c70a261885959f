//! Uniform random numbers.

use crate::kernels::rows::{Random, RandomLaunch};
use crate::launch::{Grid, Launch};
use crate::ops::{elementwise::copy, validate::output};
use crate::{DType, Error, Result, Tensor};

const OP: &str = "random";

/// Uniform `f32`s in [0, 1) from Philox4x32-10, with the same bits on every device.
///
/// `state` is four `u32`s: a key of two, and the upper half of the counter. It is not changed, so step its third word
/// for new numbers, which a graph can do too. With a `state` of `[B, 4]`, each of the `B` rows of the result is what its
/// own state gives alone.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let state = cubeops::Tensor::from_slice(&client, &[42u32, 0, 0, 0], [4])?;
/// let first = cubeops::random(&state, [3])?.to_vec::<f32>()?;
/// let step = state.select(0, 2)?;
/// (&step + 1).eval_into(&step)?;
/// assert_ne!(cubeops::random(&state, [3])?.to_vec::<f32>()?, first);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn random(state: &Tensor, shape: impl AsRef<[usize]>) -> Result<Tensor> {
    drawing(state, shape.as_ref(), None)
}

/// As [`random`], into `out`.
pub fn random_into(state: &Tensor, out: &Tensor) -> Result<()> {
    drawing(state, out.shape(), Some(out)).map(drop)
}

fn drawing(state: &Tensor, shape: &[usize], out: Option<&Tensor>) -> Result<Tensor> {
    state.expect_type(OP, "state", state.dtype == DType::U32, "u32")?;
    let rows = match (state.shape(), shape) {
        ([4], _) => 1,
        (&[states, 4], &[rows, ..]) if states == rows => rows,
        _ => {
            return Err(Error::Shape {
                op: OP,
                name: "state",
                shape: state.shape().to_vec(),
                expected: "[4], or [B, 4] for a result of B rows",
            });
        }
    };
    let out = output(OP, out, DType::F32, shape, &[("state", Some(state))])?;
    if out.is_empty() {
        return Ok(out);
    }
    if !out.is_contiguous() {
        return copy(&drawing(state, shape, None)?, &out).map(|()| out);
    }
    let (mut launch, origin, len) = (Launch::new(state), out.layout.offset, out.len() / rows);
    let (aligned, blocks) = (origin.is_multiple_of(4) && (rows == 1 || len.is_multiple_of(4)), len.div_ceil(4));
    let writer = launch.writer(&out, if aligned { 4 } else { 1 }, true);
    let arguments = RandomLaunch { states: state.row_reader(&mut launch), out: writer, origin, rows, len, blocks };
    // SAFETY: only the elements of the rows are written.
    unsafe { launch.run::<Random>(Grid::covering(rows * blocks, state.capabilities().units()), arguments) }
        .map(|()| out)
}
