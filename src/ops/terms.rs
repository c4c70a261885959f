//! What a reduction or a scan combines: a tensor, or an expression that is evaluated on the way.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::error::Text;
use crate::expr::{Graph, Input, Root};
use crate::kernels::expr::{ExpressionLaunch, Node};
use crate::ops::elementwise::map::{evaluate, scratch};
use crate::ops::{resize, validate::Named};
use crate::{DType, Error, Expr, Result, Tensor};

/// The most nodes that are evaluated on the way. A unit has the code for many terms at once.
const MAX_NODES: usize = 48;

pub(crate) struct Terms<'a> {
    graph: Graph<'a>,
    node: usize,
    lead: &'a Tensor,
    /// The leaves that a kernel reads, once the terms [`fit`](Self::fit) it.
    leaves: SmallVec<[usize; 4]>,
}

impl<'a> Terms<'a> {
    pub fn new(op: Text, expr: &'a Expr) -> Result<Self> {
        Self::of(Graph::new(op), expr)
    }

    /// For a call whose capabilities are those of another operand.
    pub fn beside(op: Text, expr: &'a Expr, lead: &'a Tensor) -> Result<Self> {
        let mut graph = Graph::new(op);
        graph.lead = Some(lead);
        Self::of(graph, expr)
    }

    fn of(mut graph: Graph<'a>, expr: &'a Expr) -> Result<Self> {
        let node = graph.add(expr, None)?;
        let lacks = "the expression has no tensor to name its device";
        let lead = graph.lead.ok_or(Error::Expression { op: graph.op, lacks })?;
        graph.expect_support(lead)?;
        Ok(Self { graph, node, lead, leaves: SmallVec::new() })
    }

    pub fn op(&self) -> Text {
        self.graph.op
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

    /// Whether `out` asks for totals in the terms' own integer type.
    pub fn wraps_into(&self, out: &Tensor) -> bool {
        out.dtype.is_integer() && out.dtype == self.dtype()
    }

    /// The narrowest type that is known to hold the terms of a result of `dtype`.
    pub fn held_by(&self, dtype: DType) -> DType {
        match self.graph.nodes[self.node] {
            (_, own) if own != dtype && dtype == DType::F16 => dtype,
            (Node::Operand(_) | Node::Cast(_), own) => own,
            (_, own) => own.widened(),
        }
    }

    /// The tensors that no output may overlap, the first of the expression first.
    pub fn tensors(&self, name: Text) -> Vec<Named<'_>> {
        self.graph.leaves.iter().filter_map(|leaf| leaf.memory()).map(|x| (name, Some(x))).collect()
    }

    pub fn cast(&mut self, dtype: DType) {
        self.node = self.graph.cast(self.node, dtype);
    }

    /// Rounds computed halves, as before a comparison.
    pub fn round(&mut self) {
        self.node = self.graph.rounded(self.node);
    }

    /// Writes the terms themselves, cast to the type of `out`.
    pub fn write(mut self, out: &Tensor) -> Result<()> {
        self.cast(out.dtype);
        let root = self.graph.root(self.node);
        evaluate(&mut self.graph, self.lead, &[root], std::slice::from_ref(out))
    }

    /// Evaluates them into scratch memory first, unless a kernel with `room` for so many operands can.
    pub fn fit(&mut self, room: usize) -> Result<()> {
        let Self { ref mut graph, node, lead, .. } = *self;
        resize::materialise(graph)?;
        let reached = graph.reached([node]);
        let nodes = reached.iter().filter(|&&reached| reached).count();
        self.leaves = graph.operands(&reached);
        if !(1..=room).contains(&self.leaves.len()) || graph.loops(&reached) > 0 || nodes > MAX_NODES {
            let terms = scratch(graph, lead, node)?;
            evaluate(graph, lead, &[Root { node, stored: terms.dtype }], std::slice::from_ref(&terms))?;
            graph.replace(node, terms);
            self.leaves = graph.operands(&graph.reached([node]));
        }
        // Plans follow the first operand, so that is the largest.
        let bytes = |leaf: usize| graph.leaves[leaf].tensor().map_or(0, |x| x.layout.distinct() * x.dtype.size());
        self.leaves.sort_by_key(|&leaf| Reverse(bytes(leaf)));
        Ok(())
    }

    /// What that kernel reads.
    pub fn operands(&self) -> Result<SmallVec<[Input<'_>; 2]>> {
        self.leaves.iter().map(|&leaf| self.graph.operand(leaf, self.lead.capabilities())).collect()
    }

    /// What it evaluates of those `operands`.
    pub fn compile(&self, operands: &[Input]) -> ExpressionLaunch {
        let types = self.leaves.iter().zip(operands).map(|(&leaf, operand)| (leaf, operand.dtype()));
        self.graph.compile(types, [Root { node: self.node, stored: self.dtype() }], self.lead.capabilities())
    }
}
