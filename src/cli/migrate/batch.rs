//! Converts the source's deliveries to messages, and groups them into transactions.

use sha2::{Digest, Sha256};

use super::checkpoint::format_digest;
use super::source::SourceQueue;
use crate::amqp::client::{AmqpClient, AmqpDelivery, ClientEvent};
use crate::cli::failure::{Context, Failure, Result};
use crate::cli::verbatim;
use crate::model::argument;
use crate::{Channel, Error, Message, QueueType};

pub const MAX_BATCH_MESSAGES: usize = 4096;
pub const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024;
/// What a quorum queue adds to a delivery. They would make a redelivered message differ from the original.
const DELIVERY_HEADERS: [&str; 2] = [argument::DELIVERY_COUNT, "x-acquired-count"];

pub struct ReceivedMessage {
    pub tag: u64,
    pub is_redelivered: bool,
    /// Its offset in the source, if that is a stream.
    pub offset: Option<u64>,
    pub size_bytes: usize,
    /// For the default exchange, with the header that restores its route.
    pub message: Message,
}

impl ReceivedMessage {
    fn new(AmqpDelivery { tag, is_redelivered, envelope }: AmqpDelivery, queue: &SourceQueue) -> Self {
        let mut message = envelope.to_message();
        let mut offset = None;
        if let Some(headers) = &mut message.properties.headers
            && !headers.is_empty()
        {
            if queue.queue_type == QueueType::Stream {
                offset =
                    headers.remove(argument::STREAM_OFFSET).and_then(|value| value.as_i64()?.try_into().ok());
            } else if queue.queue_type == QueueType::Quorum || is_redelivered {
                for name in DELIVERY_HEADERS {
                    headers.remove(name);
                }
            }
            if headers.is_empty() {
                message.properties.headers = None;
            }
        }
        if queue.queue_type != QueueType::Stream {
            message = verbatim::negate_delay(message, &envelope);
        }
        let message = verbatim::preserve_route(message, &envelope, &queue.name);
        Self { tag, is_redelivered, offset, size_bytes: envelope.as_bytes().len(), message }
    }
}

/// Appends the deliveries that `client` has read to `messages`.
pub fn collect_messages(
    client: &mut AmqpClient,
    queue: &SourceQueue,
    messages: &mut Vec<ReceivedMessage>,
) -> Result<()> {
    while let Some(event) = client.next_event() {
        match event {
            ClientEvent::Delivery(delivery) => messages.push(ReceivedMessage::new(delivery, queue)),
            ClientEvent::Cancelled => return Err(Failure::new("the source cancelled the consumer")),
            ClientEvent::Nacked { .. } | ClientEvent::Returned { .. } => {}
        }
    }
    Ok(())
}

/// Returns how many of the first `messages` fit in one transaction. That is at least one.
pub fn count_batch_messages(messages: &[ReceivedMessage]) -> usize {
    let mut size_bytes = 0;
    let fitting = messages.iter().take_while(|received| {
        size_bytes += received.size_bytes;
        size_bytes <= MAX_BATCH_BYTES
    });
    fitting.count().max(1)
}

/// Returns how many messages to request after those of `previous_sizes`, so that they are about one batch.
pub fn estimate_fetch_count(previous_sizes: &[usize]) -> usize {
    const INITIAL_COUNT: usize = 16;
    let Some(max_bytes) = previous_sizes.iter().max() else {
        return INITIAL_COUNT;
    };
    (MAX_BATCH_BYTES / max_bytes).clamp(1, MAX_BATCH_MESSAGES.min(previous_sizes.len() * INITIAL_COUNT))
}

/// Hashes the routes, properties and bodies.
pub fn compute_digest(batch: &[ReceivedMessage]) -> Result<String> {
    let mut hasher = Sha256::new();
    let mut properties = Vec::new();
    for ReceivedMessage { message, .. } in batch {
        properties.clear();
        message.properties.encode(None, &mut properties)?;
        hasher.update(&properties);
        hasher.update((message.body.len() as u64).to_be_bytes());
        hasher.update(&message.body);
    }
    Ok(format_digest(hasher))
}

/// Adds `batch` to the channel's open transaction.
pub fn publish_batch(channel: &Channel, queue: &str, mut batch: &[ReceivedMessage]) -> Result<()> {
    while !batch.is_empty() {
        batch = &batch[publish_prefix(channel, queue, batch)?..];
    }
    Ok(())
}

/// Adds `batch` to the channel's empty transaction, up to its first oversized message, and returns how many
/// messages that is. Fails if `batch` starts with an oversized message.
pub fn publish_prefix(channel: &Channel, queue: &str, batch: &[ReceivedMessage]) -> Result<usize> {
    for (index, received) in batch.iter().enumerate() {
        match channel.start_publish_verbatim(queue, &received.message) {
            Ok(_) => {}
            Err(Error::OverLimit(_)) if index > 0 => {
                // The refusal has aborted the transaction.
                channel.rollback()?;
                return publish_prefix(channel, queue, &batch[..index]);
            }
            Err(error @ Error::OverLimit(_)) => {
                return Err(error).context(|| "the next message is too large (see max_message_size)");
            }
            Err(error) => return Err(error.into()),
        }
    }
    channel.wait_for_confirms()?;
    Ok(batch.len())
}
