//! The options of `binary`, sorting and reductions. Resizing has its own.

use serde::{Deserialize, Serialize};

use crate::{Activation, BinaryOp, DType, ReduceOp};

/// What [`binary`](crate::binary) computes. A bare [`BinaryOp`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    /// The operator.
    pub kind: BinaryOp,
    /// Applied to the result, before it is rounded.
    pub activation: Option<Activation>,
    /// The type in which a comparison writes its 0 or 1, in place of `bool`.
    pub result: Option<DType>,
}

impl From<BinaryOp> for Binary {
    fn from(kind: BinaryOp) -> Self {
        Self { kind, activation: None, result: None }
    }
}

impl BinaryOp {
    /// This operator, followed by an activation.
    pub fn then(self, activation: Activation) -> Binary {
        Binary { activation: Some(activation), ..self.into() }
    }

    /// This comparison, with its 0 or 1 written as a `dtype`.
    pub fn result(self, dtype: DType) -> Binary {
        Binary { result: Some(dtype), ..self.into() }
    }
}

/// How to sort. Each algorithm handles every length, with the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// Bitonic for rows that fit in shared memory, radix for longer ones.
    #[default]
    Auto,
    /// Bitonic networks.
    Bitonic,
    /// A radix sort, least significant byte first.
    Radix,
}

/// The options of [`sort`](crate::sort), [`argsort`](crate::argsort) and [`sort_pairs`](crate::sort_pairs).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sort {
    /// The axis to sort along. The default is the last.
    pub axis: isize,
    /// Greatest first.
    pub descending: bool,
    /// `[low, high]`: compare only bits `low..high` of an unsigned key.
    pub bits: Option<[u32; 2]>,
    /// The algorithm.
    pub algorithm: Algorithm,
}

impl Default for Sort {
    fn default() -> Self {
        Self::ascending()
    }
}

impl Sort {
    /// Least first, along the last axis.
    pub const fn ascending() -> Self {
        Self { axis: -1, descending: false, bits: None, algorithm: Algorithm::Auto }
    }

    /// Greatest first, along the last axis.
    pub const fn descending() -> Self {
        Self { descending: true, ..Self::ascending() }
    }

    /// Along another axis.
    pub const fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }
}

/// The options of [`top_k`](crate::top_k). A bare `k` converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopK {
    /// How many to keep: 0 to the axis's length.
    pub k: usize,
    /// The axis to select along. The default is the last.
    #[serde(default = "last_axis")]
    pub axis: isize,
    /// The greatest (the default) or the least.
    #[serde(default = "yes")]
    pub largest: bool,
    /// The algorithm that sorts the candidates.
    #[serde(default)]
    pub algorithm: Algorithm,
}

const fn last_axis() -> isize {
    -1
}

const fn yes() -> bool {
    true
}

impl TopK {
    /// The `k` greatest along the last axis.
    pub const fn largest(k: usize) -> Self {
        Self { k, axis: -1, largest: true, algorithm: Algorithm::Auto }
    }

    /// The `k` least along the last axis.
    pub const fn smallest(k: usize) -> Self {
        Self { largest: false, ..Self::largest(k) }
    }

    /// Along another axis.
    pub const fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }
}

impl From<usize> for TopK {
    fn from(k: usize) -> Self {
        Self::largest(k)
    }
}

/// The options of [`sort_indices`](crate::sort_indices).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SortIndices {
    /// Which element of the counter holds the count.
    pub count_at: usize,
    /// Greatest key first.
    pub descending: bool,
    /// The algorithm.
    pub algorithm: Algorithm,
}

/// The options of [`reduce`](crate::reduce).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// The reduction.
    pub kind: ReduceOp,
    /// The axes to reduce. None copies; the arg kinds take exactly one.
    pub axes: Vec<isize>,
    /// Keep each reduced axis, with extent 1.
    #[serde(default)]
    pub keep_dims: bool,
    /// For `Sum`, `Prod` and `Mean`: the result's type, to which each element is cast first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
}

impl ReduceOp {
    /// This reduction over `axes`, which are dropped from the shape.
    pub fn over(self, axes: impl Into<Vec<isize>>) -> Reduce {
        Reduce { kind: self, axes: axes.into(), keep_dims: false, dtype: None }
    }
}

impl Reduce {
    /// Keeps each reduced axis, with extent 1.
    pub fn keep_dims(self) -> Self {
        Self { keep_dims: true, ..self }
    }

    /// Casts each element to `dtype`, and gives the result in that type.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }
}

/// How [`dense`](crate::dense) joins an input with a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    /// `x + w`.
    Add,
    /// `x * w`.
    Mul,
}

/// How [`dense`](crate::dense) reduces the joined values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    /// Their mean, for floats.
    Mean,
    /// Their sum.
    Sum,
}

/// How many launches [`dense`](crate::dense) takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Staged when there are too few outputs to fill the device.
    #[default]
    Auto,
    /// One pass, unless a unit would have to add more values than is accurate.
    Fused,
    /// Partial results, then a tree over them.
    Staged,
}

/// The options of [`dense`](crate::dense).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dense {
    /// How an input joins a weight.
    pub combine: Combine,
    /// How the joined values are reduced.
    pub reduce: Pool,
    /// Applied after the bias.
    pub activation: Option<Activation>,
    /// One pass or several.
    #[serde(default)]
    pub strategy: Strategy,
}

impl Dense {
    /// The toy net's layer: the mean of `x + w`.
    pub const fn additive() -> Self {
        Self { combine: Combine::Add, reduce: Pool::Mean, activation: None, strategy: Strategy::Auto }
    }

    /// A linear layer: the sum of `x * w`.
    pub const fn linear() -> Self {
        Self { combine: Combine::Mul, reduce: Pool::Sum, ..Self::additive() }
    }

    /// Followed by an activation.
    pub const fn then(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }
}

/// The options of [`untile4x4`](crate::untile4x4).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Untile {
    /// Rows of the matrix that the tiles hold.
    pub rows: usize,
    /// Columns of that matrix.
    pub columns: usize,
    /// Write its transpose, `[columns, rows]`.
    #[serde(default)]
    pub transpose: bool,
}
