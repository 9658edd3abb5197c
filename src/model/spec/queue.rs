//! The specification of a queue, and of an update to one.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::model::argument::{self, to_millis};
use crate::model::stream::format_interval;
use crate::model::{Error, Table, Text, Value, parse_variant};

/// A queue to declare.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueSpec {
    /// Its name. If empty, the broker generates one.
    pub name: String,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether only the declaring connection may use it. It is deleted when that connection closes.
    pub exclusive: bool,
    /// Whether it is deleted when its last consumer is cancelled.
    pub auto_delete: bool,
    /// Its arguments. The broker stores unknown ones without interpreting them.
    pub arguments: Table,
}

impl QueueSpec {
    /// A durable queue.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: Table::new(),
        }
    }

    /// A stream: a durable log that each consumer reads from its own offset.
    pub fn stream(name: impl Into<String>) -> Self {
        Self::new(name).queue_type(QueueType::Stream)
    }

    /// An exclusive, server-named queue.
    pub fn temporary() -> Self {
        Self::new("").transient().exclusive()
    }

    /// Makes the queue transient: a restart deletes it and its messages.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { durable: false, ..self }
    }

    /// Reserves the queue for this connection, and deletes it when that closes.
    #[must_use]
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Deletes the queue when its last consumer is cancelled.
    #[must_use]
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, ..self }
    }

    /// Sets the type, overriding the virtual host's default.
    #[must_use]
    pub fn queue_type(self, queue_type: QueueType) -> Self {
        self.argument(argument::QUEUE_TYPE, queue_type.name())
    }
}

/// A queue's type, which is fixed at its declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueType {
    /// Stores only persistent messages, and only if it is durable.
    #[default]
    Classic,
    /// Is durable, stores every message, and has a default delivery limit.
    Quorum,
    /// Is durable, and keeps each message until its retention limits remove it, however often it is consumed.
    Stream,
}

impl QueueType {
    pub(crate) const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    /// Returns the corresponding value of `x-queue-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }

    /// The type of an existing queue that has these arguments.
    pub(crate) fn from_arguments(arguments: &Table) -> Self {
        let name = arguments.get(argument::QUEUE_TYPE).and_then(Value::as_str);
        name.and_then(|name| name.parse().ok()).unwrap_or_default()
    }
}

impl FromStr for QueueType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_variant(name, &Self::ALL, Self::name, "unsupported queue type")
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Changes to a queue's settings. Arguments that it omits are unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueUpdate {
    /// The arguments to set. [`Value::Void`] removes one.
    pub arguments: Table,
}

impl QueueUpdate {
    /// Creates an empty update.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes an argument, such as `x-max-length`.
    #[must_use]
    pub fn remove(self, name: impl Into<Text>) -> Self {
        self.argument(name, Value::Void)
    }
}

