//! Limits how many dispatchers one batch of publishes wakes at once, and coalesces their flushes.
//!
//! A batch that is spread over many queues has a few messages for each, often for the same
//! connection. If all their dispatchers woke at once, they would starve the threads that publish. So
//! at most `max_running` run at a time, each wakes the next, and the last one flushes for all.
//! Meanwhile the waiting queues accumulate larger batches. No timer is involved.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::consumer::DeliverySink;

/// The maximum number of deferred flushes, so that continuous wake-ups cannot delay one for long.
const MAX_DEFERRED_FLUSHES: usize = 64;

pub(crate) struct DispatchLimiter {
    max_running: usize,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    /// Negative if a dispatcher released its permit before its wake-up was scheduled.
    running_count: isize,
    /// The condition variables on which the waiting dispatchers sleep.
    waiting: VecDeque<Arc<Condvar>>,
    deferred_flushes: Vec<Arc<dyn DeliverySink>>,
}

impl DispatchLimiter {
    pub fn new(max_running: usize) -> Self {
        Self { max_running, state: Mutex::default() }
    }

    /// Wakes the dispatchers that sleep on `wakeups`: now, or as permits are released.
    pub(super) fn schedule_wakeups(&self, wakeups: Vec<Arc<Condvar>>) {
        let mut state = self.state.lock();
        state.waiting.extend(wakeups);
        let count = state.waiting.len().min(self.max_running.saturating_sub_signed(state.running_count));
        let admitted: Vec<_> = state.waiting.drain(..count).collect();
        state.running_count += count as isize;
        drop(state);
        for wakeup in admitted {
            wakeup.notify_one();
        }
    }
}

/// Held by a dispatcher that the limiter woke, which must not block on a disk or a socket meanwhile.
/// Dropping it wakes the next dispatcher, and must happen under no queue's lock.
pub(super) struct DispatchPermit<'a> {
    limiter: &'a DispatchLimiter,
    /// The sinks to flush, by this dispatcher or a later one.
    sinks: Vec<Arc<dyn DeliverySink>>,
}

impl<'a> DispatchPermit<'a> {
    pub fn new(limiter: &'a DispatchLimiter) -> Self {
        Self { limiter, sinks: Vec::new() }
    }

    /// Releases the permit. `sinks` are flushed now or by a later dispatcher.
    pub fn release(mut self, sinks: impl Iterator<Item = Arc<dyn DeliverySink>>) {
        self.sinks.extend(sinks);
    }
}

impl Drop for DispatchPermit<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        let next = state.waiting.pop_front();
        state.running_count -= isize::from(next.is_none());
        state.deferred_flushes.append(&mut self.sinks);
        if state.running_count <= 0 || state.deferred_flushes.len() >= MAX_DEFERRED_FLUSHES {
            std::mem::swap(&mut state.deferred_flushes, &mut self.sinks);
        }
        drop(state);
        if let Some(wakeup) = next {
            wakeup.notify_one();
        }
        for sink in &self.sinks {
            sink.flush();
        }
    }
}
