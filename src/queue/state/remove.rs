//! The transitions out of a queue without an ack: dead-lettering, deletion, and moves.

use super::QueueState;
use super::dead_letter_backlog::{DeadLetter, WaitReason};
use super::pending_work::PendingWork;
use crate::model::{MessageState, Overflow};
use crate::queue::delivery::MessageSummary;
use crate::queue::discard_log::{DiscardCause, Discards};
use crate::store::{DeadLetterReason, Durability, Entry, Position, SubLogId};

impl QueueState {
    /// Whether the message at `position` is live and not unacked.
    pub fn can_remove(&self, position: Position) -> bool {
        self.log.is_live(position) && self.get_message_state(position) != MessageState::Unacked
    }

    /// Removes a message in any state. It must be [removable](Self::can_remove).
    pub fn remove(&mut self, position: Position, entry: &Entry) {
        if position.sub_log() == SubLogId::DELAYED {
            self.delays.remove(position, entry.deadline(SubLogId::DELAYED));
        } else if self.dead_letters.remove(position).is_none() {
            self.unindex_message(position, entry);
            self.ready.leave_group(position);
        }
        self.dedup.release_key(position, &mut self.log);
        self.log.settle(position.to_range(), Durability::durable_if(entry.envelope.is_persistent()));
    }

    /// Removes every message that is not unacked, and returns their count.
    pub fn purge(&mut self) -> u64 {
        let depth = self.depth();
        let mut indexed = self.ready.remove_all();
        indexed.extend(std::mem::take(&mut self.retries).positions());
        indexed.extend(self.dead_letters.remove_all());
        self.record_discards(depth.held, DiscardCause::Purged);
        indexed.sort_unstable();
        for position in indexed {
            self.log.settle(position.to_range(), Durability::Durable);
        }
        let sub_logs = self.log.sub_logs().iter().filter(|sub_log| sub_log.id().has_messages());
        let unread_ranges: Vec<_> = sub_logs.map(|sub_log| sub_log.cursor()..sub_log.end()).collect();
        for range in unread_ranges {
            self.log.settle(range, Durability::Durable);
        }
        self.dedup.release_orphaned_keys(&mut self.log);
        self.ready.release_orphaned_groups(&self.log);
        self.expiry.clear_checks();
        self.delays.clear();
        self.pending_work = PendingWork::default();
        depth.ready + depth.delayed + depth.held
    }

    /// Records why a dead letter cannot be moved, and discards held ones above the length limits.
    pub fn hold_dead_letter(&mut self, position: Position, wait_reason: WaitReason) {
        self.dead_letters.hold(position, wait_reason);
        self.discard_excess_held();
    }

    /// Makes the dead letters that wait for `wait_reason` pending again.
    pub(in crate::queue) fn retry_dead_letters(&mut self, wait_reason: WaitReason) {
        self.dead_letters.retry_all(wait_reason);
    }

    /// Counts a dead letter that has reached at least one target queue.
    pub fn record_dead_letter_move(&mut self) {
        self.meter.counters_mut().dead_lettered += 1;
    }

    pub fn discard_dead_letter(&mut self, position: Position, cause: DiscardCause) {
        if let Some(dead_letter) = self.dead_letters.remove(position) {
            self.log.settle(position.to_range(), Durability::durable_if(dead_letter.message.is_persistent));
            self.record_discards(1, cause);
        }
    }

    /// Counts the dead letters of a queue that is being deleted, and returns all unlogged discards.
    pub fn record_deletion_discards(&mut self) -> Option<Discards> {
        self.record_discards(self.dead_letters.len() as u64, DiscardCause::QueueDeleted);
        self.discards.take()
    }

    /// Appends `copy` as a pending dead letter with the mark of the one at `original`.
    pub(in crate::queue) fn insert_dead_letter_copy(
        &mut self,
        original: Position,
        copy: &Entry,
    ) -> Option<Position> {
        let dead_letter = self.dead_letters.get(original)?;
        let position = self.log.push(original.sub_log(), copy);
        self.insert_dead_letter(position, dead_letter);
        Some(position)
    }

    /// Dead-letters a message that is ready or waits for its retry.
    pub(super) fn dead_letter_ready(&mut self, position: Position, entry: &Entry, reason: DeadLetterReason) {
        self.unindex_message(position, entry);
        self.mark_dead_letter(position, MessageSummary::new(&entry.envelope), reason);
    }

    /// Adds a message to the dead-letter backlog, or discards it if there is no dead-letter exchange.
    pub(super) fn mark_dead_letter(
        &mut self,
        position: Position,
        message: MessageSummary,
        reason: DeadLetterReason,
    ) {
        self.ready.leave_group(position);
        self.dedup.release_key(position, &mut self.log);
        // No client requested the default delivery limit, so it must not lose a message. Nor is a failed job lost.
        let is_kept = self.settings.dead_letter_exchange.is_some()
            || reason == DeadLetterReason::JobFailed
            || reason == DeadLetterReason::DeliveryLimit
                && (self.settings.has_default_delivery_limit || self.log.has_error_text(position));
        if is_kept {
            let mark = self.dead_letters.create_mark(reason);
            self.insert_dead_letter(position, DeadLetter { mark, message });
        } else {
            self.log.settle(position.to_range(), Durability::durable_if(message.is_persistent));
            self.record_discards(1, DiscardCause::NoExchange(reason.name()));
        }
    }

    pub(super) fn insert_dead_letter(&mut self, position: Position, dead_letter: DeadLetter) {
        self.dead_letters.insert(position, dead_letter);
        // Journal the mark: otherwise a restart before the move would make the message ready again.
        let current = self.log.redelivery_state(position);
        let marked = current.with_mark(dead_letter.mark);
        if dead_letter.message.is_persistent && self.log.is_durable() && current != marked {
            self.log.set_redelivery_state(position, marked, Durability::Durable);
        }
    }

    /// Bounds the held dead letters by the length limits. A queue that rejects publishes counts them
    /// as part of its length instead, except for the messages that it rejected, of which it keeps at
    /// least one.
    pub(super) fn discard_excess_held(&mut self) {
        loop {
            let held = match self.settings.overflow {
                Overflow::DropOldest => self.dead_letters.summarize_all_held(),
                _ => self.dead_letters.summarize_overflowed_held().filter(|(length, _)| length.count > 1),
            };
            match held {
                Some((length, oldest)) if self.capacity().exceeds_limits(length) => {
                    self.discard_dead_letter(oldest, DiscardCause::HeldLimit);
                }
                _ => return,
            }
        }
    }

    /// Stops counting a message as ready, and cancels its expiry checks.
    #[inline]
    pub(super) fn leave_ready(&mut self, position: Position, entry: &Entry) {
        self.ready.decrease_length(position, entry.envelope.body().len() as u64);
        self.expiry.cancel_checks(position, entry, &self.settings);
    }

    /// Removes a message from the ready index or the retry schedule, whichever has it.
    pub(super) fn unindex_message(&mut self, position: Position, entry: &Entry) {
        self.end_backoff(position);
        self.ready.remove_requeued(position);
        self.leave_ready(position, entry);
    }

    fn record_discards(&mut self, count: u64, cause: DiscardCause) {
        if count > 0 {
            self.meter.counters_mut().dead_letters_discarded += count;
            self.discards.add(count, cause);
        }
    }
}
