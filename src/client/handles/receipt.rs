//! The handle to the outcome of a pipelined publish.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::client::driver::{ConnectionInner, deadline_after, publishing};
use crate::client::state::PendingConfirm;
use crate::model::Result;

/// The outcome of a [started publish](crate::Channel::start_publish). Dropping it does not block
/// and does not cancel the publish.
pub struct Receipt {
    /// It does not keep the connection open.
    pub(super) connection: Arc<ConnectionInner>,
    pub(super) confirm: PendingConfirm,
    pub(super) generated_id: Option<Uuid>,
    pub(super) timeout: Duration,
}

impl Receipt {
    /// Blocks until the outcome is known, and returns what [`publish`](crate::Channel::publish) would.
    /// On timeout it returns [`OutcomeUnknown`](crate::Error::OutcomeUnknown), and may be called again.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.get_outcome().unwrap_or_else(|| {
            self.connection.flush(self.connection.lock());
            publishing::wait_for_confirm(&self.connection, &self.confirm, deadline_after(self.timeout))
        })
    }

    /// Returns the outcome if it is known. Never blocks, and does not flush a
    /// [buffered](crate::Channel::buffered) message.
    #[inline]
    pub fn try_wait(&self) -> Option<Result<()>> {
        self.get_outcome().or_else(|| {
            self.connection.poll_input();
            self.get_outcome()
        })
    }

    /// Returns whether the broker confirmed the message without queueing it, because each of its queues
    /// [deduplicates](crate::QueueSpec::deduplicate) and already has its key. It is false until the
    /// outcome is known, and in a transaction.
    #[inline]
    pub fn is_duplicate(&self) -> bool {
        self.confirm.slot.get().is_some_and(|outcomes| outcomes.is_duplicate(self.confirm.sequence))
    }

    /// Returns the UUID that was generated for a message without an id. If the message is resent
    /// [with that id](crate::Message::id), a deduplicating queue keeps one copy.
    pub fn generated_id(&self) -> Option<String> {
        self.generated_id.map(|id| id.to_string())
    }

    #[inline]
    fn get_outcome(&self) -> Option<Result<()>> {
        self.confirm.slot.get().map(|outcomes| outcomes.get_outcome(self.confirm.sequence))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("outcome", &self.get_outcome()).finish_non_exhaustive()
    }
}
