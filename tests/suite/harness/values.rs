//! Seeded data.

use cubeops::reference::{Array, encode};
use cubeops::testing::tolerance::MAGNITUDE;
use cubeops::{DType, Scalar};

use super::Trial;

pub const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Every type but `bool`.
pub fn numbers() -> Vec<DType> {
    DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool).collect()
}

/// What to fill an array with.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Any bit pattern, NaNs with payloads included.
    Bits,
    /// Floats of a modest size. Half of the integers are small, and the rest are of any size.
    Ordinary,
    /// [`edge_cases`].
    Edges,
}

impl Trial {
    pub fn array(&mut self, dtype: DType, shape: &[usize], values: Values) -> Array {
        let edges = edge_cases(dtype);
        Array::from_bits(dtype, shape, |_| match values {
            Values::Bits if dtype != DType::Bool => self.bits(),
            Values::Bits | Values::Edges => self.pick(&edges),
            Values::Ordinary if dtype.is_float() => encode(dtype, self.uniform(-MAGNITUDE..=MAGNITUDE).into()),
            Values::Ordinary if dtype == DType::Bool => self.bits() & 1,
            Values::Ordinary if self.one_in(2) => (self.bits() % 24).wrapping_sub(8),
            Values::Ordinary => self.bits(),
        })
    }
}

/// The bits of the values on which compilers and drivers disagree.
pub fn edge_cases(dtype: DType) -> Vec<u64> {
    let width = 8 * dtype.size() as u64;
    let sign = 1 << (width - 1);
    if dtype == DType::Bool {
        return vec![0, 0, 0, 1, 2, 0xff];
    }
    if dtype.is_integer() {
        let sizes = [0, 1, 2, 3, 6, 7, width - 1, width, width + 1, 100, 1 << (width / 2), sign - 1, sign];
        return sizes.into_iter().flat_map(|size| [size, size.wrapping_neg()]).collect();
    }
    let infinity = encode(dtype, f64::INFINITY.into());
    let least_normal = 1 << infinity.trailing_zeros();
    let limits = [0, 1, least_normal - 1, least_normal, infinity - 1, infinity, infinity + 1, sign - 1];
    let plain = [0.1, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 6.0, 7.0, 20.0, 1e-10, 1e10];
    let plain = plain.map(|value| encode(dtype, Scalar::Float(value)));
    limits.into_iter().chain(plain).flat_map(|size| [size, size | sign]).collect()
}
