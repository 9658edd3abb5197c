//! The write half of a connection: a buffer to which any thread appends without blocking.
//!
//! One thread at a time sends, outside the buffer's lock. If the socket would block, a background thread
//! sends the remainder. That thread exists only while it has data to send.
//!
//! Unsent bytes are charged to [`MemoryCategory::Output`]. When that is low, the [`OutputSpooler`] moves those of
//! stalled writers to disk.

use std::io;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::PollFlags;

use super::output_buffer::OutputBuffer;
use super::output_spooler::{OutputSpooler, Stall, StalledWriter};
use super::pending_write::PendingWrite;
use super::stream::Stream;
use crate::memory::{MemoryBudget, MemoryCategory, Reservation};
use crate::threads::{ThreadGroup, ThreadPool};

const SOFT_LIMIT_BYTES: usize = 1024 * 1024;
/// A writer's charge is rounded down to a multiple of this, so that small writes update no shared counter.
const CHARGE_UNIT_BYTES: usize = 4096;
/// How long a closing connection waits for a peer that neither reads nor closes its socket.
const LINGER_TIMEOUT: Duration = Duration::from_secs(3);
/// How many buffers one `flush` sends before it leaves the remainder to the background thread.
const MAX_INLINE_WRITES: usize = 4;

/// Empty buffers, shared by all writers so that an idle writer holds none.
static BUFFER_POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const MAX_POOLED_BUFFERS: usize = 4;
const MAX_POOLED_BUFFER_BYTES: usize = 4 * SOFT_LIMIT_BYTES;

/// Buffers the bytes for the peer. Clones share one buffer.
#[derive(Clone)]
pub(crate) struct SocketWriter(Arc<Shared>);

struct Shared {
    stream: Arc<Stream>,
    /// Runs blocking sends, and the timeout of [`SocketWriter::schedule_close`].
    background_pool: ThreadPool,
    /// A client has none.
    spooler: Option<Arc<OutputSpooler>>,
    /// The background thread's write, while that thread waits for the socket. It is locked before `state`.
    stalled_write: Mutex<Option<PendingWrite>>,
    state: Mutex<State>,
    changed: Condvar,
    is_full: AtomicBool,
    is_over_hard_limit: AtomicBool,
    on_drain: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct State {
    buffer: OutputBuffer,
    /// Whether a thread is sending. That thread continues with `buffer` when it has finished.
    is_sending: bool,
    /// The unsent bytes of the buffer that is being sent.
    sending_bytes: usize,
    /// The memory of the buffer that is being sent.
    sending_charge_bytes: usize,
    /// Whether the buffer that is being sent has had to wait for the socket.
    is_stalled: bool,
    reservation: Reservation,
    /// The bytes appended since the writer reached `SOFT_LIMIT_BYTES`.
    excess_bytes: usize,
    is_idle: bool,
    is_close_scheduled: bool,
    /// Whether EOF is withheld until the socket is shut down.
    defers_eof: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Open,
    /// Appends are ignored, and the buffered bytes are being sent.
    Closing,
    /// Everything has been sent, followed by EOF unless `defers_eof` is set.
    Sent,
    /// The socket is shut down in both directions.
    Closed,
}

impl SocketWriter {
    pub(super) fn new(
        stream: Arc<Stream>,
        threads: &ThreadGroup,
        memory_budget: &MemoryBudget,
        spooler: Option<&Arc<OutputSpooler>>,
    ) -> Self {
        Self(Arc::new(Shared {
            stream,
            background_pool: ThreadPool::elastic("writer", threads, 2),
            spooler: spooler.cloned(),
            stalled_write: Mutex::default(),
            state: Mutex::new(State::new(memory_budget.create_reservation(MemoryCategory::Output))),
            changed: Condvar::new(),
            is_full: AtomicBool::new(false),
            is_over_hard_limit: AtomicBool::new(false),
            on_drain: OnceLock::new(),
        }))
    }

    /// Sets the `callback` for when a full writer has capacity again or is closed. It runs inside a `flush`
    /// or on the background thread, with no lock of the writer held. Panics if one is already set.
    pub fn on_drain(&self, callback: impl Fn() + Send + Sync + 'static) {
        assert!(self.0.on_drain.set(Box::new(callback)).is_ok(), "on_drain is set only once");
    }

    /// Calls `encode` with the buffer, under its lock, unless the writer is closed. It never blocks and
    /// ignores the limits: callers check the capacity first.
    #[inline]
    pub fn append(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.append_output(|output| encode(&mut output.inline));
    }

