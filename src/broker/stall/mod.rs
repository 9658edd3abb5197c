//! Detects publishers that have waited for long without an alarm, and reports why.
//!
//! Each connection records its waits in a [`WaitTracker`]. The [`StallMonitor`] checks the trackers that are
//! active, so it neither depends on the thread that is waiting nor runs in an idle broker.

mod cause;
mod monitor;
mod wait_tracker;

pub(crate) use self::cause::StallCause;
pub(super) use self::monitor::StallMonitor;
pub(super) use self::wait_tracker::WaitTracker;
