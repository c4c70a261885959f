//! Counting digits, before the pass that moves the keys.

use super::schedule::{VARYING, launches};
use super::{Config, Offsets, Segments, digit, entry};
use crate::kernels::{collective::*, io::*, launch::*};
use cubecl::prelude::*;

/// Keys that a unit loads at once.
const ITEMS: usize = 8;

/// Counts the digits of each segment for one `pass`, into `table[row][segment]`.
///
/// For a look-back it adds those of every pass to the row's totals, notes in the counters which passes' digits vary, and
/// clears its tiles' states.
#[derive(CubeType, CubeLaunch)]
pub struct Upsweep {
    pub keys: RowReader,
    pub table: Box<[Atomic<u32>]>,
    pub segments: Segments,
    pub pass: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for Upsweep {
    fn run(&mut self) {
        let (keys, table, segments) = (&self.keys, &self.table, &self.segments);
        let pass = self.pass;
        let config = comptime!(self.config);
        let (row, segment) = segments.per_row.div_mod(CUBE_POS);
        let first = segment * segments.size;
        let end = min(first + segments.size, segments.length.uniform());
        if row >= segments.rows || first >= end {
            terminate!();
        }
        let look_back = comptime!(config.offsets == Offsets::LookBack);
        let passes = comptime!(if look_back { config.passes() } else { 1 });
        let unit = UNIT_POS as usize;
        let units = config.ranking.units;
        let histogram = Histogram::new(comptime!(passes * DIGITS));
        histogram.clear(units);
        sync_cube();
        for first in range_stepped(first + unit, end, comptime!(ITEMS * units).runtime()) {
            let stripes = Stripes { row, first, end, items: ITEMS, stride: units, width: 1usize };
            let elements = stripes.load(keys);
            #[unroll]
            for i in 0..ITEMS {
                if stripes.column(i) < end {
                    #[unroll]
                    for p in 0..passes {
                        let digit = digit(&elements[i], if look_back { p.runtime() } else { pass }, config.key);
                        histogram.add(p * DIGITS + digit as usize);
                    }
                }
            }
        }
        sync_cube();
        #[unroll]
        for i in 0..passes * DIGITS / units {
            let bin = i * units + unit;
            let count = histogram.get(bin);
            if comptime!(!look_back) {
                table[CUBE_POS * DIGITS + bin].store(count);
            } else if count > 0 {
                table[entry(row, config) + bin].fetch_add(count);
            }
        }
        if config.skips && unit < comptime!(launches(passes)) {
            let first_key = keys.read(row, 0usize);
            let mut varying = 0u32;
            #[unroll]
            for p in 0..passes {
                let alike = histogram.get(p * DIGITS + digit(&first_key, p.runtime(), config.key) as usize);
                varying |= select(alike as usize == end - first, 0u32, comptime!(1u32 << (VARYING + p as u32)));
            }
            table[unit].fetch_or(varying);
        }
        if look_back {
            let tile = comptime!(config.tile());
            let row_tiles = segments.rows + row * ((segments.length.capacity + tile - 1) / tile);
            let (from, to) = (row_tiles + first / tile, row_tiles + (end + tile - 1) / tile);
            for slot in range_stepped(entry(from, config) + unit, entry(to, config), units.runtime()) {
                table[slot].store(0u32);
            }
        }
    }
}
