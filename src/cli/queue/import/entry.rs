//! One line of an import, as the message to publish.

use std::time::Duration;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::cli::failure::{Failure, Result};
use crate::cli::{record, verbatim};
use crate::json::{self, Fields};
use crate::model::{Envelope, PERSISTENT_DELIVERY_MODE, argument};
use crate::{Message, QueueInfo, QueueType};

pub struct Entry {
    /// For the default exchange, with the header that restores any other route.
    pub message: Message,
    /// The SHA-256 of the route, properties and body. It does not depend on the JSON's formatting.
    pub digest: [u8; 32],
    pub size_bytes: usize,
    pub is_delayed: bool,
    /// How the stored message will differ from the record.
    pub difference: Option<&'static str>,
}

impl Entry {
    pub fn parse(line: &[u8], queue: &QueueInfo) -> Result<Self> {
        let json = json::parse(line)?;
        let fields = Fields::from_json(&json)?;
        let (routing_key, mut message) = record::decode_record(fields)?;
        let routing_key = routing_key.unwrap_or_else(|| queue.name.as_str().into());
        let exchange = fields.get_str("exchange")?.unwrap_or_default();
        let envelope =
            Envelope::new(exchange.as_bytes(), routing_key.as_bytes(), &message.properties, &message.body)?;
        let has_header = |name| envelope.properties().header(name).is_some();

        let mut difference = None;
        if fields.get_str("state")? == Some("held") {
            difference = Some("a held dead letter became a ready message");
        }
        if fields.get_str("queue_type")?.is_some_and(|name| name != QueueType::Classic.name())
            && QueueType::from_arguments(&queue.spec.arguments) == QueueType::Classic
            && !envelope.is_persistent()
        {
            message.properties.delivery_mode = Some(PERSISTENT_DELIVERY_MODE);
            difference = Some(
                "delivery_mode was set to 2, to keep the message of a quorum queue or a stream persistent",
            );
        }
        let known_properties = json::properties_to_json(&message.properties);
        if fields
            .get_object("properties")?
            .iter()
            .any(|(name, value)| !value.is_null() && known_properties.get(name).is_none())
        {
            difference = Some("a property that AMQP does not define was dropped");
        }
        if has_header(argument::ORIGINAL_ROUTE) {
            difference = Some("the header x-original-route was dropped");
        }

        // A delayed message keeps its due time, and a delay that has elapsed is not applied again.
        let remaining_delay = read_remaining_delay(fields)?;
        if let Some(remaining_delay) = remaining_delay {
            let now_millis = Timestamp::now().as_millisecond().cast_unsigned();
            if envelope.delay_millis().is_some() {
                message = message.delay(remaining_delay);
            } else if envelope.delivery_time_millis().is_none_or(|millis| millis <= now_millis) {
                difference = Some("the wait for a retry became an x-delay header");
                message = message.delay(remaining_delay);
            }
        } else if envelope.delay_millis().is_some() {
            if fields.get("due_at").is_none() {
                difference = Some("x-delay was negated, because the record has no due_at");
            }
            message = verbatim::negate_delay(message, &envelope);
        }

        Ok(Self {
            message: verbatim::preserve_route(message, &envelope, &queue.name),
            digest: Sha256::digest(envelope.as_bytes()).into(),
            size_bytes: envelope.as_bytes().len(),
            is_delayed: remaining_delay.is_some(),
            difference,
        })
    }
}

fn read_remaining_delay(fields: Fields<'_>) -> Result<Option<Duration>> {
    let due_at = fields.get_str("due_at")?.map(str::parse::<Timestamp>).transpose();
    let due_at = due_at.map_err(|error| Failure::new(format!("\"due_at\" is not a time: {error}")))?;
    Ok(due_at.and_then(|due_at| Duration::try_from(Timestamp::now().duration_until(due_at)).ok()))
}
