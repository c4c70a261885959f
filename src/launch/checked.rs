//! The checked mode: every access to a buffer or to shared memory is tested, and the launch waits for the verdict.
//!
//! CubeCL's own checks move a stray access to the last element and tell nobody. These are added to a finished kernel's
//! instructions, so no access can be forgotten.

use cubecl::future::block_on;
use cubecl::ir::AddressSpace;
use cubecl::ir::ExpandValue;
use cubecl::ir::dialect::memory::IndexOp;
use cubecl::ir::prelude::{Op, Operation, Typed, visit_all_ops_of_type};
use cubecl::ir::types::{ArrayType, PointerType};
use cubecl::prelude::{
    BufferCompilationArg, IntoRuntime, KernelBuilder, KernelLauncher, LaunchArg, NativeExpand, ReadValue, Scope,
};

use super::Launch;
use super::bind::Slot;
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

/// Passes the number of items in each slot. An empty one has a first, which may be read.
pub(super) fn register_lengths(slots: &[Slot], launcher: &mut KernelLauncher) {
    for slot in slots {
        usize::register(slot.tensor.window_len().div_ceil(slot.item.size()).max(1), launcher);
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
        let entry = scope.state().entry_func;
        let mut accesses = Vec::new();
        visit_all_ops_of_type::<IndexOp, _>(scope.ctx(), &mut accesses, entry.get_operation(), |_, found, access| {
            found.push(access);
        });
        for access in accesses {
            scope.inserter().set_insertion_point_before_operation(access.get_operation());
            let Some((len, array)) = self.bound(scope, access) else { continue };
            let index = ExpandValue::from(access.index(scope.ctx())).into();
            let index = self.strays.__expand_check_method(scope, index, len, array).read_value(scope);
            Operation::replace_operand(access.get_operation(), scope.ctx(), 1, index);
        }
        // A kernel has one exit: `terminate!` only skips the rest of its body.
        let body = entry.get_entry_block(scope.ctx());
        match body.deref(scope.ctx()).get_terminator(scope.ctx()) {
            Some(exit) => scope.inserter().set_insertion_point_before_operation(exit),
            None => scope.inserter().set_insertion_point_to_block_end(body),
        }
        self.strays.__expand_report_method(scope, &mut self.report);
    }

    /// The length of the array that an access indexes, and its bit. Registers are indexed by constants, and have none.
    fn bound(&self, scope: &Scope, access: IndexOp) -> Option<(NativeExpand<usize>, usize)> {
        let ctx = scope.ctx();
        let pointer = *access.base(ctx).get_type(ctx).deref(ctx).downcast_ref::<PointerType>()?;
        match pointer.address_space {
            AddressSpace::Global(slot) => Some((self.lengths[slot], slot)),
            AddressSpace::Shared => {
                let len = pointer.inner.deref(ctx).downcast_ref::<ArrayType>()?.length;
                Some((len.__expand_runtime_method(scope), SHARED))
            }
            AddressSpace::Local => None,
        }
    }
}
