//! Shapes, strides and merged axes, with no device in sight.

use smallvec::SmallVec;

use crate::{Error, Result};

/// The most axes that a tensor has.
pub const MAX_RANK: usize = 8;

/// One number for each axis. Layout operations split up to two more off.
pub(crate) type Dims = SmallVec<[usize; MAX_RANK + 2]>;

/// Where a view's elements lie in its buffer, counted in elements.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

/// Each launch clones several, and a `SmallVec` clones itself element by element.
impl Clone for Layout {
    fn clone(&self) -> Self {
        Self { shape: Dims::from_slice(&self.shape), strides: Dims::from_slice(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Dense and row-major.
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::ordered(shape, (0..shape.len()).rev())
    }

    /// Dense, with the axes in `order`, innermost first.
    pub fn ordered(shape: &[usize], order: impl IntoIterator<Item = usize>) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut stride = 1usize;
        for axis in order {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Self { shape: shape.into(), strides, offset: 0 }
    }

    /// The axes in memory order, innermost first. Those with no order of their own keep their row-major place.
    pub fn order(&self) -> Dims {
        let placed = |axis: &usize| self.shape[*axis] > 1 && self.strides[*axis] > 0;
        let mut sorted: Dims = (0..self.shape.len()).rev().filter(placed).collect();
        sorted.sort_by_key(|&axis| self.strides[axis]);
        let mut sorted = sorted.into_iter();
        (0..self.shape.len())
            .rev()
            .map(|axis| if placed(&axis) { sorted.next().unwrap_or(axis) } else { axis })
            .collect()
    }

    pub fn len(&self) -> usize {
        count(&self.shape)
    }

    /// Its elements, less those that it repeats.
    pub fn distinct(&self) -> usize {
        count_distinct(&self.shape, &self.strides)
    }

    /// One past the last element's index, or 0 if there is none. Saturates.
    pub fn end(&self) -> usize {
        if self.len() == 0 {
            return 0;
        }
        let steps = self.shape.iter().zip(&self.strides).map(|(extent, stride)| (extent - 1).saturating_mul(*stride));
        steps.fold(self.offset.saturating_add(1), usize::saturating_add)
    }

    pub fn is_contiguous(&self) -> bool {
        self.len() == 0 || self.same_strides(&Self::contiguous(&self.shape))
    }

    /// Whether the view is broadcast along some axis.
    pub fn repeats(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&extent, &stride)| extent > 1 && stride == 0)
    }

    /// Whether two views of one shape step alike.
    pub fn same_strides(&self, other: &Self) -> bool {
        (0..self.shape.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == other.strides[axis])
    }

    /// Its first element, as a list.
    pub fn single(&self) -> Self {
        Self { offset: self.offset, ..Self::contiguous(&[1]) }
    }

    /// The view with the given axes of this one.
    pub fn select(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        let (shape, strides) = axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, offset: self.offset }
    }

    /// `len` elements of an axis, from `start`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = len;
        if view.len() > 0 {
            view.offset += start * self.strides[axis];
        }
        view
    }

    /// An axis as two: `outer` groups of `inner` elements, which may not reach past its end.
    pub fn split(&self, axis: usize, outer: usize, inner: usize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = inner;
        view.shape.insert(axis, outer);
        view.strides.insert(axis, self.strides[axis].saturating_mul(inner));
        view
    }

    /// The view repeated to `shape`, by NumPy's rules.
    pub fn broadcast(&self, op: &'static str, shape: &[usize]) -> Result<Self> {
        let refused = || Error::Broadcast { op, from: self.shape.to_vec(), to: shape.to_vec() };
        let added = shape.len().checked_sub(self.shape.len()).ok_or_else(refused)?;
        let mut strides = Dims::from_elem(0, shape.len());
        for (axis, &extent) in self.shape.iter().enumerate() {
            if extent == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if extent != 1 {
                return Err(refused());
            }
        }
        Ok(Self { shape: shape.into(), strides, offset: self.offset })
    }

    /// The same elements in row-major order as another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut view = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.len() == 0 {
            return Some(view);
        }
        // Each new axis must lie within one of the merged old ones.
        let mut old = merge((0..self.shape.len()).rev().map(|axis| Axis::of([self], axis))).into_iter();
        let mut rest = Axis { extent: 1, strides: [1] };
        for axis in (0..shape.len()).rev() {
            rest = if rest.extent == 1 && shape[axis] > 1 { old.next()? } else { rest };
            view.strides[axis] = rest.extent.is_multiple_of(shape[axis]).then_some(rest.strides[0])?;
            rest = Axis { extent: rest.extent / shape[axis], strides: [rest.strides[0].saturating_mul(shape[axis])] };
        }
        Some(view)
    }
}

