//! The transitions that time and limits cause, and the effects of an update.
//!
//! [`QueueState::enforce_ttl_and_limits`] does whatever needs no disk read. The rest becomes pending
//! work for the maintenance task.

use super::QueueState;
use super::bounded_deadline_set::DueEntry;
use super::effects::{Effects, SpillRequest};
use super::expiry_index::MessageTimes;
use super::head_finder::QueueHead;
use super::head_summary::HeadSummary;
use super::pending_work::{WorkBatch, WorkKind};
use super::timer::QueueTimer;
use crate::model::{Error, MessageState};
use crate::queue::discard_log::Discards;
use crate::store::{DeadLetterReason, Entry, MemoryUsage, Position, SubLogId};
use crate::threads::Timestamp;

/// The maximum number of deadlines of each timer that one call processes.
const MAX_DEADLINES_PER_CALL: usize = 2048;
/// The tail size above which a queue spills if its messages will not be delivered soon.
const IDLE_TAIL_BYTES: usize = 256 * 1024;
/// Above this many undelivered bytes, throttling has not helped: the consumers are slow, so the
/// queue spills.
const BACKLOG_BYTES: u64 = 24 * 1024 * 1024;
/// How often a queue that is limited by its index share computes that again.
const SHARE_CHECK_INTERVAL_MILLIS: u64 = 1000;

impl QueueState {
    /// Ends an update: enforces TTLs and limits, and returns the effects of all changes since the
    /// previous call.
    pub(in crate::queue) fn take_effects(&mut self, now: Timestamp) -> Effects {
        if self.is_closed {
            let released = MemoryUsage::default();
            let previous = self.effect_tracker.replace_memory_usage(released, now);
            return Effects { memory_change: Some((previous, released)), ..Effects::default() };
        }
        self.update_unacked_limit();
        self.enforce_ttl_and_limits(now);
        if self.ready.length().count == 0 && self.retries.is_empty() {
            self.expiry.clear_checks();
        }
        self.expiry.prune_blocks(&self.log);
        self.delays.prune_blocks(&self.log);
        self.schedule_share_check(now);
        let usage = self.memory_usage();
        let previous = self.effect_tracker.replace_memory_usage(usage, now);
        let spill = if usage.tail_bytes <= previous.tail_bytes {
            SpillRequest::None
        } else if usage.tail_bytes > IDLE_TAIL_BYTES && self.should_spill() {
            SpillRequest::ThisQueue
        } else {
            SpillRequest::IfCacheFull
        };
        let deadline = QueueTimer::find_next_deadline(self);
        Effects {
            has_log_changes: self.log.has_changes(),
            memory_change: (usage != previous).then_some((previous, usage)),
            spill,
            needs_sweep: self.log.take_needs_sweep(),
            maintenance_at: self.effect_tracker.schedule_maintenance(deadline),
        }
    }

    /// Returns the memory of the indexes that were just built. The first effects then omit it.
    pub(in crate::queue) fn take_initial_index_usage(&mut self, now: Timestamp) -> MemoryUsage {
        let usage = MemoryUsage { index_bytes: self.memory_usage().index_bytes, ..MemoryUsage::default() };
        self.effect_tracker.replace_memory_usage(usage, now);
        usage
    }

    /// Ends elapsed backoffs, expires messages and enforces length limits, without reading the disk.
    pub fn enforce_ttl_and_limits(&mut self, now: Timestamp) {
        self.uncached_head = None;
        self.expiry.reset_head_expiry();
        if self.log.corruption.is_some() {
            return;
        }
        self.dedup.expire_keys(&mut self.log, &self.settings, now);
        if QueueTimer::find_next_message_deadline(self) <= now {
            self.process_due_timers(now);
        }
        if self.settings.message_ttl.is_some() || self.expiry.has_own_ttls() {
            for index in 0..self.log.sub_logs().len() {
                self.expire_sub_log(index, now);
            }
        }
        // No message is dropped for a length limit while an expired one may still count towards it.
        let is_expiry_complete = self.uncached_head.is_none()
            && !self.pending_work.contains_kind(WorkKind::ExpiryCheck)
            && QueueTimer::find_next_message_deadline(self) > now;
        if is_expiry_complete {
            self.uncached_head = self.drop_excess().err();
        }
        let capacity = self.capacity();
        self.credit_cap = if capacity.must_drop_oldest() { capacity.credit } else { u64::MAX };
    }

