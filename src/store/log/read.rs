//! Reads entries by position. A read is planned under the queue's lock, and executed outside it.

use std::sync::Arc;

use super::Log;
use crate::model::Result;
use crate::store::entry::{Entry, Position};
use crate::store::flow_control::MAX_READ_AHEAD_BYTES;
use crate::store::segment::SegmentFile;

const MAX_READ_AHEAD_ENTRIES: u64 = 2048;
/// The limits on the positions and the message bytes of one read, for a scan of an entire log.
#[cfg(feature = "cluster")]
pub(in crate::store) const READ_BATCH_COUNT: usize = 8192;
#[cfg(feature = "cluster")]
pub(in crate::store) const READ_BATCH_BYTES: usize = 1024 * 1024;

/// Entries to fetch.
#[derive(Default)]
pub(crate) struct ReadPlan(Vec<ReadStep>);

enum ReadStep {
    InMemory(Position, Entry),
    OnDisk { file: Arc<SegmentFile>, file_bytes: u64, positions: Vec<Position> },
}

impl Log {
    /// Plans to fetch those of `positions` that are live, in that order.
    pub fn plan_read(&self, positions: impl IntoIterator<Item = Position>) -> ReadPlan {
        let mut plan = ReadPlan::default();
        for position in positions {
            let Some(sub_log) = self.sub_log(position.sub_log()) else { continue };
            if let Some(entry) = sub_log.cached_entry(position) {
                plan.0.push(ReadStep::InMemory(position, entry.clone()));
            } else if let Some(segment) = sub_log.find_segment(position) {
                match plan.0.last_mut() {
                    Some(ReadStep::OnDisk { file, positions, .. })
                        if Arc::ptr_eq(file, &segment.file) && positions.last() < Some(&position) =>
                    {
                        positions.push(position);
                    }
                    _ => plan.0.push(ReadStep::from_segment(segment, vec![position])),
                }
            }
        }
        plan
    }

    /// Plans to fetch the live entries that follow `from` in its segment.
    pub fn plan_read_ahead(&self, from: Position) -> ReadPlan {
        let segment = self.sub_log(from.sub_log()).and_then(|sub_log| sub_log.find_segment(from));
        let step = segment.map(|segment| {
            // The read stops at its byte limit, so further positions would be collected again by the next plan.
            let average_bytes = (segment.file_bytes / segment.record_count.max(1)).max(1);
            let fitting_count = MAX_READ_AHEAD_BYTES as u64 / average_bytes;
            let max_count = (fitting_count + fitting_count / 8 + 1).min(MAX_READ_AHEAD_ENTRIES);
            ReadStep::from_segment(segment, segment.live_from(from).take(max_count as usize).collect())
        });
        ReadPlan(step.into_iter().collect())
    }

    /// Caches the result of [`Self::plan_read_ahead`] in its sub-log.
    pub fn store_read_ahead(&mut self, entries: Vec<(Position, Entry)>) {
        if let Some((first, _)) = entries.first() {
            self.sub_log_mut(first.sub_log()).store_read_ahead(entries);
        }
    }

    pub fn clear_read_ahead(&mut self) {
        for sub_log in &mut self.sub_logs {
            sub_log.clear_read_ahead();
        }
        self.error_texts.clear_cached();
    }
}

impl ReadStep {
    fn from_segment(segment: &super::Segment, positions: Vec<Position>) -> Self {
        Self::OnDisk { file: Arc::clone(&segment.file), file_bytes: segment.file_bytes, positions }
    }
}

impl ReadPlan {
    /// Plans to fetch the first of `entries`, up to the one that reaches `max_bytes`.
    pub(super) fn from_entries<'a>(
        entries: impl Iterator<Item = (Position, &'a Entry)>,
        mut max_bytes: usize,
    ) -> Self {
        let mut steps = Vec::new();
        for (position, entry) in entries.take(MAX_READ_AHEAD_ENTRIES as usize) {
            steps.push(ReadStep::InMemory(position, entry.clone()));
            max_bytes = max_bytes.saturating_sub(entry.envelope.as_bytes().len());
            if max_bytes == 0 {
                break;
            }
        }
        Self(steps)
    }

    /// Whether executing it reads no file.
    pub fn is_in_memory(&self) -> bool {
        self.0.iter().all(|step| matches!(step, ReadStep::InMemory(..)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads the entries in order, and stops after the one that reaches `max_bytes`. Blocks. A corrupt
    /// segment is `Error::Damaged`, and any other failure `Error::Storage`.
    pub fn read(self, max_bytes: usize) -> Result<Vec<(Position, Entry)>> {
        self.read_reserved(max_bytes, &mut |_| true)
    }

    /// As [`Self::read`], but passes the size of each buffer to `reserve` before allocating it, and stops if
    /// that returns false.
    pub fn read_reserved(
        self,
        mut max_bytes: usize,
        reserve: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Vec<(Position, Entry)>> {
        let mut entries = Vec::new();
        for step in self.0 {
            match step {
                _ if max_bytes == 0 => break,
                ReadStep::InMemory(position, entry) => {
                    max_bytes = max_bytes.saturating_sub(entry.envelope.as_bytes().len());
                    entries.push((position, entry));
                }
                ReadStep::OnDisk { file, file_bytes, positions } => {
                    file.read_reserved(file_bytes, &positions, &mut max_bytes, &mut entries, reserve)?;
                }
            }
        }
        Ok(entries)
    }
}
