//! Errors of authentication and authorization.

use crate::model::{Entity, Error};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum AccessError {
    #[error("user '{}' can only connect via localhost", crate::store::GUEST)]
    RemoteGuestLogin,
    #[error("the user name or the password is wrong")]
    InvalidCredentials,
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    VhostDenied { vhost: String, user: String },
    #[error("{access} access to {entity} '{name}' in vhost '{vhost}' refused for user '{user}'")]
    ResourceDenied { access: &'static str, entity: Entity, name: String, vhost: String, user: String },
    #[error(
        "{access} access to topic '{key}' in exchange '{exchange}' in vhost '{vhost}' refused for user '{user}'"
    )]
    TopicDenied { access: &'static str, key: String, exchange: String, vhost: String, user: String },
    #[error("user '{user}' lacks the {tag} tag")]
    MissingTag { user: String, tag: &'static str },
    #[error(
        "timed out after {timeout_seconds} s waiting for a password hash slot \
         (max_concurrent_hashes = {max_concurrent_hashes})"
    )]
    HashPermitTimeout { timeout_seconds: u64, max_concurrent_hashes: usize },
    #[error("the {label} pattern is longer than {max_bytes} bytes")]
    PatternTooLong { label: String, max_bytes: usize },
    #[error("the {label} pattern {pattern:?} must not set (*LIMIT_…)")]
    PatternSetsLimit { label: String, pattern: String },
    #[error("the {label} pattern {pattern:?} is not a valid regular expression: {cause} at offset {offset}")]
    InvalidPattern { label: String, pattern: String, cause: String, offset: usize },
    #[error("cannot hash the password: {0}")]
    HashFailed(#[source] argon2::password_hash::Error),
    #[error("the password hash is malformed")]
    MalformedHash,
    #[error("the hash's m times t is {cost}, but the limit is {max_cost}")]
    HashTooExpensive { cost: u64, max_cost: u64 },
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        let message = error.to_string();
        match error {
            AccessError::RemoteGuestLogin | AccessError::InvalidCredentials => Self::LoginRefused(message),
            AccessError::VhostDenied { .. }
            | AccessError::MissingTag { .. }
            | AccessError::TopicDenied { .. }
            | AccessError::ResourceDenied { .. } => Self::AccessRefused(message),
            AccessError::HashPermitTimeout { .. }
            | AccessError::PatternTooLong { .. }
            | AccessError::HashTooExpensive { .. } => Self::OverLimit(message),
            AccessError::HashFailed(_)
            | AccessError::MalformedHash
            | AccessError::PatternSetsLimit { .. }
            | AccessError::InvalidPattern { .. } => Self::Invalid(message),
        }
    }
}
