//! A plain or TLS socket that a reader and a writer share.
//!
//! A write never blocks, and no lock is held during a wait.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::RecvFlags;
use socket2::{SockRef, TcpKeepalive};

use super::output_buffer::OutputBuffer;
use super::poll::{none_if_would_block, poll_descriptors};
use super::tls::TlsSession;

/// Closes a half-open connection without heartbeats after about two minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(7));

/// The maximum number of slices in one vectored write.
const MAX_WRITE_SLICES: usize = 128;

/// The kernel rounds a socket's read timeout up to its clock tick, so a shorter wait than this uses `poll`.
const MIN_READ_TIMEOUT: Duration = Duration::from_millis(16);
/// The read timeout without a deadline.
const MAX_READ_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[cfg(not(target_vendor = "apple"))]
const SEND_FLAGS: i32 =
    rustix::net::SendFlags::NOSIGNAL.union(rustix::net::SendFlags::DONTWAIT).bits() as i32;
/// Apple's sockets have the option `SO_NOSIGPIPE` instead.
#[cfg(target_vendor = "apple")]
const SEND_FLAGS: i32 = 0;

pub(super) struct Stream {
    pub socket: TcpStream,
    /// Boxed, because it is large and most connections have none.
    tls: Option<Box<TlsSession>>,
    /// Whether a read waits in `recv`, which saves the `poll` before it. That needs a platform where `SEND_FLAGS`
    /// keeps writes from blocking, and no TLS session, whose lock is held during a read.
    is_blocking: bool,
    /// The socket's `SO_RCVTIMEO`.
    read_timeout_millis: AtomicU64,
}

impl Stream {
    pub fn new(socket: TcpStream, tls: Option<TlsSession>) -> io::Result<Self> {
        let is_blocking = tls.is_none() && cfg!(target_os = "linux");
        socket.set_nonblocking(!is_blocking)?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Self { socket, tls: tls.map(Box::new), is_blocking, read_timeout_millis: AtomicU64::new(0) })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Completes the TLS handshake, if there is one.
    pub fn handshake(&self, deadline: Instant) -> io::Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        while let Some(events) = tls.advance_handshake(&self.socket)? {
            if Instant::now() >= deadline || !self.wait(events, Some(deadline))? {
                return Err(io::Error::new(ErrorKind::TimedOut, "the TLS handshake timed out"));
            }
        }
        Ok(())
    }

    /// Reads the available bytes, waiting for some until `deadline`. Returns `None` if there are none, and
    /// zero at EOF.
    pub fn read(&self, buffer: &mut [u8], deadline: Option<Instant>) -> io::Result<Option<usize>> {
        if self.is_blocking && self.prepare_blocking_read(deadline)? {
            match (&self.socket).read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result.map(Some),
            }
        }
        self.poll_and_read(buffer, deadline)
    }

    /// As [`Self::read`], but leaves the socket's read timeout to another thread that may be reading.
    pub fn poll_and_read(&self, buffer: &mut [u8], deadline: Option<Instant>) -> io::Result<Option<usize>> {
        let has_buffered_input = self.tls.as_ref().is_some_and(|tls| tls.has_input());
        if !has_buffered_input && !self.wait(PollFlags::IN, deadline)? {
            return Ok(None);
        }
        none_if_would_block(match &self.tls {
            Some(tls) => tls.read(&self.socket, buffer),
            None => rustix::net::recv(&self.socket, buffer, RecvFlags::DONTWAIT)
                .map(|(count, _)| count)
                .map_err(io::Error::from),
        })
    }

    /// Sets a read timeout that ends before `deadline`. Returns false if that is too near.
    fn prepare_blocking_read(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let remaining = deadline.map_or(MAX_READ_TIMEOUT, |deadline| deadline - Instant::now());
        if remaining < MIN_READ_TIMEOUT {
            return Ok(false);
        }
        // A power of two changes rarely, and half of the time leaves a margin for the kernel's rounding.
        let timeout_millis = 1 << (remaining.as_millis() / 2).ilog2();
        if self.read_timeout_millis.swap(timeout_millis, Relaxed) != timeout_millis {
            self.socket.set_read_timeout(Some(Duration::from_millis(timeout_millis)))?;
        }
        Ok(true)
    }

    /// Sends `output` from the offset `sent_bytes` until the socket would block. Returns whether everything
    /// has been sent.
    pub fn send(&self, output: &OutputBuffer, sent_bytes: &mut usize) -> io::Result<bool> {
        while *sent_bytes < output.len() {
            let written = if output.len() == output.inline.len() {
                self.write_slices(&[IoSlice::new(&output.inline[*sent_bytes..])])
            } else {
                self.write_slices(&output.slices_from(*sent_bytes).take(MAX_WRITE_SLICES).collect::<Vec<_>>())
            };
            let Some(count) = none_if_would_block(written)? else { return Ok(false) };
            *sent_bytes += count;
        }
        let Some(tls) = &self.tls else { return Ok(true) };
        Ok(none_if_would_block(tls.flush(&self.socket))?.is_some())
    }

    fn write_slices(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&self.tls, slices) {
            (Some(tls), _) => tls.write(&self.socket, slices),
            (None, [slice]) => SockRef::from(&self.socket).send_with_flags(slice, SEND_FLAGS),
            // Unlike `writev`, `sendmsg` can suppress SIGPIPE, which an embedding program may not ignore.
            (None, _) => SockRef::from(&self.socket).send_vectored_with_flags(slices, SEND_FLAGS),
        }
    }

    /// Waits until the socket is ready for `events` or has failed. Returns false if `deadline` passes
    /// first.
    pub fn wait(&self, events: PollFlags, deadline: Option<Instant>) -> io::Result<bool> {
        poll_descriptors(&mut [PollFd::new(&self.socket, events)], deadline)
    }

    /// Sends EOF, preceded by a TLS `close_notify`.
    pub fn shutdown_write(&self) {
        if let Some(tls) = &self.tls {
            tls.send_close_notify(&self.socket);
        }
        // This fails only if the connection is already closed.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Shuts down both directions, which wakes any thread that waits on the socket.
    pub fn shutdown(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
