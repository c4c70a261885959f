//! A kernel argument whose comptime part is hashed once, by the calling thread.
//!
//! CubeCL's device thread hashes that part three times for every launch. For a small tensor, that
//! thread sets the pace.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Deref,
};

use cubecl::prelude::{CubeType, KernelBuilder, KernelLauncher, LaunchArg};

/// Launches and expands as `T`.
pub struct Hashed<T>(T);

impl<T> Deref for Hashed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest<C> {
    hash: u64,
    value: C,
}

impl<C> Hash for Digest<C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<T: CubeType> CubeType for Hashed<T> {
    type ExpandType = T::ExpandType;
}

impl<T: LaunchArg> LaunchArg for Hashed<T> {
    type RuntimeArg = T::RuntimeArg;
    type CompilationArg = Digest<T::CompilationArg>;

    fn register(arg: Self::RuntimeArg, launcher: &mut KernelLauncher) -> Self::CompilationArg {
        let value = T::register(arg, launcher);
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Digest { hash: hasher.finish(), value }
    }

    fn expand(arg: &Self::CompilationArg, builder: &mut KernelBuilder) -> T::ExpandType {
        T::expand(&arg.value, builder)
    }
}
