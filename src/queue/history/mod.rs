//! The last hour of message counts and counters: of each queue, of each vhost and of the broker.
//!
//! No task takes samples. When a queue is first locked in a new step of 5 s, its values are still those from the end
//! of the step in which it was last locked. Its [`HistoryRecorder`] then stores how they changed in that step, and
//! adds the change to the [`TotalsHistory`] of its vhost and of the broker. A step without a change stores nothing.

mod broker;
mod packed;
mod recorder;
mod series;
mod snapshot;
#[cfg(all(test, feature = "http"))]
mod tests;
mod timeline;
mod totals;

pub(crate) use self::broker::BrokerHistory;
pub(super) use self::recorder::{HistoryRecorder, ReadyMessages};
#[cfg(feature = "http")]
pub(crate) use self::series::Series;
pub(super) use self::series::SeriesValues;
pub(crate) use self::snapshot::HistorySnapshot;
#[cfg(feature = "http")]
pub(crate) use self::snapshot::{RangeEnd, SampleRange};
pub(crate) use self::totals::TotalsHistory;
