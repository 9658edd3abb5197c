//! Converts timeouts to deadlines.

use std::time::{Duration, Instant};

/// Longer timeouts are clamped to this, so that adding one to an `Instant` cannot overflow.
pub(super) const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(MAX_TIMEOUT)
}
