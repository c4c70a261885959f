//! The collectives of sampling. The whole cube calls each, and all its units get the result.

use cubecl::prelude::*;

use super::logits::{Config, MASS_BITS};
use crate::kernels::collective::cube::{fold::fold_each, scan::scan};
use crate::kernels::{collective::*, numeric::*};

/// The least of each of two numbers.
#[cube]
pub fn least(first: u32, second: u32, #[comptime] config: Config) -> (u32, u32) {
    least_in(first, second, comptime!(config.cube()))
}

/// As [`least`], within each `group` of units.
#[cube]
pub fn least_in(first: u32, second: u32, #[comptime] group: ReductionGroup) -> (u32, u32) {
    let rule = comptime!(Rule::Extreme { greatest: false, nan_wins: false });
    let mut values = Sequence::<Bits>::new();
    values.push(Bits::cast_from(first));
    values.push(Bits::cast_from(second));
    let least = fold_each(&values, comptime!(Reducer { rule, dtype: DType::U32 }), group);
    (u32::cast_from(least[0usize]), u32::cast_from(least[1usize]))
}

/// The sum of each of some numbers, as its bits.
#[cube]
pub fn sums(values: &Sequence<Bits>, #[comptime] config: Config) -> Sequence<Bits> {
    fold_each(values, comptime!(Reducer { rule: Rule::Sum, dtype: DType::F32 }), comptime!(config.cube()))
}

#[cube]
pub fn sum(value: f32, #[comptime] config: Config) -> f32 {
    let mut values = Sequence::<Bits>::new();
    values.push(Bits::reinterpret(value));
    let sums = sums(&values, config);
    f32::reinterpret(sums[0usize])
}

/// A unit's amount, the sum of those of the units before it, and of all. Counts are exact as such.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Running {
    pub own: f32,
    pub before: f32,
    pub total: f32,
}

/// Shared memory for running sums and histograms, with a bin for each unit.
#[derive(CubeType)]
pub struct Workspace {
    scratch: Shared<[u32]>,
    counts: Histogram,
    /// The low and the high word of each mass.
    masses: Shared<[Atomic<u32>]>,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Workspace {
    /// It gives [`Bits`] the width of a word. Its bins are empty after the next barrier.
    pub fn new(#[comptime] config: Config) -> Workspace {
        compute_in(DType::F32);
        let space = Workspace {
            scratch: Shared::<[u32]>::new_slice(comptime!(scan_words(config.units))),
            counts: Histogram::new(config.units),
            masses: Shared::<[Atomic<u32>]>::new_slice(comptime!(2 * config.units)),
            config,
        };
        space.clear();
        space
    }

    fn clear(&self) {
        let (bin, units) = (UNIT_POS as usize, comptime!(self.config.units));
        self.counts.set(bin, 0u32);
        self.masses[bin].store(0u32);
        self.masses[units + bin].store(0u32);
    }

    /// Any unit may call it.
    pub fn count(&self, bin: u32, count: u32) {
        self.counts.add_many(bin as usize, count);
    }

    /// Any unit may call it.
    pub fn weigh(&self, bin: u32, mass: f32) {
        let scaled = mass * comptime!(2f32.powi(MASS_BITS - 32));
        let whole = u32::cast_from(scaled);
        let low = u32::cast_from((scaled - f32::cast_from(whole)) * comptime!(2f32.powi(32)));
        let high = whole + u32::cast_from(self.masses[bin as usize].fetch_add(low) > !low);
        if high != 0 {
            self.masses[comptime!(self.config.units) + bin as usize].fetch_add(high);
        }
    }

    /// After a barrier of its own: the count and the mass in this unit's bin, which it empties.
    pub fn take(&self) -> (f32, f32) {
        sync_cube();
        let (bin, units) = (UNIT_POS as usize, comptime!(self.config.units));
        let (count, low, high) = (self.counts.get(bin), self.masses[bin].load(), self.masses[units + bin].load());
        self.clear();
        let mass = f32::cast_from(high) + f32::cast_from(low) * comptime!(0.5f32.powi(32));
        (f32::cast_from(count), mass * comptime!(0.5f32.powi(MASS_BITS - 32)))
    }

    /// A barrier must come between two calls.
    pub fn running(&mut self, own: f32) -> Running {
        let monoid = Reducing { reducer: comptime!(Reducer { rule: Rule::Sum, dtype: DType::F32 }), count: 1usize };
        let state = element(u32::reinterpret(own), 0u32, 4usize);
        let scanned = scan::<Reducing>(&monoid, &state, self.scratch.as_mut_slice(), comptime!(self.config.cube()));
        Running { own, before: f32::reinterpret(scanned.before[0]), total: f32::reinterpret(scanned.total[0]) }
    }
}

#[cube]
impl Running {
    /// Of the units with an amount, the first that has `arrived`, or else the last. With none, it is unit 0.
    ///
    /// Rounding may leave running sums out of order, or short of their total, so no unit can tell this alone.
    pub fn first(&self, arrived: bool, #[comptime] config: Config) -> u32 {
        let place = select(self.own > 0.0f32, UNIT_POS, u32::MAX);
        let (first, last) =
            least(select(arrived, place, u32::MAX), select(self.own > 0.0f32, !UNIT_POS, u32::MAX), config);
        select(first == u32::MAX, !last, first)
    }

    /// As that, for the running sum reaching a `goal`.
    pub fn first_to_reach(&self, goal: f32, #[comptime] config: Config) -> u32 {
        self.first(self.before + self.own >= goal, config)
    }
}
