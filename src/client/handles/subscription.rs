//! The consumer that passes its deliveries to a callback.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::canceller::Canceller;
use super::delivery::Delivery;
use super::owner::ChannelOwner;
use crate::client::driver::{Callback, DeliveryBuffer, closing, consuming, deadline_after};
use crate::client::state::{AckMode, EndReason};
use crate::model::{ConsumeSpec, Result};

/// A consumer with a callback. Dropping it blocks as [`cancel`](Self::cancel) does, and logs any error.
#[must_use = "dropping a subscription cancels it"]
pub struct Subscription {
    buffer: Arc<DeliveryBuffer>,
    channel: Arc<ChannelOwner>,
    timeout: Duration,
    is_stopped: bool,
}

impl Subscription {
    pub(super) fn start(
        channel: &Arc<ChannelOwner>,
        spec: ConsumeSpec,
        on_delivery: impl Fn(Delivery) + Send + Sync + 'static,
        timeout: Duration,
    ) -> Result<Self> {
        let ack_mode = AckMode::from_spec(&spec);
        let callback_channel = Arc::clone(channel);
        let callback: Callback =
            Arc::new(move |raw| match Delivery::from_raw(raw, &callback_channel, ack_mode) {
                Ok(delivery) => on_delivery(delivery),
                Err(error) => {
                    log::error!("cannot decode a delivery on channel {}: {error}", callback_channel.number)
                }
            });
        let buffer = consuming::start_consumer(
            channel.inner(),
            channel.number,
            spec,
            ack_mode,
            Some(callback),
            timeout,
        )?;
        Ok(Self { buffer, channel: Arc::clone(channel), timeout, is_stopped: false })
    }

    /// Returns the consumer tag, which is unique on its channel.
    pub fn tag(&self) -> &str {
        &self.buffer.consumer_tag
    }

    /// Returns a handle that cancels this subscription from another thread, or from its own callback.
    pub fn canceller(&self) -> Canceller {
        Canceller::new(&self.channel, &self.buffer, self.timeout)
    }

    /// Blocks as [`Consumer::cancel`](crate::Consumer::cancel) does. Unless it is called from a
    /// callback, it then waits for this subscription's running callbacks, so `Ok` means that none runs.
    ///
    /// [`Timeout`](crate::Error::Timeout) means that the broker has not responded, or that a callback
    /// is still running.
    pub fn cancel(mut self) -> Result<()> {
        self.stop()
    }

    /// Blocks without a timeout until the subscription has ended and its callbacks have returned.
    /// `Ok` means that the application cancelled it, or closed its channel or connection.
    pub fn wait(self) -> Result<()> {
        match self.buffer.wait_until_finished(deadline_after(Duration::MAX)) {
            Some(EndReason::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn stop(&mut self) -> Result<()> {
        if self.is_stopped {
            return Ok(());
        }
        self.is_stopped = true;
        let deadline = deadline_after(self.timeout);
        let cancel_result = self.canceller().cancel();
        let wait_result = closing::wait_for_callbacks(&self.buffer, deadline);
        consuming::end_subscription(self.channel.inner(), &self.buffer);
        cancel_result.and(wait_result)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::debug!("failed to cancel dropped subscription {:?}: {error}", self.tag());
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("tag", &self.tag()).finish_non_exhaustive()
    }
}
