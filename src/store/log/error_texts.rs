//! The last error text of each message that failed.
//!
//! A text is an entry of the `ERROR_TEXTS` sub-log, so it is journalled, spilled, compacted and replicated as
//! a message is. Memory has only its position, and the manifest only its bit in a segment's bitmap.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Log, ReadPlan};
use crate::model::replace_last_error;
use crate::store::dir::Durability;
use crate::store::entry::{Entry, Position, SubLogId};
use crate::threads::Timestamp;

#[derive(Default)]
pub(super) struct ErrorTextIndex {
    /// The position of each message's text. Both are live.
    pub by_message: BTreeMap<Position, Position>,
    /// Persistent texts that are not journalled yet.
    pub unjournalled: Vec<(Position, Entry)>,
    /// Texts that were read from disk for the next deliveries, by their own positions.
    cached: BTreeMap<Position, Entry>,
    pub cached_bytes: usize,
}

/// Where a message's error text is.
pub(crate) enum ErrorTextLocation {
    None,
    InMemory(Entry),
    OnDisk,
}

/// The texts to fetch for a batch of messages.
pub(crate) struct ErrorTextPlan {
    /// For each text, the index of its message in the batch.
    message_indexes: Vec<usize>,
    read_plan: ReadPlan,
}

impl ErrorTextIndex {
    pub fn clear_cached(&mut self) {
        self.cached.clear();
        self.cached_bytes = 0;
    }
}

impl Log {
    /// The number of messages that have an error text.
    #[inline]
    pub fn error_text_count(&self) -> usize {
        self.error_texts.by_message.len()
    }

    pub fn has_error_text(&self, message: Position) -> bool {
        self.error_texts.by_message.contains_key(&message)
    }

    /// Replaces the error text of the live message at `message`. `durability` is that message's.
    pub fn set_error_text(&mut self, message: Position, text: &str, durability: Durability, now: Timestamp) {
        let is_persistent = durability == Durability::Durable;
        let entry = Entry::for_error_text(message, text, now, is_persistent);
        let position = self.push(SubLogId::ERROR_TEXTS, &entry);
        if is_persistent && self.is_durable() {
            self.error_texts.unjournalled.push((position, entry));
        }
        if let Some(previous) = self.error_texts.by_message.insert(message, position) {
            self.settle_error_text(previous, durability);
        }
    }

    #[inline]
    pub fn find_error_text(&self, message: Position) -> ErrorTextLocation {
        let Some(position) = self.error_texts.by_message.get(&message) else {
            return ErrorTextLocation::None;
        };
        let entry = self.cached_entry(*position).or_else(|| self.error_texts.cached.get(position));
        entry.cloned().map_or(ErrorTextLocation::OnDisk, ErrorTextLocation::InMemory)
    }

    /// The messages at or after `from` that have an error text.
    pub fn iter_failed_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.error_texts.by_message.range(from..).map(|(message, _)| *message)
    }

    /// Plans to fetch those texts of `messages` that are in segments, for [`Self::cache_error_texts`].
    pub fn plan_error_text_read_ahead(&self, messages: impl Iterator<Item = Position>) -> ReadPlan {
        let positions = messages.filter_map(|message| self.error_texts.by_message.get(&message).copied());
        self.plan_read(positions.filter(|position| self.cached_entry(*position).is_none()))
    }

    /// Replaces the cached texts with those of `texts` that are still live.
    pub fn cache_error_texts(&mut self, mut texts: Vec<(Position, Entry)>) {
        texts.retain(|(position, _)| self.is_live(*position));
        self.error_texts.cached_bytes = texts.iter().map(|(_, entry)| entry.envelope.as_bytes().len()).sum();
        self.error_texts.cached = texts.into_iter().collect();
    }

    /// Plans to fetch the texts of `messages`. Returns `None` if they have none.
    pub fn plan_error_texts(&self, messages: &[(Position, Entry)]) -> Option<ErrorTextPlan> {
        if self.error_texts.by_message.is_empty() {
            return None;
        }
        let texts = messages.iter().enumerate().filter_map(|(index, (message, _))| {
            self.error_texts.by_message.get(message).map(|position| (index, *position))
        });
        let (message_indexes, positions): (Vec<_>, Vec<_>) = texts.unzip();
        let read_plan = self.plan_read(positions);
        (!read_plan.is_empty()).then_some(ErrorTextPlan { message_indexes, read_plan })
    }

    /// Removes the texts of the messages in `messages`, in the same commit as those.
    pub(super) fn settle_error_texts(&mut self, messages: Range<Position>, durability: Durability) {
        let removed = self.error_texts.by_message.extract_if(messages, |_, _| true);
        let mut positions: Vec<_> = removed.map(|(_, position)| position).collect();
        positions.sort_unstable();
        for position in positions {
            self.settle_error_text(position, durability);
        }
    }

    /// Indexes `texts` after a restart: each text's position, in ascending order, with that of its message.
    /// Only a repair can leave a text without a message, or several for one. Those are removed.
    pub(super) fn restore_error_texts(&mut self, texts: Vec<(Position, Position)>) {
        self.error_texts.by_message.clear();
        for (position, message) in texts {
            let obsolete = if message.sub_log().is_priority() && self.is_live(message) {
                self.error_texts.by_message.insert(message, position)
            } else {
                Some(position)
            };
            if let Some(obsolete) = obsolete {
                self.settle_error_text(obsolete, Durability::Durable);
            }
        }
    }

    fn settle_error_text(&mut self, position: Position, durability: Durability) {
        if let Some(entry) = self.error_texts.cached.remove(&position) {
            self.error_texts.cached_bytes -= entry.envelope.as_bytes().len();
        }
        self.settle(position.to_range(), durability);
    }
}

impl ErrorTextPlan {
    /// Sets the header `x-last-error` in `messages`, the batch that was planned for. If `read` returns only
    /// some of the texts, `messages` is truncated before the first message whose text is missing.
    pub fn attach_texts<E>(
        self,
        messages: &mut Vec<(Position, Entry)>,
        read: impl FnOnce(ReadPlan) -> Result<Vec<(Position, Entry)>, E>,
    ) -> Result<(), E> {
        let texts = read(self.read_plan)?;
        if let Some(first_missing) = self.message_indexes.get(texts.len()) {
            messages.truncate(*first_missing);
        }
        for (index, (_, text)) in self.message_indexes.into_iter().zip(texts) {
            let envelope = &mut messages[index].1.envelope;
            *envelope = replace_last_error(envelope, Some(text.error_text()));
        }
        Ok(())
    }
}
