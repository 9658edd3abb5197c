//! How many deliveries a queue's pause and `x-rate-limit` permit.
//!
//! A rate limit divides time into evenly spaced slots, and each delivery uses one. An idle queue
//! accumulates none, so no burst follows.

use crate::queue::settings::QueueSettings;
use crate::threads::Timestamp;

const NANOS_PER_MILLI: u64 = 1_000_000;
/// How long a slot remains usable after its time, so that a late timer does not lower the rate.
const MAX_LATENESS_NANOS: u64 = 20 * NANOS_PER_MILLI;

pub(super) struct DeliveryLimiter {
    mode: LimiterMode,
    /// The slot of the last rate-limited delivery, in nanoseconds of broker time.
    last_slot_nanos: Option<u64>,
    allowance: u64,
}

#[derive(Clone, Copy)]
enum LimiterMode {
    Unlimited,
    Paused,
    RateLimited { interval_nanos: u64 },
}

impl DeliveryLimiter {
    pub fn new() -> Self {
        Self { mode: LimiterMode::Unlimited, last_slot_nanos: None, allowance: u64::MAX }
    }

    pub fn configure(&mut self, settings: &QueueSettings, now: Timestamp) {
        self.mode = match settings.rate_limit {
            _ if settings.is_paused => LimiterMode::Paused,
            Some(per_second) => LimiterMode::RateLimited { interval_nanos: (1e9 / per_second).ceil() as u64 },
            None => LimiterMode::Unlimited,
        };
        self.allowance = if settings.is_paused { 0 } else { u64::MAX };
        self.advance(now);
    }

    /// The number of deliveries that are permitted at the time that was last passed in.
    #[inline]
    pub fn allowance(&self) -> u64 {
        self.allowance
    }

    /// Permits the slots up to the end of the millisecond `now`.
    #[inline]
    pub fn advance(&mut self, now: Timestamp) {
        if let LimiterMode::RateLimited { interval_nanos } = self.mode {
            let next_slot_nanos = self.find_next_slot(interval_nanos, now);
            self.allowance = to_nanos(now.plus(1)).saturating_sub(next_slot_nanos).div_ceil(interval_nanos);
        }
    }

    #[inline]
    pub fn record_delivery(&mut self, now: Timestamp) {
        if let LimiterMode::RateLimited { interval_nanos } = self.mode {
            self.last_slot_nanos = Some(self.find_next_slot(interval_nanos, now));
            self.advance(now);
        }
    }

    /// When the rate limit permits the next delivery, if it permits none now.
    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        match (self.mode, self.last_slot_nanos) {
            (LimiterMode::RateLimited { interval_nanos }, Some(last)) if self.allowance == 0 => {
                Timestamp(last.saturating_add(interval_nanos) / NANOS_PER_MILLI)
            }
            _ => Timestamp::NEVER,
        }
    }

    fn find_next_slot(&self, interval_nanos: u64, now: Timestamp) -> u64 {
        let now_nanos = to_nanos(now);
        self.last_slot_nanos
            .map(|last| last.saturating_add(interval_nanos))
            .filter(|next| now_nanos.saturating_sub(*next) <= MAX_LATENESS_NANOS)
            .unwrap_or(now_nanos)
    }
}

fn to_nanos(time: Timestamp) -> u64 {
    time.0.saturating_mul(NANOS_PER_MILLI)
}
