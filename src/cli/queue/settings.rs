//! The flags for queue settings.

use std::time::Duration;

use clap::ValueEnum;

use crate::cli::failure::{Failure, Result};
use crate::cli::output;
use crate::cli::values::{self, Field};
use crate::model::argument::{self, to_millis};
use crate::{Channel, Error, Overflow, QueueUpdate, RetryType, Table};

const DEFAULT_DEDUPLICATION_WINDOW: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
#[command(group = clap::ArgGroup::new("dead_letters").args(["dead_letter_exchange", "dead_letter_queue"]))]
pub struct Settings {
    /// Expire each message after it has been ready for this long
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    message_ttl: Option<Duration>,
    /// Delete the queue after it has been unused for this long
    #[arg(long, value_name = "TIME", value_parser = values::parse_nonzero_duration)]
    expires: Option<Duration>,
    /// The maximum number of ready messages
    #[arg(long, value_name = "N")]
    max_length: Option<u64>,
    /// The maximum total body size of the ready messages, or the size that a stream retains
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size)]
    max_length_bytes: Option<u64>,
    /// How long a stream retains its messages
    #[arg(long, value_name = "TIME", value_parser = values::parse_nonzero_duration)]
    max_age: Option<Duration>,
    /// The size of a stream's segments, which are the unit of retention
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size)]
    max_segment_bytes: Option<u64>,
    /// The behaviour at a length limit [default: drop-head]
    #[arg(long, value_name = "MODE")]
    overflow: Option<OverflowFlag>,
    /// Publish rejected, expired and dropped messages to this exchange
    #[arg(long, value_name = "NAME")]
    dead_letter_exchange: Option<String>,
    /// Replace the routing key of dead letters with this key
    #[arg(long, value_name = "KEY", conflicts_with = "dead_letter_queue")]
    dead_letter_routing_key: Option<String>,
    /// Publish dead letters to this queue, through the default exchange
    #[arg(long, value_name = "NAME")]
    dead_letter_queue: Option<String>,
    /// Enable message priorities from 0 to this maximum
    #[arg(long, value_name = "1-255")]
    max_priority: Option<u8>,
    /// Deliver to one consumer only, and fail over to the next when it is cancelled
    #[arg(long)]
    single_active_consumer: bool,
    /// The initial backoff of a requeued message
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    retry_min: Option<Duration>,
    /// The maximum backoff of a requeued message
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    retry_max: Option<Duration>,
    /// The factor by which the backoff grows after each requeue [default: 2]
    #[arg(long, value_name = "FACTOR")]
    retry_multiplier: Option<f64>,
    /// Shorten each backoff by a random fraction of at most this much
    #[arg(long, value_name = "0-1", allow_negative_numbers = true)]
    retry_jitter: Option<f64>,
    /// Use RabbitMQ's linear backoff for these redeliveries: all, failed, returned or disabled
    #[arg(long, value_name = "TYPE")]
    retry_type: Option<RetryType>,
    /// The maximum number of deliveries per second over all consumers, such as 100 or 0.5
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    rate_limit: Option<f64>,
    /// Dead-letter a message that is requeued more than N times; requires a dead-letter target
    #[arg(long, value_name = "N")]
    delivery_limit: Option<u32>,
    /// Confirm but do not enqueue a message whose key or id is a duplicate within the window
    #[arg(long)]
    dedup: bool,
    /// How long deduplication keys are retained; implies --dedup [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::parse_nonzero_duration)]
    dedup_window: Option<Duration>,
    /// Requeue a delivery that is not settled within this time
    #[arg(long, value_name = "TIME", value_parser = values::parse_nonzero_duration)]
    consumer_timeout: Option<Duration>,
    /// Deliver the messages of each group one at a time and in order
    #[arg(long)]
    ordered_groups: bool,
    /// Any other argument, as NAME=TEXT or NAME:=JSON; repeatable
    #[arg(long = "arg", value_name = "FIELD", value_parser = values::parse_field)]
    arguments: Vec<Field>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OverflowFlag {
    /// Dead-letter or drop the oldest ready messages
    DropHead,
    /// Reject the new message
    RejectPublish,
    /// Reject the new message, and also dead-letter it
    RejectPublishDlx,
}

impl From<OverflowFlag> for Overflow {
    fn from(flag: OverflowFlag) -> Self {
        match flag {
            OverflowFlag::DropHead => Self::DropOldest,
            OverflowFlag::RejectPublish => Self::Refuse,
            OverflowFlag::RejectPublishDlx => Self::RefuseAndDeadLetter,
        }
    }
}

impl Settings {
    /// Rejects a delivery limit without a dead-letter target, because it would discard messages.
    /// `is_retained` returns whether the queue keeps an existing argument.
    pub fn validate_delivery_limit(&self, is_retained: impl Fn(&str) -> bool) -> Result<()> {
        let has_target = is_retained(argument::DEAD_LETTER_EXCHANGE)
            || self.dead_letter_exchange.is_some()
            || self.dead_letter_queue.is_some();
        if (self.delivery_limit.is_some() || is_retained(argument::DELIVERY_LIMIT)) && !has_target {
            return Err(Failure::usage(
                "--delivery-limit needs --dead-letter-queue or --dead-letter-exchange",
            ));
        }
        Ok(())
    }

