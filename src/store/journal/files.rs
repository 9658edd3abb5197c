//! The journal's numbered files: which are in use, and the spare that the next rotation takes.
//!
//! An fsync is much faster if the file does not grow, so the spare is either a file that a checkpoint has
//! freed, or a new one that is filled with zeros. Without a spare, the current file grows.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::format::{BLOCK_BYTES, get_file_path, list_file_numbers, remove_journal_files};
use super::position::{CommitNumber, JournalPosition};
use super::replay::JournalEnd;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::disk::DiskFile;
use crate::store::error::{IoContext, Result};

/// The number of full-size files in `journal_bytes`.
const FILES_PER_CHECKPOINT: u64 = 4;
/// The number of freed files that are kept for reuse.
const MAX_FREE_FILES: usize = 8;
/// New files grow by `GROWTH_FACTOR` from this size, so that a broker with little traffic stays small.
const MIN_FILE_BYTES: u64 = 1024 * 1024;
const GROWTH_FACTOR: u64 = 4;
const ZERO_CHUNK_BYTES: u64 = 256 * 1024;

pub(crate) struct JournalFiles {
    pub(in crate::store) dir: Arc<DataDir>,
    pub(super) salt: u32,
    /// The size at which a file is full.
    full_bytes: u64,
    state: Mutex<FilesState>,
}

struct FilesState {
    /// Where the manifest on disk starts replay.
    replay_start: JournalPosition,
    /// The start of each file in use. The last is the current file.
    file_starts: VecDeque<JournalPosition>,
    /// Every frame before this is fsynced.
    end: JournalPosition,
    /// The offset at which the current file is full.
    current_capacity: u64,
    spare: SpareState,
    /// Oldest first.
    free_files: VecDeque<u64>,
    /// Entries from this one on are kept for other members, as long as they fit in `max_retained_bytes`.
    retained_from: CommitNumber,
    max_retained_bytes: u64,
    /// The file of each [`JournalPin`].
    pinned_files: Vec<u64>,
}

impl FilesState {
    /// Whether nothing needs the oldest file any more.
    fn can_release_oldest(&self) -> bool {
        let Some(second) = self.file_starts.get(1) else { return false };
        let retained_bytes = self.replay_start.total_bytes.saturating_sub(self.file_starts[0].total_bytes);
        second.file <= self.replay_start.file
            && (second.commit <= self.retained_from || retained_bytes > self.max_retained_bytes)
            && self.pinned_files.iter().all(|pinned_file| second.file <= *pinned_file)
    }
}

/// Keeps a file and all later ones from being freed.
pub(crate) struct JournalPin {
    files: Arc<JournalFiles>,
    file: u64,
}

impl Drop for JournalPin {
    fn drop(&mut self) {
        let pinned_files = &mut self.files.state.lock().pinned_files;
        if let Some(index) = pinned_files.iter().position(|file| *file == self.file) {
            pinned_files.swap_remove(index);
        }
    }
}

enum SpareState {
    Absent,
    Ready(WritableFile),
    /// The writer has taken it, and is writing the last frame of the current file.
    Taken,
}

pub(super) struct WritableFile {
    pub file: Arc<dyn DiskFile>,
    capacity: u64,
}

impl JournalFiles {
    /// Takes over the files after a replay to `end`. Returns the current file too. The journal's directory
    /// must be fsynced, because this frees the files that only an earlier manifest needs.
    pub(super) fn open(
        dir: &Arc<DataDir>,
        salt: u32,
        end: &JournalEnd,
        journal_bytes: u64,
    ) -> Result<(Arc<Self>, WritableFile)> {
        let replay_start = end.file_starts[0];
        let numbers = list_file_numbers(dir, DataFormat::V2)?;
        let state = FilesState {
            replay_start,
            file_starts: end.file_starts.iter().copied().collect(),
            end: end.next,
            current_capacity: 0,
            spare: SpareState::Absent,
            retained_from: CommitNumber(u64::MAX),
            max_retained_bytes: 0,
            pinned_files: Vec::new(),
            free_files: numbers.iter().copied().filter(|number| *number < replay_start.file).collect(),
        };
        let full_bytes = (journal_bytes / FILES_PER_CHECKPOINT).next_multiple_of(BLOCK_BYTES as u64);
        let files = Self { dir: Arc::clone(dir), salt, full_bytes, state: Mutex::new(state) };
        for number in numbers.into_iter().filter(|number| *number > end.next.file) {
            files.remove_file(number)?;
        }
        let current = files.open_file(end.next.file)?;
        files.state.lock().current_capacity = current.capacity;
        Ok((Arc::new(files), current))
    }

