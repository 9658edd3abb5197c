//! The client's record of a channel's open transaction.

use crate::model::{Error, Outcome};

/// The publishes and settlements since the channel's last commit or rollback.
#[derive(Default)]
pub(crate) struct Transaction {
    pub(super) has_publishes: bool,
    /// Delivery tags and their outcomes.
    pub(super) settlements: Vec<(u64, Outcome)>,
    /// Why part of the transaction never reached the broker. If set, it must not be committed.
    pub failure: Option<Error>,
}

impl Transaction {
    /// Makes the commit roll back and fail. The first `error` takes precedence.
    pub fn abort(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// The broker has rolled the transaction back, so it is aborted unless it was empty.
    pub(super) fn handle_disconnect(&mut self) {
        if self.has_publishes || !self.settlements.is_empty() {
            self.abort(Error::Io("the transaction was rolled back, because the connection was lost".into()));
        }
        *self = Self { failure: self.failure.take(), ..Self::default() };
    }
}
