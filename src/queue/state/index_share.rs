//! A queue's share of the index memory, and the cost of the entries that count towards it.
//!
//! Each cause of growth stops when its own entries reach the share, so none waits for another:
//!
//! | Entries | At the share |
//! |---|---|
//! | Delays and expiry checks | The latest are evicted to blocks |
//! | Unacked deliveries | Each consumer is limited to a few |
//! | Retries, parked messages and dead letters | The cursors stop. Requeued messages are still delivered |
//! | Dead letters | TTLs and length limits wait, as do publishes that would exceed a length limit |
//! | Deduplication keys | Publishes with a key wait |

/// The approximate memory cost of one position in a tree or hash table.
pub(super) const POSITION_BYTES: usize = 48;
/// The approximate memory cost of one deduplication key, including the tables' spare capacity.
pub(super) const KEY_BYTES: usize = 112;
/// The cost of an unacked delivery with an ack deadline, and of the retry that it can become.
pub(super) const UNACKED_BYTES: usize = 3 * POSITION_BYTES;
/// Index memory is reserved in multiples of this, rounded down. The rest is a queue's fixed cost.
pub(super) const RESERVATION_UNIT_BYTES: usize = 2048;
/// The largest limit for one consumer of a queue whose unacked deliveries have reached the share.
const MAX_RESTRICTED_UNACKED: usize = 1024;

#[derive(Clone, Copy)]
pub(in crate::queue) struct IndexShare {
    bytes: usize,
}

impl IndexShare {
    /// The share of a queue whose vhost has reserved `vhost_bytes` of the `available_bytes` that the other vhosts
    /// leave of the index memory.
    ///
    /// One queue can use half of what is available. Beyond that, the share falls with the square of what its vhost
    /// has left, so some always remains for queues that need little. An eighth is kept for other vhosts.
    #[inline]
    pub fn new(vhost_bytes: usize, available_bytes: usize) -> Self {
        let max_bytes = available_bytes / 2;
        let bytes = if vhost_bytes <= max_bytes {
            max_bytes
        } else {
            let vhost_limit_bytes = available_bytes - available_bytes / 8;
            let free_fraction = vhost_limit_bytes.saturating_sub(vhost_bytes) as f64
                / (vhost_limit_bytes - max_bytes).max(1) as f64;
            (max_bytes as f64 * free_fraction.powi(2)) as usize
        };
        Self { bytes: bytes.max(RESERVATION_UNIT_BYTES) }
    }

    #[inline]
    pub(super) fn is_reached_by(self, bytes: usize) -> bool {
        bytes >= self.bytes
    }

    /// The number of delays, and of expiry checks, that have an entry each.
    #[inline]
    pub(super) fn max_deadline_entries(self) -> usize {
        self.bytes / (2 * POSITION_BYTES)
    }

    /// The limit on each consumer's unacked deliveries that follows `current_limit`. It is never zero,
    /// so a consumer that acks continues whatever the others hold.
    ///
    /// Applying a new limit visits every consumer, so small changes of the arguments leave it as it is.
    #[inline]
    pub(super) fn compute_unacked_limit(
        self,
        current_limit: Option<u32>,
        unacked_count: u64,
        consumer_count: usize,
    ) -> Option<u32> {
        let unacked_bytes = unacked_count as usize * UNACKED_BYTES;
        let threshold_bytes = if current_limit.is_some() { self.bytes - self.bytes / 8 } else { self.bytes };
        if unacked_bytes < threshold_bytes {
            return None;
        }
        let per_consumer = self.bytes / 8 / UNACKED_BYTES / consumer_count.max(1);
        let limit = per_consumer.clamp(1, MAX_RESTRICTED_UNACKED) as u32;
        current_limit.filter(|current| (limit / 2..=limit * 2).contains(current)).or(Some(limit))
    }
}
