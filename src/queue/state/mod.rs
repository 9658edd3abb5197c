//! One queue's state machine. It has no socket, thread or clock: time is passed in, and
//! [`Effects`] are returned.
//!
//! A live message is in exactly one of these states:
//!
//! | Location | State |
//! |---|---|
//! | at or after its sub-log's cursor | ready, with no index entry of its own |
//! | requeued in [`ReadyIndex`] | behind the cursor, and ready again |
//! | parked in [`ReadyIndex`] | ready, but behind another message of its ordered group |
//! | [`RetrySchedule`] | requeued, and waiting for its retry time |
//! | the delayed sub-log and [`DelaySchedule`] | waiting for its `x-delay` |
//! | [`DeadLetterBacklog`] | waiting to be dead-lettered |
//! | behind the cursor, and none of these | unacked: a channel has its [`DeliveryHandle`] |
//!
//! Each component keeps its own invariants. [`QueueState`] moves messages between them, in
//! `enqueue`, `deliver`, `fail`, `remove`, `maintenance` and `restore`.

mod bounded_deadline_set;
mod capacity;
mod dead_letter_backlog;
mod deadline_set;
mod dedup;
mod delay_schedule;
mod deliver;
mod delivery_limiter;
mod diagnose;
mod effects;
mod enqueue;
mod expiry_index;
mod fail;
mod head_finder;
mod head_summary;
mod index_share;
mod maintenance;
mod ordered_groups;
mod pending_work;
mod ready_index;
mod remove;
mod restore;
mod retry_schedule;
mod symptom;
#[cfg(test)]
mod tests;
mod timer;
mod waiting_sources;

use self::capacity::Capacity;
pub(crate) use self::capacity::CapacityRequest;
pub(crate) use self::dead_letter_backlog::{DeadLetterBacklog, WaitReason};
use self::dedup::DedupIndex;
use self::delay_schedule::DelaySchedule;
pub(crate) use self::deliver::DequeueResult;
use self::delivery_limiter::DeliveryLimiter;
use self::effects::EffectTracker;
pub(super) use self::effects::{Effects, SpillRequest};
pub(crate) use self::enqueue::{EnqueueOrigin, EnqueueStatus};
use self::expiry_index::ExpiryIndex;
use self::head_finder::HeadFinder;
pub(crate) use self::head_summary::DeadLetterOrigin;
use self::head_summary::HeadSummaries;
pub(super) use self::index_share::IndexShare;
use self::index_share::{KEY_BYTES, POSITION_BYTES, RESERVATION_UNIT_BYTES, UNACKED_BYTES};
use self::pending_work::PendingWork;
use self::ready_index::ReadyIndex;
use self::retry_schedule::RetrySchedule;
pub(super) use self::symptom::IdleConsumer;
use self::symptom::ProgressTracker;
pub(crate) use self::symptom::Symptom;
use self::waiting_sources::WaitingSources;
#[cfg(doc)]
use super::delivery::DeliveryHandle;
use super::discard_log::DiscardBuffer;
use super::error::QueueError;
use super::meter::{MessageCounts, Meter, QueueCounters};
use super::scheduler::ConsumerScheduler;
use super::settings::{Deduplication, QueueSettings};
use crate::model::{Error, MessageState};
use crate::store::{Log, MemoryUsage, Position, QueueId, SubLogId};
use crate::threads::Timestamp;

/// The approximate memory cost of a cached message, excluding its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 128;
/// Above this many undelivered bytes in memory, publishers are throttled.
const CONGESTED_BYTES: u64 = 4 * 1024 * 1024;

pub(crate) struct QueueState {
    log: Log,
    settings: QueueSettings,
    scheduler: ConsumerScheduler,
    limiter: DeliveryLimiter,
    meter: Meter,
    head_summaries: HeadSummaries,
    progress: ProgressTracker,

    ready: ReadyIndex,
    expiry: ExpiryIndex,
    delays: DelaySchedule,
    retries: RetrySchedule,
    dead_letters: DeadLetterBacklog,
    dedup: DedupIndex,
    pending_work: PendingWork,
    waiting_sources: WaitingSources,
    discards: DiscardBuffer,
    effect_tracker: EffectTracker,

