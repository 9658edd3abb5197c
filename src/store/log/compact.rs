//! Reclaims disk space: segments without live entries are removed, and sparse ones are compacted.
//!
//! As with a flush, the caller holds the queue's `write_lock` from plan to finish.

use std::ops::Range;

use super::{Log, Segment};
use crate::store::entry::Position;
use crate::store::error::Result;

const COPY_CHUNK_BYTES: usize = 1024 * 1024;

/// The thresholds at which a segment is compacted.
#[derive(Clone, Copy)]
pub(in crate::store) struct CompactionRule {
    pub min_records: u64,
    pub live_percent: u8,
    pub segment_bytes: u64,
}

impl CompactionRule {
    fn is_sparse(&self, segment: &Segment) -> bool {
        (segment.record_count > self.min_records || segment.file_bytes >= self.segment_bytes)
            && segment.live.len() * 100 < segment.record_count * u64::from(self.live_percent)
    }

    fn is_small(&self, segment: &Segment) -> bool {
        segment.file_bytes <= self.segment_bytes / 4
    }
}

/// Adjacent segments, and the one that will replace them.
pub(in crate::store) struct CompactionPlan {
    indexes: Range<usize>,
    sources: Vec<Segment>,
    merged: Segment,
}

impl Log {
    /// Removes and returns the segments that have no live entries.
    pub(in crate::store) fn take_empty_segments(&mut self) -> Vec<Segment> {
        let mut empty = Vec::new();
        if self.corruption.is_none() {
            for sub_log in &mut self.sub_logs {
                let (settled, live): (Vec<_>, _) =
                    sub_log.segments.drain(..).partition(|segment| segment.live.is_empty());
                sub_log.segments = live.into();
                empty.extend(settled);
            }
        }
        empty
    }

    /// Ends a sweep. A sparse segment is compacted only by the next one, so that the head of a busy queue is
    /// not copied just before it is consumed.
    pub(in crate::store) fn end_sweep(&mut self, rule: &CompactionRule) {
        let mut needs_sweep = false;
        for segment in self.segments_mut() {
            // Out-of-order settlement fragments the bitmap's runs, which slows every further change.
            segment.live.optimize();
            segment.was_sparse = rule.is_sparse(segment);
            needs_sweep |= segment.was_sparse || segment.live.is_empty();
        }
        self.needs_sweep = needs_sweep && self.corruption.is_none();
    }

    pub(in crate::store) fn plan_compaction(&mut self, rule: &CompactionRule) -> Option<CompactionPlan> {
        let rule =
            CompactionRule { segment_bytes: self.max_segment_bytes.unwrap_or(rule.segment_bytes), ..*rule };
        let (segments, sparse_index) =
            self.sub_logs.iter().filter(|_| self.corruption.is_none()).find_map(|sub_log| {
                Some((&sub_log.segments, sub_log.segments.iter().position(|segment| segment.was_sparse)?))
            })?;
        let fits = |indexes: Range<usize>| {
            let live_bytes =
                |segment: &Segment| segment.file_bytes / segment.record_count.max(1) * segment.live.len();
            segments[indexes.start].is_within_span(segments[indexes.end - 1].end)
                && segments.range(indexes).map(live_bytes).sum::<u64>() <= rule.segment_bytes
        };
        let can_merge = |index: usize| {
            segments.get(index).is_some_and(|segment| segment.was_sparse || rule.is_small(segment))
        };
        let mut indexes = sparse_index..sparse_index + 1;
        while indexes.start > 0 && can_merge(indexes.start - 1) && fits(indexes.start - 1..indexes.end) {
            indexes.start -= 1;
        }
        while can_merge(indexes.end) && fits(indexes.start..indexes.end + 1) {
            indexes.end += 1;
        }
        let sources: Vec<_> = segments.range(indexes.clone()).cloned().collect();
        Some(CompactionPlan { indexes, merged: self.create_segment(sources[0].first), sources })
    }

    /// Inserts the compacted segment, and returns the segments that it replaces.
    pub(in crate::store) fn finish_compaction(&mut self, plan: CompactionPlan) -> Vec<Segment> {
        let CompactionPlan { indexes, sources, mut merged } = plan;
        let sub_log = self.sub_log_mut(merged.first.sub_log());
        let replaced: Vec<_> = sub_log.segments.drain(indexes.clone()).collect();
        // Entries may have been settled during the copy.
        for (planned, current) in sources.iter().zip(&replaced) {
            for offset in &planned.live - &current.live {
                merged.settle(Position(current.first.0 + u64::from(offset)).to_range());
            }
        }
        if merged.record_count > 0 {
            sub_log.segments.insert(indexes.start, merged);
        }
        replaced
    }
}

impl CompactionPlan {
    /// Blocks, but does not fsync. Call it without the queue's lock.
    pub fn copy_live_records(&mut self) -> Result<()> {
        let result = self.sources.iter().try_for_each(|source| {
            let positions: Vec<_> = source.live_from(source.first).collect();
            let mut remaining = &positions[..];
            while !remaining.is_empty() {
                let mut entries = Vec::new();
                source.file.read(source.file_bytes, remaining, &mut { COPY_CHUNK_BYTES }, &mut entries)?;
                self.merged.append(&entries)?;
                remaining = &remaining[entries.len()..];
            }
            Ok(())
        });
        result.inspect_err(|_| {
            // No log references this file. If removal fails, the next startup removes it.
            let _ = self.merged.file.remove();
        })
    }
}
