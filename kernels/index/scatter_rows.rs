//! Scatters along short rows, which meet in shared memory and need no sort.
//!
//! A small cube takes a row, and an update for each unit at a time. Of the units whose updates have one place, the last
//! combines them all, in a fixed order. So the bits do not depend on timing.

use cubecl::prelude::*;

use super::scatter::{Original, Target, Unsorted, combine_into, replace};
use super::updates::*;
use crate::kernels::collective::{
    monoid::{append, load, store},
    *,
};
use crate::kernels::{io::*, launch::*};

/// Units in a cube: one for each bit of a word.
pub const ROW_UNITS: usize = 32;
/// Elements that a unit loads at once.
const BATCH: usize = 8;
/// Neighbouring units whose updates of one place are combined without a branch.
const NEIGHBOURS: usize = 8;

/// Words of shared memory for the states of rows of up to `capacity` places. Their tags take a word each.
pub fn state_words(config: Config, capacity: usize) -> usize {
    config.rule.map_or(1, |_| config.words() * (capacity + ROW_UNITS))
}

/// What a row's places have been given so far.
#[derive(CubeType)]
struct Received {
    /// For each place, a bit for each unit that has an update for it now. Without a rule: its last update's position,
    /// plus 1.
    tags: Shared<[Atomic<u32>]>,
    /// The state of each place's updates, and then that of each unit's present one.
    states: Shared<[u32]>,
    extent: u32,
    #[cube(comptime)]
    capacity: usize,
}

#[cube]
impl Received {
    /// Nothing yet. The whole cube calls it.
    fn new(updates: &Updates, extent: u32, #[comptime] capacity: usize) -> Received {
        let tags = Shared::<[Atomic<u32>]>::new_slice(capacity);
        let mut states = Shared::<[u32]>::new_slice(comptime!(state_words(updates.config, capacity)));
        for place in range_stepped(UNIT_POS as usize, extent as usize, ROW_UNITS.runtime()) {
            tags[place].store(0u32);
            if comptime!(updates.config.rule.is_some()) {
                let monoid = updates.monoid();
                store::<Reducing>(&monoid, &monoid.identity(), states.as_mut_slice(), place, capacity + ROW_UNITS);
            }
        }
        sync_cube();
        Received { tags, states, extent, capacity }
    }

    /// Takes each unit's update, which has this `position`, unless its place is out of range. The whole cube calls it.
    fn take(&mut self, updates: &Updates, position: usize, place: u32, share: &Sequence<Array<u32>>) {
        let (is_taken, place) = (place < self.extent, min(place, self.extent - 1) as usize);
        if comptime!(updates.config.rule.is_some()) {
            let (monoid, own, pitch) =
                (updates.monoid(), comptime!(self.capacity), comptime!(self.capacity + ROW_UNITS));
            let mut state = updates.state(share, true);
            store::<Reducing>(&monoid, &state, self.states.as_mut_slice(), own + UNIT_POS as usize, pitch);
            self.tags[place].fetch_or(u32::cast_from(is_taken) << UNIT_POS);
            sync_cube();
            let mut earlier = self.tags[place].load() ^ (1u32 << UNIT_POS);
            let mut total = load::<Reducing>(&monoid, self.states.as_slice(), place, pitch);
            sync_cube();
            if earlier >> UNIT_POS == 0 {
                while earlier != 0 {
                    let lowest = (31 - earlier.leading_zeros()) & comptime!(!(NEIGHBOURS as u32 - 1));
                    #[unroll]
                    for i in 0..NEIGHBOURS {
                        let unit = lowest + comptime!((NEIGHBOURS - 1 - i) as u32);
                        let other = load::<Reducing>(&monoid, self.states.as_slice(), own + unit as usize, pitch);
                        append::<Reducing>(&monoid, &mut state, &other, earlier >> unit & 1 == 1);
                    }
                    earlier &= (1u32 << lowest) - 1;
                }
                append::<Reducing>(&monoid, &mut total, &state, true);
                store::<Reducing>(&monoid, &total, self.states.as_mut_slice(), place, pitch);
                self.tags[place].store(0u32);
            }
            sync_cube();
        } else if is_taken {
            self.tags[place].fetch_max(position as u32 + 1);
        }
    }

