//! Logits as ordered keys, of which the least is the likeliest, and their weights.

use cubecl::prelude::*;

use crate::kernels::{collective::*, io::*, numeric::*};

/// Keys of a tile that a unit holds.
pub const ITEMS: usize = 16;

/// The ordered keys of +inf and of 0.
pub const INFINITY: u32 = 0x007f_ffff;
const ZERO: u32 = 0x7fff_ffff;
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

    pub fn limits(&self) -> bool {
        self.top_k || self.top_p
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

/// Dense rows of logits, of whole vectors of `width`.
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
    /// Element `j` of a vector, or -inf if it is a NaN or is not `present`.
    fn logit(&self, vector: &Array<u32>, #[comptime] j: usize, present: bool) -> f32 {
        let logit = u32::cast_from(decode(vector, j, comptime!(self.format)));
        let masked = comptime!(f32::NEG_INFINITY.to_bits());
        f32::reinterpret(select(logit * 2 < select(present, comptime!(masked << 1 | 1), 0u32), logit, masked))
    }

    /// [`MASKED`] past the row's end.
    pub fn key(&self, row: usize, column: usize) -> u32 {
        let (width, size) = (comptime!(self.width), comptime!(self.format.dtype.size()));
        // The binding may be one of whole vectors.
        let first = min(column, self.columns - 1) / width * width;
        let vector = self.rows.reader.read_vector(self.rows.layout.of(row, first), 1usize, width);
        let mut chosen = extract(&vector, 0usize, size);
        #[unroll]
        for j in 1..width {
            let other = extract(&vector, j, size);
            chosen[0] = select(column % width == j, other[0], chosen[0]);
        }
        key_of(self.logit(&chosen, 0usize, column < self.columns))
    }

    /// A unit's logits, in vectors that are `apart` vectors apart from column `first`.
    pub fn load(&self, row: usize, first: usize, #[comptime] apart: usize) -> Sequence<f32> {
        let (width, end) = (comptime!(self.width), self.columns);
        let stripes =
            Stripes { row, first, end, items: comptime!(ITEMS / width), stride: comptime!(apart * width), width };
        let (vectors, mut logits) = (stripes.load(&self.rows), Sequence::<f32>::new());
        #[unroll]
        for i in 0..ITEMS {
            let vector = comptime!(i / width);
            logits.push(self.logit(&vectors[vector], comptime!(i % width), stripes.column(vector) < end));
        }
        logits
    }

    /// The keys of a unit's consecutive logits.
    pub fn keys(&self, row: usize, first: usize) -> Sequence<u32> {
        let (logits, mut keys) = (self.load(row, first, 1usize), Sequence::<u32>::new());
        #[unroll]
        for i in 0..ITEMS {
            keys.push(key_of(logits[i]));
        }
        keys
    }

    /// The column of this unit's `item` of a tile, in the striped arrangement.
    pub fn striped(&self, tile: usize, item: usize, #[comptime] units: usize) -> usize {
        let width = comptime!(self.width);
        (tile * ITEMS + item / width * width) * units + UNIT_POS as usize * width + item % width
    }
}

#[cube]
pub fn key_of(logit: f32) -> u32 {
    let key = to_ordered(&element(u32::reinterpret(logit), 0u32, 4usize), comptime!(Key::new(DType::F32, true)));
    key[0]
}

#[cube]
pub fn logit_of(key: u32) -> f32 {
    let (logit, _) = from_ordered(key, comptime!(Key::new(DType::F32, true)));
    f32::reinterpret(logit)
}

/// The key of the greatest of a unit's logits.
#[cube]
pub fn peak_of(logits: &Sequence<f32>) -> u32 {
    let mut peak = logits[0usize];
    #[unroll]
    for i in 1..logits.len() {
        peak = max(peak, logits[i]);
    }
    key_of(peak)
}

/// The key after that of a logit. A device may flush subnormals, so it is none of the negative ones.
#[cube]
pub fn key_after(logit: f32) -> u32 {
    let key = key_of(logit);
    select(key == ZERO, comptime!(ZERO + f32::MIN_POSITIVE.to_bits()), min(key + 1, MASKED))
}

/// The weight of a logit that is a `gap` above the peak, where `scale` is one over the temperature.
#[cube]
pub fn weight(gap: f32, scale: f32) -> f32 {
    (min(gap, 0.0f32) * scale).exp()
}

/// Probabilities over that of the *peak*, the greatest logit of a row or of a part of it.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Weights {
    /// The peak, or the nearest finite number.
    pub top: f32,
    pub scale: f32,
    /// Keys before this one are *live*. The others have probability 0.
    pub end: u32,
    /// Only the peak's keys are live, and the first of them is drawn.
    pub greedy: bool,
    temperature: f32,
}

#[cube]
impl Weights {
    /// For the key of a peak, and a temperature with these bits.
    pub fn new(peak: u32, temperature: u32) -> Weights {
        let greedy = temperature == 0 || temperature > comptime!(f32::INFINITY.to_bits()) || peak == INFINITY;
        // Neither it nor its inverse may overflow a product.
        let temperature =
            f32::reinterpret(clamp(temperature, comptime!(1e-37f32.to_bits()), comptime!(1e30f32.to_bits())));
        let reach = select(greedy, 0.0f32, temperature * comptime!(MASS_BITS as f32 * std::f32::consts::LN_2));
        let (top, end) = (logit_of(clamp(peak, INFINITY + 1, MASKED - 1)), key_after(logit_of(peak) - reach));
        Weights { top, scale: 1.0f32 / temperature, end, greedy, temperature }
    }

    /// The key that ends the live ones which weigh at least `min_p`.
    pub fn end_at(&self, min_p: f32) -> u32 {
        let gap = min(max(min_p, 1e-30f32).ln(), 0.0f32) * self.temperature;
        let nearest = key_of(self.top + gap);
        min(select(logit_of(nearest) - self.top < gap, nearest, key_after(logit_of(nearest))), self.end)
    }

    pub fn is_live(&self, logit: f32) -> bool {
        logit > logit_of(self.end)
    }

    /// Of a live key.
    pub fn of(&self, key: u32) -> f32 {
        weight(logit_of(key) - self.top, self.scale)
    }
}
