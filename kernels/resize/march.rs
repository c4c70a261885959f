//! The kernel for a few taps an axis, which is what enlarging has.
//!
//! A unit keeps a few *lanes* of an output line, with their taps in registers, and marches down a strip of lines.
//! It filters each input line once, and holds the last few for all the output lines that mix them.

use cubecl::{prelude::*, std::FastDivmod};

use super::{
    gather::{Grid, Source, round, weigh},
    taps::Taps,
};
use crate::kernels::{
    element::{Format, Real, compute_in},
    memory::{Sink, copy_words, lane, set_lane, words},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub lanes: usize,
    /// The lanes are one aligned run of the output. Otherwise they lie a line's units apart.
    pub packed: bool,
    /// Taps along the line, down the strip, and along the one resized axis outside it.
    pub taps: [usize; 3],
    /// Absent if the filters pick elements, which are then copied.
    pub output: Option<Format>,
}

/// The axis that units march along.
#[derive(CubeType, CubeLaunch)]
pub struct Strips {
    /// Absent if it is not resized.
    pub taps: ComptimeOption<Taps>,
    pub results: usize,
    pub stride: usize,
    pub out_stride: usize,
    /// Lines in a strip.
    pub len: usize,
    pub count: FastDivmod<usize>,
    /// Units that share a line.
    pub units: FastDivmod<usize>,
    pub unit_count: usize,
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
}

/// Where some results start in the input, and the weights of their `taps` along a grid's one resized axis.
#[derive(CubeType)]
struct Footing {
    offset: usize,
    stride: usize,
    weights: Sequence<Real>,
}

#[cube]
impl Footing {
    fn new(grid: &Grid, table: &[u32], at: &Sequence<usize>, #[comptime] taps: usize, #[comptime] filters: bool) -> Footing {
        let mut weights = Sequence::<Real>::new();
        let mut stride = 0usize;
        if filters && grid.resized.len().comptime() > 0 {
            let axis = &grid.resized[0usize];
            stride = axis.stride;
            #[unroll]
            for tap in 0..taps {
                weights.push(axis.taps.weight(table, at[comptime!(axis.axis)], 0usize, tap));
            }
        }
        Footing { offset: grid.pick(table, at), stride, weights }
    }

    /// `sum` with one tap's value. Without a resized axis there is one tap, of weight 1.
    fn weigh(&self, sum: Real, value: Real, #[comptime] tap: usize) -> Real {
        if self.weights.len().comptime() == 0 { value } else { weigh(sum, self.weights[tap], value) }
    }
}

/// What a unit keeps for its whole strip.
#[derive(CubeType)]
struct Lanes {
    /// One for each run of the input.
    reads: Sequence<Footing>,
    outer: Footing,
    addresses: Sequence<usize>,
    wanted: Sequence<bool>,
}

#[cube]
impl Lanes {
    /// Fills the last `lanes` values of `window` from the input line at `offset`.
    fn filter(&self, x: &Source, offset: usize, window: &mut Array<Real>, #[comptime] config: Config) {
        let run = comptime!(x.run);
        #[unroll]
        for i in 0..config.lanes / run {
            let read = &self.reads[i];
            let mut total = Array::<Real>::new(run);
            #[unroll]
            for plane in 0..comptime!(config.taps[2]) {
                let origin = offset + self.outer.offset + plane * self.outer.stride + read.offset;
                let mut sums = Array::<Real>::new(run);
                #[unroll]
                for tap in 0..comptime!(config.taps[0]) {
                    let values = x.values(origin + tap * read.stride);
                    #[unroll]
                    for j in 0..run {
                        sums[j] = read.weigh(sums[j], values[j], tap);
                    }
                }
                #[unroll]
                for j in 0..run {
                    total[j] = self.outer.weigh(total[j], sums[j], plane);
                }
            }
            #[unroll]
            for j in 0..run {
                window[comptime!((config.taps[1] - 1) * config.lanes + i * run + j)] = total[j];
            }
        }
    }

