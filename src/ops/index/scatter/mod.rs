//! Combining slices or elements into the places that their indices name.

mod launch;
mod plan;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::launch::Call;
use super::{along_axis, expect_elementwise, indexed_axis};
use crate::error::Text;
use crate::kernels::numeric::Rule;
use crate::ops::{elementwise::copy, validate::output};
use crate::{DType, Result, Tensor};

/// How [`scatter`](crate::scatter) combines an element with its updates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ScatterOp {
    /// The last update takes its place.
    #[default]
    Replace,
    /// The sum. Half types are added in `f32` and rounded once, and integers wrap.
    Add,
    /// The least. A NaN wins.
    Min,
    /// The greatest. A NaN wins.
    Max,
}

impl ScatterOp {
    /// Every operator.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// With indices that are positions along this axis.
    pub const fn along(self, axis: isize) -> Scatter {
        Scatter { axis, reduce: self }
    }
}

/// The options of [`scatter`](crate::scatter) and [`scatter_elements`](crate::scatter_elements).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scatter {
    /// The axis that the indices are positions along.
    pub axis: isize,
    /// The operator.
    #[serde(default)]
    pub reduce: ScatterOp,
}

/// `x`, with slice `j` of `updates` combined into slice `indices[j]`. With `Add` it is the gradient of a
/// [`gather`](crate::gather).
///
/// The indices are a list of any integer type. A negative one counts from the end, and one out of range is skipped.
/// Repeated runs give the same bits.
///
/// ```
/// use cubeops::{ScatterOp, Tensor, scatter};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::zeros(&client, cubeops::DType::I32, [3, 2])?;
/// let tokens = Tensor::from_slice(&client, &[2, 0, 2], [3])?;
/// let updates = Tensor::from_slice(&client, &[1, 2, 3, 4, 5, 6], [3, 2])?;
/// assert_eq!(scatter(&x, &tokens, &updates, ScatterOp::Add.along(0))?.to_vec::<i32>()?, [3, 4, 0, 0, 6, 8]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn scatter(x: &Tensor, indices: &Tensor, updates: &Tensor, options: Scatter) -> Result<Tensor> {
    scattering("scatter", [x, indices, updates], options, false, None)
}

/// As [`scatter`], into `out`. That may be the very view that `x` is, and then only the named slices are touched.
pub fn scatter_into(x: &Tensor, indices: &Tensor, updates: &Tensor, options: Scatter, out: &Tensor) -> Result<()> {
    scattering("scatter", [x, indices, updates], options, false, Some(out)).map(drop)
}

/// As [`scatter`], with an index for each element of `updates`: the element goes to its own coordinates, and that
/// position along the axis. It undoes [`gather_elements`](crate::gather_elements).
///
/// ```
/// use cubeops::{ScatterOp, Tensor, scatter_elements};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::zeros(&client, cubeops::DType::F32, [2, 3])?;
/// let labels = Tensor::from_slice(&client, &[2u32, 0], [2, 1])?;
/// let ones = Tensor::full(&client, cubeops::DType::F32, [2, 1], 1)?;
/// let one_hot = scatter_elements(&x, &labels, &ones, ScatterOp::Replace.along(1))?;
/// assert_eq!(one_hot.to_vec::<f32>()?, [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn scatter_elements(x: &Tensor, indices: &Tensor, updates: &Tensor, options: Scatter) -> Result<Tensor> {
    scattering("scatter_elements", [x, indices, updates], options, true, None)
}

/// As [`scatter_elements`], into `out`, which may be the very view that `x` is.
pub fn scatter_elements_into(
    x: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    options: Scatter,
    out: &Tensor,
) -> Result<()> {
    scattering("scatter_elements", [x, indices, updates], options, true, Some(out)).map(drop)
}

fn scattering(
    op: Text,
    operands: [&Tensor; 3],
    options: Scatter,
    elements: bool,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let [x, indices, updates] = operands;
    let axis = indexed_axis(op, x, indices, options.axis)?;
    // The indices, with an element for each update.
    let lists = if elements {
        expect_elementwise(op, x, indices, axis)?;
        indices.layout.clone()
    } else {
        indices.expect_form(op, "indices", indices.rank() == 1, "a list, of rank 1")?;
        along_axis(&indices.layout, x.shape(), axis)
    };
    updates.expect_beside(op, "updates", x)?;
    updates.expect_dtype(op, "updates", x.dtype)?;
    updates.expect_shape(op, "updates", &lists.shape)?;
    updates.expect_positions(op, axis)?;
    let rule = match options.reduce {
        ScatterOp::Replace => None,
        ScatterOp::Add => Some(Rule::Sum),
        ScatterOp::Min | ScatterOp::Max => {
            Some(Rule::Extreme { greatest: options.reduce == ScatterOp::Max, nan_wins: true })
        }
    };
    x.expect_type(op, "x", x.dtype != DType::Bool || rule != Some(Rule::Sum), "a number to add to")?;
    rule.map_or(Ok(()), |_| x.capabilities().require(op, x.dtype, false))?;

    let others = [("x", Some(x)), ("indices", Some(indices)), ("updates", Some(updates))];
    let in_place = out.filter(|out| out.is_same_view(x) && out.dtype == x.dtype);
    let out = match in_place {
        Some(out) => out.expect_writable(op, "out", &others[1..]).map(|()| out.clone()),
        None => output(op, out, x.dtype, x.shape(), &others),
    }?;
    let source = in_place.is_none().then_some(x);
    if updates.is_empty() || x.is_empty() {
        source.map_or(Ok(()), |x| copy(x, &out))?;
    } else {
        Call { op, lead: x, x: source, indices: &indices.with(lists), updates, out: &out, axis, rule }.run()?;
    }
    Ok(out)
}
