//! The broker's time. It advances with the monotonic clock, so a jump of the wall clock moves no
//! deadline. A start continues from the last saved [`ClockReading`], and uses the wall clock only
//! to measure the downtime. Timestamps can therefore be stored and compared after a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::TimeSource;

/// Milliseconds since the Unix epoch, in broker time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn plus(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// Returns the first timestamp at which at least `millis` have elapsed, given that `self` is rounded down.
    pub fn after(self, millis: u64) -> Self {
        self.plus(millis).plus(u64::from(millis > 0))
    }

    pub fn to_system_time(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0)
    }
}

/// The broker time, and its offset from the wall clock at that time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClockReading {
    pub time: Timestamp,
    /// Broker time minus wall time.
    pub offset_millis: i64,
}

#[derive(Clone)]
pub(crate) struct Clock {
    source: Arc<dyn TimeSource>,
    /// The source's monotonic time at the start.
    monotonic_start: Duration,
    /// The broker time at the start, since the Unix epoch.
    start_time: Duration,
    saved_offset_millis: i64,
    /// How far `start_time` was moved forward because the wall clock was behind the saved time.
    start_advance_millis: i64,
    /// What [`Self::set_time`] has added. Clones share it.
    correction_millis: Arc<AtomicI64>,
}

impl Clock {
    /// Starts at the wall time of `source` plus `saved.offset_millis`, but not before `saved.time`.
    pub fn with_source(source: Arc<dyn TimeSource>, saved: ClockReading) -> Self {
        let time = add_millis(source.wall_time(), saved.offset_millis);
        let start_time = time.max(Duration::from_millis(saved.time.0));
        Self {
            monotonic_start: source.monotonic_time(),
            source,
            start_time,
            start_advance_millis: (start_time - time).as_millis() as i64,
            saved_offset_millis: saved.offset_millis,
            correction_millis: Arc::default(),
        }
    }

    /// As [`Self::with_source`], with the operating system's clocks.
    #[cfg(test)]
    pub fn start(saved: ClockReading) -> Self {
        Self::with_source(Arc::new(super::SystemTimeSource::default()), saved)
    }

    /// Returns the start time, with the offset that was saved before it.
    pub fn initial_reading(&self) -> ClockReading {
        ClockReading {
            time: Timestamp(self.start_time.as_millis() as u64),
            offset_millis: self.saved_offset_millis,
        }
    }

    /// Returns the reading to save. Its offset excludes `start_advance_millis`: if the slow wall
    /// clock is corrected while the broker is stopped, the next start must not jump ahead.
    pub fn read(&self) -> ClockReading {
        let measured = self.measure_offset_millis();
        let offset_millis = measured.min(self.saved_offset_millis.max(measured - self.start_advance_millis));
        ClockReading { time: self.now(), offset_millis }
    }

    /// Returns the wall clock's time since the Unix epoch. It may jump in either direction.
    pub fn read_wall_time(&self) -> Duration {
        self.source.wall_time()
    }

    /// Converts the broker time `time` to wall time, for display.
    pub fn to_wall_time(&self, time: Timestamp) -> Timestamp {
        // Rounded to seconds, so that the jitter of reading two clocks does not change the result.
        let offset_millis = (self.measure_offset_millis() + 500).div_euclid(1000) * 1000;
        Timestamp(time.0.saturating_add_signed(-offset_millis))
    }

    /// Converts the wall time `time` to broker time, to within a millisecond.
    pub fn to_broker_time(&self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_add_signed(self.measure_offset_millis()))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.since_epoch().as_millis() as u64)
    }

    /// Continues from `time`, for this clock and its clones. A cluster's followers adopt their leader's time.
    #[cfg(feature = "cluster")]
    pub fn set_time(&self, time: Timestamp) {
        let uncorrected_millis = (self.start_time + self.uptime()).as_millis() as i64;
        self.correction_millis.store(time.0.cast_signed().saturating_sub(uncorrected_millis), Relaxed);
    }

    pub fn duration_until(&self, deadline: Timestamp) -> Duration {
        Duration::from_millis(deadline.0).saturating_sub(self.since_epoch())
    }

    pub fn uptime(&self) -> Duration {
        self.source.monotonic_time().saturating_sub(self.monotonic_start)
    }

    pub(super) fn source(&self) -> &dyn TimeSource {
        &*self.source
    }

    fn since_epoch(&self) -> Duration {
        add_millis(self.start_time + self.uptime(), self.correction_millis.load(Relaxed))
    }

    fn measure_offset_millis(&self) -> i64 {
        self.now().0 as i64 - self.source.wall_time().as_millis() as i64
    }
}

fn add_millis(time: Duration, millis: i64) -> Duration {
    let offset = Duration::from_millis(millis.unsigned_abs());
    if millis < 0 { time.saturating_sub(offset) } else { time + offset }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MILLIS: i64 = 3_600_000;

    fn read_wall_millis() -> u64 {
        UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
    }

    fn assert_near(actual_millis: i64, expected_millis: i64) {
        assert!(
            actual_millis.abs_diff(expected_millis) < 60_000,
            "{actual_millis} is not near {expected_millis}"
        );
    }

    #[test]
    fn saved_offset_shifts_the_broker_time_but_not_the_displayed_time() {
        for offset_millis in [-HOUR_MILLIS, 0, HOUR_MILLIS] {
            let clock = Clock::start(ClockReading { time: Timestamp(0), offset_millis });
            let wall_millis = read_wall_millis() as i64;
            assert_near(clock.now().0 as i64, wall_millis + offset_millis);
            assert_near(clock.to_wall_time(clock.now()).0 as i64, wall_millis);
        }
    }

    #[test]
    fn start_is_never_before_the_saved_time_and_saves_no_offset_for_that() {
        let time = Timestamp(read_wall_millis()).plus(HOUR_MILLIS as u64);
        let clock = Clock::start(ClockReading { time, offset_millis: 0 });
        assert!(clock.now() >= time);
        assert_near(clock.read().offset_millis, 0);
    }
}
