//! The timer thread, which sleeps until the earliest deadline.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Clock, ThreadGroup, Timestamp};
use crate::model::Result;

/// Receives a call on the timer thread when its deadline has passed. It must not block.
pub(super) trait TimerTarget: Send + Sync {
    fn fire(self: Arc<Self>, deadline: Timestamp);
}

/// A deadline and the address of its target. A target has at most one entry.
pub(super) type TimerKey = (Timestamp, usize);

/// Submits [background tasks](super::BackgroundTask) to their pools at their deadlines. Clones share one thread.
#[derive(Clone)]
pub(crate) struct Timer(Arc<TimerShared>);

struct TimerShared {
    clock: Clock,
    queue: Mutex<TimerQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct TimerQueue {
    by_deadline: BTreeMap<TimerKey, Weak<dyn TimerTarget>>,
    is_stopped: bool,
}

impl Timer {
    pub fn start(threads: &ThreadGroup, clock: Clock) -> Result<Self> {
        let shared = Arc::new(TimerShared { clock, queue: Mutex::default(), changed: Condvar::new() });
        let weak_shared = Arc::downgrade(&shared);
        shared.clock.source().on_advance(Box::new(move || {
            if let Some(shared) = weak_shared.upgrade() {
                // Under the lock, so that the thread cannot read the old time and then miss the notification.
                let _queue = shared.queue.lock();
                shared.changed.notify_one();
            }
        }));
        let timer = Self(Arc::clone(&shared));
        threads.spawn("timer", move || shared.run())?;
        Ok(timer)
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn stop(&self) {
        self.0.queue.lock().is_stopped = true;
        self.0.changed.notify_one();
    }

    /// Replaces the entry at `old_key`, if there is one, with an entry at `new_key`.
    pub(super) fn reschedule(&self, old_key: TimerKey, new_key: TimerKey, target: Weak<dyn TimerTarget>) {
        let mut queue = self.0.queue.lock();
        queue.by_deadline.remove(&old_key);
        if queue.by_deadline.first_key_value().is_none_or(|(earliest_key, _)| new_key.0 < earliest_key.0) {
            self.0.changed.notify_one();
        }
        queue.by_deadline.insert(new_key, target);
    }

    pub(super) fn cancel(&self, key: TimerKey) {
        self.0.queue.lock().by_deadline.remove(&key);
    }
}

impl TimerShared {
    fn run(&self) {
        let mut queue = self.queue.lock();
        while !queue.is_stopped {
            let Some(earliest) = queue.by_deadline.first_entry() else {
                self.changed.wait(&mut queue);
                continue;
            };
            let (deadline, _) = *earliest.key();
            let remaining = self.clock.duration_until(deadline);
            if remaining.is_zero() {
                let target = earliest.remove();
                MutexGuard::unlocked(&mut queue, || {
                    if let Some(target) = target.upgrade() {
                        target.fire(deadline);
                    }
                });
            } else if let Some(timeout) = self.clock.source().to_real_duration(remaining) {
                self.changed.wait_for(&mut queue, timeout);
            } else {
                self.changed.wait(&mut queue);
            }
        }
    }
}
