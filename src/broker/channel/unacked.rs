//! A channel's unacked deliveries, by tag, and their ack deadlines. It does no I/O and takes no locks.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use slab::Slab;

use crate::broker::error::ChannelError;
use crate::model::{DeliveryFailure, Outcome};
use crate::threads::Timestamp;

/// Up to this many holes never trigger a compaction.
const MIN_HOLES_TO_COMPACT: usize = 64;
/// Buffers keep up to this capacity, so that ordinary batches do not allocate.
pub(super) const MAX_RETAINED_CAPACITY: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Settlement {
    pub tag: u64,
    /// Whether it covers all unacked deliveries up to `tag`, or all of them if `tag` is zero.
    pub multiple: bool,
    pub outcome: Outcome,
}

/// The settlement of one delivery in an open transaction.
#[derive(Clone, Copy)]
pub(super) struct StagedSettlement {
    tag: u64,
    outcome: Outcome,
}

/// `H` identifies a delivery to its queue, and `O` is the origin that a source's deliveries share.
pub(super) struct UnackedDeliveries<H, O> {
    /// Set when the channel closes, after which it accepts no deliveries.
    pub is_closed: bool,
    last_tag: u64,
    /// By ascending tag. Settled entries remain as holes until they reach the front or are the majority.
    entries: VecDeque<UnackedEntry<H>>,
    hole_count: usize,
    sources: Slab<DeliverySource<O>>,
    deadlines: BTreeSet<(Timestamp, u64)>,
    /// Also retains a deadline that passed while its delivery was staged, in case of a rollback.
    deadline_by_tag: HashMap<u64, Timestamp>,
    /// The highest tag that has timed out. A late settlement of a tag up to it is not an error.
    max_timed_out_tag: u64,
    /// Every delivery up to this tag is settled or staged, so staging does not scan those again.
    staged_through_tag: u64,
}

struct UnackedEntry<H> {
    tag: u64,
    /// `None` in a hole.
    handle: Option<H>,
    source: u32,
    /// Whether an open transaction has settled it.
    is_staged: bool,
}

/// A consumer, or one get. It exists while it is active or has unacked deliveries.
struct DeliverySource<O> {
    origin: O,
    unacked_count: usize,
    is_active: bool,
}

/// Deliveries that were removed from the table, and are yet to be settled in their queues.
pub(super) struct SettledBatch<H, O> {
    pub handles: Vec<H>,
    pub runs: Vec<SettledRun<O>>,
    /// The settlements that have an error text, by index into `handles`.
    pub failures: BTreeMap<usize, DeliveryFailure>,
}

/// Consecutive deliveries with the same source and outcome.
pub(super) struct SettledRun<O> {
    pub origin: O,
    pub outcome: Outcome,
    pub cause: SettleCause,
    /// Indexes into [`SettledBatch::handles`].
    pub handles: Range<usize>,
    source: u32,
}

#[derive(Clone, Copy)]
pub(super) enum SettleCause {
    Settlement,
    Timeout,
}

impl<H, O> SettledBatch<H, O> {
    pub fn new() -> Self {
        Self { handles: Vec::new(), runs: Vec::new(), failures: BTreeMap::new() }
    }
}