    pub(in crate::store) fn get_path(&self, file: u64) -> PathBuf {
        get_file_path(&self.dir, DataFormat::V2, file)
    }

    pub(in crate::store) fn replay_start(&self) -> JournalPosition {
        self.state.lock().replay_start
    }

    pub(in crate::store) fn end(&self) -> JournalPosition {
        self.state.lock().end
    }

    pub(in crate::store) fn pin_replay_start(self: &Arc<Self>) -> (JournalPosition, JournalPin) {
        let mut state = self.state.lock();
        let replay_start = state.replay_start;
        (replay_start, self.pin_file(&mut state, replay_start.file))
    }

    /// Returns the last known position from which a scan finds the entry `commit`, unless its file was freed.
    /// `hints` are further positions.
    #[cfg(feature = "cluster")]
    pub(super) fn pin_position_before(
        self: &Arc<Self>,
        commit: CommitNumber,
        hints: &[JournalPosition],
    ) -> Option<(JournalPosition, JournalPin)> {
        let mut state = self.state.lock();
        let oldest_file = state.file_starts[0].file;
        let positions = state.file_starts.iter().chain([&state.replay_start]).chain(hints);
        let usable = positions.filter(|position| position.commit <= commit && position.file >= oldest_file);
        let position = *usable.max_by_key(|position| position.frame)?;
        Some((position, self.pin_file(&mut state, position.file)))
    }

    fn pin_file(self: &Arc<Self>, state: &mut FilesState, file: u64) -> JournalPin {
        state.pinned_files.push(file);
        JournalPin { files: Arc::clone(self), file }
    }

    /// Returns the first entry that the files still have.
    #[cfg(feature = "cluster")]
    pub fn get_first_commit(&self) -> CommitNumber {
        let state = self.state.lock();
        state.file_starts[0].commit.min(state.replay_start.commit)
    }

    /// Keeps the entries from `first_commit` on after a checkpoint, up to `max_bytes`. Returns whether
    /// [`Self::release_files`] would now free a file.
    #[cfg(feature = "cluster")]
    pub fn set_retention(&self, first_commit: CommitNumber, max_bytes: u64) -> bool {
        let mut state = self.state.lock();
        state.retained_from = first_commit;
        state.max_retained_bytes = max_bytes;
        state.can_release_oldest()
    }

    /// Returns the spare if the current file is full once it reaches `offset`.
    pub(super) fn take_spare_if_full(&self, offset: u64) -> Option<WritableFile> {
        let mut state = self.state.lock();
        if offset < state.current_capacity {
            return None;
        }
        match std::mem::replace(&mut state.spare, SpareState::Taken) {
            SpareState::Ready(spare) => {
                state.current_capacity = spare.capacity;
                Some(spare)
            }
            previous => {
                state.spare = previous;
                None
            }
        }
    }

    /// Records that the frames before `end` are fsynced.
    pub(super) fn set_end(&self, end: JournalPosition) {
        let mut state = self.state.lock();
        if end.file != state.end.file {
            state.file_starts.push_back(end);
            state.spare = SpareState::Absent;
        }
        state.end = end;
    }

    /// Whether there is no spare, and a quarter of the current file is used.
    pub(super) fn needs_spare(&self) -> bool {
        let state = self.state.lock();
        matches!(state.spare, SpareState::Absent) && state.end.offset >= state.current_capacity / 4
    }

