//! A message as an application builds it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::properties::PERSISTENT;
use super::{Properties, Text, Value, argument};

/// A body and its properties.
///
/// ```
/// let message = hutchmq::Message::new("resize 42").header("region", "eu").priority(3);
/// assert_eq!(message.body, "resize 42");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The payload.
    pub body: Bytes,
    /// The metadata. The methods below set the common ones.
    pub properties: Properties,
}

impl Message {
    /// Creates a persistent message. If it has no id, publishing generates a UUID.
    pub fn new(body: impl Into<Bytes>) -> Self {
        let properties = Properties { delivery_mode: Some(PERSISTENT), ..Properties::default() };
        Self { body: body.into(), properties }
    }

    /// Makes the message transient: a restart may lose it, and its confirm does not wait for an fsync.
    #[must_use]
    pub fn transient(mut self) -> Self {
        self.properties.delivery_mode = Some(1);
        self
    }

    /// Sets the id, which deduplication and deletion by id use.
    #[must_use]
    pub fn id(mut self, id: impl Into<Text>) -> Self {
        self.properties.message_id = Some(id.into());
        self
    }

    /// Sets a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.properties.headers.get_or_insert_default().insert(name, value);
        self
    }

    /// Sets the body's MIME type.
    #[must_use]
    pub fn content_type(mut self, content_type: impl Into<Text>) -> Self {
        self.properties.content_type = Some(content_type.into());
        self
    }

    /// Sets the id that matches a reply to its request.
    #[must_use]
    pub fn correlation_id(mut self, id: impl Into<Text>) -> Self {
        self.properties.correlation_id = Some(id.into());
        self
    }

    /// Sets the queue to reply to.
    #[must_use]
    pub fn reply_to(mut self, queue: impl Into<Text>) -> Self {
        self.properties.reply_to = Some(queue.into());
        self
    }

    /// Sets the priority. Higher values are delivered first, up to the queue's maximum.
    #[must_use]
    pub fn priority(mut self, priority: u8) -> Self {
        self.properties.priority = Some(priority);
        self
    }

    /// Expires the message after it has been ready for `ttl`.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.properties.expiration = Some(argument::to_millis(ttl).to_string().into());
        self
    }

    /// Delays the message in its queue for `delay` before it becomes ready.
    #[must_use]
    pub fn delay(self, delay: Duration) -> Self {
        self.header(argument::DELAY, argument::to_millis(delay))
    }

    /// Delays the message in its queue until `time` on the broker's clock. A past time is no delay.
    #[must_use]
    pub fn deliver_at(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.header(argument::DELIVERY_TIME, argument::to_millis(since_epoch))
    }

    /// Sets the key that a deduplicating queue compares instead of the id.
    #[must_use]
    pub fn deduplication_key(self, key: impl Into<Text>) -> Self {
        self.header(argument::DEDUPLICATION_KEY, key.into())
    }

    /// Sets the group. A queue with ordered groups delivers each group's messages one at a time.
    #[must_use]
    pub fn group(self, group: impl Into<Text>) -> Self {
        self.header(argument::GROUP, group.into())
    }

    /// Sets the value that a stream compares with a consumer's [filter](crate::ConsumeSpec::filter_values).
    #[must_use]
    pub fn filter_value(self, value: impl Into<Text>) -> Self {
        self.header(argument::STREAM_FILTER_VALUE, value.into())
    }

    /// Also routes the message by these keys. Consumers see them in the `CC` header.
    #[must_use]
    pub fn cc<K: Into<Text>>(self, keys: impl IntoIterator<Item = K>) -> Self {
        self.header(argument::CC, to_text_array(keys))
    }

    /// Also routes the message by these keys, which consumers do not see.
    #[must_use]
    pub fn bcc<K: Into<Text>>(self, keys: impl IntoIterator<Item = K>) -> Self {
        self.header(argument::BCC, to_text_array(keys))
    }
}

fn to_text_array<K: Into<Text>>(keys: impl IntoIterator<Item = K>) -> Value {
    Value::Array(keys.into_iter().map(|key| Value::Text(key.into())).collect())
}
