//! Reads the journal at startup, and distinguishes a torn final write from corruption.
//!
//! A frame is written only after the previous one is fsynced. So an invalid frame that has a later frame
//! was once complete, and is corrupt.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{JournalEntry, get_file_path, list_file_numbers};
use super::frame_reader::{Frame, FrameReader};
use super::position::{CommitNumber, JournalPosition};
use super::records::{Record, decode_records};
use super::terms::TermIndex;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::error::{IoContext, RecordError, Result};
use crate::store::manifest::Manifest;

/// Receives each replayed record with the number of its commit.
pub(in crate::store) type RecordVisitor<'a> =
    dyn FnMut(CommitNumber, Record<'_>) -> Result<(), RecordError> + 'a;

/// Receives each entry that is not superseded.
type EntryVisitor<'a> = dyn FnMut(&JournalEntry) -> Result<(), RecordError> + 'a;

/// The part of an open journal that is committed.
#[derive(Clone, Copy)]
pub(in crate::store) struct ReplayLimit {
    pub committed: CommitNumber,
    /// The first frame that was not fsynced when `committed` was.
    pub end_frame: u64,
}

/// Where the journal ends.
pub(in crate::store) struct JournalEnd {
    /// Where the next frame will be written.
    pub next: JournalPosition,
    /// The start of replay, and then of each later file up to `next`.
    pub(super) file_starts: Vec<JournalPosition>,
    /// The last complete frame.
    last_frame: Option<(JournalPosition, Bytes)>,
    /// The bytes of an incomplete frame at `next`.
    pub torn_frame: Option<Bytes>,
}

impl JournalEnd {
    /// Makes the journal durable. Replay may have read the last frame from dirty pages that were never
    /// fsynced, or whose fsync failed, so it is also written again.
    pub fn sync_last_frame(&self, dir: &DataDir, format: DataFormat) -> Result<()> {
        let Some((position, bytes)) = &self.last_frame else { return Ok(()) };
        let path = get_file_path(dir, format, position.file);
        let file = dir.disk.open(&path).with_context("open", &path)?;
        file.write_at(bytes, position.offset).with_context("write", &path)?;
        file.sync().with_context("sync", &path)
    }
}

/// A read-only cursor over the journal's files.
pub(in crate::store) struct Replay {
    reader: FrameReader,
    format: DataFormat,
    /// The files that can contain frames after the start.
    files: Vec<u64>,
    first_commit: CommitNumber,
    synced_commits: CommitNumber,
    /// The entries that a later frame may still supersede, each with the position of its frame.
    uncommitted: VecDeque<(JournalPosition, JournalEntry)>,
    pub limit: Option<ReplayLimit>,
    pub terms: TermIndex,
    pub end: JournalEnd,
}

impl Replay {
    pub fn open(dir: &Arc<DataDir>, format: DataFormat, manifest: &Manifest) -> Result<Self> {
        let start = JournalPosition::from_manifest(manifest, format);
        let files = match format {
            DataFormat::V1 => vec![start.file, start.rotate().file],
            DataFormat::V2 => list_file_numbers(dir, format)?,
        };
        Ok(Self {
            reader: FrameReader::new(dir, format, manifest.salt),
            format,
            files,
            first_commit: start.commit,
            synced_commits: CommitNumber(manifest.synced_commits),
            uncommitted: VecDeque::new(),
            limit: None,
            terms: TermIndex::new(start.commit.previous(), start.previous_term),
            end: JournalEnd { next: start, file_starts: vec![start], last_frame: None, torn_frame: None },
        })
    }

    /// Makes it corruption if the journal ends before `commit`, which is known to have been fsynced.
    pub fn require_commit(&mut self, commit: CommitNumber) {
        self.synced_commits = self.synced_commits.max(commit.next());
    }

    /// Calls `visit` with the records of every entry from `self.end` on that is not superseded, in order.
    /// Reports corruption if the manifest or a later frame proves that the journal continued beyond them.
    pub fn run(&mut self, visit: &mut RecordVisitor<'_>) -> Result<()> {
        let mut visit_entry =
            |entry: &JournalEntry| decode_records(&entry.records, |record| visit(entry.commit, record));
        self.read_frames(&mut visit_entry)?;
        self.replay_until(self.end.next.commit.previous(), &mut visit_entry)?;
        self.check_end()
    }

    /// Like [`Self::run`], but calls `visit` with the entries that are known to be committed, and returns the others.
    #[cfg(feature = "cluster")]
    pub fn scan(&mut self, visit: &mut EntryVisitor<'_>) -> Result<Vec<JournalEntry>> {
        self.read_frames(visit)?;
        self.replay_until(self.synced_commits.previous(), visit)?;
        self.check_end()?;
        Ok(self.uncommitted.drain(..).map(|(_, entry)| entry).collect())
    }

    fn read_frames(&mut self, visit: &mut EntryVisitor<'_>) -> Result<()> {
        while self.limit.is_none_or(|limit| self.end.next.frame < limit.end_frame)
            && let Some(frame) = self.read_next_frame()?
        {
            let committed = frame.header.committed;
            self.accept_frame(frame);
            self.replay_until(committed, visit)?;
        }
        Ok(())
    }

    fn check_end(&mut self) -> Result<()> {
        let next = self.end.next;
        let has_lost_frame = match self.limit {
            Some(limit) => next.frame < limit.end_frame,
            None => next.commit < self.synced_commits || self.find_later_frame()?.is_some(),
        };
        if has_lost_frame {
            return Err(self.reader.create_lost_error(next));
        }
        if self.limit.is_none() {
            self.end.torn_frame = self.reader.read_unverified(next)?.map(|(_, bytes)| bytes);
        }
        Ok(())
    }

    /// Returns the first frame after `self.end` that has a valid header. A repair resumes replay there.
    pub fn find_later_frame(&mut self) -> Result<Option<JournalPosition>> {
        let next = self.end.next;
        for file in self.files.iter().copied().filter(|file| *file >= next.file) {
            let from = if file == next.file { next } else { JournalPosition { file, offset: 0, ..next } };
            if let Some(position) = self.reader.find_later_frame(from)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn read_next_frame(&mut self) -> Result<Option<Frame>> {
        let next = self.end.next;
        match self.reader.read_frame(next)? {
            // Format 1 does not mark the last frame of a file.
            None if self.format == DataFormat::V1 && self.files.contains(&next.rotate().file) => {
                self.reader.read_frame(next.rotate())
            }
            frame => Ok(frame),
        }
    }

    fn accept_frame(&mut self, Frame { header, position, next, bytes, entries }: Frame) {
        while self.uncommitted.pop_back_if(|(_, entry)| entry.commit >= header.first_commit).is_some() {}
        for entry in &entries {
            self.terms.insert(entry.commit, entry.term);
        }
        let unreplayed = entries.into_iter().filter(|entry| entry.commit >= self.first_commit);
        self.uncommitted.extend(unreplayed.map(|entry| (position, entry)));
        if header.ends_file {
            self.end.file_starts.push(next);
        }
        self.end.next = next;
        self.end.last_frame = Some((position, bytes));
    }

    fn replay_until(&mut self, last_commit: CommitNumber, visit: &mut EntryVisitor<'_>) -> Result<()> {
        let last_commit = self.limit.map_or(last_commit, |limit| last_commit.min(limit.committed));
        while let Some((position, entry)) =
            self.uncommitted.pop_front_if(|(_, entry)| entry.commit <= last_commit)
        {
            visit(&entry)
                .map_err(|source| self.reader.create_record_error(position, entry.commit.0, source))?;
        }
        Ok(())
    }
}
