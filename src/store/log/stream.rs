//! What a stream needs of its log: sequential reads from any position, seeking by time, and retention.
//!
//! A stream's messages are the sub-log [`SubLogId::STREAM`], in which a position is an offset. Their enqueue
//! times never decrease.

use super::{Log, ReadPlan, Segment, SubLog};
use crate::store::dir::Durability;
use crate::store::entry::{Position, SubLogId};
use crate::threads::Timestamp;

/// Smaller segments would each occupy a file system block anyway.
const MIN_SEGMENT_BYTES: u64 = 4096;
/// The delay while the next segment to remove has entries that are not durable yet.
const RETENTION_RETRY_MILLIS: u64 = 50;

/// What a stream retains, including entries that are not durable yet.
#[derive(Default)]
pub(crate) struct StreamTotals {
    pub message_count: u64,
    pub body_bytes: u64,
    pub segment_count: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct RetentionRule {
    pub max_age_millis: Option<u64>,
    pub max_bytes: Option<u64>,
}

/// A search for the first message that was enqueued at or after `time`.
pub(crate) struct TimeSeek {
    time: Timestamp,
    /// The segment that has the message, unless that is in the tail.
    segment: Option<Segment>,
    /// The result if `segment` has no such message.
    fallback: Position,
}

impl Log {
    /// Replaces the store's `segment_size` for this log, and returns the size that applies.
    pub fn set_max_segment_bytes(&mut self, max_bytes: Option<u64>) -> Option<u64> {
        self.max_segment_bytes = max_bytes.map(|bytes| bytes.max(MIN_SEGMENT_BYTES));
        self.max_segment_bytes
    }

    /// The position that the next message gets.
    pub fn get_stream_end(&self) -> Position {
        self.sub_log(SubLogId::STREAM).map_or(SubLogId::STREAM.start(), SubLog::end)
    }

    /// The first retained position at or after `from`, or else the stream's end.
    pub fn find_stream_position(&self, from: Position) -> Position {
        let position = self.sub_log(SubLogId::STREAM).and_then(|sub_log| sub_log.live_from(from).next());
        position.unwrap_or_else(|| self.get_stream_end())
    }

    /// The position from which the messages are in memory.
    pub fn get_stream_tail_start(&self) -> Position {
        self.sub_log(SubLogId::STREAM).map_or(SubLogId::STREAM.start(), SubLog::stored_end)
    }

    /// The first position of the newest segment.
    pub fn get_last_segment_start(&self) -> Option<Position> {
        Some(self.sub_log(SubLogId::STREAM)?.segments.back()?.first)
    }

    /// The enqueue time of the newest message.
    pub fn find_last_enqueue_time(&self) -> Option<Timestamp> {
        let sub_log = self.sub_log(SubLogId::STREAM)?;
        let in_tail = sub_log.tail.get(Position(sub_log.end.0.saturating_sub(1)));
        in_tail.map(|entry| entry.enqueued_at).or_else(|| Some(sub_log.segments.back()?.last_enqueued_at))
    }

    pub fn compute_stream_totals(&self) -> StreamTotals {
        let mut totals = StreamTotals::default();
        let Some(sub_log) = self.sub_log(SubLogId::STREAM) else { return totals };
        for segment in sub_log.segments.iter().filter(|segment| !segment.live.is_empty()) {
            totals.message_count += segment.live.len();
            totals.body_bytes += estimate_live_share(segment, segment.body_bytes);
            totals.segment_count += 1;
        }
        for (_, entry) in sub_log.tail.live_from(SubLogId::STREAM.start()) {
            totals.message_count += 1;
            totals.body_bytes += entry.envelope.body().len() as u64;
        }
        totals
    }

    /// Plans to fetch about `max_bytes` of the messages at or after `from`, from one segment or from the tail.
    pub fn plan_stream_read(&self, from: Position, max_bytes: usize) -> ReadPlan {
        let Some(sub_log) = self.sub_log(SubLogId::STREAM) else { return ReadPlan::default() };
        if let Some(position) = sub_log.stored_from(from).next() {
            return self.plan_read_ahead(position);
        }
        ReadPlan::from_entries(sub_log.tail.live_from(from), max_bytes)
    }

    pub fn plan_time_seek(&self, time: Timestamp) -> TimeSeek {
        let mut seek = TimeSeek { time, segment: None, fallback: self.get_stream_end() };
        let Some(sub_log) = self.sub_log(SubLogId::STREAM) else { return seek };
        let index = sub_log.segments.partition_point(|segment| segment.last_enqueued_at < time);
        if let Some(segment) = sub_log.segments.range(index..).find(|segment| !segment.live.is_empty()) {
            seek.fallback = segment.end;
            seek.segment = Some(segment.clone());
        } else if let Some((position, _)) =
            sub_log.tail.live_from(SubLogId::STREAM.start()).find(|(_, entry)| entry.enqueued_at >= time)
        {
            seek.fallback = position;
        }
        seek
    }

