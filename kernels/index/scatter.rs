//! Scatters. One unit writes each element, after it has combined all that element's updates, so none needs an atomic.

use cubecl::prelude::*;

use super::updates::*;
use crate::kernels::collective::{monoid::append, *};
use crate::kernels::{io::*, launch::*, numeric::*};

/// Indices as the caller gave them.
#[derive(CubeType, CubeLaunch)]
pub struct Unsorted {
    pub reader: Reader,
    pub step: usize,
    #[cube(comptime)]
    pub dtype: DType,
}

/// The input of a scatter that writes the whole output.
#[derive(CubeType, CubeLaunch)]
pub struct Original {
    pub reader: Reader,
    pub strides: Strides,
}

#[cube]
impl Original {
    /// This unit's share of a `place`.
    pub(super) fn read(&self, updates: &Updates, place: usize, at: &Sequence<usize>) -> Sequence<Array<u32>> {
        updates.share(&self.reader, updates.grid.offset(at, X) + place * self.strides.axis, self.strides.inner, at)
    }
}

/// What the units along the scattered axis stand for. The first two work in place.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Items {
    /// A few updates, of which the last for a place writes it.
    Updates(Unsorted),
    /// Entries of the sorted list, with their places. The first of a run writes.
    Entries(Runs, Box<[u32]>),
    /// Places of the output, with where the run of each starts, and then where the last ends.
    Places(Runs, Original, Box<[u32]>),
}

#[derive(CubeType, CubeLaunch)]
pub struct Scatter {
    pub updates: Updates,
    pub items: Items,
    pub out: Writer,
    pub strides: Strides,
    /// Of the output's scattered axis.
    pub extent: u32,
}

#[cube]
impl Kernel for Scatter {
    fn run(&mut self) {
        let (updates, out) = (&self.updates, &mut self.out);
        if ABSOLUTE_POS >= updates.units {
            terminate!();
        }
        let at = updates.grid.coordinates(ABSOLUTE_POS);
        let (item, list) = (updates.grid.offset(&at, ITEM), updates.grid.offset(&at, LIST));
        let target = Target::new(updates, &self.strides, &at);
        #[comptime]
        match &self.items {
            Items::Updates(indices) => {
                let place = indices.place(list, item, self.extent);
                let mut is_last = place < self.extent;
                for later in item + 1..updates.len {
                    is_last = is_last && indices.place(list, later, self.extent) != place;
                }
                if is_last {
                    let mut share = target.read(updates, &*out, place, &at);
                    indices.apply(updates, &mut share, item, self.extent, &at);
                    target.write(updates, out, place, &share, &at);
                }
            }
            Items::Entries(runs, places) => {
                let place = places[list + item];
                if place < self.extent && (item == 0 || places[list + max(item, 1usize) - 1] != place) {
                    let mut share = target.read(updates, &*out, place, &at);
                    apply(updates, runs, &mut share, (item, end_of_run(places, list, item, updates.len)), &at);
                    target.write(updates, out, place, &share, &at);
                }
            }
            Items::Places(runs, x, starts) => {
                let mut share = x.read(updates, item, &at);
                let (first, end) = (starts[item] as usize, min(starts[item + 1] as usize, updates.len));
                if first < end {
                    apply(updates, runs, &mut share, (first, end), &at);
                }
                target.write(updates, out, item as u32, &share, &at);
            }
        }
    }
}

/// Where a unit's shares lie in the output.
#[derive(CubeType)]
pub(super) struct Target {
    origin: usize,
    axis: usize,
    step: usize,
}

#[cube]
impl Target {
    pub fn new(updates: &Updates, strides: &Strides, at: &Sequence<usize>) -> Target {
        Target { origin: updates.grid.offset(at, OUT), axis: strides.axis, step: strides.inner }
    }

    fn address(&self, updates: &Updates, place: u32, #[comptime] i: usize, at: &Sequence<usize>) -> usize {
        self.origin + place as usize * self.axis + updates.vector(at, i).1 * self.step
    }

