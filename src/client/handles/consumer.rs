//! The consumer that is used as an iterator.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::canceller::Canceller;
use super::delivery::Delivery;
use super::owner::ChannelOwner;
use crate::client::driver::{DeliveryBuffer, consuming};
use crate::client::state::{AckMode, EndReason, RawDelivery};
use crate::model::{ConsumeSpec, Error, Result};

/// An iterator over the deliveries from one queue. `next` blocks without a timeout.
///
/// The consumer survives reconnections. It ends when it is cancelled, or when its channel or
/// connection closes. If the application did not request that, the last item is an error.
///
/// Dropping it blocks as [`cancel`](Self::cancel) does, and logs any error.
pub struct Consumer {
    buffer: Arc<DeliveryBuffer>,
    channel: Arc<ChannelOwner>,
    timeout: Duration,
    has_yielded_error: bool,
}

impl Consumer {
    pub(super) fn start(
        channel: &Arc<ChannelOwner>,
        spec: ConsumeSpec,
        ack_mode: AckMode,
        timeout: Duration,
    ) -> Result<Self> {
        let buffer =
            consuming::start_consumer(channel.inner(), channel.number, spec, ack_mode, None, timeout)?;
        Ok(Self { buffer, channel: Arc::clone(channel), timeout, has_yielded_error: false })
    }

    /// Returns the consumer tag, which is unique on its channel.
    pub fn tag(&self) -> &str {
        &self.buffer.consumer_tag
    }

    /// Blocks up to `timeout` for the next delivery, and returns `None` if none arrives. After the
    /// consumer has ended it fails, with [`Error::Cancelled`] or with the connection's error.
    #[inline]
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        let raw_delivery = consuming::receive_delivery(self.channel.inner(), &self.buffer, timeout);
        raw_delivery.map_err(convert_end_reason)?.map(|raw| self.create_delivery(raw)).transpose()
    }

    /// As [`next_timeout`](Self::next_timeout), but also returns the deliveries that have arrived behind the
    /// first, up to `max_count` in total. The result is empty after a timeout. A malformed delivery is logged
    /// and skipped.
    pub fn next_batch(&mut self, max_count: usize, timeout: Duration) -> Result<Vec<Delivery>> {
        let raw_deliveries =
            consuming::receive_deliveries(self.channel.inner(), &self.buffer, max_count, timeout)
                .map_err(convert_end_reason)?;
        let mut deliveries = Vec::with_capacity(raw_deliveries.len());
        for raw in raw_deliveries {
            // Failing here would lose the other deliveries.
            match self.create_delivery(raw) {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => log::error!("cannot decode a delivery for consumer {:?}: {error}", self.tag()),
            }
        }
        Ok(deliveries)
    }

    /// Blocks up to `timeout` until one of `consumers` has a delivery or has ended, so that one thread can serve
    /// several queues. Returns the indexes of all that have, which are none after a timeout.
    ///
    /// It fails with [`Error::Invalid`] unless there is at least one consumer and all share one connection.
    pub fn select_ready(consumers: &mut [Self], timeout: Duration) -> Result<Vec<usize>> {
        let connection = consumers.first().map(|consumer| consumer.channel.inner()).filter(|connection| {
            consumers.iter().all(|consumer| Arc::ptr_eq(consumer.channel.inner(), connection))
        });
        let Some(connection) = connection else {
            return Err(Error::Invalid(
                "select_ready requires one or more consumers of a single connection".into(),
            ));
        };
        let buffers: Vec<_> = consumers.iter().map(|consumer| &*consumer.buffer).collect();
        Ok(consuming::select_ready_buffers(connection, &buffers, timeout))
    }

    /// As [`next_timeout`](Self::next_timeout), but returns only a delivery that has arrived, and does not block.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Delivery>> {
        self.next_timeout(Duration::ZERO)
    }

    /// Returns a handle that cancels this consumer from another thread.
    pub fn canceller(&self) -> Canceller {
        Canceller::new(&self.channel, &self.buffer, self.timeout)
    }

    /// Cancels the consumer, and blocks until its buffered messages are back in their queue without
    /// the redelivered flag. Deliveries that the application has received can still be settled.
    ///
    /// `Ok` means that the consumer yields nothing more. The only error is [`Error::Timeout`].
    pub fn cancel(self) -> Result<()> {
        self.canceller().cancel()
    }

    #[inline]
    fn create_delivery(&self, raw: RawDelivery) -> Result<Delivery> {
        Delivery::from_raw(raw, &self.channel, self.buffer.ack_mode)
    }
}

#[cold]
fn convert_end_reason(reason: EndReason) -> Error {
    match reason {
        EndReason::Requested => Error::Cancelled("requested by the application".into()),
        EndReason::Failed(error) => error,
    }
}

impl Iterator for Consumer {
    type Item = Result<Delivery>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match consuming::receive_delivery(self.channel.inner(), &self.buffer, Duration::MAX) {
            Ok(raw_delivery) => raw_delivery.map(|raw| self.create_delivery(raw)),
            Err(EndReason::Failed(error)) if !self.has_yielded_error => {
                self.has_yielded_error = true;
                Some(Err(error))
            }
            Err(_) => None,
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let Err(error) = self.canceller().cancel() {
            log::debug!("failed to cancel dropped consumer {:?}: {error}", self.tag());
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("tag", &self.tag()).finish_non_exhaustive()
    }
}
