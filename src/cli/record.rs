//! A message as one JSON object, in the format of RabbitMQ's management API.
//!
//! JSON has fewer types than AMQP. If `routing_key` or `properties` would not round-trip exactly, `exact`
//! contains both in their binary encoding, in Base64. A record without `delivery_mode` is read as
//! persistent, so a message that has none is written with `"transient": true`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::output::format_timestamp;
use crate::Delivery;
use crate::json::{self, Fields, Json};
use crate::model::{Envelope, Error, Message, PERSISTENT_DELIVERY_MODE, Peeked, Result, Text};

/// Appends the fields that every record has to those of `state`.
pub fn create_record(mut state: Json, exchange: &str, routing_key: &[u8], message: &Message) -> Json {
    let properties = json::properties_to_json(&message.properties);
    let reread =
        round_trip_json(&properties).and_then(|json| json::properties_from_json(Fields::from_json(&json)?));
    let is_exact = str::from_utf8(routing_key).is_ok()
        && reread.is_ok_and(|properties| properties == message.properties);
    let (payload, encoding) = json::payload_to_json(&message.body, json::PayloadEncoding::Auto);
    state["exchange"] = exchange.into();
    state["routing_key"] = String::from_utf8_lossy(routing_key).into();
    state["properties"] = properties;
    if !is_exact && let Ok(head) = Envelope::new(b"", routing_key, &message.properties, b"") {
        state["exact"] = BASE64_STANDARD.encode(head.as_bytes()).into();
    }
    if message.properties.delivery_mode.is_none() {
        state["transient"] = true.into();
    }
    state["payload_encoding"] = encoding.into();
    state["payload"] = payload.into();
    state
}

pub fn encode_delivery(delivery: &Delivery) -> Json {
    let state = json!({ "redelivered": delivery.redelivered(), "delivery_count": delivery.delivery_count() });
    create_record(state, &delivery.exchange(), delivery.routing_key_bytes(), &delivery.to_message())
}

pub fn encode_peeked(peeked: &Peeked) -> Json {
    let state = json!({
        "handle": peeked.handle,
        "state": json::state_to_json(peeked.state),
        "enqueued_at": format_timestamp(peeked.enqueued_at),
        "due_at": peeked.due_at.map(format_timestamp),
        "redelivered": peeked.redelivered,
        "delivery_count": peeked.delivery_count,
    });
    create_record(state, &peeked.exchange, peeked.routing_key.as_bytes(), &peeked.message)
}

/// Returns a record's routing key, if any, and its message. Only `payload` is required.
pub fn decode_record(record: Fields<'_>) -> Result<(Option<Text>, Message)> {
    let body = read_body(record)?.into();
    let routing_key = record.get_str("routing_key")?;
    let Some(exact) = record.get_str("exact")? else {
        let mut properties = json::properties_from_json(record.get_object("properties")?)?;
        if record.get_bool("transient")? != Some(true) {
            properties.delivery_mode.get_or_insert(PERSISTENT_DELIVERY_MODE);
        }
        return Ok((routing_key.map(Text::from), Message { body, properties }));
    };
    let head = BASE64_STANDARD.decode(exact).ok().and_then(|bytes| Envelope::parse(bytes.into()).ok());
    let head =
        head.ok_or_else(|| Error::Invalid("\"exact\" is corrupt: remove it to use the other fields".into()))?;
    let properties = head.properties().decode();
    if routing_key != Some(&String::from_utf8_lossy(head.routing_key()))
        || record.get("properties") != Some(&round_trip_json(&json::properties_to_json(&properties))?)
    {
        return Err(Error::Invalid(
            "the record was edited and differs from \"exact\": remove that field".into(),
        ));
    }
    Ok((Some(head.routing_key().into()), Message { body, properties }))
}

/// Decodes the body, and rejects one that the management API has truncated.
fn read_body(record: Fields<'_>) -> Result<Vec<u8>> {
    let body = json::payload_from_json(record)?;
    let length = body.len();
    let evidence = match record.get_integer::<usize>("payload_bytes")? {
        Some(expected) if expected > length => format!("\"payload_bytes\" is {expected}"),
        _ if record.get_bool("truncated")? == Some(true) => "\"truncated\" is true".into(),
        _ => return Ok(body),
    };
    Err(Error::Invalid(format!("the body is truncated: \"payload\" has {length} bytes, and {evidence}")))
}

/// Serializes and reparses `json`, as a reader of the export would. A float may change in its last digit.
fn round_trip_json(json: &Json) -> Result<Json> {
    json::parse(json.to_string().as_bytes())
}
