//! Kernel arguments that several families take.

use crate::{
    DType,
    kernels::{io::offsets::OffsetCalculatorLaunch, numeric::element::NumberLaunch},
    tensor::layout::Axis,
};

/// A walk over `axes`, whose offsets start at `origins`.
pub(crate) fn offset_calculator<const N: usize>(axes: &[Axis<N>], origins: [usize; N]) -> OffsetCalculatorLaunch {
    let extents = axes.iter().take(axes.len().saturating_sub(1)).map(|axis| axis.extent.max(1)).collect();
    // The stride of an axis that is never stepped along may be any number, even one that no address can hold.
    let strides = |which: usize| axes.iter().map(move |axis| if axis.extent > 1 { axis.strides[which] } else { 0 });
    let terms = (0..N).flat_map(|which| [origins[which]].into_iter().chain(strides(which))).collect();
    OffsetCalculatorLaunch { extents, terms, rank: axes.len(), outputs: N }
}

/// A number in the float type that `dtype` is computed in.
pub(crate) fn number(value: f64, dtype: DType) -> NumberLaunch {
    let (dtype, bits) = match dtype.size() {
        8 => (DType::F64, value.to_bits()),
        _ => (DType::F32, (value as f32).to_bits().into()),
    };
    NumberLaunch { low: bits as u32, high: (bits >> 32) as u32, dtype }
}
