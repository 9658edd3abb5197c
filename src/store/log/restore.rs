//! Converts a log to its manifest entry, and restores it from the manifest and the journal.

use roaring::RoaringBitmap;

use super::{Log, Segment};
use crate::store::dir::{Durability, SegmentKey};
use crate::store::entry::{Entry, Position, SubLogId};
use crate::store::error::{Corruption, Result, StoreError};
use crate::store::journal::LogChange;
use crate::store::manifest::{ManifestDeadLetter, ManifestQueue, ManifestRedelivery, ManifestSegment};
use crate::store::redelivery::{DeadLetterReason, RedeliveryState};
use crate::store::segment::SegmentFile;
use crate::threads::Timestamp;

/// Consecutive live entries of one sub-log.
pub(crate) struct EntrySummary {
    pub first: Position,
    pub count: u64,
    pub body_bytes: u64,
    /// `Timestamp::NEVER` unless `count` is 1.
    pub deadline: Timestamp,
}

/// How the broker's previous run ended.
#[derive(Clone, Copy)]
pub(in crate::store) enum ShutdownKind {
    Clean,
    Crash,
}

impl Log {
    /// Records the ends that the journal does not imply. This must precede a snapshot, because its segments
    /// may cover transient entries, and a replica that lacks them must not use their positions.
    pub(in crate::store) fn record_ends(&mut self) {
        for sub_log in self.sub_logs.iter_mut().filter(|sub_log| !sub_log.is_end_journalled) {
            sub_log.is_end_journalled = true;
            self.changes.push(LogChange::End(sub_log.end));
        }
    }

    /// Returns this log's manifest entry, and the segments that it lists.
    pub(in crate::store) fn snapshot(&self) -> (ManifestQueue, Vec<Segment>) {
        let segments =
            self.segments().map(|segment| Segment { live: segment.live_persistent(), ..segment.clone() });
        let segments: Vec<_> = segments.filter(|segment| !segment.live.is_empty()).collect();
        let mut redeliveries = Vec::new();
        let mut dead_letters = Vec::new();
        let durable_states = self.redelivery_state.iter().filter(|(_, (_, is_durable))| *is_durable);
        for (&Position(position), (state, _)) in durable_states {
            match *state {
                RedeliveryState::Requeued { count, retry_at } => {
                    redeliveries.push(ManifestRedelivery { position, count, retry_at: retry_at.0 });
                }
                RedeliveryState::DeadLetter { count, sequence, reason } => {
                    dead_letters.push(ManifestDeadLetter {
                        position,
                        count,
                        sequence,
                        reason: reason as u64,
                    });
                }
            }
        }
        let manifest_queue = ManifestQueue {
            id: self.id.0,
            segments: segments.iter().map(to_manifest_segment).collect(),
            redeliveries,
            dead_letters,
            delivered_watermarks: self
                .sub_logs
                .iter()
                .filter(|sub_log| !sub_log.segments.is_empty())
                .map(|sub_log| sub_log.delivered_watermark.max(sub_log.cursor()).0)
                .collect(),
            ends: self.sub_logs.iter().map(|sub_log| sub_log.end.max(sub_log.manifest_end).0).collect(),
        };
        (manifest_queue, segments)
    }

    /// Records that a manifest lists `snapshot_segments`, and that they are fsynced.
    pub(in crate::store) fn mark_in_manifest(&mut self, snapshot_segments: &[Segment]) {
        let mut snapshots = snapshot_segments.iter().peekable();
        for segment in self.segments_mut() {
            if let Some(snapshot) = snapshots.next_if(|snapshot| snapshot.file.key == segment.file.key) {
                segment.manifest_bytes = snapshot.file_bytes;
            }
        }
    }

