//! The state of a reduction, and how two states combine.

use cubecl::prelude::*;

use super::convert::{Bits, Real, bits, one, real};
use super::dtype::DType;
use super::moments::Moments;
use super::{functions, math, scaled};

/// How values combine. A *state* is one value, or a value and an *extra*, or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Sum,
    /// A sum that may overflow. Its extra is the same sum times [`DOWN`], which cannot.
    GuardedSum,
    /// Of integers.
    Product,
    /// Of floats, as [`scaled`] numbers. Its extra is the scale.
    ScaledProduct,
    /// The greatest or the least. Its value is a score, of which the highest wins.
    Extreme {
        greatest: bool,
        nan_wins: bool,
    },
    /// As `Extreme`. Its extra is the first winner's position.
    Winner {
        greatest: bool,
    },
    /// A term near the greatest. Its extra is the sum of the terms' exponentials, over that term's.
    LogSumExp,
    /// Four values: see [`Moments`].
    Moments,
}

impl Rule {
    /// For a product of this type.
    pub const fn product(dtype: DType) -> Self {
        if dtype.is_float() { Self::ScaledProduct } else { Self::Product }
    }
}

/// Less than one over the most terms that a sum has. Terms that it flushes are far below those that overflowed.
const DOWN: f64 = 1.0 / (1u64 << 50) as f64;

/// A rule for values of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reducer {
    pub rule: Rule,
    pub dtype: DType,
}

impl Reducer {
    pub fn has_positions(&self) -> bool {
        matches!(self.rule, Rule::Winner { .. })
    }

    /// Values in a state.
    pub fn values(&self) -> usize {
        match self.rule {
            Rule::Sum | Rule::Product | Rule::Extreme { .. } => 1,
            Rule::GuardedSum | Rule::ScaledProduct | Rule::Winner { .. } | Rule::LogSumExp => 2,
            Rule::Moments => 4,
        }
    }

    /// Bytes in a state.
    pub fn state_size(&self) -> usize {
        self.dtype.widened().size() * self.values()
    }

    /// Value `i` of the state over nothing.
    fn identity(&self, i: usize) -> u64 {
        let dtype = self.dtype.widened();
        match (self.rule, i) {
            (Rule::Product | Rule::ScaledProduct, 0) => one(dtype),
            // The least finite number, with a sum of 0. Mesa 26 makes a NaN of arithmetic on a constant infinity.
            (Rule::LogSumExp, 0) => (dtype.infinity() - 1) | 1 << (dtype.bits() - 1),
            (Rule::Winner { .. }, 1) => u64::MAX,
            _ => 0,
        }
    }
}

/// A state's value and its extra. Without an extra, the second is the value again.
#[cube]
fn pair(state: &Sequence<Bits>) -> (Bits, Bits) {
    let len = state.len().comptime();
    (state[0usize], state[comptime!(len - 1)])
}

#[cube]
fn from_pair(pair: (Bits, Bits), #[comptime] reducer: Reducer) -> Sequence<Bits> {
    let mut state = Sequence::<Bits>::new();
    state.push(pair.0);
    if comptime!(reducer.values() > 1) {
        state.push(pair.1);
    }
    state
}

/// The compiler's own exponential, where it has one. Its error grows with `x`, as that of a rounded difference does.
#[cube]
pub fn quick_exp(x: Real, #[comptime] dtype: DType) -> Real {
    if comptime!(dtype == DType::F64) {
        Real::reinterpret(functions::exp(Bits::reinterpret(x), false, dtype))
    } else {
        x.exp()
    }
}

#[cube]
fn are_finite(a: Bits, b: Bits, #[comptime] dtype: DType) -> bool {
    max(math::magnitude(a, dtype), math::magnitude(b, dtype)) < math::infinity(dtype)
}

/// Two states as one.
#[cube]
pub fn combine(a: &Sequence<Bits>, b: &Sequence<Bits>, #[comptime] reducer: Reducer) -> Sequence<Bits> {
    if comptime!(reducer.rule == Rule::Moments) {
        Moments::of(a).merged(Moments::of(b), reducer.dtype).state()
    } else {
        from_pair(combine_pairs(pair(a), pair(b), reducer), reducer)
    }
}

