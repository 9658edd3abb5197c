//! One schedule, and which of its ticks have been published. Times are wall-clock seconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::Result;
use super::checks::check_name;
use super::recurrence::{Recurrence, format_time};
use crate::broker::access::Principal;
use crate::broker::settings::check_size_limit;
use crate::model::{Entity, Envelope, Error, PERSISTENT_DELIVERY_MODE, ScheduleInfo, ScheduleSpec};
use crate::store::ScheduleProgress;

/// The header that names a message's schedule.
const SCHEDULE_HEADER: &str = "x-schedule";
/// The name and the tick's time must fit in a message id.
const MAX_SCHEDULE_NAME_BYTES: usize = 200;
/// The limit on a schedule's envelope, which stays in memory and in the catalog.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;
/// How far the wall clock may be behind the watermark before the status reports it.
const MAX_CLOCK_SKEW_SECONDS: i64 = 60;

#[derive(Debug)]
pub(in crate::broker) struct Schedule {
    pub spec: ScheduleSpec,
    pub(super) message_bytes: usize,
    /// An error only for a stored schedule, such as one whose time zone this host lacks.
    recurrence: Result<Recurrence, Error>,
    /// A tick changes it under the vhost's read lock. No other lock is acquired while it is held.
    state: Mutex<TickState>,
}

#[derive(Clone, Debug, Default)]
struct TickState {
    progress: ScheduleProgress,
    /// The first tick after the watermark.
    next_tick: Option<i64>,
    /// Why the due tick is not published. It is not stored, since a restart attempts the tick again.
    failure: Option<String>,
}

impl Schedule {
    /// Validates `spec`, and creates a schedule whose ticks are after `now`.
    pub fn new(mut spec: ScheduleSpec, now: i64) -> Result<Self> {
        check_name(Entity::Schedule, &spec.name)?;
        check_size_limit("the schedule's name length", spec.name.len(), MAX_SCHEDULE_NAME_BYTES)
            .map_err(Error::from)?;
        if let Some(user) = &spec.user {
            check_name(Entity::User, user)?;
        }
        spec.message.properties.delivery_mode.get_or_insert(PERSISTENT_DELIVERY_MODE);
        let envelope = spec.encode_envelope()?;
        let message_bytes = envelope.as_bytes().len();
        check_size_limit("the schedule's message size", message_bytes, MAX_MESSAGE_BYTES)
            .map_err(Error::from)?;
        // A slice of the request would keep the entire read buffer alive.
        spec.message = envelope.to_message();
        let recurrence = Recurrence::parse(&spec.cron, &spec.timezone)?;
        let next_tick = recurrence.find_next_tick(now).ok_or_else(|| {
            Error::Invalid(format!("invalid cron expression {:?}: it matches no future time", spec.cron))
        })?;
        let progress = ScheduleProgress { watermark: now, ..ScheduleProgress::default() };
        let state = TickState { progress, next_tick: Some(next_tick), failure: None };
        Ok(Self { spec, message_bytes, recurrence: Ok(recurrence), state: Mutex::new(state) })
    }

    /// Loads a schedule from the catalog. It has no tick until [`Self::set_progress`] is called.
    pub fn from_stored(spec: ScheduleSpec) -> Result<Self, Error> {
        let message_bytes = spec.encode_envelope()?.as_bytes().len();
        let recurrence = Recurrence::parse(&spec.cron, &spec.timezone);
        Ok(Self { spec, message_bytes, recurrence, state: Mutex::default() })
    }

    /// Returns the identity that publishes its ticks.
    pub fn get_creator(&self) -> Principal {
        Principal::for_stored_user(self.spec.user.as_deref())
    }

    pub fn get_next_tick(&self) -> Option<i64> {
        self.state.lock().next_tick
    }

    /// Returns the tick to publish at `now`, if any: the latest of those that are due.
    pub fn find_due_tick(&self, now: i64) -> Option<i64> {
        let first_due = self.get_next_tick().filter(|tick| *tick <= now)?;
        let latest_due = self.recurrence.as_ref().ok()?.find_latest_tick(now);
        Some(latest_due.map_or(first_due, |tick| tick.max(first_due)))
    }