    /// What a place holds, unless that is only replaced.
    pub fn read(&self, updates: &Updates, out: &Writer, place: u32, at: &Sequence<usize>) -> Sequence<Array<u32>> {
        let config = comptime!(updates.config);
        let mut share = Sequence::<Array<u32>>::new();
        #[unroll]
        for i in 0..config.vectors {
            if comptime!(config.rule.is_some()) {
                share.push(out.read_vector(self.address(updates, place, i, at), config.width));
            } else {
                share.push(Array::new(comptime!(words(config.width, out.size))));
            }
        }
        share
    }

    pub fn write(
        &self,
        updates: &Updates,
        out: &mut Writer,
        place: u32,
        share: &Sequence<Array<u32>>,
        at: &Sequence<usize>,
    ) {
        #[unroll]
        for i in 0..comptime!(updates.config.vectors) {
            if updates.vector(at, i).0 {
                out.write_vector(self.address(updates, place, i, at), &share[i], comptime!(updates.config.width));
            }
        }
    }
}

#[cube]
impl Unsorted {
    pub(super) fn place(&self, list: usize, update: usize, extent: u32) -> u32 {
        position(&self.reader.read(list + update * self.step), extent, comptime!(self.dtype), true)
    }

    /// Updates a `share` by the updates that have the place of the `last`.
    fn apply(
        &self,
        updates: &Updates,
        share: &mut Sequence<Array<u32>>,
        last: usize,
        extent: u32,
        at: &Sequence<usize>,
    ) {
        if comptime!(updates.config.rule.is_some()) {
            let (monoid, list) = (updates.monoid(), updates.grid.offset(at, LIST));
            let mut state = monoid.identity();
            for update in 0..last + 1 {
                if self.place(list, update, extent) == self.place(list, last, extent) {
                    append::<Reducing>(&monoid, &mut state, &updates.state(&updates.load(update, at), true), true);
                }
            }
            combine_into(updates, share, &state);
        } else {
            replace(updates, share, &updates.load(last, at));
        }
    }
}

/// Updates a `share` by a `run` that is not empty.
#[cube]
fn apply(updates: &Updates, runs: &Runs, share: &mut Sequence<Array<u32>>, run: (usize, usize), at: &Sequence<usize>) {
    if comptime!(updates.config.rule.is_some()) {
        let mut state = updates.monoid().identity();
        updates.combine_run(&mut state, runs, run, at);
        combine_into(updates, share, &state);
    } else {
        replace(updates, share, &updates.load_entry(runs, run.1 - 1, at));
    }
}

#[cube]
pub(super) fn replace(updates: &Updates, share: &mut Sequence<Array<u32>>, other: &Sequence<Array<u32>>) {
    #[unroll]
    for i in 0..comptime!(updates.config.vectors) {
        copy_words(&other[i], &mut share[i], comptime!(words(updates.config.width, updates.reader.size)));
    }
}

/// Combines a `share` with the `state` of its updates, and rounds it.
#[cube]
pub(super) fn combine_into(updates: &Updates, share: &mut Sequence<Array<u32>>, state: &Array<u32>) {
    let (config, monoid) = (comptime!(updates.config), updates.monoid());
    let total = monoid.combine(&updates.state(&*share, true), state);
    let mut results = Sequence::<Array<u32>>::new();
    #[unroll]
    for i in 0..config.vectors {
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for j in 0..config.width {
            values.push(monoid.value(&total, comptime!(i * config.width + j)));
        }
        results.push(encode(&values, config.format));
    }
    replace(updates, share, &results);
}

/// Where the run that starts at entry `first` of a `list` of `len` ends. Its steps double, and then halve.
#[cube]
fn end_of_run(places: &[u32], list: usize, first: usize, len: usize) -> usize {
    let mut last = first;
    let mut step = 1usize;
    let mut grows = true;
    while step > 0 {
        let same = step < len - last && places[list + min(last + step, len - 1)] == places[list + first];
        last += select(same, step, 0usize);
        grows = grows && same;
        step = select(grows, 2 * step, step / 2);
    }
    last + 1
}
