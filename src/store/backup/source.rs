//! Reads the parts of one backup from the store's files.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use super::part::{BackupPart, FileChunk, PartKind};
use crate::store::catalog::CatalogImage;
use crate::store::disk::{Disk, DiskFile};
use crate::store::error::{IoContext, Result};
use crate::store::journal::{JournalFiles, JournalPosition};
use crate::store::manifest::Manifest;
use crate::store::segment::SegmentFile;
use crate::store::snapshot::Snapshot;

const CHUNK_BYTES: u64 = 1024 * 1024;

/// Yields the catalog, the journal, the segments and the manifest, in that order. Its owner must keep the journal
/// pinned while [`Self::needs_journal`].
pub(super) struct BackupSource {
    disk: Arc<dyn Disk>,
    catalog_image: Option<CatalogImage>,
    ranges: VecDeque<FileRange>,
    /// The file of the first range.
    open_file: Option<Arc<dyn DiskFile>>,
    manifest: Option<Manifest>,
}

/// The unread bytes of one file.
struct FileRange {
    path: PathBuf,
    /// `None` for a journal file. The reference keeps the segment from being removed.
    segment: Option<Arc<SegmentFile>>,
    file_number: u64,
    offset: u64,
    /// `None` is EOF.
    end: Option<u64>,
}

impl BackupSource {
    /// `snapshot` replays the journal from `start`. The backup ends at `end`.
    pub fn new(
        disk: &Arc<dyn Disk>,
        catalog_image: CatalogImage,
        journal_files: &JournalFiles,
        start: JournalPosition,
        end: JournalPosition,
        snapshot: Snapshot,
    ) -> Self {
        let journal_ranges = (start.file..=end.file).map(|file_number| FileRange {
            path: journal_files.get_path(file_number),
            segment: None,
            file_number,
            offset: if file_number == start.file { start.offset } else { 0 },
            end: (file_number == end.file).then_some(end.offset),
        });
        let segment_ranges = snapshot.segments().map(|segment| FileRange {
            path: segment.file.path(),
            segment: Some(Arc::clone(&segment.file)),
            file_number: segment.file.key.number,
            offset: 0,
            end: Some(segment.file_bytes),
        });
        let ranges = journal_ranges.chain(segment_ranges).collect();
        Self {
            disk: Arc::clone(disk),
            catalog_image: Some(catalog_image),
            ranges,
            open_file: None,
            manifest: Some(snapshot.manifest),
        }
    }

    pub fn needs_journal(&self) -> bool {
        self.ranges.front().is_some_and(|range| range.segment.is_none())
    }

    /// Returns `None` after the last part. Blocks.
    pub fn read_part(&mut self) -> Result<Option<BackupPart>> {
        let kind = if let Some(image) = self.catalog_image.take() {
            Some(PartKind::Catalog(image))
        } else if let Some(chunk) = self.read_chunk()? {
            Some(PartKind::Chunk(chunk))
        } else {
            self.manifest.take().map(PartKind::Manifest)
        };
        Ok(kind.map(|kind| BackupPart { kind: Some(kind) }))
    }

    /// An empty range still yields a chunk, which creates the file.
    fn read_chunk(&mut self) -> Result<Option<FileChunk>> {
        let Some(range) = self.ranges.front_mut() else { return Ok(None) };
        let path = &range.path;
        let file = self.open_file.take().map_or_else(|| self.disk.open(path).with_read_context(path), Ok)?;
        let end = range.end.map_or_else(|| file.size().with_read_context(path), Ok)?;
        let mut bytes = vec![0; end.saturating_sub(range.offset).min(CHUNK_BYTES) as usize];
        file.read_range(path, &mut bytes, range.offset)?;
        let chunk = FileChunk {
            queue_id: range.segment.as_ref().map(|segment| segment.key.queue_id.0),
            file_number: range.file_number,
            offset: range.offset,
            bytes: bytes.into(),
        };
        range.offset += CHUNK_BYTES;
        if range.offset < end {
            self.open_file = Some(file);
        } else {
            self.ranges.pop_front();
        }
        Ok(Some(chunk))
    }
}
