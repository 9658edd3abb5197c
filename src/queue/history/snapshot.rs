//! A copy of one history, from which samples are computed.

use super::series::SeriesValues;
use super::timeline::{Change, Step};
use crate::threads::Timestamp;

/// The times of the requested samples: the multiples of `interval_millis`, over `age_millis` before the newest.
#[derive(Clone, Copy)]
pub(crate) struct SampleRange {
    pub age_millis: u64,
    /// Not zero.
    pub interval_millis: u64,
    pub end: RangeEnd,
}

/// Which multiple of the interval is the newest sample's time.
#[derive(Clone, Copy)]
pub(crate) enum RangeEnd {
    /// The last one that has passed, so that the increase of a counter is always over a complete interval.
    Previous,
    /// The next one. Its sample has the current values.
    Next,
}

pub(crate) struct HistorySnapshot {
    pub(super) latest: SeriesValues,
    /// Sorted by step.
    pub(super) changes: Vec<Change>,
    /// The values before this step are unknown.
    pub(super) first_step: Step,
    pub(super) started_at: Timestamp,
    pub(super) now: Timestamp,
    /// The wall time at `now`.
    pub(super) wall_time: Timestamp,
}

impl HistorySnapshot {
    /// Returns each sample's wall time and values, newest first. A time within a step, or within a merged minute, has
    /// the values from the start of that. The samples end where the history does, or with the first that is not after
    /// the broker's start, which has the initial values.
    pub fn list_samples(&self, range: SampleRange) -> Vec<(Timestamp, SeriesValues)> {
        let SampleRange { age_millis, interval_millis, end } = range;
        let previous_millis = self.now.0 - self.now.0 % interval_millis;
        let end_millis = match end {
            RangeEnd::Previous => previous_millis,
            RangeEnd::Next => previous_millis + interval_millis,
        };
        let mut changes = self.changes.iter().rev().peekable();
        let mut values = self.latest;
        let mut samples = Vec::new();
        for index in 0..=age_millis / interval_millis {
            let Some(time) = end_millis.checked_sub(index * interval_millis).map(Timestamp) else { break };
            let step = Step::containing(time);
            if step < self.first_step {
                break;
            }
            while let Some(change) = changes.next_if(|change| time <= self.now && change.step >= step) {
                values = values - change.delta;
            }
            samples.push((Timestamp((time.0 + self.wall_time.0).saturating_sub(self.now.0)), values));
            if time <= self.started_at {
                break;
            }
        }
        samples
    }
}
