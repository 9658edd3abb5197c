//! The data types that all layers share: messages, specs, status snapshots and errors.

mod access;
pub(crate) mod argument;
#[cfg(feature = "broker")]
mod bounded_list;
mod browse;
mod cluster_status;
mod envelope;
mod error;
mod failure;
mod filter;
mod finding;
mod import_report;
mod info;
mod message;
#[cfg(any(feature = "broker", feature = "serde"))]
mod plural;
mod properties;
mod reader;
mod restriction;
mod schedule;
mod shovel;
#[cfg(feature = "broker")]
mod shovel_config;
#[cfg(feature = "broker")]
mod shovel_uri;
mod spec;
mod stream;
mod table;
mod table_writer;
mod text;
mod url;
mod vhost;
mod writer;

#[cfg(feature = "http")]
pub(crate) use self::cluster_status::NodeResources;
#[cfg(feature = "cluster")]
pub(crate) use self::cluster_status::{REMOVED_STATE, format_refusal_reason};
pub(crate) use self::url::{UrlError, UrlParts};
#[cfg(feature = "broker")]
pub(crate) use bounded_list::BoundedList;
pub(crate) use envelope::{Envelope, EnvelopeArena};
pub(crate) use failure::{DeliveryFailure, FailureAction, FailureKind, MAX_ERROR_TEXT_BYTES};
#[cfg(feature = "broker")]
pub(crate) use failure::{fit_properties, replace_last_error};
#[cfg(any(feature = "broker", feature = "serde"))]
pub(crate) use plural::format_count;
#[cfg(feature = "broker")]
pub(crate) use properties::PERSISTENT as PERSISTENT_DELIVERY_MODE;
pub(crate) use properties::PropertiesView;
pub(crate) use public::*;
pub(crate) use reader::Reader;
#[cfg(feature = "broker")]
pub(crate) use schedule::DEFAULT_TIMEZONE;
#[cfg(feature = "broker")]
pub(crate) use shovel_config::{DeleteAfter, ShovelAckMode, ShovelConfig, ShovelOrigin, ShovelQueue};
#[cfg(feature = "broker")]
pub(crate) use shovel_uri::{LocalTarget, ShovelTarget, ShovelUri};
#[cfg(feature = "broker")]
pub(crate) use stream::parse_interval;
#[cfg(feature = "broker")]
pub(crate) use table::RawValue;
pub(crate) use table_writer::TableWriter;
pub(crate) use writer::Writer;

/// The part of the model that the crate exports.
pub(crate) mod public {
    pub use super::access::{Definitions, Password, Permission, Policy, PolicyTarget, UserSpec};
    pub use super::browse::{PeekPage, PeekSpec, Peeked, Redriven, Selection};
    pub use super::cluster_status::{ClusterMember, ClusterStatus};
    pub use super::error::{Entity, Error, Result};
    pub use super::filter::{MessageFilter, Removal};
    pub use super::finding::{Finding, FindingKind, Severity};
    pub use super::import_report::ImportReport;
    pub use super::info::{
        Activity, ChannelInfo, ConnectionInfo, ConsumerInfo, MessageState, QueueInfo, Status, Totals,
        UserInfo,
    };
    pub use super::message::Message;
    pub use super::properties::Properties;
    pub use super::restriction::{Limit, LimitKind, TopicPermission};
    pub use super::schedule::{ScheduleInfo, ScheduleSpec};
    pub use super::spec::{
        Backoff, BindingSpec, ConsumeSpec, DeleteIf, Destination, ExchangeKind, ExchangeSpec, Overflow,
        QueueSpec, QueueType, QueueUpdate, RetryType,
    };
    pub use super::stream::{NamedConsumerInfo, StreamInfo, StreamOffset};
    pub use super::table::{Table, Value};
    pub use super::text::Text;
    pub use super::vhost::VhostMetadata;
    pub use crate::model::shovel::{ShovelInfo, ShovelSpec, ShovelState};
}

/// The maximum length of a name, routing key or short property. AMQP encodes the length as a `u8`.
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// How a consumer settles a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The message is removed from its queue.
    Ack,
    /// The message returns to its position, marked redelivered, with its delivery count incremented.
    Requeue,
    /// As `Requeue`, except that a queue with `x-delayed-retry-type` does not count it as a failure.
    Return,
    /// The message is dead-lettered, or dropped if its queue has no dead-letter exchange.
    Reject,
    /// The application never received the message. It returns with its flag and count unchanged.
    Release,
}

/// Returns the one of `variants` that has `name`, or an error that starts with `error_prefix` and lists their names.
fn parse_variant<T: Copy>(
    name: &str,
    variants: &[T],
    get_name: fn(T) -> &'static str,
    error_prefix: &str,
) -> Result<T> {
    variants.iter().copied().find(|variant| get_name(*variant) == name).ok_or_else(|| {
        let supported = Vec::from_iter(variants.iter().copied().map(get_name)).join(", ");
        Error::Invalid(format!("{error_prefix} {name:?}: expected one of {supported}"))
    })
}

/// Returns the length of `name`, or an error that names `field_name` if it exceeds a short string.
pub(crate) fn check_name_length(field_name: &str, name: &[u8]) -> Result<u8> {
    u8::try_from(name.len()).map_err(|_| {
        Error::OverLimit(format!(
            "{field_name} is {} bytes long, but the limit is {MAX_NAME_BYTES}",
            name.len()
        ))
    })
}
