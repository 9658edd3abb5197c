//! The progress of one queue's migration, stored as the newest message of a stream named `migrate-…`.
//!
//! A checkpoint is appended in the transaction that publishes its batch. It is in a stream because a policy that
//! matches every name could expire or dead-letter it in a queue.

use sha2::{Digest, Sha256};

use crate::cli::failure::{Context, Failure, Result};
use crate::{Channel, Error, Message, PeekSpec, QueueSpec};

const SEGMENT_BYTES: u64 = 256 * 1024;

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkpoint {
    /// No message at the source is known to be stored. It is committed before a batch's ack is sent.
    Cleared,
    /// A batch is stored, and its ack has not been sent.
    Unacked {
        message_count: usize,
        digest: String,
        /// The length of the source's queue with the batch, without what was published during its fetch.
        source_count: u64,
    },
    /// A stream is copied up to this offset of the source, exclusive.
    Copied { next_offset: u64 },
}

pub struct CheckpointLog {
    name: String,
    is_declared: bool,
    /// Whether the vhost's `max-queues` has refused the stream. Batches are then committed without a checkpoint.
    pub has_exceeded_limit: bool,
}

impl CheckpointLog {
    pub fn new(cluster_name: &str, queue: &str) -> Self {
        Self { name: build_name(&[cluster_name, queue]), is_declared: false, has_exceeded_limit: false }
    }

    pub fn load_newest(&mut self, channel: &Channel) -> Result<Option<Checkpoint>> {
        let stream = match channel.queue(&self.name) {
            Err(Error::NotFound { .. }) => None,
            info => info?.stream,
        };
        self.is_declared = stream.is_some();
        let Some(offset) = stream.and_then(|stream| stream.next_offset.checked_sub(1)) else {
            return Ok(None);
        };
        let page = channel.peek(&self.name, PeekSpec::default().start_at(offset))?;
        let checkpoint =
            page.messages.last().and_then(|peeked| serde_json::from_slice(&peeked.message.body).ok());
        checkpoint
            .map(Some)
            .ok_or_else(|| Failure::new(format!("stream {:?} holds no valid checkpoint", self.name)))
    }

    pub fn declare(&mut self, channel: &Channel) -> Result<()> {
        if !self.is_declared {
            let spec = QueueSpec::stream(&self.name)
                .max_segment_bytes(SEGMENT_BYTES)
                .max_length_bytes(SEGMENT_BYTES);
            match channel.declare_queue(spec) {
                Err(Error::OverLimit(_)) => self.has_exceeded_limit = true,
                result => {
                    result.context(|| format!("cannot declare the checkpoint stream {:?}", self.name))?;
                    self.is_declared = true;
                }
            }
        }
        Ok(())
    }

    /// Appends `checkpoint`, and commits the channel's transaction.
    pub fn commit(&mut self, channel: &Channel, checkpoint: &Checkpoint) -> Result<()> {
        self.declare(channel)?;
        if self.is_declared {
            channel.publish("", &self.name, Message::new(serde_json::json!(checkpoint).to_string()))?;
        }
        Ok(channel.commit()?)
    }

    /// Deletes the stream, unless a later run needs its checkpoint.
    pub fn delete_if_cleared(&mut self, channel: &Channel) -> Result<()> {
        if self.is_declared && matches!(self.load_newest(channel)?, None | Some(Checkpoint::Cleared)) {
            channel.delete_queue(&self.name)?;
            self.is_declared = false;
        }
        Ok(())
    }
}

/// Returns a name for a user or a stream that depends only on `parts`.
pub fn build_name(parts: &[&str]) -> String {
    format!("migrate-{}", format_digest(Sha256::new().chain_update(parts.join("\0"))))
}

pub fn format_digest(hasher: Sha256) -> String {
    hasher.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
