//! Checking expressions: their types, their shape, and the distinct nodes that they have.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Expr, Kind, MAX_NODES, MAX_OPERANDS, Number, Term};
use crate::error::{Text, expect_within};
use crate::kernels::{expr::Node, numeric::Domain};
use crate::tensor::layout::{Dims, Layout, broadcast_shape, count, resolve_axes};
use crate::{BinaryOp, DType, Error, Resized, Result, Tensor};

/// Where an operand's values come from.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every source is a tensor")]
pub(crate) enum Source<'a> {
    Tensor(Cow<'a, Tensor>),
    Resized(&'a Resized),
    Index(isize),
    Supplied,
}

#[derive(Clone)]
pub(crate) struct Leaf<'a> {
    pub source: Source<'a>,
    /// The type that its elements are read as.
    pub dtype: DType,
}

impl Leaf<'_> {
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Source::Tensor(x) = &self.source { Some(x) } else { None }
    }

    /// The tensor that it reads, if any.
    pub fn memory(&self) -> Option<&Tensor> {
        if let Source::Resized(resized) = self.source { Some(&resized.x) } else { self.tensor() }
    }

    /// Its offsets in a result of `shape`. Those of an index are its values.
    pub fn view(&self, op: Text, shape: &[usize]) -> Result<Layout> {
        if let Some(x) = self.tensor() {
            return x.layout.broadcast(op, shape);
        }
        let mut strides = Dims::from_elem(0, shape.len());
        if let Source::Index(axis) = self.source {
            let axis = resolve_axes("index", &[axis], shape.len())?[0];
            expect_within("index", shape[axis] as u128, "elements along the axis", u32::MAX.into())?;
            strides[axis] = 1;
        }
        Ok(Layout { shape: shape.into(), strides, offset: 0 })
    }

    fn is(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && match (&self.source, &other.source) {
                (Source::Tensor(a), Source::Tensor(b)) => a.is_same_view(b),
                (Source::Resized(a), Source::Resized(b)) => a.is(b),
                (Source::Index(a), Source::Index(b)) => a == b,
                _ => false,
            }
    }
}

/// Valid expressions as one list, in which a node comes after its arguments and equal ones are one.
pub(crate) struct Graph<'a> {
    pub op: Text,
    /// An operand holds its place in `leaves`, and a number its place in `numbers`.
    pub nodes: SmallVec<[(Node, DType); 8]>,
    pub leaves: SmallVec<[Leaf<'a>; 2]>,
    /// Each as it was given, and the bits of its [widened](DType::widened) type.
    pub(super) numbers: SmallVec<[(Number, u64); 2]>,
    /// What all the operands broadcast to.
    pub shape: Dims,
    /// The operand whose client and capabilities count: the first tensor.
    pub lead: Option<&'a Tensor>,
    /// Some `f16` is taken as its bits, or the reverse.
    pub reinterprets: bool,
    /// The nodes that the user wrote, and that of each shared term by the type that it was asked for in.
    written: SmallVec<[usize; 8]>,
    seen: HashMap<(*const Term, Option<DType>), usize>,
}

fn is_half(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() == 2
}

/// Refuses an argument of a type that an operator does not take.
fn expect_domain(op: Text, name: Text, domain: Domain, dtype: DType) -> Result<()> {
    let (holds, expected) = match domain {
        Domain::Compared => (true, ""),
        Domain::IntegersOrBool => (!dtype.is_float(), "an integer or bool for this operator"),
        Domain::Integers => (dtype.is_integer(), "an integer for this operator"),
        Domain::Floats => (dtype.is_float(), "a float for this operator: `cast` it first"),
        Domain::Numbers => (dtype != DType::Bool, "a number for this operator: `cast` it first"),
    };
    if holds { Ok(()) } else { Err(Error::Type { op, name, dtype, expected }) }
}

impl<'a> Graph<'a> {
    pub fn new(op: Text) -> Self {
        let (nodes, leaves, numbers, shape, written, seen) = Default::default();
        Self { op, nodes, leaves, numbers, shape, lead: None, reinterprets: false, written, seen }
    }

