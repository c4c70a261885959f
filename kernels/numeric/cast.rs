//! Conversion between any two types.
//!
//! A value here is the two words of its [widened](DType::widened) type, so one kernel can hold values of both widths.

use cubecl::prelude::*;

use super::convert::{Format, one, round_word, unshared, widen_word};
use super::dtype::DType;

/// Bits that a value keeps on its way to a half type. With the last one set if any were cut, it is rounded only once.
const KEPT: u32 = 13;
/// It stands in for all greater floats, so that none is infinite on its way to an integer.
const PAST_INTEGERS: f64 = 1e20;

/// A value of type `from`, as one of `to`.
///
/// Floats round to nearest even. An integer from a float is cut toward zero and saturates, with 0 for a NaN; one from
/// another integer wraps. A `bool` is whether the value is not zero.
#[cube]
pub fn cast(low: u32, high: u32, #[comptime] from: DType, #[comptime] to: Format) -> (u32, u32) {
    let dtype = to.dtype;
    let high = if comptime!(from.size() == 8) {
        high
    } else if comptime!(from.is_signed()) {
        0 - (low >> 31)
    } else {
        0u32.runtime()
    };
    if comptime!(dtype == DType::Bool) {
        let size = if comptime!(from == DType::F64) {
            low | (high << 1)
        } else if comptime!(from.is_float()) {
            low << 1
        } else {
            low | high
        };
        (min(size, 1u32), 0u32.runtime())
    } else if comptime!(from == DType::Bool) {
        let unit = comptime!(one(dtype.widened()));
        (low * comptime!(unit as u32), low * comptime!((unit >> 32) as u32))
    } else if comptime!(dtype.is_float()) {
        to_float(low, high, from, to)
    } else if comptime!(from == DType::F64) {
        let is_nan = (high & 0x7fff_ffff) + min(low, 1u32) > 0x7ff0_0000;
        let size = join(low, min(high & 0x7fff_ffff, comptime!((PAST_INTEGERS.to_bits() >> 32) as u32)));
        truncate::<f64>(f64::reinterpret(size), high >> 31 != 0, is_nan, dtype)
    } else if comptime!(from.is_float()) {
        let size = min(low & 0x7fff_ffff, comptime!((PAST_INTEGERS as f32).to_bits()));
        truncate::<f32>(f32::reinterpret(size), low >> 31 != 0, low & 0x7fff_ffff > 0x7f80_0000, dtype)
    } else {
        (widen_word(round_word(low, to), to), high)
    }
}

#[cube]
fn join(low: u32, high: u32) -> u64 {
    u64::cast_from(low) | (u64::cast_from(high) << 32)
}

#[cube]
fn to_float(low: u32, high: u32, #[comptime] from: DType, #[comptime] to: Format) -> (u32, u32) {
    if comptime!(to.dtype == DType::F64) {
        let double = u64::reinterpret(nearest::<f64>(low, high, from, false));
        (u32::cast_from(double), u32::cast_from(double >> 32))
    } else {
        let single = nearest::<f32>(low, high, from, comptime!(to.dtype.size() == 2));
        (widen_word(round_word(u32::reinterpret(single), to), to), 0u32.runtime())
    }
}

/// The nearest `F`, or with `cuts` one that rounds to the same half.
#[cube]
fn nearest<F: Float>(low: u32, high: u32, #[comptime] from: DType, #[comptime] cuts: bool) -> F {
    if comptime!(from == DType::F64) {
        let spare = comptime!((1u32 << (21 - KEPT)) - 1);
        let odd = (high & !spare) | select((high & spare) | low == 0, 0u32, spare + 1);
        F::cast_from(f64::reinterpret(if cuts { join(0u32, odd) } else { join(low, high) }))
    } else if comptime!(from.is_float()) {
        F::cast_from(f32::reinterpret(low))
    } else {
        // Cutting works alike on two's complement. Under LLVM, converting the magnitude of the least `i32` gives it a
        // sign.
        let sign = if comptime!(from.is_signed()) { 0 - (high >> 31) } else { 0u32.runtime() };
        if comptime!(from.size() == 8) {
            let (value, digits) = (join(low, high), 64 - join(low ^ sign, high ^ sign).leading_zeros());
            let spare = (1u64 << u64::cast_from(max(digits, KEPT) - KEPT)) - 1;
            let value = if cuts { (value & !spare) | select(value & spare == 0, 0u64, spare + 1) } else { value };
            if comptime!(from.is_signed()) {
                F::cast_from(i64::reinterpret(unshared::<u64>(value)))
            } else {
                F::cast_from(value)
            }
        } else {
            let spare = (1u32 << (max(32 - (low ^ sign).leading_zeros(), KEPT) - KEPT)) - 1;
            let value = if comptime!(cuts && from.size() == 4) {
                (low & !spare) | select(low & spare == 0, 0u32, spare + 1)
            } else {
                low
            };
            if comptime!(from.is_signed()) {
                F::cast_from(i32::reinterpret(unshared::<u32>(value)))
            } else {
                F::cast_from(value)
            }
        }
    }
}

/// The integer of a float with this finite `size` and sign.
#[cube]
fn truncate<F: Float>(size: F, negative: bool, is_nan: bool, #[comptime] dtype: DType) -> (u32, u32) {
    let digits = comptime!(dtype.bits() - u32::from(dtype.is_signed()));
    let vanishes = is_nan || (comptime!(dtype.is_unsigned()) && negative);
    let saturates = !vanishes && size >= F::new(comptime!(2f32.powi(digits as i32)));
    let within = select(vanishes || saturates, F::new(0.0f32), size);
    let (low, high) = if comptime!(dtype.size() == 8) {
        // By words, since driver 580 saturates the low word of a conversion to `u64`.
        let high = (within * F::new(comptime!(0.5f32.powi(32)))).floor();
        (u32::cast_from(within - high * F::new(comptime!(2f32.powi(32)))), u32::cast_from(high))
    } else {
        (u32::cast_from(within), 0u32.runtime())
    };
    let (low, high) = (select(negative, 0 - low, low), select(negative, 0 - high - min(low, 1u32), high));
    // The least value has the other bits than the greatest.
    let (greatest, flip) = (comptime!(u64::MAX >> (64 - digits)), select(negative, u32::MAX, 0u32));
    (
        select(saturates, flip ^ comptime!(greatest as u32), low),
        select(saturates, flip ^ comptime!((greatest >> 32) as u32), high),
    )
}
