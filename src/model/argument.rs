//! The names of the arguments and headers that the broker interprets.

// Arguments of a queue.
pub const MESSAGE_TTL: &str = "x-message-ttl";
pub const EXPIRES: &str = "x-expires";
pub const MAX_LENGTH: &str = "x-max-length";
pub const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
pub const OVERFLOW: &str = "x-overflow";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
pub const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
pub const MAX_PRIORITY: &str = "x-max-priority";
pub const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
pub const QUEUE_TYPE: &str = "x-queue-type";
pub const RETRY_MIN: &str = "x-delayed-retry-min";
pub const RETRY_MAX: &str = "x-delayed-retry-max";
pub const RETRY_MULTIPLIER: &str = "x-delayed-retry-multiplier";
pub const RETRY_JITTER: &str = "x-delayed-retry-jitter";
pub const RETRY_TYPE: &str = "x-delayed-retry-type";
pub const DELIVERY_LIMIT: &str = "x-delivery-limit";
pub const DEDUPLICATION: &str = "x-message-deduplication";
pub const DEDUPLICATION_TTL: &str = "x-cache-ttl";
pub const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
pub const ORDERED_GROUPS: &str = "x-ordered-groups";
pub const RATE_LIMIT: &str = "x-rate-limit";
pub const MAX_AGE: &str = "x-max-age";
pub const MAX_SEGMENT_BYTES: &str = "x-stream-max-segment-size-bytes";

// Arguments of an exchange, a binding and a consumer.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub const DELAYED_TYPE: &str = "x-delayed-type";
pub const HASH_HEADER: &str = "hash-header";
pub const HASH_PROPERTY: &str = "hash-property";
pub const MATCH: &str = "x-match";
pub const CONSUMER_PRIORITY: &str = "x-priority";
/// Also the header that has the offset of a stream's message.
pub const STREAM_OFFSET: &str = "x-stream-offset";
pub const STREAM_FILTER: &str = "x-stream-filter";
pub const STREAM_MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
pub const STREAM_CONSUMER_NAME: &str = "x-stream-consumer-name";

// Headers of a message.
pub const CC: &str = "CC";
pub const BCC: &str = "BCC";
pub const DELAY: &str = "x-delay";
/// The earliest time of delivery, in milliseconds since the Unix epoch.
pub const DELIVERY_TIME: &str = "x-opt-delivery-time";
pub const DEDUPLICATION_KEY: &str = "x-deduplication-header";
pub const GROUP: &str = "x-group-id";
pub const DELIVERY_COUNT: &str = "x-delivery-count";
pub const DEATH: &str = "x-death";
pub const LAST_ERROR: &str = "x-last-error";
pub const STREAM_FILTER_VALUE: &str = "x-stream-filter-value";
/// `[exchange, routing key]`, which replace those of a message published to the default exchange.
pub const ORIGINAL_ROUTE: &str = "x-original-route";

// Headers that the broker stores with a message. Clients can neither set nor read them.
/// Present if the message's `x-death` header came from its publisher.
pub const CLIENT_HISTORY: &str = "x-hutchmq-client-history";
/// The handle that the message had while it was delayed.
pub const HANDLE: &str = "x-hutchmq-handle";
/// The only queue that this copy of a pending dead letter may be routed to.
pub const DEAD_LETTER_TARGET: &str = "x-hutchmq-target";
/// The milliseconds from the publish of a delayed message to its `x-opt-delivery-time`.
pub const RESOLVED_DELAY: &str = "x-hutchmq-delay";

/// The pseudo-queue that delivers replies directly to the requesting channel.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[inline]
pub fn is_internal_header(name: &[u8]) -> bool {
    is_one_of(name, [CLIENT_HISTORY, HANDLE, DEAD_LETTER_TARGET, RESOLVED_DELAY])
}

#[inline]
pub fn is_one_of<const N: usize>(name: &[u8], candidates: [&str; N]) -> bool {
    candidates.iter().any(|candidate| candidate.as_bytes() == name)
}

/// Converts `duration` to integer milliseconds, rounded up, for an argument or a header.
pub fn to_millis(duration: std::time::Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}
