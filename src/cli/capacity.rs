//! The remaining capacity of a queue before a length limit rejects or discards messages.

use std::thread;
use std::time::{Duration, Instant};

use super::failure::{Failure, Result};
use crate::model::argument;
use crate::{Channel, QueueInfo};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Capacity {
    message_count: u64,
    body_bytes: u64,
}

impl Capacity {
    pub fn of(queue: &QueueInfo) -> Self {
        let get_limit = |name| queue.settings.get(name).and_then(|limit| u64::try_from(limit.as_i64()?).ok());
        Self {
            message_count: get_limit(argument::MAX_LENGTH).unwrap_or(u64::MAX).saturating_sub(queue.ready),
            body_bytes: get_limit(argument::MAX_LENGTH_BYTES)
                .unwrap_or(u64::MAX)
                .saturating_sub(queue.ready_bytes),
        }
    }

    pub fn message_count(&self) -> u64 {
        self.message_count
    }

    pub fn fits(&self, message_count: u64, body_bytes: u64) -> bool {
        self.message_count >= message_count && self.body_bytes >= body_bytes
    }

    /// Reserves capacity for one message of `body_bytes`. Returns false if it does not fit.
    pub fn try_reserve(&mut self, body_bytes: u64) -> bool {
        let fits = self.fits(1, body_bytes);
        if fits {
            self.message_count -= 1;
            self.body_bytes -= body_bytes;
        }
        fits
    }
}

/// Returns the capacity that remains after one message of `body_bytes`. Waits for it up to `timeout`, while the
/// queue has consumers.
pub fn wait_for_capacity(
    channel: &Channel,
    name: &str,
    body_bytes: u64,
    timeout: Duration,
) -> Result<Capacity> {
    let started_at = Instant::now();
    loop {
        let queue = channel.queue(name)?;
        let mut capacity = Capacity::of(&queue);
        if capacity.try_reserve(body_bytes) {
            return Ok(capacity);
        }
        if queue.consumers == 0 || started_at.elapsed() >= timeout {
            let limits = describe_limits(&queue);
            return Err(Failure::new(format!("queue {name:?} is full: its length limit is {limits}")));
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// The queue's length limits, as in `x-max-length = 10`. Empty if it has none.
pub fn describe_limits(queue: &QueueInfo) -> String {
    let limits = [argument::MAX_LENGTH, argument::MAX_LENGTH_BYTES].into_iter();
    let limits = limits.filter_map(|name| Some(format!("{name} = {}", queue.settings.get(name)?)));
    limits.collect::<Vec<_>>().join(", ")
}