impl<H, O: Clone> UnackedDeliveries<H, O> {
    pub fn new() -> Self {
        Self {
            is_closed: false,
            last_tag: 0,
            entries: VecDeque::new(),
            hole_count: 0,
            sources: Slab::new(),
            deadlines: BTreeSet::new(),
            deadline_by_tag: HashMap::default(),
            max_timed_out_tag: 0,
            staged_through_tag: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.hole_count
    }

    pub fn count_for_source(&self, source: usize) -> usize {
        self.sources.get(source).map_or(0, |source| source.unacked_count)
    }

    /// Returns the origin and the count of each source that has unacked deliveries.
    #[cfg(feature = "http")]
    pub fn list_source_counts(&self) -> impl Iterator<Item = (&O, usize)> {
        let counts = self.sources.iter().map(|(_, source)| (&source.origin, source.unacked_count));
        counts.filter(|(_, count)| *count > 0)
    }

    /// Returns the new source's index.
    pub fn open_source(&mut self, origin: O) -> usize {
        self.sources.insert(DeliverySource { origin, unacked_count: 0, is_active: true })
    }

    pub fn origin_mut(&mut self, source: usize) -> &mut O {
        &mut self.sources[source].origin
    }

    /// No more deliveries will come from this source.
    pub fn close_source(&mut self, source: usize) {
        self.sources[source].is_active = false;
        if self.sources[source].unacked_count == 0 {
            self.sources.remove(source);
        }
    }

    /// Allocates tags for `count` deliveries, and returns the first.
    pub fn allocate_tags(&mut self, count: usize) -> u64 {
        self.last_tag += count as u64;
        self.last_tag - count as u64 + 1
    }

    pub fn record_deliveries(
        &mut self,
        source: usize,
        first_tag: u64,
        handles: impl ExactSizeIterator<Item = H>,
        deadline: Option<Timestamp>,
    ) {
        let tags = first_tag..first_tag + handles.len() as u64;
        self.sources[source].unacked_count += handles.len();
        self.entries.extend(tags.clone().zip(handles).map(|(tag, handle)| UnackedEntry {
            tag,
            handle: Some(handle),
            source: source as u32,
            is_staged: false,
        }));
        if let Some(deadline) = deadline {
            for tag in tags {
                self.set_deadline(tag, deadline);
            }
        }
    }

    /// Moves the deliveries that `settlement` covers to `settled`.
    #[inline]
    pub fn settle(
        &mut self,
        settlement: Settlement,
        settled: &mut SettledBatch<H, O>,
    ) -> Result<(), ChannelError> {
        for index in self.find_covered_range(settlement)? {
            self.remove_entry(index, settlement.outcome, settled);
        }
        self.compact_entries();
        Ok(())
    }

    /// Marks the deliveries that `settlement` covers as staged, and appends them to `staged`.
    pub fn stage_settlement(
        &mut self,
        settlement: Settlement,
        staged: &mut Vec<StagedSettlement>,
    ) -> Result<(), ChannelError> {
        let mut covered = self.find_covered_range(settlement)?;
        if settlement.multiple && !covered.is_empty() {
            let first_unscanned = self.entries.partition_point(|entry| entry.tag <= self.staged_through_tag);
            covered.start = first_unscanned.min(covered.end);
            self.staged_through_tag = self.staged_through_tag.max(self.entries[covered.end - 1].tag);
        }
        for entry in self.entries.range_mut(covered).filter(|entry| entry.is_unsettled()) {
            entry.is_staged = true;
            staged.push(StagedSettlement { tag: entry.tag, outcome: settlement.outcome });
        }
        Ok(())
    }

    /// Returns the origins of the `staged` deliveries, possibly with duplicates.
    pub fn list_origins(&self, staged: &[StagedSettlement]) -> Vec<O> {
        let indexes = staged.iter().filter_map(|settlement| self.find_index(settlement.tag).ok());
        let mut sources: Vec<_> = indexes.map(|index| self.entries[index].source).collect();
        sources.dedup();
        sources.into_iter().map(|source| self.sources[source as usize].origin.clone()).collect()
    }

    /// Moves the `staged` deliveries to `settled`, in order. None is missing, since none can time out.
    pub fn commit_staged(&mut self, staged: &[StagedSettlement], settled: &mut SettledBatch<H, O>) {
        for &StagedSettlement { tag, outcome } in staged {
            let Ok(index) = self.find_index(tag) else { continue };
            self.entries[index].is_staged = false;
            self.remove_entry(index, outcome, settled);
        }
        self.compact_entries();
    }

    /// Makes the `staged` deliveries unsettled again, each with its previous deadline.
    pub fn roll_back_staged(&mut self, staged: &[StagedSettlement]) {
        self.staged_through_tag = 0;
        for &StagedSettlement { tag, .. } in staged {
            let Ok(index) = self.find_index(tag) else { continue };
            self.entries[index].is_staged = false;
            if let Some(deadline) = self.deadline_by_tag.get(&tag) {
                self.deadlines.insert((*deadline, tag));
            }
        }
    }

    /// Replaces a delivery's deadline, if it has one. Fails if `tag` is not unacked.
    pub fn extend_deadline(&mut self, tag: u64, deadline: Timestamp) -> Result<(), ChannelError> {
        if !self.find_index(tag).is_ok_and(|index| self.entries[index].handle.is_some()) {
            return Err(ChannelError::UnknownDeliveryTag { tag });
        }
        if self.deadline_by_tag.contains_key(&tag) {
            self.set_deadline(tag, deadline);
        }
        Ok(())
    }

    pub fn next_deadline(&self) -> Timestamp {
        self.deadlines.first().map_or(Timestamp::NEVER, |(deadline, _)| *deadline)
    }

    /// Removes the unstaged deliveries whose deadline is at or before `now`.
    pub fn remove_timed_out(&mut self, now: Timestamp) -> SettledBatch<H, O> {
        let mut settled = SettledBatch::new();
        while let Some(&(_, tag)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.deadlines.pop_first();
            if let Some(index) = self.find_index(tag).ok().filter(|index| self.entries[*index].is_unsettled())
            {
                self.remove_entry(index, Outcome::Return, &mut settled);
                self.max_timed_out_tag = self.max_timed_out_tag.max(tag);
            }
        }
        self.compact_entries();
        for run in &mut settled.runs {
            run.cause = SettleCause::Timeout;
        }
        settled
    }

    /// Returns the indexes of the entries that a settlement covers, including holes.
    #[inline]
    fn find_covered_range(
        &self,
        Settlement { tag, multiple, .. }: Settlement,
    ) -> Result<Range<usize>, ChannelError> {
        let end = match self.find_index(tag) {
            _ if multiple && tag == 0 => self.entries.len(),
            Ok(index) if self.entries[index].is_unsettled() => index + 1,
            Ok(index) | Err(index) if (1..=self.max_timed_out_tag).contains(&tag) => {
                return Ok(if multiple { 0..index } else { 0..0 });
            }
            _ => return Err(ChannelError::UnknownDeliveryTag { tag }),
        };
        Ok(if multiple { 0..end } else { end - 1..end })
    }

    #[inline]
    fn find_index(&self, tag: u64) -> Result<usize, usize> {
        let expected_index = self.entries.front().map_or(0, |first| tag.wrapping_sub(first.tag) as usize);
        if self.entries.get(expected_index).is_some_and(|entry| entry.tag == tag) {
            return Ok(expected_index);
        }
        self.entries.binary_search_by_key(&tag, |entry| entry.tag)
    }

    #[inline]
    fn remove_entry(&mut self, index: usize, outcome: Outcome, settled: &mut SettledBatch<H, O>) {
        let entry = &mut self.entries[index];
        if entry.is_staged {
            return;
        }
        let Some(handle) = entry.handle.take() else { return };
        let tag = entry.tag;
        let source_index = entry.source;
        self.hole_count += 1;
        settled.handles.push(handle);
        let source = &mut self.sources[source_index as usize];
        match settled.runs.last_mut() {
            Some(run) if run.source == source_index && run.outcome == outcome => run.handles.end += 1,
            _ => {
                let end = settled.handles.len();
                settled.runs.push(SettledRun {
                    origin: source.origin.clone(),
                    outcome,
                    cause: SettleCause::Settlement,
                    handles: end - 1..end,
                    source: source_index,
                });
            }
        }
        source.unacked_count -= 1;
        if source.unacked_count == 0 && !source.is_active {
            self.sources.remove(source_index as usize);
        }
        if !self.deadline_by_tag.is_empty() {
            self.clear_deadline(tag);
        }
    }

    #[inline]
    fn compact_entries(&mut self) {
        while self.entries.pop_front_if(|entry| entry.handle.is_none()).is_some() {
            self.hole_count -= 1;
        }
        if self.hole_count > self.len().max(MIN_HOLES_TO_COMPACT) {
            self.entries.retain(|entry| entry.handle.is_some());
            self.hole_count = 0;
        }
        // The queues are charged only for the deliveries that are still unacked.
        let capacity = (2 * self.entries.len()).max(MAX_RETAINED_CAPACITY);
        if self.entries.capacity() > 2 * capacity {
            self.entries.shrink_to(capacity);
            self.deadline_by_tag.shrink_to(capacity);
        }
    }

    fn set_deadline(&mut self, tag: u64, deadline: Timestamp) {
        self.clear_deadline(tag);
        self.deadline_by_tag.insert(tag, deadline);
        self.deadlines.insert((deadline, tag));
    }

    fn clear_deadline(&mut self, tag: u64) {
        if let Some(deadline) = self.deadline_by_tag.remove(&tag) {
            self.deadlines.remove(&(deadline, tag));
        }
    }
}

impl<H> UnackedEntry<H> {
    #[inline]
    fn is_unsettled(&self) -> bool {
        self.handle.is_some() && !self.is_staged
    }
}
