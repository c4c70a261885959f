//! The state of a reduction, and how two states combine.

use cubecl::prelude::*;

use super::{
    dtype::DType,
    element::{Bits, Real, bits, one, real},
    math, scaled,
};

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

/// Several reductions in progress.
#[derive(CubeType)]
pub struct Accumulators {
    pub values: Array<Bits>,
    /// Unused unless the rule has extras.
    pub extras: Array<Bits>,
    #[cube(comptime)]
    pub reducer: Reducer,
}

#[cube]
impl Accumulators {
    /// `count` reductions over nothing.
    pub fn new(#[comptime] count: usize, #[comptime] reducer: Reducer) -> Accumulators {
        let mut values = Array::new(count);
        let mut extras = Array::new(count);
        let (value, extra) = identity(reducer);
        #[unroll]
        for i in 0..count {
            values[i] = value;
            extras[i] = extra;
        }
        Accumulators { values, extras, reducer }
    }

    /// Combines another state into state `i`.
    pub fn combine(&mut self, #[comptime] i: usize, value: Bits, extra: Bits) {
        let reducer = comptime!(self.reducer);
        let held = self.values[i];
        match reducer.rule {
            Rule::Sum => self.values[i] = math::add(held, value, reducer.dtype),
            Rule::GuardedSum => {
                self.values[i] = math::add(held, value, reducer.dtype);
                self.extras[i] = math::add(self.extras[i], extra, reducer.dtype);
            }
            Rule::Product => self.values[i] = math::mul(held, value, reducer.dtype),
            Rule::ScaledProduct => {
                let (product, scale) = scaled::mul((held, self.extras[i]), (value, extra), reducer.dtype);
                self.values[i] = product;
                self.extras[i] = scale;
            }
            Rule::Extreme { .. } => self.values[i] = max(held, value),
            Rule::Winner { .. } => {
                let first = self.extras[i];
                self.extras[i] = select(value > held || (value == held && extra < first), extra, first);
                self.values[i] = max(held, value);
            }
        }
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
            // Setting the sign again changes nothing. It stops Mesa from adding the terms first and scaling their sum.
            (value, Bits::reinterpret(Real::reinterpret(value) * real(DOWN)) | (value & math::sign_bit(reducer.dtype)))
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
    let mut result = quotient(sum, count, dtype);
    if comptime!(reducer.rule == Rule::GuardedSum) {
        if !math::is_finite(sum, dtype) {
            let large = Bits::reinterpret(Real::reinterpret(quotient(extra, count, dtype)) * real(1.0 / DOWN));
            // Only rounding can take a mean of finite terms past the greatest number, which is just below infinity.
            result = select(math::is_finite(extra, dtype) && !math::is_finite(large, dtype), large - bits(1u64), large);
        }
    }
    result
}

/// `sum / count`. A second step makes a shader's approximate division exact where the quotient is.
#[cube]
fn quotient(sum: Bits, count: Real, #[comptime] dtype: DType) -> Bits {
    let rough = Real::reinterpret(sum) / count;
    let refined = Bits::reinterpret(rough + fma(-rough, count, Real::reinterpret(sum)) / count);
    select(math::is_finite(refined, dtype), refined, Bits::reinterpret(rough))
}
