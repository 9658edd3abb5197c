//! The values that close a connection or a channel when its last handle is dropped.
//!
//! Only the application's handles hold them. The connection's own threads do not, or it would never close.

use std::sync::Arc;
use std::time::Duration;

use crate::client::driver::{ConnectionInner, closing};

pub(super) struct ConnectionOwner {
    pub inner: Arc<ConnectionInner>,
}

impl Drop for ConnectionOwner {
    fn drop(&mut self) {
        if let Err(error) = closing::close_connection(&self.inner, self.inner.options.timeout) {
            log::debug!("failed to close a dropped connection: {error}");
        }
        self.inner.threads().join_all();
    }
}

pub(super) struct ChannelOwner {
    pub number: u32,
    pub connection: Arc<ConnectionOwner>,
    /// The timeout of the `Connection` handle that opened the channel.
    pub timeout: Duration,
}

impl ChannelOwner {
    #[inline]
    pub fn inner(&self) -> &Arc<ConnectionInner> {
        &self.connection.inner
    }
}

impl Drop for ChannelOwner {
    fn drop(&mut self) {
        if let Err(error) = closing::close_channel(self.inner(), self.number, self.timeout) {
            log::debug!("failed to close dropped channel {}: {error}", self.number);
        }
    }
}
