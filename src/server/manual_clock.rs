//! [`ManualClock`], with which a test skips a broker's waits.

use std::sync::Arc;
use std::time::Duration;

use crate::threads::{ManualTimeSource, TimeSource};

/// A broker's clock that a test moves forward, so that delays, back-offs, expiry and schedules take no real time.
///
/// It also advances with real time, so that the broker's own short waits end. Clones share one clock. The timeouts
/// of clients, sockets and cluster elections always use real time.
///
/// ```
/// use std::time::Duration;
/// use hutchmq::{Builder, ManualClock, Message, QueueSpec};
///
/// let hour = Duration::from_secs(3600);
/// let clock = ManualClock::new();
/// let broker = Builder::temporary().manual_clock(&clock).start()?;
/// let channel = broker.connect()?.open_channel()?;
/// channel.declare_queue(QueueSpec::new("jobs"))?;
/// channel.publish("", "jobs", Message::new("later").delay(hour))?;
///
/// clock.advance(hour);
/// assert!(channel.consume("jobs")?.next_timeout(Duration::from_secs(30))?.is_some());
/// # Ok::<(), hutchmq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<ManualTimeSource>);

impl ManualClock {
    /// Returns a clock that starts at the system's time. Pass it to [`Builder::manual_clock`](crate::Builder::manual_clock).
    pub fn new() -> Self {
        Self(Arc::new(ManualTimeSource::running()))
    }

    /// Moves the time forward by `duration`. It does not wait for what becomes due.
    ///
    /// A back-off starts when the broker receives the failure, so first wait until the queue counts the job as
    /// [`delayed`](crate::QueueInfo::delayed).
    pub fn advance(&self, duration: Duration) {
        self.0.advance(duration);
    }

    pub(super) fn to_time_source(&self) -> Arc<dyn TimeSource> {
        Arc::clone(&self.0) as _
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}
