//! From a graph to what a kernel takes: a program, its numbers and its operands.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Expr, Graph, Leaf, Source};
use crate::error::Text;
use crate::kernels::expr::{ExpressionLaunch, Listing, Node, Program};
use crate::kernels::numeric::UnaryOp;
use crate::{Activation, BinaryOp, Capabilities, DType, Result, Tensor, tensor::layout::Layout};

/// A result: the node to evaluate, and the type that its value is stored as.
#[derive(Clone, Copy)]
pub(crate) struct Root {
    pub node: usize,
    pub stored: DType,
}

/// An operand as a kernel reads it, in the result's shape.
pub(crate) struct Input<'a> {
    /// Without one, the values are the view's offsets.
    pub tensor: Option<Cow<'a, Tensor>>,
    pub view: Layout,
}

impl<'a> Input<'a> {
    pub fn whole(x: &'a Tensor) -> Self {
        Self { tensor: Some(Cow::Borrowed(x)), view: x.layout.clone() }
    }

    pub fn dtype(&self) -> DType {
        self.tensor.as_ref().map_or(DType::U32, |x| x.dtype)
    }
}

/// Some nodes of a graph, as a set.
pub(crate) type Reached = SmallVec<[bool; 16]>;

impl Graph<'_> {
    /// A node as a result, less a last step that the store makes anyway.
    pub fn root(&self, node: usize) -> Root {
        let is_single = |dtype: DType| dtype.widened() == DType::F32;
        match self.nodes[node] {
            (Node::Bitcast(a), _) => Root { node: a, stored: self.dtype(a) },
            (Node::Cast(a), to) if is_single(to) && is_single(self.dtype(a)) => Root { node: a, stored: to },
            (_, stored) => Root { node, stored },
        }
    }

    /// Whether the `roots` rest on each node.
    pub fn reached(&self, roots: impl IntoIterator<Item = usize>) -> Reached {
        let mut reached = Reached::from_elem(false, self.nodes.len());
        roots.into_iter().for_each(|root| reached[root] = true);
        for node in (0..reached.len()).rev() {
            if reached[node] {
                self.nodes[node].0.arguments().into_iter().for_each(|argument| reached[argument] = true);
            }
        }
        reached
    }

    /// The leaves among some nodes, in the order in which they were written.
    pub fn operands(&self, reached: &[bool]) -> SmallVec<[usize; 4]> {
        let leaf =
            |(&(node, _), &reached)| if let (Node::Operand(leaf), true) = (node, reached) { Some(leaf) } else { None };
        self.nodes.iter().zip(reached).filter_map(leaf).collect()
    }

    /// How many of some nodes have a loop. Software drivers end a unit's loops after 65,535 turns in all.
    pub fn loops(&self, reached: &[bool]) -> usize {
        let has_loop = |&(&(node, dtype), &reached): &(&(Node, DType), &bool)| match node {
            _ if !reached => false,
            Node::Binary(BinaryOp::Rem | BinaryOp::Mod | BinaryOp::FloorDiv, ..) => dtype.is_float(),
            Node::Binary(BinaryOp::Pow, ..) => dtype.is_integer(),
            Node::Unary(UnaryOp::Erf, _) | Node::Activation(Activation::Gelu, _) => dtype == DType::F64,
            _ => false,
        };
        self.nodes.iter().zip(reached).filter(has_loop).count()
    }

    /// Makes a node an operand, whose values `tensor` holds.
    pub fn replace(&mut self, node: usize, tensor: Tensor) {
        self.nodes[node].0 = Node::Operand(self.leaves.len());
        self.leaves.push(Leaf { dtype: tensor.dtype, source: Source::Tensor(Cow::Owned(tensor)) });
    }

    /// The view by which a kernel of this graph reaches a tensor's elements as `dtype`.
    pub fn bound<'x>(&self, x: &'x Tensor, dtype: DType, capabilities: &Capabilities) -> Cow<'x, Tensor> {
        match self.reinterprets {
            _ if dtype != x.dtype => Cow::Owned(x.retyped(dtype)),
            true => Cow::Borrowed(x),
            false => x.for_arithmetic(capabilities),
        }
    }

    /// A leaf that is a tensor or an index.
    pub fn operand(&self, leaf: usize, capabilities: &Capabilities) -> Result<Input<'_>> {
        let leaf = &self.leaves[leaf];
        let tensor = leaf.tensor().map(|x| self.bound(x, leaf.dtype, capabilities));
        Ok(Input { tensor, view: leaf.view(self.op, &self.shape)? })
    }

    /// The kernel's argument for some `results`. `operands` has each leaf that they rest on, and the type of its view.
    pub fn compile(
        &self,
        operands: impl IntoIterator<Item = (usize, DType)>,
        results: impl IntoIterator<Item = Root> + Clone,
        capabilities: &Capabilities,
    ) -> ExpressionLaunch {
        let (leaves, formats): (SmallVec<[usize; 4]>, _) =
            operands.into_iter().map(|(leaf, dtype)| (leaf, capabilities.format(dtype))).unzip();
        let mut listing = Listing { operands: formats, fused: capabilities.fused_multiply_add, ..Listing::default() };
        let mut numbers = SmallVec::<[u32; 8]>::new();
        let mut places = SmallVec::<[usize; 16]>::from_elem(0, self.nodes.len());
        // Each use of a number is an argument of its own, so that two which happen to be equal make no other kernel.
        let mut place = |listing: &mut Listing, places: &[usize], node: usize| {
            let (Node::Number(number), dtype) = self.nodes[node] else { return places[node] };
            listing.nodes.push((Node::Number(numbers.len()), capabilities.format(dtype)));
            numbers.extend((0..dtype.size().div_ceil(4)).map(|word| (self.numbers[number].1 >> (32 * word)) as u32));
            listing.nodes.len() - 1
        };
        let reached = self.reached(results.clone().into_iter().map(|root| root.node));
        for (index, &(node, dtype)) in self.nodes.iter().enumerate().filter(|&(index, _)| reached[index]) {
            let node = match node {
                Node::Number(_) => continue,
                Node::Operand(leaf) => Node::Operand(leaves.iter().take_while(|&&other| other != leaf).count()),
                _ => node.map(|argument| place(&mut listing, &places, argument)),
            };
            places[index] = listing.nodes.len();
            listing.nodes.push((node, capabilities.format(dtype)));
        }
        for Root { node, stored } in results {
            let node = place(&mut listing, &places, node);
            listing.results.push((node, capabilities.format(stored)));
        }
        ExpressionLaunch { numbers: numbers.into_iter().collect(), program: Program::new(listing) }
    }
}

/// An expression of [supplied](Expr::supplied) values, which are stored as these `types`.
pub(crate) fn compile_supplied(
    op: Text,
    expr: &Expr,
    types: &[DType],
    capabilities: &Capabilities,
) -> Result<ExpressionLaunch> {
    let mut graph = Graph::new(op);
    let node = graph.add(expr, None)?;
    Ok(graph.compile(types.iter().copied().enumerate(), [Root { node, stored: graph.dtype(node) }], capabilities))
}
