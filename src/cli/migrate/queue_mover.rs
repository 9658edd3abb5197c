//! Moves the messages of a classic or quorum queue.
//!
//! Each batch is committed with an `Unacked` checkpoint. That is cleared, and only then is the batch acked at the
//! source. Once an ack may have been sent, nothing distinguishes the batch from equal messages behind it, so a later
//! run moves whatever the source still has: an interruption can duplicate a batch, but cannot lose one.

use std::thread;
use std::time::{Duration, Instant};

use super::batch::{
    ReceivedMessage, compute_digest, count_batch_messages, estimate_fetch_count, publish_batch,
    publish_prefix,
};
use super::checkpoint::Checkpoint;
use super::fetch::Fetch;
use super::transfer::{Transfer, TransferContext, VhostConnections};
use crate::amqp::client::AmqpClient;
use crate::cli::capacity::{Capacity, wait_for_capacity};
use crate::cli::failure::{Failure, Result};
use crate::model::argument;
use crate::{Channel, Value};

/// How long the source may take to requeue what an interrupted run left unacked.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEUE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Moves as many messages as are ready at the source when it is called.
pub fn move_backlog(
    transfer: &mut Transfer,
    connections: &mut VhostConnections,
    context: &TransferContext<'_>,
) -> Result<()> {
    let VhostConnections { client, channel } = connections;
    let name = transfer.queue.name.clone();
    let mut mover = QueueMover { transfer, client, channel, context, name, source_count: 0 };
    if mover.transfer.is_synchronized {
        return mover.move_ready_messages();
    }
    mover.resume_from_checkpoint()?;
    mover.move_ready_messages()?;
    // Each checkpoint stream counts towards the vhost's `max-queues`.
    transfer.checkpoints.delete_if_cleared(channel)
}

struct QueueMover<'a> {
    transfer: &'a mut Transfer,
    client: &'a mut AmqpClient,
    channel: &'a Channel,
    context: &'a TransferContext<'a>,
    name: String,
    /// The source's ready messages when they were last counted, less those acked since.
    source_count: u64,
}

