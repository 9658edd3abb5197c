//! The notifications that a connection sends to the application.

use std::fmt;
use std::time::Duration;

use crate::model::Error;

/// A change in a connection's state, passed to the [`on_event`](crate::ConnectOptions::on_event) listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The connection was lost. The broker requeues its unsettled deliveries.
    Lost(Error),
    /// The client will try to reconnect after `delay`.
    Retrying {
        /// The number of the next attempt, from 1.
        attempt: u32,
        /// The backoff delay.
        delay: Duration,
        /// Why the connection, or the previous attempt, failed.
        cause: Error,
    },
    /// The client has logged in again, and is restoring its channels, topology and consumers.
    Reconnected,
    /// A server-named queue was redeclared. Its consumers and bindings now use the new name.
    QueueRenamed {
        /// The previous name.
        old: String,
        /// The current name.
        new: String,
    },
    /// The broker rejected a channel, exchange, queue, binding or consumer. Recovery continues without it.
    NotRestored {
        /// A description of the item, such as `consumer of "jobs"`.
        what: String,
        /// The broker's error.
        cause: Error,
    },
    /// Channels, temporary queues, their bindings and consumers are restored, and calls proceed.
    Restored,
    /// The broker rejected the login or the virtual host, so the connection is permanently closed.
    GaveUp(Error),
    /// A memory or disk alarm blocks this connection's publishes. Contains the reason.
    Blocked(String),
    /// The alarm has cleared.
    Unblocked,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost(cause) => write!(f, "the connection was lost: {cause}"),
            Self::Retrying { attempt, delay: Duration::ZERO, cause } => {
                write!(f, "reconnection attempt {attempt} starts now: {cause}")
            }
            Self::Retrying { attempt, delay, cause } => {
                write!(f, "reconnection attempt {attempt} starts in {delay:.1?}: {cause}")
            }
            Self::Reconnected => f.write_str("reconnected"),
            Self::QueueRenamed { old, new } => write!(f, "queue {old:?} was redeclared as {new:?}"),
            Self::NotRestored { what, cause } => write!(f, "cannot restore the {what}: {cause}"),
            Self::Restored => f.write_str("the connection is restored"),
            Self::GaveUp(cause) => write!(f, "stopped reconnecting: {cause}"),
            Self::Blocked(reason) => write!(f, "the broker has blocked publishing: {reason}"),
            Self::Unblocked => f.write_str("the broker has unblocked publishing"),
        }
    }
}
