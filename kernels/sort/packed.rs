//! Sorting short rows whose ordered keys are one word.
//!
//! A record is one word too, so that a comparison is a `min` and a `max`: a digit of the ordered key above a position.

use cubecl::prelude::*;

use super::bitonic::{Tile, TileExpand, Tiles, place};
use super::records::{HIGH, HIGH_ALONE, LOW, Packing, REACH, columns, is_marked};
use super::remainder::Remainders;
use super::results::Results;
use super::striping::{Striping, first_slot, split};
use crate::kernels::collective::monoid::Union;
use crate::kernels::{collective::*, io::*, launch::*, numeric::*};

/// Where the ordered keys of a row lie, for `HighDigit`.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Span {
    /// No key is less.
    least: u32,
    /// The top bits that are zero in every key's distance from `least`, up to as many as a position takes.
    unused: u32,
    /// The high digit of that distance tells all unequal keys apart.
    is_exact: bool,
}

#[cube]
impl Tile {
    /// Of this unit's row. The whole cube calls it, after a barrier.
    fn span(&self, shared: &[u32], #[comptime] network: Network, #[comptime] plane: Option<u32>) -> Span {
        let (slots, unit) = (comptime!(self.slots), UNIT_POS as usize);
        let first = self.row(unit * network.items / slots, network).ordered(shared, 0u32);
        // Close keys may share no high bits, as on either side of 2.0. So this joins their distances, and not their bits.
        let mut distances = 0u32;
        #[unroll]
        for i in 0..network.items {
            let ordered = shared[comptime!(network.section() + i) + unit * comptime!(network.items + 1)];
            distances |= select(ordered == u32::MAX, 0u32, max(ordered, first) - min(ordered, first));
        }
        let mut states = Sequence::<Array<u32>>::new();
        states.push(element(distances, 0u32, 4usize));
        let row = comptime!(ReductionGroup { units: network.units, stride: 1, size: slots / network.items, plane });
        all_reduce::<Union>(&Union {}, &mut states, row);
        let (distances, columns) = (states[0usize][0], comptime!(columns(slots)).runtime());
        // Keys lie on both sides of the first, which takes one more bit.
        let unused = min(max(distances.leading_zeros(), 1u32) - 1, columns.count_ones());
        Span { least: first - min(first, distances), unused, is_exact: (distances << unused) & columns == 0 }
    }

