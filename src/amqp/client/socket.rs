//! Frames over a socket, with heartbeats.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::amqp::codec::{CloseReason, Frame, FrameKind, HEARTBEAT};
use crate::model::{Error, Result};
use crate::net::ClientSocket;

pub(super) const MAX_FRAME_BYTES: usize = 128 * 1024;
/// The longest wait between two checks of the [`Interrupter`] and the heartbeats.
pub(super) const MAX_WAIT: Duration = Duration::from_millis(100);

/// Makes a client's calls fail, from another thread.
#[derive(Clone, Default)]
pub(crate) struct Interrupter(Arc<AtomicBool>);

impl Interrupter {
    pub fn interrupt(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        if self.0.load(Relaxed) {
            Err(Error::Closed("the connection was interrupted".into()))
        } else {
            Ok(())
        }
    }
}

pub(super) struct FrameSocket {
    pub socket: ClientSocket,
    pub frame_max: usize,
    /// Zero disables heartbeats.
    pub heartbeat_interval: Duration,
    interrupter: Interrupter,
    input: Vec<u8>,
    input_length: usize,
    last_read_at: Instant,
    last_heartbeat_at: Instant,
}

impl FrameSocket {
    pub fn new(socket: ClientSocket, interrupter: Interrupter) -> Self {
        Self {
            socket,
            frame_max: MAX_FRAME_BYTES,
            heartbeat_interval: Duration::ZERO,
            interrupter,
            input: vec![0; 4 * MAX_FRAME_BYTES],
            input_length: 0,
            last_read_at: Instant::now(),
            last_heartbeat_at: Instant::now(),
        }
    }

    #[inline]
    pub fn output_mut(&mut self) -> &mut Vec<u8> {
        self.socket.output_mut()
    }

    pub fn write_available(&mut self) -> Result<()> {
        self.socket.write_available().map_err(|error| build_socket_error(&error))
    }

    /// Writes what the socket accepts, reads once within `timeout` or [`MAX_WAIT`], and passes each complete
    /// frame to `visit`. Returns whether anything was read.
    #[inline]
    pub fn read_frames<E: From<Error>>(
        &mut self,
        timeout: Duration,
        mut visit: impl FnMut(Frame<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        if !self.transfer_bytes(timeout.min(MAX_WAIT))? {
            return Ok(false);
        }
        let mut unparsed = &self.input[..self.input_length];
        let mut result = Ok(true);
        while result.is_ok()
            && let Some(frame) = Frame::split(&mut unparsed, self.frame_max)?
        {
            if frame.kind != FrameKind::Heartbeat {
                result = visit(frame).map(|()| true);
            }
        }
        let parsed_bytes = self.input_length - unparsed.len();
        self.input.copy_within(parsed_bytes..self.input_length, 0);
        self.input_length -= parsed_bytes;
        result
    }

    pub fn buffer_heartbeat_if_due(&mut self) {
        if !self.heartbeat_interval.is_zero()
            && self.last_heartbeat_at.elapsed() >= self.heartbeat_interval / 2
        {
            self.last_heartbeat_at = Instant::now();
            self.output_mut().extend_from_slice(HEARTBEAT);
        }
    }

    /// Returns whether anything was read.
    fn transfer_bytes(&mut self, timeout: Duration) -> Result<bool> {
        self.interrupter.check_interrupt()?;
        let now = Instant::now();
        let has_heartbeats = !self.heartbeat_interval.is_zero();
        self.buffer_heartbeat_if_due();
        // After a failed write, the input may still contain the broker's reason for closing.
        let write_result = self.write_available();
        match self.socket.read(&mut self.input[self.input_length..], now + timeout) {
            Ok(Some(0)) => Err(Error::Closed("the broker closed the connection".into())),
            Ok(Some(length)) => {
                self.input_length += length;
                self.last_read_at = Instant::now();
                Ok(true)
            }
            Ok(None) if has_heartbeats && now - self.last_read_at > 2 * self.heartbeat_interval => Err(
                Error::Timeout(format!("waiting for a heartbeat (interval {:?})", self.heartbeat_interval)),
            ),
            Ok(None) => write_result.map(|()| false),
            Err(error) => Err(build_socket_error(&error)),
        }
    }
}

fn build_socket_error(error: &io::Error) -> Error {
    Error::Closed(error.to_string())
}

/// Converts the reason of a `connection.close` or a `channel.close`.
pub(super) fn build_close_error(reason: &CloseReason) -> Error {
    let text = reason.text.replace(char::is_control, " ");
    match reason.code {
        320 => Error::Closed(text),
        403 | 530 => Error::AccessRefused(text),
        _ => Error::Invalid(format!("the broker rejected the request: {text}")),
    }
}
