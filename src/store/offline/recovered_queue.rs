//! The recoverable data of one queue: its valid segments, and the valid entries found elsewhere.
//!
//! An entry can be in the journal, in a segment that the manifest lists, and in one that it does not list
//! yet, always at the same position. Any valid copy is sufficient.

use std::collections::{BTreeMap, BTreeSet};

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::image::read_file_lossy;
use super::{READ_BATCH_BYTES, READ_BATCH_COUNT, catch_corruption};
use crate::store::dir::{DataDir, Durability, SegmentKey};
use crate::store::error::{Corruption, Result, StoreError};
use crate::store::journal::{LogChange, Record};
use crate::store::log::Segment;
use crate::store::manifest::{ManifestQueue, ManifestSegment};
use crate::store::segment::Salvage;
use crate::store::{Entry, Log, Position, QueueId, SubLogId};

/// One queue's journal records.
#[derive(Default)]
pub(super) struct JournalRecords {
    unsettled: BTreeMap<Position, Entry>,
    settled: Vec<Range<Position>>,
}

impl JournalRecords {
    pub fn add_record(&mut self, record: &Record<'_>) {
        match record {
            Record::Enqueue(_, position, entry) => {
                self.unsettled.insert(*position, (*entry).clone());
            }
            Record::Change(_, LogChange::Settled(range)) if !range.is_empty() => {
                self.unsettled.extract_if(range.clone(), |_, _| true).for_each(drop);
                self.settled.push(range.clone());
            }
            Record::Change(..) | Record::Catalog(_) => {}
        }
    }

    pub fn has_entries(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Sorts and merges the settled ranges, which [`Self::is_settled`] requires.
    fn merge_settled(&mut self) {
        self.settled.sort_by_key(|range| range.start);
        self.settled.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
    }

    fn is_settled(&self, position: Position) -> bool {
        let index = self.settled.partition_point(|range| range.end <= position);
        self.settled.get(index).is_some_and(|range| range.contains(&position))
    }
}

/// How completely the manifest and the journal describe a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    Complete,
    /// Part of the journal is lost, so segment files may contain entries that are recorded nowhere else.
    Gaps,
    /// No manifest lists the queue's files.
    None,
}

pub(super) struct RecoveredQueue {
    pub id: QueueId,
    /// Whether the catalog lists it as a stream.
    pub is_stream: bool,
    /// The segment files on disk, by number.
    pub files: BTreeSet<u64>,
    /// Its manifest entry after replay, without the segments.
    pub manifest_queue: ManifestQueue,
    dir: Arc<DataDir>,
    coverage: Coverage,
    log: Log,
    journal_records: JournalRecords,
    /// For each sub-log, the end of the range for which the manifest records liveness.
    manifest_ends: BTreeMap<SubLogId, Position>,
    /// In order of their first positions.
    sources: Vec<(Position, Source)>,
    /// Each corrupt file's error, and its segment if the manifest lists it.
    corruptions: Vec<(StoreError, Option<Segment>)>,
}

enum Source {
    Valid(ManifestSegment, Segment),
    /// A file to scan for records, with its salt if the manifest lists it.
    Suspect(PathBuf, Option<u32>),
}

/// A valid segment, or a single entry that was recovered from elsewhere.
pub(super) enum RecoveredItem<'a> {
    Segment(&'a ManifestSegment),
    Entry(Position, Entry),
}

#[derive(Default)]
pub(super) struct QueueSummary {
    pub message_count: u64,
    /// Each corruption, with the loss that it caused.
    pub problems: Vec<String>,
}

