//! Where `top_k` and `top_p` cut a row's order, by a radix selection in one cube.

use cubecl::prelude::*;

use super::logits::{MASKED, Weights};
use super::sums::{Workspace, least, sum};

/// So many tokens of one tile that have the same key.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Entry {
    pub key: u32,
    pub count: u32,
    pub tile: u32,
}

/// Entries in any order, of which each unit takes a few in each round.
#[cube]
pub trait Entries: CubeType {
    fn rounds(&self) -> usize;

    fn round(&self, number: usize) -> Sequence<Entry>;
}

/// A unit's keys of a tile.
#[derive(CubeType)]
pub struct Held {
    pub keys: Sequence<u32>,
}

#[cube]
impl Entries for Held {
    fn rounds(&self) -> usize {
        1usize.runtime()
    }

    fn round(&self, _number: usize) -> Sequence<Entry> {
        let mut entries = Sequence::<Entry>::new();
        #[unroll]
        for i in 0..self.keys.len() {
            entries.push(Entry { key: self.keys[i], count: 1u32, tile: 0u32 });
        }
        entries
    }
}

/// It keeps all keys before `bound`, and the first `ties` by position of those that equal it.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Cut {
    pub bound: u32,
    pub ties: f32,
}

#[cube]
impl Cut {
    pub fn before(bound: u32) -> Cut {
        Cut { bound, ties: 0.0f32 }
    }

    /// The `other`, if that is `wanted` and keeps less.
    pub fn or(&self, other: Cut, wanted: bool) -> Cut {
        let takes = wanted && (other.bound < self.bound || (other.bound == self.bound && other.ties < self.ties));
        Cut { bound: select(takes, other.bound, self.bound), ties: select(takes, other.ties, self.ties) }
    }
}

/// The shortest cut whose count, or whose mass if `by_mass`, reaches a `goal`. It keeps at least one entry.
///
/// It looks at the keys from `first` to `last`, and keeps them all if they fall short. Each pass narrows that range to
/// one bin.
#[cube]
pub fn cut<E: Entries>(
    entries: &E,
    space: &mut Workspace,
    weights: Weights,
    range: (u32, u32),
    goal: f32,
    #[comptime] by_mass: bool,
) -> Cut {
    let config = comptime!(space.config);
    let mut found = Shared::<[u32]>::new_slice(3usize);
    let (mut first, mut span, mut left, mut ties) = (range.0, range.1 - range.0, goal, 0.0f32);
    let mut done = false;
    while !done {
        let shift = 31 - ((span >> comptime!(config.units.ilog2() - 1)) | 1).leading_zeros();
        for number in 0..entries.rounds() {
            let round = entries.round(number);
            #[unroll]
            for i in 0..round.len() {
                let entry = &round[i];
                if entry.key - first <= span {
                    space.count((entry.key - first) >> shift, entry.count);
                    if by_mass {
                        space.weigh((entry.key - first) >> shift, weights.of(entry.key) * f32::cast_from(entry.count));
                    }
                }
            }
        }
        let (count, mass) = space.take();
        let running = space.running(if by_mass { mass } else { count });
        let bin = running.first_to_reach(left, config);
        first += bin << shift;
        span = min(span - (bin << shift), (1u32 << shift) - 1);
        if UNIT_POS == bin {
            let short = left - running.before;
            found[0] = u32::cast_from(span == 0 || count <= 1.0f32 || short >= running.own);
            found[1] = u32::reinterpret(short);
            let wanted = if by_mass { (short / weights.of(first)).ceil() } else { short };
            found[2] = u32::reinterpret(select(span == 0, min(max(wanted, 1.0f32), count), 0.0f32));
        }
        done = workgroup_uniform_load(&found[0]) != 0;
        left = f32::reinterpret(found[1]);
        ties = f32::reinterpret(found[2]);
    }
    Cut { bound: select(span == 0, first, first + span + 1), ties }
}

/// The first and the last of the keys before `end`. With none, both are [`MASKED`] less one.
#[cube]
pub fn live_range<E: Entries>(entries: &E, space: &Workspace, end: u32) -> (u32, u32) {
    let (mut first, mut last) = (comptime!(MASKED - 1).runtime(), 0u32);
    for number in 0..entries.rounds() {
        let round = entries.round(number);
        #[unroll]
        for i in 0..round.len() {
            let entry = &round[i];
            first = select(entry.key < end, min(first, entry.key), first);
            last = select(entry.key < end, max(last, entry.key), last);
        }
    }
    let (first, flipped) = least(first, !last, comptime!(space.config));
    (first, max(first, !flipped))
}

/// The mass of the entries that a cut has `kept`.
#[cube]
fn mass<E: Entries>(entries: &E, space: &Workspace, weights: Weights, kept: Cut) -> f32 {
    let mut own = 0.0f32;
    for number in 0..entries.rounds() {
        let round = entries.round(number);
        #[unroll]
        for i in 0..round.len() {
            let entry = &round[i];
            if entry.key < kept.bound {
                own += weights.of(entry.key) * f32::cast_from(entry.count);
            }
        }
    }
    sum(own, comptime!(space.config)) + kept.ties * weights.of(kept.bound)
}

/// What is to be kept of some entries, which are consecutive in a row's order.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Limits {
    /// So many of them, or all if it is 0.
    pub top_k: u32,
    pub top_p: f32,
    /// The mass before them, and the whole row's, which is 0 if no token after them counts.
    pub earlier: f32,
    pub total: f32,
}

/// The cut of a row that its `limits` make among the `entries` whose keys are in a `range`. Those of a
/// `whole_row` need no `total`.
#[cube]
pub fn limit<E: Entries>(
    entries: &E,
    space: &mut Workspace,
    weights: Weights,
    range: (u32, u32),
    limits: Limits,
    #[comptime] whole_row: bool,
) -> Cut {
    let (config, end) = (comptime!(space.config), weights.end);
    let by_count = if comptime!(config.top_k) {
        let goal = f32::cast_from(select(limits.top_k == 0, u32::MAX, limits.top_k));
        Cut::before(end).or(cut::<E>(entries, space, weights, range, goal, false), limits.top_k != 0)
    } else {
        Cut::before(end)
    };
    if comptime!(config.top_p) {
        let mut total = limits.total;
        if comptime!(config.top_k || whole_row) {
            let kept = limits.earlier + mass::<E>(entries, &*space, weights, by_count);
            total = select(total > 0.0f32, total, kept);
        }
        let goal = limits.top_p * total - limits.earlier;
        let within = (range.0, clamp(by_count.bound, range.0, range.1));
        by_count.or(cut::<E>(entries, space, weights, within, goal, true), limits.top_p < 1.0f32)
    } else {
        by_count
    }
}
