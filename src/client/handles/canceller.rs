//! The handle that cancels a consumer from another thread.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::owner::ChannelOwner;
use crate::client::driver::{ConnectionInner, DeliveryBuffer, closing};
use crate::model::Result;

/// Cancels a consumer or a subscription from any thread. It keeps nothing open, and dropping it
/// has no effect.
#[derive(Clone, Debug)]
pub struct Canceller {
    connection: Weak<ConnectionInner>,
    buffer: Weak<DeliveryBuffer>,
    timeout: Duration,
}

impl Canceller {
    pub(super) fn new(channel: &ChannelOwner, buffer: &Arc<DeliveryBuffer>, timeout: Duration) -> Self {
        Self { connection: Arc::downgrade(channel.inner()), buffer: Arc::downgrade(buffer), timeout }
    }

    /// Blocks as [`Consumer::cancel`](crate::Consumer::cancel) does, with the same guarantee.
    /// Returns `Ok` if the consumer has already ended.
    pub fn cancel(&self) -> Result<()> {
        match (self.connection.upgrade(), self.buffer.upgrade()) {
            (Some(connection), Some(buffer)) => closing::cancel_consumer(&connection, &buffer, self.timeout),
            _ => Ok(()),
        }
    }
}