impl RecoveredQueue {
    /// Verifies every live record in the segments of `log`, to which the journal's changes must be applied.
    pub fn examine(
        dir: &Arc<DataDir>,
        log: Log,
        mut journal_records: JournalRecords,
        coverage: Coverage,
    ) -> Result<Self> {
        journal_records.merge_settled();
        let (mut manifest_queue, segments) = log.snapshot();
        let manifest_segments = std::mem::take(&mut manifest_queue.segments);
        let mut queue = Self {
            id: log.id(),
            is_stream: false,
            files: list_segment_numbers(dir, log.id())?,
            manifest_queue,
            dir: Arc::clone(dir),
            coverage,
            journal_records,
            manifest_ends: log.segments().map(|segment| (segment.first.sub_log(), segment.end)).collect(),
            log,
            sources: Vec::new(),
            corruptions: Vec::new(),
        };
        let mut extra_numbers = queue.files.clone();
        for (manifest_segment, segment) in manifest_segments.into_iter().zip(segments) {
            extra_numbers.remove(&manifest_segment.number);
            queue.examine_manifest_segment(manifest_segment, segment)?;
        }
        if coverage != Coverage::Complete || queue.is_corrupt() {
            extra_numbers.into_iter().try_for_each(|number| queue.examine_extra_segment(number))?;
        }
        queue.sources.sort_by_key(|(first, _)| *first);
        Ok(queue)
    }

    pub fn is_corrupt(&self) -> bool {
        !self.corruptions.is_empty()
    }

    pub fn has_complete_coverage(&self) -> bool {
        self.coverage == Coverage::Complete
    }

    /// The highest number that any of its segments has, on disk or in the manifest.
    pub fn last_segment_number(&self) -> u64 {
        self.log
            .segments()
            .map(|segment| segment.file.key.number)
            .chain(self.files.last().copied())
            .max()
            .unwrap_or(0)
    }

    /// The files that contain data beyond what `visit_items` recovers.
    pub fn suspect_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.sources.iter().filter_map(|(_, source)| match source {
            Source::Suspect(path, _) => Some(path),
            Source::Valid(..) => None,
        })
    }

    /// Calls `visit` with every valid live item, in position order. Keeps few files in memory at a time.
    pub fn visit_items(
        &self,
        mut visit: impl FnMut(RecoveredItem<'_>) -> Result<()>,
    ) -> Result<QueueSummary> {
        let mut lost: Vec<_> = self.corruptions.iter().filter_map(|(_, segment)| segment.clone()).collect();
        let mut pending = self.journal_records.unsettled.clone();
        pending.retain(|position, _| self.log.is_live(*position) || self.is_after_manifest(*position));
        let mut message_count = 0;
        let mut covered_end = Position::default();
        for next_source in self.sources.iter().map(Some).chain([None]) {
            let precedes_source = |position: &Position| next_source.is_none_or(|(first, _)| position < first);
            while let Some(first) = pending.first_entry().filter(|first| precedes_source(first.key())) {
                let (position, entry) = first.remove_entry();
                if position >= covered_end {
                    let index = lost.partition_point(|segment| segment.end <= position);
                    if let Some(segment) = lost.get_mut(index) {
                        segment.settle(position.to_range());
                    }
                    message_count += u64::from(position.sub_log().has_messages());
                    visit(RecoveredItem::Entry(position, entry))?;
                }
            }
            match next_source.map(|(_, source)| source) {
                Some(Source::Valid(manifest_segment, segment)) => {
                    covered_end = segment.end;
                    message_count +=
                        if covered_end.sub_log().has_messages() { segment.live.len() } else { 0 };
                    visit(RecoveredItem::Segment(manifest_segment))?;
                }
                Some(Source::Suspect(path, salt)) => {
                    let bytes = read_file_lossy(&self.dir, path)?.unwrap_or_default();
                    let entries = Salvage::scan(&bytes, *salt).entries.into_iter();
                    pending.extend(entries.filter(|(position, entry)| self.may_be_live(*position, entry)));
                }
                None => {}
            }
        }
        let mut lost = lost.iter();
        let problems = self.corruptions.iter().map(|(error, segment)| {
            let loss = segment
                .as_ref()
                .and_then(|_| lost.next())
                .map(|segment| describe_loss(segment, self.is_stream));
            format!("{error}; {}", loss.as_deref().unwrap_or("any message that was there is lost"))
        });
        Ok(QueueSummary { message_count, problems: problems.collect() })
    }

    fn examine_manifest_segment(
        &mut self,
        manifest_segment: ManifestSegment,
        segment: Segment,
    ) -> Result<()> {
        let first = segment.first;
        let suspect = Source::Suspect(segment.file.path(), Some(manifest_segment.salt));
        let source = match catch_corruption(verify_segment(&segment))? {
            Ok(size) if size == segment.file_bytes || self.coverage == Coverage::Complete => {
                Source::Valid(manifest_segment, segment)
            }
            Ok(_) => suspect,
            Err(error) => {
                self.corruptions.push((error, Some(segment)));
                suspect
            }
        };
        self.sources.push((first, source));
        Ok(())
    }

    fn examine_extra_segment(&mut self, number: u64) -> Result<()> {
        let path = self.dir.segment_path(SegmentKey { queue_id: self.id, number }, Durability::Durable);
        let salvage = Salvage::scan(&read_file_lossy(&self.dir, &path)?.unwrap_or_default(), None);
        // A file that a valid manifest omits was never fsynced, so a torn write in it is not corruption.
        if salvage.corrupt_bytes > 0 && self.coverage == Coverage::None {
            let corruption = Corruption::UnrecognizedBytes { corrupt_bytes: salvage.corrupt_bytes };
            self.corruptions.push((StoreError::corrupt(&path, corruption), None));
        }
        let first = salvage.entries.iter().map(|(position, _)| *position).min().unwrap_or_default();
        self.sources.push((first, Source::Suspect(path, None)));
        Ok(())
    }

    /// Whether an entry found in a file is live, or may be.
    fn may_be_live(&self, position: Position, entry: &Entry) -> bool {
        self.log.is_live(position)
            || self.coverage != Coverage::Complete
                && entry.envelope.is_persistent()
                && self.is_after_manifest(position)
                && !self.journal_records.is_settled(position)
                && !self.journal_records.unsettled.contains_key(&position)
    }

    fn is_after_manifest(&self, position: Position) -> bool {
        self.manifest_ends.get(&position.sub_log()).is_none_or(|end| position >= *end)
    }
}

