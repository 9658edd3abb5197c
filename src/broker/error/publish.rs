//! The reasons for which a published message is invalid.

use crate::model::{Error, Value};
use crate::queue::MAX_MILLIS;

/// Several of the messages are RabbitMQ's reply texts, which clients match on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PublishError {
    #[error("user_id property set to '{}' but authenticated user was '{user}'", user_id.escape_ascii())]
    UserIdMismatch { user_id: Vec<u8>, user: String },
    #[error("fast reply consumer does not exist")]
    NoReplyConsumer,
    #[error("cannot publish to internal exchange '{exchange}' in vhost '{vhost}'")]
    InternalExchange { exchange: String, vhost: String },
    #[error("invalid expiration '{}': expected milliseconds, at most {MAX_MILLIS}", expiration.escape_ascii())]
    InvalidExpiration { expiration: Vec<u8> },
    #[error("invalid header '{name}': expected {expected}, but got {actual}")]
    InvalidHeader { name: &'static str, expected: &'static str, actual: Value },
}

impl From<PublishError> for Error {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::InternalExchange { .. } => Self::AccessRefused(error.to_string()),
            PublishError::UserIdMismatch { .. }
            | PublishError::NoReplyConsumer
            | PublishError::InvalidExpiration { .. }
            | PublishError::InvalidHeader { .. } => Self::Invalid(error.to_string()),
        }
    }
}
