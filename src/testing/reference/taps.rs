//! What each output of one resized axis reads, from coordinates in exact fractions.

use std::borrow::Cow;
use std::sync::OnceLock;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::ToPrimitive;

use crate::NearestMode;

/// Positions along an axis and their weights, none of them 0.
pub(super) type Taps = Vec<(usize, f64)>;

/// How many outputs of an axis keep their taps. Longer axes are only ever sampled.
const CACHED: usize = 1 << 18;

/// An axis of `n` elements that becomes one of `m`.
pub(super) struct Axis {
    pub n: usize,
    pub m: usize,
    rule: Box<dyn Fn(usize) -> Option<Taps> + Send + Sync>,
    cache: Vec<OnceLock<Option<Taps>>>,
    readers: OnceLock<Vec<Taps>>,
}

impl Axis {
    /// `rule` gives the taps of an output, or `None` if it is extrapolated.
    pub fn new(n: usize, m: usize, rule: impl Fn(usize) -> Option<Taps> + Send + Sync + 'static) -> Self {
        Self { n, m, rule: Box::new(rule), cache: vec![OnceLock::new(); m.min(CACHED)], readers: OnceLock::new() }
    }

    pub fn unchanged(n: usize) -> Self {
        Self::new(n, n, |o| Some(vec![(o, 1.0)]))
    }

    /// The inputs that output `o` reads.
    pub fn taps(&self, o: usize) -> Option<Cow<'_, [(usize, f64)]>> {
        match self.cache.get(o) {
            Some(slot) => slot.get_or_init(|| (self.rule)(o)).as_deref().map(Cow::Borrowed),
            None => (self.rule)(o).map(Cow::Owned),
        }
    }

    /// The outputs that read input `i`.
    pub fn readers(&self, i: usize) -> &[(usize, f64)] {
        let transpose = || {
            let mut readers = vec![Taps::new(); self.n];
            for o in 0..self.m {
                for (input, weight) in (self.rule)(o).unwrap_or_default() {
                    readers[input].push((o, weight));
                }
            }
            readers
        };
        &self.readers.get_or_init(transpose)[i]
    }
}

/// How the elements around a coordinate are weighed.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    Nearest(NearestMode),
    Linear,
    /// Keys' cubic convolution with this `a`.
    Cubic(f64),
}

/// What becomes of taps past an edge.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Repeat,
    Drop,
}

impl Filter {
    /// The normalised taps around `x` on an axis of `n`. The filter is widened by `1 / shrink`.
    pub fn taps(self, x: &BigRational, shrink: &BigRational, n: usize, edge: Edge) -> Taps {
        let weights = match self {
            Self::Nearest(mode) => vec![(nearest(mode, x), 1.0)],
            Self::Linear => window(x, shrink, 1, |t| 1.0 - t),
            Self::Cubic(a) => window(x, shrink, 2, |t| {
                // Factored, so that the weight at a distance of 1 is exactly 0.
                (t - 1.0) * if t <= 1.0 { (a + 2.0) * t * t - t - 1.0 } else { a * (t - 2.0) * (t - 2.0) }
            }),
        };
        let mut taps = Taps::new();
        for (position, weight) in weights {
            let inside = position.clamp(0, n as i128 - 1);
            match taps.last_mut() {
                _ if inside != position && edge == Edge::Drop => {}
                Some((last, merged)) if *last == inside as usize => *merged += weight,
                _ => taps.push((inside as usize, weight)),
            }
        }
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        let total = if total == 0.0 { 1.0 } else { total };
        taps.into_iter().filter(|&(_, weight)| weight != 0.0).map(|(at, weight)| (at, weight / total)).collect()
    }
}

fn nearest(mode: NearestMode, x: &BigRational) -> i128 {
    match mode {
        NearestMode::RoundPreferFloor => ceil(&(x - half())),
        NearestMode::RoundPreferCeil => floor(&(x + half())),
        NearestMode::Floor => floor(x),
        NearestMode::Ceil => ceil(x),
    }
}

/// Every position whose distance from `x`, times `shrink`, is under `radius`, with the weight of that distance.
fn window(x: &BigRational, shrink: &BigRational, radius: usize, weight: impl Fn(f64) -> f64) -> Vec<(i128, f64)> {
    let reach = whole(radius) / shrink;
    let denominator = x.denom() * shrink.denom();
    let distance = |position: i128| {
        // `(position - x) * shrink`, without the cost of reducing the fraction.
        let numerator = (BigInt::from(position) * x.denom() - x.numer()) * shrink.numer();
        BigRational::new_raw(numerator, denominator.clone()).to_f64().expect("the denominator is not 0").abs()
    };
    (floor(&(x - &reach)) + 1..ceil(&(x + &reach))).map(|position| (position, weight(distance(position)))).collect()
}

fn floor(x: &BigRational) -> i128 {
    x.floor().to_integer().to_i128().expect("a coordinate lies near its axis")
}

fn ceil(x: &BigRational) -> i128 {
    -floor(&-x)
}

pub(super) fn whole(n: usize) -> BigRational {
    BigRational::from_integer(n.into())
}

pub(super) fn half() -> BigRational {
    BigRational::new_raw(1.into(), 2.into())
}

/// The exact value of a float.
pub(super) fn exact(x: impl Into<f64>) -> BigRational {
    BigRational::from_float(x.into()).expect("options are finite")
}
