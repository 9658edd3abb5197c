//! A message as it is delivered, and the handle that settles it.

use crate::model::{Envelope, argument};
use crate::store::Position;
use crate::threads::Timestamp;

/// A dequeued message.
pub(crate) struct Delivery {
    pub envelope: Envelope,
    pub redelivered: bool,
    pub handle: DeliveryHandle,
}

/// What a queue needs to settle one delivery without reading its entry. Settle it exactly once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeliveryHandle {
    pub(super) position: Position,
    pub(super) expires_at: Timestamp,
    /// The version of the queue's TTL from which `expires_at` was computed.
    pub(super) ttl_version: u16,
    pub(super) body_bytes: u32,
    pub(super) is_persistent: bool,
}

impl DeliveryHandle {
    /// A stream needs only the position.
    #[inline]
    pub(super) fn for_stream(position: Position) -> Self {
        Self { position, expires_at: Timestamp::NEVER, ttl_version: 0, body_bytes: 0, is_persistent: true }
    }

    pub(super) fn summary(self) -> MessageSummary {
        MessageSummary { body_bytes: self.body_bytes, is_persistent: self.is_persistent }
    }
}

/// What a queue keeps in memory about a message whose entry may be only on disk.
#[derive(Clone, Copy)]
pub(super) struct MessageSummary {
    pub body_bytes: u32,
    pub is_persistent: bool,
}

impl MessageSummary {
    #[inline]
    pub fn new(envelope: &Envelope) -> Self {
        Self { body_bytes: envelope.body().len() as u32, is_persistent: envelope.is_persistent() }
    }
}

/// The `x-delivery-count` header that a consumer receives. A queue that counts deliveries never
/// passes on a publisher's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeliveryCountHeader {
    Unchanged,
    Absent,
    Set(u32),
}

/// Whether `name` is `BCC` or one of the broker's internal headers.
#[inline]
pub(super) fn is_hidden_header(name: &[u8]) -> bool {
    argument::is_internal_header(name) || name == argument::BCC.as_bytes()
}

/// Removes `BCC` and the broker's internal headers from `envelope`, and applies `delivery_count`.
pub(super) fn to_consumer_envelope(envelope: Envelope, delivery_count: DeliveryCountHeader) -> Envelope {
    let is_hidden = |name: &[u8]| {
        is_hidden_header(name)
            || delivery_count != DeliveryCountHeader::Unchanged && name == argument::DELIVERY_COUNT.as_bytes()
    };
    if !matches!(delivery_count, DeliveryCountHeader::Set(_))
        && !envelope.properties().headers().any(|(name, _)| is_hidden(name))
    {
        return envelope;
    }
    let edited = envelope.with_headers(|headers| {
        headers.copy_fields_except(envelope.properties().headers(), is_hidden)?;
        if let DeliveryCountHeader::Set(count) = delivery_count {
            headers.begin_field(argument::DELIVERY_COUNT)?.write_value(i64::from(count))?;
        }
        Ok(())
    });
    edited.unwrap_or(envelope)
}