    /// Returns the message of `tick`.
    pub fn create_envelope(&self, tick: i64) -> Result<Envelope, Error> {
        let ScheduleSpec { name, exchange, routing_key, message, .. } = &self.spec;
        let mut message = message.clone().header(SCHEDULE_HEADER, name.as_str());
        let properties = &mut message.properties;
        properties.timestamp = Some(tick.cast_unsigned());
        properties.message_id.get_or_insert_with(|| format!("{name}@{}", format_time(tick)).into());
        Envelope::new(exchange.as_bytes(), routing_key.as_bytes(), properties, &message.body)
    }

    pub fn get_progress(&self) -> ScheduleProgress {
        self.state.lock().progress.clone()
    }

    pub fn set_progress(&self, progress: ScheduleProgress) {
        let recurrence = self.recurrence.as_ref().ok();
        let next_tick = recurrence.and_then(|recurrence| recurrence.find_next_tick(progress.watermark));
        *self.state.lock() = TickState { progress, next_tick, failure: None };
    }

    /// Records why the due tick is not published. Returns whether that differs from the previous attempt.
    pub fn record_failure(&self, reason: &str) -> bool {
        self.state.lock().failure.replace(reason.into()).as_deref() != Some(reason)
    }

    /// Continues where `replaced` stopped. If the times are the same, a due tick stays due.
    pub(super) fn inherit_progress(&self, replaced: &Self) {
        let mut progress = ScheduleProgress { last_error: None, ..replaced.get_progress() };
        if self.spec.cron != replaced.spec.cron || self.spec.timezone != replaced.spec.timezone {
            progress.watermark = progress.watermark.max(self.get_progress().watermark);
        }
        self.set_progress(progress);
    }

    pub fn create_info(&self, now: i64) -> ScheduleInfo {
        let TickState { progress, next_tick, failure } = self.state.lock().clone();
        let last_error = match &self.recurrence {
            Err(error) => Some(error.to_string()),
            Ok(_) if progress.watermark > now.saturating_add(MAX_CLOCK_SKEW_SECONDS) => Some(format!(
                "the wall clock went back, and the ticks up to {} are not repeated; if that time was wrong, \
                 delete the schedule and set it again",
                format_time(progress.watermark)
            )),
            Ok(_) => failure.or(progress.last_error),
        };
        ScheduleInfo {
            spec: self.spec.clone(),
            next_tick: next_tick.and_then(to_system_time),
            last_tick: progress.last_tick.and_then(to_system_time),
            last_error,
        }
    }
}

fn to_system_time(time: i64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_secs(time.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Message;

    fn parse_time(text: &str) -> i64 {
        text.parse::<jiff::Timestamp>().unwrap().as_second()
    }

    fn create_schedule(cron: &str, now: i64) -> Schedule {
        let spec = ScheduleSpec::new("report", cron, Message::new("")).timezone("Europe/Berlin");
        Schedule::new(spec, now).unwrap()
    }

    fn publish_due_tick(schedule: &Schedule, now: i64) -> Option<i64> {
        let tick = schedule.find_due_tick(now)?;
        schedule.set_progress(ScheduleProgress { watermark: tick, last_tick: Some(tick), last_error: None });
        Some(tick)
    }

    #[test]
    fn clock_that_goes_back_repeats_no_tick_and_is_reported() {
        let noon = parse_time("2031-01-01T12:00:00Z");
        let schedule = create_schedule("0 * * * *", noon - 1);
        assert_eq!(publish_due_tick(&schedule, noon), Some(noon));
        assert_eq!(publish_due_tick(&schedule, noon - 3600), None);
        assert!(schedule.create_info(noon - 3600).last_error.unwrap().contains("2031-01-01T12:00:00Z"));

        let replacement = create_schedule("0,30 * * * *", noon - 3600);
        replacement.inherit_progress(&schedule);
        assert_eq!(publish_due_tick(&replacement, noon), None);
        assert_eq!(publish_due_tick(&replacement, noon + 1800), Some(noon + 1800));
        assert_eq!(replacement.create_info(noon + 1800).last_error, None);
    }
}
