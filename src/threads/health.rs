//! Whether the broker is running, is shutting down, or has had a fatal error: a failed fsync or a panic.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::model::{Error, Result};

type Listener = Box<dyn FnOnce(Error) + Send>;

#[derive(Default)]
pub(crate) struct Health {
    failure: OnceLock<Error>,
    listeners: Mutex<Vec<Listener>>,
    is_stopping: AtomicBool,
}

impl Health {
    /// Returns the first fatal error, if there has been one.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Records `error`, unless an earlier one is recorded. The listeners run on this thread, so hold no lock.
    pub fn fail(&self, error: Error) {
        if self.failure.set(error.clone()).is_ok() {
            log::error!("the broker has stopped taking writes: {error}");
            self.notify_listeners();
        }
    }

    /// Calls `callback` with the first fatal error: immediately, if it has already occurred.
    pub fn on_failure(&self, callback: impl FnOnce(Error) + Send + 'static) {
        self.listeners.lock().push(Box::new(callback));
        self.notify_listeners();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Records that a shutdown has begun. Returns whether this is the first call.
    pub fn mark_stopping(&self) -> bool {
        !self.is_stopping.swap(true, SeqCst)
    }

    fn notify_listeners(&self) {
        if let Some(error) = self.failure.get() {
            let listeners = std::mem::take(&mut *self.listeners.lock());
            for listener in listeners {
                listener(error.clone());
            }
        }
    }
}