    /// As [`append`](Self::append), for an encoder that may share payloads instead of copying them.
    #[inline]
    pub fn append_output(&self, encode: impl FnOnce(&mut OutputBuffer)) {
        let state = &mut *self.0.state.lock();
        if state.phase != Phase::Open {
            return;
        }
        if state.buffer.inline.capacity() == 0 {
            state.buffer.inline = BUFFER_POOL.lock().pop().unwrap_or_default();
        }
        let previous_length = state.buffer.len();
        encode(&mut state.buffer);
        state.is_idle = false;
        if !self.has_capacity() {
            state.excess_bytes += state.buffer.len() - previous_length;
            self.0.is_over_hard_limit.store(state.excess_bytes > SOFT_LIMIT_BYTES, Relaxed);
        } else if state.unsent_bytes() >= SOFT_LIMIT_BYTES {
            self.0.is_full.store(true, Relaxed);
        }
        state.update_charge();
        if state.is_stalled
            && let Some(spooler) = &self.0.spooler
        {
            spooler.request_run_if_low();
        }
    }

    /// Sends the appended bytes, on this thread or in the background. Never blocks.
    pub fn flush(&self) {
        let write = {
            let state = &mut *self.0.state.lock();
            if state.is_sending || (state.buffer.is_empty() && state.phase != Phase::Closing) {
                return;
            }
            state.take_pending_write()
        };
        if let Some(remainder) = self.send_buffers(write, MAX_INLINE_WRITES) {
            let writer = self.clone();
            self.run_in_background(move || writer.send_blocking(remainder));
        }
    }

    /// Returns whether the buffer is below the soft limit. Deliveries stop while it is not.
    #[inline]
    pub fn has_capacity(&self) -> bool {
        !self.0.is_full.load(Relaxed)
    }

    /// Returns whether a request that has a reply may be handled. Replies may exceed the soft limit by
    /// another `SOFT_LIMIT_BYTES`, so that deliveries cannot starve them.
    #[inline]
    pub fn has_reply_capacity(&self) -> bool {
        !self.0.is_over_hard_limit.load(Relaxed)
    }

    /// Flushes, and blocks until there is capacity. Returns false if the peer reads nothing for `timeout` or the
    /// writer is closed.
    #[cfg(feature = "http")]
    pub fn wait_for_capacity(&self, timeout: Duration) -> bool {
        self.flush();
        let mut state = self.0.state.lock();
        while state.phase == Phase::Open
            && !self.has_capacity()
            && !self.0.changed.wait_for(&mut state, timeout).timed_out()
        {}
        state.phase == Phase::Open && self.has_capacity()
    }

    #[cfg(feature = "http")]
    pub fn is_open(&self) -> bool {
        self.0.state.lock().phase == Phase::Open
    }

    /// Ignores further appends, sends the buffered bytes and EOF, and schedules the socket's shutdown. It
    /// never blocks and runs no callback, so any lock may be held.
    pub fn close(&self) {
        self.0.state.lock().advance_phase(Phase::Closing);
        self.schedule_close();
    }

    /// As [`close`](Self::close), but sends no EOF until the peer closes the socket or `LINGER_TIMEOUT`
    /// elapses.
    pub fn close_after_peer(&self) {
        self.0.state.lock().defers_eof = true;
        self.close();
    }

    /// Flushes, and shuts down the socket after `LINGER_TIMEOUT` if it is still open. It never blocks and
    /// runs no callback, so any lock may be held.
    pub fn schedule_close(&self) {
        let is_first_call = !mem::replace(&mut self.0.state.lock().is_close_scheduled, true);
        let writer = self.clone();
        self.run_in_background(move || {
            writer.flush();
            if is_first_call {
                let mut state = writer.wait_while_closing();
                let awaits_peer = |state: &mut State| state.phase != Phase::Closed;
                writer.0.changed.wait_while_for(&mut state, awaits_peer, LINGER_TIMEOUT);
                drop(state);
                writer.abort();
            }
        });
    }

    /// Ignores further appends, blocks while the peer keeps reading the buffered bytes, and shuts down the
    /// socket.
    pub fn finish(&self) {
        self.0.state.lock().advance_phase(Phase::Closing);
        self.flush();
        let all_sent = self.wait_while_closing().phase == Phase::Sent;
        // Closing a socket with unread input sends a TCP reset, and the peer could lose the last bytes
        // sent.
        let deadline = Instant::now() + LINGER_TIMEOUT / 3;
        let mut discarded = vec![0; 16 * 1024];
        while all_sent && Instant::now() < deadline {
            if matches!(self.0.stream.poll_and_read(&mut discarded, Some(deadline)), Ok(Some(0)) | Err(_)) {
                break;
            }
        }
        self.abort();
    }

