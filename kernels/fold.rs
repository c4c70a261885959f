//! The state of a reduction, and how two states combine.

use cubecl::prelude::*;

use super::{
    dtype::DType,
    element::{Bits, bits, one},
    math,
};

/// How values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Sum,
    Product,
    /// The greatest or the least. Its state is a score, of which the highest wins.
    Extreme {
        greatest: bool,
        nan_wins: bool,
    },
    /// As `Extreme`, with the first winner's position.
    Winner {
        greatest: bool,
    },
}

/// A rule for values of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    pub rule: Rule,
    pub dtype: DType,
}

impl Fold {
    pub fn has_positions(&self) -> bool {
        matches!(self.rule, Rule::Winner { .. })
    }
}

/// Several reductions in progress.
#[derive(CubeType)]
pub struct States {
    pub values: Array<Bits>,
    /// Unused unless the rule has positions.
    pub positions: Array<u32>,
    #[cube(comptime)]
    pub fold: Fold,
}

#[cube]
impl States {
    /// `count` reductions over nothing.
    pub fn new(#[comptime] count: usize, #[comptime] fold: Fold) -> States {
        let mut values = Array::new(count);
        let mut positions = Array::new(count);
        #[unroll]
        for i in 0..count {
            values[i] = identity(fold);
            positions[i] = u32::MAX;
        }
        States { values, positions, fold }
    }

    /// Folds another state into state `i`.
    pub fn absorb(&mut self, #[comptime] i: usize, value: Bits, position: u32) {
        let fold = comptime!(self.fold);
        let held = self.values[i];
        match fold.rule {
            Rule::Sum => self.values[i] = math::add(held, value, fold.dtype),
            Rule::Product => self.values[i] = math::mul(held, value, fold.dtype),
            Rule::Extreme { .. } => self.values[i] = max(held, value),
            Rule::Winner { .. } => {
                let first = self.positions[i];
                self.positions[i] = select(value > held || (value == held && position < first), position, first);
                self.values[i] = max(held, value);
            }
        }
    }
}

/// The state of a reduction over nothing.
#[cube]
pub fn identity(#[comptime] fold: Fold) -> Bits {
    bits(comptime!(if fold.rule == Rule::Product { one(fold.dtype.widened()) } else { 0 }))
}

/// The state of a reduction over one value.
#[cube]
pub fn lift(value: Bits, #[comptime] fold: Fold) -> Bits {
    match fold.rule {
        Rule::Extreme { .. } => score(math::total_rank(value, fold.dtype), value, fold),
        Rule::Winner { .. } => score(math::rank(value, fold.dtype), value, fold),
        _ => value,
    }
}

#[cube]
fn score(rank: Bits, value: Bits, #[comptime] fold: Fold) -> Bits {
    let nan = comptime!(if matches!(fold.rule, Rule::Extreme { nan_wins: false, .. }) { 0 } else { u64::MAX });
    select(math::is_nan(value, fold.dtype), bits(nan), rank ^ direction(fold))
}

/// What turns a rank into a score, and back.
#[cube]
fn direction(#[comptime] fold: Fold) -> Bits {
    let greatest =
        comptime!(matches!(fold.rule, Rule::Extreme { greatest: true, .. } | Rule::Winner { greatest: true }));
    bits(comptime!(if greatest { 0 } else { u64::MAX }))
}

/// The value that a state stands for. A float's two outermost scores both give a NaN.
#[cube]
pub fn lower(state: Bits, #[comptime] fold: Fold) -> Bits {
    let dtype = fold.dtype;
    let rank = state ^ direction(fold);
    if comptime!(!matches!(fold.rule, Rule::Extreme { .. })) {
        state
    } else if comptime!(dtype.is_float()) {
        rank ^ select(rank >= math::sign_bit(dtype), math::sign_bit(dtype), bits(u64::MAX))
    } else {
        math::rank(rank, dtype)
    }
}
