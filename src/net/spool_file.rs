//! One unlinked file that holds bytes for slow peers, so that those take no memory.
//!
//! It is divided into blocks, and truncated whenever none is in use. It is never fsynced.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

const FILE_NAME: &str = "spool.tmp";

pub(crate) struct SpoolFile {
    path: PathBuf,
    /// The free disk space that an append must leave.
    min_free_bytes: u64,
    blocks: Mutex<BlockAllocator>,
}

#[derive(Default)]
struct BlockAllocator {
    /// Created by the first append.
    file: Option<Arc<File>>,
    block_count: u64,
    free_indexes: Vec<u64>,
}

/// A byte queue in the [`SpoolFile`]. Dropping it frees its blocks.
pub(crate) struct SpooledBytes {
    spool_file: Arc<SpoolFile>,
    /// The file offsets of the unread bytes. Each range is within one block.
    extents: VecDeque<Range<u64>>,
    length: usize,
}

impl SpoolFile {
    pub const BLOCK_BYTES: usize = 64 * 1024;

    pub fn new(directory: &Path, min_free_bytes: u64) -> Arc<Self> {
        Arc::new(Self { path: directory.join(FILE_NAME), min_free_bytes, blocks: Mutex::default() })
    }

    fn open_file(&self) -> io::Result<Arc<File>> {
        let mut blocks = self.blocks.lock();
        if let Some(file) = &blocks.file {
            return Ok(Arc::clone(file));
        }
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&self.path)?;
        fs::remove_file(&self.path)?;
        Ok(Arc::clone(blocks.file.insert(Arc::new(file))))
    }

    fn check_free_space(&self, file: &File, required_bytes: usize) -> io::Result<()> {
        let stats = rustix::fs::fstatvfs(file)?;
        let free_bytes = stats.f_bavail.saturating_mul(stats.f_frsize);
        if free_bytes.saturating_sub(required_bytes as u64) > self.min_free_bytes {
            return Ok(());
        }
        let message = format!(
            "cannot spool {required_bytes} bytes: {free_bytes} are free, and disk_free_limit is {}",
            self.min_free_bytes
        );
        Err(io::Error::new(ErrorKind::StorageFull, message))
    }

    /// Returns the block's file offset.
    fn allocate_block(&self) -> u64 {
        let mut blocks = self.blocks.lock();
        let index = blocks.free_indexes.pop().unwrap_or(blocks.block_count);
        blocks.block_count = blocks.block_count.max(index + 1);
        index * Self::BLOCK_BYTES as u64
    }

    fn free_blocks(&self, extents: impl IntoIterator<Item = Range<u64>>) {
        let mut blocks = self.blocks.lock();
        blocks.free_indexes.extend(extents.into_iter().map(|extent| extent.start / Self::BLOCK_BYTES as u64));
        if blocks.block_count > 0 && blocks.free_indexes.len() as u64 == blocks.block_count {
            *blocks = BlockAllocator { file: blocks.file.take(), ..BlockAllocator::default() };
            if let Some(Err(error)) = blocks.file.as_ref().map(|file| file.set_len(0)) {
                log::warn!("cannot truncate {}: {error}", self.path.display());
            }
        }
    }
}

impl SpooledBytes {
    pub fn new(spool_file: &Arc<SpoolFile>) -> Self {
        Self { spool_file: Arc::clone(spool_file), extents: VecDeque::new(), length: 0 }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Appends all of `slices`, or after an error none. Blocks on the disk.
    pub fn append(&mut self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let file = self.spool_file.open_file()?;
        let appended_bytes = slices.iter().map(|slice| slice.len()).sum();
        self.spool_file.check_free_space(&file, appended_bytes)?;
        let previous_extent_count = self.extents.len();
        self.write_blocks(&file, slices)
            .inspect(|()| self.length += appended_bytes)
            .inspect_err(|_| self.spool_file.free_blocks(self.extents.drain(previous_extent_count..)))
    }

    /// Appends up to a block of the first bytes to `output`, without removing them. Blocks on the disk.
    pub fn read_front(&self, output: &mut Vec<u8>) -> io::Result<()> {
        let Some(extent) = self.extents.front() else { return Ok(()) };
        let start = output.len();
        output.resize(start + (extent.end - extent.start) as usize, 0);
        self.spool_file.open_file()?.read_exact_at(&mut output[start..], extent.start)
    }

    /// Moves all bytes to the end of `output`. Blocks on the disk.
    pub fn read_to_end(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        while self.length > 0 {
            let previous_length = output.len();
            self.read_front(output)?;
            self.consume(output.len() - previous_length);
        }
        Ok(())
    }

    /// Removes the first `count` of the bytes that [`Self::read_front`] returns.
    pub fn consume(&mut self, count: usize) {
        let Some(extent) = self.extents.front_mut() else { return };
        self.length -= count;
        if extent.start + (count as u64) < extent.end {
            extent.start += count as u64;
        } else {
            self.spool_file.free_blocks(self.extents.pop_front());
        }
    }

    fn write_blocks(&mut self, file: &File, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let mut block = Vec::with_capacity(SpoolFile::BLOCK_BYTES);
        let mut write_block = |block: &[u8]| {
            let offset = self.spool_file.allocate_block();
            self.extents.push_back(offset..offset + block.len() as u64);
            file.write_all_at(block, offset)
        };
        for slice in slices {
            let mut unwritten = &slice[..];
            while !unwritten.is_empty() {
                let (fitting, rest) =
                    unwritten.split_at(unwritten.len().min(SpoolFile::BLOCK_BYTES - block.len()));
                block.extend_from_slice(fitting);
                unwritten = rest;
                if block.len() == SpoolFile::BLOCK_BYTES {
                    write_block(&block)?;
                    block.clear();
                }
            }
        }
        if block.is_empty() { Ok(()) } else { write_block(&block) }
    }
}

impl Drop for SpooledBytes {
    fn drop(&mut self) {
        self.spool_file.free_blocks(self.extents.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_in_steps(spooled: &mut SpooledBytes, step_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while spooled.len() > 0 {
            let mut front = Vec::new();
            spooled.read_front(&mut front).unwrap();
            front.truncate(step_bytes);
            spooled.consume(front.len());
            bytes.extend(front);
        }
        bytes
    }

    #[test]
    fn interleaved_queues_keep_their_bytes_and_leave_an_empty_file() {
        let directory = tempfile::tempdir().unwrap();
        let spool_file = SpoolFile::new(directory.path(), 0);
        let mut queues = [(); 2].map(|()| (SpooledBytes::new(&spool_file), Vec::new()));
        for (index, length) in [1, 200_000, SpoolFile::BLOCK_BYTES, 0, 70_000, 3].into_iter().enumerate() {
            let bytes: Vec<u8> = (0..length).map(|offset| (offset % 251 + index) as u8).collect();
            let (spooled, expected) = &mut queues[index % 2];
            let (first, second) = bytes.split_at(length / 3);
            spooled.append(&[IoSlice::new(first), IoSlice::new(second)]).unwrap();
            expected.extend(bytes);
        }
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
        for (spooled, expected) in &mut queues {
            assert!(read_in_steps(spooled, 50_000) == *expected);
        }
        assert_eq!(spool_file.open_file().unwrap().metadata().unwrap().len(), 0);
    }

    #[test]
    fn append_fails_below_the_free_space_limit() {
        let directory = tempfile::tempdir().unwrap();
        let mut spooled = SpooledBytes::new(&SpoolFile::new(directory.path(), u64::MAX));
        assert_eq!(spooled.append(&[IoSlice::new(b"a")]).unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(spooled.len(), 0);
    }
}
