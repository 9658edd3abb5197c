//! A wake-up flag for one waiting thread.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// It may be raised under any lock.
#[derive(Default)]
pub(super) struct Signal {
    is_raised: Mutex<bool>,
    condvar: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.is_raised.lock() = true;
        self.condvar.notify_one();
    }

    /// Blocks until the signal is raised, and resets it. Returns false if `timeout` elapses first.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut is_raised = self.is_raised.lock();
        let is_reset = |is_raised: &mut bool| !*is_raised;
        if let Some(timeout) = timeout {
            self.condvar.wait_while_for(&mut is_raised, is_reset, timeout);
        } else {
            self.condvar.wait_while(&mut is_raised, is_reset);
        }
        std::mem::take(&mut *is_raised)
    }
}