macro_rules! queue_options {
    ($($owner:ty),*) => {$(
        impl $owner {
            /// Sets any argument.
            #[must_use]
            pub fn argument(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
                self.arguments.insert(name, value);
                self
            }

            /// Expires each message after it has been ready for `ttl`.
            #[must_use]
            pub fn message_ttl(self, ttl: Duration) -> Self {
                self.argument(argument::MESSAGE_TTL, to_millis(ttl))
            }

            /// Deletes the queue after `unused_for` without a consumer, a get or a declaration.
            #[must_use]
            pub fn expires(self, unused_for: Duration) -> Self {
                self.argument(argument::EXPIRES, to_millis(unused_for))
            }

            /// Limits the number of ready messages.
            #[must_use]
            pub fn max_length(self, messages: u64) -> Self {
                self.argument(argument::MAX_LENGTH, i64::try_from(messages).unwrap_or(i64::MAX))
            }

            /// Limits the total size of the ready messages' bodies, or the size of a stream's segments.
            #[must_use]
            pub fn max_length_bytes(self, bytes: u64) -> Self {
                self.argument(argument::MAX_LENGTH_BYTES, i64::try_from(bytes).unwrap_or(i64::MAX))
            }

            /// Deletes a stream's segments whose messages are all older than `age`, rounded up to a second.
            #[must_use]
            pub fn max_age(self, age: Duration) -> Self {
                self.argument(argument::MAX_AGE, format_interval(age))
            }

            /// Sets the size at which a stream starts a new segment. Retention deletes only complete segments.
            #[must_use]
            pub fn max_segment_bytes(self, bytes: u64) -> Self {
                self.argument(argument::MAX_SEGMENT_BYTES, i64::try_from(bytes).unwrap_or(i64::MAX))
            }

            /// Sets the behavior at a length limit.
            #[must_use]
            pub fn overflow(self, overflow: Overflow) -> Self {
                self.argument(argument::OVERFLOW, overflow.name())
            }

            /// Publishes rejected, expired and dropped messages to this exchange.
            #[must_use]
            pub fn dead_letter_exchange(self, exchange: &str) -> Self {
                self.argument(argument::DEAD_LETTER_EXCHANGE, exchange)
            }

            /// Replaces the routing key of dead letters.
            #[must_use]
            pub fn dead_letter_routing_key(self, routing_key: &str) -> Self {
                self.argument(argument::DEAD_LETTER_ROUTING_KEY, routing_key)
            }

            /// Routes dead letters directly to this queue.
            #[must_use]
            pub fn dead_letter_queue(self, queue: &str) -> Self {
                self.dead_letter_exchange("").dead_letter_routing_key(queue)
            }

            /// Delivers by priority, from `priority` down to zero.
            #[must_use]
            pub fn max_priority(self, priority: u8) -> Self {
                self.argument(argument::MAX_PRIORITY, i64::from(priority))
            }

            /// Delivers to one consumer only, and fails over to the next when it is cancelled.
            #[must_use]
            pub fn single_active_consumer(self) -> Self {
                self.argument(argument::SINGLE_ACTIVE_CONSUMER, true)
            }

            /// Delays the redelivery of a requeued message by `backoff`.
            #[must_use]
            pub fn retry(self, backoff: Backoff) -> Self {
                self.argument(argument::RETRY_MIN, to_millis(backoff.min))
                    .argument(argument::RETRY_MAX, to_millis(backoff.max))
                    .argument(argument::RETRY_MULTIPLIER, backoff.multiplier)
            }

            /// Shortens each retry delay by a random fraction of at most `jitter`, which is from 0 to 1.
            #[must_use]
            pub fn retry_jitter(self, jitter: f64) -> Self {
                self.argument(argument::RETRY_JITTER, jitter)
            }

            /// Selects the redeliveries that the backoff delays. Unless it is [`RetryType::Disabled`], only
            /// failed deliveries increment the delivery count.
            #[must_use]
            pub fn retry_type(self, retry_type: RetryType) -> Self {
                self.argument(argument::RETRY_TYPE, retry_type.name())
            }

            /// Limits the deliveries per second, over all consumers and gets. It may be a fraction.
            #[must_use]
            pub fn rate_limit(self, per_second: impl Into<f64>) -> Self {
                self.argument(argument::RATE_LIMIT, per_second.into())
            }

            /// Moves a message that was returned more than `limit` times to `failed_queue`.
            /// While no queue of that name exists, dead letters stay pending in this queue.
            #[must_use]
            pub fn delivery_limit(self, limit: u32, failed_queue: &str) -> Self {
                self.argument(argument::DELIVERY_LIMIT, i64::from(limit)).dead_letter_queue(failed_queue)
            }

            /// Confirms but does not queue a message whose key or id was seen within `window`.
            #[must_use]
            pub fn deduplicate(self, window: Duration) -> Self {
                self.argument(argument::DEDUPLICATION, true).argument(argument::DEDUPLICATION_TTL, to_millis(window))
            }

            /// Requeues a delivery that is not settled within `timeout`.
            #[must_use]
            pub fn consumer_timeout(self, timeout: Duration) -> Self {
                self.argument(argument::CONSUMER_TIMEOUT, to_millis(timeout))
            }

            /// Delivers the messages of each group one at a time and in order.
            #[must_use]
            pub fn ordered_groups(self) -> Self {
                self.argument(argument::ORDERED_GROUPS, true)
            }
        }
    )*};
}
queue_options!(QueueSpec, QueueUpdate);

/// What a queue does when a message would exceed a length limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// Dead-letters or drops the oldest ready messages.
    #[default]
    DropOldest,
    /// Rejects the new message.
    Refuse,
    /// Rejects the new message, and dead-letters it too.
    RefuseAndDeadLetter,
}

impl Overflow {
    /// Returns the corresponding value of `x-overflow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DropOldest => "drop-head",
            Self::Refuse => "reject-publish",
            Self::RefuseAndDeadLetter => "reject-publish-dlx",
        }
    }
}

/// The redeliveries that a queue's backoff delays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RetryType {
    /// Those of failed and of returned messages.
    All,
    /// Those after a requeue, AMQP's `basic.reject`, or the end of the consumer's channel.
    Failed,
    /// Those after an ack timeout, or AMQP's `basic.nack` or `basic.recover`.
    Returned,
    /// None.
    Disabled,
}

impl RetryType {
    pub(crate) const VARIANTS: [Self; 4] = [Self::All, Self::Failed, Self::Returned, Self::Disabled];

    /// Returns the corresponding value of `x-delayed-retry-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Failed => "failed",
            Self::Returned => "returned",
            Self::Disabled => "disabled",
        }
    }
}

impl FromStr for RetryType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_variant(name, &Self::VARIANTS, Self::name, "unsupported retry type")
    }
}

/// Exponential backoff from `min` to `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Backoff {
    /// The initial delay.
    pub min: Duration,
    /// The maximum delay.
    pub max: Duration,
    /// The ratio between consecutive delays.
    pub multiplier: f64,
}

impl Backoff {
    /// Creates a backoff whose delay doubles from `min` to `max`.
    pub fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, multiplier: 2.0 }
    }

    /// Sets the ratio between consecutive delays.
    #[must_use]
    pub fn multiplier(self, multiplier: f64) -> Self {
        Self { multiplier, ..self }
    }

    /// Returns the delay after `failures` consecutive failures, counted from 1.
    pub fn after(&self, failures: u32) -> Duration {
        let seconds = self.min.as_secs_f64() * self.multiplier.powf(failures.saturating_sub(1).into());
        Duration::try_from_secs_f64(seconds).unwrap_or(self.max).min(self.max)
    }
}