    /// Updates a place's `share`, and says whether it has. One that was given nothing meets no arithmetic.
    fn apply(&self, updates: &Updates, place: usize, share: &mut Sequence<Array<u32>>, at: &Sequence<usize>) -> bool {
        let mut is_given = false;
        if comptime!(updates.config.rule.is_some()) {
            let monoid = updates.monoid();
            let state = load::<Reducing>(&monoid, self.states.as_slice(), place, comptime!(self.capacity + ROW_UNITS));
            let nothing = monoid.identity();
            #[unroll]
            for i in 0..monoid.words() {
                is_given |= state[i] != nothing[i];
            }
            if is_given {
                combine_into(updates, share, &state);
            }
        } else {
            let tag = self.tags[place].load() as usize;
            is_given = tag > 0;
            if is_given {
                replace(updates, share, &updates.load(tag - 1, at));
            }
        }
        is_given
    }
}

/// A share is one element, and each of the grid's columns has a cube.
#[derive(CubeType, CubeLaunch)]
pub struct ScatterRows {
    pub updates: Updates,
    pub indices: Unsorted,
    /// Absent if the output holds the rows. Only the places that were given something are then written.
    pub x: ComptimeOption<Original>,
    pub out: Writer,
    pub strides: Strides,
    /// Of the output's scattered axis, which is at most the `capacity`.
    pub extent: u32,
    #[cube(comptime)]
    pub capacity: usize,
}

#[cube]
impl Kernel for ScatterRows {
    fn run(&mut self) {
        let (updates, indices, out, extent) = (&self.updates, &self.indices, &mut self.out, self.extent);
        if CUBE_POS >= updates.units {
            terminate!();
        }
        let at = updates.grid.coordinates(CUBE_POS);
        let mut received = Received::new(updates, extent, comptime!(self.capacity));
        for first in range_stepped(0usize, updates.len, comptime!(ROW_UNITS * BATCH).runtime()) {
            let (mut places, mut shares) = (Sequence::<u32>::new(), Sequence::<Sequence<Array<u32>>>::new());
            #[unroll]
            for i in 0..BATCH {
                let position = first + i * ROW_UNITS + UNIT_POS as usize;
                let place = indices.place(updates.grid.offset(&at, LIST), min(position, updates.len - 1), extent);
                places.push(select(position < updates.len, place, extent));
                shares.push(updates.load(position, &at));
            }
            #[unroll]
            for i in 0..BATCH {
                if first + i * ROW_UNITS < updates.len {
                    received.take(updates, first + i * ROW_UNITS + UNIT_POS as usize, places[i], &shares[i]);
                }
            }
        }
        sync_cube();

        let target = Target::new(updates, &self.strides, &at);
        for first in range_stepped(UNIT_POS, extent, comptime!((ROW_UNITS * BATCH) as u32).runtime()) {
            let mut shares = Sequence::<Sequence<Array<u32>>>::new();
            #[unroll]
            for i in 0..BATCH {
                let place = min(first + comptime!((i * ROW_UNITS) as u32), extent - 1);
                #[comptime]
                match &self.x {
                    ComptimeOption::Some(x) => shares.push(x.read(updates, place as usize, &at)),
                    ComptimeOption::None => shares.push(target.read(updates, &*out, place, &at)),
                }
            }
            #[unroll]
            for i in 0..BATCH {
                let place = first + comptime!((i * ROW_UNITS) as u32);
                if place < extent {
                    let is_given = received.apply(updates, place as usize, &mut shares[i], &at);
                    if is_given || comptime!(self.x.is_some()) {
                        target.write(updates, out, place, &shares[i], &at);
                    }
                }
            }
        }
    }
}
