//! Sorting a list of indices by the keys that they name, with a count that only the device knows.

use serde::{Deserialize, Serialize};

use super::call::RowPlan;
use super::job::{Job, Outputs};
use super::plan::{Plan, Problem, Source};
use crate::kernels::{
    numeric::Key,
    sort::{LookUpKeys, LookUpKeysLaunch},
};
use crate::launch::Grid;
use crate::{Algorithm, DType, Error, Result, Tensor};

const OP: &str = "sort_indices";

/// The options of [`sort_indices`](crate::sort_indices).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SortIndices {
    /// Which element of the counter holds the count.
    pub count_at: usize,
    /// Greatest key first.
    pub descending: bool,
    /// The algorithm.
    pub algorithm: Algorithm,
}

/// Sorts the first `N` of `indices` by `keys[index]`, in place, where `N = min(counter[count_at], indices.len())`.
///
/// The count is read on the device, and without a `counter` the whole list is sorted. Later entries are not touched.
/// An index past the end of `keys` is not read, and goes last.
///
/// ```
/// use cubeops::{SortIndices, Tensor, sort_indices};
/// # let client = cubeops::connect("auto")?;
/// let depths = Tensor::from_slice(&client, &[0.5f32, 0.9, 0.1, 0.7], [4])?;
/// let alive = Tensor::from_slice(&client, &[0u32, 2, 3, 1], [4])?;
/// let counter = Tensor::from_slice(&client, &[3u32], [1])?;
/// sort_indices(&depths, &alive, Some(&counter), SortIndices { descending: true, ..Default::default() })?;
/// assert_eq!(alive.to_vec::<u32>()?, [3, 0, 2, 1]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort_indices(keys: &Tensor, indices: &Tensor, counter: Option<&Tensor>, options: SortIndices) -> Result<()> {
    keys.expect_form(OP, "keys", keys.rank() == 1, "a list")?;
    for (name, list) in [("indices", indices)].into_iter().chain(counter.map(|counter| ("counter", counter))) {
        list.expect_beside(OP, name, keys)?;
        list.expect_dtype(OP, name, DType::U32)?;
        list.expect_form(OP, name, list.rank() == 1, "a list")?;
    }
    if counter.is_some_and(|counter| options.count_at >= counter.len()) {
        return Err(Error::option(OP, "count_at", options.count_at, "less than the counter's length"));
    }
    indices.expect_positions(OP, 0)?;
    indices.expect_writable(OP, "indices", &[])?;
    if indices.is_empty() {
        return Ok(());
    }

    // A float's ordered key is never all ones, which a missing key takes. An integer's can be, so a round that moves
    // the missing keys to the end comes first.
    let key = Key::new(keys.dtype, options.descending);
    let rounds = if keys.dtype.is_float() { &[Some(key)][..] } else { &[None, Some(key)] };
    let counter = counter.map(|counter| counter.with(counter.layout.narrow(0, options.count_at, 1)));
    keys.check_room(OP, DType::U32, &[indices.len(), key.stored])?;
    // What lies among the indices may be overwritten while it is still needed.
    let apart = |tensor: &Tensor| if tensor.meets(indices) { crate::contiguous(tensor) } else { Ok(tensor.clone()) };
    let counter = counter.as_ref().map(apart).transpose()?;
    let keys = if rounds.len() > 1 { apart(keys)? } else { keys.clone() };
    rounds.iter().try_for_each(|&key| sort_round(&keys, indices, counter.as_ref(), key, options.algorithm))
}

/// Sorts the list by its keys, or without a `key` only by whether they are missing.
fn sort_round(
    keys: &Tensor,
    indices: &Tensor,
    counter: Option<&Tensor>,
    key: Option<Key>,
    algorithm: Algorithm,
) -> Result<()> {
    let capabilities = keys.capabilities();
    let stored = key.map_or(DType::U8, |key| key.dtype.unsigned());
    let stored_as = Key { width: key.map_or(1, |key| key.width), ..Key::new(stored, false) };
    let (len, tuning) = (indices.len(), keys.tuning());
    let (ordered_keys, copy) = (keys.allocate(OP, stored, &[len])?, keys.allocate(OP, DType::U32, &[len])?);
    let outputs = Outputs { keys: None, values: Some(indices.clone()), payload: Some(copy.clone()), keep: len };
    let job =
        Job { op: OP, lead: keys.clone(), keys: ordered_keys, key: stored_as, counter: counter.cloned(), outputs };
    let plan = Plan::new(Problem {
        key: stored_as,
        rows: 1,
        len,
        keep: len,
        algorithm: if key.is_some() { algorithm } else { Algorithm::Auto },
        keys: Source { size: stored.size(), is_scratch: true },
        payload: Some(Source { size: 4, is_scratch: true }),
        writes_keys: false,
        value_size: Some(4),
        capabilities,
        tuning,
    });
    // Units loop up to the count, so that a short list in a large buffer launches few idle cubes.
    let cubes = len.div_ceil(capabilities.units());
    let cubes = cubes.min(4 * tuning.parallelism).max(cubes / 4096);
    let mut launch = job.launch();
    let arguments = LookUpKeysLaunch {
        keys: keys.row_reader(&mut launch),
        indices: indices.row_reader(&mut launch),
        ordered_keys: job.keys.row_writer(&mut launch),
        copy: copy.row_writer(&mut launch),
        length: job.length(&mut launch),
        key_count: keys.len(),
        key,
        stored_as,
    };
    // SAFETY: the count is clamped to the list, and an index is compared with the number of keys before it is used.
    unsafe { launch.run::<LookUpKeys>(Grid { cubes, units: capabilities.units() }, arguments) }?;
    plan.launch(&job)
}
