//! What each operation needs to know of a row, and what it then makes of a term.

use cubecl::prelude::*;

use super::tile::{Config, Rows, Tile};
use crate::kernels::collective::{
    cube::fold::{fold, fold_each},
    *,
};
use crate::kernels::numeric::{moments::Moments, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Softmax,
    LogSoftmax,
    Layer,
    Rms,
}

/// The sums over a tile of each of `count` lists. `values` has this unit's part of one list after another.
#[cube]
fn sums(rows: &Rows, tile: &Tile, values: &Sequence<Real>, #[comptime] count: usize) -> Sequence<Bits> {
    let config = comptime!(rows.config);
    let monoid = Reducing { reducer: comptime!(Reducer { rule: Rule::Sum, dtype: config.dtype }), count };
    let mut states = Sequence::<Array<u32>>::new();
    #[unroll]
    for i in 0..config.items {
        let mut own = Sequence::<Bits>::new();
        #[unroll]
        for list in 0..count {
            let first = comptime!((list * config.items + i) * config.width);
            let mut sum = values[first];
            #[unroll]
            for j in 1..config.width {
                sum += values[comptime!(first + j)];
            }
            own.push(Bits::reinterpret(sum));
        }
        // A choice at run time keeps a lone product out of a fused sum, which only some groups' sizes would allow.
        let is_product = comptime!(config.width == 1 && matches!(config.kind, Kind::Layer | Kind::Rms));
        states.push(monoid.of(&own, rows.has(tile, i) && (tile.is_own || !is_product)));
    }
    let (folded, mut totals) =
        (monoid.values(&fold::<Reducing>(&monoid, &states, config.group)), Sequence::<Bits>::new());
    #[unroll]
    for list in 0..count {
        // Padding turns a sum of -0s into +0, and only some groups' sizes have any.
        let is_negative_zero = comptime!(config.kind == Kind::Layer) && folded[list] == math::sign_bit(config.dtype);
        totals.push(select(is_negative_zero, bits(0u64), folded[list]));
    }
    totals
}

/// Whether a term is -inf, on a device whose arithmetic may not be trusted with it.
#[cube]
fn is_masked(term: Real, #[comptime] config: Config) -> bool {
    !config.keeps_infinities && Bits::reinterpret(term) == math::negative_infinity(config.dtype)
}

#[cube]
fn exponential(term: Real, greatest: Real, #[comptime] config: Config) -> Real {
    select(is_masked(term, config), real(0.0f64), quick_exp(term - greatest, config.dtype))
}

/// The greatest of a tile's terms, or the least finite number. A NaN may be left out where it reaches the sum.
#[cube]
fn greatest(terms: &Sequence<Real>, #[comptime] config: Config) -> Bits {
    let nothing = identity(comptime!(config.reducer()));
    let (mut own, mut is_spoiled) = (Real::reinterpret(nothing[0usize]), false.runtime());
    #[unroll]
    for k in 0..terms.len() {
        let is_finite = config.keeps_infinities || math::is_finite(Bits::reinterpret(terms[k]), config.dtype);
        own = max(own, select(is_finite, terms[k], own));
        is_spoiled |= !is_finite && !is_masked(terms[k], config);
    }
    let rule = comptime!(Rule::Extreme { greatest: true, nan_wins: true });
    let mut values = Sequence::<Bits>::new();
    values.push(select(is_spoiled, math::nan(config.dtype), Bits::reinterpret(own)));
    let greatest = fold_each(&values, comptime!(Reducer { rule, dtype: config.dtype }), config.group);
    greatest[0usize]
}

/// The statistics of a tile, as a state of its config's reducer. The whole cube calls it.
#[cube]
pub fn tile_statistics(rows: &Rows, tile: &Tile, terms: &Sequence<Real>) -> Sequence<Bits> {
    let (config, len) = (comptime!(rows.config), terms.len().comptime());
    let (mut state, mut values) = (Sequence::<Bits>::new(), Sequence::<Real>::new());
    match config.kind {
        Kind::Softmax | Kind::LogSoftmax => {
            state.push(greatest(terms, config));
            #[unroll]
            for k in 0..len {
                values.push(exponential(terms[k], Real::reinterpret(state[0usize]), config));
            }
        }
        Kind::Layer => {
            let (count, total) = (rows.count(tile), sums(rows, tile, terms, 1usize));
            let centre = Real::reinterpret(total[0usize]) / count;
            state.push(Bits::reinterpret(count));
            state.push(Bits::reinterpret(centre));
            #[unroll]
            for k in 0..2 * len {
                let deviation = terms[comptime!(k % len)] - centre;
                values.push(if comptime!(k < len) { deviation } else { deviation * deviation });
            }
        }
        Kind::Rms =>
        {
            #[unroll]
            for k in 0..len {
                values.push(terms[k] * terms[k]);
            }
        }
    }
    let count = values.len().comptime();
    let sums = sums(rows, tile, &values, comptime!(count / len));
    #[unroll]
    for list in 0..sums.len() {
        state.push(sums[list]);
    }
    state
}

/// What turns a row's terms into its results.
#[derive(CubeType)]
pub struct Normaliser {
    /// These two are taken away in turn, which rounds less than their sum would.
    centre: Real,
    rest: Real,
    scale: Real,
    /// All results are NaN.
    is_spoiled: bool,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Normaliser {
    /// From the statistics of a row of `len`.
    pub fn new(state: &Sequence<Bits>, len: Real, epsilon: Real, #[comptime] config: Config) -> Normaliser {
        let (dtype, zero, one) = (config.dtype, real(0.0f64), real(1.0f64));
        if comptime!(config.kind == Kind::Layer) {
            let moments = Moments::of(state);
            let (centre, rest) = moments.mean_in_parts();
            let scale = one / (Real::reinterpret(moments.variance(len, dtype)) + epsilon).sqrt();
            Normaliser { centre, rest, scale, is_spoiled: false, config }
        } else if comptime!(config.kind == Kind::Rms) {
            let scale = one / (Real::reinterpret(state[0usize]) / len + epsilon).sqrt();
            Normaliser { centre: zero, rest: zero, scale, is_spoiled: false, config }
        } else {
            // A row with a NaN or +inf, or with -inf alone, has no distribution.
            let is_valid = math::is_finite(state[0usize], dtype) && state[1usize] != bits(0u64);
            let sum = select(is_valid, state[1usize], math::nan(dtype));
            let rest = Real::reinterpret(functions::log(sum, false, dtype));
            let (centre, scale) = (Real::reinterpret(state[0usize]), one / Real::reinterpret(sum));
            Normaliser { centre, rest, scale, is_spoiled: !config.keeps_infinities && !is_valid, config }
        }
    }

    pub fn apply(&self, term: Real) -> Bits {
        let config = comptime!(self.config);
        let result = match config.kind {
            Kind::Softmax => exponential(term, self.centre, config) * self.scale,
            Kind::LogSoftmax => select(is_masked(term, config), term, (term - self.centre) - self.rest),
            Kind::Layer => ((term - self.centre) - self.rest) * self.scale,
            Kind::Rms => term * self.scale,
        };
        select(self.is_spoiled, math::nan(config.dtype), Bits::reinterpret(result))
    }
}
