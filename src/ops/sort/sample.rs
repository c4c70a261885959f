//! The plan of a sample sort: how many cubes share a row, and how large a sample tells them where.

use super::job::Job;
use super::plan::Problem;
use crate::kernels::sort::{SampleConfig, SampleSort, SampleSortLaunch, SharesLaunch, WHOLE};
use crate::launch::Grid;
use crate::{Algorithm, Result};

/// Samples that fall in a share, at least. Its size then strays by a quarter.
const OVERSAMPLING: usize = 16;
/// Plans allow for a sample that is so many standard deviations off.
const DEVIATIONS: f64 = 4.0;
/// Keys in a share, below which it ends no sooner.
const MIN_SHARE: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub config: SampleConfig,
    /// The parts of a row, each of which is sorted by itself, and the cubes that share one.
    pub parts: usize,
    pub shares: usize,
    /// The ranks of the sample that the shares cover.
    ranks: usize,
}

impl Sample {
    /// For rows in so many `parts`, if it is the quickest way, and the cubes' lists can hold their shares.
    pub fn plan(problem: Problem, parts: usize) -> Option<Self> {
        let Problem { key, rows, keep, algorithm, tuning, .. } = problem;
        let (len, lists) = (problem.len.div_ceil(parts), rows * parts);
        // Cubes that a part may have, if each is to have a multiprocessor.
        let room = tuning.parallelism / 8 / lists;
        let is_few = lists <= tuning.parallelism / 4;
        let pays = match len {
            ..=WHOLE => is_few && lists * len <= 128 * tuning.parallelism,
            // Its one reading beats that of `Reduce` and the launches after it, unless those have little left to do.
            _ if 8 * keep <= len => {
                is_few || (len >= 4096 && keep >= 32 && (problem.keys.size == 4 || len <= 64 * keep))
            }
            // Each share reads the whole row.
            _ => room >= 4 && len <= 80 << 10,
        };
        // A software driver ends a unit's loops silently, which the unluckiest samples of a longer row could make it do.
        let longest = if tuning.unrolls { 1 << 19 } else { 4 * WHOLE };
        if !pays || len > longest || key.words() > 1 || algorithm != Algorithm::Auto {
            return None;
        }
        let config = cube(problem, len, room);
        // The samples among the first `keep` are about Poisson: this many fall short once in 30,000 rows or more.
        let expected = keep as f64 * config.units as f64 / len as f64;
        let ranks = ((expected + DEVIATIONS * expected.sqrt() + 3.0) as usize).min(config.units);
        let shares = (ranks * len / config.units).div_ceil(MIN_SHARE).min(room).min(ranks / OVERSAMPLING).max(1);
        let each = ranks as f64 / shares as f64;
        let largest = (each + DEVIATIONS * each.sqrt()) * len as f64 / config.units as f64;
        let shares = if len <= WHOLE { 1 } else { shares };
        (len <= WHOLE || largest <= config.capacity() as f64).then_some(Self { config, parts, shares, ranks })
    }

    pub fn launch(&self, job: &Job) -> Result<()> {
        let Self { config, parts, shares: count, ranks } = *self;
        let mut launch = job.launch();
        let arguments = SampleSortLaunch {
            keys: job.keys.row_reader(&mut launch),
            results: job.outputs.args(&mut launch),
            parts: job.parts(parts),
            length: job.length(&mut launch),
            shares: SharesLaunch { count, ranks, per_part: count },
            config,
        };
        // SAFETY: the parts tile each row, a list takes no more than its room, and ranks are those of distinct records.
        unsafe { launch.run::<SampleSort>(Grid { cubes: job.rows() * parts * count, units: config.units }, arguments) }
    }
}

/// The cube for parts of `len`, each with `room` for so many multiprocessors.
fn cube(Problem { key, capabilities, tuning, .. }: Problem, len: usize, room: usize) -> SampleConfig {
    // More units read a long part sooner. Fewer have less to do between the readings.
    let sizes: &[(usize, usize)] = match (len, room) {
        _ if len <= WHOLE || !tuning.unrolls => &[],
        (16_385.., 1..) => &[(1024, 4), (512, 8), (256, 8)],
        (16_385.., _) | (_, 1..) => &[(512, 8), (256, 8)],
        _ => &[(256, 8)],
    };
    let config = |&(units, items): &(usize, usize)| {
        let batch = if units * items > WHOLE { 16 } else { 8 };
        SampleConfig { key, units, items, batch, plane: capabilities.plane, wide: capabilities.int64 }
    };
    let fits = |config: &SampleConfig| {
        config.units <= capabilities.max_units as usize && 4 * config.shared_words() <= capabilities.shared_bytes
    };
    sizes.iter().map(config).find(fits).unwrap_or(config(&(256, 4)))
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::kernels::numeric::Key;
    use crate::ops::sort::job::Outputs;
    use crate::{DType, Tensor};

    /// Plans that no sample would suit: shares overflow their lists, or end long before the wanted keys do.
    #[rstest]
    fn a_poor_sample_changes_no_result(
        #[values((1, 256), (2, 256), (1, 1), (3, 6))] plan: (usize, usize),
        #[values(4000, 1500, 40)] keep: usize,
        #[values(|i| i, |i| 4000 - i, |_| 7, |i| i * 7919 % 1009)] key_at: fn(u32) -> u32,
        #[values((256, 4, 8), (512, 4, 16))] cube: (usize, usize, usize),
    ) {
        let (host, (shares, ranks)) = (Vec::from_iter((0..4000).map(key_at)), plan);
        let keys = Tensor::from_slice(&crate::testing::device().1, &host, [host.len()]).unwrap();
        let positions = Tensor::from_slice(keys.client(), &vec![u32::MAX; keep], [keep]).unwrap();
        let (key, (units, items, batch)) = (Key::new(DType::U32, false), cube);
        let units = units.min(keys.capabilities().max_units as usize);
        let config = SampleConfig { key, units, items, batch, plane: keys.capabilities().plane, wide: false };
        let outputs = Outputs { values: Some(positions.clone()), keep, ..Outputs::NONE };
        let job = Job { op: "sort", lead: keys.clone(), keys, key, counter: None, outputs };
        Sample { config, parts: 1, shares, ranks }.launch(&job).unwrap();

        let mut expected = Vec::from_iter(0..4000);
        expected.sort_by_key(|&position| key_at(position));
        assert_eq!(positions.to_vec::<u32>().unwrap(), expected[..keep]);
    }
}
