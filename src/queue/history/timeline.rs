//! Steps, the changes in them, and how long those are kept.

use super::series::SeriesValues;
use crate::threads::Timestamp;

const STEP_MILLIS: u64 = 5000;
const STEPS_PER_MINUTE: u64 = 60_000 / STEP_MILLIS;
/// The changes of this many steps stay separate. Older ones are merged into one for each minute.
const DETAILED_STEPS: u64 = 10 * STEPS_PER_MINUTE;
const RETAINED_MINUTES: u64 = 60;

/// The index of an interval of `STEP_MILLIS`, from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Step(pub u64);

impl Step {
    #[inline]
    pub fn containing(time: Timestamp) -> Self {
        Self(time.0 / STEP_MILLIS)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns the previous step, and the time from its start to `now`.
    pub fn find_previous(now: Timestamp) -> (Self, u64) {
        (Self(Self::containing(now).0.saturating_sub(1)), STEP_MILLIS + now.0 % STEP_MILLIS)
    }

    pub fn minute(self) -> u64 {
        self.0 / STEPS_PER_MINUTE
    }

    /// The earliest step that is kept while this is the current one.
    pub fn oldest_retained(self) -> Self {
        Self(self.minute().saturating_sub(RETAINED_MINUTES) * STEPS_PER_MINUTE)
    }

    fn last_of_minute(self) -> Self {
        Self((self.minute() + 1) * STEPS_PER_MINUTE - 1)
    }
}

/// How the values changed during one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub step: Step,
    pub delta: SeriesValues,
}

/// Drops the expired `changes`, and leaves one for each step, or for each minute before the detailed steps. They must
/// be sorted by step, and remain so.
pub(super) fn compact_changes(changes: &mut Vec<Change>, current: Step) {
    changes.retain(|change| change.step >= current.oldest_retained());
    for change in changes.iter_mut() {
        if change.step.last_of_minute().0 + DETAILED_STEPS < current.0 {
            change.step = change.step.last_of_minute();
        }
    }
    changes.dedup_by(|later, earlier| {
        let is_same_step = later.step == earlier.step;
        if is_same_step {
            earlier.delta += later.delta;
        }
        is_same_step
    });
}
