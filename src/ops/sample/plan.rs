//! Which kernels draw from some rows. The number of rows has no say, so a token does not depend on it.

use crate::Capabilities;
use crate::kernels::sample::{Config, ITEMS};

/// A tile for each unit of the smallest cube.
pub(super) const MAX_TOKENS: usize = 256 * 256 * ITEMS;
/// A list has room for one of so many tokens.
const TOKENS_PER_CANDIDATE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub len: usize,
    /// Absent if it is on the device.
    pub top_k: Option<usize>,
    /// Whether any row may have that limit.
    pub top_p: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub config: Config,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A row is one tile.
    Short,
    /// The peaks of a row's groups of `size` fit a tile, and so do the tokens of the first `top_k` groups.
    Groups { size: usize },
    /// With `room` for so many candidates.
    Long { tiles: usize, room: usize },
}

impl Plan {
    pub fn new(Problem { len, top_k, top_p }: Problem, capabilities: &Capabilities) -> Self {
        let config = |units| Config { units, plane: capabilities.plane, top_k: top_k != Some(0), top_p };
        let knob = |name: &str, default: usize| std::env::var(name).map_or(default, |v| v.parse().unwrap());
        let cubes = [256, 512, 1024].map(config).into_iter().filter(|config| {
            config.units <= capabilities.max_units as usize
                && config.units * 64 <= capabilities.shared_bytes
                && config.units >= knob("SU", 256)
        });
        let in_one_cube = |config: Config| {
            let size = len.div_ceil(config.tile()).next_power_of_two().max(ITEMS);
            let route = match top_k {
                _ if len <= config.tile() => Route::Short,
                Some(k @ 1..) if (k + 1) * size <= config.tile() => Route::Groups { size },
                _ => return None,
            };
            Some(Self { config, route })
        };
        cubes.filter_map(in_one_cube).next().unwrap_or_else(|| {
            let config = config(knob("LU", 256));
            let room = if config.top_k || top_p { len / TOKENS_PER_CANDIDATE } else { 0 };
            Self { config, route: Route::Long { tiles: len.div_ceil(config.tile()), room } }
        })
    }
}