    /// The head that must be read for [`Self::enforce_ttl_and_limits`] to continue, unless the
    /// dispatcher is about to read it.
    pub(in crate::queue) fn find_uncached_head(&self) -> Option<Position> {
        self.uncached_head.filter(|_| !self.can_dispatch())
    }

    /// When the oldest ready message was enqueued. If that message is only on disk, returns the last
    /// known time and schedules a read.
    pub fn find_oldest_ready_time(&mut self) -> Option<Timestamp> {
        if self.log.corruption.is_some() {
            return None;
        }
        let heads = self.list_ready_heads();
        let is_read_pending = self.pending_work.contains_kind(WorkKind::ExpiryCheck);
        let mut enqueue_times = Vec::new();
        for head in heads {
            match head {
                QueueHead::Cached(_, entry) => enqueue_times.push(entry.enqueued_at),
                QueueHead::Uncached(position) => {
                    let last_known = self.expiry.get_head_times(position.sub_log());
                    if last_known.is_none_or(|times| times.position != position) && !is_read_pending {
                        self.pending_work.push(WorkKind::ExpiryCheck, position);
                    }
                    enqueue_times.extend(last_known.map(|times| times.enqueued_at));
                }
                QueueHead::None => {}
            }
        }
        enqueue_times.into_iter().min()
    }

    /// Summarizes the first ready and unacked messages. One that is only on disk counts once the read that this
    /// schedules has completed.
    pub fn summarize_heads(&mut self) -> HeadSummary {
        if self.log.corruption.is_some() {
            return HeadSummary::default();
        }
        let mut heads = self.list_ready_heads();
        if self.unacked_count > 0 {
            heads.extend(self.list_unacked_heads());
        }
        let summary = self.head_summaries.summarize(&heads);
        if !self.pending_work.contains_kind(WorkKind::ExpiryCheck) {
            for position in self.head_summaries.iter_unread() {
                self.pending_work.push(WorkKind::ExpiryCheck, position);
            }
        }
        summary
    }

    /// The first requeued message, the first parked one, and the first at each priority's cursor.
    fn list_ready_heads(&mut self) -> Vec<QueueHead> {
        let mut finder = self.head_finder();
        let mut heads = vec![finder.find_first_requeued(), finder.find_first_parked()];
        for index in 0..finder.log.sub_logs().len() {
            if finder.log.sub_logs()[index].id().is_priority() {
                heads.push(finder.find_sub_log_head(index));
            }
        }
        heads
    }

    /// The first live message of each priority, if it is unacked. The queue has no index of the others.
    fn list_unacked_heads(&self) -> impl Iterator<Item = QueueHead> {
        let sub_logs = self.log.sub_logs().iter().filter(|sub_log| sub_log.id().is_priority());
        sub_logs
            .filter_map(|sub_log| sub_log.find_first_live())
            .filter(|position| self.get_message_state(*position) == MessageState::Unacked)
            .map(|position| match self.log.cached_entry(position) {
                Some(entry) => QueueHead::Cached(position, entry.clone()),
                None => QueueHead::Uncached(position),
            })
    }

    /// Takes the next batch of pending work, which must be passed to [`Self::finish_work_batch`].
    pub(in crate::queue) fn take_work_batch(&mut self) -> WorkBatch {
        let mut pending_work = std::mem::take(&mut self.pending_work);
        let batch = pending_work.take_batch(&self.log, &self.capacity());
        self.pending_work = pending_work;
        if batch.kind == WorkKind::DelayLoad && batch.positions().next().is_none() {
            self.delays.finish_loading();
        }
        batch
    }

