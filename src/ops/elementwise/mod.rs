//! The element-wise engine behind expressions, gathers, the layout operations, and every copy that another family needs.

pub mod binary;
mod gathering;
mod launch;
pub mod map;
mod plan;
pub mod rearrange;
mod tile;
mod tiling;

use std::borrow::Cow;

use self::gathering::Gathering;
use self::plan::{Plan, Problem, View};
use crate::expr::Input;
use crate::kernels::expr::{ExpressionLaunch, Listing, Node, Program};
use crate::{DType, Result, Tensor};

/// One validated launch.
#[derive(Clone, Copy)]
struct Call<'a> {
    /// The operand whose capabilities count.
    lead: &'a Tensor,
    inputs: &'a [Input<'a>],
    outs: &'a [Cow<'a, Tensor>],
}

impl Call<'_> {
    /// The output that an input is, if that is written in place.
    fn in_place(&self, input: &Input) -> Option<usize> {
        input.tensor.as_ref().and_then(|x| self.outs.iter().position(|out| out.is_same_view(x)))
    }

    /// For an expression of so many `nodes`.
    fn problem(&self, nodes: usize) -> Problem {
        let first = &self.outs[0].layout;
        let order = first.order();
        let input = |input: &Input| {
            let moved = input.tensor.as_ref().filter(|x| x.len() == first.len()).map_or(0, |x| x.stored_size());
            let is_free = input.tensor.is_some() && self.in_place(input).is_none();
            View { moved, is_free, ..View::new(&input.view, first, &order, input.dtype().size()) }
        };
        let outs = self
            .outs
            .iter()
            .map(|out| View { moved: out.stored_size(), ..View::new(&out.layout, first, &order, out.dtype.size()) });
        Problem::new(self.inputs.iter().map(input).collect(), outs.collect(), nodes)
    }

    fn run(&self, expression: ExpressionLaunch, nodes: usize) -> Result<()> {
        let problem = self.problem(nodes);
        self.launch(expression, &problem, &problem.plan(self.lead.capabilities(), self.lead.tuning()))
    }
}

/// The expression that only moves elements of `size` bytes: an operand's, or else these `bits`. So one kernel serves
/// every type of that size.
fn moving(lead: &Tensor, size: usize, bits: Option<u64>) -> ExpressionLaunch {
    let format = lead.capabilities().format(DType::unsigned_of(size));
    let mut listing = Listing::default();
    listing.nodes.push((if bits.is_some() { Node::Number(0) } else { Node::Operand(0) }, format));
    listing.operands.extend(bits.is_none().then_some(format));
    listing.results.push((0, format));
    let numbers = bits.into_iter().flat_map(|bits| [bits as u32, (bits >> 32) as u32]).collect();
    ExpressionLaunch { numbers, program: Program::new(listing) }
}

/// Copies between two views of one shape and size.
pub(crate) fn copy(x: &Tensor, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let call = Call { lead: x, inputs: &[Input::whole(x)], outs: &[Cow::Borrowed(out)] };
    let mut problem = call.problem(1);
    while problem.widen() {}
    call.launch(moving(x, problem.out().size, None), &problem, &problem.plan(x.capabilities(), x.tuning()))
}

/// Writes the elements of the first input that the second names, along an axis of this extent and stride. Neither that
/// nor `out` is empty. An index out of range gives the bits `missing`.
pub(crate) fn gather(
    lead: &Tensor,
    inputs: [Input; 2],
    axis: (usize, usize),
    missing: u64,
    out: &Tensor,
) -> Result<()> {
    let call = Call { lead, inputs: &inputs, outs: &[Cow::Borrowed(out)] };
    let mut problem = call.problem(1);
    let plan = Gathering::new(&mut problem, axis, lead.capabilities(), lead.tuning());
    call.gather(moving(lead, out.dtype.size(), None), &problem, &plan, missing)
}

/// Copies `x` to the first elements of `out`'s last axis, which has four, and zeroes the others.
pub(crate) fn copy_and_pad(x: &Tensor, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    if let Some(plan) = Plan::padding(&x.layout, &out.layout, x.dtype.size()) {
        let call = Call { lead: x, inputs: &[Input::whole(x)], outs: &[Cow::Borrowed(out)] };
        return call.launch(moving(x, x.dtype.size(), None), &Problem { width: 4, ..call.problem(1) }, &plan);
    }
    let (last, present) = (x.rank() - 1, x.shape()[x.rank() - 1]);
    copy(x, &out.with(out.layout.narrow(last, 0, present)))?;
    fill(x, 0, &out.with(out.layout.narrow(last, present, 4 - present)))
}

/// Gives every element of `out` the same bits. `lead` gives the capabilities.
pub(crate) fn fill(lead: &Tensor, bits: u64, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    Call { lead, inputs: &[], outs: &[Cow::Borrowed(out)] }.run(moving(lead, out.dtype.size(), Some(bits)), 1)
}