    index_share: IndexShare,
    /// When the maintenance task must run because the queue is limited by `index_share`.
    check_share_at: Timestamp,
    unacked_count: u64,
    unacked_bytes: u64,
    /// Consumer credit when the queue first exceeded a length limit. Caps the credit until the excess
    /// is dropped, so that later credit cannot save messages that were kept only by a slow disk read.
    credit_cap: u64,
    /// An entry that must be read from disk before a TTL or a length limit can be enforced.
    uncached_head: Option<Position>,
    /// When the `x-expires` lease was last renewed.
    lease_renewed_at: Timestamp,
    /// When a message was last enqueued, delivered or settled.
    last_active: Timestamp,
    /// Whether the queue is deleted or the broker is stopping.
    is_closed: bool,
    is_corruption_reported: bool,
}

/// How many messages a queue has in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueDepth {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacked: u64,
    pub unacked_bytes: u64,
    pub delayed: u64,
    /// All dead letters that have not left the queue, whether pending or held.
    pub held: u64,
}

impl QueueState {
    /// Builds the indexes from `log`. Blocks on disk reads if `log` has segments.
    pub(super) fn new(
        log: Log,
        settings: QueueSettings,
        index_share: IndexShare,
        now: Timestamp,
    ) -> Result<Self, QueueError> {
        let mut state = Self {
            log,
            settings: QueueSettings::default(),
            scheduler: ConsumerScheduler::default(),
            limiter: DeliveryLimiter::new(),
            meter: Meter::default(),
            head_summaries: HeadSummaries::default(),
            progress: ProgressTracker::new(now),
            ready: ReadyIndex::default(),
            expiry: ExpiryIndex::new(),
            delays: DelaySchedule::new(),
            retries: RetrySchedule::default(),
            dead_letters: DeadLetterBacklog::default(),
            dedup: DedupIndex::default(),
            pending_work: PendingWork::default(),
            waiting_sources: WaitingSources::new(),
            discards: DiscardBuffer::default(),
            effect_tracker: EffectTracker::new(),
            index_share,
            check_share_at: Timestamp::NEVER,
            unacked_count: 0,
            unacked_bytes: 0,
            credit_cap: u64::MAX,
            uncached_head: None,
            lease_renewed_at: now,
            last_active: now,
            is_closed: false,
            is_corruption_reported: false,
        };
        state.set_index_share(index_share);
        state.configure(settings, now);
        state.load_from_log(now)?;
        Ok(state)
    }

    /// Replaces the settings. Queued messages keep the priority that they were enqueued with.
    pub fn configure(&mut self, settings: QueueSettings, now: Timestamp) {
        if settings.expires != self.settings.expires {
            self.renew_lease(now);
        }
        if settings.deduplication != Some(Deduplication::WhileQueued) {
            self.dedup.release_all_keys(&mut self.log);
        }
        if settings.dead_letter_exchange != self.settings.dead_letter_exchange
            || settings.dead_letter_routing_key != self.settings.dead_letter_routing_key
        {
            for wait_reason in self.dead_letters.list_wait_reasons() {
                self.dead_letters.retry_all(wait_reason);
            }
        }
        self.pending_work.retry_oversized();
        if settings.message_ttl != self.settings.message_ttl
            || settings.earlier_ttls != self.settings.earlier_ttls
        {
            self.expiry.record_ttl_change(self.ready.iter_behind_cursor().chain(self.retries.positions()));
        }
        if !settings.ordered_groups {
            self.ready.dissolve_groups();
        }
        self.scheduler.set_consumer_mode(settings.consumer_mode());
        self.limiter.configure(&settings, now);
        self.settings = settings;
        self.discard_excess_held();
    }

    /// Advances the components that depend on the time between updates.
    #[inline]
    pub(super) fn advance_time(&mut self, now: Timestamp) {
        self.meter.record_saturation(now, self.scheduler.credit() == 0 && self.ready.length().count > 0);
        if self.meter.is_sample_due(now) {
            self.meter.take_sample(now, self.count_messages());
        }
        self.limiter.advance(now);
        if self.ready.length().count + self.unacked_count == 0 {
            self.progress.record_progress(now);
        }
    }

