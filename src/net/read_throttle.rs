//! Read backpressure. Blocks while the mailbox is full; a message of 128 KiB or more first reserves input
//! memory.
//!
//! A message that arrives slowly passes that reservation on and is charged as a slow message instead. While those
//! have used up their memory, large messages arrive on disk, and take memory only once they are complete.

use std::time::{Duration, Instant};

use super::{Handler, Mailbox, SocketReader};
use crate::memory::{MemoryCategory, Reservation};
use crate::model::Result;

/// A smaller message is read without a reservation, while there is input memory.
const LARGE_MESSAGE_BYTES: usize = 128 * 1024;
/// That size while input memory is exhausted. It is within a connection's fixed cost.
const LOW_MEMORY_LARGE_MESSAGE_BYTES: usize = 16 * 1024;
/// Limits how long a large message that arrives slowly can block other large messages.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(1);
/// A reader that is blocked by backpressure cannot also poll its socket, so it checks it at this interval.
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long the reader is blocked before [`Handler::on_stall`] is called.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct ReadThrottle<'a, H: Handler> {
    mailbox: &'a Mailbox<H>,
    /// The unread bytes of the large message that was admitted.
    admitted_bytes: usize,
    /// The memory reserved for that message, and the instant at which the reservation expires.
    reservation: Option<(Reservation, Instant)>,
    /// Replaces `reservation` once that has expired.
    slow_reservation: Option<Reservation>,
}

impl<'a, H: Handler> ReadThrottle<'a, H> {
    pub fn new(mailbox: &'a Mailbox<H>) -> Self {
        Self { mailbox, admitted_bytes: 0, reservation: None, slow_reservation: None }
    }

    /// Blocks until the mailbox has capacity, and then until at least one byte has been read.
    /// `missing_bytes` is the unread length of the current message, or zero.
    pub fn fill(&mut self, reader: &mut SocketReader, missing_bytes: usize) -> Result<()> {
        let mailbox = self.mailbox;
        if self.admitted_bytes == 0 || missing_bytes == 0 {
            self.admitted_bytes = 0;
            self.reservation = None;
            self.slow_reservation = None;
        }
        reader.shrink_if_memory_low();
        self.wait_until_ready(
            reader,
            |deadline| mailbox.wait_for_capacity(deadline),
            || mailbox.report_stall(),
        )?;
        if self.admitted_bytes == 0 && self.needs_reservation(reader, missing_bytes) {
            let mut reservation = self.reserve_memory(reader, missing_bytes)?;
            let mut spooled_input = None;
            // Checked after the wait, during which earlier messages may have turned out to be slow.
            if reader.memory_budget().account(MemoryCategory::SlowMessages).is_exhausted() {
                drop(reservation);
                spooled_input = reader.spool_input(missing_bytes)?;
                reservation = self.reserve_memory(reader, missing_bytes)?;
            }
            self.admitted_bytes = missing_bytes;
            self.reservation = Some((reservation, Instant::now() + RESERVATION_TIMEOUT));
            if let Some(input) = spooled_input {
                let previous_length = reader.bytes().len();
                reader.restore_input(input)?;
                self.admitted_bytes = missing_bytes.saturating_sub(reader.bytes().len() - previous_length);
                return Ok(());
            }
        }
        loop {
            if self.reservation.as_ref().is_some_and(|(_, expires_at)| Instant::now() >= *expires_at) {
                self.expire_reservation(reader);
            }
            let read_bytes =
                reader.fill_until(self.reservation.as_ref().map(|(_, expires_at)| *expires_at))?;
            self.admitted_bytes = self.admitted_bytes.saturating_sub(read_bytes);
            if read_bytes > 0 {
                return Ok(());
            }
        }
    }

    fn needs_reservation(&self, reader: &SocketReader, missing_bytes: usize) -> bool {
        let is_memory_exhausted = || {
            reader.memory_budget().account(MemoryCategory::Requests).is_exhausted()
                || self.mailbox.get_deferral_account().is_some_and(|account| account.is_exhausted())
        };
        missing_bytes >= LARGE_MESSAGE_BYTES
            || missing_bytes >= LOW_MEMORY_LARGE_MESSAGE_BYTES && is_memory_exhausted()
    }

    fn reserve_memory(&mut self, reader: &mut SocketReader, bytes: usize) -> Result<Reservation> {
        let mailbox = self.mailbox;
        let mut reservation = reader.memory_budget().create_reservation(MemoryCategory::Requests);
        let deferral_account = mailbox.get_deferral_account();
        let try_reserve = |deadline| loop {
            if deferral_account.as_ref().is_some_and(|account| !account.wait_for_capacity(deadline))
                || !reservation.reserve_blocking(bytes, deadline)
            {
                return false;
            }
            // The memory may have been freed by moving deferred requests to that account.
            if !deferral_account.as_ref().is_some_and(|account| account.is_exhausted()) {
                return true;
            }
            reservation.resize(0);
        };
        self.wait_until_ready(reader, try_reserve, || mailbox.report_budget_starvation())?;
        Ok(reservation)
    }

    fn expire_reservation(&mut self, reader: &SocketReader) {
        if let Some((reservation, _)) = self.reservation.take() {
            let slow_reservation = reader.memory_budget().create_reservation(MemoryCategory::SlowMessages);
            self.slow_reservation.insert(slow_reservation).resize(reservation.bytes());
        }
    }

    /// Calls `is_ready` until it returns true. It must not block beyond the deadline that it receives.
    fn wait_until_ready(
        &mut self,
        reader: &mut SocketReader,
        mut is_ready: impl FnMut(Instant) -> bool,
        report_stall: impl Fn(),
    ) -> Result<()> {
        let mut now = Instant::now();
        let mut stall_deadline = now + STALL_TIMEOUT;
        while !is_ready(reader.get_keep_alive_deadline(now + SOCKET_CHECK_INTERVAL)) {
            now = Instant::now();
            self.expire_reservation(reader);
            reader.keep_alive(now)?;
            if now >= stall_deadline {
                report_stall();
                stall_deadline = now + STALL_TIMEOUT;
            }
        }
        Ok(())
    }
}
