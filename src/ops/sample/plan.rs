//! Which kernels draw from some rows. The number of rows has no say, so a token does not depend on it.

use crate::Capabilities;
use crate::kernels::sample::{Config, ITEMS};

/// Every device has so many. Twice as many take 1.4 times as long, which is worth it only to save launches.
const UNITS: usize = 256;
/// A tile for each unit.
pub(super) const MAX_TOKENS: usize = UNITS * UNITS * ITEMS;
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
        let roomy = capabilities.max_units as usize >= 2 * UNITS && capabilities.shared_bytes >= 48 << 10;
        let cubes = [UNITS].into_iter().chain(roomy.then_some(2 * UNITS));
        let in_one_cube = |config: Config| {
            let size = len.div_ceil(config.tile()).next_power_of_two().max(ITEMS);
            let route = match top_k {
                _ if len <= config.tile() => Route::Short,
                Some(k @ 1..) if k * size <= config.tile() => Route::Groups { size },
                _ => return None,
            };
            Some(Self { config, route })
        };
        cubes.map(config).find_map(in_one_cube).unwrap_or_else(|| {
            let config = config(UNITS);
            let tiles = len.div_ceil(config.tile());
            let room = if config.limits() { len / TOKENS_PER_CANDIDATE } else { tiles };
            Self { config, route: Route::Long { tiles, room } }
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(4096, None, 256, Route::Short)]
    #[case(8192, None, 512, Route::Short)]
    #[case(151_936, Some(50), 256, Route::Groups { size: 64 })]
    #[case(262_144, Some(64), 256, Route::Groups { size: 64 })]
    #[case(262_144, Some(256), 512, Route::Groups { size: 32 })]
    #[case(262_144, Some(257), 256, Route::Long { tiles: 64, room: 65_536 })]
    #[case(50_257, None, 256, Route::Long { tiles: 13, room: 12_564 })]
    #[case(50_257, Some(0), 256, Route::Long { tiles: 13, room: 13 })]
    fn plans(#[case] len: usize, #[case] top_k: Option<usize>, #[case] units: usize, #[case] route: Route) {
        let capabilities = Capabilities { max_units: 1024, shared_bytes: 48 << 10, ..Capabilities::minimal() };
        let plan = Plan::new(Problem { len, top_k, top_p: false }, &capabilities);
        assert_eq!((plan.config.units, plan.route), (units, route));
    }
}