    #[inline]
    pub(super) fn set_index_share(&mut self, share: IndexShare) {
        self.index_share = share;
        self.expiry.set_max_entries(share.max_deadline_entries());
        self.delays.set_max_entries(share.max_deadline_entries());
    }

    pub fn settings(&self) -> &QueueSettings {
        &self.settings
    }

    pub fn scheduler(&self) -> &ConsumerScheduler {
        &self.scheduler
    }

    #[inline]
    pub(super) fn scheduler_mut(&mut self) -> &mut ConsumerScheduler {
        &mut self.scheduler
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub(super) fn meter_mut(&mut self) -> &mut Meter {
        &mut self.meter
    }

    pub fn counters(&self) -> QueueCounters {
        self.meter.counters()
    }

    pub fn dead_letters(&self) -> &DeadLetterBacklog {
        &self.dead_letters
    }

    pub(super) fn log(&self) -> &Log {
        &self.log
    }

    /// For the journal and the store's background tasks, which never add or remove a live message.
    pub(super) fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    pub fn last_active(&self) -> Timestamp {
        self.last_active
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn mark_closed(&mut self) {
        self.is_closed = true;
    }

    /// The error that stopped the queue, if one of its files is corrupt.
    pub fn corruption(&self) -> Option<&Error> {
        self.log.corruption.as_ref()
    }

    /// Stops the queue. Only the first `error` is kept.
    pub(super) fn record_corruption(&mut self, error: Error) {
        self.log.record_corruption(error);
    }

    /// The length limits, evaluated against the current contents.
    #[inline]
    pub fn capacity(&self) -> Capacity<'_> {
        Capacity {
            settings: &self.settings,
            ready: &self.ready,
            dead_letters: &self.dead_letters,
            credit: self.usable_credit().min(self.credit_cap),
            is_corrupt: self.log.corruption.is_some(),
            is_stopped_by_dead_letters: self.dead_letters.len() > 0 && self.is_deferred_index_full(),
        }
    }

    pub fn depth(&self) -> QueueDepth {
        let ready = self.ready.length();
        // Messages above `max_length` are not counted: they are dropped once their sizes are read.
        let max_count = self.settings.max_length.filter(|_| self.capacity().must_drop_oldest());
        QueueDepth {
            ready: max_count.map_or(ready.count, |max_count| ready.count.min(max_count)),
            ready_bytes: ready.body_bytes,
            unacked: self.unacked_count,
            unacked_bytes: self.unacked_bytes,
            delayed: self.delays.message_count() + self.retries.len() as u64,
            held: self.dead_letters.len() as u64,
        }
    }

    pub fn count_messages(&self) -> MessageCounts {
        MessageCounts { ready: self.depth().ready, unacked: self.unacked_count }
    }

    /// The recent fraction of time in which no ready message waited for credit. Zero without consumers.
    pub fn measure_consumer_capacity(&self, now: Timestamp) -> f64 {
        if self.scheduler.is_empty() { 0.0 } else { 1.0 - self.meter.measure_saturation(now) }
    }

    /// How many ready messages the dispatcher will assign to consumers as soon as it runs.
    pub fn assignable_count(&self) -> u64 {
        if self.settings.ordered_groups || self.is_deferred_index_full() {
            0
        } else {
            self.depth().ready.min(self.usable_credit())
        }
    }

    /// The state of the live message at `position`.
    pub fn get_message_state(&self, position: Position) -> MessageState {
        if self.dead_letters.contains(position) {
            MessageState::Held
        } else if position.sub_log() == SubLogId::DELAYED || self.retries.contains(position) {
            MessageState::Delayed
        } else if self.is_ahead_of_cursor(position) || self.ready.contains_behind_cursor(position) {
            MessageState::Ready
        } else {
            MessageState::Unacked
        }
    }

    /// Restarts the `x-expires` lease at `now`.
    pub(super) fn renew_lease(&mut self, now: Timestamp) {
        self.lease_renewed_at = now;
    }

    /// Whether the queue has been unused for longer than its `x-expires`.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.lease_expires_at() <= now
    }

