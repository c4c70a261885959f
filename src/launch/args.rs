//! Kernel arguments that several families take.

use super::Launch;
use crate::kernels::io::{OffsetCalculatorLaunch, RowLayoutLaunch, RowReaderLaunch, RowWriterLaunch};
use crate::kernels::numeric::NumberLaunch;
use crate::tensor::layout::{Axis, Layout, merge};
use crate::{DType, Tensor};

/// A walk over `axes`, whose offsets start at `origins`.
pub(crate) fn offset_calculator<const N: usize>(axes: &[Axis<N>], origins: [usize; N]) -> OffsetCalculatorLaunch {
    first_offsets(axes, &origins)
}

/// As [`offset_calculator`], for only as many offsets as there are `origins`.
pub(crate) fn first_offsets<const N: usize>(axes: &[Axis<N>], origins: &[usize]) -> OffsetCalculatorLaunch {
    let extents = axes.iter().take(axes.len().saturating_sub(1)).map(|axis| axis.extent.max(1)).collect();
    // The stride of an axis that is never stepped along may be any number, even one that no address can hold.
    let strides = |which: usize| axes.iter().map(move |axis| if axis.extent > 1 { axis.strides[which] } else { 0 });
    let terms = (0..origins.len()).flat_map(|which| [origins[which]].into_iter().chain(strides(which))).collect();
    OffsetCalculatorLaunch { extents, terms, rank: axes.len(), outputs: origins.len() }
}

/// A number in the float type that `dtype` is computed in.
pub(crate) fn number(value: f64, dtype: DType) -> NumberLaunch {
    let (dtype, bits) = match dtype.size() {
        8 => (DType::F64, value.to_bits()),
        _ => (DType::F32, (value as f32).to_bits().into()),
    };
    NumberLaunch { low: bits as u32, high: (bits >> 32) as u32, dtype }
}

/// The rows of a tensor run along its last axis.
impl Tensor {
    pub(crate) fn row_reader(&self, launch: &mut Launch) -> RowReaderLaunch {
        let last_column = self.shape()[self.rank() - 1].saturating_sub(1);
        RowReaderLaunch { reader: launch.scalars(self), layout: self.layout.row_layout(), last_column }
    }

    pub(crate) fn row_writer(&self, launch: &mut Launch) -> RowWriterLaunch {
        RowWriterLaunch { writer: launch.writer(self, 1, true), layout: self.layout.row_layout() }
    }
}

impl Layout {
    pub(crate) fn row_layout(&self) -> RowLayoutLaunch {
        let (view, last) = (self, self.shape.len() - 1);
        let step = (view.shape[last] > 1 && view.strides[last] != 1).then_some(view.strides[last]);
        let rows = offset_calculator(&merge((0..last).rev().map(|axis| Axis::of([view], axis))), [view.offset]);
        RowLayoutLaunch { rows, step: step.into() }
    }
}
