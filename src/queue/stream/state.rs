//! A stream's state. It has no socket, thread or clock.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::chunk_cache::{Chunk, ChunkCache};
use super::consumer::{ConsumerStatus, Cursor};
use super::consumer_table::ConsumerTable;
use super::stored_offsets::StoredOffsets;
use crate::model::{Error, NamedConsumerInfo, Outcome, StreamInfo};
use crate::queue::consumer::DeliverySink;
use crate::queue::delivery::DeliveryHandle;
use crate::queue::error::QueueError;
use crate::queue::meter::{MessageCounts, Meter, QueueCounters};
use crate::queue::scheduler::ConsumerId;
use crate::queue::state::Symptom;
use crate::queue::stream_settings::StreamSettings;
use crate::store::{AppendGuard, CommitNumber, Entry, Log, MemoryUsage, Position, RetentionRule, SubLogId};
use crate::threads::Timestamp;

/// The size at which the tail is written to a segment, and that size while a consumer reads from the tail.
const IDLE_TAIL_BYTES: usize = 256 * 1024;
const ACTIVE_TAIL_BYTES: usize = 2 * 1024 * 1024;
/// A chunk is freed once no consumer has used it for this long.
const CHUNK_IDLE_MILLIS: u64 = 1000;
/// The number of chunks that are kept ahead of a cursor, for read-ahead and for consumers that follow others.
const MAX_FOLLOWING_CHUNKS: usize = 4;

/// Identifies a read that is in progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReadKey {
    Chunk(Position),
    Seek(ConsumerId),
}

pub(crate) struct StreamState {
    pub(super) log: Log,
    pub(super) consumers: ConsumerTable,
    pub(super) stored_offsets: StoredOffsets,
    pub(super) chunks: ChunkCache,
    pub(super) active_reads: BTreeSet<ReadKey>,
    /// The sinks that are notified after the next batch.
    pub(super) pending_offers: Vec<Arc<dyn DeliverySink>>,
    pub(super) meter: Meter,
    /// The time of the last enqueue or delivery.
    pub(super) last_active: Timestamp,
    /// Whether the current update may have given the dispatcher work.
    pub(super) needs_dispatch: bool,
    /// Consumers see only the messages before this.
    pub(super) durable_end: Position,
    /// The commits that are not known to be durable, each with the stream's end after it.
    pending_commits: VecDeque<(CommitNumber, Position)>,
    last_enqueued_at: Timestamp,
    settings: StreamSettings,
    max_segment_bytes: Option<u64>,
    /// Retention is applied at this time, and whenever the newest segment is no longer `last_segment_start`.
    retention_at: Timestamp,
    last_segment_start: Option<Position>,
    /// When idle chunks and run tables are freed.
    cleanup_at: Timestamp,
    is_corruption_reported: bool,
    is_closed: bool,
}

impl StreamState {
    /// Every message in `log` must be durable. Blocks to read the stored offsets.
    pub(super) fn new(mut log: Log, settings: StreamSettings, now: Timestamp) -> Result<Self, QueueError> {
        let stored_offsets = match StoredOffsets::load(&mut log).map_err(QueueError::from_store) {
            Err(QueueError::Corrupt(error)) => {
                log.record_corruption(error);
                StoredOffsets::default()
            }
            result => result?,
        };
        Ok(Self {
            consumers: ConsumerTable::default(),
            stored_offsets,
            chunks: ChunkCache::default(),
            active_reads: BTreeSet::new(),
            pending_offers: Vec::new(),
            meter: Meter::default(),
            last_active: now,
            needs_dispatch: false,
            durable_end: log.get_stream_end(),
            pending_commits: VecDeque::new(),
            last_enqueued_at: log.find_last_enqueue_time().unwrap_or_default(),
            max_segment_bytes: log.set_max_segment_bytes(settings.max_segment_bytes),
            settings,
            retention_at: now,
            last_segment_start: None,
            cleanup_at: Timestamp::NEVER,
            is_corruption_reported: false,
            is_closed: false,
            log,
        })
    }

