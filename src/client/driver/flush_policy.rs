//! Decides which thread sends a request whose caller does not wait for a response.
//!
//! An isolated request is sent by its caller, which saves a thread wakeup. A burst is left to another thread,
//! so that its requests share a write, until it is large enough to be worth a write of its own.

use std::mem;
use std::time::Duration;

/// A request that follows the previous write by this long starts a new burst. It is about the cost of a write.
pub(super) const MIN_IDLE_DURATION: Duration = Duration::from_micros(10);

/// The caller sends this many queued bytes itself, while they are still in its CPU's cache.
const MAX_UNSENT_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct FlushPolicy {
    /// The number of requests in the latest burst.
    burst_length: usize,
    unsent_bytes: usize,
}

impl FlushPolicy {
    /// Records a queued request, and returns whether its caller should flush. `is_idle` returns whether no
    /// flush is scheduled or running, or has run within [`MIN_IDLE_DURATION`].
    #[inline]
    pub fn should_flush_inline(&mut self, request_bytes: usize, is_idle: impl FnOnce() -> bool) -> bool {
        if self.add_unsent_bytes(request_bytes) {
            return true;
        }
        if !is_idle() {
            self.burst_length += 1;
            return false;
        }
        // The previous burst predicts this one. Sending the first of many publishes alone would cost an fsync.
        mem::replace(&mut self.burst_length, 1) <= 1
    }

    /// Records a queued request, and returns whether the unsent ones are worth a write.
    #[inline]
    pub fn add_unsent_bytes(&mut self, request_bytes: usize) -> bool {
        self.unsent_bytes += request_bytes;
        self.unsent_bytes >= MAX_UNSENT_BYTES
    }

    pub fn record_flush(&mut self) {
        self.unsent_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_is_sent_inline_unless_the_previous_burst_had_several() {
        let mut policy = FlushPolicy::default();
        let idle_states = [true, true, false, false, true, true];
        let decisions = idle_states.map(|is_idle| policy.should_flush_inline(10, || is_idle));
        assert_eq!(decisions, [true, true, false, false, false, true]);
    }

    #[test]
    fn burst_is_sent_inline_at_the_byte_limit() {
        let mut policy = FlushPolicy::default();
        assert!(!policy.should_flush_inline(MAX_UNSENT_BYTES - 1, || false));
        assert!(policy.should_flush_inline(1, || false));
        policy.record_flush();
        assert!(!policy.should_flush_inline(1, || false));
    }
}
