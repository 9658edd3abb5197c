//! The history of a sum over queues: those of a vhost, or all of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::series::{Series, SeriesValues};
use super::timeline::{Change, Step, compact_changes};
use crate::model::Activity;
use crate::threads::Timestamp;

/// It lacks what a queue has changed in its last step, until that queue is locked again. No other lock is acquired
/// under its mutex.
#[derive(Default)]
pub(crate) struct TotalsHistory {
    totals: Mutex<Totals>,
    /// The publishes of `pending_step`. They are counted without the mutex.
    pending_publishes: AtomicU64,
    pending_step: AtomicU64,
}

/// The changes are not packed, because a queue that was idle inserts one before the last.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub latest: SeriesValues,
    pub changes: Vec<Change>,
}

impl TotalsHistory {
    #[inline]
    pub fn record_publishes(&self, now: Timestamp, count: usize) {
        let step = Step::containing(now);
        if step.0 > self.pending_step.load(Relaxed) {
            self.flush_publishes(step);
        }
        self.pending_publishes.fetch_add(count as u64, Relaxed);
    }

    /// Adds the pending publishes, and frees the changes that have expired at `now`.
    pub fn flush(&self, now: Timestamp) {
        let step = Step::containing(now);
        self.flush_publishes(step);
        let changes = &mut self.totals.lock().changes;
        compact_changes(changes, step);
        changes.shrink_to_fit();
    }

    /// The number of publishes, and their rate during the current step and the previous one.
    pub fn measure_publishes(&self, now: Timestamp) -> Activity {
        self.flush_publishes(Step::containing(now));
        let (first_step, elapsed_millis) = Step::find_previous(now);
        let totals = self.totals.lock();
        let recent_changes = totals.changes.iter().rev().take_while(|change| change.step >= first_step);
        let recent_count: i64 = recent_changes.map(|change| change.delta[Series::Published]).sum();
        Activity {
            total: totals.latest[Series::Published].cast_unsigned(),
            per_second: recent_count as f64 * 1000.0 / elapsed_millis as f64,
        }
    }

    pub(super) fn add_change(&self, change: Change) {
        self.totals.lock().add_change(change);
    }

    /// Adds `values` to every step, as for the messages of a recovered queue.
    pub(super) fn add_baseline(&self, values: SeriesValues) {
        self.totals.lock().latest += values;
    }

    pub(super) fn copy_totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    #[cold]
    fn flush_publishes(&self, current: Step) {
        let mut totals = self.totals.lock();
        let mut delta = SeriesValues::default();
        delta[Series::Published] = self.pending_publishes.swap(0, Relaxed).cast_signed();
        totals.add_change(Change { step: Step(self.pending_step.fetch_max(current.0, Relaxed)), delta });
    }
}

impl Totals {
    fn add_change(&mut self, change: Change) {
        if change.delta.is_zero() {
            return;
        }
        self.latest += change.delta;
        match self.changes.binary_search_by_key(&change.step, |existing| existing.step) {
            Ok(index) => self.changes[index].delta += change.delta,
            Err(index) => {
                self.changes.insert(index, change);
                let last_step = self.changes[self.changes.len() - 1].step;
                compact_changes(&mut self.changes, last_step);
            }
        }
    }
}
