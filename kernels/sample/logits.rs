//! Logits as ordered keys, of which the least is the likeliest, and their weights.

use cubecl::prelude::*;

use crate::kernels::{collective::*, io::*, numeric::*};

/// Keys of a tile that a unit holds.
pub const ITEMS: usize = 16;

/// The ordered key of +inf. Those of NaNs are less.
const INFINITY: u32 = 0x007f_ffff;
/// That of -inf, which also stands for a NaN and for no logit at all.
pub const MASKED: u32 = 0xff7f_ffff;
/// Masses are integers in units of 2^-40. A token that weighs less, beside the likeliest's 1, has probability 0.
pub const MASS_BITS: i32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub units: usize,
    pub plane: Option<u32>,
    /// Whether any row may have such a limit.
    pub top_k: bool,
    pub top_p: bool,
}

impl Config {
    pub fn tile(&self) -> usize {
        self.units * ITEMS
    }

    pub fn cube(&self) -> ReductionGroup {
        ReductionGroup { units: self.units, stride: 1, size: self.units, plane: self.plane }
    }
}

/// The bits of an option: each row's own, or else one for all.
#[derive(CubeType, CubeLaunch)]
pub struct Setting {
    pub per_row: ComptimeOption<RowReader>,
    pub bits: u32,
}

#[cube]
impl Setting {
    pub fn word(&self, row: usize) -> u32 {
        #[comptime]
        match &self.per_row {
            ComptimeOption::Some(list) => list.word(0usize, row),
            ComptimeOption::None => self.bits,
        }
    }

    /// A number from 0 to 1. Any other is taken as the nearer of those, and a NaN by its sign.
    pub fn share(&self, row: usize) -> f32 {
        let word = self.word(row);
        f32::reinterpret(select(word >> 31 == 0, min(word, comptime!(1f32.to_bits())), 0u32))
    }
}

/// Dense rows of logits, that fill vectors of `width` or are aligned to them.
#[derive(CubeType, CubeLaunch)]
pub struct Logits {
    pub rows: RowReader,
    pub columns: usize,
    #[cube(comptime)]
    pub width: usize,
    #[cube(comptime)]
    pub format: Format,
}

#[cube]
impl Logits {
    fn key_of(&self, vector: &Array<u32>, #[comptime] j: usize) -> u32 {
        let key = key_of(f32::reinterpret(decode(vector, j, comptime!(self.format))));
        select(key < INFINITY, MASKED, key)
    }

    /// [`MASKED`] past the row's end.
    pub fn key(&self, row: usize, column: usize) -> u32 {
        let (width, size) = (comptime!(self.width), comptime!(self.format.dtype.size()));
        let within = min(column, self.columns - 1);
        let key = if comptime!(width == 1) {
            self.key_of(&self.rows.read(row, within), 0usize)
        } else {
            // The binding may be one of whole vectors.
            let vector = self.rows.reader.read_vector(self.rows.layout.of(row, within / width * width), 1usize, width);
            let mut chosen = extract(&vector, 0usize, size);
            #[unroll]
            for j in 1..width {
                let other = extract(&vector, j, size);
                chosen[0] = select(within % width == j, other[0], chosen[0]);
            }
            self.key_of(&chosen, 0usize)
        };
        select(column < self.columns, key, MASKED)
    }

    /// A unit's keys, in vectors that are `apart` vectors apart from column `first`.
    pub fn keys(&self, row: usize, first: usize, #[comptime] apart: usize) -> Sequence<u32> {
        let (width, end) = (comptime!(self.width), self.columns);
        let stripes =
            Stripes { row, first, end, items: comptime!(ITEMS / width), stride: comptime!(apart * width), width };
        let (vectors, mut keys) = (stripes.load(&self.rows), Sequence::<u32>::new());
        #[unroll]
        for i in 0..ITEMS {
            let key = self.key_of(&vectors[comptime!(i / width)], comptime!(i % width));
            keys.push(select(stripes.column(comptime!(i / width)) + comptime!(i % width) < end, key, MASKED));
        }
        keys
    }

    /// A unit's keys of a tile, in the striped arrangement.
    pub fn striped(&self, row: usize, tile: usize, #[comptime] config: Config) -> Sequence<u32> {
        self.keys(row, tile * comptime!(config.tile()) + UNIT_POS as usize * comptime!(self.width), config.units)
    }
}

#[cube]
fn key_of(logit: f32) -> u32 {
    let key = to_ordered(&element(u32::reinterpret(logit), 0u32, 4usize), comptime!(Key::new(DType::F32, true)));
    key[0]
}

#[cube]
pub fn logit_of(key: u32) -> f32 {
    let (logit, _) = from_ordered(key, comptime!(Key::new(DType::F32, true)));
    f32::reinterpret(logit)
}

/// The least of a unit's keys.
#[cube]
pub fn first_of(keys: &Sequence<u32>) -> u32 {
    let mut first = keys[0usize];
    #[unroll]
    for i in 1..keys.len() {
        first = min(first, keys[i]);
    }
    first
}

/// Probabilities over that of the `peak`, the least key of a row or of a part of it.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Weights {
    pub peak: u32,
    /// Keys before this one are *live*. The others have probability 0.
    pub end: u32,
    /// Only the peak's keys are live, and the first of them is drawn.
    pub greedy: bool,
    scale: f32,
}

#[cube]
impl Weights {
    /// For a temperature with these bits.
    pub fn new(peak: u32, temperature: u32) -> Weights {
        let greedy = temperature - 1 >= comptime!(f32::INFINITY.to_bits()) || peak == INFINITY;
        // Neither it nor its inverse may overflow a product.
        let temperature =
            f32::reinterpret(clamp(temperature, comptime!(1e-37f32.to_bits()), comptime!(1e30f32.to_bits())));
        let last = key_of(logit_of(peak) - temperature * comptime!(MASS_BITS as f32 * std::f32::consts::LN_2));
        Weights { peak, end: min(select(greedy, peak, last) + 1, MASKED), greedy, scale: 1.0f32 / temperature }
    }

    /// Of a live key.
    pub fn of(&self, key: u32) -> f32 {
        select(key == self.peak, 1.0f32, ((logit_of(key) - logit_of(self.peak)) * self.scale).exp())
    }

    /// Of any key, or 0 if that is under `min_p`.
    pub fn at_least(&self, key: u32, min_p: f32) -> f32 {
        let weight = self.of(key);
        select(key < self.end && weight >= min_p, weight, 0.0f32)
    }
}
