//! Making a call, and comparing what it did with the reference.

use std::cmp::Reverse;

use cubecl::future::block_on;
use cubeops::reference::{Array, Expected, View};
use cubeops::testing::evidence::{Evidence, mismatch};
use cubeops::testing::job::{Job, Operand, download};
use cubeops::testing::record;
use cubeops::testing::tolerance::{Arithmetic, passes};
use cubeops::{BinaryOp, DType, Error, Reduce, Result, Scan, Tensor};

use super::{Mirror, Op, Placement, Profile, Trial, Values, assert_refused, client};

/// Results longer than this are sampled.
const EXHAUSTIVE: usize = 1 << 19;

impl Trial {
    /// Checks the `_into` form with outputs in random views, and now and then the allocating form.
    pub fn check(&mut self, op: &Op, inputs: &[Mirror]) {
        let placement = self.placement();
        self.check_placed(op, inputs, placement);
        if self.one_in(4) {
            self.check_allocating(op, inputs);
        }
    }

    /// Checks the `_into` form with outputs in views of this kind.
    pub fn check_placed(&mut self, op: &Op, inputs: &[Mirror], placement: Placement) {
        let outputs = self.outputs(op, inputs, placement);
        self.check_into(op, inputs, &outputs);
    }

    /// Checks the `_into` form with these operands, and with every tensor dense.
    pub fn check_dense(&mut self, op: &Op, operands: &[&Array]) {
        let inputs = Vec::from_iter(operands.iter().map(|operand| self.place(operand, Placement::Dense)));
        self.check_placed(op, &inputs, Placement::Dense);
    }

    /// Checks the `_into` form with ordinary operands of these shapes, and with every tensor in a view of this kind.
    pub fn check_ordinary(&mut self, op: &Op, dtype: DType, shapes: &[&[usize]], placement: Placement) {
        let inputs = Vec::from_iter(shapes.iter().map(|shape| self.placed(dtype, shape, Values::Ordinary, placement)));
        self.check_placed(op, &inputs, placement);
    }

    /// Checks the `_into` form with these outputs.
    pub fn check_into(&mut self, op: &Op, inputs: &[Mirror], outputs: &[Mirror]) {
        self.describe(op, inputs, outputs);
        let result = self.fitting_the_grid(outputs, |t| op.write(&t.tensors(inputs), &t.tensors(outputs)));
        if self.expect_support(op, inputs, result) {
            self.compare(op, inputs, outputs);
        }
    }

    /// Checks the allocating form, and the memory order of its results.
    pub fn check_allocating(&mut self, op: &Op, inputs: &[Mirror]) {
        let result = self.try_check(op, inputs);
        self.expect_support(op, inputs, result);
    }

    /// As that, if the call gives a result. Otherwise it returns the error.
    pub fn try_check(&mut self, op: &Op, inputs: &[Mirror]) -> Result<()> {
        self.describe(op, inputs, &[]);
        let results = self.fitting_the_grid(&[], |t| op.allocate(client(), &t.tensors(inputs)))?;
        results.iter().try_for_each(Tensor::sync)?;
        results.iter().filter(|result| !result.is_empty()).for_each(|result| assert_memory_order(op, inputs, result));
        if results[0].len() > EXHAUSTIVE {
            let operand =
                |input: &Mirror| Operand { buffer: input.buffer.clone().into(), layout: Some(input.layout.clone()) };
            let job = Job { op: op.clone(), operands: inputs.iter().map(operand).collect() };
            block_on(Evidence::read(&job, &results))?.judge(&job).unwrap();
            return Ok(());
        }
        let operands = views(inputs);
        for (k, (expected, result)) in op.reference(&operands).iter().zip(&results).enumerate() {
            let got = block_on(download(result))?;
            assert_eq!((got.dtype, &got.shape), (expected.dtype, &expected.shape));
            compare_elements(op, &operands, (k, expected), (0..got.len()).map(|i| (i, got.bits(i))));
        }
        Ok(())
    }

    /// Poisoned outputs for a call, with positions in any index type.
    pub fn outputs(&mut self, op: &Op, inputs: &[Mirror], placement: Placement) -> Vec<Mirror> {
        self.describe(op, inputs, &[]);
        if let written @ [_, ..] = &inputs[op.in_place()] {
            return written.iter().map(|x| self.place(&Expected::from(x.host()).to_array(), placement)).collect();
        }
        let output = |(k, expected): (usize, &Expected)| {
            let is_index = op.signature().results[k] == "indices"
                || matches!(op, Op::SearchSorted { .. } | Op::Sample(_))
                || matches!(op, Op::Reduce(options) | Op::ReduceOf { options, .. } if options.kind.is_arg());
            let dtype = if is_index { self.pick(&[DType::U32, DType::I32, DType::I64]) } else { expected.dtype };
            self.output(dtype, &expected.shape, placement)
        };
        op.reference(&views(inputs)).iter().enumerate().map(output).collect()
    }

    pub fn tensors(&self, mirrors: &[Mirror]) -> Vec<Tensor> {
        mirrors.iter().map(|mirror| self.profiled(&mirror.tensor)).collect()
    }