    /// Shuts down the socket immediately, which wakes its reader. Unsent bytes are discarded.
    pub fn abort(&self) {
        let state = self.0.state.lock();
        if state.defers_eof && state.phase == Phase::Sent {
            self.0.stream.shutdown_write();
        }
        drop(state);
        self.0.stream.shutdown();
        self.0.background_pool.stop();
        let mut state = self.0.state.lock();
        state.advance_phase(Phase::Closed);
        state.buffer = OutputBuffer::default();
        state.update_charge();
        // It stays full, so that it receives no deliveries, but the remaining requests may be handled.
        self.0.is_full.store(true, Relaxed);
        let was_over_hard_limit = self.0.is_over_hard_limit.swap(false, Relaxed);
        drop(state);
        self.0.changed.notify_all();
        if was_over_hard_limit {
            self.notify_drained();
        }
    }

    /// Sends `frame` if nothing has been appended since the last call and no bytes are unsent.
    pub(super) fn send_if_idle(&self, frame: &[u8]) {
        let state = self.0.state.lock();
        let is_idle = state.is_idle && state.unsent_bytes() == 0;
        drop(state);
        if is_idle {
            self.append(|buffer| buffer.extend_from_slice(frame));
        }
        self.0.state.lock().is_idle = true;
        self.flush();
    }

    /// Waits until a closing writer is empty, or the peer has read nothing for `LINGER_TIMEOUT`.
    fn wait_while_closing(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        while state.phase == Phase::Closing
            && !self.0.changed.wait_for(&mut state, LINGER_TIMEOUT).timed_out()
        {}
        state
    }

    /// Sends up to `max_writes` buffers without blocking. Returns the remainder, which the caller must
    /// send.
    fn send_buffers(&self, mut write: PendingWrite, max_writes: usize) -> Option<PendingWrite> {
        for _ in 0..max_writes {
            let Ok(is_complete) = write.send(&self.0.stream) else {
                self.abort();
                return None;
            };
            let mut state = self.0.state.lock();
            state.sending_bytes = write.unsent_bytes();
            let has_drained = !write.is_spooled() && self.update_capacity(&mut state);
            let is_finished = is_complete && state.buffer.is_empty();
            if is_finished {
                state.is_sending = false;
                if state.phase == Phase::Closing {
                    if !state.defers_eof {
                        self.0.stream.shutdown_write();
                    }
                    state.phase = Phase::Sent;
                }
            }
            let next = if is_complete && !is_finished {
                state.take_pending_write()
            } else {
                PendingWrite::default()
            };
            if is_complete {
                state.sending_charge_bytes = state.sending_bytes;
                state.is_stalled = false;
                state.update_charge();
            }
            drop(state);
            self.0.changed.notify_all();
            if has_drained {
                self.notify_drained();
            }
            if !is_complete {
                break;
            }
            recycle_buffer(mem::replace(&mut write, next).into_inline_buffer());
            if is_finished {
                return None;
            }
        }
        Some(write)
    }

    /// Sends until the buffer is empty, and waits for the socket without a timeout.
    fn send_blocking(&self, write: PendingWrite) {
        let mut remainder = Some(write);
        while let Some(write) = remainder {
            remainder = self.wait_for_socket(write).and_then(|write| self.send_buffers(write, usize::MAX));
        }
    }

    /// Exposes `write` to the spooler until the socket is writable. Returns `None` if the wait failed.
    fn wait_for_socket(&self, mut write: PendingWrite) -> Option<PendingWrite> {
        write.stalled_at.get_or_insert_with(Instant::now);
        let mut state = self.0.state.lock();
        state.record_stall(&write);
        let is_memory_low = state.reservation.is_budget_low();
        drop(state);
        *self.0.stalled_write.lock() = Some(write);
        if let Some(spooler) = &self.0.spooler {
            if is_memory_low {
                // After a fan-out this frees the memory, without a wait for the spooler's thread.
                self.0.share_payloads();
            }
            spooler.add_writer(&self.0);
            spooler.request_run_if_low();
        }
        let result = self.0.stream.wait(PollFlags::OUT, None);
        if let Some(spooler) = &self.0.spooler {
            spooler.remove_writer(&self.0);
        }
        let write = self.0.stalled_write.lock().take();
        if result.is_err() {
            self.abort();
            return None;
        }
        write
    }

