//! Receives the source's messages in parts of a bounded size.
//!
//! A prefetch limits only their number. A reply follows the deliveries in flight, so no request blocks for its
//! reply while there can be any: what exceeds one part stays unread in the socket, or unsent at the source.

use std::time::{Duration, Instant};

use super::batch::{MAX_BATCH_BYTES, ReceivedMessage, collect_messages};
use super::source::SourceQueue;
use super::transfer::CONSUMER_TAG;
use crate::amqp::client::{AckMode, AmqpClient};
use crate::amqp::codec::Method;
use crate::cli::failure::Result;
use crate::{ConsumeSpec, Error};

/// A part ends with the socket read that reaches this size.
const MAX_PART_BYTES: usize = 2 * MAX_BATCH_BYTES;
/// After this long without a delivery, the source is asked whether it still has messages.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// Overrides the queue's timeout on a hutchmq, which would requeue a batch while it is stored and ignore its ack.
const CONSUMER_TIMEOUT: Duration = Duration::from_hours(24);

enum FetchState {
    Consuming,
    /// The reply to the last request follows the last delivery.
    Draining,
    Finished,
}

/// A request for a number of a queue's messages, which stay unacked. Until [`Self::receive_part`] returns no
/// messages, the client may be used only to ack.
pub struct Fetch {
    max_count: usize,
    timeout: Duration,
    state: FetchState,
}

impl Fetch {
    pub fn start(
        client: &mut AmqpClient,
        queue: &SourceQueue,
        max_count: usize,
        timeout: Duration,
    ) -> Result<Self> {
        if queue.is_auto_delete {
            // Cancelling its last consumer would delete the queue, with its messages.
            client.request_messages(&queue.name, max_count);
            client.request_message_count(&queue.name);
            return Ok(Self { max_count, timeout, state: FetchState::Draining });
        }
        client.set_prefetch(max_count.try_into().unwrap_or(u16::MAX))?;
        let arguments = ConsumeSpec::new(&queue.name).timeout(CONSUMER_TIMEOUT).arguments;
        client.consume(&queue.name, CONSUMER_TAG, AckMode::Manual, arguments)?;
        Ok(Self { max_count, timeout, state: FetchState::Consuming })
    }

    /// Returns the next messages, or none at the end. The cancel precedes their ack, which therefore causes no
    /// further delivery.
    pub fn receive_part(
        &mut self,
        client: &mut AmqpClient,
        queue: &SourceQueue,
    ) -> Result<Vec<ReceivedMessage>> {
        let mut messages = Vec::new();
        if matches!(self.state, FetchState::Consuming) {
            self.wait_for_deliveries(client, queue, &mut messages)?;
            client.request_cancel(CONSUMER_TAG);
            client.write_available()?;
            self.state = FetchState::Draining;
        }
        if matches!(self.state, FetchState::Draining)
            && receive_until_reply(client, queue, &mut messages, self.timeout)?.is_some()
        {
            self.state = FetchState::Finished;
        }
        Ok(messages)
    }

    fn wait_for_deliveries(
        &self,
        client: &mut AmqpClient,
        queue: &SourceQueue,
        messages: &mut Vec<ReceivedMessage>,
    ) -> Result<()> {
        let mut last_delivery_at = Instant::now();
        let mut previous_count = 0;
        loop {
            collect_messages(client, queue, messages)?;
            if messages.len() >= self.max_count || is_part_full(messages) {
                return Ok(());
            }
            // A group's next message is delivered only after this one's ack, so the count may be unreachable.
            if queue.has_ordered_groups && !messages.is_empty() {
                return Ok(());
            }
            if messages.len() > previous_count {
                previous_count = messages.len();
                last_delivery_at = Instant::now();
            }
            let idle_time = last_delivery_at.elapsed();
            if idle_time >= IDLE_INTERVAL {
                if queue.consumer_count > 0 || idle_time >= self.timeout {
                    return Ok(());
                }
                client.request_message_count(&queue.name);
                let reply = receive_until_reply(client, queue, messages, self.timeout)?;
                if !matches!(reply, Some(Method::QueueDeclareOk { messages: 1.., .. })) {
                    return Ok(());
                }
            }
            client.poll(IDLE_INTERVAL)?;
        }
    }
}

/// Appends deliveries to `messages`, and returns the reply to the client's last request. Returns `None` if
/// `messages` reaches the size of a part first. Fails after `timeout` without a delivery.
pub fn receive_until_reply(
    client: &mut AmqpClient,
    queue: &SourceQueue,
    messages: &mut Vec<ReceivedMessage>,
    timeout: Duration,
) -> Result<Option<Method>> {
    let mut last_delivery_at = Instant::now();
    loop {
        let previous_count = messages.len();
        collect_messages(client, queue, messages)?;
        let reply = client.take_reply();
        if reply.is_some() || is_part_full(messages) {
            return Ok(reply);
        }
        if messages.len() > previous_count {
            last_delivery_at = Instant::now();
        } else if last_delivery_at.elapsed() >= timeout {
            return Err(Error::Timeout("waiting for the source's reply".into()).into());
        }
        client.poll(IDLE_INTERVAL)?;
    }
}

fn is_part_full(messages: &[ReceivedMessage]) -> bool {
    messages.iter().map(|received| received.size_bytes).sum::<usize>() >= MAX_PART_BYTES
}