    /// Fills `line` with the elements that the lanes pick from the input line at `offset`.
    fn pick(&self, x: &Source, offset: usize, line: &mut Array<u32>, #[comptime] config: Config) {
        let size = comptime!(x.format.dtype.size());
        #[unroll]
        for i in 0..config.lanes / comptime!(x.run) {
            let read = &self.reads[i];
            let picked = x.words(offset + self.outer.offset + read.offset);
            if comptime!(x.run == 1) {
                set_lane(line, i, &picked, size);
            } else {
                copy_words(&picked, line, comptime!(words(config.lanes, size)));
            }
        }
    }

    fn write(&self, out: &mut Sink, offset: usize, line: &Array<u32>, #[comptime] config: Config) {
        if config.packed {
            out.write_run(offset + self.addresses[0usize], line, config.lanes);
        } else {
            #[unroll]
            for j in 0..config.lanes {
                if self.wanted[j] {
                    let element = lane(line, j, comptime!(out.size));
                    out.write(offset + self.addresses[j], &element);
                }
            }
        }
    }
}

/// `line` holds the axes inside the strips', and `outer` those outside. The table's spans are padded.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn march(x: &Source, out: &mut Sink, table: &[u32], line: &Grid, strips: &Strips, outer: &Grid, #[comptime] config: Config) {
    let (rest, unit) = strips.units.div_mod(ABSOLUTE_POS);
    let (plane, strip) = strips.count.div_mod(rest);
    if plane >= outer.count {
        terminate!();
    }
    let filters = comptime!(config.output.is_some());
    compute_in(comptime!(if filters { x.format.dtype } else { crate::kernels::dtype::DType::U32 }));
    let at = outer.walk.coordinates(plane);
    let origin = outer.walk.offset(&at, 1usize);
    let mut reads = Sequence::<Footing>::new();
    let mut addresses = Sequence::<usize>::new();
    let mut wanted = Sequence::<bool>::new();
    #[unroll]
    for j in 0..config.lanes / comptime!(x.run) {
        let index = if config.packed { unit * config.lanes + j } else { unit + j * strips.unit_count };
        let place = line.walk.coordinates(min(index, line.count - 1));
        reads.push(Footing::new(line, table, &place, comptime!(config.taps[0]), filters));
        addresses.push(origin + line.walk.offset(&place, 1usize));
        wanted.push(index < line.count);
    }
    let lanes = Lanes { reads, outer: Footing::new(outer, table, &at, comptime!(config.taps[2]), filters), addresses, wanted };

    let depth = comptime!(config.taps[1]);
    let mut window = Array::<Real>::new(comptime!(depth * config.lanes));
    let mut picked = Array::<u32>::new(comptime!(words(config.lanes, x.format.dtype.size())));
    // The input line after the last one that is held.
    let mut next = 0usize;
    for row in strip * strips.len..min((strip + 1) * strips.len, strips.results) {
        let start = strips.start(table, row);
        next = max(next, start);
        while next < start + depth {
            if filters {
                #[unroll]
                for i in 0..(depth - 1) * config.lanes {
                    window[i] = window[i + config.lanes];
                }
                lanes.filter(x, next * strips.stride, &mut window, config);
            } else {
                lanes.pick(x, next * strips.stride, &mut picked, config);
            }
            next += 1;
        }
        if filters {
            let mixed = mix(&window, table, strips, row, config);
            lanes.write(out, row * strips.out_stride, &round(&mixed, config.lanes, comptime!(config.output.unwrap())), config);
        } else {
            lanes.write(out, row * strips.out_stride, &picked, config);
        }
    }
}

/// One output line, from the input lines in `window`.
#[cube]
fn mix(window: &Array<Real>, table: &[u32], strips: &Strips, row: usize, #[comptime] config: Config) -> Array<Real> {
    let mut sums = Array::<Real>::new(config.lanes);
    #[unroll]
    for tap in 0..comptime!(config.taps[1]) {
        #[unroll]
        for j in 0..config.lanes {
            let value = window[tap * config.lanes + j];
            #[comptime]
            match &strips.taps {
                ComptimeOption::Some(taps) => sums[j] = weigh(sums[j], taps.weight(table, row, 0usize, tap), value),
                ComptimeOption::None => sums[j] = value,
            }
        }
    }
    sums
}
