//! Picking slices or elements by their positions.

use super::{along_axis, expect_elementwise, indexed_axis, spliced};
use crate::error::Text;
use crate::expr::Input;
use crate::ops::elementwise::{self, fill};
use crate::ops::validate::output;
use crate::tensor::layout::{Dims, Layout};
use crate::{DType, Result, Scalar, Tensor};

/// The slices of `x` along `axis` that `indices` name, as NumPy's `take` gives them: the axes of `indices` stand in that
/// axis's place.
///
/// Indices have any integer type, and a negative one counts from the end. One out of range gives NaN, the least signed
/// value, the greatest unsigned one, or true.
///
/// ```
/// use cubeops::{Tensor, gather};
/// # let client = cubeops::connect("auto")?;
/// let table = Tensor::from_slice(&client, &[10u8, 11, 20, 21, 30, 31], [3, 2])?;
/// let tokens = Tensor::from_slice(&client, &[1i64, -1, 7], [3])?;
/// assert_eq!(gather(&table, &tokens, 0)?.to_vec::<u8>()?, [20, 21, 30, 31, 255, 255]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn gather(x: &Tensor, indices: &Tensor, axis: isize) -> Result<Tensor> {
    gathering("gather", x, indices, axis, false, None)
}

/// As [`gather`], into `out`.
pub fn gather_into(x: &Tensor, indices: &Tensor, axis: isize, out: &Tensor) -> Result<()> {
    gathering("gather", x, indices, axis, false, Some(out)).map(drop)
}

/// For each of the `indices`, the element of `x` that has its coordinates, and that position along `axis`. This is
/// `torch.gather`, which turns the positions from a sort into data.
///
/// ```
/// use cubeops::{Sort, Tensor, argsort, gather_elements};
/// # let client = cubeops::connect("auto")?;
/// let scores = Tensor::from_slice(&client, &[0.2f32, 0.7, 0.9, 0.1], [2, 2])?;
/// let labels = Tensor::from_slice(&client, &[1, 2, 3, 4], [2, 2])?;
/// let order = argsort(&scores, Sort::descending())?;
/// assert_eq!(gather_elements(&labels, &order, -1)?.to_vec::<i32>()?, [2, 1, 3, 4]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn gather_elements(x: &Tensor, indices: &Tensor, axis: isize) -> Result<Tensor> {
    gathering("gather_elements", x, indices, axis, true, None)
}

/// As [`gather_elements`], into `out`.
pub fn gather_elements_into(x: &Tensor, indices: &Tensor, axis: isize, out: &Tensor) -> Result<()> {
    gathering("gather_elements", x, indices, axis, true, Some(out)).map(drop)
}

fn gathering(
    op: Text,
    x: &Tensor,
    indices: &Tensor,
    axis: isize,
    elements: bool,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let axis = indexed_axis(op, x, indices, axis)?;
    let gather = if elements {
        expect_elementwise(op, x, indices, axis)?;
        Gather::elements(x, indices, axis)
    } else {
        Gather::slices(x, indices, axis)
    };
    let out = output(op, out, x.dtype, &gather.x.view.shape, &[("x", Some(x)), ("indices", Some(indices))])?;
    gather.write(missing(x.dtype), &out).map(|()| out)
}

/// The bits of the element that an index out of range gives.
fn missing(dtype: DType) -> u64 {
    match dtype {
        DType::Bool => 1,
        _ if dtype.is_signed() => 1 << (dtype.bits() - 1),
        _ if dtype.is_unsigned() => u64::MAX >> (64 - dtype.bits()),
        _ => Scalar::Float(f64::NAN).to_bits(dtype).expect("any float type has it"),
    }
}

/// A valid gather. Both views have the result's shape.
pub(super) struct Gather<'a> {
    /// The operand whose capabilities count.
    lead: &'a Tensor,
    /// Where each result would lie at position 0 of the indexed axis.
    x: Input<'a>,
    indices: Input<'a>,
    /// Of that axis.
    extent: usize,
    stride: usize,
}

impl<'a> Gather<'a> {
    fn new(x: &'a Tensor, indices: &'a Tensor, axis: usize, views: [Layout; 2]) -> Self {
        let ([own, named], extent) = (views, x.shape()[axis]);
        Self {
            lead: x,
            x: Input { view: own, ..Input::whole(x) },
            indices: Input { view: named, ..Input::whole(indices) },
            extent,
            stride: if extent > 1 { x.strides()[axis] } else { 0 },
        }
    }

    pub fn slices(x: &'a Tensor, indices: &'a Tensor, axis: usize) -> Self {
        let own = spliced(&x.layout, axis, (indices.shape(), &Dims::from_elem(0, indices.rank())));
        Self::new(x, indices, axis, [own, along_axis(&indices.layout, x.shape(), axis)])
    }

    fn elements(x: &'a Tensor, indices: &'a Tensor, axis: usize) -> Self {
        let mut own = Layout { shape: indices.shape().into(), ..x.layout.clone() };
        own.strides[axis] = 0;
        Self::new(x, indices, axis, [own, indices.layout.clone()])
    }

    /// Of the `u32` positions themselves, along an axis of `extent`.
    pub fn positions(lead: &'a Tensor, indices: &'a Tensor, extent: usize) -> Self {
        let view = Layout { shape: indices.shape().into(), strides: Dims::from_elem(0, indices.rank()), offset: 0 };
        Self { lead, x: Input { tensor: None, view }, indices: Input::whole(indices), extent, stride: 1 }
    }

    /// An index out of range gives the bits `missing`.
    pub fn write(self, missing: u64, out: &Tensor) -> Result<()> {
        if self.extent == 0 || out.is_empty() {
            return fill(self.lead, missing, out);
        }
        elementwise::gather(self.lead, [self.x, self.indices], (self.extent, self.stride), missing, out)
    }
}
