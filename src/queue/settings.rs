//! A queue's arguments, validated and typed.

use std::time::Duration;

use super::argument_reader::ArgumentReader;
use super::error::QueueError;
use super::retry::{RetryCause, RetryRules};
use crate::model::{Backoff, Overflow, QueueType, Table, Value, argument};
use crate::threads::Timestamp;

/// The maximum duration in an argument or a header: ten years, as in RabbitMQ.
pub(crate) const MAX_MILLIS: u64 = 315_360_000_000;

/// The delivery limit of a quorum queue that has none from an argument or a policy.
const DEFAULT_DELIVERY_LIMIT: u64 = 20;

const AT_LEAST_ONCE: &str = "at-least-once";

/// The arguments that a redeclaration must repeat.
pub(crate) const COMPARED_ARGUMENTS: [&str; 20] = [
    argument::MESSAGE_TTL,
    argument::EXPIRES,
    argument::MAX_LENGTH,
    argument::MAX_LENGTH_BYTES,
    argument::OVERFLOW,
    argument::DEAD_LETTER_EXCHANGE,
    argument::DEAD_LETTER_ROUTING_KEY,
    argument::DEAD_LETTER_STRATEGY,
    argument::MAX_PRIORITY,
    argument::SINGLE_ACTIVE_CONSUMER,
    argument::RETRY_MIN,
    argument::RETRY_MAX,
    argument::RETRY_MULTIPLIER,
    argument::RETRY_JITTER,
    argument::RETRY_TYPE,
    argument::DELIVERY_LIMIT,
    argument::DEDUPLICATION,
    argument::DEDUPLICATION_TTL,
    argument::ORDERED_GROUPS,
    argument::RATE_LIMIT,
];

/// How long a queue retains a deduplication key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deduplication {
    /// Until its message leaves the queue. Only `x-deduplication-header` is a key.
    WhileQueued,
    /// For this many milliseconds. The message id is the key if that header is absent.
    Window(u64),
}

/// How many of a queue's consumers receive messages at the same time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ConsumerMode {
    #[default]
    Shared,
    SingleActive,
}

/// Durations are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueueSettings {
    pub message_ttl: Option<u64>,
    /// The TTLs that were in force before a policy shortened `message_ttl`, oldest first, each with
    /// the timestamp at which it was replaced.
    pub earlier_ttls: Vec<(Timestamp, Option<u64>)>,
    pub expires: Option<u64>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_routing_key: Option<String>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    pub retry: Option<Backoff>,
    pub retry_rules: RetryRules,
    pub delivery_limit: Option<u64>,
    /// Whether `delivery_limit` is the default of the queue's type, not an argument or a policy key.
    pub has_default_delivery_limit: bool,
    /// Whether an unroutable dead letter is held instead of discarded.
    pub is_at_least_once: bool,
    pub deduplication: Option<Deduplication>,
    pub consumer_timeout: Option<u64>,
    pub ordered_groups: bool,
    pub is_quorum: bool,
    /// The maximum number of deliveries per second.
    pub rate_limit: Option<f64>,
    /// Comes from the queue's definition, not from an argument.
    pub is_paused: bool,
}

impl QueueSettings {
    /// Rejects a known argument of the wrong type or range, except for those that
    /// [`Self::validate_lenient_arguments`] checks. Unknown arguments are ignored.
    pub fn parse(arguments: &Table) -> Result<Self, QueueError> {
        let reader = ArgumentReader(arguments);
        let overflows = [Overflow::DropOldest, Overflow::Refuse, Overflow::RefuseAndDeadLetter];
        let window = reader.read_integer(argument::DEDUPLICATION_TTL, 1, MAX_MILLIS)?;
        let overflow = reader
            .read_choice(argument::OVERFLOW, overflows.map(|choice| (choice.name(), choice)))?
            .unwrap_or_default();
        let dead_letter_exchange = reader.read_name(argument::DEAD_LETTER_EXCHANGE)?;
        let is_quorum = reader
            .read_choice(argument::QUEUE_TYPE, QueueType::ALL.map(|choice| (choice.name(), choice)))?
            == Some(QueueType::Quorum);
        let delivery_limit =
            reader.read_with(argument::DELIVERY_LIMIT, Value::as_i64, || "an integer".into())?;
        // As in RabbitMQ, the strategy has no effect on a queue that drops its oldest messages.
        let is_at_least_once = is_quorum
            && arguments.get(argument::DEAD_LETTER_STRATEGY).and_then(Value::as_str) == Some(AT_LEAST_ONCE)
            && overflow != Overflow::DropOldest
            && dead_letter_exchange.is_some();
        let retry_rules = RetryRules::parse(&reader);
        Ok(Self {
            message_ttl: reader.read_integer(argument::MESSAGE_TTL, 0, MAX_MILLIS)?,
            earlier_ttls: Vec::new(),
            expires: reader.read_integer(argument::EXPIRES, 1, MAX_MILLIS)?,
            max_length: reader.read_count(argument::MAX_LENGTH)?,
            max_length_bytes: reader.read_count(argument::MAX_LENGTH_BYTES)?,
            overflow,
            dead_letter_exchange,
            dead_letter_routing_key: reader.read_name(argument::DEAD_LETTER_ROUTING_KEY)?,
            max_priority: reader.read_integer(argument::MAX_PRIORITY, 0, u8::MAX.into())?.unwrap_or(0) as u8,
            single_active_consumer: reader.read_bool(argument::SINGLE_ACTIVE_CONSUMER)?.unwrap_or(false),
            retry: read_backoff(&reader, retry_rules)?,
            retry_rules,
            // A negative limit means unlimited.
            delivery_limit: delivery_limit
                .map_or(is_quorum.then_some(DEFAULT_DELIVERY_LIMIT), |limit| limit.try_into().ok()),
            has_default_delivery_limit: is_quorum && delivery_limit.is_none(),
            is_at_least_once,
            deduplication: reader
                .read_bool(argument::DEDUPLICATION)?
                .unwrap_or(false)
                .then_some(window.map_or(Deduplication::WhileQueued, Deduplication::Window)),
            consumer_timeout: reader.read_integer(argument::CONSUMER_TIMEOUT, 1, MAX_MILLIS)?,
            ordered_groups: reader.read_bool(argument::ORDERED_GROUPS)?.unwrap_or(false),
            is_quorum,
            rate_limit: read_rate_limit(&reader).unwrap_or_default(),
            is_paused: false,
        })
    }

