//! What a reduction combines: a tensor, or an expression that is evaluated on the way.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::launch::Reduction;
use super::plan::{MAX_OPERANDS, axis};
use crate::error::Text;
use crate::expr::{Graph, Root};
use crate::kernels::expr::Node;
use crate::kernels::numeric::{Reducer, Rule};
use crate::kernels::reduce::StageArgs;
use crate::ops::elementwise::map::{evaluate, scratch};
use crate::ops::{resize, validate::Named};
use crate::tensor::layout::Axis;
use crate::{DType, Error, Expr, Result, Strategy, Tensor};

/// The most nodes that are evaluated on the way. A unit has the code for many terms at once.
const MAX_NODES: usize = 48;

pub(super) struct Terms<'a> {
    graph: Graph<'a>,
    node: usize,
    lead: &'a Tensor,
}

impl<'a> Terms<'a> {
    pub fn new(op: Text, expr: &'a Expr) -> Result<Self> {
        let mut graph = Graph::new(op);
        let node = graph.add(expr, None)?;
        let lead =
            graph.lead.ok_or(Error::Expression { op, lacks: "the expression has no tensor to name its device" })?;
        graph.expect_support(lead)?;
        Ok(Self { graph, node, lead })
    }

    pub fn lead(&self) -> &'a Tensor {
        self.lead
    }

    pub fn shape(&self) -> &[usize] {
        &self.graph.shape
    }

    pub fn dtype(&self) -> DType {
        self.graph.dtype(self.node)
    }

    /// The narrowest type that is known to hold the terms of a result of `dtype`.
    pub fn held_by(&self, dtype: DType) -> DType {
        match self.graph.nodes[self.node] {
            (_, own) if own != dtype && dtype == DType::F16 => dtype,
            (Node::Operand(_) | Node::Cast(_), own) => own,
            (_, own) => own.widened(),
        }
    }

    /// The tensors that no output may overlap, the lead first.
    pub fn tensors(&self) -> Vec<Named<'_>> {
        let tensors = self.graph.leaves.iter().filter_map(|leaf| leaf.memory());
        tensors.map(|x| ("x", Some(x))).collect()
    }

    /// Writes the terms themselves, cast to the type of `out`.
    pub fn write(mut self, out: &Tensor) -> Result<()> {
        let node = self.graph.cast(self.node, out.dtype);
        let root = self.graph.root(node);
        evaluate(&mut self.graph, self.lead, &[root], std::slice::from_ref(out))
    }

    /// Combines them over `axes`, in the type of `out` unless that holds positions. `out` and `means` have all the
    /// other axes, and either all of these or none.
    pub fn reduce(
        self,
        rule: Rule,
        divisor: Option<usize>,
        axes: &[usize],
        out: &Tensor,
        means: Option<&Tensor>,
    ) -> Result<()> {
        let Self { mut graph, node, lead } = self;
        let (capabilities, finds) = (lead.capabilities(), matches!(rule, Rule::Winner { .. }));
        let node = if finds { graph.rounded(node) } else { graph.cast(node, out.dtype) };
        resize::materialise(&mut graph)?;
        let reached = graph.reached([node]);
        let room = MAX_OPERANDS.min(capabilities.bindings() - 2);
        let nodes = reached.iter().filter(|&&reached| reached).count();
        if !(1..=room).contains(&graph.operands(&reached).len()) || graph.loops(&reached) > 0 || nodes > MAX_NODES {
            let terms = scratch(&graph, lead, node)?;
            evaluate(&mut graph, lead, &[Root { node, stored: terms.dtype }], std::slice::from_ref(&terms))?;
            graph.replace(node, terms);
        }

        // Plans follow the first operand, so that is the largest.
        let mut leaves = graph.operands(&graph.reached([node]));
        leaves.sort_by_key(|&leaf| {
            Reverse(graph.leaves[leaf].tensor().map_or(0, |x| x.layout.distinct() * x.dtype.size()))
        });
        let operands =
            leaves.iter().map(|&leaf| graph.operand(leaf, capabilities)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let types = leaves.iter().zip(&operands).map(|(&leaf, operand)| (leaf, operand.dtype()));
        let terms = graph.compile(types, [Root { node, stored: graph.dtype(node) }], capabilities);

        let (out, means) = (&*out.for_arithmetic(capabilities), means.map(|means| means.for_arithmetic(capabilities)));
        let (shape, means) = (&graph.shape, means.as_deref());
        let along = |index: usize, written: [usize; 2]| {
            axis(shape[index], written.into_iter().chain(operands.iter().map(|operand| operand.view.strides[index])))
        };
        let kept = (0..shape.len()).filter(|index| !axes.contains(index)).enumerate().map(|(place, index)| {
            let place = if out.rank() == shape.len() { index } else { place };
            along(index, [out.strides()[place], means.map_or(0, |means| means.strides()[place])])
        });
        let reduced = axes.iter().map(|&index| along(index, [0, 0]));
        let reducer = Reducer { rule, dtype: if finds { graph.dtype(node) } else { out.dtype } };
        let reduction = Reduction { op: graph.op, lead, reducer, operands: &operands, divisor, bias: None, means, out };
        reduction.run(
            &reduction.plan(kept.collect(), reduced.collect(), Axis::UNIT, Strategy::Auto),
            StageArgs::Terms(terms),
            None,
        )
    }
}
