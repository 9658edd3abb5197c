//! Checks the active publishers periodically, while there are any.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cause::StallCause;
use crate::threads::{BackgroundTask, Executors, Timestamp};

const CHECK_INTERVAL_MILLIS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitStatus {
    /// The monitor forgets the publisher until it is added again.
    Idle,
    /// It has published since the last check, or has waited for less than the threshold.
    Active,
    Stalled(StallCause),
}

pub(super) trait MonitoredPublisher: Send + Sync {
    /// Runs on a worker, under no lock.
    fn check_waits(&self, now: Timestamp) -> WaitStatus;
}

pub(in crate::broker) struct StallMonitor {
    pub(super) executors: Arc<Executors>,
    publishers: Mutex<Vec<Weak<dyn MonitoredPublisher>>>,
    /// The stalled publishers at the last check, indexed by `StallCause`.
    stalled_counts: Mutex<[u64; StallCause::ALL.len()]>,
    task: BackgroundTask,
}

impl StallMonitor {
    pub fn new(executors: &Arc<Executors>) -> Arc<Self> {
        let monitor = Arc::new(Self {
            executors: Arc::clone(executors),
            publishers: Mutex::default(),
            stalled_counts: Mutex::default(),
            task: BackgroundTask::unbound(&executors.timer, &executors.workers),
        });
        monitor.task.bind(&monitor, |monitor| monitor.check_publishers());
        monitor
    }

    pub fn count_stalled(&self, cause: StallCause) -> u64 {
        self.stalled_counts.lock()[cause as usize]
    }

    /// Checks `publisher` until it is idle or dropped.
    pub(super) fn add_publisher(&self, publisher: Weak<dyn MonitoredPublisher>) {
        self.publishers.lock().push(publisher);
        self.task.request_in(CHECK_INTERVAL_MILLIS);
    }

    fn check_publishers(&self) {
        let now = self.executors.now();
        let mut publishers = std::mem::take(&mut *self.publishers.lock());
        let mut stalled_counts = [0; StallCause::ALL.len()];
        publishers.retain(|publisher| {
            let status = publisher.upgrade().map_or(WaitStatus::Idle, |publisher| publisher.check_waits(now));
            if let WaitStatus::Stalled(cause) = status {
                stalled_counts[cause as usize] += 1;
            }
            status != WaitStatus::Idle
        });
        if !publishers.is_empty() {
            self.publishers.lock().append(&mut publishers);
            self.task.request_in(CHECK_INTERVAL_MILLIS);
        }
        *self.stalled_counts.lock() = stalled_counts;
    }
}
