//! The arguments that determine when a requeued message is delivered again.

use std::time::Duration;

use super::argument_reader::ArgumentReader;
use super::error::QueueError;
use crate::model::{Backoff, RetryType, Value, argument};

/// Why a delivery returns to its queue. Only a queue with `x-delayed-retry-type` distinguishes these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RetryCause {
    Failed,
    Returned,
}

/// How a queue applies its [`Backoff`]. The default delays and counts every redelivery.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RetryRules {
    pub(super) retry_type: Option<RetryType>,
    /// Whether the delay is the minimum times the delivery count, as in RabbitMQ.
    pub(super) is_linear: bool,
    pub(super) jitter: f64,
}

impl RetryRules {
    /// An invalid value has no effect, because data format 1 stored these arguments unchecked.
    pub(super) fn parse(reader: &ArgumentReader<'_>) -> Self {
        let retry_type = read_retry_type(reader).unwrap_or_default();
        Self {
            retry_type,
            is_linear: retry_type.is_some() && reader.0.get(argument::RETRY_MULTIPLIER).is_none(),
            jitter: read_jitter(reader).unwrap_or_default().unwrap_or(0.0),
        }
    }

    pub(super) fn validate(reader: &ArgumentReader<'_>) -> Result<(), QueueError> {
        read_retry_type(reader)?;
        read_jitter(reader).map(drop)
    }

    /// Whether `cause` increments the delivery count.
    pub(super) fn is_counted(&self, cause: RetryCause) -> bool {
        cause == RetryCause::Failed || matches!(self.retry_type, None | Some(RetryType::Disabled))
    }

    /// The delay before jitter, if `backoff` applies to `cause`.
    pub(super) fn compute_delay(
        &self,
        backoff: Backoff,
        cause: RetryCause,
        delivery_count: u32,
    ) -> Option<Duration> {
        let is_delayed = match self.retry_type {
            None | Some(RetryType::All) => true,
            Some(RetryType::Failed) => cause == RetryCause::Failed,
            Some(RetryType::Returned) => cause == RetryCause::Returned,
            Some(RetryType::Disabled) => false,
        };
        is_delayed.then(|| {
            if self.is_linear {
                backoff.min.saturating_mul(delivery_count.max(1)).min(backoff.max)
            } else {
                backoff.after(delivery_count)
            }
        })
    }
}

fn read_retry_type(reader: &ArgumentReader<'_>) -> Result<Option<RetryType>, QueueError> {
    reader.read_choice(argument::RETRY_TYPE, RetryType::VARIANTS.map(|choice| (choice.name(), choice)))
}

fn read_jitter(reader: &ArgumentReader<'_>) -> Result<Option<f64>, QueueError> {
    let convert = |value: &Value| value.as_f64().filter(|number| (0.0..=1.0).contains(number));
    reader.read_with(argument::RETRY_JITTER, convert, || "a number from 0 to 1".into())
}
