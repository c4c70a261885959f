//! Stable sorts.

pub(super) mod call;
mod in_place;
pub(super) mod job;
mod launch;
mod network;
pub(super) mod plan;
mod radix;
pub(super) mod sample;

pub use self::in_place::{SortInPlace, SortIndices, sort_indices, sort_pairs_in_place};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::{call::Call, plan::Plan};
use crate::{DType, Result, Tensor};

/// How to sort. Each algorithm handles every length, with the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// Bitonic for rows that fit in shared memory, radix for longer ones.
    #[default]
    Auto,
    /// Bitonic networks.
    Bitonic,
    /// A radix sort, least significant byte first.
    Radix,
}

/// The options of [`sort`](crate::sort), [`argsort`](crate::argsort) and [`sort_pairs`](crate::sort_pairs).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sort {
    /// The axis to sort along. The default is the last.
    pub axis: isize,
    /// Greatest first.
    pub descending: bool,
    /// `[low, high]`: compare only bits `low..high` of an unsigned key.
    pub bits: Option<[u32; 2]>,
    /// The algorithm.
    pub algorithm: Algorithm,
}

impl Default for Sort {
    fn default() -> Self {
        Self::ascending()
    }
}

impl Sort {
    /// Least first, along the last axis.
    pub const fn ascending() -> Self {
        Self { axis: -1, descending: false, bits: None, algorithm: Algorithm::Auto }
    }

    /// Greatest first, along the last axis.
    pub const fn descending() -> Self {
        Self { descending: true, ..Self::ascending() }
    }

    /// Along another axis.
    pub const fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }
}

/// Sorts along an axis: the values, and the `u32` position that each came from.
///
/// Equal keys keep their order, in both directions. All NaNs are equal and above +inf, and -0 equals +0.
///
/// ```
/// use cubeops::{Sort, Tensor, sort};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[2, 9, 2, -1], [4])?;
/// let (values, indices) = sort(&x, Sort::descending())?;
/// assert_eq!(values.to_vec::<i32>()?, [9, 2, 2, -1]);
/// assert_eq!(indices.to_vec::<u32>()?, [1, 0, 2, 3]);
/// assert_eq!(cubeops::argsort(&x, Sort::ascending())?.to_vec::<u32>()?, [3, 0, 2, 1]);
/// assert_eq!(cubeops::sort_values(&x, Sort::ascending())?.to_vec::<i32>()?, [-1, 2, 2, 9]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort(x: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    sorted("sort", x, options)
}

pub(crate) fn sorted(op: &'static str, x: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    Call::new(op, x, None, options)?.allocate_both::<Plan>()
}

/// The values of [`sort`] alone.
pub fn sort_values(x: &Tensor, options: Sort) -> Result<Tensor> {
    let call = Call::new("sort", x, None, options)?;
    let values = call.allocate(x.dtype)?;
    call.run::<Plan>(Some(&values), None)?;
    Ok(values)
}

/// The indices of [`sort`] alone.
pub fn argsort(x: &Tensor, options: Sort) -> Result<Tensor> {
    let call = Call::new("argsort", x, None, options)?;
    let indices = call.allocate(DType::U32)?;
    call.run::<Plan>(None, Some(&indices))?;
    Ok(indices)
}

/// As [`sort`], into whichever outputs are given. `indices` may be `u32`, `i32` or `i64`.
pub fn sort_into(x: &Tensor, options: Sort, values: Option<&Tensor>, indices: Option<&Tensor>) -> Result<()> {
    Call::new("sort", x, None, options)?.write::<Plan>(values, indices)
}

/// Sorts `x`, and moves each element of `payload`, which has its shape and any type, with its key.
///
/// ```
/// use cubeops::{Sort, Tensor, sort_pairs};
/// # let client = cubeops::connect("auto")?;
/// let keys = Tensor::from_slice(&client, &[0x21u32, 0x12, 0x11], [3])?;
/// let payload = Tensor::from_slice(&client, &[0.5f32, 1.5, 2.5], [3])?;
/// let (_, moved) = sort_pairs(&keys, &payload, Sort { bits: Some([4, 8]), ..Sort::ascending() })?;
/// assert_eq!(moved.to_vec::<f32>()?, [1.5, 2.5, 0.5]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort_pairs(x: &Tensor, payload: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    Call::new("sort_pairs", x, Some(payload), options)?.allocate_both::<Plan>()
}

/// As [`sort_pairs`], into `values` and `sorted_payload`.
pub fn sort_pairs_into(
    x: &Tensor,
    payload: &Tensor,
    options: Sort,
    values: &Tensor,
    sorted_payload: &Tensor,
) -> Result<()> {
    Call::new("sort_pairs", x, Some(payload), options)?.write::<Plan>(Some(values), Some(sorted_payload))
}
