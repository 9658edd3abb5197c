//! A queue's log: its entries by position, in memory or on disk, and which of them are live (unsettled).
//!
//! A log does no I/O under its queue's lock. It returns plans, which the caller executes and reports back.

mod compact;
mod error_texts;
mod flush;
mod read;
mod restore;
mod segment;
mod stream;
mod sub_log;
mod tail;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(super) use compact::CompactionRule;
use error_texts::ErrorTextIndex;
pub(crate) use error_texts::ErrorTextLocation;
pub(super) use flush::FlushMode;
pub(crate) use read::ReadPlan;
#[cfg(feature = "cluster")]
pub(super) use read::{READ_BATCH_BYTES, READ_BATCH_COUNT};
pub(super) use restore::ShutdownKind;
pub(super) use segment::Segment;
pub(crate) use stream::{RetentionRule, TimeSeek};
pub(crate) use sub_log::{NextEntry, SubLog};

use super::checksum::generate_salt;
use super::dir::{DataDir, Durability, SegmentKey};
use super::entry::{Entry, Position, QueueId, SubLogId};
use super::journal::{AppendGuard, LogChange};
use super::redelivery::RedeliveryState;
use super::segment::SegmentFile;
use crate::model::Error;

pub(crate) struct Log {
    dir: Arc<DataDir>,
    id: QueueId,
    durability: Durability,
    /// Sorted by id. A sub-log is created by its first entry.
    sub_logs: Vec<SubLog>,
    /// Each requeued entry's state, and whether that survives a restart.
    redelivery_state: BTreeMap<Position, (RedeliveryState, bool)>,
    error_texts: ErrorTextIndex,
    /// Changes that are not journalled yet. The queue calls `append_changes` before it unlocks.
    changes: Vec<LogChange>,
    /// Whether entries in segments were settled since the last sweep.
    needs_sweep: bool,
    last_segment_number: u64,
    /// Replaces the store's segment size.
    max_segment_bytes: Option<u64>,
    /// Set if a segment file is corrupt, which stops the queue.
    pub corruption: Option<Error>,
}

