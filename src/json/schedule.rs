//! Schedules as JSON. The message has the fields of a publish.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::message::{
    PayloadEncoding, payload_from_json, payload_to_json, properties_from_json, properties_to_json,
};
use super::{Fields, Json};
use crate::model::{DEFAULT_TIMEZONE, Error, Message, Result, ScheduleInfo, ScheduleSpec};

/// The fields of [`schedule_info_to_json`], so that a report can be sent back, and `queue`.
const FIELD_NAMES: [&str; 14] = [
    "name",
    "vhost",
    "cron",
    "timezone",
    "queue",
    "exchange",
    "routing_key",
    "properties",
    "payload",
    "payload_encoding",
    "user",
    "next_tick",
    "last_tick",
    "last_error",
];

/// The target is either `queue`, or `exchange` and `routing_key`.
pub(crate) fn schedule_from_json(name: &str, fields: Fields<'_>) -> Result<ScheduleSpec> {
    fields.check_names(&FIELD_NAMES)?;
    let (exchange, routing_key) =
        match (fields.get_str("queue")?, fields.get_str("exchange")?, fields.get_str("routing_key")?) {
            (Some(queue), None, None) => ("", queue),
            (Some(_), ..) | (None, None, None) => {
                let reason = "expected either \"queue\", or \"exchange\" and \"routing_key\"";
                return Err(Error::Invalid(reason.into()));
            }
            (None, exchange, routing_key) => {
                let exchange = exchange.filter(|name| *name != "amq.default");
                (exchange.unwrap_or_default(), routing_key.unwrap_or_default())
            }
        };
    let message = Message {
        body: payload_from_json(fields)?.into(),
        properties: properties_from_json(fields.get_object("properties")?)?,
    };
    let spec = ScheduleSpec::new(name, fields.require_str("cron")?, message)
        .timezone(fields.get_str("timezone")?.unwrap_or(DEFAULT_TIMEZONE))
        .exchange(exchange, routing_key);
    Ok(ScheduleSpec { user: fields.get_str("user")?.map(Into::into), ..spec })
}

pub(super) fn schedule_to_json(vhost: &str, spec: &ScheduleSpec) -> Json {
    let (payload, payload_encoding) = payload_to_json(&spec.message.body, PayloadEncoding::Auto);
    json!({
        "name": spec.name,
        "vhost": vhost,
        "cron": spec.cron,
        "timezone": spec.timezone,
        "exchange": spec.exchange,
        "routing_key": spec.routing_key,
        "properties": properties_to_json(&spec.message.properties),
        "payload": payload,
        "payload_encoding": payload_encoding,
        "user": spec.user,
    })
}

/// The ticks are in RFC 3339, with the offset of the schedule's time zone.
pub(crate) fn schedule_info_to_json(vhost: &str, info: &ScheduleInfo) -> Json {
    let time_zone = TimeZone::get(&info.spec.timezone).unwrap_or(TimeZone::UTC);
    let format_tick = |tick: SystemTime| {
        let timestamp = Timestamp::try_from(tick).unwrap_or(Timestamp::MAX);
        timestamp.display_with_offset(time_zone.to_offset(timestamp)).to_string()
    };
    let mut json = schedule_to_json(vhost, &info.spec);
    json["next_tick"] = info.next_tick.map(format_tick).into();
    json["last_tick"] = info.last_tick.map(format_tick).into();
    json["last_error"] = info.last_error.clone().into();
    json
}
