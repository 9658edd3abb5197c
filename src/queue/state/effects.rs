//! What the rest of the broker must do after a queue's state has changed.

use crate::store::MemoryUsage;
use crate::threads::Timestamp;

/// The delay between a drop in a queue's memory usage and the shrinking of its buffers.
const SHRINK_DELAY_MILLIS: u64 = 2000;

/// The effects of one update. They must be applied before the queue is unlocked, so that the journal
/// and the memory totals receive each queue's changes in order.
#[must_use]
#[derive(Default)]
pub(in crate::queue) struct Effects {
    /// Whether the log has settlements or redelivery states to append to the journal.
    pub has_log_changes: bool,
    /// The memory usage before and after the update, if they differ.
    pub memory_change: Option<(MemoryUsage, MemoryUsage)>,
    pub spill: SpillRequest,
    /// Whether the log may have segments to delete or compact.
    pub needs_sweep: bool,
    /// When the maintenance task must run, if that is earlier than it is scheduled to.
    pub maintenance_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::queue) enum SpillRequest {
    #[default]
    None,
    /// The log's tail grew, so the broker's cache may be above its limit.
    IfCacheFull,
    /// In addition, this queue's messages will not be delivered soon and should move to disk.
    ThisQueue,
}

/// What earlier effects have reported, so that only differences are reported next.
pub(super) struct EffectTracker {
    memory_usage: MemoryUsage,
    maintenance_at: Timestamp,
    shrink_at: Timestamp,
}

impl EffectTracker {
    pub fn new() -> Self {
        Self {
            memory_usage: MemoryUsage::default(),
            maintenance_at: Timestamp::NEVER,
            shrink_at: Timestamp::NEVER,
        }
    }

    pub fn shrink_at(&self) -> Timestamp {
        self.shrink_at
    }

    /// Records `usage`, and returns the previous value.
    #[inline]
    pub fn replace_memory_usage(&mut self, usage: MemoryUsage, now: Timestamp) -> MemoryUsage {
        let previous = std::mem::replace(&mut self.memory_usage, usage);
        if usage.tail_bytes < previous.tail_bytes || usage.read_ahead_bytes < previous.read_ahead_bytes {
            self.shrink_at = self.shrink_at.min(now.plus(SHRINK_DELAY_MILLIS));
        }
        previous
    }

    /// Returns `deadline` if the maintenance task is not scheduled to run by then.
    #[inline]
    pub fn schedule_maintenance(&mut self, deadline: Timestamp) -> Option<Timestamp> {
        if deadline >= self.maintenance_at {
            return None;
        }
        self.maintenance_at = deadline;
        Some(deadline)
    }

    pub fn record_shrink(&mut self) {
        self.shrink_at = Timestamp::NEVER;
    }

    /// Makes the next effects schedule the maintenance task again.
    pub fn record_maintenance_run(&mut self) {
        self.maintenance_at = Timestamp::NEVER;
    }
}
