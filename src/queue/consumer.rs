//! What a queue requires of a consumer, and what a consumer may request.

use super::delivery::Delivery;

/// The smallest prefetch that is sent in two halves. Below it, the extra wake-ups cost more than
/// the pipelining gains.
const MIN_SPLIT_PREFETCH: u32 = 200;

/// The receiver of a consumer's deliveries. Its queue has only a weak reference to it.
pub(crate) trait DeliverySink: Send + Sync {
    fn consumer_tag(&self) -> &str;
    /// Reserves capacity for one delivery. After returning false, the sink must
    /// [resume](super::QueueGuard::resume_consumer) its consumer. Called under the queue's lock.
    fn reserve(&self) -> bool;
    /// Releases `count` reservations that were not used.
    fn unreserve(&self, count: usize);
    /// Reports that the batch after [`offer_delivery`](super::QueueGuard::offer_delivery) has been
    /// assigned, with or without a delivery for this consumer. Called under no lock.
    fn complete_offer(&self);
    /// Buffers `deliveries`, or returns false if the consumer is cancelled. `queue_timeout_millis` is the
    /// queue's consumer timeout. Called under no lock.
    fn deliver(&self, deliveries: &[Delivery], queue_timeout_millis: Option<u64>) -> bool;
    /// Stops the consumer, because the next message has `properties_bytes` of properties, which
    /// exceeds [`ConsumerOptions::max_properties_bytes`]. Called under no lock.
    fn reject_oversized(&self, properties_bytes: usize);
    /// Sends the buffered deliveries.
    fn flush(&self);
    /// Notifies the consumer that its queue has removed it. Called under none of the queue's locks.
    fn cancel(&self, reason: &str);
}

#[derive(Clone, Copy)]
pub(crate) struct ConsumerOptions {
    pub priority: i64,
    /// Zero means unlimited.
    pub prefetch: u32,
    /// Limits the unacked deliveries whatever `prefetch` is, because each of them takes memory.
    pub max_unacked: u32,
    pub auto_ack: bool,
    pub exclusive: bool,
    /// Whether the consumer replaces a single active consumer of lower priority.
    pub preempts_lower_priority: bool,
    pub max_properties_bytes: usize,
}

impl ConsumerOptions {
    /// The maximum number of deliveries to send at once. With its prefetch in two halves, a consumer
    /// processes one while the broker handles the acks of the other.
    #[inline]
    pub(super) fn max_batch_size(self) -> usize {
        if self.auto_ack || self.prefetch < MIN_SPLIT_PREFETCH {
            usize::MAX
        } else {
            self.prefetch.div_ceil(2) as usize
        }
    }
}
