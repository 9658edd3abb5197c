//! The state of a shovel's worker that outlives a connection to its destination.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::connect::{Connected, Failure};
use super::delivery_queue::SourceMessage;
use super::end::Source;
use super::stream_position::read_delivery_offset;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The counts that outlive the source's connection too.
#[derive(Default)]
pub(super) struct Progress {
    pub forwarded: u64,
    /// The acks that remain until `src-delete-after`.
    pub remaining: Option<u64>,
}

/// A connected source. It stays connected while the destination fails: closing it would count towards its queue's
/// delivery limit, and delete the queue of an exchange source.
pub(super) struct OpenSource<'a> {
    pub connection: Connected<'a, dyn Source>,
    /// While it is set, no new message is published.
    pub retry: Option<Retry>,
    /// The tag and the stream offset of each taken message, from the first that is not confirmed. The message's own
    /// header may have been rewritten.
    offsets: VecDeque<(u64, u64)>,
    /// The offset after that of the last message that has left `offsets`.
    next_offset: Option<u64>,
}

impl<'a> OpenSource<'a> {
    pub fn new(connection: Connected<'a, dyn Source>) -> Self {
        Self { connection, retry: None, offsets: VecDeque::new(), next_offset: None }
    }

    /// Calls `Source::take_message`, and records the message's stream offset.
    pub fn take_message(&mut self) -> Option<SourceMessage> {
        let message = self.connection.end.take_message()?;
        if let Some(offset) = read_delivery_offset(&message.envelope) {
            self.offsets.push_back((message.tag, offset));
        }
        Some(message)
    }

    /// Records that the destination has confirmed every message up to `tag`.
    pub fn record_confirmed(&mut self, tag: u64) {
        while let Some((_, offset)) = self.offsets.pop_front_if(|(first_tag, _)| *first_tag <= tag) {
            self.next_offset = Some(offset + 1);
        }
    }

    /// Returns the stream offset before which every taken message is confirmed.
    pub fn get_resume_offset(&self) -> Option<u64> {
        self.offsets.front().map(|(_, offset)| *offset).or(self.next_offset)
    }

    /// Calls `End::poll`.
    pub fn poll(&mut self) -> Result<bool, Failure> {
        self.connection.end.poll().map_err(|error| self.connection.label.to_failure(error))
    }

    /// Calls `End::close`.
    pub fn close(self) -> Result<(), Failure> {
        self.connection.end.close().map_err(|error| self.connection.label.to_failure(error))
    }

    /// The number of received messages that wait to be published.
    pub fn waiting_count(&self) -> usize {
        self.connection.end.buffered_count() + self.retry.as_ref().map_or(0, |retry| retry.messages.len())
    }

    pub fn schedule_retry(&mut self, message: SourceMessage, reason: String) {
        let now = Instant::now();
        let retry = self.retry.get_or_insert_with(|| Retry {
            messages: BTreeMap::new(),
            reason: String::new(),
            due_at: now,
            delay: MIN_RETRY_DELAY,
            batch_size: 1,
        });
        if retry.due_at <= now {
            retry.due_at = now + retry.delay;
            retry.delay = (retry.delay * 2).min(MAX_RETRY_DELAY);
        }
        retry.messages.insert(message.tag, message);
        retry.reason = reason;
        retry.batch_size = 1;
    }
}

/// The messages that the destination has refused, or had not confirmed when it failed. They are published again from
/// memory: requeueing them at the source would loop without a delay, and count towards its delivery limit.
pub(super) struct Retry {
    /// By tag.
    pub messages: BTreeMap<u64, SourceMessage>,
    pub reason: String,
    pub due_at: Instant,
    delay: Duration,
    /// Starts at one and doubles after each success, so that a full queue refuses few messages.
    pub batch_size: usize,
}

impl Retry {
    pub fn reset_delay(&mut self) {
        self.delay = MIN_RETRY_DELAY;
    }
}
