//! The options and the result of publishing a batch.

use std::ops::ControlFlow;

use crate::model::Error;
use crate::store::CommitNumber;

/// The reason that a client receives for [`PublishOutcome::is_index_full`].
pub(in crate::broker) const FULL_INDEX_REASON: &str = "low on memory for a target queue's index";

#[derive(Clone, Copy)]
pub(crate) struct PublishOptions {
    /// Whether an unroutable message is a failure. Otherwise it is dropped, counted and logged.
    pub mandatory: bool,
    /// Whether to stop at the first failure other than [`Error::Unroutable`] and [`Error::Refused`].
    pub halt_on_error: bool,
}

#[derive(Default)]
pub(crate) struct PublishOutcome {
    /// The number of messages at the start of the batch that were enqueued, were dropped or failed.
    pub processed_count: usize,
    /// The number of messages at the end of the batch that were skipped because the copies of the others
    /// reached the batch's byte limit, or because of a full index. Retry them after
    /// [`Sink::resume_publishing`](crate::broker::Sink::resume_publishing).
    pub unprocessed_count: usize,
    /// The failed messages, by ascending index in the batch.
    pub failures: Vec<(usize, Error)>,
    /// The ascending indexes of the messages that every target queue dropped as duplicates.
    pub(in crate::broker) duplicates: Vec<usize>,
    /// The commit that must be on disk before the other processed messages are confirmed.
    pub(in crate::broker) commit: Option<CommitNumber>,
    /// Whether a target queue is congested, so that the publisher should be throttled.
    pub(in crate::broker) is_congested: bool,
    /// Whether the first unprocessed message must wait because an index of a target queue is full.
    pub(in crate::broker) is_index_full: bool,
}

impl PublishOutcome {
    /// Records that the message at `index` is invalid, and ends the batch there if `options.halt_on_error`.
    pub(super) fn record_failure(
        &mut self,
        index: usize,
        error: Error,
        options: PublishOptions,
    ) -> ControlFlow<()> {
        self.failures.push((index, error));
        if !options.halt_on_error {
            return ControlFlow::Continue(());
        }
        self.processed_count = index + 1;
        ControlFlow::Break(())
    }

    /// Makes the message at `index`, which waits for a full index, and all later ones unprocessed.
    pub(super) fn defer_from(&mut self, index: usize, message_count: usize) {
        self.processed_count = index;
        self.unprocessed_count = message_count - index;
        self.failures.retain(|(failed_index, _)| *failed_index < index);
        self.is_index_full = true;
    }

    /// Creates the outcome of a batch of `message_count` messages that all failed with `error`.
    pub(in crate::broker) fn reject_all(
        message_count: usize,
        options: PublishOptions,
        error: &Error,
    ) -> Self {
        let processed_count = if options.halt_on_error { message_count.min(1) } else { message_count };
        Self {
            processed_count,
            failures: (0..processed_count).map(|index| (index, error.clone())).collect(),
            ..Self::default()
        }
    }
}
