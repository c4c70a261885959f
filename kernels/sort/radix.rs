//! A radix sort, a byte of the ordered key at a time, batched over rows.
//!
//! [`Downsweep`] ranks a tile's keys, and then needs to know where each digit's keys go in the row. It has that from
//! counts made beforehand, or by looking back at the tiles before it (Onesweep).

use cubecl::{prelude::*, std::FastDivmod};

use super::results::{Length, Results};
use crate::kernels::{
    collective::{
        cube::scan::{exclusive_sum, scan_words},
        plane::{match_any, sub_plane_size, sync_sub_plane},
    },
    io::{
        binding::{Binding, BindingExpand, misplanned},
        rows::RowReader,
    },
    launch::{Kernel, KernelExpand},
    numeric::key::{Key, encode},
};

/// Values of a digit.
pub const DIGITS: usize = 256;
/// A look-back state is a count below these two flags: of its tile alone, or of all tiles up to it.
pub const OWN_COUNT: u32 = 1 << 30;
const RUNNING_COUNT: u32 = 1 << 31;
/// States that a look-back reads at once.
const LOOKS: usize = 4;

/// How a tile learns where its digits go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offsets {
    /// It is the whole row.
    Alone,
    /// It adds up the counts of the row's few segments.
    Summed,
    /// [`SpineScan`] has done that.
    Scanned,
    /// It waits for the tiles before it. `totals` then holds the counts of every pass.
    LookBack,
}

/// How a tile's values go through shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Values {
    Absent,
    /// Beside the keys.
    Beside,
    /// In the place that the keys have left, which takes two barriers more.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub key: Key,
    pub offsets: Offsets,
    /// At most one unit for each digit.
    pub units: usize,
    /// Keys that a unit holds.
    pub items: usize,
    pub values: Values,
    pub plane: Option<u32>,
    pub ballots: bool,
}

impl Config {
    pub const fn tile(&self) -> usize {
        self.units * self.items
    }

    pub fn passes(&self) -> usize {
        (self.key.width as usize).div_ceil(8).max(1)
    }

    const fn sub_planes(&self) -> usize {
        self.units / sub_plane_size(self.plane)
    }

    fn tile_words(&self) -> usize {
        self.tile() * (self.key.stored + usize::from(self.values == Values::Beside))
    }

    /// Words of shared memory that [`Downsweep`] takes.
    pub fn shared_words(&self) -> usize {
        let tables = 1 + self.sub_planes() * if self.ballots { 1 } else { 2 };
        self.tile_words() + tables * DIGITS + scan_words(self.units) + 8
    }
}

/// Rows in segments, each a few whole tiles that one cube takes in turn.
#[derive(CubeType, CubeLaunch)]
pub struct Segments {
    pub rows: usize,
    pub length: Length,
    pub per_row: FastDivmod<usize>,
    pub count: usize,
    /// Keys in a segment.
    pub size: usize,
}

#[cube]
fn digit(element: &Array<u32>, pass: usize, #[comptime] key: Key) -> u32 {
    let ordered = encode(element, key);
    let mut word = ordered[0];
    #[unroll]
    for i in 1..comptime!(key.words()) {
        word = select(pass >= 4 * i, ordered[i], word);
    }
    (word >> (pass as u32 % 4 * 8)) & 255
}

