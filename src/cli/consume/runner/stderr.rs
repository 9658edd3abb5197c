//! Copies a command's standard error to the runner's, and retains its end as the job's error text.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStderr};
use std::thread;
use std::time::Duration;

use rustix::io::ioctl_fionread;

use crate::cli::files::is_readable;
use crate::model::MAX_ERROR_TEXT_BYTES;

/// How soon an exit is noticed while a descendant of the command keeps the pipe open.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 16 * 1024;

/// The last [`MAX_ERROR_TEXT_BYTES`] of the output.
#[derive(Default)]
pub struct StderrTail(Vec<u8>);

impl StderrTail {
    fn append_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(MAX_ERROR_TEXT_BYTES));
    }

    /// Returns `summary`, followed by as much of the output's end as fits in an error text.
    pub fn format_error(&self, summary: &str) -> String {
        const SEPARATOR: &str = ": ";
        // With a NUL byte, the text could not be passed to the next attempt in a variable.
        let output = String::from_utf8_lossy(&self.0).replace('\0', "\u{fffd}");
        let output = output.trim();
        if output.is_empty() {
            return summary.into();
        }
        let max_output_bytes = MAX_ERROR_TEXT_BYTES - summary.len() - SEPARATOR.len();
        let offset = output.ceil_char_boundary(output.len().saturating_sub(max_output_bytes));
        format!("{summary}{SEPARATOR}{}", &output[offset..])
    }
}

/// Blocks until `child` has exited or its standard error is closed.
pub fn forward_until_exit(child: &mut Child) -> StderrTail {
    let mut tail = StderrTail::default();
    let Some(mut pipe) = child.stderr.take() else { return tail };
    while matches!(child.try_wait(), Ok(None)) {
        if is_readable(&pipe, EXIT_POLL_INTERVAL) && forward_chunk(&mut pipe, &mut tail) == 0 {
            return tail;
        }
    }
    // The pipe contains all that the command wrote. Reading until its end would wait for the descendants.
    let mut unread_bytes = ioctl_fionread(&pipe).unwrap_or(0) as usize;
    while is_readable(&pipe, Duration::ZERO) {
        let byte_count = forward_chunk(&mut pipe, &mut tail);
        if byte_count == 0 {
            return tail;
        }
        let Some(remaining_bytes) = unread_bytes.checked_sub(byte_count) else { break };
        unread_bytes = remaining_bytes;
    }
    // Closing the pipe would send SIGPIPE to a descendant that writes to it. That remains the fallback.
    let _ = thread::Builder::new()
        .name("stderr".into())
        .spawn(move || while forward_chunk(&mut pipe, &mut StderrTail::default()) > 0 {});
    tail
}

/// Blocks for one read, and returns its length. Zero means that the pipe is closed.
fn forward_chunk(pipe: &mut ChildStderr, tail: &mut StderrTail) -> usize {
    let mut buffer = [0; BUFFER_BYTES];
    let byte_count = loop {
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result.unwrap_or(0),
        }
    };
    tail.append_bytes(&buffer[..byte_count]);
    // The job's result does not depend on the runner's standard error.
    let _ = io::stderr().write_all(&buffer[..byte_count]);
    byte_count
}