    /// Asserts that the outputs hold the call's results, and that the rest of their buffers is as it was.
    pub fn compare(&mut self, op: &Op, inputs: &[Mirror], outputs: &[Mirror]) {
        let operands = views(inputs);
        for (k, (expected, output)) in op.reference(&operands).iter().zip(outputs).enumerate() {
            let (view, before) = (output.host(), &output.buffer);
            let after =
                Array { dtype: before.dtype, shape: before.shape.clone(), bytes: output.whole.to_bytes().unwrap() };
            let (len, step) = (expected.len(), (expected.len() / EXHAUSTIVE * 128) | 1);
            let sample = (0..len).filter(|&i| i % step == 0 || i.min(len - i) < 4096);
            compare_elements(op, &operands, (k, expected), sample.map(|i| (i, after.bits(view.position(i)))));

            let mut inside = vec![false; before.len()];
            (0..expected.len()).for_each(|i| inside[view.position(i)] = true);
            let stray = (0..before.len()).find(|&at| !inside[at] && after.bits(at) != before.bits(at));
            assert_eq!(stray, None, "an element of the buffer was written outside {view:?}");
        }
    }

    /// Makes a call. Under `FewCubes` its grid may be refused, and is then given just enough room.
    fn fitting_the_grid<T>(&mut self, outputs: &[Mirror], call: impl Fn(&Self) -> Result<T>) -> Result<T> {
        loop {
            let (result, launched) = record(true, || call(self));
            self.launched = launched;
            match result {
                Err(Error::TooLarge { .. })
                    if self.profile == Profile::FewCubes && self.capabilities.max_cubes < 256 =>
                {
                    self.capabilities.max_cubes += self.capabilities.max_cubes / 2;
                    outputs.iter().for_each(Mirror::restore);
                }
                result => return result,
            }
        }
    }

    /// Whether the device can do a call, which must then have succeeded. Any other must have been refused.
    fn expect_support(&self, op: &Op, inputs: &[Mirror], result: Result<()>) -> bool {
        let supported = self.supports(op, inputs);
        if supported {
            result.unwrap()
        } else {
            assert_refused!(result, Unsupported)
        }
        supported
    }

    pub fn supports(&self, op: &Op, inputs: &[Mirror]) -> bool {
        let functions = match op.arithmetic(inputs.len()) {
            Arithmetic::None => return true,
            // Tests of expressions draw only what the device computes.
            _ if !op.formulas().is_empty() => return true,
            Arithmetic::Binary(binary) => matches!(binary.kind, BinaryOp::Pow | BinaryOp::Atan2),
            _ => false,
        };
        let dtype = inputs[0].tensor.dtype();
        let result = match op {
            Op::Reduce(Reduce { dtype: Some(result), .. }) | Op::Scan(Scan { dtype: Some(result), .. }) => *result,
            _ => dtype,
        };
        [dtype, result].iter().all(|&dtype| self.capabilities.computes(dtype))
            && (self.capabilities.float64_functions || dtype != DType::F64 || !functions)
    }

    fn describe(&mut self, op: &Op, inputs: &[Mirror], outputs: &[Mirror]) {
        self.call = format!("{op:?}\n  of {:?}\n  into {:?}", views(inputs), views(outputs));
    }
}

fn views(mirrors: &[Mirror]) -> Vec<View<'_>> {
    mirrors.iter().map(Mirror::host).collect()
}

/// `got` yields row-major indices and the bits found there.
fn compare_elements(
    op: &Op,
    operands: &[View],
    (k, expected): (usize, &Expected),
    got: impl Iterator<Item = (usize, u64)>,
) {
    let report = |(i, got, want)| {
        let same_shape = operands.iter().filter(|operand| operand.shape() == expected.shape);
        let there: Vec<_> = same_shape.map(|operand| operand.get(i)).collect();
        format!("{}; operands there: {there:?}", mismatch("result", expected.dtype, i, got, want))
    };
    let wrong = got
        .map(|(i, got)| (i, got, expected.bits(i)))
        .filter(|&(i, got, want)| !passes(op, operands, (k, expected), i, [got, want]));
    let first: Vec<String> = wrong.take(8).map(report).collect();
    assert!(first.is_empty(), "the first wrong elements of {expected:?}:\n{}", first.join("\n"));
}

/// Asserts that an allocated result is dense: in the order of the input that it follows, or else row-major.
fn assert_memory_order(op: &Op, inputs: &[Mirror], result: &Tensor) {
    let outermost_first = |tensor: &Tensor, axes: &[usize]| {
        let mut axes = axes.to_vec();
        axes.sort_by_key(|&axis| Reverse(tensor.strides()[tensor.rank() + axis - result.rank()]));
        axes
    };
    let mut axes: Vec<usize> = (0..result.rank()).filter(|&axis| result.shape()[axis] > 1).collect();
    outermost_first(result, &axes).into_iter().rev().fold(1, |span, axis| {
        assert_eq!(result.strides()[axis], span, "{result:?} is not dense");
        span * result.shape()[axis]
    });

    let mut tensors = inputs.iter().map(|input| &input.tensor);
    let model = match op {
        Op::Then { .. } => return,
        Op::Binary(_) | Op::Map(_) => tensors.find(|tensor| tensor.len() == result.len()),
        Op::Upsample(_) | Op::Resize(_) | Op::Interpolate(_) => tensors.next(),
        _ if op.arithmetic(1) == Arithmetic::Gradient => tensors.next(),
        _ => return assert!(result.is_contiguous(), "{result:?} is not row-major"),
    };
    // An input that is empty or repeats its elements has no order to follow.
    let Some(model) = model.filter(|model| !model.is_empty() && !model.strides().contains(&0)) else { return };
    axes.retain(|&axis| model.shape()[model.rank() + axis - result.rank()] > 1);
    let ties = |pair: &[usize]| outermost_first(model, pair) != outermost_first(model, &[pair[1], pair[0]]);
    let order = outermost_first(model, &axes);
    if !order.windows(2).any(ties) {
        assert_eq!(outermost_first(result, &axes), order, "{result:?} does not follow {model:?}");
    }
}