/// Counts the digits of each segment for one `pass`, into `counts[row][segment]`.
///
/// For a look-back it adds those of every pass to `totals[row][pass]`, and clears its tiles' states in `counts`.
#[derive(CubeType, CubeLaunch)]
pub struct Upsweep {
    pub keys: RowReader,
    pub counts: Box<[u32]>,
    pub totals: ComptimeOption<Box<[Atomic<u32>]>>,
    pub segments: Segments,
    pub pass: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Upsweep {
    fn run(&mut self) {
        let (keys, counts, totals, segments) = (&self.keys, &mut self.counts, &self.totals, &self.segments);
        let pass = self.pass;
        let config = comptime!(self.config);
        let (row, segment) = segments.per_row.div_mod(CUBE_POS);
        let first = segment * segments.size;
        let end = min(first + segments.size, segments.length.get());
        if row >= segments.rows || first >= end {
            terminate!();
        }
        let look_back = comptime!(config.offsets == Offsets::LookBack);
        let passes = comptime!(if look_back { config.passes() } else { 1 });
        let histogram = Shared::<[Atomic<u32>]>::new_slice(comptime!(passes * DIGITS));
        let unit = UNIT_POS as usize;
        #[unroll]
        for i in 0..passes * DIGITS / config.units {
            histogram[i * config.units + unit].store(0u32);
        }
        sync_cube();
        for base in range_stepped(first + unit, end, comptime!(8 * config.units).runtime()) {
            let mut elements = Sequence::<Array<u32>>::new();
            #[unroll]
            for i in 0..8usize {
                elements.push(keys.read(row, min(base + i * config.units, end - 1)));
            }
            #[unroll]
            for i in 0..8usize {
                if base + i * config.units < end {
                    #[unroll]
                    for p in 0..passes {
                        histogram[p * DIGITS
                            + digit(&elements[i], if look_back { p.runtime() } else { pass }, config.key) as usize]
                            .fetch_add(1u32);
                    }
                }
            }
        }
        sync_cube();
        #[unroll]
        for i in 0..passes * DIGITS / config.units {
            let slot = i * config.units + unit;
            #[comptime]
            match totals {
                ComptimeOption::Some(totals) => {
                    totals[row * passes * DIGITS + slot].fetch_add(histogram[slot].load());
                }
                ComptimeOption::None => counts[CUBE_POS * DIGITS + slot] = histogram[slot].load(),
            }
        }
        if look_back {
            let tile = comptime!(config.tile());
            let row_tiles = row * ((segments.length.capacity + tile - 1) / tile);
            let (from, to) = (row_tiles + first / tile, row_tiles + (end + tile - 1) / tile);
            for slot in range_stepped(from * passes * DIGITS + unit, to * passes * DIGITS, config.units.runtime()) {
                counts[slot] = 0u32;
            }
        }
    }
}

/// Turns the counts of one digit of one row into sums over the segments before, and writes its total.
#[derive(CubeType, CubeLaunch)]
pub struct SpineScan {
    pub counts: Box<[u32]>,
    pub totals: Box<[u32]>,
    pub segments: Segments,
    #[cube(comptime)]
    pub units: usize,
    #[cube(comptime)]
    pub plane: Option<u32>,
}

#[cube]
impl Kernel for SpineScan {
    fn run(&mut self) {
        let (counts, totals, segments) = (&mut self.counts, &mut self.totals, &self.segments);
        let units = comptime!(self.units);
        let plane = comptime!(self.plane);
        let row = CUBE_POS / DIGITS;
        if row >= segments.rows {
            terminate!();
        }
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(units)));
        let used = (segments.length.get() + segments.size - 1) / segments.size;
        let each = (used + units - 1) / units;
        let first = min(UNIT_POS as usize * each, used);
        let end = min(first + each, used);
        let origin = row * segments.count * DIGITS + CUBE_POS % DIGITS;
        let mut own = 0u32;
        for segment in first..end {
            own += counts[origin + segment * DIGITS];
        }
        let mut sum = exclusive_sum(own, scratch.as_mut_slice(), units, plane);
        for segment in first..end {
            let count = counts[origin + segment * DIGITS];
            counts[origin + segment * DIGITS] = sum;
            sum += count;
        }
        if UNIT_POS as usize == units - 1 {
            totals[CUBE_POS] = sum;
        }
    }
}

/// What [`Upsweep`] and [`SpineScan`] have made. A look-back has its tickets after the totals, and binds both as atomics.
#[derive(CubeType, CubeLaunch)]
pub struct Tables {
    pub counts: Binding,
    pub totals: Binding,
}

/// Writes a look-back's state.
#[cube]
fn publish(counts: &Binding, index: usize, state: u32) {
    #[comptime]
    match counts {
        Binding::Atomics(counts) => counts[index].store(state),
        _ => misplanned(),
    }
}

