//! Helpers for non-blocking descriptors.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};

/// Waits until one of `descriptors` is ready. Returns false if `deadline` passes first.
pub(super) fn poll_descriptors(
    descriptors: &mut [PollFd<'_>],
    deadline: Option<Instant>,
) -> io::Result<bool> {
    let ready_count = rustix::io::retry_on_intr(|| {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        poll(descriptors, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref())
    })?;
    Ok(ready_count > 0)
}

/// Maps `WouldBlock` to `None`.
pub(super) fn none_if_would_block<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// Calls the resumable `attempt` with near deadlines while it times out, so that `is_interrupted` can end the wait.
pub(super) fn retry_until_deadline(
    deadline: Instant,
    is_interrupted: &dyn Fn() -> bool,
    attempt: impl Fn(Instant) -> io::Result<()>,
) -> io::Result<()> {
    const CHECK_INTERVAL: Duration = Duration::from_millis(100);
    while !is_interrupted() {
        match attempt(deadline.min(Instant::now() + CHECK_INTERVAL)) {
            Err(error) if error.kind() == ErrorKind::TimedOut && Instant::now() < deadline => {}
            result => return result,
        }
    }
    Err(ErrorKind::Interrupted.into())
}
