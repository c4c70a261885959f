//! Writing a group's states: as partial ones, or finished into outputs.

use cubecl::prelude::*;

use super::accumulators::Accumulators;
use super::{Config, Source};
use crate::kernels::expr::{Expression, Value};
use crate::kernels::io::*;
use crate::kernels::numeric::{moments::Moments, *};

/// What turns a finished state into an output.
#[derive(CubeType, CubeLaunch)]
pub struct Epilogue {
    pub divisor: ComptimeOption<Number>,
    /// Of the reduced value, and of the `bias` if there is one.
    pub then: ComptimeOption<Expression>,
    pub bias: ComptimeOption<Source>,
}

/// A second output, for the means of moments.
#[derive(CubeType, CubeLaunch)]
pub struct Means {
    pub writer: Writer,
    /// Between items.
    pub item: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Target {
    pub values: Writer,
    pub means: ComptimeOption<Means>,
    /// Between items, between the rows of a batch, between chunks, and between the values of a partial state.
    pub item: usize,
    pub row: usize,
    pub chunk: usize,
    pub pitch: usize,
    /// Absent for partial states.
    pub epilogue: ComptimeOption<Epilogue>,
    #[cube(comptime)]
    pub format: Format,
    /// The items are consecutive and aligned.
    #[cube(comptime)]
    pub whole_vectors: bool,
}

#[cube]
impl Epilogue {
    /// `item` counts from the one whose bias is at `bias_at`, and wraps below it.
    fn apply(&self, state: &Sequence<Bits>, bias_at: usize, item: usize, #[comptime] reducer: Reducer) -> Bits {
        let value = #[comptime]
        match &self.divisor {
            ComptimeOption::Some(divisor) => divided(state, divisor.get(), reducer),
            ComptimeOption::None => lower(state, reducer),
        };
        #[comptime]
        match &self.then {
            ComptimeOption::Some(then) => {
                let mut operands = Sequence::<Value>::new();
                operands.push(Value::of(value, reducer.dtype));
                #[comptime]
                if let ComptimeOption::Some(bias) = &self.bias {
                    operands.push(then.operand(&bias.reader.read(bias_at + item * bias.item), 0usize, 1usize));
                }
                then.result(&operands).get(reducer.dtype)
            }
            ComptimeOption::None => value,
        }
    }
}

#[cube]
impl Target {
    /// Writes a vector of items at `address`, but for its first `overlap`.
    fn store(&mut self, vector: &Array<u32>, address: usize, overlap: usize, #[comptime] items: usize) {
        if comptime!(self.whole_vectors) {
            self.values.write_vector(address, vector, items);
        } else {
            #[unroll]
            for j in 0..items {
                if j >= overlap {
                    self.values.write(address + j * self.item, &extract(vector, j, comptime!(self.values.size)));
                }
            }
        }
    }

    /// Writes one row of a batch, but for its first `overlap` items. `at` has its [`OUT`](super::OUT) and
    /// [`SIDE`](super::SIDE) offsets.
    pub fn write(
        &mut self,
        accumulators: &Accumulators,
        at: (usize, usize),
        overlap: usize,
        #[comptime] row: usize,
        #[comptime] config: Config,
    ) {
        let (format, reducer) = (comptime!(self.format), config.reducer);
        let size = format.dtype.size();
        let mut vectors = Sequence::<Array<u32>>::new();
        #[comptime]
        match &self.epilogue {
            ComptimeOption::Some(epilogue) => {
                let mut positions = Array::new(comptime!(words(config.items, size)));
                let mut values = Sequence::<Bits>::new();
                #[unroll]
                for j in 0..config.items {
                    let state = accumulators.get(comptime!(row * config.items + j));
                    if comptime!(reducer.has_positions()) {
                        insert(&mut positions, j, &element(u32::cast_from(state[1usize]), 0u32, size), size);
                    } else {
                        values.push(epilogue.apply(&state, at.1, j - overlap, reducer));
                    }
                }
                if comptime!(reducer.has_positions()) {
                    vectors.push(positions);
                } else {
                    vectors.push(encode(&values, format));
                }
            }
            ComptimeOption::None =>
            {
                #[unroll]
                for k in 0..comptime!(reducer.values()) {
                    let mut values = Sequence::<Bits>::new();
                    #[unroll]
                    for j in 0..config.items {
                        let state = accumulators.get(comptime!(row * config.items + j));
                        values.push(state[k]);
                    }
                    vectors.push(encode(&values, format));
                }
            }
        }
        #[unroll]
        for k in 0..vectors.len() {
            let address = at.0 + k * self.pitch;
            self.store(&vectors[k], address, overlap, config.items);
        }
        #[comptime]
        if let ComptimeOption::Some(means) = &mut self.means {
            #[unroll]
            for j in 0..config.items {
                let mut mean = Sequence::<Bits>::new();
                mean.push(Bits::reinterpret(Moments::of(&accumulators.get(j)).mean()));
                if j >= overlap {
                    let address = at.1 + (j - overlap) * means.item;
                    means.writer.write(address, &encode(&mean, format));
                }
            }
        }
    }
}
