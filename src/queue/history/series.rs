//! The series that the history has, and one value for each.

use std::array;
use std::ops::{AddAssign, Index, IndexMut, Sub};

use crate::queue::meter::{MessageCounts, QueueCounters};

pub(super) const SERIES_COUNT: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Series {
    Ready,
    Unacked,
    Delayed,
    /// For a queue, the messages that it enqueued. For a total, the publishes.
    Published,
    Delivered,
    DeliveredForAck,
    Redelivered,
    Acked,
}

/// The value of each [`Series`], or its change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SeriesValues(pub(super) [i64; SERIES_COUNT]);

impl SeriesValues {
    pub(in crate::queue) fn new(counts: MessageCounts, delayed_count: u64, counters: QueueCounters) -> Self {
        let mut values = Self::default();
        for (series, value) in [
            (Series::Ready, counts.ready),
            (Series::Unacked, counts.unacked),
            (Series::Delayed, delayed_count),
            (Series::Published, counters.published),
            (Series::Delivered, counters.delivered),
            (Series::DeliveredForAck, counters.delivered_for_ack),
            (Series::Redelivered, counters.redelivered),
            (Series::Acked, counters.acked),
        ] {
            values[series] = value.cast_signed();
        }
        values
    }

    pub(super) fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl Index<Series> for SeriesValues {
    type Output = i64;

    fn index(&self, series: Series) -> &i64 {
        &self.0[series as usize]
    }
}

impl IndexMut<Series> for SeriesValues {
    fn index_mut(&mut self, series: Series) -> &mut i64 {
        &mut self.0[series as usize]
    }
}

impl AddAssign for SeriesValues {
    fn add_assign(&mut self, other: Self) {
        self.0 = array::from_fn(|index| self.0[index] + other.0[index]);
    }
}

impl Sub for SeriesValues {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] - other.0[index]))
    }
}
