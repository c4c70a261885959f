//! Plans and launches of the radix selection.

use crate::{
    Algorithm, Capabilities, Result,
    kernels::{
        sort::radix::DIGITS,
        top_k::radix_select::{Config, MAX_WINNERS, PartsLaunch, RadixSelect, RadixSelectLaunch},
    },
    launch::Grid,
    ops::sort::job::Job,
};

/// The most units in a cube, and keys in a unit.
fn largest(capabilities: &Capabilities) -> (usize, usize) {
    match (capabilities.unrolls, capabilities.short_of_shared) {
        (false, _) => (capabilities.units(), 8),
        // NVIDIA's Vulkan takes several times as long over the largest cube as over two of half its keys.
        (true, short) => (1 << capabilities.max_units.min(512).ilog2(), if short { 16 } else { 32 }),
    }
}

/// Whether [`select`] can take a job. A part must shrink to half at least, or a long row would never end.
pub(super) fn takes(job: &Job) -> bool {
    let (units, items) = largest(job.capabilities());
    let fits = job.outputs.keep <= MAX_WINNERS.min(units * items / 4);
    fits && units >= DIGITS && job.key.words() == 1 && job.algorithm != Algorithm::Bitonic
}

/// Writes the first `k` of each row, in the order of their positions.
pub(super) fn select(job: &Job) -> Result<()> {
    let (units, items) = largest(job.capabilities());
    let parts = job.len().div_ceil(units * items);
    if parts == 1 {
        return launch(job, 1);
    }
    let (first, rest) = job.in_two_rounds(parts * job.outputs.keep)?;
    launch(&first, parts)?;
    select(&rest)
}

fn launch(job: &Job, parts: usize) -> Result<()> {
    let capabilities = job.capabilities();
    let slots = job.len().div_ceil(parts).next_power_of_two();
    // The work between the passes is the same for every unit, so few units with many keys each are quickest.
    let (most_units, most_items) = largest(capabilities);
    let units = (slots / most_items).clamp(DIGITS, most_units);
    let config = Config { key: job.key, units, items: (slots / units).max(4), plane: capabilities.plane };
    let mut launch = job.launch();
    let arguments = RadixSelectLaunch {
        keys: job.keys.reader(&mut launch),
        results: job.outputs.args(&mut launch),
        parts: PartsLaunch { rows: job.rows(), per_row: parts, len: job.len() / parts, longer: job.len() % parts },
        config,
    };
    // SAFETY: the parts tile each row, and the outputs have room for `k` winners from each.
    unsafe { launch.run::<RadixSelect>(Grid { cubes: job.rows() * parts, units }, arguments) }
}
