//! A segment file: an append-only sequence of one sub-log's entries, in ascending order of position.

mod format;
mod record_groups;
#[cfg(feature = "cli")]
mod salvage;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use self::format::{
    FILE_HEADER_BYTES, INDEX_ENTRY_BYTES, IndexEntry, MAX_RUN_RECORDS, RECORD_HEADER_BYTES, RUN_HEADER_BYTES,
    decode_index, decode_record, encode_file_header, encode_run, find_record,
};
use self::record_groups::RecordGroups;
#[cfg(feature = "cli")]
pub(super) use self::salvage::Salvage;
use super::dir::{DataDir, Durability, SegmentKey};
use super::disk::DiskFile;
use super::entry::{Entry, Position};
use super::error::{Corruption, IoContext, Result, StoreError};

/// Requested records that are closer together than this are fetched with one read.
const MAX_READ_GAP_BYTES: u64 = 2048;

/// The checkpointer removes a file only when it holds the last `Arc` of this.
pub(super) struct SegmentFile {
    dir: Arc<DataDir>,
    pub key: SegmentKey,
    durability: Durability,
    pub salt: u32,
    runs: Mutex<RunTable>,
}

/// The offsets of the runs, filled lazily as reads advance through the file.
struct RunTable {
    known_runs: Vec<KnownRun>,
    next_offset: u64,
}

struct KnownRun {
    last_position: Position,
    offset: u64,
    /// Set by the first read of a single record, as when delays elapse out of order.
    groups: Option<Box<RecordGroups>>,
}

impl RunTable {
    fn new() -> Self {
        Self { known_runs: Vec::new(), next_offset: FILE_HEADER_BYTES as u64 }
    }

    /// Returns the first known run that ends at or after `position`.
    fn find_run(&mut self, position: Position) -> Option<&mut KnownRun> {
        let run_number = self.known_runs.partition_point(|run| run.last_position < position);
        self.known_runs.get_mut(run_number)
    }

    /// Returns the file range of the record group of `positions[0]`, unless its run has more of `positions`.
    fn find_single_record_group(&mut self, positions: &[Position]) -> Option<Range<u64>> {
        let run = self.find_run(positions[0])?;
        let is_single = positions.get(1).is_none_or(|next| *next > run.last_position);
        run.groups.as_ref().filter(|_| is_single)?.find_group(positions[0])
    }

    fn store_groups(&mut self, index: &[IndexEntry]) {
        if let Some(run) = self.find_run(index[0].position) {
            run.groups = RecordGroups::from_index(index).map(Box::new);
        }
    }
}

impl SegmentFile {
    pub fn new(dir: &Arc<DataDir>, key: SegmentKey, durability: Durability, salt: u32) -> Arc<Self> {
        let runs = Mutex::new(RunTable::new());
        Arc::new(Self { dir: Arc::clone(dir), key, durability, salt, runs })
    }

    pub fn path(&self) -> PathBuf {
        self.dir.segment_path(self.key, self.durability)
    }

    pub fn open(&self) -> Result<Arc<dyn DiskFile>> {
        self.dir.get_or_open_segment(self.key, || {
            self.dir.disk.open(&self.path()).with_read_context(&self.path())
        })
    }

    pub fn remove(&self) -> Result<()> {
        self.dir.close_segment(self.key);
        let path = self.path();
        self.dir.disk.remove_file(&path).ignore_not_found().with_context("remove", &path).map(drop)
    }

    /// Frees the offsets of the runs, unless a read is using them. Does not block.
    pub fn release_run_table(&self) {
        if let Some(mut runs) = self.runs.try_lock() {
            *runs = RunTable::new();
        }
    }