    pub fn settings(&self) -> &StreamSettings {
        &self.settings
    }

    pub fn configure(&mut self, settings: StreamSettings) {
        self.max_segment_bytes = self.log.set_max_segment_bytes(settings.max_segment_bytes);
        self.settings = settings;
        self.retention_at = Timestamp::default();
        self.needs_dispatch = true;
    }

    pub fn corruption(&self) -> Option<&Error> {
        self.log.corruption.as_ref()
    }

    /// Returns the most severe first. Retained messages are no backlog, so they need no consumer.
    pub fn list_symptoms(&self, now: Timestamp) -> Vec<Symptom> {
        if let Some(error) = self.corruption() {
            return vec![Symptom::Corrupt { error: error.to_string() }];
        }
        let blocked =
            self.consumers.iter().filter_map(|consumer| consumer.describe_if_blocked(self.durable_end, now));
        let paused = self.settings().is_paused.then_some(Symptom::Paused);
        Symptom::find_hung_consumer(blocked).into_iter().chain(paused).collect()
    }

    pub fn is_consumer_hung(&self, id: ConsumerId, now: Timestamp) -> bool {
        let blocked =
            self.consumers.get(id).and_then(|consumer| consumer.describe_if_blocked(self.durable_end, now));
        blocked.is_some_and(|consumer| consumer.is_hung())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Returns the sinks of the consumers, which it removes.
    pub(super) fn mark_closed(&mut self) -> Vec<Arc<dyn DeliverySink>> {
        self.is_closed = true;
        self.pending_offers.clear();
        self.needs_dispatch = true;
        self.chunks = ChunkCache::default();
        self.consumers.remove_all()
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    #[inline]
    pub(super) fn advance_meter(&mut self, now: Timestamp) {
        if self.meter.is_sample_due(now) {
            self.meter.take_sample(now, self.count_messages());
        }
    }

    pub fn count_messages(&self) -> MessageCounts {
        MessageCounts { ready: self.message_count(), unacked: self.unacked_count() }
    }

    pub fn counters(&self) -> QueueCounters {
        self.meter.counters()
    }

    /// The number of retained messages that are durable.
    pub fn message_count(&self) -> u64 {
        let pending_count = self.log.get_stream_end().0.saturating_sub(self.durable_end.0);
        self.log.compute_stream_totals().message_count.saturating_sub(pending_count)
    }

    pub fn body_bytes(&self) -> u64 {
        self.log.compute_stream_totals().body_bytes
    }

    pub fn unacked_count(&self) -> u64 {
        self.consumers.count_unacked() as u64
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.subscribed_count()
    }

    pub fn is_active(&self, id: ConsumerId) -> bool {
        self.consumers.get(id).is_some_and(|consumer| consumer.status == ConsumerStatus::Active)
    }

    /// Whether a consumer has a name, of whose consumers only one is active.
    pub fn is_named(&self, id: ConsumerId) -> bool {
        self.consumers.get(id).is_some_and(|consumer| consumer.name.is_some())
    }

    /// The offset at which a new consumer starts. `None` while it seeks a time or is a standby, whose start is unknown.
    pub fn get_start_offset(&self, id: ConsumerId) -> Option<u64> {
        let consumer = self.consumers.get(id).filter(|consumer| consumer.status == ConsumerStatus::Active)?;
        // A client resumes here, and a crash or a failover reassigns the offsets that are not durable.
        consumer.get_position().map(|position| position.min(self.durable_end).0)
    }

    /// The number of durable messages after a consumer's acked offset. A standby has its name's lag.
    pub fn get_consumer_lag(&self, id: ConsumerId) -> Option<u64> {
        let consumer = self.consumers.get(id)?;
        let stored = consumer.name.as_ref().and_then(|name| self.stored_offsets.get_offset(name));
        stored.or_else(|| consumer.compute_acked_offset()).map(|position| self.compute_lag(position))
    }

    pub fn get_info(&self) -> StreamInfo {
        let describe_name = |(name, position): (&str, Position)| NamedConsumerInfo {
            name: name.to_owned(),
            next_offset: position.0,
            lag: self.compute_lag(position),
        };
        StreamInfo {
            first_offset: self.log.find_stream_position(Position::default()).min(self.durable_end).0,
            next_offset: self.durable_end.0,
            segments: self.log.compute_stream_totals().segment_count,
            named_consumers: self.stored_offsets.iter_offsets().map(describe_name).collect(),
        }
    }

    pub fn start_consumer(&mut self, id: ConsumerId) {
        self.resume_consumer(id);
    }

    /// Resumes a consumer that was paused because its sink had no capacity.
    pub fn resume_consumer(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(id) {
            consumer.is_paused = false;
            self.needs_dispatch = true;
        }
    }

    /// As [`QueueGuard::offer_delivery`](crate::queue::QueueGuard::offer_delivery).
    pub fn offer_delivery(&mut self, id: ConsumerId) -> bool {
        let consumer = self.consumers.get(id).filter(|consumer| consumer.status != ConsumerStatus::Cancelled);
        let Some(sink) = consumer.and_then(|consumer| consumer.sink.upgrade()) else { return false };
        self.pending_offers.push(sink);
        self.resume_consumer(id);
        true
    }

    pub fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        if let Some(consumer) = self.consumers.get_mut(id) {
            consumer.options.prefetch = prefetch;
            self.needs_dispatch = true;
        }
    }

    pub fn unsubscribe(&mut self, id: ConsumerId) {
        self.consumers.cancel(id, &mut self.stored_offsets);
        self.needs_dispatch = true;
    }

    /// Restores a consumer's credit for `handles`, also after it has unsubscribed. Nothing is requeued, but only
    /// an ack or a rejection lets the stored offset pass a message.
    pub fn settle(
        &mut self,
        id: ConsumerId,
        handles: impl IntoIterator<Item = DeliveryHandle>,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(consumer) = self.consumers.get_mut(id) else { return };
        consumer.idle_since = now;
        let previous_count = consumer.unacked_count();
        for handle in handles {
            consumer.record_settlement(handle.position, outcome);
        }
        if outcome == Outcome::Ack {
            self.meter.counters_mut().acked += (previous_count - consumer.unacked_count()) as u64;
        }
        consumer.store_acked_offset(&mut self.stored_offsets);
        self.needs_dispatch |= consumer.get_position().is_some_and(|position| position < self.durable_end);
        self.consumers.remove_if_finished(id);
    }

    /// The enqueue time of the newest message. No later message may have an earlier one.
    pub(super) fn last_enqueued_at(&self) -> Timestamp {
        self.last_enqueued_at
    }

    /// Appends `entry`. The caller journals it, and then calls [`Self::record_commit`].
    #[inline]
    pub(super) fn append_entry(&mut self, entry: &Entry) -> Position {
        self.last_enqueued_at = entry.enqueued_at;
        self.last_active = self.last_active.max(entry.enqueued_at);
        self.meter.counters_mut().published += 1;
        self.log.push(SubLogId::STREAM, entry)
    }

    /// Records that `commit` makes the messages before `end` durable.
    #[inline]
    pub(super) fn record_commit(&mut self, commit: CommitNumber, end: Position) {
        match self.pending_commits.back_mut() {
            Some((last_commit, last_end)) if *last_commit == commit => *last_end = end,
            _ => self.pending_commits.push_back((commit, end)),
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.is_closed && (self.stored_offsets.has_changes() || self.log.has_changes())
    }

    /// Journals the stored offsets that changed, and what retention has removed.
    pub(super) fn write_changes(&mut self, journal: &mut AppendGuard<'_>, now: Timestamp) {
        self.stored_offsets.append_changes(&mut self.log, journal, now);
        self.log.append_changes(journal);
    }

    pub(super) fn iter_pending_commits(&self) -> impl Iterator<Item = CommitNumber> {
        self.pending_commits.iter().map(|(commit, _)| *commit)
    }

    /// Makes the messages of the commits for which `is_synced` is true visible.
    pub(super) fn advance_durable_end(&mut self, is_synced: impl Fn(CommitNumber) -> bool) {
        while let Some((_, end)) = self.pending_commits.pop_front_if(|(commit, _)| is_synced(*commit)) {
            self.durable_end = end;
        }
    }

    /// `is_memory_low` makes it keep only the chunks that contain a cursor.
    pub(super) fn insert_chunk(&mut self, chunk: Chunk, is_memory_low: bool, now: Timestamp) {
        let max_following = if is_memory_low { 0 } else { MAX_FOLLOWING_CHUNKS };
        self.chunks.insert(chunk, now);
        self.chunks.retain_near_cursors(&self.consumers.list_sorted_cursors(), max_following);
    }

    /// Completes a seek, unless the consumer has been removed.
    pub(super) fn set_cursor(&mut self, id: ConsumerId, position: Position) {
        if let Some(consumer) = self.consumers.get_mut(id) {
            consumer.cursor = Cursor::At(position);
            consumer.store_acked_offset(&mut self.stored_offsets);
        }
    }

    /// Must follow each read, so that what it left in memory is freed.
    pub(super) fn schedule_cleanup(&mut self, now: Timestamp) {
        self.cleanup_at = self.cleanup_at.min(now.plus(CHUNK_IDLE_MILLIS));
    }

    /// Applies the retention and frees idle memory, if they are due. Returns when the maintenance task must run.
    pub(super) fn process_timers(&mut self, now: Timestamp) -> Timestamp {
        let last_segment_start = self.log.get_last_segment_start();
        if self.retention_at <= now || last_segment_start != self.last_segment_start {
            let StreamSettings { max_age_millis, max_bytes, .. } = self.settings;
            let rule = RetentionRule { max_age_millis, max_bytes };
            self.last_segment_start = last_segment_start;
            self.retention_at = self.log.apply_retention(rule, self.durable_end, now);
        }
        if self.cleanup_at <= now {
            self.chunks.remove_unused_since(Timestamp(now.0.saturating_sub(CHUNK_IDLE_MILLIS)));
            self.log.release_run_tables(&self.consumers.list_sorted_cursors());
            self.cleanup_at =
                if self.chunks.size_bytes() == 0 { Timestamp::NEVER } else { now.plus(CHUNK_IDLE_MILLIS) };
        }
        if self.corruption().is_some() && !self.is_corruption_reported {
            return now;
        }
        self.retention_at.min(self.cleanup_at)
    }

    /// Returns the corruption once, with the sinks of the consumers, which it removes.
    pub(super) fn take_unreported_corruption(&mut self) -> Option<(Error, Vec<Arc<dyn DeliverySink>>)> {
        let error = self.corruption().filter(|_| !self.is_corruption_reported)?.clone();
        self.is_corruption_reported = true;
        self.needs_dispatch = true;
        Some((error, self.consumers.remove_all()))
    }

    pub(super) fn compute_memory_usage(&self) -> MemoryUsage {
        if self.is_closed {
            return MemoryUsage::default();
        }
        MemoryUsage {
            tail_bytes: self.log.tail_bytes(),
            read_ahead_bytes: self.chunks.size_bytes(),
            index_bytes: self.stored_offsets.size_bytes(),
        }
    }

    /// Whether a tail of `tail_bytes` should move to segments, the only unit that retention removes.
    pub(super) fn should_spill(&self, tail_bytes: usize) -> bool {
        let tail_start = self.log.get_stream_tail_start();
        self.max_segment_bytes.is_some_and(|max_bytes| tail_bytes as u64 > max_bytes)
            || tail_bytes > ACTIVE_TAIL_BYTES
            || tail_bytes > IDLE_TAIL_BYTES && self.consumers.iter_cursors().all(|cursor| cursor < tail_start)
    }

    /// Messages that retention has removed do not count.
    fn compute_lag(&self, position: Position) -> u64 {
        self.durable_end.0.saturating_sub(self.log.find_stream_position(position).0)
    }
}
