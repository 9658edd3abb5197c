//! The route and the properties with which a shovel publishes a message.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use super::end::Destination;
use crate::model::{Envelope, Properties, Result, ShovelConfig, ShovelOrigin, Table, Value, argument};

const FORWARD_HEADER: &str = "x-shovelled";
const TIMESTAMP_HEADER: &str = "x-shovelled-timestamp";

pub(super) struct Rewriter<'a> {
    shovel: &'a ShovelConfig,
    /// The entry to prepend to `x-shovelled`.
    forward_entry: Option<Table>,
    edits_properties: bool,
}

impl<'a> Rewriter<'a> {
    /// `identity` has the fields of `x-shovelled` that name the shovel and its URIs.
    pub fn new(shovel: &'a ShovelConfig, identity: Table) -> Self {
        let config = &shovel.destination;
        let forward_entry = config.adds_forward_headers.then(|| add_route_fields(identity, shovel));
        let edits_properties = config.adds_forward_headers
            || config.adds_timestamp_header
            || config.properties != Properties::default();
        Self { shovel, forward_entry, edits_properties }
    }

    /// Buffers the publish of `message`, whose properties are rewritten already.
    pub fn publish_message(&self, destination: &mut dyn Destination, message: &Envelope) -> Result<()> {
        let (exchange, routing_key) = self.get_route(message);
        let message = self.restrict_to_queue(destination, message)?;
        destination.publish(exchange, routing_key, &message)
    }

    /// Keeps `CC` and `BCC` from routing past `dest-queue`, possibly back to the source.
    fn restrict_to_queue<'m>(
        &self,
        destination: &dyn Destination,
        message: &'m Envelope,
    ) -> Result<Cow<'m, Envelope>> {
        let Some(queue) = self.shovel.destination.queue.as_ref().filter(|_| message.has_routing_headers())
        else {
            return Ok(Cow::Borrowed(message));
        };
        let restricted = if destination.supports_original_route() {
            message.with_edited_properties(|properties| {
                properties.set_original_route(b"", queue.name.as_bytes())
            })
        } else {
            let is_removed = |name: &[u8]| argument::is_one_of(name, [argument::CC, argument::BCC]);
            message.with_headers(|headers| {
                headers.copy_fields_except(message.properties().headers(), is_removed)
            })
        };
        restricted.map(Cow::Owned)
    }

    /// Returns the exchange and the routing key.
    fn get_route<'m>(&'m self, message: &'m Envelope) -> (&'m [u8], &'m [u8]) {
        let config = &self.shovel.destination;
        match &config.queue {
            Some(queue) => (b"", queue.name.as_bytes()),
            None => (
                config.exchange.as_ref().map_or(message.exchange(), String::as_bytes),
                config.routing_key.as_ref().map_or(message.routing_key(), String::as_bytes),
            ),
        }
    }

    pub fn rewrite_properties(&self, message: Envelope) -> Result<Envelope> {
        if !self.edits_properties {
            return Ok(message);
        }
        message.with_edited_properties(|properties| {
            replace_properties(properties, &self.shovel.destination.properties);
            if let Some(entry) = &self.forward_entry {
                let headers = properties.headers.get_or_insert_default();
                let mut entries = vec![Value::Table(entry.clone())];
                if let Some(Value::Array(earlier_entries)) = headers.remove(FORWARD_HEADER) {
                    entries.extend(earlier_entries);
                }
                headers.insert(FORWARD_HEADER, Value::Array(entries));
            }
            if self.shovel.destination.adds_timestamp_header {
                let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
                properties.headers.get_or_insert_default().insert(TIMESTAMP_HEADER, seconds.cast_signed());
            }
        })
    }
}

fn add_route_fields(mut entry: Table, shovel: &ShovelConfig) -> Table {
    match &shovel.source.origin {
        ShovelOrigin::Queue(queue) => entry.insert("src-queue", queue.name.as_str()),
        ShovelOrigin::Exchange { name, binding_key } => {
            entry.insert("src-exchange", name.as_str());
            entry.insert("src-exchange-key", binding_key.as_str());
        }
    }
    let config = &shovel.destination;
    let queue = config.queue.as_ref().map(|queue| &queue.name);
    for (key, value) in [
        ("dest-exchange", config.exchange.as_ref()),
        ("dest-exchange-key", config.routing_key.as_ref()),
        ("dest-queue", queue),
    ] {
        if let Some(value) = value {
            entry.insert(key, value.as_str());
        }
    }
    entry
}

fn replace_properties(properties: &mut Properties, replacements: &Properties) {
    macro_rules! replace_fields {
        ($($field:ident)*) => {$(
            if replacements.$field.is_some() {
                properties.$field.clone_from(&replacements.$field);
            }
        )*};
    }
    replace_fields!(content_type content_encoding headers delivery_mode priority correlation_id reply_to);
    replace_fields!(expiration message_id timestamp kind user_id app_id cluster_id);
}
