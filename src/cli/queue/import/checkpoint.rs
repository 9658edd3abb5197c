//! The progress of an import, stored as the only message of a queue named `import-…`.
//!
//! The checkpoint is replaced in the transaction that publishes a batch, so it is exact however
//! the command or the broker stops.

use sha2::{Digest, Sha256};

use crate::cli::failure::{Failure, Result};
use crate::{Channel, Delivery, Error, Message, PeekSpec, QueueInfo, QueueSpec, Value};

const RECORD_COUNT: &str = "record-count";
const DIGEST: &str = "digest";
const INITIAL_DELIVERY_COUNT: &str = "initial-delivery-count";

/// Identifies a prefix of the input.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Prefix {
    pub record_count: u64,
    digest: [u8; 32],
}

impl Prefix {
    pub fn append(&mut self, record_digest: &[u8; 32]) {
        self.record_count += 1;
        self.digest = Sha256::new().chain_update(self.digest).chain_update(record_digest).finalize().into();
    }
}

pub struct CheckpointQueue {
    channel: Channel,
    name: String,
    /// The target's delivery count when the import first started.
    initial_delivery_count: u64,
    /// Whether a checkpoint was written since the broker started, which resets the target's counters.
    is_from_this_broker_run: bool,
}

impl CheckpointQueue {
    /// Declares the queue for this target and first record. `None` if the user lacks a permission on it.
    pub fn open(
        channel: &Channel,
        target: &QueueInfo,
        first_record_digest: &[u8; 32],
    ) -> Result<Option<Self>> {
        let digest = Sha256::new().chain_update(first_record_digest).chain_update(&target.name).finalize();
        let suffix: String = digest[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("import-{suffix}");
        let info = match channel.peek(&name, PeekSpec::default()) {
            Ok(_) | Err(Error::NotFound { .. }) => channel.declare_queue(QueueSpec::new(&name)),
            Err(error) => Err(error),
        };
        match info {
            Ok(info) => Ok(Some(Self {
                channel: channel.clone(),
                name,
                initial_delivery_count: target.delivered.total,
                is_from_this_broker_run: info.published.total > 0,
            })),
            Err(Error::AccessRefused(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The prefix that earlier runs imported, unless `target` was since purged or recreated.
    pub fn load_prefix(&mut self, target: &QueueInfo) -> Result<Option<Prefix>> {
        // A peek instead of a get, because a killed run's connection may still have the checkpoint unacked.
        let page = self.channel.peek(&self.name, PeekSpec::default())?;
        let Some(checkpoint) = page.messages.last() else { return Ok(None) };
        let (prefix, initial_delivery_count) = decode_checkpoint(&checkpoint.message).ok_or_else(|| {
            Failure::new(format!("queue {:?} holds no valid checkpoint; delete it to start again", self.name))
        })?;
        let message_count = target.ready + target.unacked + target.delayed + target.held;
        let delivery_count = target.delivered.total;
        if self.is_from_this_broker_run
            && message_count == 0
            && [0, initial_delivery_count].contains(&delivery_count)
        {
            return Ok(None);
        }
        let record_count = prefix.record_count;
        if message_count + delivery_count < record_count {
            return Err(Failure::new(format!(
                "an earlier run imported {record_count} records, but queue {:?} holds only {message_count} \
                 messages; pass --skip {record_count} to resume, or --skip 0 to import all again",
                target.name
            )));
        }
        self.initial_delivery_count = initial_delivery_count;
        Ok(Some(prefix))
    }

    /// Replaces the checkpoint within the channel's open transaction.
    pub fn store_prefix(&self, prefix: Prefix) -> Result<()> {
        let mut previous = Vec::new();
        while let Some(delivery) = self.channel.get(&self.name)? {
            previous.push(delivery);
        }
        Delivery::ack_all(previous)?;
        let checkpoint = Message::new("")
            .header(RECORD_COUNT, prefix.record_count.cast_signed())
            .header(DIGEST, Value::Bytes(prefix.digest.to_vec()))
            .header(INITIAL_DELIVERY_COUNT, self.initial_delivery_count.cast_signed());
        Ok(self.channel.publish("", &self.name, checkpoint)?)
    }

    pub fn delete(&self) -> Result<()> {
        Ok(self.channel.delete_queue(&self.name).map(drop)?)
    }

    pub fn delete_if_empty(&self) -> Result<()> {
        let info = self.channel.queue(&self.name)?;
        if info.ready + info.unacked == 0 { self.delete() } else { Ok(()) }
    }
}

fn decode_checkpoint(message: &Message) -> Option<(Prefix, u64)> {
    let headers = message.properties.headers.as_ref()?;
    let read_count = |name| u64::try_from(headers.get(name)?.as_i64()?).ok();
    let Value::Bytes(digest) = headers.get(DIGEST)? else { return None };
    let prefix = Prefix { record_count: read_count(RECORD_COUNT)?, digest: digest[..].try_into().ok()? };
    Some((prefix, read_count(INITIAL_DELIVERY_COUNT)?))
}
