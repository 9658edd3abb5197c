//! Rebuilding the indexes from a log after a restart.
//!
//! Every message starts out ready and ahead of its sub-log's cursor. Only the deduplication keys, and
//! the messages that waited for a retry or were dead letters, are read from disk.

use super::QueueState;
use super::dead_letter_backlog::DeadLetter;
use super::expiry_index::MessageTimes;
use crate::queue::delivery::MessageSummary;
use crate::queue::error::QueueError;
use crate::store::{Entry, Position, SubLogId};
use crate::threads::Timestamp;

/// The limits of one read, which bound the memory used.
const MAX_READ_BYTES: usize = 1024 * 1024;
const MAX_READ_COUNT: usize = 1024;

impl QueueState {
    pub(super) fn load_from_log(&mut self, now: Timestamp) -> Result<(), QueueError> {
        self.log
            .scan_index(|summary| match summary.first.sub_log() {
                SubLogId::DEDUP_KEYS => {}
                SubLogId::DELAYED => self.delays.insert_run(summary.first, summary.count, summary.deadline),
                _ => {
                    self.ready.increase_length(summary.count, summary.body_bytes);
                    self.expiry.record_append(summary.first, summary.deadline);
                }
            })
            .map_err(QueueError::from_store)?;
        if self.log.corruption.is_some() {
            return Ok(());
        }
        let deferred = self.log.redelivery_states().filter(|(_, redelivery)| redelivery.retry_at() > now);
        let deferred = deferred.map(|(position, _)| position).collect();
        let keys = self.log.live_from(SubLogId::DEDUP_KEYS.start());
        let keys = keys.take_while(|position| position.sub_log() == SubLogId::DEDUP_KEYS).collect();
        let result = self
            .visit_entries(deferred, Self::restore_deferred)
            .and_then(|()| self.visit_entries(keys, Self::restore_key));
        match result {
            Err(QueueError::Corrupt(error)) => self.record_corruption(error),
            other => other?,
        }
        Ok(())
    }

    /// Moves a message from the ready index to the dead-letter backlog or the retry schedule.
    fn restore_deferred(&mut self, position: Position, entry: &Entry) {
        let redelivery = self.log.redelivery_state(position);
        let body_bytes = entry.envelope.body().len() as u32;
        if let Some(mark) = redelivery.dead_letter_mark() {
            self.unindex_message(position, entry);
            let message = MessageSummary { body_bytes, is_persistent: true };
            self.insert_dead_letter(position, DeadLetter { mark, message });
            return;
        }
        self.leave_ready(position, entry);
        self.retries.insert(position, body_bytes, redelivery.retry_at());
        let expires_at = MessageTimes::new(position, entry).compute_expiry(&self.settings);
        self.expiry.schedule_check(position, expires_at);
        if self.settings.ordered_groups {
            self.ready.restore_active(position, &entry.envelope);
        }
    }

    fn restore_key(&mut self, position: Position, entry: &Entry) {
        self.dedup.restore_key(position, entry, &mut self.log, &self.settings);
    }

    fn visit_entries(
        &mut self,
        mut positions: Vec<Position>,
        visit: fn(&mut Self, Position, &Entry),
    ) -> Result<(), QueueError> {
        positions.retain(|position| self.log.is_live(*position));
        let mut remaining = &positions[..];
        while !remaining.is_empty() {
            let plan = self.log.plan_read(remaining.iter().take(MAX_READ_COUNT).copied());
            let entries = plan.read(MAX_READ_BYTES).map_err(QueueError::from_store)?;
            for (position, entry) in &entries {
                visit(self, *position, entry);
            }
            remaining = &remaining[entries.len()..];
        }
        Ok(())
    }
}
