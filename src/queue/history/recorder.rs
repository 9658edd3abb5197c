//! One queue's history.

use std::mem;
use std::sync::Arc;

use super::broker::{BrokerHistory, MemoryShare};
use super::packed::PackedChanges;
use super::series::{Series, SeriesValues};
use super::snapshot::HistorySnapshot;
use super::timeline::{Change, Step};
use super::totals::TotalsHistory;
use crate::threads::Timestamp;

/// The meaning of a queue's [`Series::Ready`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::queue) enum ReadyMessages {
    Backlog,
    /// A stream's messages, which the totals exclude.
    Retained,
}

/// Its queue calls [`Self::record`] whenever it is locked and that [is due](Self::is_due), before any change.
pub(in crate::queue) struct HistoryRecorder {
    /// The step in which the queue was last locked.
    step: Step,
    recorded: SeriesValues,
    /// `None` for a queue without retained changes.
    stored: Option<Box<StoredChanges>>,
    /// Changes before this step were dropped to stay within the memory share.
    first_step: Step,
    /// `None` once the queue is closed.
    vhost_totals: Option<Arc<TotalsHistory>>,
    ready_messages: ReadyMessages,
}

struct StoredChanges {
    changes: PackedChanges,
    _share: MemoryShare,
}

impl HistoryRecorder {
    /// `values` are those of the new or recovered queue, and count as no change.
    pub fn new(
        broker: &BrokerHistory,
        vhost_totals: &Arc<TotalsHistory>,
        ready_messages: ReadyMessages,
        values: SeriesValues,
        now: Timestamp,
    ) -> Self {
        for totals in [vhost_totals, &broker.totals] {
            totals.add_baseline(to_totals_delta(values, ready_messages));
        }
        Self {
            step: Step::containing(now),
            recorded: values,
            stored: None,
            first_step: Step::default(),
            vhost_totals: Some(Arc::clone(vhost_totals)),
            ready_messages,
        }
    }

    #[inline]
    pub fn is_due(&self, now: Timestamp) -> bool {
        Step::containing(now) > self.step
    }

    /// Stores how the queue's `values` have changed since the previous call, as a change in that call's step.
    pub fn record(&mut self, broker: &BrokerHistory, values: SeriesValues, now: Timestamp) {
        // A thread reads the clock before it locks the queue, so `now` may decrease.
        let current_step = self.step.max(Step::containing(now));
        let step = mem::replace(&mut self.step, current_step);
        let Some(vhost_totals) = &self.vhost_totals else { return };
        let delta = values - mem::replace(&mut self.recorded, values);
        if !delta.is_zero() {
            for totals in [vhost_totals, &broker.totals] {
                totals.add_change(Change { step, delta: to_totals_delta(delta, self.ready_messages) });
            }
            let stored = self.stored.get_or_insert_with(|| {
                Box::new(StoredChanges { changes: PackedChanges::default(), _share: broker.create_share() })
            });
            stored.changes.push(Change { step, delta });
        }

        let Some(stored) = &mut self.stored else { return };
        let max_bytes = broker.compute_share_bytes();
        if current_step.minute() == step.minute() && stored.changes.size_bytes() <= max_bytes {
            return;
        }
        if let Some(dropped_step) = stored.changes.compact(current_step, max_bytes) {
            self.first_step = dropped_step.next();
        }
        if stored.changes.size_bytes() == 0 {
            self.stored = None;
        }
    }

    /// Records that the queue's messages have left the totals. Its counters remain in them.
    pub fn close(&mut self, broker: &BrokerHistory, mut values: SeriesValues, now: Timestamp) {
        for series in [Series::Ready, Series::Unacked, Series::Delayed] {
            values[series] = 0;
        }
        self.record(broker, values, now);
        self.vhost_totals = None;
        self.stored = None;
    }

    /// Its latest values are those of the last call of [`Self::record`].
    pub fn create_snapshot(&self, broker: &BrokerHistory, now: Timestamp) -> HistorySnapshot {
        let mut snapshot = broker.create_snapshot(self.recorded, now);
        snapshot.first_step = snapshot.first_step.max(self.first_step);
        snapshot.changes.extend(self.stored.iter().flat_map(|stored| stored.changes.unpack()));
        snapshot
    }
}

/// The totals count publishes themselves, since one may reach any number of queues.
fn to_totals_delta(mut delta: SeriesValues, ready_messages: ReadyMessages) -> SeriesValues {
    delta[Series::Published] = 0;
    if ready_messages == ReadyMessages::Retained {
        delta[Series::Ready] = 0;
    }
    delta
}
