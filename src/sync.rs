//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that one thread's panic does not fail every later call of the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
