//! Uniform random numbers.

use crate::kernels::rows::{Random, RandomLaunch};
use crate::launch::{Grid, Launch};
use crate::ops::{elementwise::copy, validate::output};
use crate::{DType, Result, Tensor};

const OP: &str = "random";

/// Uniform `f32`s in [0, 1) from Philox4x32-10, with the same bits on every device.
///
/// `state` is four `u32`s: a key of two, and the upper half of the counter. It is not changed, so step its third word
/// for new numbers, which a graph can do too.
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
    state.expect_dtype(OP, "state", DType::U32)?;
    state.expect_shape(OP, "state", &[4])?;
    let out = output(OP, out, DType::F32, shape, &[("state", Some(state))])?;
    if !out.is_contiguous() {
        return copy(&drawing(state, shape, None)?, &out).map(|()| out);
    }
    let (mut launch, origin, len) = (Launch::new(state), out.layout.offset, out.len());
    let writer = launch.writer(&out, if origin.is_multiple_of(4) { 4 } else { 1 }, true);
    let arguments = RandomLaunch { state: state.row_reader(&mut launch), out: writer, origin, len };
    // SAFETY: only the elements of the list are written.
    unsafe { launch.run::<Random>(Grid::covering(len.div_ceil(4), state.capabilities().units()), arguments) }
        .map(|()| out)
}
