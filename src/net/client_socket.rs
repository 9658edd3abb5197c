//! An outbound plain or TLS socket that one thread both reads and writes.

use std::io;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};

use super::poll::retry_until_deadline;
use super::socket_connection::{connect_stream, describe_connect_error};
use super::stream::Stream;
use super::{ClientTls, OutputBuffer};
use crate::model::Result;

pub(crate) struct ClientSocket {
    stream: Stream,
    /// Has only inline bytes.
    output: OutputBuffer,
    sent_bytes: usize,
    /// Whether the last write would have blocked. With TLS, that can be so although `output` is consumed.
    is_write_pending: bool,
}

impl ClientSocket {
    /// Connects, and completes the TLS handshake.
    #[cfg(feature = "cli")]
    pub fn connect(host: &str, port: u16, tls: Option<&ClientTls>, deadline: Instant) -> Result<Self> {
        Self::connect_unless(host, port, tls, deadline, &|| false)
    }

    /// Connects, and completes the TLS handshake. Fails soon after `is_interrupted` returns true, except while it resolves `host`.
    pub fn connect_unless(
        host: &str,
        port: u16,
        tls: Option<&ClientTls>,
        deadline: Instant,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let stream = connect_stream(host, port, tls, deadline, is_interrupted)
            .and_then(|stream| {
                retry_until_deadline(deadline, is_interrupted, |deadline| stream.handshake(deadline))
                    .map(|()| stream)
            })
            .map_err(|error| describe_connect_error(host, port, &error))?;
        Ok(Self { stream, output: OutputBuffer::default(), sent_bytes: 0, is_write_pending: false })
    }

    /// Whether the peer sees a loopback address. True if that is unknown.
    pub fn is_loopback(&self) -> bool {
        self.stream.socket.local_addr().map_or(true, |address| address.ip().to_canonical().is_loopback())
    }

    /// The buffer to append to.
    #[inline]
    pub fn output_mut(&mut self) -> &mut Vec<u8> {
        &mut self.output.inline
    }

    pub fn unsent_bytes(&self) -> usize {
        self.output.len() - self.sent_bytes
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent_bytes() == 0 && !self.is_write_pending
    }

    /// Returns the socket with `flags`, and with `OUT` too while a write is pending.
    pub fn get_poll_fd(&self, flags: PollFlags) -> PollFd<'_> {
        PollFd::new(&self.stream.socket, if self.is_write_pending { flags | PollFlags::OUT } else { flags })
    }

    /// Writes `output` until the socket would block.
    pub fn write_available(&mut self) -> io::Result<()> {
        if self.is_flushed() {
            return Ok(());
        }
        self.is_write_pending = !self.stream.send(&self.output, &mut self.sent_bytes)?;
        // Also for a writer that never catches up, whose buffer would otherwise grow without bound.
        if self.sent_bytes >= self.unsent_bytes() {
            self.output.inline.drain(..std::mem::take(&mut self.sent_bytes));
        }
        Ok(())
    }

    /// Waits until `deadline` for input, or for capacity if a write is pending. Returns `None` if there is no
    /// input, and zero at EOF.
    pub fn read(&self, buffer: &mut [u8], deadline: Instant) -> io::Result<Option<usize>> {
        if !self.is_write_pending {
            return self.stream.read(buffer, Some(deadline));
        }
        let length = self.stream.poll_and_read(buffer, Some(Instant::now()))?;
        if length.is_none() {
            self.stream.wait(PollFlags::IN | PollFlags::OUT, Some(deadline))?;
        }
        Ok(length)
    }
}