    /// Adds an expression, and gives its node. One of host numbers alone takes the type `beside`.
    pub fn add(&mut self, expr: &'a Expr, beside: Option<DType>) -> Result<usize> {
        let key = (Arc::as_ptr(&expr.0), expr.0.dtype.or(beside));
        let is_shared = Arc::strong_count(&expr.0) > 1 && expr.0.depth > 2;
        if let Some(&node) = self.seen.get(&key) {
            return Ok(node);
        }
        let node = self.lower(&expr.0.kind, key.1)?;
        self.seen.extend(is_shared.then_some((key, node)));
        self.written.extend((!self.written.contains(&node)).then_some(node));
        expect_within(self.op, self.written.len() as u128, "nodes in an expression", MAX_NODES as u128)?;
        Ok(node)
    }

    pub fn dtype(&self, node: usize) -> DType {
        self.nodes[node].1
    }

    /// Refuses a shape or more tensors than a call may have, an index of no axis, and arithmetic that the device lacks.
    pub fn expect_support(&self, lead: &Tensor) -> Result<()> {
        let capabilities = lead.capabilities();
        lead.check_shape(self.op, &self.shape)?;
        let mut indices = self.leaves.iter().filter(|leaf| matches!(leaf.source, Source::Index(_)));
        indices.try_for_each(|leaf| leaf.view(self.op, &self.shape).map(drop))?;
        let is_new = |&(i, leaf): &(usize, &Leaf)| {
            let same = |other: &Leaf| Leaf { dtype: leaf.dtype, ..other.clone() }.is(leaf);
            leaf.memory().is_some() && !self.leaves[..i].iter().any(same)
        };
        if self.leaves.len() > MAX_OPERANDS {
            let tensors = self.leaves.iter().enumerate().filter(is_new).count();
            expect_within(self.op, tensors as u128, "tensors in an expression", MAX_OPERANDS as u128)?;
        }
        self.nodes.iter().try_for_each(|&(node, to)| match node {
            Node::Binary(op, a, _) => {
                capabilities.require(self.op, self.dtype(a), matches!(op, BinaryOp::Pow | BinaryOp::Atan2))
            }
            Node::Unary(_, a) | Node::Activation(_, a) => capabilities.require(self.op, self.dtype(a), false),
            // Other casts work on words.
            Node::Cast(a)
                if (self.dtype(a) == DType::F64 && to != DType::Bool)
                    || (to.is_float() && self.dtype(a) != DType::Bool) =>
            {
                [self.dtype(a), to].into_iter().try_for_each(|dtype| capabilities.require(self.op, dtype, false))
            }
            _ => Ok(()),
        })
    }

    /// The dense layout of a result: in the memory order of the first operand that has all its elements.
    pub fn layout(&self) -> Layout {
        let order = |leaf: &Leaf| {
            let (model, shape) = match &leaf.source {
                Source::Tensor(x) => (&x.layout, x.shape()),
                Source::Resized(resized) => (&resized.x.layout, resized.shape()),
                _ => return None,
            };
            let padded =
                Dims::from_iter(std::iter::repeat_n(1, self.shape.len() - shape.len()).chain(model.shape.clone()));
            let fills = count(shape) == count(&self.shape) && !model.repeats();
            Some(model.broadcast(self.op, &padded).ok().filter(|_| fills)?.order())
        };
        let row_major = || (0..self.shape.len()).rev().collect();
        Layout::ordered(&self.shape, self.leaves.iter().find_map(order).unwrap_or_else(row_major))
    }

    /// The node's value as another type. A half's is not rounded first.
    pub fn cast(&mut self, a: usize, to: DType) -> usize {
        let from = self.dtype(a);
        // Narrow integers are exact in `f32`, and a last rounding from there can be left to the store.
        let a = if is_half(to) && from.size() <= 2 && !from.is_float() { self.cast(a, DType::F32) } else { a };
        if from == to { a } else { self.push(Node::Cast(a), to) }
    }

