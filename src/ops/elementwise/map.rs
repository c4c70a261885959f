//! Evaluating expressions: in one launch, or in as few as the device's limits allow.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Call, copy};
use crate::error::{Text, expect_within};
use crate::expr::{Graph, Leaf, MAX_RESULTS, Root, Source};
use crate::ops::resize;
use crate::{Error, Expr, Result, Tensor, tensor::layout::Layout};

/// The most nodes with loops in one launch.
const MAX_LOOPS: usize = 4;
/// Such a node takes about as long to compile as so many others.
const LOOP_NODES: usize = 60;

type Few<T> = SmallVec<[T; 1]>;

/// Evaluates up to four expressions in one pass, in which what they have in common is read and computed once.
///
/// All their operands broadcast to one shape, which every result has.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[3, -4], [2])?;
/// let size = x.abs();
/// let [doubled, large] = cubeops::map([&size * 2, size.greater(3)])?;
/// assert_eq!((doubled.to_vec::<i32>()?, large.to_vec::<bool>()?), (vec![6, 8], vec![false, true]));
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn map<const N: usize>(expressions: [impl Into<Expr>; N]) -> Result<[Tensor; N]> {
    let mut results = allocating("map", None, &expressions.map(Into::into))?.into_iter();
    Ok(std::array::from_fn(|_| results.next().expect("there is a result for each expression")))
}

/// As [`map`], into an output for each expression. Those have one shape, to which the operands broadcast.
///
/// An output may be the very view that an operand is. Every expression still sees the old values.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4], [2, 2])?;
/// let (left, right) = (x.slice(1, ..1)?, x.slice(1, 1..)?);
/// cubeops::map_into([(&left + &right, &left), (&left - &right, &right)])?;
/// assert_eq!(x.to_vec::<i32>()?, [3, -1, 7, -1]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn map_into<const N: usize>(results: [(impl Into<Expr>, &Tensor); N]) -> Result<()> {
    let outs = results.each_ref().map(|result| result.1);
    writing("map", &results.map(|result| result.0.into()), &outs)
}

/// `device` is a tensor of the client to use, if the expressions have none.
pub(crate) fn allocating(op: Text, device: Option<&Tensor>, expressions: &[Expr]) -> Result<Few<Tensor>> {
    expect_within(op, expressions.len() as u128, "results", MAX_RESULTS as u128)?;
    let mut graph = Graph::new(op);
    let nodes = expressions.iter().map(|expr| graph.add(expr, None)).collect::<Result<Few<_>>>()?;
    let Some(lead) = graph.lead.or(device) else {
        let lacks = "the expression has no tensor to name its device. Use `eval_into`";
        return if nodes.is_empty() { Ok(Few::new()) } else { Err(Error::Expression { op, lacks }) };
    };
    graph.expect_support(lead)?;
    let outs = nodes.iter().map(|&node| lead.allocate_as(op, graph.dtype(node), graph.layout()));
    let outs = outs.collect::<Result<Few<_>>>()?;
    let roots = Few::from_iter(nodes.iter().map(|&node| graph.root(node)));
    evaluate(&mut graph, lead, &roots, &outs).map(|()| outs)
}

pub(crate) fn writing(op: Text, expressions: &[Expr], outs: &[&Tensor]) -> Result<()> {
    expect_within(op, expressions.len() as u128, "results", MAX_RESULTS as u128)?;
    let Some(&first) = outs.first() else { return Ok(()) };
    let mut graph = Graph::new(op);
    let mut roots = Few::new();
    for (expr, out) in expressions.iter().zip(outs) {
        let node = graph.add(expr, Some(out.dtype))?;
        out.expect_dtype(op, "out", graph.dtype(node))?;
        out.expect_shape(op, "out", first.shape())?;
        roots.push(graph.root(node));
    }
    let fits = |(&own, &extent): (&usize, &usize)| own == extent || own == 1;
    if graph.shape.len() > first.rank() || !graph.shape.iter().rev().zip(first.shape().iter().rev()).all(fits) {
        first.expect_shape(op, "out", &graph.shape)?;
    }
    graph.shape = first.shape().into();
    let lead = graph.lead.unwrap_or(first);
    graph.expect_support(lead)?;
    let mut written = Few::new();
    for (k, &out) in outs.iter().enumerate() {
        let reads = |leaf: &'_ Leaf| leaf.tensor().is_some_and(|x| x.is_same_view(out));
        let operands = graph.leaves.iter().filter(|leaf| !reads(leaf)).map(|leaf| ("an operand", leaf.memory()));
        let earlier = outs[..k].iter().map(|&other| ("another output", Some(other)));
        out.expect_beside(op, "out", lead)?;
        out.expect_writable(op, "out", &SmallVec::<[_; 4]>::from_iter(operands.chain(earlier)))?;
        // In place, the result depends on what the output held.
        written.push(if graph.leaves.iter().any(reads) { out.clone() } else { out.to_rewrite() });
        graph.reinterprets |= graph.leaves.iter().any(|leaf| reads(leaf) && leaf.dtype != out.dtype);
    }
    evaluate(&mut graph, lead, &roots, &written)
}