    /// Whether messages arrive faster than consumers or spills remove them from memory.
    pub(super) fn is_congested(&self) -> bool {
        self.estimate_undelivered_bytes().min(self.log.tail_bytes() as u64) > CONGESTED_BYTES
    }

    /// Records that the oldest dead letter that `source` holds for this queue needs `request`.
    pub(super) fn add_waiting_source(&mut self, source: QueueId, request: CapacityRequest) {
        self.waiting_sources.insert(source, request);
    }

    /// Removes and returns the next waiting source whose request this queue can accept.
    pub(super) fn pop_waiting_source(&mut self) -> Option<QueueId> {
        let source = self.waiting_sources.find_next(&self.capacity())?;
        self.waiting_sources.mark_served(source);
        Some(source)
    }

    /// The approximate size that the undelivered messages would have in memory.
    fn estimate_undelivered_bytes(&self) -> u64 {
        let depth = self.depth();
        depth.ready_bytes + (depth.ready + depth.delayed) * MESSAGE_OVERHEAD_BYTES
    }

    fn compute_index_bytes(&self) -> usize {
        let position_count = self.ready.index_size()
            + self.expiry.index_size()
            + self.delays.index_size()
            + self.retries.index_size()
            + self.dead_letters.index_size()
            + self.log.redelivery_state_count()
            + self.log.error_text_count();
        position_count * POSITION_BYTES
            + self.unacked_count as usize * UNACKED_BYTES
            + self.dedup.len() * KEY_BYTES
            + self.pending_work.len() * size_of::<Position>()
    }

    /// The consumer credit that a pause or the rate limit lets the dispatcher use now.
    #[inline]
    fn usable_credit(&self) -> u64 {
        self.scheduler.credit().min(self.limiter.allowance())
    }

    /// Whether messages may be dequeued at the cursors. Any of them could add to the deferred index.
    #[inline]
    fn can_advance_cursors(&self) -> bool {
        self.ready.can_scan_ahead() && !self.is_deferred_index_full()
    }

    /// Whether the retries, parked messages and dead letters have reached the index share.
    ///
    /// Each of them leaves without a cursor's advance. That is not so for all redelivery states and error
    /// texts, which are ahead of the cursors after a restart, so only those of retries and dead letters count.
    #[inline]
    fn is_deferred_index_full(&self) -> bool {
        let error_text_count = self.log.error_text_count().min(self.retries.len() + self.dead_letters.len());
        let position_count = self.retries.index_size()
            + self.retries.len()
            + error_text_count
            + 2 * self.ready.parked_count() as usize;
        self.index_share.is_reached_by(position_count * POSITION_BYTES + self.dead_letter_bytes())
    }

    #[inline]
    fn is_dead_letter_backlog_full(&self) -> bool {
        self.index_share.is_reached_by(self.dead_letter_bytes())
    }

    #[inline]
    fn is_dedup_index_full(&self) -> bool {
        self.index_share.is_reached_by(self.dedup.len() * KEY_BYTES)
    }

    #[inline]
    fn dead_letter_bytes(&self) -> usize {
        (self.dead_letters.index_size() + self.dead_letters.len()) * POSITION_BYTES
    }

    fn memory_usage(&self) -> MemoryUsage {
        MemoryUsage {
            tail_bytes: self.log.tail_bytes(),
            read_ahead_bytes: self.log.read_ahead_bytes() + self.ready.cached_bytes(),
            index_bytes: self.compute_index_bytes() / RESERVATION_UNIT_BYTES * RESERVATION_UNIT_BYTES,
        }
    }

    #[inline]
    fn head_finder(&mut self) -> HeadFinder<'_> {
        HeadFinder {
            log: &mut self.log,
            ready: &self.ready,
            retries: &self.retries,
            dead_letters: &self.dead_letters,
        }
    }

    /// Whether `position` is at or after the cursor of its sub-log.
    fn is_ahead_of_cursor(&self, position: Position) -> bool {
        self.log.sub_log(position.sub_log()).is_some_and(|sub_log| position >= sub_log.cursor())
    }

    fn lease_expires_at(&self) -> Timestamp {
        let lease = self.settings.expires.filter(|_| self.scheduler.is_empty());
        lease.map_or(Timestamp::NEVER, |lease| self.lease_renewed_at.after(lease))
    }
}