impl QueueMover<'_> {
    /// Acks the batch that an interrupted run has stored, if it is at the head of the source's queue.
    fn resume_from_checkpoint(&mut self) -> Result<()> {
        let Some(Checkpoint::Unacked { message_count, digest, source_count }) =
            self.transfer.checkpoints.load_newest(self.channel)?
        else {
            return Ok(());
        };
        let started_at = Instant::now();
        while self.count_source_messages()? < source_count && started_at.elapsed() <= REQUEUE_TIMEOUT {
            thread::sleep(REQUEUE_POLL_INTERVAL);
        }
        let mut fetch = self.start_fetch(message_count)?;
        let messages = fetch.receive_part(self.client, &self.transfer.queue)?;
        let is_stored =
            messages.iter().all(|received| received.is_redelivered) && compute_digest(&messages)? == digest;
        self.transfer.checkpoints.commit(self.channel, &Checkpoint::Cleared)?;
        if is_stored {
            self.ack_batch(&messages)?;
        } else {
            self.store_messages(&messages)?;
        }
        drop(messages);
        self.finish_fetch(fetch).map(drop)
    }

    fn move_ready_messages(&mut self) -> Result<()> {
        let mut remaining_count = self.count_source_messages()?;
        let mut fetch_count = estimate_fetch_count(&[]);
        while remaining_count > 0 && !self.context.is_stopping() {
            // Whatever can fail is tried before the fetch, because a requeue counts towards a delivery limit.
            let capacity = Capacity::of(&self.channel.queue(&self.name)?);
            if capacity.message_count() == 0 {
                if self.context.is_following {
                    break;
                }
                wait_for_capacity(self.channel, &self.name, 0, self.context.source.timeout)?;
                continue;
            }
            self.transfer.checkpoints.declare(self.channel)?;
            let max_count = remaining_count.min(capacity.message_count()).min(fetch_count as u64);
            let fetch = self.start_fetch(max_count as usize)?;
            let message_sizes = self.finish_fetch(fetch)?;
            if message_sizes.is_empty() {
                if self.context.is_following || self.source_count == 0 {
                    break;
                }
                return Err(Failure::new(
                    "the source delivers no messages: stop the queue's other consumers",
                ));
            }
            remaining_count =
                remaining_count.saturating_sub(message_sizes.len() as u64).min(self.source_count);
            fetch_count = estimate_fetch_count(&message_sizes);
        }
        Ok(())
    }

    fn start_fetch(&mut self, max_count: usize) -> Result<Fetch> {
        // `finish_fetch` resets it.
        self.transfer.failed_fetch_count += 1;
        Fetch::start(self.client, &self.transfer.queue, max_count, self.context.source.timeout)
    }

    /// Moves the remaining messages of `fetch`. Returns their sizes in bytes, once the source has processed the acks.
    fn finish_fetch(&mut self, mut fetch: Fetch) -> Result<Vec<usize>> {
        let mut message_sizes = Vec::new();
        loop {
            let messages = fetch.receive_part(self.client, &self.transfer.queue)?;
            if messages.is_empty() {
                break;
            }
            self.store_messages(&messages)?;
            message_sizes.extend(messages.iter().map(|received| received.size_bytes));
        }
        // Its reply follows the acks.
        self.count_source_messages()?;
        self.transfer.failed_fetch_count = 0;
        Ok(message_sizes)
    }

    /// Stores and acks `messages`, in as many transactions as their size and the queue's capacity require.
    fn store_messages(&mut self, mut messages: &[ReceivedMessage]) -> Result<()> {
        let get_body_bytes = |received: &ReceivedMessage| received.message.body.len() as u64;
        while let Some(first) = messages.first() {
            let target = self.channel.queue(&self.name)?;
            let mut capacity = Capacity::of(&target);
            let fitting_count = messages[..count_batch_messages(messages)]
                .iter()
                .take_while(|received| capacity.try_reserve(get_body_bytes(received)))
                .count();
            if fitting_count == 0 {
                wait_for_capacity(
                    self.channel,
                    &self.name,
                    get_body_bytes(first),
                    self.context.source.timeout,
                )?;
            } else if target
                .settings
                .get(argument::DEDUPLICATION)
                .is_some_and(|value| *value != Value::from(false))
            {
                self.store_unless_duplicate(&messages[..1], target.published.total)?;
                messages = &messages[1..];
            } else {
                let stored_count = self.store_batch(&messages[..fitting_count])?;
                messages = &messages[stored_count..];
            }
        }
        Ok(())
    }

    /// Stores `batch` up to its first oversized message, and returns that count.
    fn store_batch(&mut self, batch: &[ReceivedMessage]) -> Result<usize> {
        let batch = &batch[..publish_prefix(self.channel, &self.name, batch)?];
        let checkpoint = Checkpoint::Unacked {
            message_count: batch.len(),
            digest: compute_digest(batch)?,
            source_count: self.source_count,
        };
        self.transfer.checkpoints.commit(self.channel, &checkpoint)?;
        self.transfer.checkpoints.commit(self.channel, &Checkpoint::Cleared)?;
        self.ack_batch(batch)?;
        Ok(batch.len())
    }

    /// Stores one message in a deduplicating queue, where only the queue's counter shows that it was discarded.
    /// It has no checkpoint, which would record a discarded message as stored.
    fn store_unless_duplicate(&mut self, batch: &[ReceivedMessage], published_count: u64) -> Result<()> {
        publish_batch(self.channel, &self.name, batch)?;
        self.channel.commit()?;
        if self.channel.queue(&self.name)?.published.total == published_count {
            return Err(Failure::new(
                "deduplication would discard the next message, so it stays at the source: \
                 remove it there, or migrate to a queue without x-message-deduplication",
            ));
        }
        self.ack_batch(batch)
    }

    /// Sends the ack without reading from the source, which may have deliveries in flight.
    fn ack_batch(&mut self, batch: &[ReceivedMessage]) -> Result<()> {
        if let Some(last) = batch.last() {
            self.client.ack(last.tag, true);
            self.source_count = self.source_count.saturating_sub(batch.len() as u64);
            self.transfer.record_batch(batch.len(), self.context);
            self.client.write_available()?;
        }
        Ok(())
    }

    fn count_source_messages(&mut self) -> Result<u64> {
        self.source_count = self.client.count_messages(&self.name)?.into();
        Ok(self.source_count)
    }
}
