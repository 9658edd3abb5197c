//! The broker's errors: one enum for each area, and [`BrokerError`], which wraps them.
//!
//! Front ends convert them to the public [`Error`].

mod access;
mod channel;
mod limit;
mod publish;
mod topology;

use std::path::PathBuf;

pub(super) use self::access::AccessError;
pub(super) use self::channel::ChannelError;
pub(super) use self::limit::LimitError;
pub(super) use self::publish::PublishError;
pub(super) use self::topology::TopologyError;
use crate::model::Error;
use crate::queue::QueueError;

pub(super) type Result<T, E = BrokerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BrokerError {
    #[error("the broker is shutting down")]
    ShuttingDown,
    #[error("publishers are blocked, because the broker is {reason}")]
    PublishersBlocked { reason: &'static str },
    #[error("queue {queue:?} is exclusive to another connection")]
    QueueLocked { queue: String },
    #[error("a backup needs an absolute path, but {destination:?} was given")]
    RelativeBackupPath { destination: PathBuf },
    #[error("backup {id} is not in progress on this connection; start it again")]
    UnknownBackup { id: u64 },
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Publish(#[from] PublishError),
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// An error that already has the public type: a failed lookup, or an error of the model or the store.
    #[error(transparent)]
    Other(#[from] Error),
}

impl BrokerError {
    /// Whether a channel was refused by its user's `max-channels`.
    pub fn is_user_channel_limit(&self) -> bool {
        matches!(self, Self::Limit(LimitError::UserChannels { .. }))
    }

    #[cfg(feature = "http")]
    pub fn is_deletion_protection(&self) -> bool {
        matches!(self, Self::Topology(TopologyError::VhostProtected { .. }))
    }
}

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::ShuttingDown | BrokerError::PublishersBlocked { .. } => {
                Self::Closed(error.to_string())
            }
            BrokerError::QueueLocked { queue } => Self::Locked(queue),
            BrokerError::RelativeBackupPath { .. } | BrokerError::UnknownBackup { .. } => {
                Self::Invalid(error.to_string())
            }
            BrokerError::Access(error) => error.into(),
            BrokerError::Channel(error) => error.into(),
            BrokerError::Limit(error) => error.into(),
            BrokerError::Publish(error) => error.into(),
            BrokerError::Queue(error) => error.into(),
            BrokerError::Topology(error) => error.into(),
            BrokerError::Other(error) => error,
        }
    }
}
