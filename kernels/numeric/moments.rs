//! A count, a mean and a spread that stay accurate however far the mean is from 0.
//!
//! The state is the count, a *centre* near the mean, and the sums of the deviations from that centre and of their
//! squares. So a term costs no division, and rounding the centre costs no accuracy.

use cubecl::prelude::*;

use super::convert::{Bits, Real, real};
use super::dtype::DType;
use super::math::{infinity, is_finite, nan, refined};
use super::series::{by_width, rough_reciprocal};

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Moments {
    count: Real,
    centre: Real,
    sum: Real,
    squares: Real,
}

#[cube]
impl Moments {
    pub fn of(state: &Sequence<Bits>) -> Moments {
        Moments {
            count: Real::reinterpret(state[0usize]),
            centre: Real::reinterpret(state[1usize]),
            sum: Real::reinterpret(state[2usize]),
            squares: Real::reinterpret(state[3usize]),
        }
    }

    pub fn state(&self) -> Sequence<Bits> {
        let mut state = Sequence::<Bits>::new();
        state.push(Bits::reinterpret(self.count));
        state.push(Bits::reinterpret(self.centre));
        state.push(Bits::reinterpret(self.sum));
        state.push(Bits::reinterpret(self.squares));
        state
    }

    /// With one more term, if that `counts`. The term that `opens` a short run is its centre.
    pub fn with(&self, term: Real, counts: bool, #[comptime] opens: bool) -> Moments {
        let centre = if opens { term } else { self.centre };
        let deviation = select(counts, term - centre, real(0.0f64));
        Moments {
            count: self.count + select(counts, real(1.0f64), real(0.0f64)),
            centre,
            sum: self.sum + deviation,
            squares: self.squares + deviation * deviation,
        }
    }

    /// The two sums about another centre.
    fn about(&self, centre: Real, #[comptime] dtype: DType) -> (Real, Real) {
        // The bound stops Mesa from regrouping this exact difference.
        let shift = min(self.centre - centre, real(comptime!(by_width(dtype, 1e38, 1e308))));
        let sum = self.sum + self.count * shift;
        (sum, self.squares + shift * (self.sum + sum))
    }

    /// The terms of both, about their mean.
    pub fn merged(&self, other: Moments, #[comptime] dtype: DType) -> Moments {
        let count = self.count + other.count;
        let base = select(self.count > real(0.0f64), self.centre, other.centre);
        let centre = base + (self.sum + other.about(base, dtype).0) * rough_reciprocal(max(count, real(1.0f64)), dtype);
        let (a, b) = (self.about(centre, dtype), other.about(centre, dtype));
        Moments { count, centre, sum: a.0 + b.0, squares: a.1 + b.1 }
    }

    /// The centre, and how far the mean is above it.
    pub fn mean_in_parts(&self) -> (Real, Real) {
        (self.centre, self.sum / self.count)
    }

    pub fn mean(&self) -> Real {
        let (centre, rest) = self.mean_in_parts();
        centre + rest
    }

    /// The squared deviations from the mean, over `divisor`.
    pub fn variance(&self, divisor: Real, #[comptime] dtype: DType) -> Bits {
        let spread = (self.squares - self.sum * (self.sum / self.count)).abs();
        let fits = is_finite(Bits::reinterpret(spread), dtype);
        let value = select(fits, Bits::reinterpret(refined(spread / divisor, spread, divisor, dtype)), infinity(dtype));
        select(is_finite(Bits::reinterpret(self.centre), dtype), value, nan(dtype))
    }
}