/// The next ticket from a look-back's counter.
#[cube]
fn draw_ticket(totals: &Binding, index: usize) -> u32 {
    let mut ticket = 0u32;
    #[comptime]
    match totals {
        Binding::Atomics(totals) => ticket = totals[index].fetch_add(1u32),
        _ => misplanned(),
    }
    ticket
}

/// Replaces each of a unit's consecutive digits' numbers by the sum over all lower digits. The whole cube calls it.
#[cube]
fn sum_lower_digits(numbers: &mut Array<u32>, scratch: &mut [u32], #[comptime] config: Config) {
    let mut own = 0u32;
    #[unroll]
    for i in 0..DIGITS / config.units {
        let number = numbers[i];
        numbers[i] = own;
        own += number;
    }
    let before = exclusive_sum(own, scratch, config.units, config.plane);
    #[unroll]
    for i in 0..DIGITS / config.units {
        numbers[i] += before;
    }
}

#[cube]
impl Tables {
    /// Where in its row a segment's first key with each of this unit's digits goes. The whole cube calls it.
    ///
    /// Under a look-back only the first segment learns that here.
    fn starts(
        &self,
        segments: &Segments,
        at: (usize, usize),
        pass: usize,
        scratch: &mut [u32],
        #[comptime] config: Config,
    ) -> Array<u32> {
        let (row, segment) = at;
        let each = comptime!(DIGITS / config.units);
        let mut starts = Array::<u32>::new(each);
        let mut before = Array::<u32>::new(each);
        #[unroll]
        for i in 0..each {
            let digit = UNIT_POS as usize * each + i;
            let origin = row * segments.count * DIGITS + digit;
            match config.offsets {
                Offsets::Summed => {
                    for other in 0..(segments.length.get() + segments.size - 1) / segments.size {
                        let count = self.counts.word(origin + other * DIGITS);
                        starts[i] += count;
                        before[i] += select(other < segment, count, 0u32);
                    }
                }
                Offsets::Scanned => {
                    starts[i] = self.totals.word(row * DIGITS + digit);
                    before[i] = self.counts.word(origin + segment * DIGITS);
                }
                _ => starts[i] = self.totals.word((row * comptime!(config.passes()) + pass) * DIGITS + digit),
            }
        }
        sum_lower_digits(&mut starts, scratch, config);
        #[unroll]
        for i in 0..each {
            starts[i] += before[i];
        }
        starts
    }

    /// Where the keys of one digit go, from the states of the `tiles` before `state`'s. Those tiles are running.
    fn look_back(&self, state: usize, tiles: usize, #[comptime] config: Config) -> u32 {
        let mut sum = 0u32;
        let mut back = 1usize;
        let mut done = false;
        while !done {
            let mut states = Sequence::<u32>::new();
            #[unroll]
            for i in 0..LOOKS {
                states.push(self.counts.word(state - min(back + i, tiles) * comptime!(config.passes() * DIGITS)));
            }
            let mut open = true;
            #[unroll]
            for i in 0..LOOKS {
                let found = states[i];
                open = open && !done && found != 0;
                sum += select(open, found & (OWN_COUNT - 1), 0u32);
                back += usize::cast_from(open);
                done = done || (open && found >= RUNNING_COUNT);
            }
        }
        sum
    }
}

/// How many keys before this one, among those of its sub-plane, have its digit. `histogram` counts them.
///
/// Without ballots, units with one digit meet in `masks`, which is zero before and after. The whole cube calls it.
#[cube]
fn rank(digit: u32, histogram: &[Atomic<u32>], masks: &[Atomic<u32>], #[comptime] config: Config) -> u32 {
    let width = comptime!(sub_plane_size(config.plane) as u32);
    let slot = (UNIT_POS / width) as usize * DIGITS + digit as usize;
    let own = 1u32 << (UNIT_POS % width);
    let peers = if config.ballots {
        match_any(digit, comptime!(config.plane.unwrap()))
    } else {
        masks[slot].fetch_or(own);
        sync_sub_plane(config.plane);
        masks[slot].load()
    };
    let earlier = histogram[slot].load();
    let rank = earlier + (peers & (own - 1)).count_ones();
    sync_sub_plane(config.plane);
    // The last of the peers knows how many they are.
    if peers >> 1 < own {
        histogram[slot].store(rank + 1);
        if !config.ballots {
            masks[slot].store(0u32);
        }
    }
    sync_sub_plane(config.plane);
    rank
}