    /// Adds the segments and state of `manifest_queue` to this log. Does no I/O.
    pub(in crate::store) fn load_manifest(&mut self, manifest_queue: ManifestQueue) -> Result<()> {
        for manifest_segment in manifest_queue.segments {
            let first = Position(manifest_segment.first);
            let end = Position(manifest_segment.end);
            let key = SegmentKey { queue_id: self.id, number: manifest_segment.number };
            let live = RoaringBitmap::deserialize_from(&manifest_segment.live[..]).ok();
            let is_valid = first < end
                && manifest_segment.end - manifest_segment.first <= Segment::MAX_SPAN
                && first.sub_log() == end.sub_log();
            let Some(live) = live.filter(|_| is_valid && self.sub_log_mut(first.sub_log()).end <= first)
            else {
                let corruption = Corruption::ManifestSegment {
                    queue_id: self.id.0,
                    number: key.number,
                    first: first.0,
                    end: end.0,
                };
                return Err(StoreError::corrupt(&self.dir.manifest_path(), corruption));
            };
            self.last_segment_number = self.last_segment_number.max(manifest_segment.number);
            let segment = Segment {
                end,
                file_bytes: manifest_segment.file_bytes,
                manifest_bytes: manifest_segment.file_bytes,
                record_count: manifest_segment.record_count,
                body_bytes: manifest_segment.body_bytes,
                has_deadlines: manifest_segment.has_deadlines,
                last_enqueued_at: Timestamp(manifest_segment.last_enqueued_at),
                live,
                ..Segment::empty(
                    SegmentFile::new(&self.dir, key, self.durability, manifest_segment.salt),
                    first,
                )
            };
            let sub_log = self.sub_log_mut(first.sub_log());
            sub_log.segments.push_back(segment);
            sub_log.end = end;
        }
        for ManifestRedelivery { position, count, retry_at } in manifest_queue.redeliveries {
            let state = RedeliveryState::from_stored_requeue(count, retry_at);
            self.replay_change(LogChange::Redelivery(Position(position), state));
        }
        for ManifestDeadLetter { position, count, sequence, reason } in manifest_queue.dead_letters {
            let reason = DeadLetterReason::from_code(reason).ok_or_else(|| {
                StoreError::corrupt(
                    &self.dir.manifest_path(),
                    Corruption::DeadLetterReason { position, reason },
                )
            })?;
            let state = RedeliveryState::DeadLetter { count, sequence, reason };
            self.replay_change(LogChange::Redelivery(Position(position), state));
        }
        for position in manifest_queue.delivered_watermarks.into_iter().map(Position) {
            self.sub_log_mut(position.sub_log()).delivered_watermark = position;
        }
        for position in manifest_queue.ends.into_iter().map(Position) {
            self.sub_log_mut(position.sub_log()).manifest_end = position;
        }
        Ok(())
    }

    /// Replays an enqueue. Returns `false` and skips it if `position` is below its sub-log's end.
    pub(in crate::store) fn replay_entry(&mut self, position: Position, entry: &Entry) -> bool {
        let index = self.find_or_create_sub_log(position.sub_log());
        let sub_log = &mut self.sub_logs[index];
        let is_new = position >= sub_log.end;
        if is_new {
            sub_log.push_to_tail(position, entry, &self.dir.large_envelopes);
            sub_log.end = position.next();
        }
        is_new
    }

    /// Replays a change, which the manifest may or may not include already.
    pub(in crate::store) fn replay_change(&mut self, change: LogChange) {
        match change {
            LogChange::Settled(range) => {
                // The range may end in transient entries, which the restart discarded. If new entries reused
                // their positions, replaying this record after another crash would settle them.
                let sub_log = self.sub_log_mut(range.start.sub_log());
                sub_log.end = sub_log.end.max(range.end);
                // The journal already has this record.
                self.settle(range, Durability::Transient);
            }
            LogChange::Redelivery(position, state) => {
                self.redelivery_state.insert(position, (state, true));
            }
            LogChange::End(end) => {
                let sub_log = self.sub_log_mut(end.sub_log());
                sub_log.end = sub_log.end.max(end);
            }
        }
    }

