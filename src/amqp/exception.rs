//! Failures in AMQP's terms: RabbitMQ's reply codes, the texts that clients match on, and whether
//! each closes a channel or the connection.

use super::codec::{CloseReason, MethodId};
use crate::broker::BrokerError;
use crate::model::{Entity, Error};

/// A reply code. Those from 403 to 406 close a channel, and the others the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl ReplyCode {
    pub fn to_exception(self, text: impl Into<String>) -> Exception {
        Exception::Amqp(self, text.into())
    }

    pub fn to_close_reason(self, text: &str, cause: MethodId) -> CloseReason {
        CloseReason { code: self as u16, text: format!("{} - {text}", self.name()), cause }
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }
}

/// Why a frame or a method failed.
pub(crate) enum Exception {
    Amqp(ReplyCode, String),
    Broker(Box<Error>),
}

impl From<BrokerError> for Exception {
    fn from(error: BrokerError) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Broker(error.into())
    }
}

impl Exception {
    /// Every decoding error is a `FRAME_ERROR`, regardless of its `Error` variant.
    pub fn from_decode_error(error: Error) -> Self {
        ReplyCode::FrameError.to_exception(format_reply_text(&error, ""))
    }

    pub fn invalid_channel_method() -> Self {
        ReplyCode::CommandInvalid.to_exception("a client cannot send this method on a channel")
    }

    /// Maps the error of a failed `connection.open`.
    pub fn from_open_error(error: &Error) -> Self {
        match error {
            Error::AccessRefused(text) | Error::OverLimit(text) => ReplyCode::NotAllowed.to_exception(text),
            other => other.clone().into(),
        }
    }

    pub fn is_channel_exception(&self) -> bool {
        use ReplyCode::{AccessRefused, NotFound, PreconditionFailed, ResourceLocked};
        matches!(self.code(), AccessRefused | NotFound | ResourceLocked | PreconditionFailed)
    }

    pub fn to_close_reason(&self, vhost: &str, cause: MethodId) -> CloseReason {
        match self {
            Self::Amqp(code, text) => code.to_close_reason(text, cause),
            Self::Broker(error) => self.code().to_close_reason(&format_reply_text(error, vhost), cause),
        }
    }

    fn code(&self) -> ReplyCode {
        let error = match self {
            Self::Amqp(code, _) => return *code,
            Self::Broker(error) => &**error,
        };
        match error {
            Error::NotFound { entity: Entity::Vhost, .. } | Error::ConsumerTagInUse(_) => {
                ReplyCode::NotAllowed
            }
            Error::NotFound { .. } => ReplyCode::NotFound,
            Error::Locked(_) => ReplyCode::ResourceLocked,
            Error::AccessRefused(_) | Error::LoginRefused(_) => ReplyCode::AccessRefused,
            Error::Conflict { .. }
            | Error::Refused { .. }
            | Error::Invalid(_)
            | Error::OverLimit(_)
            | Error::UnknownDeliveryTag(_)
            | Error::Damaged(_) => ReplyCode::PreconditionFailed,
            Error::Unsupported(_) => ReplyCode::NotImplemented,
            Error::Protocol(_) => ReplyCode::FrameError,
            Error::Closed(_) => ReplyCode::ConnectionForced,
            _ => ReplyCode::InternalError,
        }
    }
}

fn format_reply_text(error: &Error, vhost: &str) -> String {
    match error {
        Error::NotFound { entity: Entity::Vhost, name } => format!("vhost {name} not found"),
        Error::NotFound { entity, name } => format!("no {entity} '{name}' in vhost '{vhost}'"),
        Error::Conflict { entity, name, setting, existing, requested } => format!(
            "inequivalent arg '{setting}' for {entity} '{name}' in vhost '{vhost}': received {} but current is {}",
            quote_value(requested),
            quote_value(existing),
        ),
        Error::Locked(queue) => {
            format!("cannot obtain exclusive access to locked queue '{queue}' in vhost '{vhost}'")
        }
        Error::ConsumerTagInUse(tag) => format!("attempt to reuse consumer tag '{tag}'"),
        Error::Protocol(text) | Error::Closed(text) => text.clone(),
        other => other.to_string(),
    }
}

fn quote_value(value: &str) -> String {
    if value == "none" { value.into() } else { format!("'{}'", value.trim_matches('"')) }
}
