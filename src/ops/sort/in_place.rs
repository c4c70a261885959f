//! Sorting a list where it lies, with a count that only the device knows.

use serde::{Deserialize, Serialize};

use super::call::{RowPlan, key_of};
use super::job::{Job, Outputs};
use super::plan::{Plan, Problem, Source, Step};
use crate::error::{Text, expect_option};
use crate::kernels::{
    numeric::Key,
    sort::{CopyPairs, CopyPairsLaunch, LookUpLaunch},
};
use crate::launch::Grid;
use crate::{Algorithm, DType, Result, Tensor};

/// The options of [`sort_pairs_in_place`](crate::sort_pairs_in_place).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SortInPlace {
    /// Which element of the counter holds the count.
    pub count_at: usize,
    /// Greatest key first.
    pub descending: bool,
    /// `[low, high]`: compare only bits `low..high` of an unsigned key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bits: Option<[u32; 2]>,
    /// The algorithm.
    pub algorithm: Algorithm,
}

/// The options of [`sort_indices`](crate::sort_indices), which are the same.
pub type SortIndices = SortInPlace;

/// Sorts the first `N` of a list of `keys` in place, and moves each element of `payload` with its key.
/// `N` is `min(counter[count_at], keys.len())`.
///
/// The count is read on the device, and the work follows it. Without a `counter` the whole list is sorted. Later pairs
/// are not touched.
///
/// ```
/// use cubeops::{SortInPlace, Tensor, sort_pairs_in_place};
/// # let client = cubeops::connect("auto")?;
/// let depths = Tensor::from_slice(&client, &[0.5f32, 0.9, 0.1, 0.0], [4])?;
/// let splats = Tensor::from_slice(&client, &[7u32, 8, 9, 0], [4])?;
/// let counter = Tensor::from_slice(&client, &[3u32], [1])?;
/// sort_pairs_in_place(&depths, &splats, Some(&counter), SortInPlace::default())?;
/// assert_eq!(splats.to_vec::<u32>()?, [9, 7, 8, 0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort_pairs_in_place(
    keys: &Tensor,
    payload: &Tensor,
    counter: Option<&Tensor>,
    options: SortInPlace,
) -> Result<()> {
    let op = "sort_pairs_in_place";
    let key = validate(op, keys, counter, options)?;
    payload.expect_shape(op, "payload", keys.shape())?;
    keys.expect_positions(op, 0)?;
    keys.expect_writable(op, "keys", &[])?;
    payload.expect_writable(op, "payload", &[("keys", Some(keys))])?;
    if keys.is_empty() {
        return Ok(());
    }
    let counter = count(counter, options.count_at, &[keys, payload])?;
    let outputs = Outputs {
        keys: Some(keys.clone()),
        values: Some(payload.clone()),
        payload: Some(payload.clone()),
        keep: keys.len(),
    };
    let job = Job { op, lead: keys.clone(), keys: keys.clone(), key, counter, outputs };
    let plan = plan(&job, options.algorithm);
    match &plan.step {
        // Its first pass reads all the pairs, and every second one brings them back.
        Step::Radix(radix) if radix.moves_payload && radix.config.passes() % 2 == 0 => plan.launch(&job),
        _ => sort_copies(job, keys.dtype, None, options.algorithm),
    }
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
    let op = "sort_indices";
    let key = validate(op, keys, counter, options)?;
    expect_list(op, "indices", indices, keys)?;
    indices.expect_positions(op, 0)?;
    indices.expect_writable(op, "indices", &[])?;
    if indices.is_empty() {
        return Ok(());
    }

    // A float's ordered key is never all ones, which a missing key takes, and part of a key has room for one bit more.
    // A whole integer's can be, so a round that moves the missing keys to the end comes first.
    let spare = u32::from(options.bits.is_some() && key.width < keys.dtype.bits());
    let rounds = if keys.dtype.is_float() || spare > 0 { &[Some(key)][..] } else { &[None, Some(key)] };
    keys.check_room(op, DType::U32, &[indices.len(), key.stored])?;
    let counter = count(counter, options.count_at, &[indices])?;
    let keys = if rounds.len() > 1 { apart(keys, &[indices])? } else { keys.clone() };
    rounds.iter().try_for_each(|&key| {
        let width = key.map_or(1, |key| key.width + spare);
        let stored = DType::unsigned_of((width as usize).div_ceil(8).next_power_of_two());
        let stored_as = Key { width, ..Key::new(stored, false) };
        let outputs =
            Outputs { keys: None, values: Some(indices.clone()), payload: Some(indices.clone()), keep: indices.len() };
        let job = Job { op, lead: keys.clone(), keys: keys.clone(), key: stored_as, counter: counter.clone(), outputs };
        let algorithm = if key.is_some() { options.algorithm } else { Algorithm::Auto };
        sort_copies(job, stored, Some(LookUpLaunch { key_count: keys.len(), key, stored_as }), algorithm)
    })
}

