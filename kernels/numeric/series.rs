//! Polynomials, and the exact steps that reduce an argument for them.

use cubecl::prelude::*;

use super::convert::{Real, real};
use super::dtype::DType;

/// One over the factorials of `first`, `first + step` and so on.
const fn inverse_factorials(first: usize, step: usize) -> [f64; 14] {
    let (mut terms, mut factorial, mut n) = ([1.0; 14], 1.0, 1);
    while n <= first + 13 * step {
        factorial *= n as f64;
        if (n - first) % step == 0 {
            terms[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    terms
}

/// `e^x` in `x`. In `-x²`: `sin(x) / x` and `cos(x)`.
pub const EXP: &[f64] = &inverse_factorials(0, 1);
pub const SIN: &[f64] = &inverse_factorials(1, 2);
pub const COS: &[f64] = &inverse_factorials(0, 2);

/// `atanh(x) / x` in `x²`, and `atan(x) / x` in `-x²`.
pub const ODD_RECIPROCALS: &[f64] = &{
    let (mut terms, mut n) = ([0.0; 11], 0);
    while n < terms.len() {
        terms[n] = 1.0 / (2 * n + 1) as f64;
        n += 1;
    }
    terms
};

/// The first of two choices for a type that is computed in `f32`, and the second for `f64`.
pub const fn by_width<T: Copy>(dtype: DType, single: T, double: T) -> T {
    if dtype.size() == 8 { double } else { single }
}

/// The polynomial in `x` with these coefficients, lowest first.
#[cube]
pub fn polynomial(x: Real, #[comptime] coefficients: &'static [f64]) -> Real {
    let degree = comptime!(coefficients.len() - 1);
    let mut sum = real(comptime!(coefficients[degree]));
    #[unroll]
    for i in 0..degree {
        sum = sum * x + real(comptime!(coefficients[degree - 1 - i]));
    }
    sum
}

/// The upper 12 bits of a float. A product of two such is exact.
#[cube]
pub fn upper_half(x: f32) -> f32 {
    f32::reinterpret(u32::reinterpret(x) & 0xffff_f000u32)
}

/// An exact difference, kept apart from the sum that it goes into. Mesa would regroup that, and round the difference
/// away.
#[cube]
pub fn exact<F: Float>(difference: F) -> F {
    min(difference, F::new(1e38f32))
}

/// One over a number from 2^-100 to 2^100. In `f32` it is a few ULP off, and far quicker than an exact division.
#[cube]
pub fn rough_reciprocal(x: Real, #[comptime] dtype: DType) -> Real {
    if comptime!(dtype == DType::F64) {
        real(1.0f64) / x
    } else {
        // The bits give it within 5%, and two steps refine that. CUDA's own quick one is out of CubeCL's reach.
        let guess = Real::reinterpret(0x7ef3_11c7u32 - u32::reinterpret(x));
        let error = real(1.0f64) - x * guess;
        let near = guess + guess * (error + error * error);
        near + near * (real(1.0f64) - x * near)
    }
}
