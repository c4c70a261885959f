//! The kernel for a few taps an axis, which is what enlarging has.
//!
//! A unit keeps a few *items* of an output line, with their weights in registers, and slides down a strip of lines.
//! It filters each input line once, and holds the last few for all the output lines that mix them.

mod items;
mod window;

use cubecl::{prelude::*, std::FastDivmod};

use self::{items::Items, window::Window};
use super::direct::{Grid, Source, weigh};
use super::epilogue::Epilogue;
use super::realigned_store::{RealignedStore, staging_words};
use super::{table::Table, taps::Taps};
use crate::kernels::expr::Value;
use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::*;

/// Where a unit's items lie in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// They are one aligned vector.
    Aligned,
    /// They are one vector, and the so many units of a cube trade elements to write aligned ones.
    Shifted(usize),
    /// They lie a line's units apart.
    Apart,
}

/// When a unit loads an input line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loading {
    /// As it enters the window.
    InTurn,
    /// While the one before is in use.
    Ahead,
    /// With all the others of an output line, which keeps none of the last one's.
    Together,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub items: usize,
    pub packing: Packing,
    /// Taps along the line, down the strip, and along the one resized axis outside it.
    pub taps: [usize; 3],
    /// The items' taps overlap so much that this many loads serve them all.
    pub shared: Option<usize>,
    /// The input's stride along the line's resized axis is 1.
    pub unit_stride: bool,
    pub loading: Loading,
    /// The filters pick elements, which are copied.
    pub picks: bool,
}

impl Config {
    /// Groups of loads in a line, and loads in each, if the input is read in vectors of `width`.
    pub fn loads(&self, width: usize) -> (usize, usize) {
        self.shared.map_or((self.items / width, self.taps[0]), |loads| (1, loads))
    }

    /// All the loads of an input line.
    pub fn line_loads(&self, width: usize) -> usize {
        self.taps[2] * self.loads(width).0 * self.loads(width).1
    }

    /// The words that those fill, for elements of `size` bytes.
    pub fn line_words(&self, width: usize, size: usize) -> usize {
        self.line_loads(width) * words(width, size)
    }
}

/// The axis that units slide along.
#[derive(CubeType, CubeLaunch)]
pub struct Strips {
    /// Absent if it is not resized.
    pub taps: ComptimeOption<Taps>,
    /// Lines of the input and of the output, and their strides.
    pub inputs: usize,
    pub results: usize,
    pub stride: usize,
    pub out_stride: usize,
    /// Lines in a strip.
    pub len: usize,
    pub count: FastDivmod<usize>,
    /// Units that share a line.
    pub units: FastDivmod<usize>,
    pub unit_count: usize,
    /// Where shared loads may start in a line, at most.
    pub last_start: usize,
}

#[cube]
impl Strips {
    fn start(&self, table: &[u32], line: usize) -> usize {
        #[comptime]
        match &self.taps {
            ComptimeOption::Some(taps) => taps.span(table, line).0,
            ComptimeOption::None => line,
        }
    }

    /// One output line, from the input lines in `window`.
    fn mix(
        &self,
        window: &Array<Real>,
        table: &[u32],
        line: usize,
        #[comptime] finite: bool,
        #[comptime] config: Config,
    ) -> Array<Real> {
        let mut sums = Array::<Real>::new(config.items);
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            #[unroll]
            for j in 0..config.items {
                let value = window[tap * config.items + j];
                #[comptime]
                match &self.taps {
                    ComptimeOption::Some(taps) => {
                        let weight = taps.weight(table, line, 0usize, tap);
                        sums[j] = weigh(sums[j], weight, value, finite);
                    }
                    ComptimeOption::None => sums[j] = value,
                }
            }
        }
        sums
    }
}

/// `line` holds the axes inside the strips', and `outer` those outside. Spans are padded.
#[derive(CubeType, CubeLaunch)]
pub struct SlidingWindow {
    pub x: Source,
    pub out: Writer,
    pub table: Table,
    pub line: Grid,
    pub strips: Strips,
    pub outer: Grid,
    pub epilogue: Epilogue,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Kernel for SlidingWindow {
    fn run(&mut self) {
        let (x, out) = (&self.x, &mut self.out);
        let (line, strips, outer) = (&self.line, &self.strips, &self.outer);
        let config = comptime!(self.config);
        let filters = comptime!(!config.picks);
        compute_in(comptime!(if filters { x.format.dtype } else { DType::U32 }));
        let own = self.table.own();
        let table = self.table.words(own.as_slice());
        let (rest, unit) = strips.units.div_mod(ABSOLUTE_POS);
        let (slice, strip) = strips.count.div_mod(rest);
        // Units that trade elements all take the same turns, even past the end of their strips.
        let realigning = comptime!(if let Packing::Shifted(units) = config.packing { units } else { 0 });
        if realigning == 0 && slice >= outer.count {
            terminate!();
        }
        let items = Items::new(x, table, (line, outer), strips, unit, min(slice, outer.count - 1), config);

        let len = comptime!(words(config.items, out.size));
        let mut result = Array::<u32>::new(len);
        let mut staging = Shared::<[u32]>::new_slice(comptime!(staging_words(realigning, len)));
        let first = strip * strips.len;
        let end = min(first + strips.len, strips.results);
        let shared =
            items.operand_values(&self.epilogue, &Sequence::<Value>::new(), first, comptime!(x.width), config.items);
        let mut window = Window::new(&items, x, strips, strips.start(table, first), config);
        for turn in 0..if realigning == 0 { end - first } else { strips.len } {
            let row = if realigning == 0 { first + turn } else { min(first + turn, end - 1) };
            window.move_to(&items, x, strips, strips.start(table, row), &mut result, config);
            if filters {
                let mixed = strips.mix(&window.lines, table, row, comptime!(!x.format.dtype.is_float()), config);
                let values = items.operand_values(&self.epilogue, &shared, row, comptime!(x.width), config.items);
                copy_words(&self.epilogue.apply(&mixed, &values, config.items), &mut result, len);
            }
            if realigning == 0 {
                items.write(out, row * strips.out_stride, &result, config);
            } else {
                let store = RealignedStore {
                    address: row * strips.out_stride + items.addresses[0usize],
                    column: unit * config.items,
                    len: select(first + turn < end && slice < outer.count, line.count, 0usize),
                    count: config.items,
                    units: realigning,
                };
                store.write(out, &result, staging.as_mut_slice(), turn);
            }
        }
    }
}
