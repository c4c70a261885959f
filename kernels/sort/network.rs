//! Bitonic networks over *records*: distinct unsigned numbers of one or more words.
//!
//! Every step compares records that one unit holds in registers. Between steps, a unit trades them for those of
//! another *window*: the positions that differ only in a few neighbouring bits.
//!
//! Each merge starts by comparing mirrored positions, so all comparators point one way. Greatest records at a row's end
//! therefore never move, and work on them alone is skipped.

use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network {
    /// Words in a record, lowest first.
    pub words: usize,
    /// Bits in a window.
    pub window: usize,
    pub units: usize,
}

impl Network {
    /// Records that a unit holds. Word `w` of record `i` is register `w * held + i`.
    pub const fn held(&self) -> usize {
        1 << self.window
    }

    /// Records that a cube holds.
    pub const fn tile(&self) -> usize {
        self.units << self.window
    }

    /// Words of shared memory for one word of each record.
    pub const fn plane(&self) -> usize {
        self.tile() + self.tile() / 32
    }
}

/// Where a record lies within a plane of shared memory. It is additive over disjoint bits.
#[cube]
pub fn padded(slot: usize) -> usize {
    slot + (slot >> 5)
}

/// Puts the lesser of two records at `i`, and the greater at `j`.
#[cube]
fn order(registers: &mut Array<u32>, #[comptime] i: usize, #[comptime] j: usize, #[comptime] network: Network) {
    let held = comptime!(network.held());
    if network.words == 1 {
        let (a, b) = (registers[i], registers[j]);
        registers[i] = min(a, b);
        registers[j] = max(a, b);
    } else {
        let mut swap = registers[i] > registers[j];
        #[unroll]
        for word in 1..network.words {
            let (a, b) = (registers[word * held + i], registers[word * held + j]);
            swap = a > b || (a == b && swap);
        }
        #[unroll]
        for word in 0..network.words {
            let (a, b) = (registers[word * held + i], registers[word * held + j]);
            registers[word * held + i] = select(swap, b, a);
            registers[word * held + j] = select(swap, a, b);
        }
    }
}

/// Orders the records whose numbers differ in `bit`, and if `mirrored` also in all the bits below.
#[cube]
fn step(registers: &mut Array<u32>, #[comptime] bit: usize, #[comptime] mirrored: bool, #[comptime] network: Network) {
    #[unroll]
    for i in 0..comptime!(network.held()) {
        if comptime!(i >> bit & 1 == 0) {
            order(registers, i, comptime!(i ^ if mirrored { (2 << bit) - 1 } else { 1 << bit }), network);
        }
    }
}

/// Sorts each block of `2^bits` records in a unit's registers, or all of them if it has fewer.
#[cube]
pub fn sort_registers(registers: &mut Array<u32>, #[comptime] bits: usize, #[comptime] network: Network) {
    #[unroll]
    for stage in 0..comptime!(network.window.min(bits)) {
        #[unroll]
        for i in 0..stage + 1 {
            step(registers, comptime!(stage - i), comptime!(i == 0), network);
        }
    }
}

/// The positions that one unit holds: those that differ in the window's bits, from bit `low`.
#[derive(CubeType)]
pub struct Window {
    /// The first position of its lower half and of its upper half.
    pub lower: usize,
    pub upper: usize,
    pub low: usize,
}

#[cube]
impl Window {
    /// Window number `index`. A `mirrored` one starts a merge.
    pub fn new(index: usize, low: usize, #[comptime] mirrored: bool, #[comptime] network: Network) -> Window {
        let below = (1usize << low) - 1;
        let lower = ((index >> low) << (low + network.window)) | (index & below);
        let upper = lower | (comptime!(network.held() / 2).runtime() << low);
        Window { lower, upper: if mirrored { upper ^ below } else { upper }, low }
    }

    /// Record `i`'s position, as two parts with no bits in common. All units share the second.
    pub fn position(&self, #[comptime] i: usize, #[comptime] network: Network) -> (usize, usize) {
        let half = comptime!(network.held() / 2);
        (if i < half { self.lower } else { self.upper }, comptime!(i % half).runtime() << self.low)
    }
}

