//! Copies a stream. Each batch is committed with the source's next offset, so no message is copied twice.

use std::time::{Duration, Instant};

use super::batch::{ReceivedMessage, collect_messages, count_batch_messages, publish_batch};
use super::checkpoint::Checkpoint;
use super::fetch::receive_until_reply;
use super::transfer::{CONSUMER_TAG, Transfer, TransferContext};
use crate::amqp::client::{AckMode, AmqpClient};
use crate::cli::failure::{Failure, Result};
use crate::model::argument;
use crate::{Channel, Error, StreamOffset, Table};

const PREFETCH_COUNT: u16 = 1024;
/// How long a consumer waits for more messages once it may have reached the end.
const END_TIMEOUT: Duration = Duration::from_millis(500);
/// The shorter wait of a consumer that stays open for the next pass.
const FOLLOW_TIMEOUT: Duration = Duration::from_millis(5);
/// RabbitMQ starts a consumer of `last` at the newest chunk, which has at most this many entries.
const MAX_CHUNK_MESSAGES: u64 = 65_535;

/// A consumer of the source's stream, on a connection of its own.
pub struct StreamCopier {
    client: AmqpClient,
    next_offset: u64,
    /// The first offset of the newest chunk when the consumer started, until the backlog is copied.
    last_chunk_offset: Option<u64>,
}

impl StreamCopier {
    pub fn open(transfer: &mut Transfer, channel: &Channel, context: &TransferContext<'_>) -> Result<Self> {
        let next_offset = load_next_offset(transfer, channel)?;
        let last_chunk_offset = find_offset(transfer, context, StreamOffset::Last)?;
        if let Some(copied_offset) = next_offset.checked_sub(1)
            && last_chunk_offset < Some(copied_offset)
            && find_offset(transfer, context, StreamOffset::Offset(copied_offset))? < Some(copied_offset)
        {
            return Err(Failure::new(format!(
                "the source's stream ends before offset {copied_offset}, which was copied: delete it here to copy it again"
            )));
        }
        let client = start_consumer(transfer, context, StreamOffset::Offset(next_offset), PREFETCH_COUNT)?;
        Ok(Self { client, next_offset, last_chunk_offset })
    }

