//! What moving a queue and copying a stream have in common.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::ProgressBar;

use super::checkpoint::CheckpointLog;
use super::source::{Source, SourceQueue};
use crate::Channel;
use crate::amqp::client::AmqpClient;
use crate::cli::failure::Failure;

pub const CONSUMER_TAG: &str = "hutchmq-migrate";

/// The connections to one vhost of both brokers. They are dropped after any error, which requeues the unacked
/// messages and rolls the transaction back.
pub struct VhostConnections {
    pub client: AmqpClient,
    pub channel: Channel,
}

pub struct TransferContext<'a> {
    pub source: &'a Source,
    pub stop_flag: &'a AtomicBool,
    pub progress: ProgressBar,
    pub is_following: bool,
}

impl TransferContext<'_> {
    pub fn is_stopping(&self) -> bool {
        self.stop_flag.load(Relaxed)
    }
}

/// The state of one queue or stream.
pub struct Transfer {
    pub queue: SourceQueue,
    pub checkpoints: CheckpointLog,
    /// The source's ready messages before this run.
    pub initial_count: Option<u64>,
    pub moved_count: u64,
    /// The number of consecutive fetches that ended before the source had processed their acks.
    pub failed_fetch_count: u32,
    /// Whether a pass has ended without an error, and none has failed since.
    pub is_synchronized: bool,
    pub failure: Option<Failure>,
}

impl Transfer {
    pub fn new(queue: SourceQueue, source: &Source) -> Self {
        Self {
            checkpoints: CheckpointLog::new(source.cluster_name(), &queue.name),
            queue,
            initial_count: None,
            moved_count: 0,
            failed_fetch_count: 0,
            is_synchronized: false,
            failure: None,
        }
    }

    pub fn record_batch(&mut self, message_count: usize, context: &TransferContext<'_>) {
        self.moved_count += message_count as u64;
        context.progress.inc(message_count as u64);
    }
}
