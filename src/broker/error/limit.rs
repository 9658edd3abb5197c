//! Errors for requests that exceed a configured limit.

use crate::model::Error;

/// `label` names what was measured or counted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LimitError {
    #[error("{label} {bytes} is larger than configured max size {max_bytes}")]
    Size { label: &'static str, bytes: u64, max_bytes: usize },
    #[error("the limit of {max_count} {label} is reached")]
    Count { label: &'static str, max_count: usize },
    #[error("connection refused for user '{user}': user connection limit ({max_count}) is reached")]
    UserConnections { user: String, max_count: usize },
    #[error(
        "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({max_count})"
    )]
    UserChannels { user: String, max_count: usize },
    #[error("access to vhost '{vhost}' refused for user '{user}': connection limit ({max_count}) is reached")]
    VhostConnections { vhost: String, user: String, max_count: usize },
}

impl From<LimitError> for Error {
    fn from(error: LimitError) -> Self {
        Self::OverLimit(error.to_string())
    }
}
