//! The checked mode: every access to a buffer or to shared memory is tested, and the launch waits for the verdict.
//!
//! CubeCL's own checks move a stray access to the last element and tell nobody.

use cubecl::future::block_on;
use cubecl::prelude::{BufferCompilationArg, IntoRuntime, KernelBuilder, LaunchArg, NativeExpand, Scope};

use super::Launch;
use super::indices::{Indexed, replace_indices};
use crate::kernels::io::Item;
use crate::kernels::launch::{Strays, StraysExpand};
use crate::{Error, Result, Tensor};

/// The bit of a report that stands for shared memory. The lower ones stand for slots.
const SHARED: usize = 31;

/// The word in which a checked launch says which arrays it indexed past their end. It is the last slot.
pub(super) struct Report(Tensor);

impl Report {
    /// Absent unless the launch is checked. Nothing can be read back while a graph is recorded.
    pub fn new(launch: &mut Launch) -> Result<Option<Self>> {
        if !launch.lead.capabilities().checked || launch.lead.client().is_capturing() {
            return Ok(None);
        }
        let word = Tensor::from_slice(launch.lead.client(), &[0u32], [1])?;
        launch.add(&word, Item::Word, true);
        Ok(Some(Self(word)))
    }

    pub fn judge(self, kernel: &'static str) -> Result<()> {
        // A launch that did not run has left its failure on its outputs.
        match block_on(self.0.to_vec_async::<u32>()).map_or(0, |word| word[0]) {
            0 => Ok(()),
            arrays if arrays >> SHARED == 1 => Err(Error::OutOfBounds { kernel, array: "shared memory".into() }),
            arrays => Err(Error::OutOfBounds { kernel, array: format!("buffer {}", arrays.trailing_zeros()) }),
        }
    }
}

/// The checks of a kernel that is being defined.
pub(super) struct Checks {
    lengths: Vec<NativeExpand<usize>>,
    report: NativeExpand<[u32]>,
    strays: StraysExpand,
}

impl Checks {
    /// Call it after declaring the `slots`, and before the kernel's arguments.
    pub fn new(slots: usize, builder: &mut KernelBuilder) -> Self {
        let lengths = (0..slots).map(|_| usize::expand(&(), builder)).collect();
        let report = <[u32]>::expand(&BufferCompilationArg { inplace: Some(slots - 1) }, builder);
        Self { lengths, report, strays: Strays::__expand_new(&builder.scope) }
    }

    /// Puts a check before each access of the kernel's body, and the report after that body.
    pub fn insert(mut self, scope: &Scope) {
        replace_indices(scope, |array, index| {
            let (len, bit) = match array {
                Indexed::Buffer(slot) => (self.lengths[slot], slot),
                Indexed::Shared { len } => (len.__expand_runtime_method(scope), SHARED),
            };
            Some(self.strays.__expand_check_method(scope, index, len, bit))
        });
        self.strays.__expand_report_method(scope, &mut self.report);
    }
}