#[cube]
fn combine_pairs(a: (Bits, Bits), b: (Bits, Bits), #[comptime] reducer: Reducer) -> (Bits, Bits) {
    let dtype = reducer.dtype;
    match reducer.rule {
        Rule::Sum | Rule::GuardedSum | Rule::Moments => (math::add(a.0, b.0, dtype), math::add(a.1, b.1, dtype)),
        Rule::Product => (math::mul(a.0, b.0, dtype), a.1),
        Rule::ScaledProduct => scaled::mul(a, b, dtype),
        Rule::Extreme { .. } => (max(a.0, b.0), a.1),
        Rule::Winner { .. } => (max(a.0, b.0), select(b.0 > a.0 || (b.0 == a.0 && b.1 < a.1), b.1, a.1)),
        Rule::LogSumExp => {
            // Once the greatest is not finite, the sum has no part in the result.
            let gap = Real::reinterpret(a.0) - Real::reinterpret(b.0);
            let fall = select(are_finite(a.0, b.0, dtype), quick_exp(-gap.abs(), dtype), real(0.0f64));
            let rises = math::ordinal(b.0, dtype) > math::ordinal(a.0, dtype);
            let (x, y) = (Real::reinterpret(a.1), Real::reinterpret(b.1));
            let takes = math::is_nan(b.0, dtype) || (rises && !math::is_nan(a.0, dtype));
            (select(takes, b.0, a.0), Bits::reinterpret(select(rises, y, x) + select(rises, x, y) * fall))
        }
    }
}

/// The state of a reduction over nothing.
#[cube]
pub fn identity(#[comptime] reducer: Reducer) -> Sequence<Bits> {
    let mut state = Sequence::<Bits>::new();
    #[unroll]
    for i in 0..comptime!(reducer.values()) {
        state.push(bits(comptime!(reducer.identity(i))));
    }
    state
}

/// The state of one term, or of none unless it `counts`. Moments have no such state.
#[cube]
pub fn single(term: Bits, position: u32, counts: bool, #[comptime] reducer: Reducer) -> Sequence<Bits> {
    let (own, nothing) = (lift(term, position, reducer), pair(&identity(reducer)));
    from_pair((select(counts, own.0, nothing.0), select(counts, own.1, nothing.1)), reducer)
}

/// The state with one more term, if that `counts`. A term that `opens` it is its first.
#[cube]
pub fn include(
    state: &Sequence<Bits>,
    term: Bits,
    position: u32,
    counts: bool,
    #[comptime] opens: bool,
    #[comptime] reducer: Reducer,
) -> Sequence<Bits> {
    if comptime!(reducer.rule == Rule::Moments) {
        Moments::of(state).with(Real::reinterpret(term), counts, opens).state()
    } else {
        let own = pair(&single(term, position, counts, reducer));
        let before = pair(state);
        let mut value = before.0;
        let mut extra = before.1;
        if comptime!(reducer.rule != Rule::LogSumExp) {
            let both = combine_pairs((value, extra), own, reducer);
            value = both.0;
            extra = both.1;
        } else if opens {
            value = own.0;
            extra = own.1;
        } else {
            // Most terms are not far above the first, and only add to the sum.
            let gap = Real::reinterpret(own.0) - Real::reinterpret(value);
            let is_masked = own.0 == math::negative_infinity(reducer.dtype);
            if is_masked || (are_finite(own.0, value, reducer.dtype) && gap < real(8.0f64) && own.0 != value) {
                let term = select(is_masked, real(0.0f64), quick_exp(gap, reducer.dtype));
                extra = Bits::reinterpret(Real::reinterpret(extra) + term);
            } else {
                let both = combine_pairs((value, extra), own, reducer);
                value = both.0;
                extra = both.1;
            }
        }
        from_pair((value, extra), reducer)
    }
}

