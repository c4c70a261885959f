//! From weighted sums to elements of the output: by rounding, or through an expression.

use cubecl::prelude::*;

use crate::kernels::expr::{Expression, Value};
use crate::kernels::{io::*, numeric::*};

/// The first offset of a [`Grid`](super::Grid) that is an operand's.
pub const OPERANDS: usize = 2;

/// An operand of the expression, of the output's shape.
#[derive(CubeType, CubeLaunch)]
pub struct Operand {
    pub reader: Reader,
    /// Its strides along the innermost axis, and along the one that the kernel walks itself.
    pub inner: usize,
    pub along: usize,
    /// Whether it changes within a line, and from line to line.
    #[cube(comptime)]
    pub varies: [bool; 2],
}

#[derive(CubeType, CubeLaunch)]
pub struct Epilogue {
    /// Of the sum, and then of the `operands`. Without one, the sum is rounded to `format`.
    pub expression: ComptimeOption<Expression>,
    pub operands: Sequence<Operand>,
    #[cube(comptime)]
    pub format: Format,
}

#[cube]
impl Epilogue {
    /// Appends the element of operand `which` at `offset` to `values`.
    pub fn load(&self, values: &mut Sequence<Value>, #[comptime] which: usize, offset: usize) {
        #[comptime]
        if let ComptimeOption::Some(expression) = &self.expression {
            let operand = &self.operands[which];
            values.push(expression.operand(&operand.reader.read(offset), 0usize, comptime!(which + 1)));
        }
    }

    /// The vector of `count` results. `values` has the operands' for one result after another.
    pub fn apply(&self, sums: &Array<Real>, values: &Sequence<Value>, #[comptime] count: usize) -> Array<u32> {
        let each = self.operands.len().comptime();
        #[comptime]
        match &self.expression {
            ComptimeOption::Some(expression) => {
                let mut results = Sequence::<Value>::new();
                #[unroll]
                for j in 0..count {
                    compute_in(DType::F32);
                    let mut operands = Sequence::<Value>::new();
                    operands.push(Value::of(Bits::reinterpret(sums[j]), DType::F32));
                    #[unroll]
                    for which in 0..each {
                        operands.push(values[comptime!(j * each + which)].copied());
                    }
                    results.push(expression.result(&operands));
                }
                let vector = expression.encode(&results, 0usize, count);
                compute_in(DType::F32);
                vector
            }
            ComptimeOption::None => round(sums, count, comptime!(self.format)),
        }
    }
}

/// The vector of `count` results. Integers round to nearest even, then clamp.
#[cube]
fn round(values: &Array<Real>, #[comptime] count: usize, #[comptime] format: Format) -> Array<u32> {
    let mut results = Sequence::<Bits>::new();
    #[unroll]
    for j in 0..count {
        if comptime!(format.dtype.is_float()) {
            results.push(Bits::reinterpret(values[j]));
        } else {
            // Near 3072 an f32 counts in 1/4096ths, and near 196,608 in 1/64ths. Snapping to those keeps a tie a tie,
            // however the device rounded on the way to it. Near 2^23 it counts in ones, with the integer at the bottom
            // of its bits.
            let values_of_type = comptime!((1u32 << format.dtype.bits()) as f32);
            let zero = comptime!(if format.dtype.size() == 1 { 3072.0f32 } else { 196_608.0f32 });
            let least = comptime!(if format.dtype.is_signed() { -values_of_type / 2.0 } else { 0.0 });
            // Mesa's OpenGL would regroup this addition with those around it, so half of the clamp stands on each side.
            let high = comptime!((zero + least + values_of_type - 1.0).to_bits() as i32);
            let snapped = f32::reinterpret(min(i32::reinterpret(max(f32::cast_from(values[j]), least) + zero), high));
            // The 2 keeps an integer step before the store: driver 580 converts a float whose low byte alone is stored.
            results.push(Bits::cast_from(u32::reinterpret(snapped + 8_388_610.0) - 2));
        }
    }
    encode(&results, format)
}