    /// Processes `entries`, the first messages of `batch`. Returns those whose delay has elapsed.
    pub(in crate::queue) fn process_work_batch<'a>(
        &mut self,
        batch: &WorkBatch,
        entries: &'a [(Position, Entry)],
        now: Timestamp,
    ) -> &'a [(Position, Entry)] {
        for (position, entry) in entries {
            match batch.kind {
                WorkKind::DelayElapsed => return entries,
                WorkKind::ExpiryCheck => {
                    self.head_summaries.record_read(*position, entry);
                    self.expire_if_due(*position, entry, now);
                }
                WorkKind::DelayLoad if self.log.is_live(*position) => {
                    self.delays.load_deadline(*position, entry.deadline(SubLogId::DELAYED));
                }
                WorkKind::DelayLoad => {}
            }
        }
        &[]
    }

    /// Requeues the messages of `batch` that are not in `entries` or did not fit.
    pub(in crate::queue) fn finish_work_batch(&mut self, batch: WorkBatch, entries: &[(Position, Entry)]) {
        let mut pending_work = std::mem::take(&mut self.pending_work);
        pending_work.finish_batch(batch, entries, &self.log, &self.capacity());
        self.pending_work = pending_work;
        if !self.pending_work.contains_kind(WorkKind::DelayLoad) {
            self.delays.finish_loading();
        }
    }

    /// The discards to log at `now`, if the rate limit allows it.
    pub(in crate::queue) fn take_unlogged_discards(&mut self, now: Timestamp) -> Option<Discards> {
        self.discards.take_if_due(now)
    }

    /// The error that stopped the queue. Returns it only once.
    pub(in crate::queue) fn take_unreported_corruption(&mut self) -> Option<Error> {
        if self.is_corruption_reported {
            return None;
        }
        self.is_corruption_reported = self.log.corruption.is_some();
        self.log.corruption.clone()
    }

    pub(in crate::queue) fn shrink_buffers(&mut self) {
        self.log.shrink();
        self.effect_tracker.record_shrink();
    }

    /// Drops the entries that were read ahead, unless a consumer or a limit is about to need them.
    pub(in crate::queue) fn clear_idle_read_ahead(&mut self) {
        if self.usable_credit() == 0 && self.find_uncached_head().is_none() {
            self.clear_read_ahead();
        }
    }

    /// Drops the entries that were read ahead, on both sides of the cursors.
    pub(in crate::queue) fn clear_read_ahead(&mut self) {
        self.log.clear_read_ahead();
        self.ready.clear_cached();
    }

    /// Makes the next effects schedule the next run of the maintenance task.
    pub(in crate::queue) fn finish_maintenance(&mut self) {
        self.effect_tracker.record_maintenance_run();
    }

    #[inline]
    pub(super) fn has_pending_work(&self) -> bool {
        self.pending_work.is_runnable(&self.log, &self.capacity())
    }

    /// Drops the oldest messages while the queue exceeds a length limit. Fails with the position of
    /// one that must first be read from disk.
    #[inline]
    pub(super) fn drop_excess(&mut self) -> Result<(), Position> {
        while self.capacity().must_drop_oldest() && !self.is_dead_letter_backlog_full() {
            let next = self.find_next_head();
            match next.or_earlier(self.head_finder().find_first_parked()) {
                QueueHead::Cached(position, entry) => {
                    self.ready.record_dequeue();
                    self.dead_letter_ready(position, &entry, DeadLetterReason::Overflowed);
                }
                QueueHead::Uncached(position) => return Err(position),
                QueueHead::None => break,
            }
        }
        Ok(())
    }

    /// Whether due expiry checks may leave their index.
    #[inline]
    pub(super) fn can_check_expiry(&self) -> bool {
        !self.pending_work.is_full(WorkKind::ExpiryCheck) && !self.is_dead_letter_backlog_full()
    }

    #[inline]
    fn schedule_share_check(&mut self, now: Timestamp) {
        if !self.is_unacked_limited() && !self.is_deferred_index_full() {
            self.check_share_at = Timestamp::NEVER;
        } else if self.check_share_at <= now || self.check_share_at == Timestamp::NEVER {
            self.check_share_at = now.plus(SHARE_CHECK_INTERVAL_MILLIS);
        }
    }

    /// Whether most of the queue's messages will not be delivered soon.
    fn should_spill(&self) -> bool {
        let depth = self.depth();
        self.scheduler.is_empty()
            || self.settings.is_paused
            || depth.delayed > depth.ready + depth.unacked
            || self.estimate_undelivered_bytes() > BACKLOG_BYTES
    }

    fn process_due_timers(&mut self, now: Timestamp) {
        for _ in 0..MAX_DEADLINES_PER_CALL {
            let Some(position) = self.retries.pop_due(now) else { break };
            self.end_backoff(position);
            if !self.is_ahead_of_cursor(position) {
                self.ready.insert_requeued(position);
            }
        }
        for _ in 0..MAX_DEADLINES_PER_CALL {
            if !self.can_check_expiry() {
                break;
            }
            match self.expiry.pop_due_check(now) {
                Some(DueEntry::Message(position)) => self.check_expiry(position, now),
                Some(DueEntry::Block(block)) => {
                    for position in block.live_positions(&self.log) {
                        self.pending_work.push(WorkKind::ExpiryCheck, position);
                    }
                }
                None => break,
            }
        }
        for _ in 0..MAX_DEADLINES_PER_CALL {
            if self.pending_work.is_full(WorkKind::DelayElapsed) {
                break;
            }
            match self.delays.pop_due(now) {
                Some(DueEntry::Message(position)) => self.pending_work.push(WorkKind::DelayElapsed, position),
                Some(DueEntry::Block(block)) => {
                    for position in block.live_positions(&self.log) {
                        self.pending_work.push(WorkKind::DelayLoad, position);
                    }
                    if !self.pending_work.contains_kind(WorkKind::DelayLoad) {
                        self.delays.finish_loading();
                    }
                }
                None => break,
            }
        }
    }

    fn check_expiry(&mut self, position: Position, now: Timestamp) {
        if let Some(entry) = self.log.cached_entry(position).cloned() {
            self.expire_if_due(position, &entry, now);
        } else if self.can_expire(position) {
            self.pending_work.push(WorkKind::ExpiryCheck, position);
        }
    }

    fn can_expire(&self, position: Position) -> bool {
        self.log.is_live(position)
            && matches!(self.get_message_state(position), MessageState::Ready | MessageState::Delayed)
    }

    fn expire_if_due(&mut self, position: Position, entry: &Entry, now: Timestamp) {
        if !self.can_expire(position) {
            return;
        }
        let times = MessageTimes::new(position, entry);
        let expires_at = times.compute_expiry(&self.settings);
        if self.expiry.has_expired(expires_at, now) {
            self.dead_letter_ready(position, entry, DeadLetterReason::Expired);
        } else {
            self.expiry.schedule_check(position, expires_at.max(now.plus(1)));
            self.expiry.set_head_times(times);
        }
    }

    /// Expires messages at the head of the sub-log at `index`, until one is unexpired or uncached.
    fn expire_sub_log(&mut self, index: usize, now: Timestamp) {
        let id = self.log.sub_logs()[index].id();
        if !id.is_priority() {
            return;
        }
        while !self.is_dead_letter_backlog_full() {
            let (position, entry) = match self.head_finder().find_sub_log_head(index) {
                QueueHead::Cached(position, entry) => (position, Some(entry)),
                QueueHead::Uncached(position) => (position, None),
                QueueHead::None => return,
            };
            let times = match &entry {
                Some(entry) => Some(MessageTimes::new(position, entry)),
                None => self.expiry.get_head_times(id).filter(|times| times.position == position),
            };
            if let Some(times) = times
                && let expires_at = times.compute_expiry(&self.settings)
                && !self.expiry.has_expired(expires_at, now)
            {
                self.expiry.set_head_times(times);
                self.expiry.record_head_expiry(expires_at.max(now.plus(1)));
                return;
            }
            let Some(entry) = entry else {
                self.uncached_head = Some(position);
                return;
            };
            self.dead_letter_ready(position, &entry, DeadLetterReason::Expired);
        }
    }
}
