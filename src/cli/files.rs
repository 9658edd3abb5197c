//! The files that commands read and write. The path `-` is standard input or output.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::NamedTempFile;

use super::failure::{Context, Failure, Result};
use crate::server::MAX_MESSAGE_BYTES;

const BLOCK_BYTES: usize = 64 * 1024;

/// Buffered input that returns slices of its read buffer without copying.
pub struct Input {
    file: File,
    name: String,
    buffer: BytesMut,
    is_first_line: bool,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, name) = match path.to_str() {
            Some("-") => (io::stdin().as_fd().try_clone_to_owned().map(File::from), "the input".into()),
            _ => (File::open(path), format!("{path:?}")),
        };
        let file = file.context(|| format!("cannot read {name}"))?;
        Ok(Self { file, name, buffer: BytesMut::new(), is_first_line: true })
    }

    /// Returns the size in bytes, or 0 if the input is not a regular file.
    pub fn total_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Returns the file, of which nothing may have been read.
    pub fn into_file(self) -> File {
        self.file
    }

    /// Reads all remaining bytes, unmodified.
    pub fn read_to_end(mut self) -> Result<Bytes> {
        while self.read_block()? > 0 {}
        Ok(self.buffer.freeze())
    }

    /// Reads the next line, without `terminator`. If that is a line feed, a trailing carriage return and a
    /// leading byte-order mark are also removed. `before_waiting` is called before a read that would block.
    pub fn read_line(
        &mut self,
        terminator: u8,
        mut before_waiting: impl FnMut() -> Result<()>,
    ) -> Result<Option<Bytes>> {
        let mut searched = 0;
        let mut line = loop {
            let mut unsearched = &self.buffer[searched..];
            searched += io::BufRead::skip_until(&mut unsearched, terminator)?;
            if self.buffer[..searched].ends_with(&[terminator]) {
                let mut line = self.buffer.split_to(searched);
                line.truncate(searched - 1);
                break line;
            }
            if !is_readable(&self.file, Duration::from_millis(10)) {
                before_waiting()?;
            }
            if self.read_block()? == 0 {
                if self.buffer.is_empty() {
                    return Ok(None);
                }
                break self.buffer.split();
            }
        };
        if terminator == b'\n' {
            self.trim_text(&mut line)?;
        }
        Ok(Some(line.freeze()))
    }

    fn trim_text(&mut self, line: &mut BytesMut) -> Result<()> {
        if std::mem::take(&mut self.is_first_line) {
            if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
                return Err(Failure::new(format!("{} is in UTF-16: save it as UTF-8", self.name)));
            }
            if line.starts_with("\u{feff}".as_bytes()) {
                line.advance(3);
            }
        }
        if line.ends_with(b"\r") {
            line.truncate(line.len() - 1);
        }
        Ok(())
    }

    /// Reads once into `buffer`, and returns the number of bytes, which is 0 at EOF.
    fn read_block(&mut self) -> Result<usize> {
        // The limit allows for the largest message in Base64.
        if self.buffer.len() as u64 > MAX_MESSAGE_BYTES / 2 * 3 {
            return Err(Failure::new(format!(
                "{} contains a message larger than the maximum of {MAX_MESSAGE_BYTES} bytes",
                self.name
            )));
        }
        let mut block = [0; BLOCK_BYTES];
        let length = self.file.read(&mut block).context(|| format!("cannot read {}", self.name))?;
        self.buffer.extend_from_slice(&block[..length]);
        Ok(length)
    }
}

/// Whether `input` has bytes, or reaches EOF, within `timeout`.
pub fn is_readable(input: &impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(input, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready_count| ready_count > 0)
}

/// Opens standard output without the line buffering of [`io::stdout`].
pub fn open_stdout() -> Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned().map_err(Failure::output)?.into())
}

/// Calls `write` on a temporary file with mode 0600, fsyncs it and renames it to `path`, so that a failed
/// export never replaces an existing file.
pub fn write_atomically<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let write_to = |file: &File| {
        let mut writer = BufWriter::with_capacity(BLOCK_BYTES, file);
        let value = write(&mut writer)?;
        writer.flush().map_err(Failure::output).map(|()| value)
    };
    let describe_failure = || format!("cannot write {path:?}");
    if path == Path::new("-") {
        return write_to(&open_stdout()?);
    }
    // A special file, such as /dev/stdout or a named pipe, must not be replaced.
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write_to(&File::create(path).context(describe_failure)?);
    }
    let dir =
        std::path::absolute(path).context(describe_failure)?.parent().map(PathBuf::from).unwrap_or_default();
    let file = NamedTempFile::new_in(&dir)
        .map_err(|error| io::Error::from(error.kind()))
        .context(describe_failure)?;
    let value = write_to(file.as_file())?;
    file.as_file().sync_all().context(describe_failure)?;
    file.persist(path).map_err(|error| error.error).context(describe_failure)?;
    File::open(dir).and_then(|dir| dir.sync_all()).context(describe_failure)?;
    Ok(value)
}