    /// Copies messages until it reaches the end of the stream, or has passed what was the end at the start.
    pub fn copy_messages(
        &mut self,
        transfer: &mut Transfer,
        channel: &Channel,
        context: &TransferContext<'_>,
    ) -> Result<()> {
        let last_chunk_offset = self.last_chunk_offset.take();
        let max_offset = last_chunk_offset.unwrap_or(self.next_offset).saturating_add(MAX_CHUNK_MESSAGES);
        let timeout = if last_chunk_offset.is_some() { END_TIMEOUT } else { FOLLOW_TIMEOUT };
        let mut last_delivery_at = Instant::now();
        while !context.is_stopping() && self.next_offset <= max_offset {
            let mut messages = receive_messages(&mut self.client, transfer, PREFETCH_COUNT.into(), timeout)?;
            let mut is_drained = !is_full(&messages, PREFETCH_COUNT.into());
            if is_drained && last_chunk_offset.is_some() {
                // On a slow link, `timeout` elapses within a chunk. The reply follows the deliveries in flight.
                let received_count = messages.len();
                self.client.request_message_count(&transfer.queue.name);
                receive_until_reply(
                    &mut self.client,
                    &transfer.queue,
                    &mut messages,
                    context.source.timeout,
                )?;
                is_drained = messages.len() == received_count;
            }
            self.store_messages(&messages, transfer, channel, context)?;
            let is_at_last_chunk = last_chunk_offset.is_none_or(|offset| self.next_offset > offset);
            if is_at_last_chunk && is_drained {
                break;
            }
            if !messages.is_empty() {
                last_delivery_at = Instant::now();
            } else if last_delivery_at.elapsed() > context.source.timeout {
                return Err(Error::Timeout("waiting for the source's messages".into()).into());
            }
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        Ok(self.client.close()?)
    }

    fn store_messages(
        &mut self,
        mut messages: &[ReceivedMessage],
        transfer: &mut Transfer,
        channel: &Channel,
        context: &TransferContext<'_>,
    ) -> Result<()> {
        // An ack removes nothing from a stream. It only lets the source send the next batch meanwhile.
        if let Some(last) = messages.last() {
            self.client.ack(last.tag, true);
            self.client.flush()?;
        }
        while !messages.is_empty() {
            let batch;
            (batch, messages) = messages.split_at(count_batch_messages(messages));
            let next_offset = read_offset(&batch[batch.len() - 1])? + 1;
            publish_batch(channel, &transfer.queue.name, batch)?;
            transfer.checkpoints.commit(channel, &Checkpoint::Copied { next_offset })?;
            self.next_offset = next_offset;
            transfer.record_batch(batch.len(), context);
        }
        Ok(())
    }
}

fn load_next_offset(transfer: &mut Transfer, channel: &Channel) -> Result<u64> {
    let target = channel.queue(&transfer.queue.name)?;
    let checkpoint = transfer.checkpoints.load_newest(channel)?;
    if target.stream.is_some_and(|stream| stream.next_offset == 0) {
        // With this checkpoint, applications may publish here before the first message is copied.
        transfer.checkpoints.commit(channel, &Checkpoint::Copied { next_offset: 0 })?;
        return Ok(0);
    }
    match checkpoint {
        Some(Checkpoint::Copied { next_offset }) => Ok(next_offset),
        _ => Err(Failure::new(
            "the stream has messages here but no checkpoint, so a copy could duplicate them: delete it here first",
        )),
    }
}

/// Returns the offset of the first message that a consumer receives from `start`, if there is one.
fn find_offset(
    transfer: &Transfer,
    context: &TransferContext<'_>,
    start: StreamOffset,
) -> Result<Option<u64>> {
    let mut client = start_consumer(transfer, context, start, 1)?;
    // RabbitMQ's count can be several seconds old, so zero does not prove that the stream is empty.
    let has_messages = client.count_messages(&transfer.queue.name)? > 0;
    let timeout = if has_messages { context.source.timeout } else { END_TIMEOUT };
    let messages = receive_messages(&mut client, transfer, 1, timeout)?;
    client.close()?;
    if has_messages && messages.is_empty() && start == StreamOffset::Last {
        return Err(Error::Timeout("waiting for the source's newest message".into()).into());
    }
    messages.first().map(read_offset).transpose()
}

fn start_consumer(
    transfer: &Transfer,
    context: &TransferContext<'_>,
    offset: StreamOffset,
    prefetch_count: u16,
) -> Result<AmqpClient> {
    let mut client = context.source.connect(&transfer.queue.vhost)?;
    client.set_prefetch(prefetch_count)?;
    let arguments = Table::new().with(argument::STREAM_OFFSET, offset.to_value());
    client.consume(&transfer.queue.name, CONSUMER_TAG, AckMode::Manual, arguments)?;
    Ok(client)
}

/// Returns when it has `count` messages or a full batch, or `timeout` has elapsed.
fn receive_messages(
    client: &mut AmqpClient,
    transfer: &Transfer,
    count: usize,
    timeout: Duration,
) -> Result<Vec<ReceivedMessage>> {
    let started_at = Instant::now();
    let mut messages = Vec::new();
    loop {
        collect_messages(client, &transfer.queue, &mut messages)?;
        let remaining_time = timeout.saturating_sub(started_at.elapsed());
        if is_full(&messages, count) || remaining_time.is_zero() {
            return Ok(messages);
        }
        client.poll(remaining_time)?;
    }
}

fn is_full(messages: &[ReceivedMessage], count: usize) -> bool {
    messages.len() >= count || count_batch_messages(messages) < messages.len()
}

fn read_offset(received: &ReceivedMessage) -> Result<u64> {
    received.offset.ok_or_else(|| Failure::new("the source delivered a message without x-stream-offset"))
}
