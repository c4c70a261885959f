//! Between stored elements and the values that kernels compute with.
//!
//! Every value travels as [`Bits`]: the bits of its [widened](DType::widened) type. So no compiler can flush a
//! subnormal that is only moved or compared, and integer overflow is always unsigned, hence defined.

use cubecl::intrinsic;
use cubecl::ir::{ConstantValue, FloatKind, IntKind, UIntKind};
use cubecl::prelude::*;
use half::{bf16, f16};

use super::dtype::DType;
use crate::kernels::io::*;

define_scalar!(pub Bits);
define_scalar!(pub Signed);
define_scalar!(pub Real);

/// A type, and how this device converts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub dtype: DType,
    /// The device converts `f16` itself, or rounds pairs to `bf16`, to nearest even.
    pub native: bool,
}

/// Gives [`Bits`], [`Signed`] and [`Real`] the width that `dtype` is computed in. Call it first.
#[cube]
#[allow(unused_variables)]
pub fn compute_in(#[comptime] dtype: DType) {
    intrinsic!(|scope| {
        let (bits, signed, real) = match dtype.size() {
            8 => (UIntKind::U64, IntKind::I64, FloatKind::F64),
            _ => (UIntKind::U32, IntKind::I32, FloatKind::F32),
        };
        scope.register_type::<Bits>(bits.into());
        scope.register_type::<Signed>(signed.into());
        scope.register_type::<Real>(real.into());
    })
}

/// A constant, cut to the width of [`Bits`].
#[cube]
#[allow(unused_variables)]
pub fn bits(#[comptime] value: u64) -> Bits {
    intrinsic!(|scope| {
        let elem = Bits::elem_type(scope);
        elem.constant(ConstantValue::UInt(value & (u64::MAX >> (64 - elem.size_bits())))).into()
    })
}

/// A finite constant, with all the precision of [`Real`].
#[cube]
#[allow(unused_variables)]
pub fn real(#[comptime] value: f64) -> Real {
    intrinsic!(|scope| Real::elem_type(scope).constant(ConstantValue::Float(value)).into())
}

/// A run-time [`Real`]. It travels as words, since not every device takes an `f64` argument.
#[derive(CubeType, CubeLaunch)]
pub struct Number {
    pub low: u32,
    pub high: u32,
    #[cube(comptime)]
    pub dtype: DType,
}

#[cube]
impl Number {
    pub fn get(&self) -> Real {
        Real::reinterpret(join(self.low, self.high, comptime!(self.dtype)))
    }
}

/// The bits of 1 in a type.
pub const fn one(dtype: DType) -> u64 {
    match dtype {
        DType::F16 => 0x3c00,
        DType::BF16 => 0x3f80,
        DType::F32 => 0x3f80_0000,
        DType::F64 => 0x3ff << 52,
        _ => 1,
    }
}

/// The value of element `j` of a vector.
#[cube]
pub fn decode(vector: &Array<u32>, #[comptime] j: usize, #[comptime] format: Format) -> Bits {
    let element = extract(vector, j, format.dtype.size());
    join(widen_word(element[0], format), element[comptime!(words(1, format.dtype.size()) - 1)], format.dtype)
}

/// The low word of the value of an element, which has zeros above it.
#[cube]
pub fn widen_word(element: u32, #[comptime] format: Format) -> u32 {
    let dtype = format.dtype;
    if comptime!(dtype == DType::F16) {
        widen_half(element, format.native)
    } else if comptime!(dtype == DType::BF16) {
        element << 16
    } else if comptime!(dtype == DType::Bool) {
        min(element, 1u32)
    } else if comptime!(dtype.is_signed() && dtype.size() < 4) {
        let spare = comptime!(32 - dtype.bits());
        u32::reinterpret(i32::reinterpret(element << spare) >> comptime!(spare as i32))
    } else {
        element
    }
}

/// The first word of the element for a value's low word: floats round to nearest even, and integers wrap.
#[cube]
pub fn round_word(low: u32, #[comptime] format: Format) -> u32 {
    if comptime!(format.dtype == DType::F16) {
        round_half(low, format.native)
    } else if comptime!(format.dtype == DType::BF16) {
        select(low & 0x7fff_ffff > 0x7f80_0000, 0x7fc0u32, round_upper_half(low) >> 16)
    } else if comptime!(format.dtype.size() < 4) {
        low & comptime!(mask(format.dtype.size()))
    } else {
        low
    }
}