/// Writes valid `roots` to `outs`, which have one shape.
pub(crate) fn evaluate(graph: &mut Graph, lead: &Tensor, roots: &[Root], outs: &[Tensor]) -> Result<()> {
    if outs[0].is_empty() || resize::write_fused(graph, lead, roots, outs)? {
        return Ok(());
    }
    resize::materialise(graph)?;
    let capabilities = lead.capabilities();
    let is_written = |x: &Tensor| outs.iter().any(|out| out.is_same_view(x));
    let reached = graph.reached(roots.iter().map(|root| root.node));
    let tensors = graph.operands(&reached).into_iter().filter_map(|leaf| graph.leaves[leaf].tensor());
    let bound = tensors.filter(|x| !is_written(x)).count();
    if bound + outs.len() * capabilities.bindings_of_output() <= capabilities.bindings()
        && graph.loops(&reached) <= MAX_LOOPS
    {
        return launch(graph, lead, roots, outs);
    }
    // Each result takes launches of its own, and must not see what an earlier one wrote.
    for leaf in graph.leaves.iter_mut().filter(|_| outs.len() > 1) {
        if let Some(x) = leaf.tensor().filter(|x| is_written(x)) {
            let kept = lead.allocate_as(graph.op, x.dtype, Layout::ordered(x.shape(), x.layout.order()))?;
            copy(&x.clone().planned_as(lead), &kept)?;
            leaf.source = Source::Tensor(Cow::Owned(kept));
        }
    }
    let room = capabilities.bindings().saturating_sub(capabilities.bindings_of_output());
    for (&root, out) in roots.iter().zip(outs) {
        spill(graph, lead, root.node, room)?;
        launch(graph, lead, &[root], std::slice::from_ref(out))?;
    }
    Ok(())
}

/// Evaluates parts of an expression into scratch tensors, until one launch with `room` for tensors can do the rest.
fn spill(graph: &mut Graph, lead: &Tensor, root: usize, room: usize) -> Result<()> {
    let load = |graph: &Graph, node: usize| {
        let reached = graph.reached([node]);
        let tensors = graph.operands(&reached).into_iter().filter(|&leaf| graph.leaves[leaf].tensor().is_some());
        // In parts of a whole launch.
        (tensors.count() * MAX_LOOPS).max(graph.loops(&reached) * room)
    };
    // A part that is stored can add a tensor to any node that shares it, so each search starts again.
    let overloaded = |graph: &Graph| {
        let reached = graph.reached([root]);
        (0..=root).find(|&node| reached[node] && load(graph, node) > room * MAX_LOOPS)
    };
    while let Some(node) = overloaded(graph) {
        let computed =
            graph.nodes[node].0.arguments().into_iter().filter(|&a| !graph.nodes[a].0.arguments().is_empty());
        let part = computed.max_by_key(|&part| load(graph, part)).expect("three tensors fit in any launch");
        store(graph, lead, part)?;
    }
    Ok(())
}

/// Evaluates a node that fits one launch into a scratch tensor, which then stands for it. Halves stay unrounded.
fn store(graph: &mut Graph, lead: &Tensor, node: usize) -> Result<()> {
    let scratch = scratch(graph, lead, node)?;
    launch(graph, lead, &[Root { node, stored: scratch.dtype }], std::slice::from_ref(&scratch))?;
    graph.replace(node, scratch);
    Ok(())
}

/// A tensor for a node's values, with one element along each axis where those repeat.
pub(crate) fn scratch(graph: &Graph, lead: &Tensor, node: usize) -> Result<Tensor> {
    let views =
        graph.operands(&graph.reached([node])).into_iter().map(|leaf| graph.leaves[leaf].view(graph.op, &graph.shape));
    let (views, mut layout) = (views.collect::<Result<Vec<_>>>()?, graph.layout());
    let order = layout.order();
    for axis in (0..graph.shape.len()).filter(|&axis| views.iter().all(|view| view.strides[axis] == 0)) {
        layout.shape[axis] = 1;
    }
    let dtype = graph.dtype(node);
    let dtype = if dtype.is_float() { dtype.widened() } else { dtype };
    lead.allocate_as(graph.op, dtype, Layout::ordered(&layout.shape, order))
}

/// One launch.
fn launch(graph: &Graph, lead: &Tensor, roots: &[Root], outs: &[Tensor]) -> Result<()> {
    let capabilities = lead.capabilities();
    let reached = graph.reached(roots.iter().map(|root| root.node));
    let leaves = graph.operands(&reached);
    let written = Few::from_iter(roots.iter().zip(outs).map(|(root, out)| graph.bound(out, root.stored, capabilities)));
    let mut inputs = SmallVec::<[_; 2]>::new();
    for &leaf in &leaves {
        inputs.push(graph.operand(leaf, capabilities)?);
    }
    let operands = leaves.iter().zip(&inputs).map(|(&leaf, input)| (leaf, input.dtype()));
    let results = roots.iter().zip(&written).map(|(root, out)| Root { stored: out.dtype, ..*root });
    let expression = graph.compile(operands, results, capabilities);
    let nodes = expression.program.nodes.len() + LOOP_NODES * graph.loops(&reached);
    Call { lead, inputs: &inputs, outs: &written }.run(expression, nodes)
}
