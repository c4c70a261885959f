//! Evaluating a comptime expression, for every family.

mod operators;
mod program;

use cubecl::prelude::*;

use self::operators::{apply, operate};
pub use self::program::{Listing, Node, Program};
use super::io::*;
use super::numeric::{activation::activate, cast::cast, *};

/// The words of a value's [widened](DType::widened) type, so one kernel can hold values of both widths.
#[derive(CubeType)]
pub struct Value {
    low: u32,
    /// Unused below 64 bits.
    high: u32,
}

#[cube]
impl Value {
    /// [`Bits`] must have the width of `dtype`.
    pub fn of(value: Bits, #[comptime] dtype: DType) -> Value {
        let high = if comptime!(dtype.size() == 8) { u32::cast_from(value >> bits(32u64)) } else { 0u32.runtime() };
        Value { low: u32::cast_from(value), high }
    }

    pub fn copied(&self) -> Value {
        Value { low: self.low, high: self.high }
    }

    /// Whether a `bool` is true.
    pub fn holds(&self) -> bool {
        self.low != 0
    }

    /// It gives [`Bits`] the width of `dtype` first.
    pub fn get(&self, #[comptime] dtype: DType) -> Bits {
        compute_in(dtype);
        join(self.low, self.high, dtype)
    }
}

/// A program, and its host numbers. Evaluating it changes the width of [`Bits`].
#[derive(CubeType, CubeLaunch)]
pub struct Expression {
    pub numbers: Sequence<u32>,
    #[cube(comptime)]
    pub program: Program,
}

#[cube]
impl Expression {
    /// Element `j` of a vector of operand number `which`.
    pub fn operand(&self, vector: &Array<u32>, #[comptime] j: usize, #[comptime] which: usize) -> Value {
        let format = comptime!(self.program.operands[which]);
        let element = extract(vector, j, format.dtype.size());
        Value { low: widen_word(element[0], format), high: element[comptime!(words(1, format.dtype.size()) - 1)] }
    }

    /// Appends to `values` that of the next node.
    fn advance(&self, operands: &Sequence<Value>, values: &mut Sequence<Value>) {
        let next = values.len().comptime();
        let node = comptime!(self.program.nodes[next].0);
        let to = comptime!(self.program.nodes[next].1);
        let from = comptime!(node.arguments().first().map_or(to, |&first| self.program.nodes[first].1));
        let dtype = from.dtype;
        let (x, result) = (comptime!(node.arguments().first().copied().unwrap_or(0)), to.dtype);
        match node {
            Node::Operand(which) => values.push(operands[which].copied()),
            Node::Number(word) => {
                let last = comptime!(word + words(1, dtype.size()) - 1);
                values.push(Value { low: self.numbers[word], high: self.numbers[last] });
            }
            Node::Unary(op, _) => {
                let value = apply(values[x].get(dtype), op, dtype);
                values.push(Value::of(wrap(value, result), result));
            }
            Node::Activation(activation, _) => {
                let value = activate(values[x].get(dtype), activation, dtype);
                values.push(Value::of(value, result));
            }
            Node::Binary(op, _, b) => {
                let value =
                    operate(values[x].get(dtype), values[b].get(dtype), op, comptime!(self.program.fused), dtype);
                values.push(Value::of(wrap(value, result), result));
            }
            Node::Where(_, a, b) => {
                let (holds, a, b) = (values[x].holds(), &values[a], &values[b]);
                values.push(Value { low: select(holds, a.low, b.low), high: select(holds, a.high, b.high) });
            }
            Node::Cast(_) => {
                let value = &values[x];
                let (low, high) = cast(value.low, value.high, dtype, to);
                values.push(Value { low, high });
            }
            Node::Bitcast(_) => {
                let value = &values[x];
                values.push(Value { low: widen_word(round_word(value.low, from), to), high: value.high });
            }
        }
    }

    /// The first result for one value of each operand.
    pub fn result(&self, operands: &Sequence<Value>) -> Value {
        let results = self.evaluate(operands);
        results[0usize].copied()
    }

    /// The first result for element `j` of a vector of the only operand.
    pub fn of_element(&self, vector: &Array<u32>, #[comptime] j: usize) -> Value {
        let mut operands = Sequence::<Value>::new();
        operands.push(self.operand(vector, j, 0usize));
        self.result(&operands)
    }

    fn evaluate(&self, operands: &Sequence<Value>) -> Sequence<Value> {
        let mut values = Sequence::<Value>::new();
        #[unroll]
        for _ in 0..comptime!(self.program.nodes.len()) {
            self.advance(operands, &mut values);
        }
        let mut results = Sequence::<Value>::new();
        #[unroll]
        for result in 0..comptime!(self.program.results.len()) {
            results.push(values[comptime!(self.program.results[result].0)].copied());
        }
        results
    }

    /// The vector of one result's `count` elements. `results` has all the results of one element after another.
    pub fn encode(&self, results: &Sequence<Value>, #[comptime] which: usize, #[comptime] count: usize) -> Array<u32> {
        let (format, each) = (comptime!(self.program.results[which].1), comptime!(self.program.results.len()));
        if comptime!(format.dtype.size() == 8) {
            let mut vector = Array::new(comptime!(2 * count));
            #[unroll]
            for j in 0..count {
                let value = &results[comptime!(j * each + which)];
                vector[2 * j] = value.low;
                vector[2 * j + 1] = value.high;
            }
            vector
        } else {
            let mut values = Sequence::<Bits>::new();
            #[unroll]
            for j in 0..count {
                values.push(results[comptime!(j * each + which)].get(format.dtype));
            }
            encode(&values, format)
        }
    }

    /// A vector of `count` elements for each result, from one of each operand.
    pub fn map(&self, vectors: &Sequence<Array<u32>>, #[comptime] count: usize) -> Sequence<Array<u32>> {
        let each = comptime!(self.program.results.len());
        let computes = comptime!((0..each).any(|result| self.program.moved(result).is_none()));
        let mut results = Sequence::<Value>::new();
        #[unroll]
        for j in 0..comptime!(if computes { count } else { 0 }) {
            let mut operands = Sequence::<Value>::new();
            #[unroll]
            for which in 0..comptime!(self.program.operands.len()) {
                operands.push(self.operand(&vectors[which], j, which));
            }
            let values = self.evaluate(&operands);
            #[unroll]
            for result in 0..each {
                results.push(values[result].copied());
            }
        }
        let mut encoded = Sequence::<Array<u32>>::new();
        #[unroll]
        for result in 0..each {
            let moved = comptime!(self.program.moved(result));
            if comptime!(moved.is_some()) {
                let len = comptime!(words(count, self.program.results[result].1.dtype.size()));
                let mut vector = Array::new(len);
                copy_words(&vectors[comptime!(moved.unwrap())], &mut vector, len);
                encoded.push(vector);
            } else {
                encoded.push(self.encode(&results, result, count));
            }
        }
        encoded
    }
}
