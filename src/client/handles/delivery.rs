//! A received message, and the methods that settle it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::owner::ChannelOwner;
use crate::client::driver::deadline_after;
use crate::client::state::{AckMode, RawDelivery, read_stream_offset};
#[cfg(feature = "serde")]
use crate::model::FailureAction;
use crate::model::{
    DeliveryFailure, Envelope, Error, FailureKind, Message, Outcome, Properties, Result, Text, Value,
    argument,
};
use crate::wire::{RequestKind, Wire, pb};

/// A message from a queue. Dropping it unsettled requeues it.
///
/// Settling does not wait for the broker. `Ok` means that the settlement is queued, and it is sent
/// immediately, batched with other queued requests. It is guaranteed to be on disk only after
/// [`Channel::close`](crate::Channel::close). If the connection was lost after the delivery arrived,
/// settling fails with [`Error::StaleDelivery`] and the message is redelivered.
///
/// A stream keeps its messages however they are settled, and redelivers none to a running consumer.
///
/// A delivery keeps its channel open, so settling or dropping the channel's last handle blocks as
/// `Channel::close` does.
pub struct Delivery {
    envelope: Envelope,
    channel: Arc<ChannelOwner>,
    epoch: u64,
    tag: u64,
    redelivered: bool,
    is_settled: bool,
}

impl Delivery {
    #[inline]
    pub(super) fn from_raw(raw: RawDelivery, channel: &Arc<ChannelOwner>, ack_mode: AckMode) -> Result<Self> {
        let mut delivery = Self {
            envelope: Envelope::parse(raw.bytes)?,
            channel: Arc::clone(channel),
            epoch: raw.epoch,
            tag: raw.tag,
            redelivered: raw.redelivered,
            is_settled: ack_mode == AckMode::None,
        };
        if ack_mode == AckMode::Automatic {
            // If the ack cannot be sent, the message is redelivered, as after any disconnect.
            let _ = delivery.settle(Outcome::Ack);
        }
        Ok(delivery)
    }

