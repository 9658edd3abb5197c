//! Waits in the time of a [`TimeSource`], until that is interrupted.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::threads::TimeSource;

pub(super) struct Sleeper {
    source: Arc<dyn TimeSource>,
    is_stopped: Mutex<bool>,
    changed: Condvar,
}

impl Sleeper {
    pub fn new(source: &Arc<dyn TimeSource>) -> Arc<Self> {
        let sleeper = Arc::new(Self {
            source: Arc::clone(source),
            is_stopped: Mutex::new(false),
            changed: Condvar::new(),
        });
        let weak_sleeper = Arc::downgrade(&sleeper);
        source.on_advance(Box::new(move || {
            if let Some(sleeper) = weak_sleeper.upgrade() {
                let _guard = sleeper.is_stopped.lock();
                sleeper.changed.notify_all();
            }
        }));
        sleeper
    }

    /// Returns the monotonic time.
    pub fn now(&self) -> Duration {
        self.source.monotonic_time()
    }

    /// Blocks for `duration`. Returns `false`, possibly earlier, once [`Self::stop`] has been called.
    pub fn sleep(&self, duration: Duration) -> bool {
        let deadline = self.now() + duration;
        let mut is_stopped = self.is_stopped.lock();
        while !*is_stopped && self.now() < deadline {
            match self.source.to_real_duration(deadline.saturating_sub(self.now())) {
                Some(timeout) => _ = self.changed.wait_for(&mut is_stopped, timeout),
                None => self.changed.wait(&mut is_stopped),
            }
        }
        !*is_stopped
    }

    /// Calls `poll` every `interval` until it returns a value, `timeout` elapses, or this is stopped.
    pub fn poll_until<T>(
        &self,
        timeout: Duration,
        interval: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.now().saturating_add(timeout);
        loop {
            let result = poll();
            if result.is_some() || self.now() >= deadline || !self.sleep(interval) {
                return result;
            }
        }
    }

    pub fn is_stopped(&self) -> bool {
        *self.is_stopped.lock()
    }

    pub fn stop(&self) {
        *self.is_stopped.lock() = true;
        self.changed.notify_all();
    }
}
