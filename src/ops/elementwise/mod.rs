//! The element-wise engine behind `binary`, the layout operations, and every copy that another family needs.

pub mod binary;
mod launch;
mod plan;
pub mod rearrange;
mod tile;
mod tiling;

use std::borrow::Cow;

use half::f16;

use self::plan::{Plan, Problem};
use crate::{Activation, BinaryOp, DType, Result, Tensor, kernels::expr::Function, tensor::layout::Layout};

/// An input, of the output's shape.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Absent,
    /// The bits of one element.
    Scalar(u64),
    /// A number beside inputs of a half type, which would round it.
    Single(f32),
    /// The output itself.
    Output,
    View(&'a Tensor, &'a Layout),
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::View(tensor, &tensor.layout)
    }
}

/// One validated call.
struct Call<'a> {
    /// The operand whose capabilities count.
    lead: &'a Tensor,
    inputs: [Input<'a>; 2],
    out: &'a Tensor,
    function: Function,
}

impl<'a> Call<'a> {
    /// A call that moves the bits of `input`.
    fn copying(lead: &'a Tensor, input: Input<'a>, out: &'a Tensor) -> Self {
        let function = Function {
            op: None,
            activation: None,
            input: lead.capabilities().format(out.dtype),
            single: None,
            output: out.dtype,
        };
        Self { lead, inputs: [input, Input::Absent], out, function }
    }

    fn problem(&self) -> Problem {
        let views = self.inputs.map(|input| if let Input::View(_, view) = input { Some(view) } else { None });
        Problem::new(views, &self.out.layout, self.function.input.dtype.size(), self.out.dtype.size())
    }

    fn run(mut self) -> Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        let (capabilities, mut problem) = (self.lead.capabilities(), self.problem());
        if self.function.is_copy() {
            while problem.widen() {}
            // Only the size matters, so one kernel serves every type that has it.
            let dtype = DType::unsigned_of(problem.size);
            (self.function.input, self.function.output) = (capabilities.format(dtype), dtype);
        }
        let streams = |input: &Input| matches!(input, Input::View(x, _) if !x.converts && x.len() == self.out.len());
        self.launch(&problem, &problem.plan(self.inputs.iter().any(streams), capabilities, self.lead.tuning()))
    }
}

/// Writes `activation(a op b)` to `out`. `lead` gives the inputs' type and the capabilities.
pub(crate) fn map<'a>(
    lead: &'a Tensor,
    inputs: [Input<'a>; 2],
    op: Option<BinaryOp>,
    activation: Option<Activation>,
    out: &'a Tensor,
) -> Result<()> {
    let capabilities = lead.capabilities();
    let computes = op.is_some() || activation.is_some();
    let computed = |tensor| if computes { Tensor::for_arithmetic(tensor, capabilities) } else { Cow::Borrowed(tensor) };
    let (lead, out) = (computed(lead), computed(out));
    let tensors = inputs.map(|input| if let Input::View(tensor, _) = input { Some(computed(tensor)) } else { None });
    let inputs = [0, 1].map(|which| match (inputs[which], &tensors[which]) {
        (Input::View(_, view), Some(tensor)) => Input::View(tensor, view),
        (Input::Scalar(bits), _) if lead.converts => {
            Input::Scalar(f16::from_bits(bits as u16).to_f32().to_bits().into())
        }
        (input, _) => input,
    });
    let single = inputs.iter().position(|input| matches!(input, Input::Single(_)));
    let function = Function { op, activation, input: capabilities.format(lead.dtype), single, output: out.dtype };
    Call { lead: &lead, inputs, out: &out, function }.run()
}

/// Copies between two views of one shape and size.
pub(crate) fn copy(x: &Tensor, out: &Tensor) -> Result<()> {
    Call::copying(x, x.into(), out).run()
}

/// Copies `x` to the first elements of `out`'s last axis, which has four, and zeroes the others.
pub(crate) fn copy_and_pad(x: &Tensor, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    if let Some(plan) = Plan::padding(&x.layout, &out.layout, x.dtype.size()) {
        let call = Call::copying(x, x.into(), out);
        return call.launch(&Problem { width: 4, ..call.problem() }, &plan);
    }
    let (last, present) = (x.rank() - 1, x.shape()[x.rank() - 1]);
    copy(x, &out.with(out.layout.narrow(last, 0, present)))?;
    fill(x, 0, &out.with(out.layout.narrow(last, present, 4 - present)))
}

/// Gives every element of `out` the same bits. `lead` gives the capabilities.
pub(crate) fn fill(lead: &Tensor, bits: u64, out: &Tensor) -> Result<()> {
    Call::copying(lead, Input::Scalar(bits), out).run()
}