    /// Returns the body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.envelope.body()
    }

    /// Returns the exchange that the message was published to.
    pub fn exchange(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.envelope.exchange())
    }

    /// Returns the routing key, with invalid UTF-8 replaced by U+FFFD.
    pub fn routing_key(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.envelope.routing_key())
    }

    /// Returns the routing key's exact bytes.
    #[cfg(feature = "cli")]
    pub(crate) fn routing_key_bytes(&self) -> &[u8] {
        self.envelope.routing_key()
    }

    /// Returns the `message_id` property.
    pub fn id(&self) -> Option<Text> {
        self.envelope.properties().message_id().map(Text::from)
    }

    /// Returns the `correlation_id` property, which matches a reply to its request.
    pub fn correlation_id(&self) -> Option<Text> {
        self.envelope.properties().correlation_id().map(Text::from)
    }

    /// Returns the `reply_to` property: the routing key for a reply through the exchange `""`.
    pub fn reply_to(&self) -> Option<Text> {
        self.envelope.properties().reply_to().map(Text::from)
    }

    /// Returns the header `name`, without decoding the others.
    pub fn header(&self, name: &str) -> Option<Value> {
        self.envelope.properties().header(name).map(|value| value.decode())
    }

    /// Returns all properties. Each call decodes them again.
    pub fn properties(&self) -> Properties {
        self.envelope.properties().decode()
    }

    /// Returns the body and the properties as a message that can be republished. The body is not copied.
    pub fn to_message(&self) -> Message {
        self.envelope.to_message()
    }

    /// Returns whether a consumer may have received the message before.
    #[inline]
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// Returns how many times consumers have returned the message: 0 on its first delivery. If the
    /// queue does not set `x-delivery-count`, it is 1 on every redelivery.
    pub fn delivery_count(&self) -> u32 {
        if !self.redelivered {
            return 0;
        }
        let header = self.header(argument::DELIVERY_COUNT);
        header.and_then(|count| count.as_i64()?.try_into().ok()).unwrap_or(1)
    }

    /// Returns the header `x-stream-offset`, in which a stream sends the message's offset.
    pub fn offset(&self) -> Option<u64> {
        read_stream_offset(&self.envelope)
    }

    /// Returns the header `x-last-error`: the text of the last [`Self::requeue_with_error`] or
    /// [`Self::reject_with_error`] of the message.
    pub fn last_error(&self) -> Option<String> {
        let text = self.envelope.properties().header(argument::LAST_ERROR)?.as_text()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    /// Removes the message from its queue. Does nothing after an automatic ack.
    #[inline]
    pub fn ack(mut self) -> Result<()> {
        self.settle(Outcome::Ack)
    }

    /// Acks all `deliveries` and returns the first error. An error does not stop the other acks.
    pub fn ack_all(mut deliveries: Vec<Self>) -> Result<()> {
        deliveries.retain(|delivery| !delivery.is_settled);
        let mut groups =
            deliveries.chunk_by_mut(|left, right| Arc::ptr_eq(&left.channel, &right.channel)).peekable();
        let mut result = Ok(());
        while let Some(group) = groups.next() {
            for delivery in &mut *group {
                delivery.is_settled = true;
            }
            let channel = &group[0].channel;
            let mut guard = channel.inner().lock();
            for delivery in &*group {
                if let Err(error) =
                    guard.state.queue_settle(channel.number, delivery.epoch, delivery.tag, Outcome::Ack)
                {
                    result = result.and(Err(error));
                }
            }
            if groups.peek().is_some() {
                channel.inner().schedule_flush(guard);
            } else {
                channel.inner().flush(guard);
            }
        }
        result
    }

    /// Returns the message to its position in the queue, marks it redelivered and increments its
    /// delivery count.
    pub fn requeue(mut self) -> Result<()> {
        self.settle(Outcome::Requeue)
    }

    /// Dead-letters the message, or drops it if its queue has no dead-letter exchange.
    pub fn reject(mut self) -> Result<()> {
        self.settle(Outcome::Reject)
    }

    /// As [`Self::requeue`], and stores the first 4,096 bytes of `error` as the message's
    /// [`last_error`](Self::last_error).
    pub fn requeue_with_error(self, error: &str) -> Result<()> {
        self.settle_with_error(FailureKind::Requeue, error)
    }

    /// As [`Self::reject`], and stores the first 4,096 bytes of `error` as the dead letter's
    /// [`last_error`](Self::last_error).
    pub fn reject_with_error(self, error: &str) -> Result<()> {
        self.settle_with_error(FailureKind::Reject, error)
    }

    /// Returns the message to its position in the queue as if it had never been delivered.
    pub fn release(mut self) -> Result<()> {
        self.settle(Outcome::Release)
    }

    /// Sets the ack deadline to `by` from now. Blocks for the response: `Ok` means that the broker
    /// has applied the new deadline.
    pub fn extend(&self, by: Duration) -> Result<()> {
        if self.is_settled {
            return Err(already_acked_error());
        }
        let channel = &self.channel;
        let request = RequestKind::Extend(pb::Extend { tag: self.tag, by_ms: by.into_wire()? });
        let guard = channel.inner().lock();
        guard.state.check_delivery(channel.number, self.epoch)?;
        channel.inner().send_and_wait(guard, channel.number, request, deadline_after(channel.timeout))?;
        Ok(())
    }

    fn settle_with_error(mut self, kind: FailureKind, error: &str) -> Result<()> {
        if self.is_settled {
            return Err(already_acked_error());
        }
        self.is_settled = true;
        let failure = DeliveryFailure::new(kind, error);
        let request_bytes = size_of_val(&self.tag) + failure.error.len();
        let connection = self.channel.inner();
        let mut guard = connection.lock();
        guard.state.queue_failure(self.channel.number, self.epoch, self.tag, failure)?;
        connection.flush_or_schedule(guard, request_bytes);
        Ok(())
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome) -> Result<()> {
        if self.is_settled {
            return if outcome == Outcome::Ack { Ok(()) } else { Err(already_acked_error()) };
        }
        self.is_settled = true;
        let connection = self.channel.inner();
        let mut guard = connection.lock();
        guard.state.queue_settle(self.channel.number, self.epoch, self.tag, outcome)?;
        connection.flush_or_schedule(guard, size_of_val(&self.tag));
        Ok(())
    }
}

/// For workers.
#[cfg(feature = "serde")]
impl Delivery {
    /// Settles a job that failed, and stores the first 4,096 bytes of `error`. The broker decides when
    /// it is retried, and holds it instead of discarding it.
    pub(crate) fn fail_job(self, action: FailureAction, error: &str) -> Result<()> {
        self.settle_with_error(FailureKind::Job(action), error)
    }

    /// Whether the broker has requeued the message, because its channel or connection has ended.
    pub(crate) fn is_stale(&self) -> bool {
        self.channel.inner().lock().state.check_delivery(self.channel.number, self.epoch).is_err()
    }

    /// As [`extend`](Self::extend), but does not wait for the broker.
    pub(crate) fn queue_extension(&self, by: Duration) -> Result<()> {
        let request = RequestKind::Extend(pb::Extend { tag: self.tag, by_ms: by.into_wire()? });
        let connection = self.channel.inner();
        let mut guard = connection.lock();
        guard.state.check_delivery(self.channel.number, self.epoch)?;
        guard.state.queue_one_way(self.channel.number, request);
        connection.schedule_flush(guard);
        Ok(())
    }

    /// Returns the quoted and escaped id, for a log or an error.
    pub(crate) fn format_id(&self) -> String {
        self.id().map_or_else(|| "(no id)".into(), |id| format!("{:?}", id.to_str_lossy()))
    }
}

fn already_acked_error() -> Error {
    Error::Invalid("the delivery is already acked, because its consumer has auto_ack".into())
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled {
            // This fails only if the channel or the connection has ended, which requeues the message too.
            let _ = self.settle(Outcome::Requeue);
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("message", &self.envelope)
            .field("redelivered", &self.redelivered)
            .finish_non_exhaustive()
    }
}
