//! Replays the readable part of a journal: across gaps, and without a manifest if necessary.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::catch_corruption;
use super::image::{MemoryDisk, read_file_lossy};
use crate::model::format_count;
use crate::store::checksum::{compute_checksum, derive_salt};
use crate::store::dir::{DataDir, DataFormat};
use crate::store::error::{Corruption, Result, StoreError};
use crate::store::journal::format::{BLOCK_BYTES, FrameHeader, get_file_path, list_file_numbers};
use crate::store::journal::{CommitNumber, JournalEnd, RecordVisitor, Replay};
use crate::store::manifest::Manifest;

const LOSS: &str = "messages and declarations that were only there are lost, and messages that were acked \
    there will be delivered again";

/// A copy of the journal's files in memory.
pub(super) struct JournalImage {
    pub format: DataFormat,
    /// By the number in the file's name.
    pub files: BTreeMap<u64, Bytes>,
}

impl JournalImage {
    pub fn read(dir: &DataDir, format: DataFormat) -> Result<Self> {
        let mut files = BTreeMap::new();
        for number in list_file_numbers(dir, format)? {
            files.extend(
                read_file_lossy(dir, &get_file_path(dir, format, number))?.map(|bytes| (number, bytes)),
            );
        }
        Ok(Self { format, files })
    }

    pub fn list_paths(&self, dir: &DataDir) -> Vec<PathBuf> {
        self.files.keys().map(|number| get_file_path(dir, self.format, *number)).collect()
    }

    /// Derives the salt from the first valid frame. Needed if the manifest and the catalog are both lost.
    pub fn find_salt(&self) -> Option<u32> {
        let header_bytes = FrameHeader::get_size(self.format);
        self.list_blocks().find_map(|bytes| {
            let salt = derive_salt(bytes.get(..header_bytes)?)?;
            let header = FrameHeader::decode(self.format, salt, bytes)?;
            let entries = bytes[header_bytes..].get(..header.entries_bytes as usize)?;
            (compute_checksum(salt, entries) == header.entries_crc).then_some(salt)
        })
    }

    /// Returns the highest number of a file, or in the header of a frame.
    pub fn find_last_file(&self, salt: u32) -> u64 {
        let headers = self.list_blocks().filter_map(|bytes| FrameHeader::decode(self.format, salt, bytes));
        headers.map(|header| header.file).chain(self.files.keys().copied()).max().unwrap_or(0)
    }

    /// Returns a substitute for a lost manifest. No frame has the number 0, so replay starts with the first
    /// frame that it finds.
    pub fn infer_manifest(&self, salt: u32) -> Manifest {
        let file = match self.format {
            DataFormat::V1 => self.find_last_file(salt).saturating_sub(1),
            DataFormat::V2 => self.files.keys().copied().next().unwrap_or(1),
        };
        Manifest { salt, file, ..Manifest::default() }
    }

    /// Calls `visit` with the records of every valid commit, and appends each gap to `problems`.
    /// `synced_commit` is known to have been fsynced.
    pub fn replay(
        &self,
        dir: &DataDir,
        manifest: &Manifest,
        synced_commit: CommitNumber,
        problems: &mut Vec<String>,
        visit: &mut RecordVisitor<'_>,
    ) -> Result<JournalEnd> {
        let files = self.list_paths(dir).into_iter().zip(self.files.values().cloned()).collect();
        let image_dir = DataDir::new(Arc::new(MemoryDisk(files)), &dir.root);
        let mut replay = Replay::open(&image_dir, self.format, manifest)?;
        replay.require_commit(synced_commit);
        loop {
            let result = catch_corruption(replay.run(visit))?;
            let first_lost = replay.end.next;
            let expected_files = match self.format {
                DataFormat::V1 => vec![0, 1],
                DataFormat::V2 => vec![first_lost.file],
            };
            for number in expected_files.into_iter().filter(|number| !self.files.contains_key(number)) {
                let error =
                    StoreError::corrupt(&get_file_path(dir, self.format, number), Corruption::FileMissing);
                let problem = format!("{error}; {LOSS}");
                problems.extend((!problems.contains(&problem)).then_some(problem));
            }
            let Err(error) = result else { break };
            let later_frame = replay.find_later_frame()?;
            let extent = match later_frame {
                Some(later_frame) => {
                    let commit_count = later_frame.commit.0.saturating_sub(first_lost.commit.0);
                    format!("the gap is {} long", format_count(commit_count, "commit"))
                }
                None => "nothing after it can be read".into(),
            };
            if first_lost.frame > 0 {
                problems.push(format!("{error}; {extent}; {LOSS}"));
            }
            let Some(later_frame) = later_frame else { break };
            replay.end.next = later_frame;
        }
        Ok(replay.end)
    }

    /// The suffix of each file at every block boundary, where a frame can start.
    fn list_blocks(&self) -> impl Iterator<Item = &[u8]> {
        self.files
            .values()
            .flat_map(|file| (0..file.len()).step_by(BLOCK_BYTES).map(|offset| &file[offset..]))
    }
}
