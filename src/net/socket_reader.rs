//! The read half of a connection: its buffer, its deadline and its heartbeats.
//!
//! The buffer grows only when received bytes have filled it, and shrinks when the connection is idle or
//! memory is low.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::SocketWriter;
use super::spool_file::{SpoolFile, SpooledBytes};
use super::stream::Stream;
use crate::memory::{MemoryBudget, MemoryCategory, Reservation};
use crate::model::{Error, Result};

const MIN_BUFFER_BYTES: usize = 512;
/// The size to which the buffer grows while reads keep filling it.
const MAX_BUFFER_BYTES: usize = 256 * 1024;
/// That size while frames are large, when a small buffer would repeatedly move the incomplete frame.
const MAX_LARGE_FRAME_BUFFER_BYTES: usize = 1024 * 1024;
/// That size while the memory budget is low.
const LOW_MEMORY_BUFFER_BYTES: usize = 16 * 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Buffers the bytes that have been read but not consumed. The caller bounds them by rejecting large
/// frames.
pub(crate) struct SocketReader {
    stream: Arc<Stream>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    deadline: Option<Instant>,
    heartbeat: Option<Heartbeat>,
    memory_budget: MemoryBudget,
    buffer_reservation: Reservation,
    /// A client has none.
    spool_file: Option<Arc<SpoolFile>>,
}

/// Input that [`SocketReader::spool_input`] has taken out of the stream.
pub(super) struct SpooledInput {
    bytes: SpooledBytes,
    /// The number of buffered bytes that precede it.
    offset: usize,
}

struct Heartbeat {
    interval: Duration,
    writer: SocketWriter,
    frame: Box<[u8]>,
    due_at: Instant,
}

impl SocketReader {
    pub(super) fn new(
        stream: Arc<Stream>,
        deadline: Instant,
        memory_budget: &MemoryBudget,
        spool_file: Option<&Arc<SpoolFile>>,
    ) -> Self {
        Self {
            stream,
            buffer: vec![0; MIN_BUFFER_BYTES],
            start: 0,
            end: 0,
            deadline: Some(deadline),
            heartbeat: None,
            memory_budget: memory_budget.clone(),
            buffer_reservation: memory_budget.create_reservation(MemoryCategory::ReadBuffers),
            spool_file: spool_file.cloned(),
        }
    }

    pub fn memory_budget(&self) -> &MemoryBudget {
        &self.memory_budget
    }

    pub fn spool_file(&self) -> Option<&Arc<SpoolFile>> {
        self.spool_file.as_ref()
    }

