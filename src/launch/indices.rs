//! Changing the index of each access in a finished kernel's instructions, so that none can be forgotten.

use cubecl::ir::dialect::memory::IndexOp;
use cubecl::ir::prelude::{Op, Operation, Typed, visit_all_ops_of_type};
use cubecl::ir::types::{ArrayType, PointerType};
use cubecl::ir::{AddressSpace, ExpandValue};
use cubecl::prelude::{NativeExpand, ReadValue, Scope};

/// What an access indexes. Registers are indexed by constants, and left out.
pub(super) enum Indexed {
    /// The buffer of this slot.
    Buffer(usize),
    Shared {
        len: usize,
    },
}

impl Indexed {
    fn by(access: IndexOp, scope: &Scope) -> Option<Self> {
        let ctx = scope.ctx();
        let pointer = *access.base(ctx).get_type(ctx).deref(ctx).downcast_ref::<PointerType>()?;
        match pointer.address_space {
            AddressSpace::Global(slot) => Some(Self::Buffer(slot)),
            AddressSpace::Shared => {
                Some(Self::Shared { len: pointer.inner.deref(ctx).downcast_ref::<ArrayType>()?.length })
            }
            AddressSpace::Local => None,
        }
    }
}

/// Gives each access the index that `replace` works out just before it, if any. Later instructions go after the body.
pub(super) fn replace_indices(
    scope: &Scope,
    mut replace: impl FnMut(Indexed, NativeExpand<usize>) -> Option<NativeExpand<usize>>,
) {
    let entry = scope.state().entry_func;
    let mut accesses = Vec::new();
    visit_all_ops_of_type::<IndexOp, _>(scope.ctx(), &mut accesses, entry.get_operation(), |_, found, access| {
        found.push(access);
    });
    for access in accesses {
        scope.inserter().set_insertion_point_before_operation(access.get_operation());
        let index = ExpandValue::from(access.index(scope.ctx())).into();
        if let Some(index) = Indexed::by(access, scope).and_then(|array| replace(array, index)) {
            let index = index.read_value(scope);
            Operation::replace_operand(access.get_operation(), scope.ctx(), 1, index);
        }
    }
    // A kernel has one exit: `terminate!` only skips the rest of its body.
    let body = entry.get_entry_block(scope.ctx());
    match body.deref(scope.ctx()).get_terminator(scope.ctx()) {
        Some(exit) => scope.inserter().set_insertion_point_before_operation(exit),
        None => scope.inserter().set_insertion_point_to_block_end(body),
    }
}