    /// Renames a free file to be the spare, and returns `false` if there is none. Blocks. Call it from one
    /// thread only, and only if [`Self::needs_spare`].
    pub(super) fn recycle_spare(&self) -> Result<bool> {
        let Some(free_number) = self.state.lock().free_files.front().copied() else { return Ok(false) };
        let spare = self.open_file(free_number)?;
        let path = self.get_path(self.end().rotate().file);
        self.dir.disk.rename(&self.get_path(free_number), &path).with_context("create", &path)?;
        self.state.lock().free_files.pop_front();
        self.install_spare(spare).map(|()| true)
    }

    /// Like [`Self::recycle_spare`], with a new file. It stays empty if its size would exceed `max_bytes`: a
    /// checkpoint frees only whole files, so the journal must also rotate while disk space is low.
    pub(super) fn create_spare(&self, max_bytes: u64) -> Result<()> {
        let path = self.get_path(self.end().rotate().file);
        let current_capacity = self.state.lock().current_capacity;
        let capacity = (current_capacity * GROWTH_FACTOR).max(MIN_FILE_BYTES).min(self.full_bytes);
        let file = self.dir.disk.create(&path).with_context("create", &path)?;
        if capacity > max_bytes {
            return self.install_spare(WritableFile { file, capacity });
        }
        let zeros = vec![0; ZERO_CHUNK_BYTES.min(capacity) as usize];
        for offset in (0..capacity).step_by(zeros.len()) {
            let chunk = &zeros[..zeros.len().min((capacity - offset) as usize)];
            file.write_at(chunk, offset).with_context("write", &path).inspect_err(|_| {
                // If this fails too, the next attempt or startup replaces the file.
                let _ = self.dir.disk.remove_file(&path);
            })?;
        }
        file.sync().with_context("sync", &path)?;
        self.install_spare(WritableFile { file, capacity })
    }

    fn install_spare(&self, spare: WritableFile) -> Result<()> {
        // Otherwise a power failure could lose the file's name after a frame in it was confirmed.
        self.dir.sync_path(&self.dir.journal_dir())?;
        self.state.lock().spare = SpareState::Ready(spare);
        Ok(())
    }

    /// Records that the fsynced manifest starts replay at `replay_start`.
    pub(in crate::store) fn set_replay_start(&self, replay_start: JournalPosition) {
        self.state.lock().replay_start = replay_start;
    }

    /// Frees the files before the replay start that are neither retained nor pinned. Blocks.
    pub(in crate::store) fn release_files(&self) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            let freed = state.can_release_oldest().then(|| state.file_starts.pop_front()).flatten();
            drop(state);
            let Some(JournalPosition { file: number, .. }) = freed else { return Ok(()) };
            let path = self.get_path(number);
            let size = self.dir.disk.open(&path).and_then(|file| file.size());
            let is_reusable = size.is_ok_and(|size| (self.full_bytes..=2 * self.full_bytes).contains(&size));
            let mut state = self.state.lock();
            if is_reusable && state.free_files.len() < MAX_FREE_FILES {
                state.free_files.push_back(number);
            } else {
                drop(state);
                self.remove_file(number)?;
            }
        }
    }

    /// Empties the current file and removes all others. The manifest must start replay at its offset 0.
    pub(in crate::store) fn clear(&self) -> Result<()> {
        let current = self.end().file;
        self.open_file(current)?.file.truncate(0).with_context("truncate", &self.get_path(current))?;
        remove_journal_files(&self.dir, DataFormat::V2, Some(current))
    }

    fn open_file(&self, number: u64) -> Result<WritableFile> {
        let path = self.get_path(number);
        let file = self.dir.disk.open(&path).with_context("open", &path)?;
        let capacity = file.size().with_read_context(&path)?.min(self.full_bytes);
        Ok(WritableFile { file, capacity })
    }

    fn remove_file(&self, number: u64) -> Result<()> {
        let path = self.get_path(number);
        self.dir.disk.remove_file(&path).with_context("remove", &path)
    }
}