/// The state of a reduction over one value.
#[cube]
fn lift(value: Bits, position: u32, #[comptime] reducer: Reducer) -> (Bits, Bits) {
    match reducer.rule {
        Rule::GuardedSum => {
            // The choice stops Mesa from adding the terms first and scaling their sum, and keeps an infinity on any
            // driver.
            let scaled = Bits::reinterpret(Real::reinterpret(value) * real(DOWN));
            (value, select(math::is_finite(value, reducer.dtype), scaled, value))
        }
        Rule::ScaledProduct => scaled::of(value, reducer.dtype),
        Rule::Extreme { .. } => {
            ((math::total_ordinal(value, reducer.dtype) ^ direction(reducer)) + rotation(reducer), bits(0u64))
        }
        Rule::Winner { .. } => {
            // All NaNs tie, so that the first wins.
            let score = math::ordinal(value, reducer.dtype) ^ direction(reducer);
            (select(math::is_nan(value, reducer.dtype), bits(u64::MAX), score), Bits::cast_from(position))
        }
        Rule::LogSumExp => (value, Bits::reinterpret(real(1.0f64))),
        _ => (value, bits(0u64)),
    }
}

/// A float's ordinals have NaNs at both ends. Adding this wraps them all to the end that an extreme's rule wants.
#[cube]
fn rotation(#[comptime] reducer: Reducer) -> Bits {
    let dtype = comptime!(reducer.dtype.widened());
    let nans = comptime!(if dtype.is_float() { (1u64 << (dtype.bits() - 1)) - 1 - dtype.infinity() } else { 0 });
    bits(comptime!(if matches!(reducer.rule, Rule::Extreme { nan_wins: true, .. }) {
        nans.wrapping_neg()
    } else {
        nans
    }))
}

/// What turns an ordinal into a score, and back.
#[cube]
fn direction(#[comptime] reducer: Reducer) -> Bits {
    let greatest =
        comptime!(matches!(reducer.rule, Rule::Extreme { greatest: true, .. } | Rule::Winner { greatest: true }));
    bits(comptime!(if greatest { 0 } else { u64::MAX }))
}

/// The value that a state stands for.
#[cube]
pub fn lower(state: &Sequence<Bits>, #[comptime] reducer: Reducer) -> Bits {
    let dtype = reducer.dtype;
    let (value, extra) = pair(state);
    let ordinal = (value - rotation(reducer)) ^ direction(reducer);
    if comptime!(reducer.rule == Rule::ScaledProduct) {
        scaled::value(value, extra, dtype)
    } else if comptime!(reducer.rule == Rule::LogSumExp) {
        select(math::is_finite(value, dtype), math::add(value, functions::log(extra, false, dtype), dtype), value)
    } else if comptime!(!matches!(reducer.rule, Rule::Extreme { .. })) {
        value
    } else if comptime!(dtype.is_float()) {
        let extreme = ordinal ^ select(ordinal >= math::sign_bit(dtype), math::sign_bit(dtype), bits(u64::MAX));
        select(math::is_nan(extreme, dtype), math::nan(dtype), extreme)
    } else {
        math::ordinal(ordinal, dtype)
    }
}

/// The mean of the `count` terms of a sum's state, or the variance of moments with that divisor.
#[cube]
pub fn divided(state: &Sequence<Bits>, count: Real, #[comptime] reducer: Reducer) -> Bits {
    let dtype = reducer.dtype;
    let (sum, extra) = pair(state);
    if comptime!(reducer.rule == Rule::Moments) {
        Moments::of(state).variance(count, dtype)
    } else if comptime!(reducer.rule == Rule::GuardedSum) {
        let fits = math::is_finite(sum, dtype);
        let part = quotient(select(fits, sum, extra), count, dtype);
        let large = Bits::reinterpret(Real::reinterpret(part) * real(1.0 / DOWN));
        // Only rounding can take a mean of finite terms past the greatest number, which is just below infinity.
        let greatest = bits(comptime!(dtype.widened().infinity() - 1)) | (extra & math::sign_bit(dtype));
        let large = select(math::is_finite(large, dtype), large, greatest);
        select(fits, part, select(math::is_finite(extra, dtype), large, extra))
    } else {
        quotient(sum, count, dtype)
    }
}

#[cube]
fn quotient(sum: Bits, count: Real, #[comptime] dtype: DType) -> Bits {
    let sum = Real::reinterpret(sum);
    Bits::reinterpret(math::refined(sum / count, sum, count, dtype))
}
