//! A queue's counters and their recent rates. No task samples them in the background.

use std::ops::{Add, AddAssign};

use crate::model::Activity;
use crate::threads::Timestamp;

/// Rates cover between one and two windows.
const WINDOW_MILLIS: u64 = 2500;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct QueueCounters {
    pub published: u64,
    pub delivered: u64,
    /// Deliveries to consumers without auto-ack.
    pub delivered_for_ack: u64,
    pub delivered_with_auto_ack: u64,
    /// Messages that gets without auto-ack returned.
    pub fetched_for_ack: u64,
    pub fetched_with_auto_ack: u64,
    pub empty_gets: u64,
    pub redelivered: u64,
    /// Excludes auto-acks.
    pub acked: u64,
    pub consumer_timeouts: u64,
    pub duplicates: u64,
    pub dead_lettered: u64,
    pub dead_letters_discarded: u64,
}

impl QueueCounters {
    /// Counts `count` deliveries to one consumer.
    #[inline]
    pub(super) fn add_consumer_deliveries(&mut self, count: usize, auto_ack: bool) {
        let counter = if auto_ack { &mut self.delivered_with_auto_ack } else { &mut self.delivered_for_ack };
        *counter += count as u64;
    }

    /// Applies `combine` to each counter and its counterpart in `other`.
    pub fn combine_with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            published: combine(self.published, other.published),
            delivered: combine(self.delivered, other.delivered),
            delivered_for_ack: combine(self.delivered_for_ack, other.delivered_for_ack),
            delivered_with_auto_ack: combine(self.delivered_with_auto_ack, other.delivered_with_auto_ack),
            fetched_for_ack: combine(self.fetched_for_ack, other.fetched_for_ack),
            fetched_with_auto_ack: combine(self.fetched_with_auto_ack, other.fetched_with_auto_ack),
            empty_gets: combine(self.empty_gets, other.empty_gets),
            redelivered: combine(self.redelivered, other.redelivered),
            acked: combine(self.acked, other.acked),
            consumer_timeouts: combine(self.consumer_timeouts, other.consumer_timeouts),
            duplicates: combine(self.duplicates, other.duplicates),
            dead_lettered: combine(self.dead_lettered, other.dead_lettered),
            dead_letters_discarded: combine(self.dead_letters_discarded, other.dead_letters_discarded),
        }
    }
}

impl AddAssign for QueueCounters {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine_with(other, u64::add);
    }
}

/// The gauges whose change is measured.
#[derive(Clone, Copy, Default)]
pub(crate) struct MessageCounts {
    pub ready: u64,
    pub unacked: u64,
}

/// The measured values at one time.
#[derive(Clone, Copy, Default)]
struct Sample {
    taken_at: Timestamp,
    counters: QueueCounters,
    counts: MessageCounts,
    saturated_millis: u64,
}

/// Its owner updates it whenever it is locked, before any change: first [`Self::record_saturation`], then
/// [`Self::take_sample`] if that is due. The first sample is due at once, so recovered messages are no change.
#[derive(Default)]
pub(crate) struct Meter {
    counters: QueueCounters,
    /// The total time in which ready messages waited for consumer credit, up to `saturation_recorded_at`.
    saturated_millis: u64,
    saturation_recorded_at: Timestamp,
    is_saturated: bool,
    older: Sample,
    newer: Sample,
}

impl Meter {
    pub(super) fn counters(&self) -> QueueCounters {
        self.counters
    }

    #[inline]
    pub(super) fn counters_mut(&mut self) -> &mut QueueCounters {
        &mut self.counters
    }

    /// Records whether ready messages have waited for consumer credit since the previous call.
    #[inline]
    pub(super) fn record_saturation(&mut self, now: Timestamp, is_saturated: bool) {
        if now > self.saturation_recorded_at {
            self.saturated_millis += if is_saturated { now.0 - self.saturation_recorded_at.0 } else { 0 };
            self.saturation_recorded_at = now;
            self.is_saturated = is_saturated;
        }
    }

    #[inline]
    pub(super) fn is_sample_due(&self, now: Timestamp) -> bool {
        now >= self.newer.taken_at.plus(WINDOW_MILLIS)
    }

    pub(super) fn take_sample(&mut self, now: Timestamp, counts: MessageCounts) {
        let Self { counters, saturated_millis, .. } = *self;
        let current = Sample { taken_at: now, counters, counts, saturated_millis };
        self.older = if now < self.newer.taken_at.plus(2 * WINDOW_MILLIS) {
            self.newer
        } else {
            // The owner was not locked during the last window, so its state was the current one.
            let saturated_window_millis = if self.is_saturated { WINDOW_MILLIS } else { 0 };
            Sample {
                taken_at: Timestamp(now.0 - WINDOW_MILLIS),
                saturated_millis: saturated_millis.saturating_sub(saturated_window_millis),
                ..current
            }
        };
        self.newer = current;
    }

    /// The total and the recent rate of the counter that `get_counter` selects.
    pub fn measure_activity(&self, now: Timestamp, get_counter: fn(&QueueCounters) -> u64) -> Activity {
        let total = get_counter(&self.counters);
        let increase = total - get_counter(&self.older.counters);
        Activity { total, per_second: increase as f64 * 1000.0 / self.compute_elapsed_millis(now) }
    }

    /// The recent change per second of the gauge that `get_count` selects.
    pub fn measure_change(
        &self,
        now: Timestamp,
        current: MessageCounts,
        get_count: fn(MessageCounts) -> u64,
    ) -> f64 {
        let change = get_count(current) as f64 - get_count(self.older.counts) as f64;
        change * 1000.0 / self.compute_elapsed_millis(now)
    }

    /// The recent fraction of time in which ready messages waited for consumer credit.
    pub(super) fn measure_saturation(&self, now: Timestamp) -> f64 {
        let saturated_millis = self.saturated_millis - self.older.saturated_millis;
        (saturated_millis as f64 / self.compute_elapsed_millis(now)).min(1.0)
    }

    fn compute_elapsed_millis(&self, now: Timestamp) -> f64 {
        now.0.saturating_sub(self.older.taken_at.0).max(WINDOW_MILLIS) as f64
    }
}