/// The checks that both sorts make, and their key.
fn validate(op: Text, keys: &Tensor, counter: Option<&Tensor>, options: SortInPlace) -> Result<Key> {
    keys.expect_form(op, "keys", keys.rank() == 1, "a list, of rank 1")?;
    if let Some(counter) = counter {
        expect_list(op, "counter", &as_list(counter), keys)?;
        let at = options.count_at;
        expect_option(
            op,
            "count_at",
            format_args!("{at} of {}", counter.len()),
            at < counter.len(),
            "within the counter",
        )?;
    }
    key_of(op, "keys", keys, options.descending, options.bits)
}

/// A counter of rank 0 as one of rank 1.
fn as_list(counter: &Tensor) -> Tensor {
    if counter.rank() == 0 { counter.with(counter.layout.single()) } else { counter.clone() }
}

fn expect_list(op: Text, name: Text, list: &Tensor, lead: &Tensor) -> Result<()> {
    list.expect_beside(op, name, lead)?;
    list.expect_dtype(op, name, DType::U32)?;
    list.expect_form(op, name, list.rank() == 1, "a list, of rank 1")
}

/// A tensor, or a copy if it lies among those that are `written`, which may happen while it is still needed.
fn apart(x: &Tensor, written: &[&Tensor]) -> Result<Tensor> {
    if written.iter().any(|other| x.meets(other)) { crate::contiguous(x) } else { Ok(x.clone()) }
}

/// The one element of a counter that a sort reads.
fn count(counter: Option<&Tensor>, at: usize, written: &[&Tensor]) -> Result<Option<Tensor>> {
    counter.map(|counter| apart(&counter.with(as_list(counter).layout.narrow(0, at, 1)), written)).transpose()
}

/// For a job of one row with a payload. Both are copies, or are where the results go.
fn plan(job: &Job, algorithm: Algorithm) -> Plan {
    let source = |x: &Tensor| Source { size: x.dtype.size(), is_scratch: true };
    let payload = job.outputs.payload.as_ref().map(source);
    Plan::new(Problem {
        key: job.key,
        rows: 1,
        len: job.len(),
        keep: job.len(),
        algorithm,
        keys: source(&job.keys),
        payload,
        writes_keys: job.outputs.keys.is_some(),
        value_size: payload.map(|payload| payload.size),
        capabilities: job.lead.capabilities(),
        tuning: job.lead.tuning(),
    })
}

/// Does a job from copies of its counted pairs, whose keys are `stored` as that type.
fn sort_copies(mut job: Job, stored: DType, look_up: Option<LookUpLaunch>, algorithm: Algorithm) -> Result<()> {
    let payload = job.outputs.payload.take().expect("the job has a payload");
    let (len, capabilities) = (payload.len(), job.lead.capabilities());
    let keys = std::mem::replace(&mut job.keys, job.lead.allocate(job.op, stored, &[len])?);
    let copied = job.lead.allocate(job.op, payload.dtype, &[len])?;
    // Units loop up to the count, so that a short list in a large buffer launches few idle cubes.
    let cubes = len.div_ceil(capabilities.units());
    let grid =
        Grid { cubes: cubes.min(4 * job.lead.tuning().parallelism).max(cubes / 4096), units: capabilities.units() };
    let mut launch = job.launch();
    let arguments = CopyPairsLaunch {
        keys: keys.row_reader(&mut launch),
        payload: payload.row_reader(&mut launch),
        copied_keys: job.keys.row_writer(&mut launch),
        copied_payload: copied.row_writer(&mut launch),
        length: job.length(&mut launch),
        look_up: look_up.into(),
    };
    // SAFETY: the count is clamped to the list, and an index is compared with the number of keys before it is used.
    unsafe { launch.run::<CopyPairs>(grid, arguments) }?;
    job.outputs.payload = Some(copied);
    plan(&job, algorithm).launch(&job)
}
