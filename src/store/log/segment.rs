//! The in-memory metadata of one segment: its position range, and which of its entries are live.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::store::entry::{Entry, Position};
use crate::store::error::Result;
use crate::store::segment::SegmentFile;
use crate::threads::Timestamp;

#[derive(Clone)]
pub(in crate::store) struct Segment {
    pub file: Arc<SegmentFile>,
    pub first: Position,
    /// One past the last position in the file. At most [`Self::MAX_SPAN`] after `first`.
    pub end: Position,
    pub file_bytes: u64,
    /// The length that a manifest lists, which is fsynced. 0 if no manifest has listed the file.
    pub manifest_bytes: u64,
    /// The number of records in the file, including settled ones. `body_bytes` is their total body size.
    pub record_count: u64,
    pub body_bytes: u64,
    /// Whether any record has a deadline.
    pub has_deadlines: bool,
    /// The latest enqueue time of its records.
    pub last_enqueued_at: Timestamp,
    /// The unsettled entries, as offsets from `first`. `transient` uses the same offsets.
    pub live: RoaringBitmap,
    pub transient: RoaringBitmap,
    /// Whether it was sparse at the end of the last sweep.
    pub was_sparse: bool,
}

impl Segment {
    pub const MAX_SPAN: u64 = u32::MAX as u64;

    pub fn empty(file: Arc<SegmentFile>, first: Position) -> Self {
        Self {
            file,
            first,
            end: first,
            file_bytes: 0,
            manifest_bytes: 0,
            record_count: 0,
            body_bytes: 0,
            has_deadlines: false,
            last_enqueued_at: Timestamp::default(),
            live: RoaringBitmap::new(),
            transient: RoaringBitmap::new(),
            was_sparse: false,
        }
    }

    pub fn is_within_span(&self, position: Position) -> bool {
        position.0 - self.first.0 < Self::MAX_SPAN
    }

    /// Writes `entries` to the end of the file and counts them as live.
    pub fn append(&mut self, entries: &[(Position, Entry)]) -> Result<()> {
        self.file_bytes = self.file.append(self.file_bytes, entries)?;
        for run in entries.chunk_by(|(before, first), (after, second)| {
            before.next() == *after && first.envelope.is_persistent() == second.envelope.is_persistent()
        }) {
            self.end = run[run.len() - 1].0.next();
            let offsets = self.to_offsets(run[0].0..self.end);
            if !run[0].1.envelope.is_persistent() {
                self.transient.insert_range(offsets.clone());
            }
            self.live.insert_range(offsets);
        }
        for (position, entry) in entries {
            self.record_count += 1;
            self.last_enqueued_at = self.last_enqueued_at.max(entry.enqueued_at);
            self.body_bytes += entry.envelope.body().len() as u64;
            self.has_deadlines |= entry.encode_deadline_field(position.sub_log()) != Timestamp::NEVER;
        }
        self.live.optimize();
        self.transient.optimize();
        Ok(())
    }

    pub fn is_live(&self, position: Position) -> bool {
        (self.first..self.end).contains(&position) && self.live.contains((position.0 - self.first.0) as u32)
    }

    pub fn live_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.live
            .range(self.to_offsets(from..self.end))
            .map(|offset| Position(self.first.0 + u64::from(offset)))
    }

    pub fn settle(&mut self, range: Range<Position>) {
        self.live.remove_range(self.to_offsets(range));
    }

    /// Returns the entries that must survive a restart.
    pub fn live_persistent(&self) -> RoaringBitmap {
        let mut persistent = &self.live - &self.transient;
        persistent.optimize();
        persistent
    }

    fn to_offsets(&self, range: Range<Position>) -> Range<u32> {
        let to_offset = |position: Position| (position.clamp(self.first, self.end).0 - self.first.0) as u32;
        to_offset(range.start)..to_offset(range.end.max(range.start))
    }
}
