//! Lets one thread drive several clients: it calls each without blocking, and then waits for all their sockets.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::connection::AmqpClient;
use crate::model::Result;

impl AmqpClient {
    /// Writes what the socket accepts, and reads once. Returns whether anything was read. If so, call it again before
    /// waiting, because TLS may have buffered more.
    pub fn read_available(&mut self) -> Result<bool> {
        self.read_events(Duration::ZERO)
    }

    /// Keeps the connection open while its owner applies backpressure by not reading.
    pub fn write_with_heartbeats(&mut self) -> Result<()> {
        self.socket.buffer_heartbeat_if_due();
        self.write_available()
    }

    /// Returns the socket with `flags`, and with `OUT` too while a write is incomplete.
    pub fn get_poll_fd(&self, flags: PollFlags) -> PollFd<'_> {
        self.socket.socket.get_poll_fd(flags)
    }
}
