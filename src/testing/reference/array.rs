//! Host tensors: operands, views of them, and results.

use core::fmt;

use super::number::{decode, encode};
use crate::{DType, Scalar};

/// A dense row-major tensor on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents.
    pub shape: Vec<usize>,
    /// Its elements, little-endian.
    pub bytes: Vec<u8>,
}

impl Array {
    /// The array whose element at row-major index `i` is `f(i)`. Floats round and integers wrap.
    pub fn from_fn(dtype: DType, shape: &[usize], mut f: impl FnMut(usize) -> Scalar) -> Self {
        Self::from_bits(dtype, shape, |i| encode(dtype, f(i)))
    }

    /// The array whose element at row-major index `i` has the low bits of `f(i)`.
    pub fn from_bits(dtype: DType, shape: &[usize], mut f: impl FnMut(usize) -> u64) -> Self {
        let mut bytes = vec![0; count(shape) * dtype.size()];
        for (i, element) in bytes.chunks_exact_mut(dtype.size()).enumerate() {
            element.copy_from_slice(&f(i).to_le_bytes()[..dtype.size()]);
        }
        Self { dtype, shape: shape.to_vec(), bytes }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        count(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bits of the element at a row-major index.
    pub fn bits(&self, i: usize) -> u64 {
        let size = self.dtype.size();
        self.bytes[i * size..][..size].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The value of the element at a row-major index.
    pub fn get(&self, i: usize) -> Scalar {
        decode(self.dtype, self.bits(i))
    }

    /// The whole array, as an operand.
    pub fn view(&self) -> View<'_> {
        let strides: Vec<usize> = (1..=self.shape.len()).map(|next| count(&self.shape[next..])).collect();
        self.strided(&self.shape, &strides, 0)
    }

    /// Any view of this array's elements, taken as a flat buffer.
    pub fn strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> View<'_> {
        View { buffer: self, dtype: self.dtype, shape: shape.to_vec(), strides: strides.to_vec(), offset }
    }
}

/// A strided view of an [`Array`]: how every operation takes its operands.
#[derive(Clone)]
pub struct View<'a> {
    buffer: &'a Array,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

impl View<'_> {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Where in the buffer the element at a row-major index lies.
    pub fn position(&self, mut i: usize) -> usize {
        let mut position = self.offset;
        for (extent, stride) in self.shape.iter().zip(&self.strides).rev() {
            position += i % extent * stride;
            i /= extent;
        }
        position
    }

    /// The bits of the element at a row-major index.
    pub fn bits(&self, i: usize) -> u64 {
        if self.dtype == self.buffer.dtype {
            self.buffer.bits(self.position(i))
        } else {
            encode(self.dtype, self.get(i))
        }
    }

    /// The value of the element at a row-major index.
    pub fn get(&self, i: usize) -> Scalar {
        self.buffer.get(self.position(i))
    }

    /// The same values, for an operation to compute with as `f64` and leave unrounded.
    pub(crate) fn as_f64(&self) -> Self {
        Self { dtype: DType::F64, ..self.clone() }
    }

    /// An axis that may count from the end, counted from the start.
    pub(super) fn axis(&self, axis: isize) -> usize {
        resolve(axis, self.shape.len())
    }

    /// The view whose axis `i` is this one's `axes[i]`.
    pub(super) fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self }
    }

    /// This view repeated to fill `shape`, by NumPy's rule.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.shape.len()];
        strides.extend(self.shape.iter().zip(&self.strides).map(|(&n, &stride)| if n == 1 { 0 } else { stride }));
        Self { shape: shape.to_vec(), strides, ..*self }
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} with strides {:?} at offset {}", self.dtype(), self.shape, self.strides, self.offset)
    }
}

/// The result of an operation. Each element is worked out when it is asked for.
pub struct Expected<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents.
    pub shape: Vec<usize>,
    element: Box<dyn Fn(usize) -> u64 + Send + Sync + 'a>,
}

impl<'a> Expected<'a> {
    /// The result whose element at row-major index `i` has the bits `element(i)`.
    pub fn new(dtype: DType, shape: Vec<usize>, element: impl Fn(usize) -> u64 + Send + Sync + 'a) -> Self {
        Self { dtype, shape, element: Box::new(element) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        count(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bits of the element at a row-major index.
    pub fn bits(&self, i: usize) -> u64 {
        (self.element)(i)
    }

    /// Works out every element.
    pub fn to_array(&self) -> Array {
        Array::from_bits(self.dtype, &self.shape, |i| self.bits(i))
    }
}

/// A copy of a view.
impl<'a> From<View<'a>> for Expected<'a> {
    fn from(view: View<'a>) -> Self {
        Self::new(view.dtype(), view.shape.clone(), move |i| view.bits(i))
    }
}

impl fmt::Debug for Expected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expected").field("dtype", &self.dtype).field("shape", &self.shape).finish_non_exhaustive()
    }
}

/// The number of elements in a shape. An empty shape's other extents may be of any size.
pub(super) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// The shape that two broadcast to.
pub(super) fn broadcast_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let padded = |shape: &[usize]| [&vec![1; a.len().max(b.len()) - shape.len()], shape].concat();
    padded(a).into_iter().zip(padded(b)).map(|(a, b)| if a == 1 { b } else { a }).collect()
}

/// An axis that may count from the end, counted from the start. One that is out of range stays so.
pub(crate) fn resolve(axis: isize, rank: usize) -> usize {
    if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize }
}

/// The coordinates of a row-major index.
pub(super) fn unravel<Shape: AsMut<[usize]>>(mut i: usize, mut shape: Shape) -> Shape {
    for extent in shape.as_mut().iter_mut().rev() {
        (i, *extent) = (i / *extent, i % *extent);
    }
    shape
}

/// The row-major index of coordinates.
pub(super) fn ravel<Shape: AsRef<[usize]>>(coordinates: Shape, shape: Shape) -> usize {
    coordinates.as_ref().iter().zip(shape.as_ref()).fold(0, |i, (coordinate, extent)| i * extent + coordinate)
}
