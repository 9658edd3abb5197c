//! The specification of a consumer.

use std::time::Duration;

use crate::model::{StreamOffset, Table, Value, argument};

/// A consumer to start. A queue's name converts into one with the defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsumeSpec {
    /// The queue to consume from.
    pub queue: String,
    /// The consumer tag, which is unique on its channel. If empty, one is generated.
    pub tag: String,
    /// How many deliveries may be unsettled at once. Zero means no limit.
    pub prefetch: u32,
    /// Whether each message is acked when the application receives it.
    pub auto_ack: bool,
    /// Whether this must be the queue's only consumer.
    pub exclusive: bool,
    /// Its arguments.
    pub arguments: Table,
}

impl ConsumeSpec {
    /// The default prefetch.
    pub const DEFAULT_PREFETCH: u32 = 256;

    /// A consumer with manual acks.
    pub fn new(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            tag: String::new(),
            prefetch: Self::DEFAULT_PREFETCH,
            auto_ack: false,
            exclusive: false,
            arguments: Table::new(),
        }
    }

    /// A consumer of the replies to this channel's requests, with no queue to declare. Set the
    /// `reply_to` of those requests to [`Self::DIRECT_REPLY_TO`].
    pub fn direct_replies() -> Self {
        Self::new(Self::DIRECT_REPLY_TO).auto_ack()
    }

    /// The `reply_to` that routes to [`Self::direct_replies`].
    pub const DIRECT_REPLY_TO: &str = argument::DIRECT_REPLY_TO;

    /// Sets the consumer tag.
    #[must_use]
    pub fn tag(self, tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), ..self }
    }

    /// Limits how many deliveries may be unsettled at once.
    #[must_use]
    pub fn prefetch(self, prefetch: u32) -> Self {
        Self { prefetch, ..self }
    }

    /// Acks each message when the application receives it, so a crash during processing loses it.
    #[must_use]
    pub fn auto_ack(self) -> Self {
        Self { auto_ack: true, ..self }
    }

    /// Requires this to be the queue's only consumer.
    #[must_use]
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Sets the priority. A consumer receives messages only while all higher priorities are at their prefetch.
    #[must_use]
    pub fn priority(mut self, priority: i32) -> Self {
        self.arguments.insert(argument::CONSUMER_PRIORITY, priority);
        self
    }

    /// Requeues a delivery that is not settled within `timeout`. Overrides the queue's setting.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.arguments.insert(argument::CONSUMER_TIMEOUT, argument::to_millis(timeout));
        self
    }

    /// Sets where the consumer starts to read a stream, unless its [name](Self::consumer_name) has a stored offset.
    #[must_use]
    pub fn offset(mut self, offset: StreamOffset) -> Self {
        self.arguments.insert(argument::STREAM_OFFSET, offset.to_value());
        self
    }

    /// Makes a stream store the offset up to which this consumer has acked every message. A later consumer with
    /// the same `name` resumes after it.
    #[must_use]
    pub fn consumer_name(mut self, name: &str) -> Self {
        self.arguments.insert(argument::STREAM_CONSUMER_NAME, name);
        self
    }

    /// Selects only those messages of a stream whose header `x-stream-filter-value` is one of `values`.
    #[must_use]
    pub fn filter_values(mut self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let values = values.into_iter().map(|value| Value::from(value.into()));
        self.arguments.insert(argument::STREAM_FILTER, Value::Array(values.collect()));
        self
    }

    /// Makes [`Self::filter_values`] also select the messages that have no filter value.
    #[must_use]
    pub fn match_unfiltered(mut self) -> Self {
        self.arguments.insert(argument::STREAM_MATCH_UNFILTERED, true);
        self
    }
}

impl<S: AsRef<str>> From<S> for ConsumeSpec {
    fn from(queue: S) -> Self {
        Self::new(queue.as_ref())
    }
}
