//! The histogram of the body sizes of published messages.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The inclusive upper bounds of RabbitMQ's buckets, which its dashboard selects by value.
const BUCKET_BOUNDS_BYTES: [usize; 9] =
    [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000, usize::MAX];

#[derive(Default)]
pub(crate) struct MessageSizes {
    bucket_counts: [AtomicU64; BUCKET_BOUNDS_BYTES.len()],
    total_bytes: AtomicU64,
}

impl MessageSizes {
    /// Updates each shared counter at most once.
    #[inline]
    pub(super) fn record_batch(&self, body_sizes: impl IntoIterator<Item = usize>) {
        let mut counts = [0; BUCKET_BOUNDS_BYTES.len()];
        let mut total_bytes = 0;
        for size_bytes in body_sizes {
            counts[BUCKET_BOUNDS_BYTES.iter().take_while(|bound| **bound < size_bytes).count()] += 1;
            total_bytes += size_bytes as u64;
        }
        for (bucket_count, count) in self.bucket_counts.iter().zip(counts).filter(|(_, count)| *count > 0) {
            bucket_count.fetch_add(count, Relaxed);
        }
        self.total_bytes.fetch_add(total_bytes, Relaxed);
    }

    /// Returns each bucket's upper bound, which is `None` for the last, and its count. The counts are not cumulative.
    pub fn iter_buckets(&self) -> impl Iterator<Item = (Option<usize>, u64)> {
        (BUCKET_BOUNDS_BYTES.into_iter().zip(&self.bucket_counts))
            .map(|(bound, count)| ((bound < usize::MAX).then_some(bound), count.load(Relaxed)))
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Relaxed)
    }
}
