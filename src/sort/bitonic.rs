//! Plans and launches of the bitonic sort.

use super::job::{Job, Outputs};
use crate::{
    Capabilities, Result,
    kernels::sort::{
        bitonic::{Phase, RecordsLaunch, merge_across, sort_packed, sort_tiles},
        key::Key,
        network::Network,
    },
    launch::{cube, grid, knob},
};

/// The most units in a cube. More could not each have the registers for their window.
const MOST_UNITS: usize = 512;

/// A network, and for one of packed records how many passes it makes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    network: Network,
    passes: Option<usize>,
}

/// The network whose tile is the first of at least `slots`, or the largest whose `planes` fit.
fn network(words: usize, window: usize, planes: usize, slots: usize, capabilities: &Capabilities) -> Network {
    let mut network = Network { words, window, units: 32 };
    loop {
        let larger = Network { units: 2 * network.units, ..network };
        let fits = 4 * planes * larger.plane() <= capabilities.shared_bytes
            && larger.units <= MOST_UNITS.min(capabilities.max_units as usize);
        if network.tile() >= slots || !fits {
            return network;
        }
        network = larger;
    }
}

impl Plan {
    pub fn new(key: Key, rows: usize, len: usize, capabilities: &Capabilities) -> Self {
        let slots = len.next_power_of_two();
        if key.words() == 1 {
            let passes = if key.width + slots.ilog2() <= 32 { 1 } else { 2 };
            // Wide windows trade least through shared memory. Narrow ones spread a few rows over more units.
            let few = rows * slots < capabilities.parallelism * knob("B_FEW", 1024);
            let windows = if few { 3..=5 } else { knob("B_WINDOW", 5)..=5 };
            let networks = windows
                .map(|window| network(1, window, passes, slots.max(knob("B_UNITS", 128) << window), capabilities));
            if let Some(network) = networks.into_iter().find(|network| network.tile() >= len) {
                return Self { network, passes: Some(passes) };
            }
        }
        // Either way a unit holds 32 words at most.
        let (words, window) = (key.words() + 1, if key.words() == 1 { 4 } else { 3 });
        Self {
            network: network(words, window, words, slots.clamp(1024, knob("B_TILE", 4096)), capabilities),
            passes: None,
        }
    }

    /// Whether one launch sorts a row of `len`.
    pub fn holds(&self, len: usize) -> bool {
        len <= self.network.tile()
    }

    pub fn launch(&self, job: &Job) -> Result<()> {
        let (capabilities, network) = (job.capabilities(), self.network);
        if let Some(passes) = self.passes {
            let (tiles, cubes) = job.tiles(network.tile(), 1);
            // SAFETY: a tile reads and writes only the rows and columns that exist.
            unsafe {
                sort_packed::launch_unchecked(
                    job.lead.client(),
                    grid(capabilities, cubes),
                    cube(network.units),
                    job.addresses(),
                    job.keys.lines(capabilities),
                    job.outputs.args(capabilities),
                    tiles,
                    job.key,
                    network,
                    passes,
                );
            }
            return Ok(());
        }

        let (tile_bits, row_bits) = (network.tile().ilog2() as usize, job.len().next_power_of_two().ilog2() as usize);
        let words = network.words - 1;
        let scratch = if self.holds(job.len()) {
            None
        } else {
            Some([job.scratch(job.len(), 1)?, job.scratch(job.len(), words)?])
        };
        let records = || {
            scratch.as_ref().map(|[positions, codes]| {
                RecordsLaunch::new(positions.tensor.buffer(), codes.tensor.buffer(), job.len(), words)
            })
        };
        for bits in tile_bits..=row_bits.max(tile_bits) {
            let half = 1 << (bits - 1);
            for top in (tile_bits + 1..=bits).rev().step_by(network.window) {
                let cubes = 1 << (row_bits - tile_bits);
                // SAFETY: a window reads and writes only the positions before the row's end.
                unsafe {
                    merge_across::launch_unchecked(
                        job.lead.client(),
                        grid(capabilities, job.rows() * cubes),
                        cube(network.units),
                        job.addresses(),
                        records().expect("a row of several tiles has records"),
                        job.length(),
                        job.rows(),
                        cubes,
                        half,
                        top - network.window,
                        network,
                        top == bits,
                    );
                }
            }
            let phase = Phase { first: bits == tile_bits, last: bits >= row_bits };
            let (tiles, cubes) = job.tiles(network.tile(), 1);
            // SAFETY: a tile reads and writes only the rows and columns that exist.
            unsafe {
                sort_tiles::launch_unchecked(
                    job.lead.client(),
                    grid(capabilities, cubes),
                    cube(network.units),
                    job.addresses(),
                    job.keys.lines(capabilities),
                    records().into(),
                    if phase.last { &job.outputs } else { &Outputs::NONE }.args(capabilities),
                    tiles,
                    half,
                    job.key,
                    network,
                    phase,
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn every_network_fits_the_least_shared_memory() {
        let capabilities = Capabilities::minimal();
        for dtype in DType::ALL {
            for (rows, len) in [(1, 1), (1 << 20, 33), (3, 1024), (3, 5000), (1, 1 << 24)] {
                let Plan { network, passes } = Plan::new(Key::new(dtype, false), rows, len, &capabilities);
                assert!(4 * passes.unwrap_or(network.words) * network.plane() <= 16 << 10 && network.units <= 256);
                assert!(passes.is_none() || len <= network.tile());
            }
        }
    }
}