    fn run_in_background(&self, job: impl FnOnce() + Send + 'static) {
        if self.0.background_pool.submit(job).is_err() {
            // The reader thread then gets EOF and aborts the writer.
            self.0.stream.shutdown();
        }
    }

    /// Clears the flags of a full writer that has drained to half of the soft limit. Returns whether it
    /// did.
    fn update_capacity(&self, state: &mut State) -> bool {
        let has_drained =
            !self.has_capacity() && state.phase == Phase::Open && state.unsent_bytes() < SOFT_LIMIT_BYTES / 2;
        if has_drained {
            state.excess_bytes = 0;
            self.0.is_full.store(false, Relaxed);
            self.0.is_over_hard_limit.store(false, Relaxed);
        }
        has_drained
    }

    fn notify_drained(&self) {
        if let Some(callback) = self.0.on_drain.get() {
            callback();
        }
    }
}

impl StalledWriter for Shared {
    fn share_payloads(&self) -> Option<Stall> {
        let mut stalled_write = self.stalled_write.lock();
        let write = stalled_write.as_mut()?;
        let mut state = self.state.lock();
        let exclusive_bytes =
            write.share_payloads(mem::take(&mut state.buffer), &self.spooler.as_ref()?.payloads);
        state.record_stall(write);
        let retained_bytes = write.retained_bytes();
        let is_mostly_shared = write.charged_bytes() + exclusive_bytes < retained_bytes / 2;
        (retained_bytes >= CHARGE_UNIT_BYTES)
            .then_some(Stall { is_mostly_shared, started_at: write.stalled_at? })
    }

    fn spool_output(&self) -> io::Result<()> {
        let mut stalled_write = self.stalled_write.lock();
        let (Some(write), Some(spooler)) = (&mut *stalled_write, &self.spooler) else { return Ok(()) };
        write.spool(&spooler.spool_file)?;
        let mut state = self.state.lock();
        // It receives no deliveries until its peer has read what is spooled.
        self.is_full.store(true, Relaxed);
        state.record_stall(write);
        Ok(())
    }

    fn disconnect(&self, error: &io::Error) {
        let mut state = self.state.lock();
        // It has already been shut down if the address is unavailable.
        if let Ok(peer) = self.stream.socket.peer_addr()
            && state.phase != Phase::Closed
        {
            log::warn!(
                "closing the connection from {peer}: it does not read, and output memory is exhausted: {error}"
            );
        }
        // This wakes the background thread, which aborts the writer.
        self.stream.shutdown();
        state.advance_phase(Phase::Closed);
        state.update_charge();
    }
}

impl State {
    fn new(reservation: Reservation) -> Self {
        Self {
            buffer: OutputBuffer::default(),
            is_sending: false,
            sending_bytes: 0,
            sending_charge_bytes: 0,
            is_stalled: false,
            reservation,
            excess_bytes: 0,
            is_idle: false,
            is_close_scheduled: false,
            defers_eof: false,
            phase: Phase::Open,
        }
    }

    /// Only a stalled writer is charged for its buffers' capacity: the others return them to the pool at once.
    #[inline]
    fn update_charge(&mut self) {
        let bytes = match (self.phase, self.is_stalled) {
            (Phase::Closed, _) => 0,
            (_, true) => {
                self.sending_charge_bytes + self.buffer.allocated_bytes() + self.buffer.shared_bytes()
            }
            (_, false) => self.sending_charge_bytes + self.buffer.len(),
        };
        self.reservation.resize(bytes - bytes % CHARGE_UNIT_BYTES);
    }

    fn record_stall(&mut self, write: &PendingWrite) {
        self.is_stalled = true;
        self.sending_bytes = write.unsent_bytes();
        self.sending_charge_bytes = write.charged_bytes();
        self.update_charge();
    }

    fn unsent_bytes(&self) -> usize {
        self.buffer.len() + self.sending_bytes
    }

    fn take_pending_write(&mut self) -> PendingWrite {
        self.is_sending = true;
        self.sending_bytes = self.buffer.len();
        self.sending_charge_bytes = self.sending_bytes;
        PendingWrite::new(mem::take(&mut self.buffer))
    }

    fn advance_phase(&mut self, phase: Phase) {
        if self.phase < phase {
            self.phase = phase;
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.background_pool.stop();
    }
}

fn recycle_buffer(mut buffer: Vec<u8>) {
    let mut pool = BUFFER_POOL.lock();
    if pool.len() < MAX_POOLED_BUFFERS && (1..=MAX_POOLED_BUFFER_BYTES).contains(&buffer.capacity()) {
        buffer.clear();
        pool.push(buffer);
    }
}
