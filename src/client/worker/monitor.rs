//! A worker's periodic work. It runs only while the worker has jobs.
//!
//! Fast jobs need a large prefetch, so that they arrive and are acked in batches. Slow jobs need none
//! beyond the concurrency, or they would wait here while other workers are idle. The prefetch therefore
//! follows the measured rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::WorkerState;
use crate::client::driver::deadline_after;
use crate::client::handles::{Canceller, Channel};
use crate::model::{QueueInfo, Result, argument};

const MIN_TICK_INTERVAL: Duration = Duration::from_millis(1);
const MAX_TICK_INTERVAL: Duration = Duration::from_millis(25);
/// Beyond its concurrency, the worker prefetches the jobs that it starts in this time.
const PREFETCH_DURATION: Duration = Duration::from_millis(10);
const MAX_EXTRA_PREFETCH: usize = 2048;
/// A deadline is extended this many times per consumer timeout, so that a late extension is still in time.
const EXTENSIONS_PER_TIMEOUT: u32 = 3;
/// How often the consumer timeout is read again, because an update or a policy can change it.
const SETTINGS_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds how long a call that waits for a reconnection delays the shutdown. A failed call is repeated.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    channel: Channel,
    queue: String,
    state: Arc<WorkerState>,
    canceller: Canceller,
    /// `None` after a failed call, which the broker may or may not have applied.
    prefetch: Option<usize>,
    consumer_timeout: Option<Duration>,
    next_refresh_at: Instant,
    next_extension_at: Instant,
}

impl Monitor {
    pub fn new(channel: &Channel, queue: &QueueInfo, state: &Arc<WorkerState>, canceller: Canceller) -> Self {
        Self {
            channel: channel.with_timeout(CALL_TIMEOUT),
            queue: queue.name.clone(),
            state: Arc::clone(state),
            canceller,
            prefetch: Some(state.concurrency),
            consumer_timeout: get_consumer_timeout(queue),
            next_refresh_at: deadline_after(SETTINGS_REFRESH_INTERVAL),
            next_extension_at: Instant::now(),
        }
    }

    /// Returns the result of cancelling the consumer, once the shutdown has begun and no job is running.
    pub fn run_until_drained(&mut self) -> Result<()> {
        self.run_until_stopping();
        let cancel_result = self.canceller.cancel();
        self.state.release_pending_jobs();
        while !self.state.wait_for_running_jobs(deadline_after(self.compute_tick_interval())).is_empty() {
            self.extend_deadlines_if_due();
        }
        cancel_result
    }

    fn run_until_stopping(&mut self) {
        let mut previous_pending_count = 0;
        let mut sampled_at = Instant::now();
        loop {
            self.state.wait_for_stop_request(deadline_after(self.compute_tick_interval()));
            if self.state.is_stopping() {
                return;
            }
            let sample = self.state.take_sample();
            let prefetch =
                self.state.concurrency + compute_extra_prefetch(sample.started_count, sampled_at.elapsed());
            sampled_at = Instant::now();
            if self.prefetch != Some(prefetch) {
                self.prefetch = self.channel.set_prefetch(prefetch as u32).ok().map(|()| prefetch);
            }
            let has_job_waited_a_tick = sample.started_count < previous_pending_count;
            if has_job_waited_a_tick {
                self.state.release_excess_jobs(prefetch);
            }
            previous_pending_count = sample.pending_count;
            if sample.running_count + sample.pending_count > 0 {
                self.extend_deadlines_if_due();
            } else if self.prefetch == Some(self.state.concurrency) {
                self.state.wait_while_idle();
                sampled_at = Instant::now();
            }
        }
    }

    fn compute_tick_interval(&self) -> Duration {
        let interval = self.consumer_timeout.unwrap_or(Duration::MAX) / EXTENSIONS_PER_TIMEOUT;
        interval.clamp(MIN_TICK_INTERVAL, MAX_TICK_INTERVAL)
    }

    fn extend_deadlines_if_due(&mut self) {
        if Instant::now() >= self.next_refresh_at {
            self.refresh_consumer_timeout();
        }
        if let Some(timeout) = self.consumer_timeout
            && Instant::now() >= self.next_extension_at
        {
            self.state.extend_deadlines(timeout);
            self.next_extension_at = deadline_after(timeout / EXTENSIONS_PER_TIMEOUT);
        }
    }

    fn refresh_consumer_timeout(&mut self) {
        let timeout = self.channel.queue(&self.queue).ok().and_then(|queue| get_consumer_timeout(&queue));
        // A removed timeout is retained here, because earlier deliveries keep their deadlines.
        if timeout.is_some() && timeout != self.consumer_timeout {
            self.consumer_timeout = timeout;
            self.next_extension_at = Instant::now();
        }
        self.next_refresh_at = deadline_after(SETTINGS_REFRESH_INTERVAL);
    }
}

fn get_consumer_timeout(queue: &QueueInfo) -> Option<Duration> {
    let millis = queue.settings.get(argument::CONSUMER_TIMEOUT)?.as_i64()?;
    Some(Duration::from_millis(millis.try_into().ok()?))
}

/// The result is zero or a power of two, so that a steady rate seldom changes it.
fn compute_extra_prefetch(started_count: usize, elapsed: Duration) -> usize {
    let job_count = (started_count as f64 * PREFETCH_DURATION.div_duration_f64(elapsed)) as usize;
    job_count.min(MAX_EXTRA_PREFETCH).checked_ilog2().map_or(0, |exponent| 1 << exponent)
}
