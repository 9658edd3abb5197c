//! A queue that a report may describe, without its vhost's lock.

use super::queue_entry::QueueEntry;
use crate::model::QueueInfo;
use crate::queue::{HistorySnapshot, QueueCounters};

/// A queue whose name is available without locking it. Its statistics are collected on request.
pub(crate) struct QueueHandle(pub(in crate::broker) QueueEntry);

impl QueueHandle {
    /// The vhost name and the queue name.
    pub fn full_name(&self) -> (&str, &str) {
        (self.0.queue.vhost(), self.0.queue.name())
    }

    /// As it was declared.
    #[cfg(feature = "http")]
    pub fn spec(&self) -> &crate::model::QueueSpec {
        &self.0.definition.spec
    }

    pub fn get_info(&self) -> QueueInfo {
        self.0.get_info()
    }

    pub fn get_counters(&self) -> QueueCounters {
        self.0.queue.get_counters()
    }

    pub fn read_history(&self) -> HistorySnapshot {
        self.0.queue.read_history()
    }

    #[cfg(all(test, feature = "cli"))]
    pub fn count_consumer_updates(&self) -> u64 {
        self.0.queue.as_standard().map_or(0, |queue| queue.inspect(|state| state.scheduler().update_count))
    }
}
