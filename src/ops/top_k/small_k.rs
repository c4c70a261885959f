//! Plans and launches for the first few keys of short rows.

use crate::{
    Algorithm, Capabilities, Result,
    kernels::{
        numeric::key::Key,
        top_k::{
            threshold::{Config, ThresholdSelect, ThresholdSelectLaunch},
            tournament::{GROUP, SLOTS_PER_WINNER, Tournament, TournamentLaunch, tournament_words},
        },
    },
    launch::Grid,
    ops::sort::job::Job,
};

/// Past these a network is quicker.
const MAX_WINNERS: usize = 32;
pub(super) const LONGEST_ROW: usize = 1024;

fn row_slots(job: &Job) -> usize {
    job.len().next_power_of_two().max(4 * GROUP)
}

/// Whether [`select`] can take a job.
pub(super) fn takes(job: &Job) -> bool {
    let (k, slots) = (job.outputs.keep, row_slots(job));
    let small_k = k < job.len() && k <= MAX_WINNERS.min(slots / SLOTS_PER_WINNER);
    let short = slots <= LONGEST_ROW.min(4 * job.capabilities().units());
    small_k && short && job.key.words() == 1 && job.algorithm == Algorithm::Auto
}

/// Writes the first `k` of each row, in order.
pub(super) fn select(job: &Job) -> Result<()> {
    match plan_threshold(job.key, row_slots(job), job.outputs.keep, job.capabilities()) {
        Some(config) => select_by_threshold(job, config),
        None => play_tournament(job, row_slots(job)),
    }
}

/// A candidate list, unless a tournament is quicker.
///
/// A tournament takes fewer instructions, but its rounds are serial and each scans the row's groups. Only other rows in
/// shared memory hide that wait.
fn plan_threshold(key: Key, row_slots: usize, k: usize, capabilities: &Capabilities) -> Option<Config> {
    let waits =
        if capabilities.short_of_shared { k * row_slots > 256 } else { row_slots > 256 && k * row_slots > 4096 };
    waits.then(|| {
        let items = (row_slots / (2 * k.next_power_of_two())).min(GROUP);
        Config { key, units: capabilities.units().min(128), items, groups: row_slots / items }
    })
}

fn select_by_threshold(job: &Job, config: Config) -> Result<()> {
    let mut launch = job.launch();
    let (tiles, cubes) = job.tiles(&mut launch, config.units * config.items, config.groups * config.items);
    let (keys, results) = (job.keys.reader(&mut launch), job.outputs.args(&mut launch));
    // SAFETY: a tile reads and writes only the rows and columns that exist, and `k` is at most half a row's groups.
    unsafe {
        launch.run::<ThresholdSelect>(
            Grid { cubes, units: config.units },
            ThresholdSelectLaunch { keys, results, tiles, config },
        )
    }
}

fn play_tournament(job: &Job, row_slots: usize) -> Result<()> {
    let capabilities = job.capabilities();
    let units = capabilities.units();
    let slots = if !capabilities.unrolls {
        4 * units
    } else if 4 * tournament_words(16 * units) <= capabilities.shared_bytes {
        16 * units
    } else {
        8 * units
    };
    let mut launch = job.launch();
    let (tiles, cubes) = job.tiles(&mut launch, slots, row_slots);
    let (keys, results) = (job.keys.reader(&mut launch), job.outputs.args(&mut launch));
    let arguments = TournamentLaunch { keys, results, tiles, k: job.outputs.keep, key: job.key, slots, units };
    // SAFETY: a tile reads and writes only the rows and columns that exist, and has room for `k` winners a row.
    unsafe { launch.run::<Tournament>(Grid { cubes, units }, arguments) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn a_shortlist_has_room_for_its_winners_on_the_least_device() {
        for slots in [64, 128, 256, 512, 1024] {
            for k in 5..=MAX_WINNERS.min(slots / SLOTS_PER_WINNER) {
                let config = plan_threshold(Key::new(DType::F32, true), slots, k, &Capabilities::minimal()).unwrap();
                assert!(2 * k <= config.groups && config.groups <= config.units, "{k} {config:?}");
                assert!(4 * config.rows() * (2 * config.pitch() + 3) <= 16 << 10, "{k} {config:?}");
            }
        }
    }
}
