//! The record of what a thread launches, for tests.

use std::cell::RefCell;

thread_local! {
    /// The kernels so far, and whether they are run.
    static RECORD: RefCell<Option<(Vec<String>, bool)>> = const { RefCell::new(None) };
}

/// Makes a call, and lists the kernels that it launched: each one's name, and then its comptime arguments.
///
/// Unless they `run`, nothing is compiled or written, and only the shapes of the results mean anything.
pub fn record<T>(run: bool, call: impl FnOnce() -> T) -> (T, Vec<String>) {
    let outer = RECORD.replace(Some((Vec::new(), run)));
    let result = call();
    (result, RECORD.replace(outer).map(|(kernels, _)| kernels).unwrap_or_default())
}

/// Notes a kernel, and says whether to run it.
pub(super) fn note(describe: impl FnOnce() -> String) -> bool {
    RECORD.with_borrow_mut(|record| {
        let Some((kernels, run)) = record else { return true };
        kernels.push(describe());
        *run
    })
}
