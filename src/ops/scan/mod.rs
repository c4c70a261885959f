//! Running sums, products and extremes along an axis.

mod launch;
pub(crate) mod plan;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::launch::Scanning;
use self::plan::{Plan, Problem};
use crate::error::{Text, expect_option};
use crate::kernels::numeric::{Reducer, Rule, one};
use crate::ops::{terms::Terms, validate::output};
use crate::tensor::layout::{Axis, resolve_axes};
use crate::{DType, Error, Expr, Result, Tensor};

const OP: &str = "scan";

/// What [`scan`](crate::scan) computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ScanOp {
    /// Running sums. Narrow integers and `bool` give 32 bits, and integers wrap.
    Sum,
    /// Running products. Narrow integers give 32 bits, and integers wrap.
    Prod,
    /// The least element so far. A NaN wins.
    Min,
    /// The greatest element so far. A NaN wins.
    Max,
}

impl ScanOp {
    /// Every scan.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// This scan along an axis, from its start, with each element in its own result.
    pub const fn along(self, axis: isize) -> Scan {
        Scan { kind: self, axis, exclusive: false, reverse: false, dtype: None }
    }

    /// The bits of the value that an exclusive scan of `dtype` starts from, in the type that it is computed in.
    fn start(self, dtype: DType) -> u64 {
        let (wide, ones) = (dtype.widened(), u64::MAX >> (64 - dtype.bits()));
        match self {
            Self::Sum => 0,
            Self::Prod => one(wide),
            Self::Min if dtype.is_float() => wide.infinity(),
            Self::Max if dtype.is_float() => wide.infinity() | 1 << (wide.bits() - 1),
            Self::Min if dtype == DType::Bool => 1,
            Self::Min => ones >> u32::from(dtype.is_signed()),
            Self::Max if dtype.is_signed() => !(ones >> 1),
            Self::Max => 0,
        }
    }
}

/// The options of [`scan`](crate::scan).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scan {
    /// The operator.
    pub kind: ScanOp,
    /// The axis to run along.
    pub axis: isize,
    /// Leave each element out of its own result. The first is then 0, 1, or the type's greatest or least value.
    #[serde(default)]
    pub exclusive: bool,
    /// Run from the end of the axis.
    #[serde(default)]
    pub reverse: bool,
    /// For sums and products: the result's type, to which each element is cast first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
}

impl Scan {
    /// Leaves each element out of its own result.
    pub const fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Runs from the end of the axis.
    pub const fn reverse(self) -> Self {
        Self { reverse: true, ..self }
    }

    /// Casts each element to `dtype`, and gives the results in that type.
    pub const fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }
}

/// The running results of a tensor or an [`Expr`] along an axis, with the types of [`reduce`](crate::reduce). Repeated
/// runs give the same bits.
///
/// ```
/// use cubeops::{ScanOp, Tensor, scan};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[3, 1, 4, 1], [4])?;
/// assert_eq!(scan(&x, ScanOp::Sum.along(0))?.to_vec::<i32>()?, [3, 4, 8, 9]);
/// assert_eq!(scan(&x, ScanOp::Max.along(0).reverse())?.to_vec::<i32>()?, [4, 4, 4, 1]);
/// assert_eq!(scan(x.greater(1), ScanOp::Sum.along(0).exclusive())?.to_vec::<u32>()?, [0, 1, 1, 2]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn scan(x: impl Into<Expr>, options: Scan) -> Result<Tensor> {
    scanning(OP, &x.into(), options, None)
}

/// As [`scan`], into `out`. A sum or a product of narrow integers wraps into an `out` of their own type.
pub fn scan_into(x: impl Into<Expr>, options: Scan, out: &Tensor) -> Result<()> {
    scanning(OP, &x.into(), options, Some(out)).map(drop)
}

pub(crate) fn scanning(op: Text, x: &Expr, options: Scan, out: Option<&Tensor>) -> Result<Tensor> {
    let mut terms = Terms::new(op, x)?;
    let (axis, dtype) = validate(op, &terms, options)?;
    let dtype = out.filter(|out| options.dtype.is_none() && terms.wraps_into(out)).map_or(dtype, Tensor::dtype);
    let result = output(op, out, dtype, terms.shape(), &terms.tensors("x"))?;
    if result.is_empty() {
        return Ok(result);
    }
    let rule = match options.kind {
        ScanOp::Sum => Rule::Sum,
        ScanOp::Prod => Rule::product(dtype),
        ScanOp::Min | ScanOp::Max => Rule::Extreme { greatest: options.kind == ScanOp::Max, nan_wins: true },
    };
    terms.cast(dtype);
    terms.fit(1)?;
    let (lead, operands) = (terms.lead(), terms.operands()?);
    let (out, operand) = (&*result.for_arithmetic(lead.capabilities()), &operands[0]);
    let along = |axis: usize| Axis::of([&out.layout, &operand.view], axis);
    let problem = Problem {
        kept: (0..out.rank()).filter(|&other| other != axis).map(along).collect(),
        axis: along(axis),
        offsets: [out.layout.offset, operand.view.offset],
        size: out.dtype.size().max(operand.dtype().size()),
        reducer: Reducer { rule, dtype: out.dtype },
        reverse: options.reverse,
    };
    let plan = &Plan::new(problem, lead.capabilities(), lead.tuning());
    let start = options.exclusive.then(|| options.kind.start(dtype));
    Scanning { plan, operand, terms: &terms }.scan(out, start)?;
    Ok(result)
}

/// The axis, and the result's type.
fn validate(op: Text, terms: &Terms, options: Scan) -> Result<(usize, DType)> {
    let (from, capabilities) = (terms.dtype(), terms.lead().capabilities());
    let axis = resolve_axes(op, &[options.axis], terms.shape().len())?[0];
    let totals = matches!(options.kind, ScanOp::Sum | ScanOp::Prod);
    if let Some(dtype) = options.dtype {
        let expected = if totals { "a number" } else { "absent for `min` and `max`" };
        expect_option(op, "dtype", format_args!("{dtype}"), totals && dtype != DType::Bool, expected)?;
    } else if options.kind == ScanOp::Prod && from == DType::Bool {
        return Err(Error::Type { op, name: "x", dtype: from, expected: "a number" });
    }
    let dtype = options.dtype.unwrap_or(if totals { from.total() } else { from });
    capabilities.require(op, from, false)?;
    capabilities.require(op, dtype, false).map(|()| (axis, dtype))
}