    /// Sorts every row's records for one pass. The whole cube calls it, after a barrier, and it ends with one.
    ///
    /// Only the pass of the high digit alone looks at the `span`.
    fn sort(
        &self,
        shared: &mut [u32],
        pass: usize,
        span: Span,
        #[comptime] network: Network,
        #[comptime] packing: Packing,
    ) {
        let (slots, section) = (comptime!(self.slots), comptime!(network.section()));
        let (shift, columns) = (comptime!(columns(slots).count_ones()).runtime(), comptime!(columns(slots)).runtime());
        let (first, own) = (UNIT_POS as usize * network.items, UNIT_POS as usize * comptime!(network.items + 1));
        let mut registers = Array::new(network.items);
        if comptime!(packing != Packing::Whole) && pass == HIGH {
            #[unroll]
            for i in 0..network.items {
                let ordered =
                    self.row(first / slots + comptime!(i / slots), network).ordered(&*shared, shared[own + i]);
                registers[i] = (ordered & !columns) + self.position(i, network);
            }
            sync_cube();
        } else {
            let is_low = pass == LOW;
            let shift = select(comptime!(packing == Packing::Whole) || is_low, shift, span.unused);
            let (least, most) = (select(is_low, 0u32, span.least), u32::MAX >> select(is_low, 0u32, span.unused));
            let digit = select(is_low, columns, !columns >> span.unused);
            #[unroll]
            for i in 0..network.items {
                let mut ordered = shared[comptime!((packing.sections() - 1) * section) + own + i];
                if comptime!(packing != Packing::Whole) {
                    // Padding lies past the span, and stays last.
                    ordered = min(ordered - least, most) & digit;
                }
                registers[i] = (ordered << shift) + self.position(i, network);
            }
        }
        self.sort_records(shared, &mut registers, select(pass == HIGH, section, 0usize), network);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedConfig {
    pub key: Key,
    pub network: Network,
    pub packing: Packing,
    /// The rows, and not their keys, are neighbours in memory.
    pub across: bool,
    /// The kept keys, and [`REACH`] more, lie in the first half of a row's slots.
    pub early: bool,
    pub plane: Option<u32>,
}

/// Each cube sorts the rows of one tile. With `remainders`, the tiles hold only the rows' heads.
#[derive(CubeType, CubeLaunch)]
pub struct SortPacked {
    pub keys: RowReader,
    pub results: Results,
    pub tiles: Tiles,
    pub remainders: ComptimeOption<Remainders>,
    #[cube(comptime)]
    pub config: PackedConfig,
}

#[cube]
impl Kernel for SortPacked {
    fn run(&mut self) {
        let tile = self.tiles.own(comptime!(self.config.network.tile()));
        if tile.is_empty() {
            terminate!();
        }
        if comptime!(self.config.packing == Packing::RegisterStaged) {
            self.sort_register_staged(&tile);
        } else {
            self.sort_in_shared(&tile);
        }
    }
}

#[cube]
impl SortPacked {
    /// Sorts and writes the rows of a tile, by a packing that keeps everything in shared memory.
    fn sort_in_shared(&mut self, tile: &Tile) {
        let config = comptime!(self.config);
        let network = config.network;
        let packing = config.packing;
        let (slots, section) = (comptime!(tile.slots), comptime!(network.section()));
        let columns = comptime!(columns(slots)).runtime();
        let mut shared = Shared::<[u32]>::new_slice(comptime!(packing.sections() * section));
        let tangled = Shared::<[Atomic<u32>]>::new_slice(1usize);
        let unit = UNIT_POS as usize;

        let remainder_keys = self.load_remainders(tile);
        let striping =
            comptime!(Striping::new(network.units, network.items, (network.items / 2).max(10), slots, config.across));
        tile.fill(&self.keys, shared.as_mut_slice(), comptime!(packing.sections() - 1), striping, config.key, network);
        if comptime!(packing == Packing::HighDigit) && unit == 0 {
            tangled[0].store(0u32);
        }
        sync_cube();

        let mut pass = HIGH_ALONE.runtime();
        if comptime!(packing == Packing::Whole) {
            // Not in the loop: for one that never repeats, CubeCL 0.11 writes SPIR-V that crashes NVIDIA's driver and
            // Mesa's.
            tile.sort(
                shared.as_mut_slice(),
                pass,
                Span { least: 0u32, unused: 0u32, is_exact: true },
                network,
                packing,
            );
        } else {
            let span = tile.span(shared.as_slice(), network, config.plane);
            // A loop, so that all passes share their code.
            loop {
                tile.sort(shared.as_mut_slice(), pass, span, network, packing);
                let mut done = pass == HIGH;
                if pass == HIGH_ALONE {
                    let first = unit * network.items;
                    if span.is_exact {
                        shared[unit * comptime!(network.items + 1) + network.items] = 0u32;
                    } else if tile.row(first / slots, network).mark_ties(shared.as_mut_slice(), first % slots) {
                        tangled[0].store(1u32);
                    }
                    // A barrier too. It tells a compiler that the whole cube leaves the loop together.
                    done = workgroup_uniform_load_atomic(&tangled[0]) == 0;
                }
                if done {
                    break;
                }
                pass += 1;
            }
        }

        let keep = self.kept(tile);
        let striping = comptime!(Striping::new(network.units, network.items, 10, slots, config.across));
        let wanted =
            comptime!((0..striping.batch).filter(|&i| !(config.early && striping.is_late(i))).collect::<Vec<usize>>());
        for round in 0..comptime!(striping.rounds).runtime() {
            let first = first_slot(round, striping);
            let mut records = Sequence::<u32>::new();
            let mut found = Sequence::<(usize, u32)>::new();
            #[unroll]
            for j in 0..comptime!(wanted.len()) {
                let i = comptime!(wanted[j]);
                let (row, place) = (split(first, i, striping).0, place(first, comptime!(striping.ahead(i)), network));
                let (record, ordered) = tile.row(row, network).sorted(shared.as_slice(), place, pass, packing);
                records.push(record);
                found.push((row, ordered));
            }
            let passed = self.count_less(remainder_keys.as_slice(), &found);
            #[unroll]
            for j in 0..comptime!(wanted.len()) {
                let i = comptime!(wanted[j]);
                let (row, column) = split(first, i, striping);
                let (record, ordered) = (records[j], found[j].1);
                let mut settled = column;
                if comptime!(packing == Packing::HighDigit) {
                    let marked = is_marked(shared.as_slice(), first, comptime!(striping.ahead(i)), network.items);
                    if pass == HIGH_ALONE && column < min(keep + REACH, tile.len) && marked {
                        settled = tile.row(row, network).settle(shared.as_slice(), column, record, ordered);
                    }
                }
                settled += passed[j];
                if row < tile.rows && settled < keep {
                    self.write(tile.first_row + row, settled, ordered, record & columns);
                }
            }
        }
        self.write_remainders(tile, remainder_keys.as_slice(), shared.as_slice(), pass);
    }

    pub(super) fn write(&mut self, row: usize, column: usize, ordered: u32, position: u32) {
        self.results.write_decoded(&self.keys, row, column, ordered, position, comptime!(self.config.key));
    }
}
