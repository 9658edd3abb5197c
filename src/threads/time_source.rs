//! The monotonic and wall time from which a [`Clock`](super::Clock) is computed.

use std::fmt::{self, Debug};
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;

/// The start of the year 9000, since the Unix epoch. Later dates could overflow a calendar.
const MAX_MANUAL_TIME: Duration = Duration::from_secs(221_845_392_000);

pub(crate) type AdvanceListener = Box<dyn Fn() + Send + Sync>;

pub(crate) trait TimeSource: Debug + Send + Sync {
    /// Returns the time since an arbitrary origin. It never decreases.
    fn monotonic_time(&self) -> Duration;

    /// Returns the time since the Unix epoch. It may jump in either direction.
    fn wall_time(&self) -> Duration;

    /// Returns how long a thread must sleep for `duration` to elapse, or `None` if time only advances manually.
    fn to_real_duration(&self, duration: Duration) -> Option<Duration>;

    /// Registers `listener`, which is called after each manual advance.
    fn on_advance(&self, listener: AdvanceListener);
}

/// The operating system's clocks.
#[derive(Debug)]
pub(crate) struct SystemTimeSource {
    origin: Instant,
}

impl Default for SystemTimeSource {
    fn default() -> Self {
        Self { origin: Instant::now() }
    }
}

impl TimeSource for SystemTimeSource {
    fn monotonic_time(&self) -> Duration {
        self.origin.elapsed()
    }

    fn wall_time(&self) -> Duration {
        UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn to_real_duration(&self, duration: Duration) -> Option<Duration> {
        Some(duration)
    }

    fn on_advance(&self, _listener: AdvanceListener) {}
}

/// Time that starts at the system's wall time, and that [`Self::advance`] moves forward.
pub(crate) struct ManualTimeSource {
    /// The time, without what has elapsed since `running_since`.
    time: Mutex<Duration>,
    /// `None` if real time has no effect.
    running_since: Option<Instant>,
    listeners: Mutex<Vec<AdvanceListener>>,
}

impl ManualTimeSource {
    /// Returns a source that changes only in [`Self::advance`].
    #[cfg(test)]
    pub fn new() -> Self {
        let start_time = Duration::from_secs(SystemTimeSource::default().wall_time().as_secs());
        Self { time: Mutex::new(start_time), running_since: None, listeners: Mutex::default() }
    }

    /// Returns a source that advances with real time too.
    pub fn running() -> Self {
        let time = Mutex::new(SystemTimeSource::default().wall_time());
        Self { time, running_since: Some(Instant::now()), listeners: Mutex::default() }
    }

    /// Adds `duration` to the time, up to `MAX_MANUAL_TIME`, and wakes the timers. It does not wait for the tasks
    /// that become due.
    pub fn advance(&self, duration: Duration) {
        let mut time = self.time.lock();
        *time = time.saturating_add(duration).min(MAX_MANUAL_TIME);
        drop(time);
        for listener in self.listeners.lock().iter() {
            listener();
        }
    }
}

impl TimeSource for ManualTimeSource {
    fn monotonic_time(&self) -> Duration {
        *self.time.lock() + self.running_since.map_or(Duration::ZERO, |instant| instant.elapsed())
    }

    fn wall_time(&self) -> Duration {
        self.monotonic_time()
    }

    fn to_real_duration(&self, duration: Duration) -> Option<Duration> {
        self.running_since.map(|_| duration)
    }

    fn on_advance(&self, listener: AdvanceListener) {
        self.listeners.lock().push(listener);
    }
}

impl Debug for ManualTimeSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ManualTimeSource").field("time", &self.wall_time()).finish_non_exhaustive()
    }
}