    /// As [`Self::parse`], for a client's declaration, in which no argument may lack one that it requires.
    pub fn validate(arguments: &Table) -> Result<(), QueueError> {
        let settings = Self::parse(arguments)?;
        let is_present = |name| arguments.get(name).is_some();
        if is_present(argument::DEAD_LETTER_ROUTING_KEY) && !is_present(argument::DEAD_LETTER_EXCHANGE) {
            return Err(QueueError::MissingArgument {
                name: argument::DEAD_LETTER_ROUTING_KEY,
                required: argument::DEAD_LETTER_EXCHANGE,
            });
        }
        match [argument::RETRY_MAX, argument::RETRY_MULTIPLIER].into_iter().find(|name| is_present(name)) {
            Some(name) if settings.retry.is_none() => {
                Err(QueueError::MissingArgument { name, required: argument::RETRY_MIN })
            }
            _ => Ok(()),
        }
    }

    /// Checks the arguments whose invalid values [`Self::parse`] ignores, because format 1 stored them unchecked.
    pub fn validate_lenient_arguments(arguments: &Table) -> Result<(), QueueError> {
        let reader = ArgumentReader(arguments);
        let strategies = ["at-most-once", AT_LEAST_ONCE].map(|name| (name, ()));
        reader.read_choice(argument::DEAD_LETTER_STRATEGY, strategies)?;
        read_rate_limit(&reader)?;
        RetryRules::validate(&reader)
    }

    /// The delay of a redelivery, including jitter. `None` if the queue has no backoff for `cause`.
    pub(super) fn compute_retry_millis(&self, cause: RetryCause, delivery_count: u32) -> Option<u64> {
        Some(self.apply_jitter(self.retry_rules.compute_delay(self.retry?, cause, delivery_count)?))
    }

    /// Returns `delay` in milliseconds, shortened by a random fraction of at most `x-delayed-retry-jitter`.
    pub(super) fn apply_jitter(&self, delay: Duration) -> u64 {
        let millis = delay.as_millis() as u64;
        let max_reduction = (millis as f64 * self.retry_rules.jitter) as u64;
        millis - fastrand::u64(..=max_reduction.min(millis))
    }

    /// The queue's TTL for a message: the longer of the current one and that in force at `enqueued_at`.
    #[inline]
    pub fn message_ttl_for(&self, enqueued_at: Timestamp) -> Option<u64> {
        let current = self.message_ttl?;
        match self.earlier_ttls.iter().find(|(until, _)| enqueued_at < *until) {
            Some((_, earlier)) => Some(current.max((*earlier)?)),
            None => Some(current),
        }
    }

    pub fn deduplication_window(&self) -> Option<u64> {
        match self.deduplication? {
            Deduplication::Window(millis) => Some(millis),
            Deduplication::WhileQueued => None,
        }
    }

    pub(super) fn consumer_mode(&self) -> ConsumerMode {
        if self.single_active_consumer { ConsumerMode::SingleActive } else { ConsumerMode::Shared }
    }

    #[inline]
    pub(super) fn exceeds_delivery_limit(&self, requeue_count: u32) -> bool {
        self.delivery_limit.is_some_and(|limit| u64::from(requeue_count) > limit)
    }

    /// Whether delivery counts are journalled and sent to consumers.
    pub fn counts_deliveries(&self) -> bool {
        self.retry.is_some()
            || self.delivery_limit.is_some()
            || self.consumer_timeout.is_some()
            || self.is_quorum
    }
}

fn read_rate_limit(reader: &ArgumentReader<'_>) -> Result<Option<f64>, QueueError> {
    let convert = |value: &Value| value.as_f64().filter(|number| number.is_finite() && *number > 0.0);
    reader.read_with(argument::RATE_LIMIT, convert, || "a number of deliveries per second above 0".into())
}

fn read_backoff(reader: &ArgumentReader<'_>, rules: RetryRules) -> Result<Option<Backoff>, QueueError> {
    let min = reader.read_integer(argument::RETRY_MIN, 0, MAX_MILLIS)?;
    let default_max = min.filter(|_| rules.is_linear).unwrap_or(MAX_MILLIS);
    let max = reader.read_integer(argument::RETRY_MAX, min.unwrap_or(0), MAX_MILLIS)?.unwrap_or(default_max);
    let convert = |value: &Value| value.as_f64().filter(|number| number.is_finite() && *number >= 1.0);
    let multiplier =
        reader.read_with(argument::RETRY_MULTIPLIER, convert, || "a number of at least 1".into())?;
    // With a minimum of zero, every delay must be zero, even once the multiplier's power overflows.
    let max = Duration::from_millis(if min == Some(0) { 0 } else { max });
    let backoff = min.map(|min| Backoff::new(Duration::from_millis(min), max));
    Ok(backoff.map(|backoff| Backoff { multiplier: multiplier.unwrap_or(backoff.multiplier), ..backoff }))
}