    /// Settles the oldest segments that exceed `rule`, but never the newest one or one that ends after
    /// `durable_end`. Returns when to call it again, unless a new segment starts before then.
    pub fn apply_retention(
        &mut self,
        rule: RetentionRule,
        durable_end: Position,
        now: Timestamp,
    ) -> Timestamp {
        let mut next_check = Timestamp::NEVER;
        let Some(sub_log) = self.sub_log(SubLogId::STREAM).filter(|_| self.corruption.is_none()) else {
            return next_check;
        };
        let estimate_bytes = |segment: &Segment| estimate_live_share(segment, segment.file_bytes);
        let mut total_bytes: u64 = sub_log.segments.iter().map(estimate_bytes).sum();
        let start = self.find_stream_position(SubLogId::STREAM.start());
        let mut removed = start..start;
        for segment in sub_log.segments.iter().filter(|segment| !segment.live.is_empty()) {
            let is_newest = segment.end == sub_log.stored_end();
            let max_age_millis = rule.max_age_millis.filter(|_| !is_newest);
            let expires_at =
                max_age_millis.map_or(Timestamp::NEVER, |millis| segment.last_enqueued_at.after(millis));
            let excess_bytes = rule.max_bytes.map_or(0, |max_bytes| total_bytes.saturating_sub(max_bytes));
            let end = if expires_at <= now {
                segment.end
            } else {
                find_removal_end(segment, excess_bytes, self.max_segment_bytes, is_newest)
            };
            if end > durable_end {
                next_check = now.plus(RETENTION_RETRY_MILLIS);
                break;
            }
            removed.end = removed.end.max(end);
            if end < segment.end {
                next_check = expires_at;
                break;
            }
            total_bytes -= estimate_bytes(segment);
        }
        self.settle(removed, Durability::Durable);
        next_check
    }

    /// Frees the run tables of the segments that contain none of `cursors`, which must be sorted. The newest
    /// segment keeps its table, because each spill moves the messages of caught-up consumers into it.
    pub fn release_run_tables(&self, cursors: &[Position]) {
        let newest_start = self.get_last_segment_start();
        for segment in self.segments().filter(|segment| Some(segment.first) != newest_start) {
            let index = cursors.partition_point(|cursor| *cursor < segment.first);
            if cursors.get(index).is_none_or(|cursor| *cursor >= segment.end) {
                segment.file.release_run_table();
            }
        }
    }
}

impl TimeSeek {
    /// Runs a binary search in the segment. Blocks. `reserve` is as for [`ReadPlan::read_reserved`], and must
    /// return true.
    pub fn find_position(self, reserve: &mut dyn FnMut(usize) -> bool) -> crate::model::Result<Position> {
        let mut result = self.fallback;
        let Some(segment) = self.segment else { return Ok(result) };
        let mut ranks = 0..segment.live.len() as u32;
        while !ranks.is_empty() {
            let rank = ranks.start.midpoint(ranks.end);
            let Some(offset) = segment.live.select(rank) else { break };
            let position = Position(segment.first.0 + u64::from(offset));
            let mut entries = Vec::new();
            segment.file.read_reserved(segment.file_bytes, &[position], &mut 1, &mut entries, reserve)?;
            if entries.iter().any(|(_, entry)| entry.enqueued_at < self.time) {
                ranks.start = rank + 1;
            } else {
                ranks.end = rank;
                result = position;
            }
        }
        Ok(result)
    }
}

/// Returns where the retained messages start after removing at least `excess_bytes` from `segment`, if it has that many.
///
/// That is one of its ends, unless it is much larger than `max_segment_bytes`: a follower, a replay and a repair write
/// segments of the store's size. Such a segment is treated as consecutive ones of `max_segment_bytes`.
fn find_removal_end(
    segment: &Segment,
    excess_bytes: u64,
    max_segment_bytes: Option<u64>,
    is_newest: bool,
) -> Position {
    let part_count = max_segment_bytes.map_or(1, |max_bytes| (segment.file_bytes / max_bytes).max(1));
    let part_records = segment.record_count.div_ceil(part_count).max(1);
    let part_bytes = (segment.file_bytes / segment.record_count.max(1) * part_records).max(1);
    let live_parts = segment.live.len().div_ceil(part_records);
    let removed_parts = excess_bytes.div_ceil(part_bytes).min(live_parts - u64::from(is_newest));
    let first_retained =
        u32::try_from(removed_parts * part_records).ok().and_then(|rank| segment.live.select(rank));
    first_retained.map_or(segment.end, |offset| Position(segment.first.0 + u64::from(offset)))
}

/// The part of `total_bytes` that belongs to the live records. It is exact unless the segment is partly settled.
fn estimate_live_share(segment: &Segment, total_bytes: u64) -> u64 {
    let live_bytes = u128::from(total_bytes) * u128::from(segment.live.len());
    (live_bytes / u128::from(segment.record_count.max(1))) as u64
}
