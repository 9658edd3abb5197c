//! A message's properties, body and state as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::table::bytes_to_json;
use super::{Fields, Json, table_to_json};
use crate::model::{Error, MessageState, Properties, Result, Text};

pub(crate) const MESSAGE_STATES: [(&str, MessageState); 4] = [
    ("ready", MessageState::Ready),
    ("delayed", MessageState::Delayed),
    ("unacked", MessageState::Unacked),
    ("held", MessageState::Held),
];

pub(crate) fn state_to_json(state: MessageState) -> Json {
    MESSAGE_STATES.iter().find(|(_, candidate)| *candidate == state).map(|(name, _)| *name).into()
}

/// Returns an object with the properties that are set, keyed by their AMQP names.
pub(crate) fn properties_to_json(properties: &Properties) -> Json {
    let text = |text: &Option<Text>| text.as_ref().map(|text| bytes_to_json(text.as_bytes()));
    let fields = [
        ("content_type", text(&properties.content_type)),
        ("content_encoding", text(&properties.content_encoding)),
        ("headers", properties.headers.as_ref().map(table_to_json)),
        ("delivery_mode", properties.delivery_mode.map(Json::from)),
        ("priority", properties.priority.map(Json::from)),
        ("correlation_id", text(&properties.correlation_id)),
        ("reply_to", text(&properties.reply_to)),
        ("expiration", text(&properties.expiration)),
        ("message_id", text(&properties.message_id)),
        ("timestamp", properties.timestamp.map(Json::from)),
        ("type", text(&properties.kind)),
        ("user_id", text(&properties.user_id)),
        ("app_id", text(&properties.app_id)),
        ("cluster_id", text(&properties.cluster_id)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The inverse of [`properties_to_json`]. Unknown names are ignored, as in RabbitMQ.
pub(crate) fn properties_from_json(fields: Fields<'_>) -> Result<Properties> {
    let text = |name| match fields.get(name) {
        Some(Json::Number(number)) => Ok(Some(number.to_string().into())),
        _ => fields.get_str(name).map(|text| text.map(Text::from)),
    };
    Ok(Properties {
        content_type: text("content_type")?,
        content_encoding: text("content_encoding")?,
        headers: fields.get("headers").map(|_| fields.get_table("headers")).transpose()?,
        delivery_mode: fields.get_integer("delivery_mode")?,
        priority: fields.get_integer("priority")?,
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        expiration: text("expiration")?,
        message_id: text("message_id")?,
        timestamp: fields.get_integer("timestamp")?,
        kind: text("type")?,
        user_id: text("user_id")?,
        app_id: text("app_id")?,
        cluster_id: text("cluster_id")?,
    })
}

/// The requested encoding of a message body in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PayloadEncoding {
    /// `string` if the body is UTF-8, and otherwise `base64`.
    Auto,
    Base64,
}

/// Returns the values of the `payload` and `payload_encoding` fields for `body`.
pub(crate) fn payload_to_json(body: &[u8], encoding: PayloadEncoding) -> (String, &'static str) {
    match str::from_utf8(body) {
        Ok(text) if encoding == PayloadEncoding::Auto => (text.to_owned(), "string"),
        _ => (BASE64_STANDARD.encode(body), "base64"),
    }
}

/// Decodes a body from the `payload` and `payload_encoding` fields of `message`.
pub(crate) fn payload_from_json(message: Fields<'_>) -> Result<Vec<u8>> {
    let payload = message.require_str("payload")?;
    match message.get_str("payload_encoding")?.unwrap_or("string") {
        "string" => Ok(payload.into()),
        "base64" => BASE64_STANDARD
            .decode(payload.split_ascii_whitespace().collect::<String>())
            .map_err(|error| Error::Invalid(format!("\"payload\" is not Base64: {error}"))),
        _ => Err(Error::Invalid("\"payload_encoding\" must be string or base64".into())),
    }
}
