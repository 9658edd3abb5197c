//! Lends the socket's reader to callers that wait for a response, which saves a thread wakeup for each.
//!
//! The reader thread starts a lease after it has woken the last waiting caller. During the lease, a caller
//! that must wait reads the socket itself. The reader thread resumes when callers have read nothing for
//! [`RENEWAL_INTERVAL`], when a read fails, or when a second thread depends on the input. It therefore still
//! handles every disconnect and every idle period, and an idle connection has no timer for the lease.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::response_reader::ResponseReader;
use crate::client::once_slot::Completion;
use crate::model::{Error, Result};

/// It also bounds how long a reading caller misses a wakeup that does not come from the socket.
pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct ReaderLease {
    state: Mutex<LeaseState>,
    /// Wakes the reader thread once the lease has ended.
    lease_ended: Condvar,
}

#[derive(Default)]
struct LeaseState {
    is_active: bool,
    is_renewed: bool,
    /// Whether `end_lease` was called since the last lease began. It may precede the lease that it must end.
    is_end_requested: bool,
    /// `None` while any thread is reading.
    reader: Option<Box<ResponseReader>>,
    /// Why a caller's read failed.
    failure: Option<Error>,
    /// What the blocked callers that do not read are waiting for.
    waiters: Vec<Arc<dyn Completion>>,
    /// Callbacks depend on input although no caller waits.
    subscription_count: usize,
}

/// How a caller's use of the reader affects the lease.
pub(super) enum ReadOutcome {
    /// The caller waited, and received input.
    Renewed,
    Unchanged,
    /// No input arrived for [`RENEWAL_INTERVAL`].
    Idle,
    Failed(Error),
}

impl ReaderLease {
    pub fn has_waiters(&self) -> bool {
        !self.state.lock().waiters.is_empty()
    }

    /// For the reader thread: lends `reader` unless a thread depends on it, and blocks until the lease
    /// ends. Returns it with the error of a caller's failed read.
    pub fn lend_reader(&self, reader: Box<ResponseReader>) -> (Box<ResponseReader>, Result<()>) {
        let mut state = self.state.lock();
        state.is_active = !mem::take(&mut state.is_end_requested) && !state.needs_reader_thread();
        state.reader = Some(reader);
        while state.is_active {
            self.lease_ended.wait_for(&mut state, RENEWAL_INTERVAL);
            let is_renewed = mem::take(&mut state.is_renewed);
            state.is_active &= is_renewed;
        }
        loop {
            if let Some(reader) = state.reader.take() {
                return (reader, state.failure.take().map_or(Ok(()), Err));
            }
            self.lease_ended.wait(&mut state);
        }
    }

    /// Returns the reader if it is available. Pass it to [`Self::return_reader`].
    pub fn try_take_reader(&self) -> Option<Box<ResponseReader>> {
        self.state.lock().take_reader()
    }

    /// As [`Self::try_take_reader`]. If that fails, another thread reads until `completion` is set or is
    /// passed to [`Self::remove_waiter`].
    pub fn take_reader_or_add_waiter(
        &self,
        completion: &Arc<impl Completion + 'static>,
    ) -> Option<Box<ResponseReader>> {
        let mut state = self.state.lock();
        let reader = state.take_reader();
        if reader.is_none() {
            state.waiters.push(completion.clone());
        }
        reader
    }

    pub fn remove_waiter(&self, completion: &Arc<impl Completion>) {
        let waiters = &mut self.state.lock().waiters;
        let is_same = |waiter: &Arc<_>| std::ptr::addr_eq(Arc::as_ptr(waiter), Arc::as_ptr(completion));
        if let Some(index) = waiters.iter().position(is_same) {
            waiters.swap_remove(index);
        }
    }

    pub fn return_reader(&self, reader: Box<ResponseReader>, outcome: ReadOutcome) {
        let mut state = self.state.lock();
        state.reader = Some(reader);
        match outcome {
            ReadOutcome::Renewed => state.is_renewed = true,
            ReadOutcome::Unchanged => {}
            ReadOutcome::Idle => state.is_active = false,
            ReadOutcome::Failed(error) => {
                state.failure = Some(error);
                state.is_active = false;
            }
        }
        if !state.is_active || state.needs_reader_thread() {
            state.is_active = false;
            self.lease_ended.notify_one();
        }
    }

    /// Makes the reader thread resume as soon as no caller is reading.
    pub fn end_lease(&self) {
        let mut state = self.state.lock();
        state.is_active = false;
        state.is_end_requested = true;
        self.lease_ended.notify_one();
    }

    /// Prevents leases until [`Self::remove_subscription`].
    pub fn add_subscription(&self) {
        self.state.lock().subscription_count += 1;
        self.end_lease();
    }

    pub fn remove_subscription(&self) {
        self.state.lock().subscription_count -= 1;
    }
}

impl LeaseState {
    fn take_reader(&mut self) -> Option<Box<ResponseReader>> {
        self.reader.take_if(|_| self.is_active)
    }

    fn needs_reader_thread(&self) -> bool {
        self.subscription_count > 0 || self.waiters.iter().any(|waiter| !waiter.is_complete())
    }
}
