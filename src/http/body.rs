//! Collects a request body. It arrives on disk and is loaded once it is complete and its memory is reserved, so a
//! slow upload holds no memory that other requests wait for.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq_proto::http::StatusCode;

use super::response::{HttpError, HttpResult};
use crate::json::MAX_JSON_VALUES;
use crate::memory::Reservation;
use crate::net::{SpoolFile, SpooledBytes};

/// How long a request waits for memory.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that needs less does not wait behind large ones. The connection limit bounds the total.
pub(super) const MIN_WAITING_BYTES: usize = 128 * 1024;
/// The body's text, its parsed strings, and the message that is built from those.
const COPY_COUNT: usize = 3;
/// The worst case, in a tree of objects that have one field each.
const BYTES_PER_JSON_VALUE: usize = 320;

pub(super) struct BodyCollector<'a> {
    reservation: &'a mut Reservation,
    limit_bytes: usize,
    /// Precedes `buffered`.
    spooled: SpooledBytes,
    buffered: Vec<u8>,
    /// Set if the disk is full. `reservation` then covers a body of `limit_bytes`.
    has_spool_failed: bool,
}

impl<'a> BodyCollector<'a> {
    /// `limit_bytes` is the largest length that the body can have.
    pub fn new(spool_file: &Arc<SpoolFile>, reservation: &'a mut Reservation, limit_bytes: usize) -> Self {
        let spooled = SpooledBytes::new(spool_file);
        Self { reservation, limit_bytes, spooled, buffered: Vec::new(), has_spool_failed: false }
    }

    pub fn len(&self) -> usize {
        self.spooled.len() + self.buffered.len()
    }

    pub fn append(&mut self, fragment: &[u8]) -> HttpResult<()> {
        if self.buffered.len() + fragment.len() > SpoolFile::BLOCK_BYTES && !self.has_spool_failed {
            self.has_spool_failed = self.spooled.append(&[IoSlice::new(&self.buffered)]).is_err();
            if self.has_spool_failed {
                reserve_memory(
                    self.reservation,
                    estimate_body_memory(self.limit_bytes, self.limit_bytes / 2),
                )?;
            } else {
                self.buffered.clear();
            }
        }
        self.buffered.extend_from_slice(fragment);
        Ok(())
    }

    /// Blocks until there is memory to handle the body, and returns it.
    pub fn load(mut self) -> HttpResult<Vec<u8>> {
        let length = self.len();
        if !self.has_spool_failed {
            reserve_memory(self.reservation, estimate_body_memory(length, length / 2))?;
        }
        if self.spooled.len() == 0 {
            return Ok(self.buffered);
        }
        let mut body = Vec::with_capacity(length);
        self.spooled.read_to_end(&mut body).map_err(|error| {
            HttpError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("cannot read the spooled body: {error}"),
            )
        })?;
        body.extend(self.buffered);
        Ok(body)
    }
}

/// Estimates the memory that handling a body of `length` bytes with `value_count` JSON values takes.
pub(super) fn estimate_body_memory(length: usize, value_count: usize) -> usize {
    length.saturating_mul(COPY_COUNT).saturating_add(value_count.min(MAX_JSON_VALUES) * BYTES_PER_JSON_VALUE)
}

/// Blocks until the empty `reservation` has `bytes`. A timeout is a 503.
pub(super) fn reserve_memory(reservation: &mut Reservation, bytes: usize) -> HttpResult<()> {
    if bytes < MIN_WAITING_BYTES {
        reservation.resize(bytes);
    } else if !reservation.reserve_blocking(bytes, Instant::now() + RESERVATION_TIMEOUT) {
        let reason = format!(
            "timed out after {RESERVATION_TIMEOUT:?} waiting for {bytes} bytes of memory that other requests hold"
        );
        return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, reason));
    }
    Ok(())
}