/// The numbers of a queue's segment files.
pub(super) fn list_segment_numbers(dir: &DataDir, id: QueueId) -> Result<BTreeSet<u64>> {
    let paths = dir.list_if_exists(&dir.queue_dir(id, Durability::Durable))?;
    let parse_number = |path: &PathBuf| {
        let number = path.file_stem()?.to_str()?.parse::<u32>().ok()?.into();
        (*path == dir.segment_path(SegmentKey { queue_id: id, number }, Durability::Durable))
            .then_some(number)
    };
    Ok(paths.iter().filter_map(parse_number).collect())
}

/// Verifies a segment's header, indexes and live records, and returns the size of its file.
fn verify_segment(segment: &Segment) -> Result<u64> {
    let size = segment.file.verify_size(segment.file_bytes)?;
    segment.file.verify_header()?;
    segment.file.scan_index(segment.file_bytes, drop)?;
    let mut from = segment.first;
    loop {
        let positions = Vec::from_iter(segment.live_from(from).take(READ_BATCH_COUNT));
        let mut entries = Vec::new();
        segment.file.read(segment.file_bytes, &positions, &mut { READ_BATCH_BYTES }, &mut entries)?;
        let Some((last, _)) = entries.last() else { return Ok(size) };
        from = last.next();
    }
}

/// Describes the entries that are still live in `segment`, by their offsets in a stream, and otherwise by their
/// 1-based sequence numbers in the sub-log.
fn describe_loss(segment: &Segment, is_stream: bool) -> String {
    let sub_log = segment.first.sub_log();
    let (unit, base) = if is_stream && sub_log.has_messages() { ("offset", 0) } else { ("number", 1) };
    let noun = match sub_log {
        SubLogId::STORED_OFFSETS if is_stream => "consumer offset",
        SubLogId::DEDUP_KEYS => "deduplication key",
        SubLogId::ERROR_TEXTS => "error text",
        _ => "message",
    };
    let to_number = |offset| segment.first.0 - sub_log.start().0 + u64::from(offset) + base;
    match segment.live.min().map(to_number).zip(segment.live.max().map(to_number)) {
        None => format!("no {noun} is lost"),
        Some((first, last)) if first == last => format!("1 {noun} is lost ({unit} {first})"),
        Some((first, last)) => {
            format!("{} {noun}s are lost (from {unit} {first} to {last})", segment.live.len())
        }
    }
}
