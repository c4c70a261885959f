//! Which buffers a thread uses while it records a graph.

use std::cell::RefCell;

use crate::Tensor;
use crate::tensor::WeakBuffer;

/// Each use of a buffer, and whether it writes. Scratch memory is not held, so that later calls can reuse it.
type Uses = Vec<(WeakBuffer, bool)>;

thread_local! {
    static USES: RefCell<Option<Uses>> = const { RefCell::new(None) };
}

/// Lists this thread's uses for as long as it lives.
pub(crate) struct Watch {
    /// Those of a recording on another client, which this one interrupts.
    outer: Option<Uses>,
}

impl Watch {
    pub fn start() -> Self {
        Self { outer: USES.replace(Some(Vec::new())) }
    }

    /// An empty view of each buffer that was used and is still alive, and whether any use wrote it.
    pub fn survivors(self) -> Vec<(Tensor, bool)> {
        let mut survivors = Vec::<(Tensor, bool)>::new();
        let uses = USES.take().into_iter().flatten();
        for (tensor, writes) in uses.filter_map(|(buffer, writes)| Some((buffer.upgrade()?, writes))) {
            match survivors.iter_mut().find(|(known, _)| known.shares_allocation(&tensor)) {
                Some((_, written)) => *written |= writes,
                None => survivors.push((tensor, writes)),
            }
        }
        survivors
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        USES.set(self.outer.take());
    }
}

pub(super) fn note(tensor: &Tensor, writes: bool) {
    USES.with_borrow_mut(|uses| {
        if let Some(uses) = uses {
            uses.push((WeakBuffer::of(tensor), writes));
        }
    });
}
