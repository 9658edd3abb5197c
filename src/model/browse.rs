//! The parameters and results of peeking at, deleting and redriving queued messages.

use std::time::SystemTime;

use super::{Message, MessageFilter, MessageState, Text};

/// Selects a page of a queue's messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeekSpec {
    /// Only those in this state.
    pub state: Option<MessageState>,
    /// The cursor: zero, or the previous page's `next`.
    pub from: u64,
    /// The maximum number of messages. A page also ends at about 4 MiB.
    pub limit: u32,
    /// Only those that match this.
    pub filter: MessageFilter,
}

impl PeekSpec {
    /// Selects only the messages in `state`.
    #[must_use]
    pub fn state(self, state: MessageState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Starts at `cursor`, the `next` of the previous page.
    #[must_use]
    pub fn start_at(self, cursor: u64) -> Self {
        Self { from: cursor, ..self }
    }

    /// Returns at most `limit` messages.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    /// Selects only the messages that match `filter`.
    #[must_use]
    pub fn filter(self, filter: MessageFilter) -> Self {
        Self { filter, ..self }
    }

    /// Returns the request for the remainder of `page`. The broker bounds the work of a request that has a filter,
    /// so one page can take many.
    pub(crate) fn continue_after(&self, page: &PeekPage) -> Self {
        let limit = self.limit.saturating_sub(page.messages.len() as u32);
        Self { from: page.next.unwrap_or(self.from), limit, ..self.clone() }
    }

    /// Whether `page`, which has at least one response, needs no further request.
    pub(crate) fn is_complete(&self, page: &PeekPage) -> bool {
        self.filter.is_empty() || page.next.is_none() || page.is_full(self.limit, PeekPage::MAX_BYTES)
    }
}

impl Default for PeekSpec {
    fn default() -> Self {
        Self { state: None, from: 0, limit: 100, filter: MessageFilter::new() }
    }
}

/// One page of a queue's messages, by priority and then by age. Delayed messages come last.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PeekPage {
    /// The messages.
    pub messages: Vec<Peeked>,
    /// The cursor of the next page, or `None` on the last page.
    pub next: Option<u64>,
    /// The number of messages that were read for this page, whether or not they matched.
    pub scanned: u64,
    /// The encoded size of `messages`.
    pub(crate) size_bytes: u64,
}

impl PeekPage {
    /// The size at which a page ends.
    pub(crate) const MAX_BYTES: usize = 4 * 1024 * 1024;

    /// Creates an empty page that continues at `cursor`.
    pub(crate) fn starting_at(cursor: u64) -> Self {
        Self { next: Some(cursor), ..Self::default() }
    }

    pub(crate) fn append(&mut self, continuation: Self) {
        self.messages.extend(continuation.messages);
        self.next = continuation.next;
        self.scanned = self.scanned.saturating_add(continuation.scanned);
        self.size_bytes = self.size_bytes.saturating_add(continuation.size_bytes);
    }

    /// A `max_count` of 0 is treated as 1.
    pub(crate) fn is_full(&self, max_count: u32, max_bytes: usize) -> bool {
        self.messages.len() >= max_count.max(1) as usize || self.size_bytes >= max_bytes as u64
    }
}

/// A snapshot of a queued message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Peeked {
    /// Identifies this copy in a [`Selection`], even if the message has no id.
    pub handle: String,
    /// Its state.
    pub state: MessageState,
    /// The exchange it was published to.
    pub exchange: String,
    /// Its routing key.
    pub routing_key: Text,
    /// Its body and properties.
    pub message: Message,
    /// When it was enqueued.
    pub enqueued_at: SystemTime,
    /// When it becomes ready, if it is delayed.
    pub due_at: Option<SystemTime>,
    /// Whether its next delivery would be marked redelivered.
    pub redelivered: bool,
    /// How many times consumers have returned it.
    pub delivery_count: u32,
    /// If it is [held](MessageState::Held), why it was dead-lettered and why it has not left.
    pub hold_reason: Option<String>,
}

/// A subset of a queue's messages. Unacked ones are never included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// All that are in the queue now.
    All,
    /// Those whose message id or [handle](Peeked::handle) is listed.
    Ids(Vec<String>),
}

/// The result of a redrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redriven {
    /// The number of messages moved back to the queue that dead-lettered them.
    pub moved: u64,
    /// The number not moved, because they are not dead letters or that queue is deleted or full.
    pub skipped: u64,
}

impl Selection {
    pub(crate) fn into_filter(self) -> MessageFilter {
        match self {
            Self::All => MessageFilter::new(),
            Self::Ids(ids) => MessageFilter::new().ids(ids),
        }
    }
}
