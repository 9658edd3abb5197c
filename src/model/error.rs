//! The public error type.

use std::fmt;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The named entity does not exist.
    #[error("no {entity} named {name:?}")]
    NotFound {
        /// The kind of entity.
        entity: Entity,
        /// Its name.
        name: String,
    },
    /// A declaration differs from the existing entity with that name.
    #[error("{entity} {name:?} exists with {setting} {existing}, but {requested} was requested")]
    Conflict {
        /// The kind of entity.
        entity: Entity,
        /// Its name.
        name: String,
        /// The first flag or argument that differs.
        setting: String,
        /// The current value, or `none`.
        existing: String,
        /// The requested value, or `none`.
        requested: String,
    },
    /// No queue is bound to receive the message. It was not stored.
    #[error("no queue receives key {routing_key:?} from exchange {exchange:?}")]
    Unroutable {
        /// The exchange it was published to.
        exchange: String,
        /// Its routing key.
        routing_key: String,
    },
    /// A queue rejected the message. Other queues that it was routed to keep their copy.
    #[error("queue {queue:?} refused the message: {reason}")]
    Refused {
        /// The first queue that rejected it.
        queue: String,
        /// The reason, such as a length limit.
        reason: String,
    },
    /// The queue is exclusive to another connection.
    #[error("queue {0:?} is exclusive to another connection")]
    Locked(String),
    /// The user name or the password is wrong, or the user may not log in from this address.
    #[error("login refused: {0}")]
    LoginRefused(String),
    /// The user lacks a permission, or the name is reserved.
    #[error("{0}")]
    AccessRefused(String),
    /// A value is invalid, or a precondition of the request is not met.
    #[error("{0}")]
    Invalid(String),
    /// The queue's type does not support the operation, such as a get from a stream.
    #[error("{0}")]
    Unsupported(String),
    /// A size or a count exceeds its limit.
    #[error("{0}")]
    OverLimit(String),
    /// The channel has no unsettled delivery with this tag.
    #[error("unknown delivery tag {0}")]
    UnknownDeliveryTag(u64),
    /// The channel already has a consumer with this tag.
    #[error("consumer tag {0:?} is already in use on this channel")]
    ConsumerTagInUse(String),
    /// The broker cancelled the consumer, for example because its queue was deleted.
    #[error("the consumer was cancelled: {0}")]
    Cancelled(String),
    /// The call timed out. It may still take effect.
    #[error("timed out {0}")]
    Timeout(String),
    /// The channel, the connection or the broker is closed. Contains the first cause.
    #[error("closed: {0}")]
    Closed(String),
    /// The message was sent but no confirm arrived, so it may or may not be stored.
    #[error("the message may or may not be stored: {0}")]
    OutcomeUnknown(String),
    /// The delivery arrived on a connection that has since been lost. The broker has requeued it.
    #[error("the delivery belongs to a lost connection, and has been requeued")]
    StaleDelivery,
    /// The peer violated the protocol.
    #[error("protocol error: {0}")]
    Protocol(String),
    /// A socket operation failed, or a thread could not be spawned.
    #[error("{0}")]
    Io(String),
    /// The data directory could not be read or written.
    #[error("{0}")]
    Storage(String),
    /// Stored data is corrupt.
    #[error("{0}")]
    Damaged(String),
    /// A setting is invalid.
    #[error("{0}")]
    Config(String),
}

impl Error {
    pub(crate) fn not_found(entity: Entity, name: impl Into<String>) -> Self {
        Self::NotFound { entity, name: name.into() }
    }
}

/// The kind of a named entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entity {
    /// A virtual host.
    Vhost,
    /// An exchange.
    Exchange,
    /// A queue.
    Queue,
    /// A user.
    User,
    /// A policy.
    Policy,
    /// A client's connection.
    Connection,
    /// A schedule.
    Schedule,
    /// A shovel.
    Shovel,
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vhost => "vhost",
            Self::Exchange => "exchange",
            Self::Queue => "queue",
            Self::User => "user",
            Self::Policy => "policy",
            Self::Connection => "connection",
            Self::Schedule => "schedule",
            Self::Shovel => "shovel",
        })
    }
}
