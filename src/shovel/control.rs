//! How other threads wake a worker and stop it.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::amqp::client::Interrupter;
use crate::model::{Error, Result};

/// A pipe carries the wakeups, so that one `poll` waits for them and for the worker's sockets.
pub(super) struct WorkerControl {
    pub interrupter: Interrupter,
    reader: PipeReader,
    writer: PipeWriter,
    /// Keeps the pipe at one byte at most, so that a write never blocks.
    is_woken: AtomicBool,
    is_stopping: AtomicBool,
    is_transferring: AtomicBool,
}

impl WorkerControl {
    pub fn new() -> Result<Self> {
        let (reader, writer) =
            io::pipe().map_err(|error| Error::Io(format!("cannot create a pipe: {error}")))?;
        Ok(Self {
            interrupter: Interrupter::default(),
            reader,
            writer,
            is_woken: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            is_transferring: AtomicBool::new(false),
        })
    }

    /// Ends the worker's current or next [`Self::wait`]. Never blocks.
    pub fn wake(&self) {
        if !self.is_woken.swap(true, SeqCst) && (&self.writer).write_all(&[0]).is_err() {
            self.is_woken.store(false, SeqCst);
        }
    }

    /// Blocks until a wakeup, an event on one of `sockets`, or `timeout`. It may return early.
    pub fn wait<'a>(&'a self, sockets: impl IntoIterator<Item = PollFd<'a>>, timeout: Duration) {
        let mut descriptors = vec![PollFd::new(&self.reader, PollFlags::IN)];
        descriptors.extend(sockets);
        let timeout = Timespec::try_from(timeout).ok();
        if poll(&mut descriptors, timeout.as_ref()).is_ok()
            && descriptors[0].revents().contains(PollFlags::IN)
            && (&self.reader).read_exact(&mut [0]).is_ok()
        {
            self.is_woken.store(false, SeqCst);
        }
    }

    /// A transfer first waits for its confirms. An attempt to connect is interrupted.
    pub fn request_stop(&self) {
        self.is_stopping.store(true, SeqCst);
        if !self.is_transferring.load(SeqCst) {
            self.interrupter.interrupt();
        }
        self.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub fn set_transferring(&self, is_transferring: bool) {
        self.is_transferring.store(is_transferring, SeqCst);
    }
}
