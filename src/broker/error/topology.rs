//! Why a request about the topology is rejected.

use super::access::AccessError;
use crate::model::{Entity, Error, MAX_NAME_BYTES, QueueType, Text};
use crate::queue::QueueError;
use crate::routing::RoutingError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TopologyError {
    #[error("the {entity}'s name is empty")]
    EmptyName { entity: Entity },
    #[error("{entity} name '{name}' contains reserved prefix '{prefix}*'")]
    ReservedName { entity: Entity, name: String, prefix: &'static str },
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("exchange '{exchange}' in vhost '{vhost}' in use")]
    ExchangeInUse { vhost: String, exchange: String },
    #[error("queue '{queue}' in vhost '{vhost}' in use")]
    QueueInUse { vhost: String, queue: String },
    #[error("queue '{queue}' in vhost '{vhost}' not empty")]
    QueueNotEmpty { vhost: String, queue: String },
    #[error("only a connection can declare an exclusive queue")]
    ExclusiveWithoutConnection,
    #[error("an exclusive or direct reply-to queue can only belong to a connection")]
    ConnectionScopedQueue,
    #[error("only a classic queue can be named by the broker, but the queue type is {queue_type}")]
    UnnamedQueue { queue_type: QueueType },
    #[error("invalid property '{flag}' for queue '{queue}' of queue type {queue_type}")]
    UnsupportedFlag { flag: &'static str, queue: String, queue_type: QueueType },
    #[error("invalid arg '{argument}' for queue '{queue}' of queue type {queue_type}")]
    UnsupportedArgument { argument: Text, queue: String, queue_type: QueueType },
    #[error("{key:?} is no policy setting; a policy key is an argument name without 'x-'")]
    UnknownPolicyKey { key: Text },
    #[error("an operator policy cannot set {key:?}: expected any of {expected}")]
    InvalidOperatorKey { key: Text, expected: String },
    #[error("the operator policy's definition is empty")]
    EmptyOperatorPolicy,
    #[error("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({max_count}) is reached")]
    QueueLimit { queue: String, vhost: String, max_count: usize },
    #[error("refusing to delete virtual host '{vhost}' because it is protected from deletion")]
    VhostProtected { vhost: String },
    #[error("the vhost's description is {length} bytes long, but the limit is {limit}")]
    DescriptionTooLong { length: usize, limit: usize },
    #[error("a {entity} may have {limit} tags, each of 1 to {MAX_NAME_BYTES} bytes and without a comma")]
    InvalidTags { entity: Entity, limit: usize },
    #[error(
        "cannot remove the last administrator, {user:?}: at least one user must keep the administrator \
         tag and a password"
    )]
    LastAdministrator { user: String },
    /// Entries of imported definitions are invalid.
    #[error("{}", refusals.join("; "))]
    Import { refusals: Vec<String> },
    /// An argument of a queue, an exchange or a policy is invalid.
    #[error(transparent)]
    Argument(#[from] QueueError),
    /// A user's password hash is invalid.
    #[error(transparent)]
    Password(#[from] AccessError),
    #[error(transparent)]
    Routing(#[from] RoutingError),
    /// A missing or conflicting entity, or a value that a lower layer rejected.
    #[error(transparent)]
    Model(#[from] Error),
}

impl From<TopologyError> for Error {
    fn from(error: TopologyError) -> Self {
        match error {
            TopologyError::Model(error) => error,
            TopologyError::Argument(error) => error.into(),
            TopologyError::Password(error) => error.into(),
            TopologyError::ReservedName { .. } | TopologyError::DefaultExchange => {
                Self::AccessRefused(error.to_string())
            }
            TopologyError::DescriptionTooLong { .. } | TopologyError::QueueLimit { .. } => {
                Self::OverLimit(error.to_string())
            }
            _ => Self::Invalid(error.to_string()),
        }
    }
}