/// Moves every key, and its value, to its place by the digit of one `pass`. Without `values` a value is the key's position.
#[derive(CubeType, CubeLaunch)]
pub struct Downsweep {
    pub keys: RowReader,
    pub values: ComptimeOption<RowReader>,
    pub results: Results,
    pub tables: ComptimeOption<Tables>,
    pub segments: Segments,
    pub pass: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Downsweep {
    fn run(&mut self) {
        let (keys, values, results, tables) = (&self.keys, &self.values, &mut self.results, &self.tables);
        let (segments, pass) = (&self.segments, self.pass);
        let config = comptime!(self.config);
        let look_back = comptime!(config.offsets == Offsets::LookBack);
        let (size, sub_planes, each) =
            (comptime!(config.tile()), comptime!(config.sub_planes()), comptime!(DIGITS / config.units));
        let stored = config.key.stored;
        let mut sorted = Shared::<[u32]>::new_slice(comptime!(config.tile_words()));
        let histogram = Shared::<[Atomic<u32>]>::new_slice(comptime!(config.sub_planes() * DIGITS));
        let masks = Shared::<[Atomic<u32>]>::new_slice(comptime!(if config.ballots {
            1
        } else {
            config.sub_planes() * DIGITS
        }));
        let mut shifts = Shared::<[u32]>::new_slice(DIGITS);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(config.units)));
        let unit = UNIT_POS as usize;
        let len = segments.length.get();

        let mut index = CUBE_POS;
        let (row, segment) = segments.per_row.div_mod(index);
        if row >= segments.rows || segment * segments.size >= len {
            terminate!();
        }
        #[comptime]
        if let ComptimeOption::Some(tables) = tables {
            if look_back {
                // Tiles go out in the order that cubes start, so a tile only ever waits for ones that are running.
                if unit == 0 {
                    shifts[0] = draw_ticket(&tables.totals, segments.rows * comptime!(config.passes() * DIGITS) + pass);
                }
                sync_cube();
                index = min(shifts[0] as usize, segments.rows * segments.count - 1);
            }
        }
        let (row, segment) = segments.per_row.div_mod(index);
        let mut starts = Array::<u32>::new(each);
        #[comptime]
        if let ComptimeOption::Some(tables) = tables {
            if !look_back || segment == 0 {
                let found = tables.starts(segments, (row, segment), pass, scratch.as_mut_slice(), config);
                #[unroll]
                for i in 0..each {
                    starts[i] = found[i];
                }
            }
        }

