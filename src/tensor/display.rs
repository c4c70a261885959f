//! Printing a tensor's values.

use std::fmt;

use super::Tensor;
use crate::{DType, Element, Result};

/// Of a tensor with more elements than this, each long axis shows only so many at both ends.
const WHOLE: usize = 1000;
const EDGE: usize = 3;

/// Its type, shape and values, as NumPy lays them out. A precision, as in `{:.2}`, applies to floats.
///
/// It waits for the device, and reads only the values that it shows. A failed read prints the error.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 20, 3, 4], [2, 2])?;
/// assert_eq!(x.to_string(), "i32[2, 2]\n[[ 1, 20],\n [ 3,  4]]");
/// # Ok::<(), cubeops::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{:?}", self.dtype, self.shape())?;
        if self.is_empty() {
            return f.write_str("[]");
        }
        let is_cut = Vec::from_iter(self.shape().iter().map(|&extent| self.len() > WHOLE && extent > 2 * EDGE));
        match self.shown(&is_cut).and_then(|shown| Ok((shown.texts(f.precision())?, shown))) {
            Ok((texts, shown)) => {
                let width = texts.iter().map(String::len).max().unwrap_or(0);
                nest(f, &texts, shown.shape(), &is_cut, width)
            }
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

impl Tensor {
    /// Without the middle of each axis that `is_cut`.
    fn shown(&self, is_cut: &[bool]) -> Result<Self> {
        let (mut ends, mut shape) = (self.layout.clone(), self.layout.shape.clone());
        for axis in (0..self.rank()).rev().filter(|&axis| is_cut[axis]) {
            ends = ends.split(axis, 2, EDGE);
            ends.strides[axis] = (shape[axis] - EDGE) * self.strides()[axis];
            shape[axis] = 2 * EDGE;
        }
        let shown = self.allocate("display", self.dtype, &shape)?;
        crate::ops::elementwise::copy(&self.with(ends.clone()), &shown.with(super::Layout::contiguous(&ends.shape)))?;
        Ok(shown)
    }

    fn texts(&self, precision: Option<usize>) -> Result<Vec<String>> {
        fn all<T: Element + fmt::Debug>(x: &Tensor, precision: Option<usize>) -> Result<Vec<String>> {
            let text = |value: T| precision.map_or_else(|| format!("{value:?}"), |digits| format!("{value:.digits$?}"));
            Ok(x.to_vec()?.into_iter().map(text).collect())
        }
        match self.dtype {
            DType::Bool => all::<bool>(self, None),
            DType::F64 => all::<f64>(self, precision),
            DType::F32 | DType::F16 | DType::BF16 => all::<f32>(&self.cast(DType::F32).eval()?, precision),
            DType::U64 => all::<u64>(self, None),
            _ => all::<i64>(&self.cast(DType::I64).eval()?, None),
        }
    }
}

/// Writes the `texts` of an array of `shape`, which is the last axes of those that `is_cut` has.
fn nest(f: &mut fmt::Formatter<'_>, texts: &[String], shape: &[usize], is_cut: &[bool], width: usize) -> fmt::Result {
    let Some((&extent, inner)) = shape.split_first() else { return write!(f, "{:>width$}", texts[0]) };
    let axis = is_cut.len() - shape.len();
    let gap = format!(",{}{}", "\n".repeat(inner.len()), " ".repeat(if inner.is_empty() { 1 } else { axis + 1 }));
    f.write_str("[")?;
    for (i, part) in texts.chunks(texts.len() / extent).enumerate() {
        f.write_str(if i > 0 { &gap } else { "" })?;
        if i == EDGE && is_cut[axis] {
            write!(f, "...{gap}")?;
        }
        nest(f, part, inner, is_cut, width)?;
    }
    f.write_str("]")
}
