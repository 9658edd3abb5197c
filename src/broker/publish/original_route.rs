//! The `x-original-route` header, which sets the exchange and routing key that a message is stored with.

use crate::model::{Envelope, MAX_NAME_BYTES, Text, Value, argument};

/// The value of an `x-original-route` header.
pub(super) struct OriginalRoute {
    pub exchange: Text,
    pub routing_key: Text,
    /// Whether the message keeps an empty header table if it has no other header.
    keeps_empty_headers: bool,
}

/// Returns `None` if the header is absent or invalid.
pub(super) fn find_original_route(message: &Envelope) -> Option<OriginalRoute> {
    let Value::Array(route) = message.properties().header(argument::ORIGINAL_ROUTE)?.decode() else {
        return None;
    };
    let [Value::Text(exchange), Value::Text(routing_key), rest @ ..] = &route[..] else { return None };
    let keeps_empty_headers = match rest {
        [] => false,
        [Value::Bool(keeps)] => *keeps,
        _ => return None,
    };
    let is_within_limit = exchange.as_bytes().len().max(routing_key.as_bytes().len()) <= MAX_NAME_BYTES;
    is_within_limit.then(|| OriginalRoute {
        exchange: exchange.clone(),
        routing_key: routing_key.clone(),
        keeps_empty_headers,
    })
}

/// Returns `message` with the route from its `x-original-route` header, or `None` if it has no such header.
#[inline]
pub(super) fn restore_original_route(message: &Envelope) -> Option<Envelope> {
    if message.has_no_control_properties() {
        return None;
    }
    let OriginalRoute { exchange, routing_key, keeps_empty_headers } = find_original_route(message)?;
    let mut properties = message.properties().decode();
    properties.headers.as_mut()?.remove(argument::ORIGINAL_ROUTE);
    properties.headers.take_if(|headers| headers.is_empty() && !keeps_empty_headers);
    Envelope::new(exchange.as_bytes(), routing_key.as_bytes(), &properties, message.body()).ok()
}
