//! Validates and parses the arguments of a consume request.

use crate::broker::error::{ChannelError, Result};
use crate::broker::settings::Limits;
use crate::broker::topology::check_arguments;
use crate::model::{ConsumeSpec, Value, argument};
use crate::queue::{ArgumentReader, MAX_MILLIS, QueueError, StreamConsumerOptions};

#[derive(Clone, Copy)]
pub(super) struct ConsumerArguments {
    pub priority: i64,
    /// Overrides the queue's consumer timeout.
    pub timeout_millis: Option<u64>,
}

impl ConsumerArguments {
    pub fn parse(spec: &ConsumeSpec, limits: &Limits) -> Result<Self> {
        check_arguments(&spec.arguments, limits)?;
        let reader = ArgumentReader(&spec.arguments);
        let priority =
            reader.read_with(argument::CONSUMER_PRIORITY, Value::as_i64, || "an integer".into())?;
        let timeout_millis = reader.read_integer(argument::CONSUMER_TIMEOUT, 1, MAX_MILLIS)?;
        Ok(Self { priority: priority.unwrap_or(0), timeout_millis })
    }
}

/// For a consumer of a classic or quorum queue.
pub(super) fn reject_stream_arguments(spec: &ConsumeSpec) -> Result<()> {
    match StreamConsumerOptions::ARGUMENTS.into_iter().find(|name| spec.arguments.get(name).is_some()) {
        Some(argument) => Err(ChannelError::StreamArgument { argument, queue: spec.queue.clone() }.into()),
        None => Ok(()),
    }
}

/// Applies RabbitMQ's rules for a stream's consumer, in RabbitMQ's order.
pub(super) fn parse_stream_options(
    spec: &ConsumeSpec,
    has_shared_prefetch: bool,
) -> Result<StreamConsumerOptions> {
    let options = StreamConsumerOptions::parse(&spec.arguments)?;
    let queue = spec.queue.clone();
    if spec.arguments.get(argument::CONSUMER_PRIORITY).is_some() {
        Err(ChannelError::NonStreamArgument { argument: argument::CONSUMER_PRIORITY, queue }.into())
    } else if spec.prefetch == 0 {
        Err(ChannelError::StreamWithoutPrefetch { queue }.into())
    } else if spec.auto_ack {
        Err(QueueError::UnsupportedByStream { operation: "automatic acknowledgement", queue }.into())
    } else if has_shared_prefetch {
        Err(QueueError::UnsupportedByStream { operation: "global qos", queue }.into())
    } else {
        Ok(options)
    }
}