    /// Writes `entries` at `offset` without fsync, and returns the new length. Offset 0 creates the file.
    pub fn append(&self, offset: u64, entries: &[(Position, Entry)]) -> Result<u64> {
        let max_overhead = RUN_HEADER_BYTES + INDEX_ENTRY_BYTES + RECORD_HEADER_BYTES;
        let capacity: usize =
            entries.iter().map(|(_, entry)| entry.envelope.as_bytes().len() + max_overhead).sum();
        let mut output = Vec::with_capacity(capacity + FILE_HEADER_BYTES);
        let file = if offset == 0 {
            output.extend_from_slice(&encode_file_header(self.salt));
            self.dir.get_or_open_segment(self.key, || self.create())?
        } else {
            self.open()?
        };
        for run in entries.chunks(MAX_RUN_RECORDS) {
            encode_run(self.salt, run, &mut output);
        }
        file.write_at(&output, offset).map_err(|source| StoreError::io("write", &self.path(), source))?;
        Ok(offset + output.len() as u64)
    }

    /// Appends the entries at `positions` to `entries`, and subtracts their size from `budget_bytes` until
    /// that is 0. `positions` must be ascending and all in this file.
    pub fn read(
        &self,
        file_bytes: u64,
        positions: &[Position],
        budget_bytes: &mut usize,
        entries: &mut Vec<(Position, Entry)>,
    ) -> Result<()> {
        self.read_reserved(file_bytes, positions, budget_bytes, entries, &mut |_| true)
    }

    /// As [`Self::read`], but passes the size of each buffer to `reserve` before allocating it. If that
    /// returns false, it sets `budget_bytes` to 0 and stops.
    pub fn read_reserved(
        &self,
        file_bytes: u64,
        mut positions: &[Position],
        budget_bytes: &mut usize,
        entries: &mut Vec<(Position, Entry)>,
        reserve: &mut dyn FnMut(usize) -> bool,
    ) -> Result<()> {
        let file = self.open()?;
        let mut group_buffer = Vec::new();
        while *budget_bytes > 0
            && let Some(&first) = positions.first()
        {
            if let Some((entry, record_bytes)) = self.read_from_group(&*file, positions, &mut group_buffer) {
                if !reserve(record_bytes) {
                    *budget_bytes = 0;
                    return Ok(());
                }
                entries.push((first, entry));
                positions = &positions[1..];
                *budget_bytes = budget_bytes.saturating_sub(record_bytes);
                continue;
            }
            let index = self.find_run_index(&*file, file_bytes, first)?;
            let mut selected = Vec::with_capacity(index.len().min(positions.len()));
            for &record in &index {
                if *budget_bytes > 0 && positions.first() == Some(&record.position) {
                    positions = &positions[1..];
                    *budget_bytes = budget_bytes.saturating_sub(record.record_bytes as usize);
                    selected.push(record);
                }
            }
            if selected.is_empty() {
                return Err(self.corruption_error(Corruption::PositionNotIndexed { position: first.0 }));
            }
            if selected.len() == 1 && index.len() > 1 {
                self.runs.lock().store_groups(&index);
            }
            for span in selected.chunk_by(|left, right| right.offset - left.end_offset() < MAX_READ_GAP_BYTES)
            {
                if !reserve((span[span.len() - 1].end_offset() - span[0].offset) as usize) {
                    *budget_bytes = 0;
                    return Ok(());
                }
                self.read_span(&*file, span, entries)?;
            }
        }
        Ok(())
    }

    /// Calls `visit` with every index entry, without decoding any record.
    pub fn scan_index(&self, file_bytes: u64, mut visit: impl FnMut(IndexEntry)) -> Result<()> {
        let file = self.open()?;
        let mut offset = FILE_HEADER_BYTES as u64;
        while offset < file_bytes {
            for record in self.read_index(&*file, file_bytes, offset)? {
                offset = record.end_offset();
                visit(record);
            }
        }
        Ok(())
    }

    /// Checks that the file has at least `expected_bytes`, and returns its size.
    pub fn verify_size(&self, expected_bytes: u64) -> Result<u64> {
        let actual_bytes = self.open()?.size().with_read_context(&self.path())?;
        if actual_bytes < expected_bytes {
            return Err(self.corruption_error(Corruption::Truncated { actual_bytes, expected_bytes }));
        }
        Ok(actual_bytes)
    }

