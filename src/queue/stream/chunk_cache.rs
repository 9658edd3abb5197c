//! Ranges of a stream's messages in the form in which they are delivered. All consumers share them, so a message
//! gets its offset header once.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{Envelope, EnvelopeArena};
use crate::queue::delivery::is_hidden_header;
use crate::store::{Entry, Position};
use crate::threads::Timestamp;

/// Every retained message in `range`.
pub(super) struct Chunk {
    pub range: Range<Position>,
    messages: Vec<(Position, Envelope)>,
    size_bytes: usize,
}

impl Chunk {
    /// `entries` are the first retained ones at or after `start`. Returns `None` if there are none.
    pub fn from_entries(start: Position, entries: &[(Position, Entry)]) -> Option<Self> {
        let range = start..entries.last()?.0.next();
        let mut arena = EnvelopeArena::default();
        let messages: Vec<_> = entries
            .iter()
            .map(|(position, entry)| (*position, add_offset_header(&mut arena, *position, &entry.envelope)))
            .collect();
        let envelope_bytes: usize = messages.iter().map(|(_, envelope)| envelope.as_bytes().len()).sum();
        Some(Self { range, size_bytes: envelope_bytes + size_of_val(&messages[..]), messages })
    }

    pub fn get_messages_from(&self, cursor: Position) -> &[(Position, Envelope)] {
        &self.messages[self.messages.partition_point(|(position, _)| *position < cursor)..]
    }
}

/// Returns a copy of `envelope` with `x-stream-offset`, and without the headers that no consumer receives.
pub(super) fn add_offset_header(
    arena: &mut EnvelopeArena,
    position: Position,
    envelope: &Envelope,
) -> Envelope {
    arena.copy_with_stream_offset(envelope, position.0, is_hidden_header).unwrap_or_else(|_| envelope.clone())
}

/// Chunks by their first position, each with the time of its last use. They may overlap.
#[derive(Default)]
pub(super) struct ChunkCache {
    chunks: BTreeMap<Position, (Chunk, Timestamp)>,
    size_bytes: usize,
}

impl ChunkCache {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Returns the chunk that contains `cursor`, and records its use.
    pub fn use_chunk(&mut self, cursor: Position, now: Timestamp) -> Option<&Chunk> {
        let (_, (chunk, used_at)) = self.chunks.range_mut(..=cursor).next_back()?;
        if !chunk.range.contains(&cursor) {
            return None;
        }
        *used_at = now;
        Some(chunk)
    }

    pub fn insert(&mut self, chunk: Chunk, now: Timestamp) {
        self.size_bytes += chunk.size_bytes;
        if let Some((replaced, _)) = self.chunks.insert(chunk.range.start, (chunk, now)) {
            self.size_bytes -= replaced.size_bytes;
        }
    }

    /// Keeps each chunk that contains one of the sorted `cursors`, and up to `max_following` that continue it.
    pub fn retain_near_cursors(&mut self, cursors: &[Position], max_following: usize) {
        let mut following_count = max_following;
        let mut retained_end = Position::default();
        self.retain_chunks(|chunk, _| {
            let index = cursors.partition_point(|cursor| *cursor < chunk.range.start);
            if cursors.get(index).is_some_and(|cursor| chunk.range.contains(cursor)) {
                following_count = 0;
            } else if following_count < max_following && chunk.range.start <= retained_end {
                following_count += 1;
            } else {
                return false;
            }
            retained_end = retained_end.max(chunk.range.end);
            true
        });
    }

    pub fn remove_unused_since(&mut self, time: Timestamp) {
        self.retain_chunks(|_, used_at| used_at > time);
    }

    /// Visits the chunks in ascending order.
    fn retain_chunks(&mut self, mut predicate: impl FnMut(&Chunk, Timestamp) -> bool) {
        self.chunks.retain(|_, (chunk, used_at)| predicate(chunk, *used_at));
        self.size_bytes = self.chunks.values().map(|(chunk, _)| chunk.size_bytes).sum();
    }
}
