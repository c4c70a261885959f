//! From tensors and plans to kernel arguments.

use cubecl::prelude::{AddressType, BufferArg, CubeCount, CubeDim};

use crate::{
    Capabilities, DType, Tensor,
    capabilities::NARROW_ADDRESSES,
    geometry::Axis,
    kernels::{
        element::NumberLaunch,
        index::WalkLaunch,
        memory::{BindingArgs, QUAD, SinkLaunch},
    },
};

impl Tensor {
    /// The whole buffer, up to the end of its last quad. CubeCL pads every allocation at least that far.
    pub(crate) fn buffer(&self) -> BufferArg {
        let mut handle = self.handle.clone();
        handle.offset_end = handle.offset_end.map(|spare| spare / QUAD as u64 * QUAD as u64);
        // SAFETY: CubeCL takes a slice's length from the handle, and ignores this one.
        unsafe { BufferArg::from_raw_parts(handle, 0) }
    }

    /// The buffer, for reading or writing aligned runs of `bytes`. Runs that are not aligned count as 0.
    pub(crate) fn bind(&self, bytes: usize) -> BindingArgs {
        match (bytes, self.converts) {
            (QUAD.., true) => BindingArgs::FloatQuads(self.buffer()),
            (_, true) => BindingArgs::FloatWords(self.buffer()),
            (QUAD.., false) => BindingArgs::Quads(self.buffer()),
            (8, false) => BindingArgs::Pairs(self.buffer()),
            (_, false) => BindingArgs::Words(self.buffer()),
        }
    }

    /// The buffer, for reading single elements.
    pub(crate) fn bind_singles(&self, capabilities: &Capabilities) -> BindingArgs {
        match self.dtype.size() {
            2 if capabilities.narrow => BindingArgs::Halves(self.buffer()),
            1 if capabilities.narrow => BindingArgs::Bytes(self.buffer()),
            size => self.bind(size),
        }
    }

    /// The buffer as an output: of aligned runs of `run` elements, and of single elements if `singles`.
    /// Runs of one element, or of less than a word, are written as single elements.
    pub(crate) fn sink(&self, capabilities: &Capabilities, run: usize, singles: bool) -> SinkLaunch {
        let size = self.dtype.size();
        let has_runs = run > 1 && run * size >= 4;
        let singles = match size {
            _ if has_runs && !singles => BindingArgs::Absent,
            ..4 if !capabilities.narrow => BindingArgs::Atomics(self.buffer()),
            _ => self.bind_singles(capabilities),
        };
        SinkLaunch::new(if has_runs { self.bind(run * size) } else { BindingArgs::Absent }, singles, size)
    }
}

/// A walk over `axes`, whose offsets start at `origins`.
pub(crate) fn walk<const N: usize>(axes: &[Axis<N>], origins: [usize; N]) -> WalkLaunch {
    let extents = axes.iter().take(axes.len().saturating_sub(1)).map(|axis| axis.extent.max(1)).collect();
    // The stride of an axis that is never stepped along may be any number, even one that no address can hold.
    let strides = |which: usize| axes.iter().map(move |axis| if axis.extent > 1 { axis.strides[which] } else { 0 });
    let terms = (0..N).flat_map(|which| [origins[which]].into_iter().chain(strides(which))).collect();
    WalkLaunch::new(extents, terms, axes.len(), N)
}

/// A number in the float type that `dtype` is computed in.
pub(crate) fn number(value: f64, dtype: DType) -> NumberLaunch {
    let (dtype, bits) = match dtype.size() {
        8 => (DType::F64, value.to_bits()),
        _ => (DType::F32, (value as f32).to_bits().into()),
    };
    NumberLaunch::new(bits as u32, (bits >> 32) as u32, dtype)
}

/// A grid of at least `cubes` cubes, and barely more. Kernels stop at their own count.
pub(crate) fn grid(capabilities: &Capabilities, cubes: usize) -> CubeCount {
    let most = capabilities.max_cubes as usize;
    let z = cubes.div_ceil(most.saturating_mul(most)).max(1);
    let y = cubes.div_ceil(most * z).max(1);
    CubeCount::Static(cubes.div_ceil(y * z) as u32, y as u32, z as u32)
}

/// A cube of `units` units.
pub(crate) fn cube(units: usize) -> CubeDim {
    CubeDim::new_1d(units as u32)
}

/// The narrowest addresses for a kernel over `tensors` that counts up to `work`.
pub(crate) fn addresses<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, work: usize) -> AddressType {
    let mut wide = false;
    let mut most = work;
    for tensor in tensors {
        wide |= tensor.capabilities().wide_addresses;
        most = most.max(tensor.len()).max(tensor.geometry.end() * tensor.dtype.size().div_ceil(4));
    }
    if wide && most > NARROW_ADDRESSES { AddressType::U64 } else { AddressType::U32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_fold_within_the_limit_and_waste_little() {
        let capabilities = Capabilities::minimal();
        for cubes in [1, 65_535, 65_536, 1 << 24, (1 << 33) + 1] {
            let CubeCount::Static(x, y, z) = grid(&capabilities, cubes) else { panic!("a dynamic grid") };
            let launched = x as usize * y as usize * z as usize;
            assert!(x.max(y).max(z) <= 65_535 && launched >= cubes && launched - cubes <= cubes / 10_000, "{cubes}");
        }
    }
}
