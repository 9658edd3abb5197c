//! The interface through which any thread sends to a connection, regardless of its protocol.

use std::ops::Range;

use crate::model::Error;
use crate::queue::Delivery;

/// A connection's write buffer.
///
/// Any thread may call these methods, often under the broker's locks. Each only appends: it never
/// blocks and never calls into the broker. [`Self::flush`] follows once the locks are released.
pub(crate) trait Sink: Send + Sync {
    /// `deliveries[i]` has the tag `first_tag + i`.
    fn send_deliveries(
        &self,
        channel: u32,
        recipient: Recipient<'_>,
        first_tag: u64,
        deliveries: &[Delivery],
    );
    /// A channel's publishes are numbered from one, and confirmed in order without gaps.
    fn send_confirm(&self, channel: u32, confirm: Confirm);
    /// The broker has cancelled a consumer, for example because its queue is deleted or corrupt.
    fn notify_consumer_cancelled(&self, channel: u32, consumer_tag: &str, reason: &str);
    /// The largest encoded properties that this connection can receive.
    fn max_properties_bytes(&self) -> usize {
        usize::MAX
    }
    /// A consumer's next message exceeds [`Self::max_properties_bytes`]. The sink must notify the
    /// connection's mailbox, so that the connection closes the failed channel.
    fn notify_channel_failure(&self) {}
    /// An alarm or a stall now blocks this connection's publishes for `reason`, or no longer does.
    fn notify_blocked(&self, reason: Option<&str>);
    /// Deferred publishes should be retried.
    fn resume_publishing(&self);
    /// Sends `reason` to the client, and closes the connection soon.
    fn close(&self, reason: &str);
    /// Writes what was appended, without blocking. Called under no lock but the topology's.
    fn flush(&self);
    /// False while the write buffer is full. When it drains, call `DrainNotifier::notify`.
    fn has_capacity(&self) -> bool;
}

#[derive(Clone, Copy)]
pub(crate) enum Recipient<'a> {
    Consumer(&'a str),
    /// The reply to a get, with the number of ready messages that remain in the queue.
    Get {
        request_id: u64,
        remaining: u64,
    },
}

/// The outcome of consecutive publishes. All are stored except the `failures`, whose ids ascend.
pub(crate) struct Confirm {
    pub ids: Range<u64>,
    pub failures: Vec<(u64, Error)>,
    /// The ascending ids of the messages that every target queue dropped as duplicates.
    pub duplicates: Vec<u64>,
}

/// The reply to a consume request.
#[derive(Clone, Copy)]
pub(crate) struct StartedConsumer<'a> {
    pub tag: &'a str,
    pub is_stream: bool,
    /// The offset at which a stream's consumer starts, unless it requested a time that is not yet resolved.
    pub start_offset: Option<u64>,
}
