//! Moves a sub-log's oldest entries from its tail to its segments.
//!
//! The caller holds the queue's `write_lock` from plan to finish, so entries in the segments can be settled
//! meanwhile, but the segments cannot change otherwise.

use std::sync::Arc;

use super::{Log, Segment, SubLog};
use crate::store::entry::{Entry, Position};
use crate::store::error::{IoContext, Result};

/// The maximum that one step moves out of a tail.
const MAX_STEP_BYTES: usize = 512 * 1024;

/// Which entries to move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum FlushMode {
    /// All entries below the flush watermark, to free their memory.
    Spill,
    /// Entries below the flush watermark, until no persistent one remains.
    Checkpoint,
}

pub(in crate::store) struct FlushPlan {
    segment: Segment,
    entries: Vec<(Position, Entry)>,
}

impl Log {
    /// Sets each sub-log's flush watermark to its current end.
    pub(in crate::store) fn set_flush_watermark(&mut self) {
        for sub_log in &mut self.sub_logs {
            sub_log.flush_watermark = sub_log.end;
        }
    }

    /// Plans the next step. Returns `None` if the flush is complete.
    pub(in crate::store) fn plan_flush(&mut self, mode: FlushMode, segment_bytes: u64) -> Option<FlushPlan> {
        let segment_bytes = self.max_segment_bytes.unwrap_or(segment_bytes);
        let sub_log = self.sub_logs.iter().find(|sub_log| {
            entries_to_flush(sub_log)
                .any(|(_, entry)| mode == FlushMode::Spill || entry.envelope.is_persistent())
        })?;
        let id = sub_log.id();
        let (first, _) = entries_to_flush(sub_log).next()?;
        let has_capacity = |last: &&Segment| last.file_bytes < segment_bytes && last.is_within_span(first);
        let appendable =
            sub_log.segments.back().filter(has_capacity).filter(|_| self.corruption.is_none()).cloned();
        let segment = appendable.unwrap_or_else(|| self.create_segment(first));

        let mut budget_bytes =
            MAX_STEP_BYTES.min(segment_bytes.saturating_sub(segment.file_bytes) as usize).max(1);
        let mut entries = Vec::new();
        for (position, entry) in entries_to_flush(self.sub_log(id)?) {
            if budget_bytes == 0 || !segment.is_within_span(position) {
                break;
            }
            budget_bytes = budget_bytes.saturating_sub(entry.envelope.as_bytes().len() + size_of::<Entry>());
            entries.push((position, entry.clone()));
        }
        Some(FlushPlan { segment, entries })
    }

    pub(in crate::store) fn finish_flush(&mut self, FlushPlan { mut segment, entries }: FlushPlan) {
        let written = entries[0].0..segment.end;
        let sub_log = self.sub_log_mut(segment.first.sub_log());
        // The plan's copy of the segment lacks the settlements that happened during the write.
        if let Some(current) = sub_log.segments.pop_back_if(|last| Arc::ptr_eq(&last.file, &segment.file)) {
            segment.settle(segment.first..written.start);
            segment.live |= current.live;
        }
        for range in sub_log.tail.settled_ranges(written.clone()) {
            segment.settle(range);
        }
        sub_log.remove_from_tail(written);
        sub_log.tail.shrink();
        let is_empty = segment.live.is_empty();
        sub_log.segments.push_back(segment);
        self.needs_sweep |= is_empty;
    }
}

impl FlushPlan {
    /// Whether its envelopes total at least `MAX_STEP_BYTES`.
    pub fn is_full_step(&self) -> bool {
        self.entries.iter().map(|(_, entry)| entry.envelope.as_bytes().len()).sum::<usize>() >= MAX_STEP_BYTES
    }

    /// Fsyncs what [`Self::write`] has written, unless the file cannot be opened. Every error is fatal.
    pub fn sync_if_possible(&self) -> Result<()> {
        let Ok(file) = self.segment.file.open() else { return Ok(()) };
        file.sync().with_context("sync", &self.segment.file.path())
    }

    /// Blocks, but does not fsync. Call it without the queue's lock.
    pub fn write(&mut self) -> Result<()> {
        self.segment.append(&self.entries).inspect_err(|_| {
            if self.segment.file_bytes == 0 {
                // No log references this file. If removal fails, the next startup removes it.
                let _ = self.segment.file.remove();
            }
        })
    }
}

fn entries_to_flush(sub_log: &SubLog) -> impl Iterator<Item = (Position, &Entry)> {
    sub_log
        .tail
        .live_from(Position::default())
        .take_while(|(position, _)| *position < sub_log.flush_watermark)
}