/// The vector of some values: floats round to nearest even, and integers wrap.
#[cube]
pub fn encode(values: &Sequence<Bits>, #[comptime] format: Format) -> Array<u32> {
    let count = values.len().comptime();
    let mut vector = Array::new(comptime!(words(count, format.dtype.size())));
    if comptime!(format.native && count % 2 == 0) {
        // Rounding two at once is several times quicker.
        #[unroll]
        for i in 0..count / 2 {
            let mut pair = Vector::<f32, Const<2>>::empty();
            pair.insert(0usize, f32::reinterpret(values[2 * i]));
            pair.insert(1usize, f32::reinterpret(values[2 * i + 1]));
            vector[i] = if comptime!(format.dtype == DType::BF16) {
                u32::reinterpret(Vector::<bf16, Const<2>>::cast_from(pair))
            } else {
                u32::reinterpret(Vector::<f16, Const<2>>::cast_from(pair))
            };
        }
    } else if comptime!(format.dtype == DType::BF16 && count >= 4 && count % 2 == 0) {
        // One test for NaNs serves the whole vector.
        let mut peak = 0u32;
        #[unroll]
        for i in 0..count / 2 {
            let (a, b) = (u32::cast_from(values[2 * i]), u32::cast_from(values[2 * i + 1]));
            peak = max(peak, max(a << 1, b << 1));
            vector[i] = (round_upper_half(a) >> 16) | (round_upper_half(b) & 0xffff_0000u32);
        }
        if peak > 0xff00_0000u32 {
            encode_each(&mut vector, values, format);
        }
    } else {
        encode_each(&mut vector, values, format);
    }
    vector
}

#[cube]
fn encode_each(vector: &mut Array<u32>, values: &Sequence<Bits>, #[comptime] format: Format) {
    let size = format.dtype.size();
    #[unroll]
    for j in 0..values.len() {
        let high = if size == 8 { u32::cast_from(values[j] >> bits(32u64)) } else { 0u32.runtime() };
        insert(vector, j, &element(round_word(u32::cast_from(values[j]), format), high, size), size);
    }
}

/// A word whose upper half is the nearest `bf16` to an `f32` that is no NaN, ties to even.
#[cube]
fn round_upper_half(single: u32) -> u32 {
    single + 0x7fff + ((single >> 16) & 1)
}

/// An element of `size` bytes with the given bits, whatever the width of [`Bits`].
#[cube]
pub fn element(low: u32, high: u32, #[comptime] size: usize) -> Array<u32> {
    let mut element = Array::new(comptime!(words(1, size)));
    element[0] = low;
    if size == 8 {
        element[1] = high;
    }
    element
}

/// The value whose bits are these two words. A 32-bit one ignores `high`.
#[cube]
pub fn join(low: u32, high: u32, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.size() == 8) {
        Bits::cast_from(low) | (Bits::cast_from(high) << bits(32u64))
    } else {
        Bits::cast_from(low)
    }
}

/// The same unsigned word as a value of its own, to reinterpret as signed. Under SPIR-V, CubeCL keeps one signedness for
/// a value and all its reinterpretations, and every conversion of it goes by that.
#[cube]
pub fn unshared<U: Scalar + CubeBitXor + core::ops::BitXor<Output = U>>(word: U) -> U {
    // CubeCL would fold an identity of one step.
    word ^ U::cast_from(1u32) ^ U::cast_from(1u32)
}

/// An integer wrapped to the range of its own type. Other values pass.
#[cube]
pub fn wrap(value: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime!(dtype.size() >= 4 || !dtype.is_integer()) {
        value
    } else {
        let format = comptime!(Format { dtype, native: false });
        Bits::cast_from(widen_word(round_word(u32::cast_from(value), format), format))
    }
}

/// The `f32` bits of an `f16`.
#[cube]
fn widen_half(half: u32, #[comptime] native: bool) -> u32 {
    if native {
        // As one of a pair. By way of a `u16`, driver 580 crashes on the SPIR-V that adds a bias to a plane's sum.
        u32::reinterpret(f32::cast_from(Vector::<f16, Const<2>>::reinterpret(half).extract(0usize)))
    } else {
        // Only a subnormal goes through float arithmetic, which a driver may assume to be finite.
        let size = half & 0x7fff;
        let rebased = (size << 13) + select(size < 0x7c00, 0x3800_0000u32, 0x7000_0000u32);
        let subnormal = u32::reinterpret(f32::cast_from(size) * comptime!(0.5f32.powi(24)));
        select(size < 0x400, subnormal, rebased) | ((half << 16) & 0x8000_0000u32)
    }
}

/// The `f16` nearest to the `f32` with these bits, ties to even.
#[cube]
fn round_half(single: u32, #[comptime] native: bool) -> u32 {
    if native {
        u32::cast_from(u16::reinterpret(f16::cast_from(f32::reinterpret(single))))
    } else {
        let magnitude = single & 0x7fff_ffff;
        let capped = min(magnitude, 0x4780_0000u32);
        // Adding a number 2^13 times as large makes the adder round off the bits that f16 lacks.
        // Its 0x800 turns the exponent's bias into that of f16.
        let large = max(capped & 0x7f80_0000, 0x3880_0000u32) + 0x0680_0800;
        let sum = u32::reinterpret(f32::reinterpret(capped) + f32::reinterpret(large));
        select(magnitude > 0x7f80_0000, 0x7e00u32, (sum + (large >> 13)) & 0x7fff) | ((single >> 16) & 0x8000)
    }
}
