//! Validates and sanitizes the properties and headers that the broker interprets.

use crate::broker::error::PublishError;
use crate::model::{Envelope, Result, Value, argument};
use crate::queue::MAX_MILLIS;

/// Validates the `expiration` property and the `CC` and `BCC` headers.
pub(super) fn validate_control_headers(message: &Envelope) -> Result<(), PublishError> {
    if let Some(expiration) = message.properties().expiration()
        && message.ttl_millis().is_none_or(|ttl| ttl > MAX_MILLIS)
    {
        return Err(PublishError::InvalidExpiration { expiration: expiration.to_vec() });
    }
    for name in [argument::CC, argument::BCC] {
        validate_header(message, name, "an array of routing keys", |value| matches!(value, Value::Array(_)))?;
    }
    Ok(())
}

/// Fails if the header `name` is present and `is_valid` rejects it. `expected` describes the valid values.
pub(super) fn validate_header(
    message: &Envelope,
    name: &'static str,
    expected: &'static str,
    is_valid: impl Fn(&Value) -> bool,
) -> Result<(), PublishError> {
    match message.properties().header(name).map(|value| value.decode()) {
        Some(actual) if !is_valid(&actual) => Err(PublishError::InvalidHeader { name, expected, actual }),
        _ => Ok(()),
    }
}

/// Removes the broker's internal headers from a published message, and marks its `x-death` as the
/// client's, so that the cycle check ignores it. Stores `resolved_delay_millis` as an internal header.
pub(super) fn sanitize_headers(message: &Envelope, resolved_delay_millis: Option<u64>) -> Result<Envelope> {
    let properties = message.properties();
    let has_history = properties.header(argument::DEATH).is_some();
    if !has_history
        && resolved_delay_millis.is_none()
        && !properties.headers().any(|(name, _)| argument::is_internal_header(name))
    {
        return Ok(message.clone());
    }
    message.with_headers(|headers| {
        headers.copy_fields_except(properties.headers(), argument::is_internal_header)?;
        if has_history {
            headers.begin_field(argument::CLIENT_HISTORY)?.write_value(true)?;
        }
        if let Some(millis) = resolved_delay_millis {
            headers.begin_field(argument::RESOLVED_DELAY)?.write_value(millis.cast_signed())?;
        }
        Ok(())
    })
}
