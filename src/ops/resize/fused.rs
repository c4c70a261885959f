//! A resize within an expression, which the resizing kernel then evaluates on the way out.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::coordinates::{CoordinateTransform, Mapping};
use super::launch::Pass;
use super::{passes, plan::MAX_OPERANDS, validate, write};
use crate::error::Text;
use crate::expr::{Graph, Root, Source};
use crate::tensor::layout::{Layout, resolve_axes};
use crate::tensor::views::resolve_range;
use crate::{DType, Interpolate, Resize, Result, Tensor, Upsample};

/// A resized tensor that is not yet made. In an [`Expr`](crate::Expr) its values are unrounded `f32`s, and the rest of
/// the expression is evaluated in the same pass.
///
/// ```
/// use cubeops::{DType, Interpolate, Tensor};
/// # let client = cubeops::connect("auto")?;
/// let pixels = Tensor::from_slice(&client, &[0u8, 2], [1, 1, 1, 2])?;
/// let middle = pixels.interpolated(Interpolate::bilinear().size([1, 4]))?.slice(-1, 1..3)?;
/// assert_eq!((middle * 2.0).cast(DType::I32).eval()?.to_vec::<i32>()?, [1, 3]);
/// # Ok::<(), cubeops::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "it does nothing until an expression of it is evaluated"]
pub struct Resized {
    op: Text,
    pub(crate) x: Tensor,
    mapping: Arc<Mapping>,
}

impl fmt::Debug for Resized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resized({:?} to {:?})", self.x, self.shape())
    }
}

impl Tensor {
    /// [`upsample`](crate::upsample), as an operand of an expression.
    pub fn upsampled(&self, options: impl Borrow<Upsample>) -> Result<Resized> {
        Resized::new("upsample", self, options.borrow())
    }

    /// [`resize`](crate::resize), as an operand of an expression.
    pub fn resized(&self, options: impl Borrow<Resize>) -> Result<Resized> {
        Resized::new("resize", self, options.borrow())
    }

    /// [`interpolate`](crate::interpolate), as an operand of an expression.
    pub fn interpolated(&self, options: impl Borrow<Interpolate>) -> Result<Resized> {
        Resized::new("interpolate", self, options.borrow())
    }
}

impl Resized {
    fn new(op: Text, x: &Tensor, options: &impl CoordinateTransform) -> Result<Self> {
        Ok(Self { op, x: x.clone(), mapping: Arc::new(validate(op, x, options)?) })
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.mapping.shape
    }

    /// A range of one axis, such as for a crop. The rest is never computed.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        let axis = resolve_axes("slice", &[axis], self.x.rank())?[0];
        let range = resolve_range("slice", range, self.shape()[axis])?;
        let (mut x, mut mapping) = (self.x.clone(), Mapping::clone(&self.mapping));
        let old = mapping.windows[axis].clone();
        let [start, end] = [old.start, old.end].map(|bound| bound.clamp(range.start, range.end));
        match &mut mapping.filters[axis] {
            Some(filter) => {
                let first = filter.slab.as_ref().map_or(0, |slab| slab.start) + start.saturating_sub(old.start);
                filter.slab = Some(first..first + end.saturating_sub(start));
            }
            None => x = x.slice(axis as isize, range.clone())?,
        }
        (mapping.shape[axis], mapping.windows[axis]) = (range.len(), start - range.start..end - range.start);
        Ok(Self { op: self.op, x, mapping: Arc::new(mapping) })
    }

    /// The input, if no axis changes.
    pub(crate) fn unchanged(&self) -> Option<&Tensor> {
        self.mapping.filters.iter().all(Option::is_none).then_some(&self.x)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.mapping, &other.mapping)
    }

    /// The type that kernels make its values in.
    pub(crate) fn dtype(&self) -> DType {
        if self.x.dtype.size() <= 2 { DType::F32 } else { self.x.dtype }
    }
}

/// Evaluates an expression by the kernel of the one resize in it, and says whether that could be done.
pub(crate) fn write_fused(graph: &Graph, lead: &Tensor, roots: &[Root], outs: &[Tensor]) -> Result<bool> {
    let mut resizes = graph.leaves.iter().enumerate().filter_map(|(index, leaf)| match leaf.source {
        Source::Resized(resized) => Some((index, resized)),
        _ => None,
    });
    let (Some((y, Resized { op, x, mapping })), None, &[root], [out]) = (resizes.next(), resizes.next(), roots, outs)
    else {
        return Ok(false);
    };
    let (capabilities, reached) = (lead.capabilities(), graph.reached([root.node]));
    let others = Vec::from_iter(graph.operands(&reached).into_iter().filter(|&leaf| leaf != y));
    let filters = Vec::from_iter(mapping.filters.iter().map(Option::as_ref));
    // The input and the table take a binding each.
    let fits = others.len() <= MAX_OPERANDS.min(capabilities.bindings() - 2 - capabilities.bindings_of_output())
        && graph.loops(&reached) == 0
        && graph.leaves[y].dtype == DType::F32
        && mapping.shape[..] == *out.shape()
        && mapping.windows.iter().zip(out.shape()).all(|(window, &extent)| window.len() == extent)
        && passes::one_serves(&filters)
        && !others.iter().filter_map(|&leaf| graph.leaves[leaf].tensor()).any(|x| x.is_same_view(out));
    if !fits {
        return Ok(false);
    }
    let out = graph.bound(out, root.stored, capabilities);
    let operands = others.iter().map(|&leaf| graph.operand(leaf, capabilities)).collect::<Result<Vec<_>>>()?;
    let types = [(y, DType::F32)].into_iter().chain(others.iter().zip(&operands).map(|(&leaf, x)| (leaf, x.dtype())));
    let expression = graph.compile(types, [Root { stored: out.dtype, ..root }], capabilities);
    let x = x.for_arithmetic(capabilities).into_owned().planned_as(lead);
    Pass::new(op, &x, &filters, None, &out, Some(&operands)).launch(Some(expression)).map(|()| true)
}

/// Makes each resize among a graph's operands a tensor.
pub(crate) fn materialise(graph: &mut Graph) -> Result<()> {
    for leaf in &mut graph.leaves {
        if let Source::Resized(Resized { op, x, mapping }) = leaf.source {
            let y = x.allocate_as(op, leaf.dtype, Layout::ordered(&mapping.shape, x.layout.order()))?;
            write(op, x, mapping, &y)?;
            leaf.source = Source::Tensor(Cow::Owned(y));
        }
    }
    Ok(())
}
