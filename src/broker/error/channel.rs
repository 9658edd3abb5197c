//! The errors that originate in a channel.

use crate::model::Error;

/// Several of the messages are RabbitMQ's reply texts, which clients match on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChannelError {
    #[error("channel {number} is already open")]
    AlreadyOpen { number: u32 },
    #[error("unknown delivery tag {tag}")]
    UnknownDeliveryTag { tag: u64 },
    #[error("consumer tag {tag:?} is in use")]
    ConsumerTagInUse { tag: String },
    #[error("invalid arg '{argument}' for queue '{queue}': only a stream accepts it")]
    StreamArgument { argument: &'static str, queue: String },
    #[error("invalid arg '{argument}' for queue '{queue}' of queue type stream")]
    NonStreamArgument { argument: &'static str, queue: String },
    #[error("consumer prefetch count is not set for stream queue '{queue}'")]
    StreamWithoutPrefetch { queue: String },
    #[error(
        "queue '{queue}' in vhost '{vhost}' has a single active consumer, so no consumer can be exclusive"
    )]
    ExclusiveWithSingleActiveConsumer { queue: String, vhost: String },
    #[error("reply consumer cannot acknowledge")]
    ReplyConsumerWithAcks,
    #[error("reply consumer already set")]
    DuplicateReplyConsumer,
    // The queue's name comes last, because AMQP truncates a reply text to 255 bytes.
    #[error(
        "the next message has {properties_bytes} bytes of properties, but this connection's frame_max \
         allows {max_properties_bytes}; it stays in queue '{queue}'"
    )]
    PropertiesTooLarge { properties_bytes: usize, max_properties_bytes: usize, queue: String },
    #[error("cannot switch from tx to confirm mode")]
    ConfirmsInTransactionMode,
    #[error("cannot switch from confirm to tx mode")]
    TransactionsInConfirmMode,
    #[error("channel is not transactional")]
    NotTransactional,
    #[error("the transaction's copies would take more than {max_bytes} bytes")]
    TransactionFanoutTooLarge { max_bytes: usize },
}

impl From<ChannelError> for Error {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::UnknownDeliveryTag { tag } => Self::UnknownDeliveryTag(tag),
            ChannelError::ConsumerTagInUse { tag } => Self::ConsumerTagInUse(tag),
            ChannelError::ExclusiveWithSingleActiveConsumer { .. } => Self::AccessRefused(error.to_string()),
            ChannelError::PropertiesTooLarge { .. } | ChannelError::TransactionFanoutTooLarge { .. } => {
                Self::OverLimit(error.to_string())
            }
            ChannelError::AlreadyOpen { .. }
            | ChannelError::StreamArgument { .. }
            | ChannelError::NonStreamArgument { .. }
            | ChannelError::StreamWithoutPrefetch { .. }
            | ChannelError::ReplyConsumerWithAcks
            | ChannelError::DuplicateReplyConsumer
            | ChannelError::ConfirmsInTransactionMode
            | ChannelError::TransactionsInConfirmMode
            | ChannelError::NotTransactional => Self::Invalid(error.to_string()),
        }
    }
}
