//! The transitions between ready and unacked: dequeuing and settling.

use super::QueueState;
use super::expiry_index::MessageTimes;
use super::head_finder::{HeadFinder, QueueHead};
use super::ordered_groups::GroupAdmission;
use crate::model::{Outcome, replace_last_error};
use crate::queue::delivery::{
    Delivery, DeliveryCountHeader, DeliveryHandle, MessageSummary, to_consumer_envelope,
};
use crate::queue::retry::RetryCause;
use crate::queue::settings::QueueSettings;
use crate::store::{
    DeadLetterReason, Durability, Entry, ErrorTextLocation, Position, ReadPlan, RedeliveryState,
};
use crate::threads::Timestamp;

pub(crate) enum DequeueResult {
    Message(Delivery),
    /// The next message or its error text is only on disk. [Read](QueueState::plan_read) it, then dequeue again.
    Uncached(Position),
    Empty,
}

impl QueueState {
    /// Whether [`Self::dequeue`] may return a message.
    #[inline]
    pub(in crate::queue) fn has_deliverable(&self) -> bool {
        self.log.corruption.is_none()
            && self.limiter.allowance() > 0
            && (self.ready.has_unparked() && self.can_advance_cursors() || self.ready.has_requeued())
    }

    /// Whether the dispatcher has work: a deliverable message and consumer credit, or an offer to complete.
    #[inline]
    pub(in crate::queue) fn can_dispatch(&self) -> bool {
        self.scheduler.credit() > 0 && self.has_deliverable() || self.scheduler.has_pending_offer()
    }

    /// Dequeues the next message, which is unacked until its handle is settled.
    #[inline]
    pub(in crate::queue) fn dequeue(&mut self, now: Timestamp) -> DequeueResult {
        if self.limiter.allowance() == 0 {
            return DequeueResult::Empty;
        }
        loop {
            if let Err(position) = self.drop_excess() {
                return DequeueResult::Uncached(position);
            }
            let head = if self.can_advance_cursors() {
                self.find_next_head()
            } else {
                self.head_finder().find_first_requeued()
            };
            let (position, mut entry) = match head {
                QueueHead::Cached(position, entry) => (position, entry),
                QueueHead::Uncached(position) => return DequeueResult::Uncached(position),
                QueueHead::None => return DequeueResult::Empty,
            };
            let expires_at = MessageTimes::new(position, &entry).compute_expiry(&self.settings);
            let redelivery = self.log.redelivery_state(position);
            if let Some(reason) = self.find_dead_letter_reason(expires_at, redelivery.count(), now) {
                self.dead_letter_ready(position, &entry, reason);
                continue;
            }
            match self.log.find_error_text(position) {
                ErrorTextLocation::None => {}
                ErrorTextLocation::InMemory(text) => {
                    entry.envelope = replace_last_error(&entry.envelope, Some(text.error_text()));
                }
                ErrorTextLocation::OnDisk => return DequeueResult::Uncached(position),
            }
            self.ready.advance_past(position, &mut self.log);
            if self.settings.ordered_groups
                && self.ready.admit_to_group(position, &entry.envelope) == GroupAdmission::Parked
            {
                self.expiry.schedule_check(position, expires_at);
                continue;
            }
            self.leave_ready(position, &entry);
            self.last_active = now;
            self.progress.record_progress(now);
            self.limiter.record_delivery(now);
            return DequeueResult::Message(self.create_delivery(position, entry, expires_at, redelivery));
        }
    }

    /// Whether the unacked deliveries have reached the index share.
    pub fn is_unacked_limited(&self) -> bool {
        self.scheduler.unacked_limit().is_some()
    }

    /// Limits each consumer's unacked deliveries while all together have reached the index share.
    #[inline]
    pub(in crate::queue) fn update_unacked_limit(&mut self) {
        let current = self.scheduler.unacked_limit();
        let limit = self.index_share.compute_unacked_limit(current, self.unacked_count, self.scheduler.len());
        if limit != current {
            self.scheduler.set_unacked_limit(limit);
        }
    }

    /// Lets new messages expire again. Call when the dispatcher has run out of messages or credit.
    pub(in crate::queue) fn end_dispatch_grace(&mut self) {
        self.expiry.end_grace_period();
    }

    /// Plans to read the uncached message at `position`, and some that follow it.
    pub(in crate::queue) fn plan_read(&self, position: Position) -> ReadPlan {
        self.ready.plan_read(position, &self.log)
    }

    /// Caches the result of [`Self::plan_read`].
    pub(in crate::queue) fn cache_entries(&mut self, entries: Vec<(Position, Entry)>) {
        self.ready.cache_entries(entries, &mut self.log);
    }

    /// Applies `outcome` to each of `handles`. Does nothing once the queue is closed.
    pub(in crate::queue) fn settle(
        &mut self,
        handles: impl IntoIterator<Item = DeliveryHandle>,
        outcome: Outcome,
        now: Timestamp,
    ) {
        if self.is_closed {
            return;
        }
        self.last_active = now;
        self.progress.record_progress(now);
        // Consecutive acks are settled in the log as one range.
        let mut acked = Position::default()..Position::default();
        let mut has_persistent = false;
        for handle in handles {
            self.unacked_count -= 1;
            self.unacked_bytes -= u64::from(handle.body_bytes);
            match outcome {
                Outcome::Ack => {
                    if acked.end != handle.position {
                        let range = std::mem::replace(&mut acked, handle.position..handle.position);
                        self.log.settle(range, Durability::durable_if(has_persistent));
                        has_persistent = false;
                    }
                    acked.end = handle.position.next();
                    has_persistent |= handle.is_persistent;
                    self.ready.leave_group(handle.position);
                    self.dedup.release_key(handle.position, &mut self.log);
                }
                Outcome::Reject => {
                    self.mark_dead_letter(handle.position, handle.summary(), DeadLetterReason::Rejected);
                }
                Outcome::Requeue => self.requeue(handle, RetryCause::Failed, now),
                Outcome::Return => self.requeue(handle, RetryCause::Returned, now),
                Outcome::Release => self.return_delivery(handle, None, now),
            }
        }
        self.log.settle(acked, Durability::durable_if(has_persistent));
    }

