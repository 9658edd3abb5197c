//! One entry sequence of a log: segments on disk, then a tail in memory, and a read-ahead cache.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::segment::Segment;
use super::tail::Tail;
use crate::store::entry::{Entry, Position, SubLogId};
use crate::store::large_envelopes::{LargeEnvelopeGuard, LargeEnvelopes, is_large_envelope};

pub(crate) struct SubLog {
    pub(super) segments: VecDeque<Segment>,
    /// Changed only by `push_to_tail` and `remove_from_tail`, which keep `large_entries` consistent.
    pub(super) tail: Tail,
    /// The tail's large entries in ascending order. The first is always live.
    large_entries: VecDeque<(Position, LargeEnvelopeGuard)>,
    /// A contiguous prefix of the segments' live entries at or after `cursor`.
    read_ahead: VecDeque<(Position, Entry)>,
    read_ahead_bytes: usize,
    /// The position that the next appended entry gets.
    pub(super) end: Position,
    /// Whether the journal implies `end`. It does not after a transient entry.
    pub(super) is_end_journalled: bool,
    /// The manifest's value of `end`, which applies once the entries below it have been replayed.
    pub(super) manifest_end: Position,
    /// The read position. Entries before it have been offered to consumers.
    cursor: Position,
    /// Entries before this may have been delivered before the broker last stopped.
    pub(in crate::store) delivered_watermark: Position,
    /// The current flush, for a checkpoint or a spill, moves the entries before this to segments.
    pub(super) flush_watermark: Position,
}

/// The first live entry at or after a sub-log's cursor.
pub(crate) enum NextEntry<'a> {
    InMemory(Position, &'a Entry),
    OnDisk(Position),
    None,
}

impl SubLog {
    pub(super) fn new(id: SubLogId) -> Self {
        let start = id.start();
        Self {
            segments: VecDeque::new(),
            tail: Tail::default(),
            large_entries: VecDeque::new(),
            read_ahead: VecDeque::new(),
            read_ahead_bytes: 0,
            end: start,
            is_end_journalled: true,
            manifest_end: start,
            cursor: start,
            delivered_watermark: start,
            flush_watermark: start,
        }
    }

    pub fn id(&self) -> SubLogId {
        self.end.sub_log()
    }

    pub fn cursor(&self) -> Position {
        self.cursor
    }

    pub fn end(&self) -> Position {
        self.end
    }

    #[inline]
    pub fn next_entry(&self) -> NextEntry<'_> {
        if let Some((position, entry)) = self.read_ahead.front() {
            return NextEntry::InMemory(*position, entry);
        }
        if self.cursor < self.stored_end()
            && let Some(position) = self.stored_from(self.cursor).next()
        {
            return NextEntry::OnDisk(position);
        }
        self.tail
            .live_from(self.cursor)
            .next()
            .map_or(NextEntry::None, |(position, entry)| NextEntry::InMemory(position, entry))
    }

    /// Moves the cursor past `position`.
    #[inline]
    pub fn advance_past(&mut self, position: Position) {
        self.cursor = position.next();
        while let Some((_, entry)) = self.read_ahead.pop_front_if(|(first, _)| *first <= position) {
            self.read_ahead_bytes -= cached_size(&entry);
        }
    }

    pub(super) fn read_ahead_bytes(&self) -> usize {
        self.read_ahead_bytes
    }

    /// Caches those of `entries` that are still live and directly follow the cursor.
    pub(super) fn store_read_ahead(&mut self, mut entries: Vec<(Position, Entry)>) {
        if self.read_ahead.is_empty() {
            let mut expected = self.stored_from(self.cursor).peekable();
            entries.retain(|(position, _)| expected.next_if_eq(position).is_some());
            drop(expected);
            self.read_ahead_bytes = entries.iter().map(|(_, entry)| cached_size(entry)).sum();
            self.read_ahead = entries.into();
        }
    }

    /// The entry at `position`, if it is live and in memory.
    pub(super) fn cached_entry(&self, position: Position) -> Option<&Entry> {
        let find_index = || self.read_ahead.binary_search_by_key(&position, |(cached, _)| *cached).ok();
        self.tail.get(position).or_else(|| Some(&self.read_ahead[find_index()?].1))
    }

    /// The segment in which `position` is live.
    pub(super) fn find_segment(&self, position: Position) -> Option<&Segment> {
        self.segments.get(self.segment_index(position)).filter(|segment| segment.is_live(position))
    }

    pub fn find_first_live(&self) -> Option<Position> {
        self.live_from(self.id().start()).next()
    }

    pub(super) fn live_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.stored_from(from).chain(self.tail.live_from(from).map(|(position, _)| position))
    }

    pub(super) fn stored_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.segments.range(self.segment_index(from)..).flat_map(move |segment| segment.live_from(from))
    }

    pub(super) fn stored_end(&self) -> Position {
        self.segments.back().map_or(self.id().start(), |last| last.end)
    }

    #[inline]
    pub(super) fn push_to_tail(
        &mut self,
        position: Position,
        entry: &Entry,
        large_envelopes: &Arc<LargeEnvelopes>,
    ) {
        self.tail.push(position, entry);
        if is_large_envelope(&entry.envelope) {
            self.large_entries.push_back((position, large_envelopes.add_reference(&entry.envelope)));
        }
    }

    #[inline]
    pub(super) fn remove_from_tail(&mut self, range: Range<Position>) {
        self.tail.remove(range);
        while self.large_entries.front().is_some_and(|(position, _)| self.tail.get(*position).is_none()) {
            self.large_entries.pop_front();
        }
    }

    /// The tail's memory without its large envelopes.
    pub(super) fn count_small_tail_bytes(&self) -> usize {
        let large_bytes = self.large_entries.iter().map(|(_, guard)| guard.envelope_bytes()).sum();
        self.tail.bytes().saturating_sub(large_bytes)
    }

    /// Marks `range` as settled. Returns whether it starts within the segments.
    pub(super) fn settle(&mut self, range: Range<Position>) -> bool {
        self.remove_from_tail(range.clone());
        if range.start >= self.stored_end() {
            return false;
        }
        let find_index = |position| self.read_ahead.partition_point(|(cached, _)| *cached < position);
        let indexes = find_index(range.start)..find_index(range.end);
        self.read_ahead_bytes -=
            self.read_ahead.drain(indexes).map(|(_, entry)| cached_size(&entry)).sum::<usize>();
        let segments = self.segments.range_mut(self.segment_index(range.start)..);
        for segment in segments.take_while(|segment| segment.first < range.end) {
            segment.settle(range.clone());
        }
        true
    }

    pub(super) fn clear_read_ahead(&mut self) {
        self.read_ahead = VecDeque::new();
        self.read_ahead_bytes = 0;
    }

    pub(super) fn shrink(&mut self) {
        self.tail.shrink();
        self.large_entries.shrink_to(self.large_entries.len() * 2);
        self.read_ahead.shrink_to_fit();
    }

    /// The index of the first segment that ends after `position`.
    fn segment_index(&self, position: Position) -> usize {
        self.segments.partition_point(|segment| segment.end <= position)
    }
}

fn cached_size(entry: &Entry) -> usize {
    entry.envelope.as_bytes().len() + size_of::<(Position, Entry)>()
}