/// The steps of a window on its lowest `bits` bits, or on all if it has fewer.
#[cube]
pub fn merge_registers(
    registers: &mut Array<u32>,
    bits: usize,
    #[comptime] mirrored: bool,
    #[comptime] network: Network,
) {
    #[unroll]
    for i in 0..network.window {
        let bit = comptime!(network.window - 1 - i);
        if mirrored {
            step(registers, bit, comptime!(i == 0), network);
        } else if bit < bits {
            step(registers, bit, false, network);
        }
    }
}

/// The rows of a tile in shared memory.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Rows {
    /// Where the records' first plane starts.
    pub base: usize,
    /// A row's slots from here on hold ascending padding.
    pub len: usize,
    /// A row has `2^bits` slots.
    #[cube(comptime)]
    pub bits: usize,
}

/// From this bit up, [`padded`] positions are evenly spaced, so a window there may be chosen at run time at no cost.
/// Lower ones are unrolled.
const EVEN: usize = 5;

/// The lowest `steps` steps of the window from bit `low`, then a barrier. The whole cube calls it.
#[cube]
fn merge_window(
    shared: &mut [u32],
    rows: Rows,
    low: usize,
    steps: usize,
    #[comptime] even: bool,
    #[comptime] mirrored: bool,
    #[comptime] network: Network,
) {
    let held = comptime!(network.held());
    let window = Window::new(UNIT_POS as usize, low, mirrored, network);
    if window.lower % comptime!(1usize << rows.bits) < rows.len {
        let mut registers = Array::new(comptime!(network.words * held));
        let mut places = Sequence::<usize>::new();
        #[unroll]
        for i in 0..held {
            let (own, common) = window.position(i, network);
            let common = if even { comptime!(i % (held / 2)) * padded(1usize << low) } else { padded(common) };
            places.push(rows.base + padded(own) + common);
            #[unroll]
            for word in 0..network.words {
                registers[word * held + i] = shared[places[i] + comptime!(word * network.plane())];
            }
        }
        merge_registers(&mut registers, steps, mirrored, network);
        #[unroll]
        for i in 0..held {
            #[unroll]
            for word in 0..network.words {
                shared[places[i] + comptime!(word * network.plane())] = registers[word * held + i];
            }
        }
    }
    sync_cube();
}

/// The steps of a merge on the lowest `bits` bits, of which there are [`EVEN`] at most.
#[cube]
fn merge_low_bits(shared: &mut [u32], rows: Rows, #[comptime] bits: usize, #[comptime] network: Network) {
    if bits > 0 {
        let low = comptime!(bits.saturating_sub(network.window));
        merge_window(shared, rows, low, comptime!(bits - low), false, false, network);
        merge_low_bits(shared, rows, low, network);
    }
}

/// The steps of a merge on the lowest `bits` bits, which are [`EVEN`] or more. The whole cube calls it, after a barrier.
#[cube]
pub fn finish_merge(shared: &mut [u32], rows: Rows, bits: usize, #[comptime] network: Network) {
    let mut left = bits;
    while left > EVEN {
        let low = max(left - network.window, EVEN);
        merge_window(shared, rows, low, left - low, true, false, network);
        left = low;
    }
    merge_low_bits(shared, rows, EVEN, network);
}

/// Sorts rows whose units have each sorted their own consecutive records. The whole cube calls it, after a barrier.
#[cube]
pub fn merge_rows(shared: &mut [u32], rows: Rows, #[comptime] network: Network) {
    let merges = comptime!(rows.bits.saturating_sub(network.window));
    let unrolled = comptime!(if merges > EVEN { EVEN - 1 } else { merges });
    #[unroll]
    for low in 1..unrolled + 1 {
        merge_window(shared, rows, low, network.window, false, true, network);
        merge_low_bits(shared, rows, low, network);
    }
    if merges > unrolled {
        for low in EVEN.runtime()..merges + 1 {
            merge_window(shared, rows, low, network.window, true, true, network);
            finish_merge(shared, rows, low, network);
        }
    }
}
