//! Appends frames to the journal's files, one fsync at a time.

use std::sync::Arc;

use super::files::{JournalFiles, WritableFile};
use super::format::{BLOCK_BYTES, FRAME_HEADER_BYTES, FrameHeader, RECORDS_OFFSET, encode_entry_header};
use super::position::{CommitNumber, JournalPosition};
use super::replay::JournalEnd;
use crate::store::checksum::compute_checksum;
use crate::store::dir::DataDir;
use crate::store::error::{Result, StoreError};

pub(crate) struct FrameWriter {
    files: Arc<JournalFiles>,
    current: WritableFile,
    next: JournalPosition,
}

/// What a frame's entries are.
struct FrameContents {
    first_commit: CommitNumber,
    last_commit: CommitNumber,
    last_term: u64,
    committed: CommitNumber,
}

/// Called when a write fails because the disk is full. Returns whether to retry it.
pub(super) type DiskFullHandler<'a> = dyn FnMut() -> bool + 'a;

impl FrameWriter {
    /// Opens the files for appending at `end`. The last frame and the journal's directory must be fsynced.
    pub(in crate::store) fn open(
        dir: &Arc<DataDir>,
        salt: u32,
        end: &JournalEnd,
        journal_bytes: u64,
    ) -> Result<Self> {
        let (files, current) = JournalFiles::open(dir, salt, end, journal_bytes)?;
        Ok(Self { files, current, next: end.next })
    }

    pub fn files(&self) -> &Arc<JournalFiles> {
        &self.files
    }

    /// Appends one entry that needs no replica to be committed. `buffer` holds `RECORDS_OFFSET` reserved
    /// bytes and then its records. `Ok` means that it is fsynced.
    pub(super) fn append_commit(
        &mut self,
        buffer: &mut Vec<u8>,
        on_disk_full: &mut DiskFullHandler<'_>,
    ) -> Result<()> {
        let JournalPosition { commit, previous_term, .. } = self.next;
        let entry_header = encode_entry_header(previous_term, buffer.len() - RECORDS_OFFSET, 0);
        buffer[FRAME_HEADER_BYTES..RECORDS_OFFSET].copy_from_slice(&entry_header);
        let contents = FrameContents {
            first_commit: commit,
            last_commit: commit,
            last_term: previous_term,
            committed: commit,
        };
        self.write_frame(buffer, &contents, on_disk_full)
    }

    /// Appends consecutive `entries`, which supersede those from the first one's number on. No later call may
    /// supersede an entry up to `committed`. `Ok` means that they are fsynced.
    #[cfg(feature = "cluster")]
    pub fn append_entries(
        &mut self,
        entries: &[super::format::JournalEntry],
        committed: CommitNumber,
        on_disk_full: &mut DiskFullHandler<'_>,
    ) -> Result<()> {
        let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(()) };
        let max_bytes: usize =
            entries.iter().map(|entry| RECORDS_OFFSET + entry.records.len() + entry.metadata.len()).sum();
        let mut buffer = Vec::with_capacity(max_bytes.next_multiple_of(BLOCK_BYTES));
        buffer.resize(FRAME_HEADER_BYTES, 0);
        for entry in entries {
            buffer.extend_from_slice(&encode_entry_header(
                entry.term,
                entry.records.len(),
                entry.metadata.len(),
            ));
            buffer.extend_from_slice(&entry.records);
            buffer.extend_from_slice(&entry.metadata);
        }
        let committed = committed.min(last.commit);
        let contents = FrameContents {
            first_commit: first.commit,
            last_commit: last.commit,
            last_term: last.term,
            committed,
        };
        self.write_frame(&mut buffer, &contents, on_disk_full)
    }

    /// `buffer` holds `FRAME_HEADER_BYTES` reserved bytes and then the entries. After an error, including a
    /// failed fsync, no further frame may be written.
    fn write_frame(
        &mut self,
        buffer: &mut Vec<u8>,
        contents: &FrameContents,
        on_disk_full: &mut DiskFullHandler<'_>,
    ) -> Result<()> {
        let JournalPosition { file, offset, frame, .. } = self.next;
        let frame_bytes = buffer.len().next_multiple_of(BLOCK_BYTES);
        let spare = self.files.take_spare_if_full(offset + frame_bytes as u64);
        let (header_bytes, entries) = buffer.split_at_mut(FRAME_HEADER_BYTES);
        let header = FrameHeader {
            entries_crc: compute_checksum(self.files.salt, entries),
            file,
            number: frame,
            entries_bytes: entries.len() as u64,
            first_commit: contents.first_commit,
            committed: contents.committed,
            ends_file: spare.is_some(),
        };
        header_bytes.copy_from_slice(&header.encode(self.files.salt));
        buffer.resize(frame_bytes, 0);

        while let Err(source) = self.current.file.write_at(buffer, offset) {
            let error = StoreError::io("write", &self.files.get_path(file), source);
            if !error.is_disk_full() || !on_disk_full() {
                return Err(error);
            }
        }
        self.current
            .file
            .sync()
            .map_err(|source| StoreError::io("sync", &self.files.get_path(file), source))?;

        self.next = self.next.advance(frame_bytes as u64, contents.last_commit, contents.last_term);
        if let Some(spare) = spare {
            self.current = spare;
            self.next = self.next.rotate();
        }
        self.files.set_end(self.next);
        Ok(())
    }
}
