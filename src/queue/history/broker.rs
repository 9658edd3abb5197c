//! What the histories of one broker share.

use std::sync::Arc;

use super::series::SeriesValues;
use super::snapshot::HistorySnapshot;
use super::timeline::Step;
use super::totals::TotalsHistory;
use crate::threads::{BackgroundTask, Clock, Executors, Timestamp};

const SWEEP_INTERVAL_MILLIS: u64 = 5 * 60_000;

pub(crate) struct BrokerHistory {
    pub totals: TotalsHistory,
    /// Its work must flush every queue, which frees the expired changes of idle ones, and then call
    /// [`Self::schedule_sweep`].
    pub sweep_task: BackgroundTask,
    clock: Clock,
    started_at: Timestamp,
    /// The limit of all queues' changes together.
    limit_bytes: usize,
    /// Its other references are the [`MemoryShare`]s.
    share_counter: Arc<()>,
}

/// A queue's claim on an equal part of the memory limit. It has one while it has changes.
pub(super) struct MemoryShare {
    _counter: Arc<()>,
}

impl BrokerHistory {
    pub fn new(executors: &Executors, limit_bytes: usize) -> Self {
        Self {
            totals: TotalsHistory::default(),
            sweep_task: BackgroundTask::unbound(&executors.timer, &executors.blocking_pool),
            clock: executors.clock().clone(),
            started_at: executors.now(),
            limit_bytes,
            share_counter: Arc::default(),
        }
    }

    /// Does nothing while no queue has changes, so an idle broker runs no task.
    pub fn schedule_sweep(&self) {
        if self.count_shares() > 0 {
            self.sweep_task.request_in(SWEEP_INTERVAL_MILLIS);
        }
    }

    /// Returns the sum of `histories`. They and their queues must have been flushed since `now`.
    pub fn sum_totals<'a>(
        &self,
        histories: impl IntoIterator<Item = &'a TotalsHistory>,
        now: Timestamp,
    ) -> HistorySnapshot {
        let sum = TotalsHistory::default();
        for history in histories {
            let totals = history.copy_totals();
            let mut baseline = totals.latest;
            for change in totals.changes {
                baseline = baseline - change.delta;
                sum.add_change(change);
            }
            sum.add_baseline(baseline);
        }
        let totals = sum.copy_totals();
        HistorySnapshot { changes: totals.changes, ..self.create_snapshot(totals.latest, now) }
    }

    /// Returns a snapshot without changes.
    pub(super) fn create_snapshot(&self, latest: SeriesValues, now: Timestamp) -> HistorySnapshot {
        HistorySnapshot {
            latest,
            changes: Vec::new(),
            first_step: Step::containing(now).oldest_retained(),
            started_at: self.started_at,
            now,
            wall_time: self.clock.to_wall_time(now),
        }
    }

    pub(super) fn create_share(&self) -> MemoryShare {
        let share = MemoryShare { _counter: Arc::clone(&self.share_counter) };
        self.schedule_sweep();
        share
    }

    pub(super) fn compute_share_bytes(&self) -> usize {
        self.limit_bytes / self.count_shares().max(1)
    }

    pub(super) fn count_shares(&self) -> usize {
        Arc::strong_count(&self.share_counter) - 1
    }
}
