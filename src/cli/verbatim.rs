//! Prepares a message from another queue, so that a publish to the default exchange stores it as it was there.

use crate::Message;
use crate::model::{Envelope, argument};

/// Negates the `x-delay` of `original`, so that an elapsed delay is not applied again.
pub fn negate_delay(message: Message, original: &Envelope) -> Message {
    match original.delay_millis() {
        Some(delay_millis) => {
            message.header(argument::DELAY, -i64::try_from(delay_millis).unwrap_or(i64::MAX))
        }
        None => message,
    }
}

/// Adds the header that restores the route of `original`, and keeps `CC` and `BCC` from routing past `queue`.
pub fn preserve_route(mut message: Message, original: &Envelope, queue: &str) -> Message {
    let has_default_route = original.exchange().is_empty() && original.routing_key() == queue.as_bytes();
    if !has_default_route || original.has_routing_headers() {
        message.properties.set_original_route(original.exchange(), original.routing_key());
    }
    message
}