/// The elements of a shape. Saturates.
pub(crate) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// The elements of a view, less those that a stride of 0 repeats. Saturates.
pub(crate) fn count_distinct(shape: &[usize], strides: &[usize]) -> usize {
    let extents = shape.iter().zip(strides).map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent });
    extents.fold(1, usize::saturating_mul)
}

/// The widths of vectors, from `most` down to 1.
pub(crate) fn halvings(most: usize) -> impl Iterator<Item = usize> {
    (0..=most.ilog2()).rev().map(|bits| 1 << bits)
}

/// The shape that two broadcast to.
pub(crate) fn broadcast_shape(op: &'static str, a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return Err(Error::Broadcast { op, from: a.to_vec(), to: b.to_vec() });
        }
    }
    Ok(shape)
}

/// Distinct axes, with negative ones counted from the end.
pub(crate) fn resolve_axes(op: &'static str, axes: &[isize], rank: usize) -> Result<Dims> {
    let mut resolved = Dims::new();
    for &axis in axes {
        let index = if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
        if index >= rank || resolved.contains(&index) {
            let expected = if index < rank { "distinct" } else { "from minus the rank to one less than it" };
            return Err(Error::Axes { op, axes: axes.to_vec(), rank, expected });
        }
        resolved.push(index);
    }
    Ok(resolved)
}

/// Every axis, in some order.
pub(crate) fn resolve_permutation(op: &'static str, axes: &[isize], rank: usize) -> Result<Dims> {
    if axes.len() != rank {
        return Err(Error::Axes { op, axes: axes.to_vec(), rank, expected: "a permutation of all its axes" });
    }
    resolve_axes(op, axes, rank)
}

/// An axis that `N` views share, with the stride of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis<const N: usize> {
    pub extent: usize,
    pub strides: [usize; N],
}

/// Axes, innermost first.
pub(crate) type Axes<const N: usize> = SmallVec<[Axis<N>; MAX_RANK]>;

impl<const N: usize> Axis<N> {
    /// An axis of extent 1.
    pub const UNIT: Self = Self { extent: 1, strides: [0; N] };

    /// Axis number `axis` of views that have the same extent there.
    pub fn of(views: [&Layout; N], axis: usize) -> Self {
        Self { extent: views[0].shape[axis], strides: views.map(|view| view.strides[axis]) }
    }

    /// The axis as only some of the views see it.
    pub fn pick<const M: usize>(&self, views: [usize; M]) -> Axis<M> {
        Axis { extent: self.extent, strides: views.map(|view| self.strides[view]) }
    }
}

/// The same walk over the fewest axes: without unit ones, and with neighbours joined where every view allows.
pub(crate) fn merge<const N: usize>(axes: impl IntoIterator<Item = Axis<N>>) -> Axes<N> {
    let mut merged = Axes::<N>::new();
    for axis in axes.into_iter().filter(|axis| axis.extent != 1) {
        match merged.last_mut() {
            Some(inner) if inner.strides.map(|stride| stride.wrapping_mul(inner.extent)) == axis.strides => {
                inner.extent *= axis.extent
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The elements that some axes span.
pub(crate) fn volume<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_drops_unit_axes_and_joins_what_every_view_allows() {
        let axis = |extent, strides| Axis { extent, strides };
        let merged = merge([axis(4, [1, 0]), axis(1, [9, 9]), axis(3, [4, 0]), axis(2, [12, 1])]);
        assert_eq!(merged[..], [axis(12, [1, 0]), axis(2, [12, 1])]);
    }
}