    /// Checks the magic number and the salt.
    #[cfg(feature = "cli")]
    pub fn verify_header(&self) -> Result<()> {
        let mut header = [0; FILE_HEADER_BYTES];
        self.read_range(&*self.open()?, &mut header, 0)?;
        if header != encode_file_header(self.salt) {
            return Err(self.corruption_error(Corruption::SegmentHeader));
        }
        Ok(())
    }

    fn create(&self) -> Result<Arc<dyn DiskFile>> {
        let disk = &self.dir.disk;
        let queue_dir = self.dir.queue_dir(self.key.queue_id, self.durability);
        disk.create_dir(&queue_dir)
            .and_then(|()| disk.create(&self.path()))
            .with_context("create", &self.path())
    }

    /// Returns the entry at `positions[0]` and its record's size, if one read of its record group yields it. After
    /// any failure, the caller reads through the index, which identifies the error.
    fn read_from_group(
        &self,
        file: &dyn DiskFile,
        positions: &[Position],
        buffer: &mut Vec<u8>,
    ) -> Option<(Entry, usize)> {
        let group = self.runs.lock().find_single_record_group(positions)?;
        buffer.resize((group.end - group.start) as usize, 0);
        file.read_at(buffer, group.start).ok()?;
        let record = find_record(buffer, positions[0])?;
        let (_, entry) = decode_record(self.salt, Bytes::copy_from_slice(record))?;
        Some((entry, record.len()))
    }

    /// Returns the index of the first run that ends at or after `position`.
    fn find_run_index(
        &self,
        file: &dyn DiskFile,
        file_bytes: u64,
        position: Position,
    ) -> Result<Vec<IndexEntry>> {
        let mut runs = self.runs.lock();
        if let Some(run) = runs.find_run(position) {
            return self.read_index(file, file_bytes, run.offset);
        }
        loop {
            let offset = runs.next_offset;
            let index = self.read_index(file, file_bytes, offset)?;
            let last = index[index.len() - 1];
            runs.known_runs.push(KnownRun { last_position: last.position, offset, groups: None });
            runs.next_offset = last.end_offset();
            if last.position >= position {
                return Ok(index);
            }
        }
    }

    /// Returns the index of the run at `offset`. It is never empty.
    fn read_index(&self, file: &dyn DiskFile, file_bytes: u64, offset: u64) -> Result<Vec<IndexEntry>> {
        let mut buffer = [0; RUN_HEADER_BYTES + MAX_RUN_RECORDS * INDEX_ENTRY_BYTES];
        let length = file_bytes.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.read_range(file, &mut buffer[..length], offset)?;
        decode_index(self.salt, &buffer[..length], offset..file_bytes)
            .ok_or_else(|| self.corruption_error(Corruption::IndexChecksum { offset }))
    }

    /// Reads the records of `span` with one system call, and appends them to `entries`.
    fn read_span(
        &self,
        file: &dyn DiskFile,
        span: &[IndexEntry],
        entries: &mut Vec<(Position, Entry)>,
    ) -> Result<()> {
        let start = span[0].offset;
        let mut buffer = vec![0; (span[span.len() - 1].end_offset() - start) as usize];
        self.read_range(file, &mut buffer, start)?;
        let buffer = Bytes::from(buffer);
        for record in span {
            let bytes =
                buffer.slice((record.offset - start) as usize..(record.end_offset() - start) as usize);
            match decode_record(self.salt, bytes) {
                Some((position, entry)) if position == record.position => entries.push((position, entry)),
                _ => {
                    let corruption =
                        Corruption::RecordChecksum { offset: record.offset, position: record.position.0 };
                    return Err(self.corruption_error(corruption));
                }
            }
        }
        Ok(())
    }

    /// Builds the path only on failure, which keeps an allocation off the read path.
    fn read_range(&self, file: &dyn DiskFile, buffer: &mut [u8], offset: u64) -> Result<()> {
        file.read_at(buffer, offset)
            .map_err(|source| StoreError::from_read(&self.path(), offset, buffer.len(), source))
    }

    fn corruption_error(&self, corruption: Corruption) -> StoreError {
        StoreError::corrupt(&self.path(), corruption)
    }
}
