//! Selecting the first `k` keys along an axis.

mod launch;
mod plan;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::plan::Plan;
use crate::{Algorithm, Result, Sort, Tensor, error::expect_option, ops::sort::call::Call};

/// The options of [`top_k`](crate::top_k). A bare `k` converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopK {
    /// How many to keep: 0 to the axis's length.
    pub k: usize,
    /// The axis to select along. The default is the last.
    #[serde(default = "last_axis")]
    pub axis: isize,
    /// The greatest (the default) or the least.
    #[serde(default = "yes")]
    pub largest: bool,
    /// The algorithm that sorts the candidates.
    #[serde(default)]
    pub algorithm: Algorithm,
}

const fn last_axis() -> isize {
    -1
}

const fn yes() -> bool {
    true
}

impl TopK {
    /// The `k` greatest along the last axis.
    pub const fn largest(k: usize) -> Self {
        Self { k, axis: -1, largest: true, algorithm: Algorithm::Auto }
    }

    /// The `k` least along the last axis.
    pub const fn smallest(k: usize) -> Self {
        Self { largest: false, ..Self::largest(k) }
    }

    /// Along another axis.
    pub const fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }
}

impl From<usize> for TopK {
    fn from(k: usize) -> Self {
        Self::largest(k)
    }
}

/// The first `k` of [`sort`](crate::sort), found by selection: the values, and their `u32` positions.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let logits = cubeops::Tensor::from_slice(&client, &[0.1f32, 2.0, -1.0, 0.7], [1, 4])?;
/// let (scores, ids) = cubeops::top_k(&logits, 2)?;
/// assert_eq!(scores.to_vec::<f32>()?, [2.0, 0.7]);
/// assert_eq!(ids.to_vec::<u32>()?, [1, 3]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn top_k(x: &Tensor, options: impl Into<TopK>) -> Result<(Tensor, Tensor)> {
    validate(x, options.into())?.allocate_both::<Plan>()
}

/// As [`top_k`], into whichever outputs are given. `indices` may be `u32`, `i32` or `i64`.
pub fn top_k_into(
    x: &Tensor,
    options: impl Into<TopK>,
    values: Option<&Tensor>,
    indices: Option<&Tensor>,
) -> Result<()> {
    validate(x, options.into())?.write::<Plan>(values, indices)
}

fn validate(x: &Tensor, TopK { k, axis, largest, algorithm }: TopK) -> Result<Call<'_>> {
    let mut call = Call::new("top_k", x, None, Sort { axis, descending: largest, bits: None, algorithm })?;
    expect_option(call.op, "k", k, k <= call.shape[call.axis], "at most the axis's length")?;
    call.shape[call.axis] = k;
    Ok(call)
}
