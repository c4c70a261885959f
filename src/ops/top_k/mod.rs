//! Choosing an algorithm: for a whole sort, and for only its first `k`.
//!
//! Cut a row into groups, and order those by their best key and then by position. The row's first `k` all lie in the
//! first `k` groups, since each of those has a key that beats every key of a later one. So one read of a long row
//! leaves two short selections, whatever its values are.

mod radix_select;
mod small_k;

use crate::{
    Algorithm, DType, Result,
    kernels::{
        numeric::{key::Key, reducer::Rule},
        top_k::groups::{CopyGroups, CopyGroupsLaunch},
    },
    launch::Grid,
    ops::{
        reduce::reduce_with,
        sort::{
            bitonic,
            job::{Job, Outputs, Rows},
            radix,
        },
    },
};

/// Smaller groups leave too many candidates to pay for finding them.
const MIN_GROUP: usize = 4;
/// One cube sorts a row this long in about the time of two launches.
pub(crate) const SHORT_ROW: usize = 4096;

pub(crate) fn run(job: &Job) -> Result<()> {
    if small_k::takes(job) {
        return small_k::select(job);
    }
    let (rows, len, k) = (job.rows(), job.len(), job.outputs.keep);

    // Groups of about the square root leave the two selections equally long.
    let group = (2 * len / k).isqrt().next_power_of_two().max(2) / 2;
    let group = if group * group * 2 < len / k { 2 * group } else { group };
    let selects = len > small_k::LONGEST_ROW && 2 * k <= len && radix_select::takes(job);
    // While the device is far from full, launches cost more than keys. Groups then pay only in place of a long sort.
    let full = rows * len > job.capabilities().parallelism * if selects { 4096 } else { 512 };
    let halves = (len / group).max((k + 1) * group);
    let plan = bitonic::Plan::new(job.key, rows, len, job.capabilities());
    let long = len > SHORT_ROW || !plan.holds(len);
    let pays = full || (!selects && long && (halves <= SHORT_ROW || 16 * k <= SHORT_ROW));
    if group >= MIN_GROUP && pays && job.capabilities().computes(job.key.dtype) {
        return select_groups(job, group);
    }
    if selects && k == 1 {
        return radix_select::select(job);
    }
    if selects {
        let (first, rest) = job.in_two_rounds(k)?;
        radix_select::select(&first)?;
        return run(&rest);
    }

    // Onesweep spreads a few long rows over the device, and ends before one cube each would.
    let spreads =
        job.capabilities().look_back && len > SHORT_ROW && rows < (len * job.capabilities().parallelism) >> 18;
    match job.algorithm {
        Algorithm::Auto if plan.holds(len) && !spreads => plan.launch(job),
        Algorithm::Bitonic => plan.launch(job),
        _ => radix::sort(job),
    }
}

fn select_groups(job: &Job, size: usize) -> Result<()> {
    let (x, capabilities) = (&job.keys.tensor, job.capabilities());
    let (k, groups, last) = (job.outputs.keep, job.len() / size, x.rank() - 1);
    let only = |keys: Option<&Rows>, values: Option<&Rows>| Outputs {
        keys: keys.cloned(),
        values: values.cloned(),
        payload: None,
        keep: k,
    };

    let best = job.lead.allocate(job.op, x.dtype, &job.shape(groups))?;
    let rule = Rule::Extreme { greatest: job.key.descending, nan_wins: job.key.descending };
    reduce_with(job.op, &x.with(x.layout.split(last, groups, size)), rule, None, &[last + 1], &best)?;
    // The candidates must keep their order, for ties to fall as in the whole row.
    let by_position = job.scratch(k, 4)?;
    let choice = Job { keys: (&best).into(), outputs: only(None, Some(&by_position)), ..job.clone() };
    if radix_select::takes(&choice) && (groups > small_k::LONGEST_ROW || job.rows() <= capabilities.parallelism) {
        radix_select::select(&choice)?;
    } else {
        let by_key = job.scratch(k, 4)?;
        run(&Job { outputs: only(None, Some(&by_key)), ..choice })?;
        let key = Key { width: groups.next_power_of_two().ilog2().next_multiple_of(4), ..Key::new(DType::U32, false) };
        run(&Job { keys: by_key, key, outputs: only(Some(&by_position), None), ..job.clone() })?;
    }

    let len = k * size + job.len() % size;
    let (first, rest) = job.in_two_rounds(len)?;
    let mut launch = job.launch();
    let arguments = CopyGroupsLaunch {
        keys: job.keys.reader(&mut launch),
        chosen: by_position.reader(&mut launch),
        results: first.outputs.args(&mut launch),
        rows: job.rows(),
        candidates: len,
        groups: k,
        bits: size.ilog2() as usize,
        ungrouped: groups * size,
    };
    // SAFETY: positions are clamped to the row, and units past the last row do nothing.
    unsafe { launch.run::<CopyGroups>(Grid::covering(job.rows() * len, capabilities.units()), arguments) }?;
    run(&rest)
}
