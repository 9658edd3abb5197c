//! A cron expression in a time zone. Times are wall-clock seconds since the Unix epoch.

use std::cmp::Ordering;

use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::model::{Error, Result, check_name_length};

/// The longest interval between two ticks: February 29 on a given weekday.
const MAX_SEARCH_YEARS: u32 = 40;
const FIELD_SUMMARY: &str =
    "the fields are [second 0-59] minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-7";

#[derive(Debug)]
pub(super) struct Recurrence {
    cron: Cron,
    time_zone: TimeZone,
}

impl Recurrence {
    pub fn parse(expression: &str, time_zone_name: &str) -> Result<Self> {
        check_name_length("the cron expression", expression.as_bytes())?;
        check_name_length("the time zone", time_zone_name.as_bytes())?;
        // With this rule, `30 2,14 * * *` has two ticks on the day of a daylight-saving change too.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(expression).map_err(|error| {
            let reason = describe_syntax_error(expression, error);
            Error::Invalid(format!("invalid cron expression {expression:?}: {reason}"))
        })?;
        let time_zone = TimeZone::get(time_zone_name).ok().filter(|time_zone| !time_zone.is_unknown());
        let time_zone = time_zone.ok_or_else(|| {
            Error::Invalid(format!(
                "unknown time zone {time_zone_name:?}: expected an IANA name, such as Europe/Berlin or UTC"
            ))
        })?;
        Ok(Self { cron, time_zone })
    }

    /// Returns the first tick after `time`. If there is none, the search takes many milliseconds.
    pub fn find_next_tick(&self, time: i64) -> Option<i64> {
        let tick = self.cron.find_next_occurrence(&self.to_local_time(time)?, false).ok()?;
        Some(tick.0.timestamp().as_second())
    }

    /// Returns the last tick at or before `time`.
    pub fn find_latest_tick(&self, time: i64) -> Option<i64> {
        let tick = self.cron.find_previous_occurrence(&self.to_local_time(time)?, true).ok()?;
        Some(tick.0.timestamp().as_second())
    }

    fn to_local_time(&self, time: i64) -> Option<LocalTime> {
        Some(LocalTime(Timestamp::from_second(time).ok()?.to_zoned_datetime(self.time_zone.clone())))
    }
}

/// A time from which a search ends after `MAX_SEARCH_YEARS`. For an expression that matches only times which
/// daylight saving skips, `croner` would otherwise resolve each of those seconds until the year 5000.
#[derive(Clone)]
struct LocalTime(ZonedDateTime);

impl CronDateTime for LocalTime {
    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        if civil.year().abs_diff(self.0.year().into()) > MAX_SEARCH_YEARS {
            return Err(CronError::TimeSearchLimitExceeded);
        }
        Ok(match self.0.resolve_civil(civil)? {
            Resolution::Single(time) => Resolution::Single(Self(time)),
            Resolution::Ambiguous(earlier, later) => Resolution::Ambiguous(Self(earlier), Self(later)),
            Resolution::Gap => Resolution::Gap,
        })
    }

    fn to_civil(&self) -> CivilDateTime {
        self.0.to_civil()
    }

    fn civil_weekday(&self) -> Weekday {
        self.0.civil_weekday()
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add_seconds(seconds).map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp_instant(&other.0)
    }
}

/// Formats `time` as RFC 3339, in UTC.
pub(super) fn format_time(time: i64) -> String {
    Timestamp::from_second(time).unwrap_or(Timestamp::MAX).to_string()
}

fn describe_syntax_error(expression: &str, error: CronError) -> String {
    if expression.contains('@') {
        return "expected @hourly, @daily, @weekly, @monthly or @yearly".into();
    }
    let field_count = expression.split_whitespace().count();
    if !(5..=6).contains(&field_count) {
        return format!("expected 5 or 6 fields, but found {field_count}; {FIELD_SUMMARY}");
    }
    match error {
        CronError::InvalidPattern(reason)
        | CronError::IllegalCharacters(reason)
        | CronError::ComponentError(reason) => {
            format!("{}; {FIELD_SUMMARY}", reason.trim_end_matches('.'))
        }
        other => other.to_string(),
    }
}