    /// Warns if the dead-letter target does not exist, which usually indicates a mistyped name.
    pub fn warn_of_missing_target(&self, channel: &Channel) {
        let queue = self.dead_letter_queue.iter().map(|name| channel.queue(name).err());
        let exchange = self.dead_letter_exchange.iter().map(|name| channel.exchange(name).err());
        if let Some(missing @ Error::NotFound { .. }) = queue.chain(exchange).flatten().next() {
            output::print_diagnostic(format!("there is {missing} yet, so dead letters cannot be routed"));
        }
    }

    /// Builds an update that removes the `removed` arguments and sets those given as flags. `current`
    /// contains the queue's effective arguments.
    pub fn into_update(self, removed: &[String], current: &Table) -> QueueUpdate {
        let mut update = removed.iter().fold(QueueUpdate::new(), QueueUpdate::remove);
        // Without x-cache-ttl, x-message-deduplication has no window and ignores message ids.
        let is_removed = |name: &str| removed.iter().any(|removed| removed == name);
        let resets_window = is_removed(argument::DEDUPLICATION_TTL)
            && !is_removed(argument::DEDUPLICATION)
            && current.get(argument::DEDUPLICATION).is_some();
        if self.dedup || resets_window {
            let window =
                current.get(argument::DEDUPLICATION_TTL).filter(|_| !is_removed(argument::DEDUPLICATION_TTL));
            let window = window.cloned().unwrap_or_else(|| to_millis(DEFAULT_DEDUPLICATION_WINDOW).into());
            update = update.argument(argument::DEDUPLICATION_TTL, window);
        }
        if let Some(message_ttl) = self.message_ttl {
            update = update.message_ttl(message_ttl);
        }
        if let Some(expires) = self.expires {
            update = update.expires(expires);
        }
        if let Some(max_length) = self.max_length {
            update = update.max_length(max_length);
        }
        if let Some(max_length_bytes) = self.max_length_bytes {
            update = update.max_length_bytes(max_length_bytes);
        }
        if let Some(max_age) = self.max_age {
            update = update.max_age(max_age);
        }
        if let Some(max_segment_bytes) = self.max_segment_bytes {
            update = update.max_segment_bytes(max_segment_bytes);
        }
        if let Some(overflow) = self.overflow {
            update = update.overflow(overflow.into());
        }
        if let Some(queue) = &self.dead_letter_queue {
            update = update.dead_letter_queue(queue);
        }
        if let Some(max_priority) = self.max_priority {
            update = update.max_priority(max_priority);
        }
        if let Some(dedup_window) = self.dedup_window {
            update = update.deduplicate(dedup_window);
        }
        if let Some(consumer_timeout) = self.consumer_timeout {
            update = update.consumer_timeout(consumer_timeout);
        }
        let others = [
            (argument::DEAD_LETTER_EXCHANGE, self.dead_letter_exchange.map(Into::into)),
            (argument::DEAD_LETTER_ROUTING_KEY, self.dead_letter_routing_key.map(Into::into)),
            (argument::RETRY_MIN, self.retry_min.map(|time| to_millis(time).into())),
            (argument::RETRY_MAX, self.retry_max.map(|time| to_millis(time).into())),
            (argument::RETRY_MULTIPLIER, self.retry_multiplier.map(Into::into)),
            (argument::RETRY_JITTER, self.retry_jitter.map(Into::into)),
            (argument::RETRY_TYPE, self.retry_type.map(|retry_type| retry_type.name().into())),
            (argument::RATE_LIMIT, self.rate_limit.map(Into::into)),
            (argument::DELIVERY_LIMIT, self.delivery_limit.map(|limit| i64::from(limit).into())),
            (argument::SINGLE_ACTIVE_CONSUMER, self.single_active_consumer.then(|| true.into())),
            (argument::DEDUPLICATION, self.dedup.then(|| true.into())),
            (argument::ORDERED_GROUPS, self.ordered_groups.then(|| true.into())),
        ];
        let others = others.into_iter().filter_map(|(name, value)| Some(Field(name.into(), value?)));
        others.chain(self.arguments).fold(update, |update, Field(name, value)| update.argument(name, value))
    }
}

/// Returns the argument names that `--remove SETTING` can refer to.
pub fn get_argument_names(setting: &str) -> Vec<String> {
    let names: &[&str] = match setting {
        "dead-letter-queue" => &[argument::DEAD_LETTER_EXCHANGE, argument::DEAD_LETTER_ROUTING_KEY],
        "retry" => &[
            argument::RETRY_MIN,
            argument::RETRY_MAX,
            argument::RETRY_MULTIPLIER,
            argument::RETRY_JITTER,
            argument::RETRY_TYPE,
        ],
        "retry-min" => &[argument::RETRY_MIN],
        "retry-max" => &[argument::RETRY_MAX],
        "retry-multiplier" => &[argument::RETRY_MULTIPLIER],
        "retry-jitter" => &[argument::RETRY_JITTER],
        "retry-type" => &[argument::RETRY_TYPE],
        "dedup" => &[argument::DEDUPLICATION, argument::DEDUPLICATION_TTL],
        "max-segment-bytes" => &[argument::MAX_SEGMENT_BYTES],
        "dedup-window" => &[argument::DEDUPLICATION_TTL],
        _ => return vec![setting.into(), format!("x-{setting}")],
    };
    names.iter().map(ToString::to_string).collect()
}
