//! Why an exchange or a binding cannot be used for routing.

use crate::model::Value;
use crate::model::argument::{DELAYED_TYPE, HASH_HEADER, HASH_PROPERTY, MATCH};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RoutingError {
    #[error("invalid arg '{DELAYED_TYPE}': expected an exchange type, such as direct")]
    DelayedType,
    #[error(
        "invalid arg: expected either '{HASH_HEADER}' with a header's name, or '{HASH_PROPERTY}' with \
         message_id, correlation_id or timestamp"
    )]
    HashSource,
    #[error(
        "the binding key of a consistent-hash exchange is a weight from 1 to {}, but {key:?} was given",
        u32::MAX
    )]
    HashWeight { key: String },
    #[error("invalid arg '{MATCH}': expected all, any, all-with-x or any-with-x, but got {value}")]
    MatchMode { value: Value },
}
