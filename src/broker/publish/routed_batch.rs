//! Validated messages with their target queues, and the memory limit of one batch.

use std::ops::Range;

use crate::broker::topology::{QueueIndex, RouteScratch};
use crate::model::Envelope;
use crate::queue::QueueSet;
use crate::store::Entry;

/// Limits the estimated memory of the copies that one batch creates. Flow control is checked only between
/// batches, and one socket read can contain thousands of messages that each go to thousands of queues.
pub(in crate::broker) const MAX_BATCH_COPY_BYTES: usize = 16 * 1024 * 1024;
/// A queue's approximate overhead for each message.
const COPY_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(in crate::broker) struct RoutedBatch {
    pub messages: Vec<RoutedMessage>,
    /// The target queues of all messages, concatenated.
    pub queues: Vec<QueueIndex>,
    pub scratch: RouteScratch,
}

pub(in crate::broker) struct RoutedMessage {
    /// The index in the caller's batch.
    pub index: usize,
    pub entry: Entry,
    /// The range of its targets in [`RoutedBatch::queues`]. Consecutive messages may share a range.
    pub queues: Range<usize>,
}

impl RoutedBatch {
    /// The index in the caller's batch of the first message that would add to a full index of `queues`.
    #[inline]
    pub fn find_first_deferred(&self, queues: &QueueSet<'_>) -> Option<usize> {
        if !queues.may_defer_publishes() {
            return None;
        }
        let first = self.messages.iter().find(|message| {
            queues.must_defer_publish(&message.entry, &self.queues[message.queues.clone()])
        })?;
        Some(first.index)
    }
}

/// Estimates the memory of one queue's copy of `message`.
#[inline]
pub(in crate::broker) fn estimate_copy_bytes(message: &Envelope) -> usize {
    message.as_bytes().len().min(Envelope::MAX_SHARED_BYTES) + COPY_OVERHEAD_BYTES
}
