//! A value that is set once and that any number of threads can wait for, with a deadline.

use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// An [`OnceSlot`] of any type.
pub(crate) trait Completion: Send + Sync {
    fn is_complete(&self) -> bool;
}

pub(crate) struct OnceSlot<T> {
    value: OnceLock<T>,
    /// Held to set `value`, so that a waiter cannot miss the wakeup between its check and its wait.
    wait_lock: Mutex<()>,
    value_set: Condvar,
}

impl<T> OnceSlot<T> {
    pub fn new() -> Self {
        Self { value: OnceLock::new(), wait_lock: Mutex::new(()), value_set: Condvar::new() }
    }

    /// Returns the value if it is set. Takes no lock.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Sets the value, unless it is already set, and wakes all waiters.
    pub fn set(&self, value: T) {
        let guard = self.wait_lock.lock();
        self.value.get_or_init(|| value);
        drop(guard);
        self.value_set.notify_all();
    }

    /// Blocks until the value is set. Returns `None` if `deadline` passes first.
    pub fn wait_until(&self, deadline: Instant) -> Option<&T> {
        self.value_set.wait_while_until(&mut self.wait_lock.lock(), |()| self.get().is_none(), deadline);
        self.get()
    }
}

impl<T: Send + Sync> Completion for OnceSlot<T> {
    fn is_complete(&self) -> bool {
        self.get().is_some()
    }
}
