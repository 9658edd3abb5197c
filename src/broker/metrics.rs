//! Broker-wide counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::message_sizes::MessageSizes;
use crate::queue::QueueCounters;

/// The message counters are incremented once per batch.
#[derive(Default)]
pub(super) struct BrokerMetrics {
    pub connections_opened: Counter,
    pub channels_opened: Counter,
    pub queues_declared: Counter,
    pub queues_created: Counter,
    pub queues_deleted: Counter,
    pub received: Counter,
    pub message_sizes: MessageSizes,
    pub received_to_confirm: Counter,
    pub confirmed: Counter,
    pub unroutable_dropped: Counter,
    pub unroutable_returned: Counter,
    pub get_empty: Counter,
    /// The sum of the counters of deleted queues.
    pub deleted_queue_counts: Mutex<QueueCounters>,
    /// The latest result of [`Self::clamp_queue_totals`].
    reported_queue_totals: Mutex<QueueCounters>,
}

impl BrokerMetrics {
    /// Raises each of `totals` to its previously reported value. A sum omits a queue that is deleted
    /// while it is computed, and a monitoring system would take that decrease for a restart.
    pub fn clamp_queue_totals(&self, totals: QueueCounters) -> QueueCounters {
        let mut reported = self.reported_queue_totals.lock();
        *reported = reported.combine_with(totals, u64::max);
        *reported
    }
}

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    /// Adds `count` and returns the new value.
    pub fn add(&self, count: usize) -> u64 {
        self.0.fetch_add(count as u64, Relaxed) + count as u64
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