    #[inline]
    pub(super) fn find_next_head(&mut self) -> QueueHead {
        let Self { log, ready, retries, dead_letters, settings, .. } = self;
        HeadFinder { log, ready, retries, dead_letters }.find_next(settings)
    }

    /// Counts the message at `position` as ready again, if it was waiting for its retry.
    pub(super) fn end_backoff(&mut self, position: Position) {
        if let Some(body_bytes) = self.retries.remove(position, &self.log) {
            self.ready.increase_length(1, body_bytes.into());
        }
    }

    /// Why the head must be dead-lettered instead of delivered, if it must.
    #[inline]
    fn find_dead_letter_reason(
        &self,
        expires_at: Timestamp,
        requeue_count: u32,
        now: Timestamp,
    ) -> Option<DeadLetterReason> {
        if self.expiry.has_expired(expires_at, now) {
            Some(DeadLetterReason::Expired)
        } else {
            self.settings.exceeds_delivery_limit(requeue_count).then_some(DeadLetterReason::DeliveryLimit)
        }
    }

    #[inline]
    fn create_delivery(
        &mut self,
        position: Position,
        entry: Entry,
        expires_at: Timestamp,
        redelivery: RedeliveryState,
    ) -> Delivery {
        let requeue_count = redelivery.count();
        let mut envelope = entry.envelope;
        let MessageSummary { body_bytes, is_persistent } = MessageSummary::new(&envelope);
        let redelivered = redelivery.was_requeued() || self.log.may_be_redelivery(position);
        if requeue_count > 0 || !envelope.has_no_control_properties() {
            let count_header = match requeue_count {
                _ if !self.counts_deliveries(position) => DeliveryCountHeader::Unchanged,
                0 => DeliveryCountHeader::Absent,
                count => DeliveryCountHeader::Set(count),
            };
            envelope = to_consumer_envelope(envelope, count_header);
        }
        self.ready.record_dequeue();
        self.unacked_count += 1;
        self.unacked_bytes += u64::from(body_bytes);
        let counters = self.meter.counters_mut();
        counters.delivered += 1;
        counters.redelivered += u64::from(redelivered);
        let ttl_version = self.expiry.ttl_version();
        let handle = DeliveryHandle { position, expires_at, ttl_version, body_bytes, is_persistent };
        Delivery { envelope, redelivered, handle }
    }

    /// Whether the delivery count of the message at `position` is journalled and sent to consumers.
    fn counts_deliveries(&self, position: Position) -> bool {
        self.settings.counts_deliveries() || self.log.has_error_text(position)
    }

    /// Updates the delivery count, then dead-letters the message or schedules its retry.
    pub(super) fn requeue(&mut self, handle: DeliveryHandle, cause: RetryCause, now: Timestamp) {
        self.requeue_with_delay(handle, cause, now, |settings, count| {
            settings.compute_retry_millis(cause, count)
        });
    }

    /// As [`Self::requeue`]. `compute_delay_millis` receives the updated delivery count.
    pub(super) fn requeue_with_delay(
        &mut self,
        handle: DeliveryHandle,
        cause: RetryCause,
        now: Timestamp,
        compute_delay_millis: impl FnOnce(&QueueSettings, u32) -> Option<u64>,
    ) {
        let increment = u32::from(self.settings.retry_rules.is_counted(cause));
        let count = self.log.redelivery_state(handle.position).count().saturating_add(increment);
        let exceeds_limit = self.settings.exceeds_delivery_limit(count);
        let backoff_millis = compute_delay_millis(&self.settings, count).filter(|_| !exceeds_limit);
        let retry_at = backoff_millis.filter(|millis| *millis > 0).map(|millis| now.after(millis));
        // With a count of zero, only an elapsed retry time marks the message as redelivered.
        let elapsed_retry_at = if count == 0 { now } else { Timestamp::default() };
        let redelivery = RedeliveryState::Requeued { count, retry_at: retry_at.unwrap_or(elapsed_retry_at) };
        let durability =
            Durability::durable_if(handle.is_persistent && self.counts_deliveries(handle.position));
        self.log.set_redelivery_state(handle.position, redelivery, durability);
        if exceeds_limit {
            self.mark_dead_letter(handle.position, handle.summary(), DeadLetterReason::DeliveryLimit);
        } else {
            match (retry_at, increment) {
                (None, 0) => self.progress.record_uncounted_requeue(handle.position, &self.log, now),
                (None, _) => self.progress.record_requeue(handle.position, count, now),
                (Some(_), _) => {}
            }
            self.return_delivery(handle, retry_at, now);
        }
    }

    /// Makes an unacked message ready again: at `retry_at`, or immediately.
    fn return_delivery(&mut self, handle: DeliveryHandle, retry_at: Option<Timestamp>, now: Timestamp) {
        let check_at = if handle.ttl_version == self.expiry.ttl_version() { handle.expires_at } else { now };
        self.expiry.schedule_check(handle.position, check_at);
        if let Some(retry_at) = retry_at {
            self.retries.insert(handle.position, handle.body_bytes, retry_at);
        } else {
            self.ready.increase_length(1, handle.body_bytes.into());
            self.ready.insert_requeued(handle.position);
        }
    }
}
