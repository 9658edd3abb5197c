//! The audit log: a line for each destructive or security action, with the user, the peer and the object.

use std::fmt::{self, Display, Write as _};

use log::Level;
use log::kv::{ToValue, Value};

use super::peer::PeerInfo;
use super::principal::Principal;

const LOG_TARGET: &str = "hutchmq::audit";
/// The user of what the broker does without a request.
const BROKER_USER: &str = "(broker)";
/// A longer text is truncated, so that no request can make a line exceed what log collectors accept.
const MAX_TEXT_BYTES: usize = 1024;

/// An action that has taken effect. No field may contain a password, a hash or a part of a message.
#[must_use = "nothing is written until it is logged"]
pub(in crate::broker) struct AuditRecord {
    action: &'static str,
    fields: Vec<(&'static str, FieldValue)>,
}

pub(in crate::broker) enum FieldValue {
    Text(String),
    Integer(i64),
    Boolean(bool),
}

impl AuditRecord {
    /// docs/logging.md lists each `action` and its fields.
    pub fn new(action: &'static str) -> Self {
        Self { action, fields: Vec::new() }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<FieldValue>) -> Self {
        self.fields.push((key, value.into()));
        self
    }

    /// Writes the line. That can block, so no lock may be held.
    pub fn log(self, principal: &Principal) {
        self.write_line(Level::Info, principal.name(), principal.peer());
    }

    /// As [`Self::log`], for an action that no principal has requested.
    pub fn log_as_broker(self) {
        self.write_line(Level::Info, BROKER_USER, None);
    }

    /// Logs, as a warning, that `peer` could not log in as `user`.
    pub fn log_refused_login(user: &str, peer: PeerInfo, reason: impl Display) {
        Self::new("refuse_login").with("reason", reason.to_string()).write_line(
            Level::Warn,
            user,
            Some(peer),
        );
    }

    /// The fields are in the message and in the key-values, because many loggers discard the latter.
    fn write_line(self, level: Level, user: &str, peer: Option<PeerInfo>) {
        if !log::log_enabled!(target: LOG_TARGET, level) {
            return;
        }
        let mut fields = vec![("user", FieldValue::from(user))];
        if let Some(PeerInfo { protocol, address, .. }) = peer {
            fields.extend([("peer", address.to_string().into()), ("protocol", protocol.into())]);
        }
        fields.extend(self.fields);
        let mut message = format!("audit: {}", self.action);
        for (key, value) in &fields {
            let _ = write!(message, " {key}={value}");
        }
        fields.insert(0, ("action", self.action.into()));
        log::logger().log(
            &log::Record::builder()
                .level(level)
                .target(LOG_TARGET)
                .args(format_args!("{message}"))
                .key_values(&fields.as_slice())
                .build(),
        );
    }
}

/// Text is quoted and escaped, so that it cannot forge a field or a line.
impl Display for FieldValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Boolean(boolean) => write!(f, "{boolean}"),
        }
    }
}

impl ToValue for FieldValue {
    fn to_value(&self) -> Value<'_> {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Integer(integer) => (*integer).into(),
            Self::Boolean(boolean) => (*boolean).into(),
        }
    }
}

impl From<&str> for FieldValue {
    fn from(text: &str) -> Self {
        let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        Self::Text(if kept.len() < text.len() { format!("{kept}…") } else { text.into() })
    }
}

impl From<&String> for FieldValue {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for FieldValue {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for FieldValue {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<u64> for FieldValue {
    fn from(count: u64) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<usize> for FieldValue {
    fn from(count: usize) -> Self {
        (count as u64).into()
    }
}

impl From<bool> for FieldValue {
    fn from(boolean: bool) -> Self {
        Self::Boolean(boolean)
    }
}
