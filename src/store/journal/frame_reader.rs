//! Reads and verifies single frames of the journal's files.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{BLOCK_BYTES, FrameHeader, JournalEntry, decode_entries, get_file_path};
use super::position::JournalPosition;
use crate::store::checksum::compute_checksum;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::disk::DiskFile;
use crate::store::error::{Corruption, IoContext, RecordError, Result, StoreError};

/// The read size when scanning for later frames.
const SCAN_CHUNK_BYTES: usize = 256 * BLOCK_BYTES;

pub(super) struct FrameReader {
    dir: Arc<DataDir>,
    format: DataFormat,
    salt: u32,
    open_file: Option<OpenFile>,
}

struct OpenFile {
    number: u64,
    path: PathBuf,
    file: Arc<dyn DiskFile>,
    size: u64,
}

/// A complete frame whose checksums are valid.
pub(super) struct Frame {
    pub header: FrameHeader,
    pub position: JournalPosition,
    pub next: JournalPosition,
    pub bytes: Bytes,
    pub entries: Vec<JournalEntry>,
}

impl FrameReader {
    pub fn new(dir: &Arc<DataDir>, format: DataFormat, salt: u32) -> Self {
        Self { dir: Arc::clone(dir), format, salt, open_file: None }
    }

    /// Returns `None` unless the expected frame is at `position` and complete. A missing file is corruption.
    pub fn read_frame(&mut self, position: JournalPosition) -> Result<Option<Frame>> {
        let Some((header, bytes)) = self.read_unverified(position)? else { return Ok(None) };
        let payload = bytes[FrameHeader::get_size(self.format)..]
            .get(..header.entries_bytes as usize)
            .filter(|payload| compute_checksum(self.salt, payload) == header.entries_crc);
        let Some(payload) = payload else { return Ok(None) };
        let entries = decode_entries(self.format, header.first_commit, &bytes.slice_ref(payload))
            .map_err(|source| self.create_record_error(position, header.first_commit.0, source))?;
        let Some(last) = entries.last().filter(|_| header.first_commit <= position.commit) else {
            return Ok(None);
        };
        let next = position.advance(bytes.len().next_multiple_of(BLOCK_BYTES) as u64, last.commit, last.term);
        let next = if header.ends_file { next.rotate() } else { next };
        Ok(Some(Frame { header, position, next, bytes, entries }))
    }

    /// Returns the frame at `position` if its header is valid. The bytes may be truncated by EOF.
    pub fn read_unverified(&mut self, position: JournalPosition) -> Result<Option<(FrameHeader, Bytes)>> {
        let Self { format, salt, .. } = *self;
        let OpenFile { path, file, size, .. } = self.open(position.file)?;
        let available = size.saturating_sub(position.offset);
        let mut bytes = vec![0; available.min(BLOCK_BYTES as u64) as usize];
        file.read_range(path, &mut bytes, position.offset)?;
        let is_expected =
            |header: &FrameHeader| (header.file, header.number) == (position.file, position.frame);
        let Some(header) = FrameHeader::decode(format, salt, &bytes).filter(is_expected) else {
            return Ok(None);
        };
        let Some(length) = header.padded_bytes(format) else { return Ok(None) };
        let read_bytes = bytes.len();
        bytes.resize(length.min(available) as usize, 0);
        file.read_range(path, &mut bytes[read_bytes..], position.offset + read_bytes as u64)?;
        Ok(Some((header, bytes.into())))
    }

    /// Returns the first frame in `from.file`, at or after `from.offset`, that has a valid header and a
    /// higher number than `from.frame`.
    pub fn find_later_frame(&mut self, from: JournalPosition) -> Result<Option<JournalPosition>> {
        let Self { format, salt, .. } = *self;
        let OpenFile { path, file, size, .. } = self.open(from.file)?;
        let is_later = |header: &FrameHeader| header.file == from.file && header.number > from.frame;
        let mut buffer = Vec::new();
        for start in (from.offset..*size).step_by(SCAN_CHUNK_BYTES) {
            buffer.resize((size - start).min(SCAN_CHUNK_BYTES as u64) as usize, 0);
            file.read_range(path, &mut buffer, start)?;
            for (offset, block) in (start..).step_by(BLOCK_BYTES).zip(buffer.chunks(BLOCK_BYTES)) {
                if let Some(header) = FrameHeader::decode(format, salt, block).filter(is_later) {
                    let FrameHeader { number: frame, first_commit: commit, .. } = header;
                    return Ok(Some(JournalPosition { offset, frame, commit, ..from }));
                }
            }
        }
        Ok(None)
    }

    /// Reports that a frame that was fsynced at `position` is invalid.
    pub fn create_lost_error(&self, position: JournalPosition) -> StoreError {
        let corruption = Corruption::CommitLost { commit: position.commit.0, offset: position.offset };
        StoreError::corrupt(&get_file_path(&self.dir, self.format, position.file), corruption)
    }

    pub fn create_record_error(
        &self,
        position: JournalPosition,
        commit: u64,
        source: RecordError,
    ) -> StoreError {
        let corruption = Corruption::CommitRecords { commit, offset: position.offset, source };
        StoreError::corrupt(&get_file_path(&self.dir, self.format, position.file), corruption)
    }

    fn open(&mut self, number: u64) -> Result<&OpenFile> {
        let open_file = match self.open_file.take().filter(|open_file| open_file.number == number) {
            Some(open_file) => open_file,
            None => {
                let path = get_file_path(&self.dir, self.format, number);
                let file = self.dir.disk.open(&path).with_read_context(&path)?;
                let size = file.size().with_read_context(&path)?;
                OpenFile { number, path, file, size }
            }
        };
        Ok(self.open_file.insert(open_file))
    }
}