        let end = min((segment + 1) * segments.size, len);
        let tiles = if look_back { 1usize.runtime() } else { (end - segment * segments.size + size - 1) / size };
        for tile in 0..tiles {
            let first = segment * segments.size + tile * size;
            let width = comptime!(sub_plane_size(config.plane));
            let own = first + unit / width * comptime!(width * config.items) + unit % width;
            let mut elements = Sequence::<Array<u32>>::new();
            #[unroll]
            for i in 0..config.items {
                elements.push(keys.read(row, min(own + i * width, end - 1)));
            }
            #[unroll]
            for i in 0..sub_planes * each {
                histogram[i * config.units + unit].store(0u32);
                if !config.ballots {
                    masks[i * config.units + unit].store(0u32);
                }
            }
            sync_cube();
            // Each entry is a rank above a digit. Slots past the row's end take the last digit, and so the last places.
            let mut ranks = Sequence::<u32>::new();
            #[unroll]
            for i in 0..config.items {
                let digit = select(own + i * width < end, digit(&elements[i], pass, config.key), 255u32);
                ranks.push((rank(digit, histogram.as_slice(), masks.as_slice(), config) << 8) | digit);
            }
            sync_cube();

            // Each unit turns its digits' counts into the places in the tile where each sub-plane's keys start.
            let state = (index * comptime!(config.passes()) + pass) * DIGITS + unit * each;
            let mut counts = Array::<u32>::new(each);
            let mut places = Array::<u32>::new(each);
            let mut earlier = Sequence::<u32>::new();
            #[unroll]
            for i in 0..each {
                #[unroll]
                for sub_plane in 0..sub_planes {
                    earlier.push(counts[i]);
                    counts[i] += histogram[sub_plane * DIGITS + unit * each + i].load();
                }
                places[i] = counts[i];
                #[comptime]
                if let ComptimeOption::Some(tables) = tables {
                    if look_back {
                        publish(
                            &tables.counts,
                            state + i,
                            select(segment == 0, RUNNING_COUNT + starts[i], OWN_COUNT) + counts[i],
                        );
                    }
                }
            }
            sum_lower_digits(&mut places, scratch.as_mut_slice(), config);
            #[unroll]
            for i in 0..each * sub_planes {
                histogram[comptime!(i % sub_planes * DIGITS + i / sub_planes) + unit * each]
                    .store(places[comptime!(i / sub_planes)] + earlier[i]);
            }
            sync_cube();

            let mut own_places = Sequence::<usize>::new();
            #[unroll]
            for i in 0..config.items {
                let place =
                    (histogram[unit / width * DIGITS + (ranks[i] & 255) as usize].load() + (ranks[i] >> 8)) as usize;
                #[unroll]
                for word in 0..stored {
                    sorted[word * size + place] = elements[i][word];
                }
                own_places.push(place);
            }
            // The values take the registers that the keys have left, and arrive during the look-back.
            let mut own_values = Sequence::<u32>::new();
            #[unroll]
            for i in 0..config.items {
                #[comptime]
                match values {
                    ComptimeOption::Some(values) => own_values.push(values.word(row, min(own + i * width, end - 1))),
                    ComptimeOption::None => own_values.push((own + i * width) as u32),
                }
            }
            #[unroll]
            for i in 0..each {
                #[comptime]
                match tables {
                    ComptimeOption::Some(tables) => {
                        // Apart, because a comptime condition that is joined to a run-time one is compiled in.
                        #[allow(clippy::collapsible_if)]
                        if look_back {
                            if segment != 0 {
                                starts[i] = tables.look_back(state + i, segment, config);
                                publish(&tables.counts, state + i, RUNNING_COUNT + starts[i] + counts[i]);
                            }
                        }
                    }
                    ComptimeOption::None => starts[i] = places[i],
                }
                shifts[unit * each + i] = starts[i] - places[i];
                starts[i] += counts[i];
            }
            if comptime!(config.values == Values::Beside) {
                #[unroll]
                for i in 0..config.items {
                    sorted[stored * size + own_places[i]] = own_values[i];
                }
            }
            sync_cube();

            let mut columns = Sequence::<usize>::new();
            #[unroll]
            for i in 0..config.items {
                let place = i * config.units + unit;
                let mut element = Array::new(stored);
                #[unroll]
                for word in 0..stored {
                    element[word] = sorted[word * size + place];
                }
                let column = (shifts[digit(&element, pass, config.key) as usize] + place as u32) as usize;
                if first + place < end && column < results.keep {
                    results.write_key(row, column, &element);
                    if comptime!(config.values == Values::Beside) {
                        results.write_value(row, column, sorted[stored * size + place]);
                    }
                }
                columns.push(select(first + place < end, column, results.keep));
            }
            if comptime!(config.values == Values::After) {
                sync_cube();
                #[unroll]
                for i in 0..config.items {
                    sorted[own_places[i]] = own_values[i];
                }
                sync_cube();
                #[unroll]
                for i in 0..config.items {
                    if columns[i] < results.keep {
                        results.write_value(row, columns[i], sorted[i * config.units + unit]);
                    }
                }
            }
        }
    }
}