impl Log {
    pub(super) fn new(dir: &Arc<DataDir>, id: QueueId, durability: Durability) -> Self {
        Self {
            dir: Arc::clone(dir),
            id,
            durability,
            sub_logs: Vec::new(),
            redelivery_state: BTreeMap::new(),
            error_texts: ErrorTextIndex::default(),
            changes: Vec::new(),
            needs_sweep: false,
            last_segment_number: 0,
            max_segment_bytes: None,
            corruption: None,
        }
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn is_durable(&self) -> bool {
        self.durability == Durability::Durable
    }

    pub(super) fn durability(&self) -> Durability {
        self.durability
    }

    pub fn sub_logs(&self) -> &[SubLog] {
        &self.sub_logs
    }

    #[inline]
    pub fn sub_log(&self, id: SubLogId) -> Option<&SubLog> {
        self.sub_logs.binary_search_by_key(&id, SubLog::id).ok().map(|index| &self.sub_logs[index])
    }

    #[inline]
    pub fn sub_log_mut(&mut self, id: SubLogId) -> &mut SubLog {
        let index = self.find_or_create_sub_log(id);
        &mut self.sub_logs[index]
    }

    /// Returns its index in `sub_logs`.
    #[inline]
    fn find_or_create_sub_log(&mut self, id: SubLogId) -> usize {
        self.sub_logs.binary_search_by_key(&id, SubLog::id).unwrap_or_else(|index| {
            self.sub_logs.reserve_exact(1);
            self.sub_logs.insert(index, SubLog::new(id));
            index
        })
    }

    /// Appends an entry to a sub-log. The caller journals it if it is persistent.
    #[inline]
    pub fn push(&mut self, id: SubLogId, entry: &Entry) -> Position {
        let index = self.find_or_create_sub_log(id);
        let sub_log = &mut self.sub_logs[index];
        let position = sub_log.end;
        sub_log.end = position.next();
        sub_log.is_end_journalled = entry.envelope.is_persistent();
        sub_log.push_to_tail(position, entry, &self.dir.large_envelopes);
        position
    }

    /// Permanently removes a range of one sub-log, with its error texts. `durability` must be `Durable` if the
    /// range may contain persistent entries, so that a durable log journals their removal.
    pub fn settle(&mut self, range: Range<Position>, durability: Durability) {
        if range.is_empty() {
            return;
        }
        self.needs_sweep |= self.sub_log_mut(range.start.sub_log()).settle(range.clone());
        if !self.redelivery_state.is_empty() {
            // `extract_if` removes only the entries that it yields.
            self.redelivery_state.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
        if durability == Durability::Durable && self.is_durable() {
            match self.changes.last_mut() {
                Some(LogChange::Settled(last)) if last.end == range.start => last.end = range.end,
                _ => self.changes.push(LogChange::Settled(range.clone())),
            }
        }
        if self.error_text_count() > 0 {
            self.settle_error_texts(range, durability);
        }
    }

    #[inline]
    pub fn redelivery_state(&self, position: Position) -> RedeliveryState {
        self.redelivery_state.get(&position).map(|(state, _)| *state).unwrap_or_default()
    }

    pub fn redelivery_states(&self) -> impl Iterator<Item = (Position, RedeliveryState)> {
        self.redelivery_state.iter().map(|(position, (state, _))| (*position, *state))
    }

    pub fn set_redelivery_state(
        &mut self,
        position: Position,
        state: RedeliveryState,
        durability: Durability,
    ) {
        let is_durable = durability == Durability::Durable && self.is_durable();
        self.redelivery_state.insert(position, (state, is_durable));
        if is_durable {
            self.changes.push(LogChange::Redelivery(position, state));
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || !self.error_texts.unjournalled.is_empty()
    }

    /// Appends the changes since the last call to the journal.
    pub fn append_changes(&mut self, journal: &mut AppendGuard<'_>) {
        // The texts go first, because a change may settle one of them.
        for (position, entry) in self.error_texts.unjournalled.drain(..) {
            journal.append_key(self.id, position, &entry);
        }
        for change in self.changes.drain(..) {
            journal.append_change(self.id, &change);
        }
    }

    #[cfg(test)]
    pub fn discard_changes(&mut self) {
        self.error_texts.unjournalled.clear();
        self.changes.clear();
    }

    /// Returns whether there may be segments to remove or compact, and clears that flag.
    pub fn take_needs_sweep(&mut self) -> bool {
        std::mem::take(&mut self.needs_sweep)
    }

    /// The entry at `position`, if it is live and in memory.
    pub fn cached_entry(&self, position: Position) -> Option<&Entry> {
        self.sub_log(position.sub_log())?.cached_entry(position)
    }

    /// Whether the entry may have been delivered before the broker last stopped.
    #[inline]
    pub fn may_be_redelivery(&self, position: Position) -> bool {
        self.sub_log(position.sub_log()).is_some_and(|sub_log| position < sub_log.delivered_watermark)
    }

    pub fn is_live(&self, position: Position) -> bool {
        self.sub_log(position.sub_log()).is_some_and(|sub_log| {
            sub_log.tail.get(position).is_some() || sub_log.find_segment(position).is_some()
        })
    }

    /// The live positions at or after `from`, across all sub-logs.
    pub fn live_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.sub_logs.iter().flat_map(move |sub_log| sub_log.live_from(from))
    }

    /// The memory that writing the tails to segments would free.
    pub fn tail_bytes(&self) -> usize {
        self.sub_logs.iter().map(|sub_log| sub_log.tail.bytes()).sum()
    }

    /// Like [`Self::tail_bytes`], without the large envelopes.
    pub(super) fn count_small_tail_bytes(&self) -> usize {
        self.sub_logs.iter().map(SubLog::count_small_tail_bytes).sum()
    }

    /// The memory of the entries that were read ahead.
    pub fn read_ahead_bytes(&self) -> usize {
        self.sub_logs.iter().map(SubLog::read_ahead_bytes).sum::<usize>() + self.error_texts.cached_bytes
    }

    /// The number of entries that have a redelivery state.
    pub fn redelivery_state_count(&self) -> usize {
        self.redelivery_state.len()
    }

    /// Releases the excess capacity that a burst allocated.
    pub fn shrink(&mut self) {
        for sub_log in &mut self.sub_logs {
            sub_log.shrink();
        }
        self.changes.shrink_to_fit();
        self.error_texts.unjournalled.shrink_to_fit();
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.sub_logs.iter().flat_map(|sub_log| &sub_log.segments)
    }

    pub(super) fn segments_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.sub_logs.iter_mut().flat_map(|sub_log| &mut sub_log.segments)
    }

    /// Empties the log of a deleted queue, and returns its files.
    pub(super) fn take_files(&mut self) -> Vec<Arc<SegmentFile>> {
        self.redelivery_state.clear();
        self.error_texts = ErrorTextIndex::default();
        self.changes.clear();
        self.sub_logs.drain(..).flat_map(|sub_log| sub_log.segments).map(|segment| segment.file).collect()
    }

    /// Returns an empty segment. Its first append creates the file.
    pub(super) fn create_segment(&mut self, first: Position) -> Segment {
        self.last_segment_number += 1;
        let key = SegmentKey { queue_id: self.id, number: self.last_segment_number };
        Segment::empty(SegmentFile::new(&self.dir, key, self.durability, generate_salt()), first)
    }
}
