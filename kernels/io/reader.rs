//! Reading a view by elements or by vectors.

use cubecl::prelude::*;

use super::binding::{Binding, words};
use super::vector::{insert, splat};

/// How the elements of a vector lie in an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Consecutive, and aligned as the vector is.
    Aligned,
    /// Consecutive.
    Shifted,
    /// All the same one.
    Repeated,
    /// A stride apart.
    Strided,
    /// So many are a stride apart, and the rest are zeros that are not in memory.
    Partial(usize),
}

impl Access {
    /// For elements that lie a `step` apart, in vectors that may be `aligned`.
    pub const fn of(step: usize, aligned: bool) -> Self {
        match step {
            0 => Self::Repeated,
            1 if aligned => Self::Aligned,
            1 => Self::Shifted,
            _ => Self::Strided,
        }
    }
}

/// An input, with elements of `size` bytes.
#[derive(CubeType, CubeLaunch)]
pub struct Reader {
    pub binding: Binding,
    #[cube(comptime)]
    pub access: Access,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Reader {
    /// The element at `index`, with zeros above it.
    pub fn read(&self, index: usize) -> Array<u32> {
        self.binding.read(index, comptime!(self.size))
    }

    /// The vector of `width` elements from `index` on. Only a strided one uses `step`.
    pub fn read_vector(&self, index: usize, step: usize, #[comptime] width: usize) -> Array<u32> {
        let access = comptime!(self.access);
        let size = comptime!(self.size);
        if comptime!(matches!(access, Access::Aligned | Access::Shifted)) {
            self.binding.read_vector(index, width, size, comptime!(access == Access::Aligned))
        } else {
            let mut vector = Array::new(comptime!(words(width, size)));
            if comptime!(access == Access::Repeated) {
                splat(&mut vector, &self.read(index), width, size);
            } else {
                #[unroll]
                for j in 0..comptime!(if let Access::Partial(present) = access { width.min(present) } else { width }) {
                    insert(&mut vector, j, &self.read(index + j * step), size);
                }
            }
            vector
        }
    }
}
