//! Decides how long a commit waits for the clients that the previous one has just confirmed.
//!
//! Clients that each wait for a confirm before they publish again otherwise split into two groups. One group's
//! messages arrive just after the other's fsync has started, so every confirm takes two fsyncs.

use std::time::{Duration, Instant};

/// Limits the delay after an exceptionally slow fsync.
const MAX_DELAY: Duration = Duration::from_millis(5);
/// The most commits that are not delayed between two attempts that time out.
const MAX_SKIPPED_COMMITS: u32 = 128;

/// The next commit starts when it has `waiter_count` waiters, or at `deadline`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct DelayPlan {
    pub waiter_count: usize,
    pub deadline: Instant,
}

/// The call order is `plan_delay`, and then `record_timeout` or `record_success` if that returned a plan.
#[derive(Default)]
pub(super) struct CommitDelay {
    remaining_skips: u32,
    /// Doubles with each timeout, so that clients that do not wait for their confirms are rarely delayed.
    skips_per_timeout: u32,
}

impl CommitDelay {
    /// `waiter_count` is the number of waiters, for that or a later commit, when an fsync of `sync_duration` ended.
    pub fn plan_delay(
        &mut self,
        waiter_count: usize,
        sync_duration: Duration,
        now: Instant,
    ) -> Option<DelayPlan> {
        if waiter_count < 2 {
            return None;
        }
        if self.remaining_skips > 0 {
            self.remaining_skips -= 1;
            return None;
        }
        Some(DelayPlan { waiter_count, deadline: now + (sync_duration / 2).min(MAX_DELAY) })
    }

    pub fn record_success(&mut self) {
        self.skips_per_timeout /= 2;
    }

    pub fn record_timeout(&mut self) {
        self.remaining_skips = self.skips_per_timeout;
        self.skips_per_timeout = (self.skips_per_timeout * 2 + 1).min(MAX_SKIPPED_COMMITS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC_DURATION: Duration = Duration::from_millis(2);

    #[test]
    fn single_client_is_never_delayed() {
        assert_eq!(CommitDelay::default().plan_delay(1, SYNC_DURATION, Instant::now()), None);
    }

    #[test]
    fn delay_is_half_of_the_last_fsync_up_to_a_limit() {
        let now = Instant::now();
        for (sync_duration, expected) in
            [(SYNC_DURATION, SYNC_DURATION / 2), (Duration::from_secs(3), MAX_DELAY)]
        {
            let plan = CommitDelay::default().plan_delay(4, sync_duration, now);
            assert_eq!(plan, Some(DelayPlan { waiter_count: 4, deadline: now + expected }));
        }
    }

    #[test]
    fn delays_that_time_out_become_rare_until_one_succeeds() {
        let mut delay = CommitDelay::default();
        let mut count_delays = |record: fn(&mut CommitDelay)| {
            let mut delay_count = 0;
            for _ in 0..1000 {
                if delay.plan_delay(4, SYNC_DURATION, Instant::now()).is_some() {
                    record(&mut delay);
                    delay_count += 1;
                }
            }
            delay_count
        };
        assert!(count_delays(CommitDelay::record_timeout) < 20);
        assert!(count_delays(CommitDelay::record_success) >= 1000 - MAX_SKIPPED_COMMITS);
    }
}
