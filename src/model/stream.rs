//! The start offset of a stream's consumer, and the snapshot of a stream.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Error, Value};

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

/// The units of an interval, each with its length in seconds.
const INTERVAL_UNITS: [(char, u64); 6] = [
    ('Y', 365 * SECONDS_PER_DAY),
    ('M', 30 * SECONDS_PER_DAY),
    ('D', SECONDS_PER_DAY),
    ('h', 60 * 60),
    ('m', 60),
    ('s', 1),
];

/// Where a consumer starts to read a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamOffset {
    /// At the oldest message that the stream retains.
    First,
    /// At the newest message.
    Last,
    /// After the newest message.
    #[default]
    Next,
    /// At the message with this offset.
    Offset(u64),
    /// At the first message that was enqueued at or after this time, rounded down to a second.
    Timestamp(SystemTime),
    /// At the first message that is no older than this, rounded up to a second.
    Interval(Duration),
}

impl StreamOffset {
    /// The values that [`Self::from_str`] accepts, for error messages.
    pub(crate) const SYNTAX: &str = "first, last, next, an offset of at least 0, or an interval such as 5m";

    /// Parses the value of `x-stream-offset`.
    pub(crate) fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Timestamp(seconds) => {
                UNIX_EPOCH.checked_add(Duration::from_secs(*seconds)).map(Self::Timestamp)
            }
            Value::Text(text) => Self::parse_relative(text.as_str()?),
            _ => value.as_i64()?.try_into().ok().map(Self::Offset),
        }
    }

    /// Returns the corresponding value of `x-stream-offset`.
    pub(crate) fn to_value(self) -> Value {
        match self {
            Self::First => "first".into(),
            Self::Last => "last".into(),
            Self::Next => "next".into(),
            Self::Offset(offset) => i64::try_from(offset).unwrap_or(i64::MAX).into(),
            Self::Timestamp(time) => {
                Value::Timestamp(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
            }
            Self::Interval(interval) => format_interval(interval).into(),
        }
    }

    fn parse_relative(text: &str) -> Option<Self> {
        match text {
            "first" => Some(Self::First),
            "last" => Some(Self::Last),
            "next" => Some(Self::Next),
            _ => parse_interval(text).map(Self::Interval),
        }
    }
}

impl FromStr for StreamOffset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_relative(text).or_else(|| text.parse().ok().map(Self::Offset)).ok_or_else(|| {
            Error::Invalid(format!("invalid stream offset {text:?}: expected {}", Self::SYNTAX))
        })
    }
}

/// Parses a positive integer that is followed by one of [`INTERVAL_UNITS`], such as `7D`.
pub(crate) fn parse_interval(text: &str) -> Option<Duration> {
    let (digits, unit_seconds) =
        INTERVAL_UNITS.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    let count = digits.parse::<u64>().ok().filter(|count| *count > 0 && !digits.starts_with('+'))?;
    count.checked_mul(unit_seconds).map(Duration::from_secs)
}

/// Rounds `interval` up to at least one second, and formats it in the largest unit that divides it.
pub(super) fn format_interval(interval: Duration) -> String {
    let seconds = interval.as_secs().saturating_add((interval.subsec_nanos() > 0).into()).max(1);
    // Months and years are omitted, because their lengths are conventions.
    let mut units = INTERVAL_UNITS.into_iter().filter(|(_, length)| *length <= SECONDS_PER_DAY);
    let (unit, length) = units.find(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or(('s', 1));
    format!("{}{unit}", seconds / length)
}

/// The part of a queue's snapshot that only a stream has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// The offset of the oldest retained message, or `next_offset` if there is none.
    pub first_offset: u64,
    /// The offset after that of the newest durable message.
    pub next_offset: u64,
    /// The number of segment files.
    pub segments: u64,
    /// The consumer names that have a stored offset, connected or not, sorted by name.
    pub named_consumers: Vec<NamedConsumerInfo>,
}

/// The stored progress of a stream's named consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedConsumerInfo {
    /// Its `x-stream-consumer-name`.
    pub name: String,
    /// The offset at which it resumes.
    pub next_offset: u64,
    /// The number of retained messages from that offset on.
    pub lag: u64,
}