    /// Ends the replay. After a crash, any entry may have been delivered.
    pub(in crate::store) fn end_replay(&mut self, last_shutdown: ShutdownKind) {
        for sub_log in &mut self.sub_logs {
            sub_log.end = sub_log.end.max(sub_log.manifest_end);
            sub_log.delivered_watermark = match last_shutdown {
                ShutdownKind::Clean => sub_log.delivered_watermark.min(sub_log.end),
                ShutdownKind::Crash => sub_log.end,
            };
        }
        let mut states = std::mem::take(&mut self.redelivery_state);
        states.retain(|position, _| self.is_live(*position));
        self.redelivery_state = states;
        self.needs_sweep = self.sub_logs.iter().any(|sub_log| !sub_log.segments.is_empty());
    }

    /// Sets `corruption` if a segment file with live entries is missing or truncated.
    pub(in crate::store) fn check_files(&mut self) -> Result<()> {
        let result = self
            .segments()
            .filter(|segment| !segment.live.is_empty())
            .try_for_each(|segment| segment.file.verify_size(segment.file_bytes).map(drop));
        self.absorb_corruption(result)
    }

    /// Indexes the error texts, and calls `visit` with summaries of all other live entries, in order. Decodes
    /// no record. Blocks.
    pub fn scan_index(&mut self, mut visit: impl FnMut(EntrySummary)) -> crate::model::Result<()> {
        let mut error_texts = Vec::new();
        let mut visit = |summary: EntrySummary| match summary.first.sub_log() {
            SubLogId::ERROR_TEXTS => error_texts.push((summary.first, Position(summary.deadline.0))),
            _ => visit(summary),
        };
        let mut result = Ok(());
        for sub_log in &self.sub_logs {
            for segment in sub_log.segments.iter().filter(|segment| !segment.live.is_empty()) {
                result = result.and(scan_segment_index(segment, &mut visit));
            }
            for (first, entry) in sub_log.tail.live_from(Position::default()) {
                let body_bytes = entry.envelope.body().len() as u64;
                visit(EntrySummary {
                    first,
                    count: 1,
                    body_bytes,
                    deadline: entry.encode_deadline_field(sub_log.id()),
                });
            }
        }
        if result.is_ok() && self.corruption.is_none() {
            self.restore_error_texts(error_texts);
        }
        self.absorb_corruption(result).map_err(Into::into)
    }

    /// Stops this log's queue.
    pub fn record_corruption(&mut self, error: crate::model::Error) {
        self.dir.corruption.get_or_init(|| error.clone());
        self.corruption.get_or_insert(error);
    }

    /// Stores a corruption error in `corruption`, so that it stops only this queue. Returns any other error.
    pub(in crate::store) fn absorb_corruption(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if error.is_corruption() => {
                self.record_corruption(error.into());
                Ok(())
            }
            other => other,
        }
    }
}

fn scan_segment_index(segment: &Segment, visit: &mut impl FnMut(EntrySummary)) -> Result<()> {
    let mut count = segment.live.len();
    // The manifest's totals suffice if every record is live and none has a deadline.
    let has_exact_totals = count == segment.record_count && !segment.has_deadlines;
    let result = if has_exact_totals {
        Ok(())
    } else {
        segment.file.scan_index(segment.file_bytes, |record| {
            if count > 0 && segment.is_live(record.position) {
                count -= 1;
                visit(EntrySummary {
                    first: record.position,
                    count: 1,
                    body_bytes: record.body_bytes.into(),
                    deadline: record.deadline,
                });
            }
        })
    };
    // Entries whose index is corrupt are still counted, so that the queue does not appear empty.
    if count > 0 {
        let body_bytes = if has_exact_totals { segment.body_bytes } else { 0 };
        visit(EntrySummary { first: segment.first, count, body_bytes, deadline: Timestamp::NEVER });
    }
    result
}

fn to_manifest_segment(segment: &Segment) -> ManifestSegment {
    let mut live = Vec::with_capacity(segment.live.serialized_size());
    segment.live.serialize_into(&mut live).expect("writing to a Vec cannot fail");
    ManifestSegment {
        number: segment.file.key.number,
        salt: segment.file.salt,
        first: segment.first.0,
        end: segment.end.0,
        file_bytes: segment.file_bytes,
        record_count: segment.record_count,
        body_bytes: segment.body_bytes,
        has_deadlines: segment.has_deadlines,
        last_enqueued_at: segment.last_enqueued_at.0,
        live,
    }
}
