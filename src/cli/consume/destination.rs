//! Standard output, with a count of the bytes that have reached their destination: read from a pipe
//! or a socket, synced to a file, or written to a terminal or another device.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};

#[cfg(target_os = "linux")]
use super::unix_socket;
use crate::cli::failure::{Failure, Result};
use crate::cli::files;

enum Kind {
    Pipe,
    #[cfg(target_os = "linux")]
    Socket(unix_socket::SendQueue),
    File,
    Device,
}

pub struct Destination {
    file: File,
    kind: Kind,
    written_bytes: u64,
    received_bytes: u64,
    /// Set after an error that makes later results unreliable: the kernel reports a failed sync
    /// or a connection reset only once.
    is_count_final: bool,
}

impl Destination {
    /// Fails if standard output is closed, or cannot report what its reader has read.
    pub fn open_stdout() -> Result<Self> {
        let file = files::open_stdout()?;
        if fcntl_getfl(&file).is_ok_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::RDWR)) {
            return Err(Failure::new("standard output is closed; to discard the messages, use >/dev/null"));
        }
        let file_type = file.metadata().map_err(Failure::output)?.file_type();
        let kind = if file_type.is_fifo() {
            Kind::Pipe
        } else if file_type.is_socket() {
            open_socket(&file).map_err(|error| {
                Failure::new(format!(
                    "standard output is a socket whose reads cannot be observed ({error}); use a pipe or a file"
                ))
            })?
        } else if file_type.is_file() || file_type.is_block_device() {
            sync_parent_directory();
            Kind::File
        } else {
            Kind::Device
        };
        Ok(Self { file, kind, written_bytes: 0, received_bytes: 0, is_count_final: false })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self.kind, Kind::Pipe)
    }

    /// Whether the output is a pipe or a socket, so that another process determines when bytes are
    /// received.
    pub fn has_reader(&self) -> bool {
        !matches!(self.kind, Kind::File | Kind::Device)
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// The number of bytes that were written but, at the last count, not received.
    pub fn pending_bytes(&self) -> u64 {
        self.written_bytes - self.received_bytes
    }

    /// Like [`Write::write_all`], but counts a partial write, and also blocks on a non-blocking descriptor.
    pub fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(Failure::output(io::ErrorKind::WriteZero.into())),
                Ok(length) => {
                    self.written_bytes += length as u64;
                    bytes = &bytes[length..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    // The next write reports any error.
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) => {
                    self.is_count_final |= self.has_reader() && !self.is_pipe();
                    if error.kind() == io::ErrorKind::ConnectionReset {
                        return Err(Failure::output(io::ErrorKind::BrokenPipe.into()));
                    }
                    return Err(Failure::output(error));
                }
            }
        }
        Ok(())
    }

    /// Returns the total number of bytes that have reached the destination. A file is fsynced first.
    pub fn count_received_bytes(&mut self) -> Result<u64> {
        if self.pending_bytes() > 0 && !self.is_count_final {
            let pending_bytes = self.query_pending_bytes().map_err(|error| {
                self.is_count_final = true;
                Failure::output(error)
            })?;
            self.received_bytes = self.received_bytes.max(self.written_bytes.saturating_sub(pending_bytes));
        }
        Ok(self.received_bytes)
    }

    fn query_pending_bytes(&self) -> io::Result<u64> {
        match &self.kind {
            Kind::Pipe => Ok(rustix::io::ioctl_fionread(&self.file)?),
            #[cfg(target_os = "linux")]
            Kind::Socket(queue) => {
                Ok(if queue.is_fully_read(&self.file)? { 0 } else { self.pending_bytes() })
            }
            Kind::File => self.file.sync_data().map(|()| 0),
            Kind::Device => Ok(0),
        }
    }
}

#[cfg(target_os = "linux")]
fn open_socket(socket: &File) -> io::Result<Kind> {
    unix_socket::SendQueue::open(socket).map(Kind::Socket)
}

#[cfg(not(target_os = "linux"))]
fn open_socket(_socket: &File) -> io::Result<Kind> {
    Err(io::Error::other("that requires Linux"))
}

/// Makes the directory entry of a new output file durable. Best effort: the file may be unlinked,
/// or in a directory that this user cannot read.
fn sync_parent_directory() {
    if let Ok(path) = fs::read_link("/proc/self/fd/1")
        && let Some(directory) = path.parent()
    {
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
    }
}
