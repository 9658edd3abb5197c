//! Why an operation on a queue failed.

use crate::model::{Entity, Error, Value};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum QueueError {
    /// The queue is deleted, or the broker is stopping.
    #[error("queue {queue:?} is closed")]
    Closed { queue: String },
    #[error("queue '{queue}' in vhost '{vhost}' in exclusive use")]
    ExclusiveUse { queue: String, vhost: String },
    /// A message would exceed a length limit, or the queue is stopped by `corruption`.
    #[error("queue {queue:?} rejected a message")]
    Rejected {
        queue: String,
        #[source]
        corruption: Option<Box<Error>>,
    },
    #[error("invalid arg '{name}': expected {expected}, but got {actual}")]
    InvalidArgument { name: String, expected: String, actual: Value },
    #[error("invalid arg '{name}': it needs '{required}' too")]
    MissingArgument { name: &'static str, required: &'static str },
    #[error("{operation} not supported by stream queue '{queue}'")]
    UnsupportedByStream { operation: &'static str, queue: String },
    /// One of the queue's files is corrupt, which stops the queue.
    #[error("the queue is stopped: {0}")]
    Corrupt(#[source] Error),
    /// A disk operation failed, or the store has stopped.
    #[error(transparent)]
    Store(Error),
    #[error("cannot start the dispatcher thread: {0}")]
    DispatcherSpawn(#[source] Error),
}

impl QueueError {
    /// Whether a retry may succeed, as after a read that ran out of file descriptors or memory.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Store(Error::Storage(_)))
    }

    /// Classifies an error that the store returned.
    pub(super) fn from_store(error: Error) -> Self {
        if matches!(error, Error::Damaged(_)) { Self::Corrupt(error) } else { Self::Store(error) }
    }
}

impl From<QueueError> for Error {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Closed { queue } => Self::not_found(Entity::Queue, &queue),
            QueueError::ExclusiveUse { .. } => Self::AccessRefused(error.to_string()),
            QueueError::Rejected { queue, corruption } => {
                let reason = corruption.map_or_else(|| "it is full".into(), |error| error.to_string());
                Self::Refused { queue, reason }
            }
            QueueError::InvalidArgument { .. } | QueueError::MissingArgument { .. } => {
                Self::Invalid(error.to_string())
            }
            QueueError::UnsupportedByStream { .. } => Self::Unsupported(error.to_string()),
            QueueError::Corrupt(source) | QueueError::Store(source) | QueueError::DispatcherSpawn(source) => {
                source
            }
        }
    }
}