    /// After `deadline`, reads fail with [`Error::Timeout`] even if data keeps arriving.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Sends `frame` whenever `writer` has been idle for half of `interval`, and fails a read that receives
    /// nothing for twice `interval`. A zero `interval` disables both.
    pub fn set_heartbeat(&mut self, interval: Duration, writer: &SocketWriter, frame: &[u8]) {
        self.heartbeat = (!interval.is_zero()).then(|| Heartbeat {
            interval,
            writer: writer.clone(),
            frame: frame.into(),
            due_at: Instant::now() + interval / 2,
        });
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Discards the first `count` bytes of [`bytes`](Self::bytes).
    #[inline]
    pub fn consume(&mut self, count: usize) {
        assert!(count <= self.end - self.start, "count exceeds the buffered bytes");
        self.start += count;
    }

    /// Blocks until at least `count` bytes are buffered, and returns all buffered bytes.
    pub fn read_at_least(&mut self, count: usize) -> Result<&[u8]> {
        while self.bytes().len() < count {
            self.fill()?;
        }
        Ok(self.bytes())
    }

    /// Blocks until at least one more byte has been read. EOF is [`Error::Closed`].
    pub fn fill(&mut self) -> Result<()> {
        self.fill_until(None).map(drop)
    }

    /// As [`fill`](Self::fill), but returns the number of bytes read, which is zero if `return_at` passes
    /// first.
    pub fn fill_until(&mut self, return_at: Option<Instant>) -> Result<usize> {
        self.reserve_capacity();
        let started_at = Instant::now();
        let heartbeat_deadline = self.heartbeat.as_ref().map(|heartbeat| started_at + heartbeat.interval * 2);
        let mut shrink_at = (self.buffer.len() > MIN_BUFFER_BYTES).then(|| started_at + IDLE_TIMEOUT);
        let mut now = started_at;
        loop {
            if self.deadline.is_some_and(|deadline| now >= deadline) {
                return Err(Error::Timeout("waiting for the peer".into()));
            }
            let wake_at =
                [self.send_heartbeat_if_due(now), self.deadline, heartbeat_deadline, shrink_at, return_at]
                    .into_iter()
                    .flatten()
                    .min();
            match self.stream.read(&mut self.buffer[self.end..], wake_at) {
                Ok(Some(0)) => return Err(eof_error()),
                Ok(Some(count)) => {
                    self.end += count;
                    return Ok(count);
                }
                Ok(None) => now = Instant::now(),
                Err(error) => return Err(Error::Closed(error.to_string())),
            }
            if heartbeat_deadline.is_some_and(|heartbeat_deadline| now >= heartbeat_deadline) {
                return Err(Error::Timeout("waiting for the peer's heartbeat".into()));
            }
            if shrink_at.take_if(|shrink_at| now >= *shrink_at).is_some() {
                self.resize_buffer(self.end + MIN_BUFFER_BYTES);
            }
            if return_at.is_some_and(|return_at| now >= return_at) {
                return Ok(0);
            }
        }
    }

    /// Blocks until `count` more bytes have arrived, and keeps them on disk. It returns early if the disk is full.
    /// Call [`Self::restore_input`] before consuming any bytes.
    pub(super) fn spool_input(&mut self, count: usize) -> Result<Option<SpooledInput>> {
        let Some(mut bytes) = self.spool_file.as_ref().map(SpooledBytes::new) else { return Ok(None) };
        let offset = self.bytes().len();
        while bytes.len() + self.bytes().len() - offset < count {
            let received = &self.bytes()[offset..];
            if received.len() >= LOW_MEMORY_BUFFER_BYTES {
                if bytes.append(&[IoSlice::new(received)]).is_err() {
                    break;
                }
                self.end = self.start + offset;
            }
            self.fill()?;
        }
        Ok(Some(SpooledInput { bytes, offset }))
    }

    /// Inserts `input` into the buffer.
    pub(super) fn restore_input(&mut self, SpooledInput { mut bytes, offset }: SpooledInput) -> Result<()> {
        let (preceding, following) = self.bytes().split_at(offset);
        let mut buffer = Vec::with_capacity(self.bytes().len() + bytes.len());
        buffer.extend_from_slice(preceding);
        bytes
            .read_to_end(&mut buffer)
            .map_err(|error| Error::Io(format!("cannot read spooled input: {error}")))?;
        buffer.extend_from_slice(following);
        self.buffer = buffer;
        self.start = 0;
        self.end = self.buffer.len();
        self.buffer_reservation.resize(self.buffer.len());
        Ok(())
    }

    /// For a reader that is blocked by backpressure: sends a due heartbeat, and fails if the socket has
    /// failed. The peer's heartbeats are not checked.
    pub(super) fn keep_alive(&mut self, now: Instant) -> Result<()> {
        self.send_heartbeat_if_due(now);
        match self.stream.wait(PollFlags::empty(), Some(now)) {
            Ok(false) => Ok(()),
            _ => Err(eof_error()),
        }
    }

    /// Returns when [`Self::keep_alive`] must be called next, which is at `latest` without heartbeats.
    pub(super) fn get_keep_alive_deadline(&self, latest: Instant) -> Instant {
        self.heartbeat.as_ref().map_or(latest, |heartbeat| heartbeat.due_at.min(latest))
    }

    /// Releases the unused part of the buffer if the memory budget is low.
    pub(super) fn shrink_if_memory_low(&mut self) {
        let target_bytes = self.bytes().len() + LOW_MEMORY_BUFFER_BYTES;
        if self.buffer.len() > 2 * target_bytes && self.buffer_reservation.is_budget_low() {
            self.compact_buffer();
            self.resize_buffer(target_bytes);
        }
    }

    /// Sends a heartbeat if one is due, and returns when the next is due.
    fn send_heartbeat_if_due(&mut self, now: Instant) -> Option<Instant> {
        let heartbeat = self.heartbeat.as_mut()?;
        if now >= heartbeat.due_at {
            heartbeat.writer.send_if_idle(&heartbeat.frame);
            heartbeat.due_at = now + heartbeat.interval / 2;
        }
        Some(heartbeat.due_at)
    }

    fn reserve_capacity(&mut self) {
        let was_filled = self.end == self.buffer.len();
        self.compact_buffer();
        let length = self.buffer.len();
        let max_length = self.end.saturating_mul(32).clamp(MAX_BUFFER_BYTES, MAX_LARGE_FRAME_BUFFER_BYTES);
        if was_filled
            && length < max_length
            && (length < LOW_MEMORY_BUFFER_BYTES || !self.buffer_reservation.is_budget_low())
        {
            self.resize_buffer((length * 4).min(max_length));
        } else if self.end == length {
            self.resize_buffer(length + length / 2);
        }
    }

    fn compact_buffer(&mut self) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
    }

    fn resize_buffer(&mut self, length: usize) {
        self.buffer.reserve_exact(length.saturating_sub(self.buffer.len()));
        self.buffer.resize(length, 0);
        self.buffer.shrink_to_fit();
        self.buffer_reservation.resize(length);
    }
}

fn eof_error() -> Error {
    Error::Closed("the peer closed the connection".into())
}
