//! Operations on whole rows: softmax and the norms, which share one skeleton, and random numbers.
//!
//! A group of units holds a *tile* of a row in registers, finds its statistics, and writes its results. If a row has
//! several tiles, [`TileStatistics`] goes first, and [`Rowwise`] merges what that wrote.
//!
//! The order of every sum follows from the row's own shape, layout and type, so a row's bits do not depend on its batch.

mod random;
mod statistics;
mod tile;

use cubecl::prelude::*;

pub use self::{random::*, statistics::*, tile::*};
use super::collective::{Monoid, MonoidExpand, Reducing, cube::reduce::all_reduce, monoid::append};
use super::expr::{Expression, Value};
use super::{io::*, launch::*, numeric::*};

/// The statistics of each row's `count` parts.
#[derive(CubeType, CubeLaunch)]
pub struct Parts {
    pub words: Box<[u32]>,
    pub count: usize,
    /// The count is 1.
    #[cube(comptime)]
    pub whole: bool,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Parts {
    fn monoid(&self) -> Reducing {
        Reducing { reducer: comptime!(self.config.reducer()), count: 1usize }
    }

    /// Writes those of one part, from the cube's first unit.
    fn write(&mut self, row: usize, part: usize, state: &Sequence<Bits>) {
        let monoid = self.monoid();
        let mut words = Array::new(monoid.words());
        monoid.set(&mut words, 0usize, state);
        if UNIT_POS == 0 {
            #[unroll]
            for i in 0..monoid.words() {
                self.words[(row * self.count + part) * monoid.words() + i] = words[i];
            }
        }
    }

    fn read(&self, row: usize, part: usize) -> Array<u32> {
        let monoid = self.monoid();
        let mut words = Array::new(monoid.words());
        #[unroll]
        for i in 0..monoid.words() {
            words[i] = self.words[(row * self.count + part) * monoid.words() + i];
        }
        words
    }

    /// Those of a whole row. The cube is one group, and all of it calls this.
    fn merged(&self, row: usize) -> Sequence<Bits> {
        let (monoid, mut states) = (self.monoid(), Sequence::<Array<u32>>::new());
        if comptime!(self.whole) {
            states.push(self.read(row, 0usize));
        } else {
            let mut state = monoid.identity();
            for part in range_stepped(UNIT_POS as usize, self.count, CUBE_DIM as usize) {
                append::<Reducing>(&monoid, &mut state, &self.read(row, part), true);
            }
            states.push(state);
            all_reduce::<Reducing>(&monoid, &mut states, comptime!(self.config.group));
        }
        monoid.get(&states[0usize], 0usize)
    }
}

/// Writes the statistics of a tile.
#[derive(CubeType, CubeLaunch)]
pub struct TileStatistics {
    pub rows: Rows,
    pub parts: Parts,
}

#[cube]
impl Kernel for TileStatistics {
    fn run(&mut self) {
        if CUBE_POS >= self.rows.cubes {
            terminate!();
        }
        let tile = self.rows.tile(CUBE_POS);
        let state = tile_statistics(&self.rows, &tile, &self.rows.load(&tile));
        self.parts.write(tile.row, tile.number, &state);
    }
}

/// Merges a row's statistics once, as each of its tiles would.
#[derive(CubeType, CubeLaunch)]
pub struct MergeStatistics {
    pub parts: Parts,
    pub merged: Parts,
    pub rows: usize,
}

#[cube]
impl Kernel for MergeStatistics {
    fn run(&mut self) {
        if CUBE_POS >= self.rows {
            terminate!();
        }
        compute_in(comptime!(self.parts.config.dtype));
        let state = self.parts.merged(CUBE_POS);
        self.merged.write(CUBE_POS, 0usize, &state);
    }
}

/// Writes the results of a tile.
#[derive(CubeType, CubeLaunch)]
pub struct Rowwise {
    pub rows: Rows,
    /// Absent if a row is one tile.
    pub parts: ComptimeOption<Parts>,
    pub epsilon: Number,
    /// Of the normalised value, and then of the `parameters`, whose offsets follow those of the rows' sources.
    pub epilogue: Expression,
    pub parameters: Sequence<Source>,
    pub out: Writer,
    /// Within a vector. It is absent if the output's vectors are whole and aligned.
    pub out_step: ComptimeOption<usize>,
    #[cube(comptime)]
    pub format: Format,
}

#[cube]
impl Kernel for Rowwise {
    fn run(&mut self) {
        if CUBE_POS >= self.rows.cubes {
            terminate!();
        }
        let config = comptime!(self.rows.config);
        // Backwards, since an earlier launch leaves its last tiles in the cache.
        let tile = self.rows.tile(self.rows.cubes - 1 - CUBE_POS);
        let mut early = Sequence::<Sequence<Array<u32>>>::new();
        #[unroll]
        for i in 0..comptime!(if config.loads_early { config.items } else { 0 }) {
            early.push(self.parameters(&tile, i));
        }
        let terms = self.rows.load(&tile);
        let state = #[comptime]
        match &self.parts {
            ComptimeOption::Some(parts) => parts.merged(tile.row),
            ComptimeOption::None => tile_statistics(&self.rows, &tile, &terms),
        };
        let normaliser = Normaliser::new(&state, self.rows.length.get(), self.epsilon.get(), config);
        if tile.is_own {
            #[unroll]
            for i in 0..config.items {
                if self.rows.has(&tile, i) {
                    let vector = if config.loads_early {
                        self.results(&normaliser, &terms, &early[i], i)
                    } else {
                        self.results(&normaliser, &terms, &self.parameters(&tile, i), i)
                    };
                    self.write(self.rows.offset(&tile, i, OUT), &vector);
                }
            }
        }
    }
}

#[cube]
impl Rowwise {
    /// Their vectors beside this unit's vector `i`.
    fn parameters(&self, tile: &Tile, #[comptime] i: usize) -> Sequence<Array<u32>> {
        let sources = self.rows.sources.len().comptime();
        self.rows.read(&self.parameters, tile, i, comptime!(SOURCES + sources))
    }

    fn results(
        &self,
        normaliser: &Normaliser,
        terms: &Sequence<Real>,
        parameters: &Sequence<Array<u32>>,
        #[comptime] i: usize,
    ) -> Array<u32> {
        let config = comptime!(self.rows.config);
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for j in 0..config.width {
            let mut operands = Sequence::<Value>::new();
            operands.push(Value::of(normaliser.apply(terms[comptime!(i * config.width + j)]), config.dtype));
            #[unroll]
            for which in 0..parameters.len() {
                operands.push(self.epilogue.operand(&parameters[which], j, comptime!(which + 1)));
            }
            values.push(self.epilogue.result(&operands).get(config.dtype));
        }
        encode(&values, comptime!(self.format))
    }

    fn write(&mut self, address: usize, vector: &Array<u32>) {
        let width = comptime!(self.rows.config.width);
        #[comptime]
        match &self.out_step {
            ComptimeOption::None => self.out.write_vector(address, vector, width),
            ComptimeOption::Some(step) =>
            {
                #[unroll]
                for j in 0..width {
                    self.out.write(address + j * *step, &extract(vector, j, comptime!(self.out.size)));
                }
            }
        }
    }
}
