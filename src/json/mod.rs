//! The model as JSON, in the formats of RabbitMQ's management API and definitions files.
//!
//! Parsing is lenient: it accepts a byte-order mark, and quoted booleans and numbers. Any other
//! invalid value causes an error that names the field.

#[cfg(feature = "http")]
mod cluster;
mod definitions;
mod definitions_file;
mod fields;
#[cfg(feature = "http")]
mod finding;
mod message;
#[cfg(feature = "http")]
mod rabbitmq_export;
mod raw;
pub(crate) mod restrictions;
pub(crate) mod schedule;
pub(crate) mod shovel;
pub(crate) mod spec;
#[cfg(feature = "http")]
mod stream;
mod table;
mod unsupported;
mod vhost;

#[cfg(feature = "http")]
pub(crate) use cluster::cluster_status_to_json;
pub(crate) use definitions::read_definitions;
#[cfg(feature = "http")]
pub(crate) use definitions::{count_definitions, parse_definitions, write_definitions};
pub(crate) use fields::Fields;
#[cfg(feature = "http")]
pub(crate) use fields::parse;
#[cfg(feature = "http")]
pub(crate) use finding::findings_to_json;
#[cfg(feature = "http")]
pub(crate) use message::{
    MESSAGE_STATES, PayloadEncoding, payload_from_json, payload_to_json, properties_from_json,
    properties_to_json, state_to_json,
};
#[cfg(feature = "http")]
pub(crate) use rabbitmq_export::convert_for_rabbitmq;
#[cfg(feature = "http")]
pub(crate) use raw::{MAX_JSON_VALUES, count_values};
pub(crate) use serde_json::Value as Json;
#[cfg(feature = "http")]
pub(crate) use stream::stream_to_json;
pub(crate) use table::table_to_json;
pub(crate) use vhost::{vhost_metadata_from_json, vhost_to_json};

/// Remarks about a definitions file, which can cause one for every three bytes.
type Notes = crate::model::BoundedList<10_000>;
