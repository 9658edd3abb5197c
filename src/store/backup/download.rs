//! A backup that a client reads as an archive, one chunk for each request.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::archive::ArchiveEncoder;
use super::part::BackupPart;
use super::source::BackupSource;
use super::writer::BackupWriter;
use crate::model::{Error, Result};
use crate::store::error::stopped_error;
use crate::store::journal::JournalPin;
use crate::threads::{BackgroundTask, Timer, Timestamp};

const MAX_CHUNK_BYTES: usize = 1024 * 1024;
/// Without it, a client that stops reading would pin the journal until the disk is full.
const IDLE_TIMEOUT_SECONDS: u64 = 300;

/// The first read fixes the backup's contents. Dropping it releases the files that are still unread.
pub(crate) struct BackupDownload {
    /// Chosen by the client, to distinguish the backups of one connection.
    pub id: u64,
    writer: Weak<BackupWriter>,
    timer: Timer,
    state: Mutex<DownloadState>,
    idle_task: BackgroundTask,
}

enum DownloadState {
    NotStarted,
    Running(Box<Transfer>),
    /// The error is the result of every further read.
    Ended(Error),
}

struct Transfer {
    source: BackupSource,
    journal_pin: Option<JournalPin>,
    encoder: ArchiveEncoder,
    next_offset: u64,
    idle_deadline: Timestamp,
}

impl BackupDownload {
    pub(in crate::store) fn new(writer: &Arc<BackupWriter>, id: u64) -> Arc<Self> {
        let download = Arc::new(Self {
            id,
            writer: Arc::downgrade(writer),
            timer: writer.timer.clone(),
            state: Mutex::new(DownloadState::NotStarted),
            idle_task: BackgroundTask::unbound(&writer.timer, &writer.pool),
        });
        download.idle_task.bind(&download, Self::end_if_idle);
        download
    }

    /// Returns the archive's bytes from `offset`, which must be the end of the previous chunk. They are empty at
    /// the end of the archive. Blocks.
    pub fn read_chunk(&self, offset: u64) -> Result<Bytes> {
        let mut state = self.state.lock();
        let result = self.advance_state(&mut state, offset);
        match (&result, &mut *state) {
            (Ok(chunk), DownloadState::Running(transfer)) if !chunk.is_empty() => {
                transfer.idle_deadline = self.timer.now().plus(IDLE_TIMEOUT_SECONDS * 1000);
                self.idle_task.request_at(transfer.idle_deadline);
            }
            (Ok(_), _) => *state = DownloadState::Ended(Error::Invalid("the backup is complete".into())),
            (Err(error), _) => *state = DownloadState::Ended(error.clone()),
        }
        result
    }

    fn advance_state(&self, state: &mut DownloadState, offset: u64) -> Result<Bytes> {
        let writer = self.writer.upgrade().ok_or_else(stopped_error)?;
        match state {
            DownloadState::NotStarted => {
                *state = DownloadState::Running(Box::new(Transfer::start(&writer)?));
                self.advance_state(state, offset)
            }
            DownloadState::Running(transfer) => {
                let result = transfer.read_chunk(offset);
                // After the read: the store that succeeds a stopped one reuses files regardless of these pins.
                writer.check_running()?;
                result
            }
            DownloadState::Ended(error) => Err(error.clone()),
        }
    }

    fn end_if_idle(self: &Arc<Self>) {
        // A read holds the lock while it waits for the disk, and the store's threads must not wait with it.
        let Some(mut state) = self.state.try_lock() else {
            return self.idle_task.request_in(IDLE_TIMEOUT_SECONDS * 1000);
        };
        let DownloadState::Running(transfer) = &*state else { return };
        if self.timer.now() < transfer.idle_deadline {
            return self.idle_task.request_at(transfer.idle_deadline);
        }
        let reason = format!(
            "the backup was cancelled after {} bytes, because its client read nothing for {IDLE_TIMEOUT_SECONDS} s",
            transfer.next_offset
        );
        log::warn!("{reason}");
        *state = DownloadState::Ended(Error::OverLimit(reason));
    }
}

impl Transfer {
    fn start(writer: &BackupWriter) -> Result<Self> {
        let (source, journal_pin) = writer.start_backup()?;
        let mut encoder = ArchiveEncoder::new();
        encoder.append_part(&BackupPart::from_clock(writer.timer.clock().read()));
        Ok(Self {
            source,
            journal_pin: Some(journal_pin),
            encoder,
            next_offset: 0,
            idle_deadline: Timestamp::NEVER,
        })
    }

    fn read_chunk(&mut self, offset: u64) -> Result<Bytes> {
        if offset != self.next_offset {
            let expected = self.next_offset;
            return Err(Error::Invalid(format!("invalid backup offset {offset}: expected {expected}")));
        }
        while self.encoder.output.len() < MAX_CHUNK_BYTES
            && let Some(part) = self.source.read_part()?
        {
            self.encoder.append_part(&part);
        }
        if !self.source.needs_journal() {
            self.journal_pin = None;
        }
        let output = &mut self.encoder.output;
        let chunk = output.split_to(output.len().min(MAX_CHUNK_BYTES)).freeze();
        self.next_offset += chunk.len() as u64;
        Ok(chunk)
    }
}
