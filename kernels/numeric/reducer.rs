//! The state of a reduction, and how two states combine.

use cubecl::prelude::*;

use super::convert::{Bits, Real, bits, one, real};
use super::dtype::DType;
use super::{math, scaled};

/// How values combine. Some rules keep an *extra* beside each value.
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

    pub fn has_extras(&self) -> bool {
        matches!(self.rule, Rule::GuardedSum | Rule::ScaledProduct | Rule::Winner { .. })
    }

    /// Bytes in a value and its extra.
    pub fn state_size(&self) -> usize {
        self.dtype.widened().size() * (1 + usize::from(self.has_extras()))
    }
}

/// Two states as one.
#[cube]
pub fn combine(a: (Bits, Bits), b: (Bits, Bits), #[comptime] reducer: Reducer) -> (Bits, Bits) {
    let dtype = reducer.dtype;
    match reducer.rule {
        Rule::Sum => (math::add(a.0, b.0, dtype), a.1),
        Rule::GuardedSum => (math::add(a.0, b.0, dtype), math::add(a.1, b.1, dtype)),
        Rule::Product => (math::mul(a.0, b.0, dtype), a.1),
        Rule::ScaledProduct => scaled::mul(a, b, dtype),
        Rule::Extreme { .. } => (max(a.0, b.0), a.1),
        Rule::Winner { .. } => (max(a.0, b.0), select(b.0 > a.0 || (b.0 == a.0 && b.1 < a.1), b.1, a.1)),
    }
}

/// The state of a reduction over nothing.
#[cube]
pub fn identity(#[comptime] reducer: Reducer) -> (Bits, Bits) {
    let multiplies = comptime!(matches!(reducer.rule, Rule::Product | Rule::ScaledProduct));
    (
        bits(comptime!(if multiplies { one(reducer.dtype.widened()) } else { 0 })),
        bits(comptime!(if reducer.has_positions() { u64::MAX } else { 0 })),
    )
}

/// The state of a reduction over one value.
#[cube]
pub fn lift(value: Bits, position: u32, #[comptime] reducer: Reducer) -> (Bits, Bits) {
    match reducer.rule {
        Rule::GuardedSum => {
            // The choice stops Mesa from adding the terms first and scaling their sum, and keeps an infinity on any
            // driver.
            let scaled = Bits::reinterpret(Real::reinterpret(value) * real(DOWN));
            (value, select(math::is_finite(value, reducer.dtype), scaled, value))
        }
        Rule::ScaledProduct => scaled::of(value, reducer.dtype),
        Rule::Extreme { .. } => (score(math::total_ordinal(value, reducer.dtype), value, reducer), bits(0u64)),
        Rule::Winner { .. } => (score(math::ordinal(value, reducer.dtype), value, reducer), Bits::cast_from(position)),
        _ => (value, bits(0u64)),
    }
}

#[cube]
fn score(ordinal: Bits, value: Bits, #[comptime] reducer: Reducer) -> Bits {
    let nan = comptime!(if matches!(reducer.rule, Rule::Extreme { nan_wins: false, .. }) { 0 } else { u64::MAX });
    select(math::is_nan(value, reducer.dtype), bits(nan), ordinal ^ direction(reducer))
}

/// What turns an ordinal into a score, and back.
#[cube]
fn direction(#[comptime] reducer: Reducer) -> Bits {
    let greatest =
        comptime!(matches!(reducer.rule, Rule::Extreme { greatest: true, .. } | Rule::Winner { greatest: true }));
    bits(comptime!(if greatest { 0 } else { u64::MAX }))
}

/// The value that a state stands for. A float's two outermost scores both give a NaN.
#[cube]
pub fn lower(value: Bits, extra: Bits, #[comptime] reducer: Reducer) -> Bits {
    let dtype = reducer.dtype;
    let ordinal = value ^ direction(reducer);
    if comptime!(reducer.rule == Rule::ScaledProduct) {
        scaled::value(value, extra, dtype)
    } else if comptime!(!matches!(reducer.rule, Rule::Extreme { .. })) {
        value
    } else if comptime!(dtype.is_float()) {
        ordinal ^ select(ordinal >= math::sign_bit(dtype), math::sign_bit(dtype), bits(u64::MAX))
    } else {
        math::ordinal(ordinal, dtype)
    }
}

/// The mean of the `count` terms of a sum's state.
#[cube]
pub fn mean(sum: Bits, extra: Bits, count: Real, #[comptime] reducer: Reducer) -> Bits {
    let dtype = reducer.dtype;
    if comptime!(reducer.rule == Rule::GuardedSum) {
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

/// `sum / count`. A second step makes a shader's approximate division exact where the quotient is.
#[cube]
fn quotient(sum: Bits, count: Real, #[comptime] dtype: DType) -> Bits {
    let rough = Real::reinterpret(sum) / count;
    let refined = Bits::reinterpret(rough + fma(-rough, count, Real::reinterpret(sum)) * (real(1.0f64) / count));
    select(math::is_finite(refined, dtype), refined, Bits::reinterpret(rough))
}