    /// The node's value, rounded if it is of a half type.
    pub fn rounded(&mut self, a: usize) -> usize {
        match self.nodes[a] {
            (Node::Operand(_) | Node::Cast(_) | Node::Bitcast(_), _) => a,
            (Node::Number(number), dtype) if is_half(dtype) => {
                self.number(self.numbers[number].0, dtype, true).expect("a half holds any number")
            }
            (_, dtype) if is_half(dtype) => self.push(Node::Cast(a), dtype),
            _ => a,
        }
    }

    fn push(&mut self, node: Node, dtype: DType) -> usize {
        find_or_push(&mut self.nodes, (node, dtype), PartialEq::eq)
    }

    fn number(&mut self, value: Number, dtype: DType, rounded: bool) -> Result<usize> {
        let number = find_or_push(&mut self.numbers, (value, value.bits(self.op, dtype, rounded)?), PartialEq::eq);
        Ok(self.push(Node::Number(number), dtype))
    }

    fn leaf(&mut self, source: Source<'a>, dtype: DType) -> usize {
        let leaf = find_or_push(&mut self.leaves, Leaf { source, dtype }, Leaf::is);
        self.push(Node::Operand(leaf), dtype)
    }

    /// Notes a tensor that the result of `shape` rests on.
    fn meet(&mut self, x: &'a Tensor, shape: &[usize]) -> Result<()> {
        x.expect_beside(self.op, "operand", self.lead.get_or_insert(x))?;
        self.shape = broadcast_shape(self.op, &self.shape, shape)?;
        Ok(())
    }

    /// `dtype` is that of the value, if anything gives it one.
    fn lower(&mut self, kind: &'a Kind, dtype: Option<DType>) -> Result<usize> {
        Ok(match *kind {
            Kind::Tensor(ref x) => {
                self.meet(x, x.shape())?;
                self.leaf(Source::Tensor(Cow::Borrowed(x)), x.dtype)
            }
            Kind::Resized(ref resized) => {
                self.meet(&resized.x, resized.shape())?;
                let y = self.leaf(Source::Resized(resized), resized.dtype());
                self.cast(y, DType::F32)
            }
            Kind::Supplied(dtype) => self.leaf(Source::Supplied, dtype),
            Kind::Index(axis) => self.leaf(Source::Index(axis), DType::U32),
            Kind::Number(value) => {
                let lacks = "a host number has no type. Put it beside a tensor, or `cast` it";
                let dtype = dtype.ok_or(Error::Expression { op: self.op, lacks })?;
                self.number(value, dtype, false)?
            }
            Kind::Unary(op, ref x) => {
                let x = self.add(x, dtype.filter(|_| !op.is_test()))?;
                expect_domain(op.into(), "x", op.domain(), self.dtype(x))?;
                self.push(Node::Unary(op, x), if op.is_test() { DType::Bool } else { self.dtype(x) })
            }
            Kind::Activation(activation, ref x) => {
                let x = self.add(x, dtype)?;
                let domain = if activation.is_smooth() { Domain::Floats } else { Domain::Numbers };
                expect_domain(activation.into(), "x", domain, self.dtype(x))?;
                self.push(Node::Activation(activation, x), self.dtype(x))
            }
            Kind::Binary(op, ref a, ref b) => self.binary(op, a, b, dtype.filter(|_| !op.is_comparison()))?,
            Kind::Where(ref c, ref a, ref b) => {
                let c = self.add(c, Some(DType::Bool))?;
                if self.dtype(c) != DType::Bool {
                    let expected = "bool, as from a comparison";
                    return Err(Error::Type { op: "if_else", name: "condition", dtype: self.dtype(c), expected });
                }
                let (a, b) = self.pair("if_else", a, b, dtype)?;
                self.push(Node::Where(c, a, b), self.dtype(a))
            }
            Kind::Cast(to, ref x) => {
                let x = self.add(x, Some(to)).map(|x| self.rounded(x))?;
                // A stored `bool` may be any byte.
                if to == DType::Bool { self.push(Node::Cast(x), to) } else { self.cast(x, to) }
            }
            Kind::Bitcast(to, ref x) => self.add(x, None).and_then(|x| self.bitcast(x, to))?,
            Kind::Broadcast(ref shape, ref x) => {
                self.shape = broadcast_shape(self.op, &self.shape, shape)?;
                self.add(x, dtype)?
            }
            Kind::TooDeep => {
                let limit = MAX_NODES as u128;
                return Err(Error::TooLarge {
                    op: self.op,
                    size: limit + 1,
                    unit: "nodes or more in an expression",
                    limit,
                });
            }
        })
    }

