//! The latency of journal commits, from write to completed fsync.

use std::time::Duration;

use parking_lot::Mutex;

const BUCKET_BOUNDS_MICROS: [u64; 13] =
    [100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 10_000_000];

/// A histogram of commit latencies.
#[derive(Clone, Debug)]
pub(crate) struct SyncLatency {
    /// Each bucket's inclusive upper bound and its count. The counts are not cumulative.
    pub buckets: Vec<(Duration, u64)>,
    pub sum: Duration,
}

pub(crate) struct LatencyRecorder(Mutex<SyncLatency>);

impl LatencyRecorder {
    pub(super) fn new() -> Self {
        let bounds = BUCKET_BOUNDS_MICROS.map(Duration::from_micros).into_iter().chain([Duration::MAX]);
        Self(Mutex::new(SyncLatency {
            buckets: bounds.map(|bound| (bound, 0)).collect(),
            sum: Duration::ZERO,
        }))
    }

    pub(super) fn record(&self, elapsed: Duration) {
        let mut latency = self.0.lock();
        let bucket = latency.buckets.partition_point(|(bound, _)| *bound < elapsed);
        latency.buckets[bucket].1 += 1;
        latency.sum += elapsed;
    }

    pub fn snapshot(&self) -> SyncLatency {
        self.0.lock().clone()
    }
}
