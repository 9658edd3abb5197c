//! Parsers for flag values.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::json::{self, Fields};
use crate::model::{Table, Value};
pub(super) use crate::server::parse_size;

/// Parses a duration with its unit, such as `500ms`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let signed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.and_then(Duration::try_from);
    duration.map_err(|_| "expected a duration with a unit, such as 500ms, 30s, 5m, 1h30m or 7d".into())
}

/// Like [`parse_duration`], but rejects zero.
pub fn parse_nonzero_duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a duration greater than zero".into())
}

/// Parses a date and time with its offset from UTC. A time before the Unix epoch becomes the epoch.
pub fn parse_timestamp(text: &str) -> Result<SystemTime, String> {
    let timestamp = text.parse::<Timestamp>().map_err(
        |_| "expected a date and time with an offset, such as 2030-01-01T09:00Z or 2030-01-01T09:00+01:00",
    )?;
    Ok(UNIX_EPOCH + Duration::from_millis(timestamp.as_millisecond().try_into().unwrap_or(0)))
}

/// A header or an argument.
#[derive(Clone)]
pub struct Field(pub String, pub Value);

/// Parses `NAME=TEXT`, or `NAME:=JSON` for a value of another type.
pub fn parse_field(text: &str) -> Result<Field, String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=TEXT, or NAME:=JSON for other types")?;
    let Some(name) = name.strip_suffix(':') else {
        return Ok(Field(name.into(), value.into()));
    };
    let typed = json::parse(value.as_bytes()).and_then(|value| {
        let wrapped = serde_json::json!({ "fields": { name: value } });
        Fields::from_json(&wrapped)?.get_table("fields")
    });
    Ok(Field(name.into(), typed.map_err(|error| error.to_string())?.remove(name).unwrap_or(Value::Void)))
}

/// Collects `fields` into a table. The last field with a given name wins.
pub fn build_table(fields: Vec<Field>) -> Table {
    fields.into_iter().fold(Table::new(), |table, Field(name, value)| table.with(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_requires_a_unit() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2d"), Ok(Duration::from_secs(172_800)));
        for text in ["5000", "-1s", "1 month", ""] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn field_is_a_string_unless_marked_as_json() {
        assert_eq!(parse_field("zip=01234").unwrap().1, Value::from("01234"));
        assert_eq!(parse_field("query=a:=b").unwrap().1, Value::from("a:=b"));
        assert_eq!(parse_field("tries:=3").unwrap().1, Value::I64(3));
        assert!(parse_field("tries:=three").is_err());
    }
}