    /// Two values of one type.
    fn pair(&mut self, op: Text, a: &'a Expr, b: &'a Expr, beside: Option<DType>) -> Result<(usize, usize)> {
        let beside = a.0.dtype.or(b.0.dtype).or(beside);
        let (a, b) = (self.add(a, beside)?, self.add(b, beside)?);
        let (expected, dtype) = (self.dtype(a), self.dtype(b));
        if dtype == expected { Ok((a, b)) } else { Err(Error::TypeMismatch { op, name: "b", dtype, expected }) }
    }

    fn binary(&mut self, op: BinaryOp, a: &'a Expr, b: &'a Expr, beside: Option<DType>) -> Result<usize> {
        let divides_integers = op == BinaryOp::Div && beside.is_some_and(DType::is_integer);
        for (name, side) in [("a", a), ("b", b)].into_iter().filter(|_| divides_integers) {
            if let Some(value) = side.0.float {
                let expected = "an integer in a division of integers, which drops the fraction. To keep it, first \
                    `cast` the tensor to a float";
                return Err(Error::option(op.into(), name, value, expected));
            }
        }
        let (a, b) = self.pair(op.into(), a, b, beside)?;
        expect_domain(op.into(), "a", op.domain(), self.dtype(a))?;
        if op.is_comparison() {
            let node = Node::Binary(op, self.rounded(a), self.rounded(b));
            return Ok(self.push(node, DType::Bool));
        }
        // CubeCL takes `x - x` for 0, even of an infinity or a NaN, and its SPIR-V for `x % x` fails in the driver.
        let cancels = matches!(
            op,
            BinaryOp::Sub | BinaryOp::SquaredDifference | BinaryOp::Rem | BinaryOp::Mod | BinaryOp::FloorDiv
        );
        let b = if a == b && cancels && self.dtype(a).is_float() { self.opaque(b)? } else { b };
        Ok(self.push(Node::Binary(op, a, b), self.dtype(a)))
    }

    /// A float node's value, which no compiler can tell to be the same: its maximum with a host number of -inf.
    fn opaque(&mut self, a: usize) -> Result<usize> {
        let least = self.number(Number::Given(f64::NEG_INFINITY.into()), self.dtype(a), false)?;
        Ok(self.push(Node::Binary(BinaryOp::Max, a, least), self.dtype(a)))
    }

    fn bitcast(&mut self, x: usize, to: DType) -> Result<usize> {
        let (node, from) = self.nodes[x];
        if from.size() != to.size() {
            return Err(Error::Type { op: "bitcast", name: "x", dtype: from, expected: "of the new type's size" });
        }
        self.reinterprets |= from == DType::F16 || to == DType::F16;
        Ok(match node {
            _ if from == to => self.rounded(x),
            // Widening a half would lose the bits of a signalling NaN.
            Node::Operand(leaf) if self.leaves[leaf].tensor().is_some() => {
                self.leaf(self.leaves[leaf].source.clone(), to)
            }
            Node::Bitcast(inner) => self.bitcast(inner, to)?,
            // Driver 580 converts a float whose low bytes alone are stored, unless an integer step comes between.
            Node::Unary(..) | Node::Activation(..) | Node::Binary(..) | Node::Cast(_)
                if from.is_float() && from.size() >= 4 =>
            {
                let (bits, zero) = (self.push(Node::Bitcast(x), to), self.number(Number::Given(0.into()), to, false)?);
                self.push(Node::Binary(BinaryOp::Xor, bits, zero), to)
            }
            _ => self.push(Node::Bitcast(x), to),
        })
    }
}

/// The place of an item in a list, to which it is added unless the `same` is there.
fn find_or_push<A: smallvec::Array>(
    list: &mut SmallVec<A>,
    item: A::Item,
    same: fn(&A::Item, &A::Item) -> bool,
) -> usize {
    list.iter().position(|other| same(other, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
