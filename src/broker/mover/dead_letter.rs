//! The `x-death` header of a dead letter: appending to it, detecting cycles in it, and restoring the
//! original message from it.

use crate::model::{Envelope, RawValue, Result, TableWriter, Text, Value, argument};
use crate::queue::{DeadLetterReason, QueueSettings};
use crate::threads::Timestamp;

const CONSUMER_REASONS: [DeadLetterReason; 3] =
    [DeadLetterReason::Rejected, DeadLetterReason::DeliveryLimit, DeadLetterReason::JobFailed];
const FIRST_DEATH_HEADERS: [&str; 3] =
    ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST_DEATH_HEADERS: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

/// One dead-lettering of `message` by `queue`.
struct Death<'a> {
    message: &'a Envelope,
    queue: &'a str,
    reason: DeadLetterReason,
    /// The wall time.
    now: Timestamp,
}

impl Death<'_> {
    /// Whether `record` is of an earlier dead-lettering by the same queue for the same reason.
    fn matches_record(&self, record: RawValue<'_>) -> bool {
        has_text_field(record, "queue", self.queue) && has_text_field(record, "reason", self.reason.name())
    }

    /// Writes the fields of its record, which updates `previous` if there is one.
    fn write_record(&self, previous: Option<RawValue<'_>>, fields: &mut TableWriter<'_>) -> Result<()> {
        let properties = self.message.properties();
        let expiration = properties.expiration();
        if let Some(previous) = previous {
            fields.copy_fields_except(previous.fields(), |name| {
                name == b"count" || expiration.is_some() && name == b"original-expiration"
            })?;
        } else {
            fields.begin_field("reason")?.write_text(self.reason.name());
            fields.begin_field("queue")?.write_text(self.queue);
            fields.begin_field("time")?.write_value(Value::Timestamp(self.now.0 / 1000))?;
            fields.begin_field("exchange")?.write_text(self.message.exchange());
            fields.begin_field("routing-keys")?.write_array(|keys| {
                keys.write_text(self.message.routing_key());
                // Any other item routes nothing, and could exceed the nesting limit here.
                let cc_items = properties.header(argument::CC).into_iter().flat_map(RawValue::items);
                for key in cc_items.filter_map(RawValue::as_text) {
                    keys.write_text(key);
                }
                Ok(())
            })?;
        }
        let previous_count = previous.and_then(|record| record.get_field("count")?.decode().as_i64());
        fields.begin_field("count")?.write_value(previous_count.unwrap_or(0).saturating_add(1))?;
        if let Some(expiration) = expiration {
            fields.begin_field("original-expiration")?.write_text(expiration);
        }
        Ok(())
    }

    /// Writes its exchange, queue and reason as the headers `names`.
    fn write_summary(&self, names: [&str; 3], headers: &mut TableWriter<'_>) -> Result<()> {
        let values = [self.message.exchange(), self.queue.as_bytes(), self.reason.name().as_bytes()];
        for (name, value) in names.into_iter().zip(values) {
            headers.begin_field(name)?.write_text(value);
        }
        Ok(())
    }
}

/// A move for such a reason never completes a cycle.
pub(super) fn is_caused_by_consumer(reason: DeadLetterReason) -> bool {
    CONSUMER_REASONS.contains(&reason)
}

/// Returns whether moving `dead_letter` to `queue` would complete a cycle in which no consumer rejected it.
/// It would otherwise loop indefinitely.
pub(super) fn is_cycle(dead_letter: &Envelope, queue: &str) -> bool {
    let is_automatic = |record: &RawValue<'_>| {
        !CONSUMER_REASONS.iter().any(|reason| has_text_field(*record, "reason", reason.name()))
    };
    iter_records(dead_letter).take_while(is_automatic).any(|record| has_text_field(record, "queue", queue))
}

/// Creates the dead letter for `message`, which leaves `queue` for `reason` at the wall time `now`.
pub(super) fn create_dead_letter(
    message: &Envelope,
    queue: &str,
    settings: &QueueSettings,
    reason: DeadLetterReason,
    now: Timestamp,
) -> Result<Envelope> {
    let death = Death { message, queue, reason, now };
    // As in RabbitMQ 4, the broker's own history replaces an `x-death` that the publisher sent.
    let is_from_client = message.properties().header(argument::CLIENT_HISTORY).is_some();
    let mut records = if is_from_client { Vec::new() } else { iter_records(message).collect() };
    let is_first_death = records.is_empty();
    let previous =
        records.iter().position(|record| death.matches_record(*record)).map(|index| records.remove(index));

    let new_key = settings.dead_letter_routing_key.as_ref().map(|key| key.as_bytes());
    let is_removed = |name: &[u8]| {
        argument::is_internal_header(name)
            || name == argument::DEATH.as_bytes()
            || argument::is_one_of(name, LAST_DEATH_HEADERS)
            || is_first_death && argument::is_one_of(name, FIRST_DEATH_HEADERS)
            || new_key.is_some() && argument::is_one_of(name, [argument::CC, argument::BCC])
    };
    let exchange = settings.dead_letter_exchange.as_deref().unwrap_or_default();
    message.reroute_with_headers(exchange.as_bytes(), new_key.unwrap_or(message.routing_key()), |headers| {
        headers.copy_fields_except(message.properties().headers(), is_removed)?;
        headers.begin_field(argument::DEATH)?.write_array(|items| {
            items.write_table(|fields| death.write_record(previous, fields))?;
            for record in records {
                items.write_raw(record);
            }
            Ok(())
        })?;
        if is_first_death {
            death.write_summary(FIRST_DEATH_HEADERS, headers)?;
        }
        death.write_summary(LAST_DEATH_HEADERS, headers)
    })
}

/// Returns the queue that last dead-lettered `message`, and the message as that queue received it.
pub(super) fn restore_original(message: &Envelope) -> Option<(String, Envelope)> {
    let record = iter_records(message).next()?;
    let get_string = |field| str::from_utf8(record.get_field(field)?.as_text()?).ok();
    let exchange = record.get_field("exchange")?.as_text()?;
    let key = record.get_field("routing-keys")?.items().next()?.as_text()?;
    let mut properties = message.properties().decode();
    let expiration = get_string("original-expiration").filter(|text| text.parse::<u64>().is_ok());
    properties.expiration = expiration.map(Text::from);
    properties.headers.as_mut()?.remove(argument::HANDLE);
    let original = Envelope::new(exchange, key, &properties, message.body()).ok()?;
    Some((get_string("queue")?.to_owned(), original))
}

/// Creates a copy of the held dead letter `message` that is routed only to the queue `target`.
pub(super) fn restrict_to_target(message: &Envelope, target: &str) -> Envelope {
    let edited = message.with_headers(|headers| {
        headers.copy_fields_except(message.properties().headers(), |name| {
            argument::is_one_of(name, [argument::HANDLE, argument::DEAD_LETTER_TARGET])
        })?;
        headers.begin_field(argument::DEAD_LETTER_TARGET)?.write_text(target);
        Ok(())
    });
    edited.unwrap_or_else(|_| message.clone())
}

/// Returns the queue name that [`restrict_to_target`] recorded.
pub(super) fn find_restricted_target(message: &Envelope) -> Option<Text> {
    match message.properties().header(argument::DEAD_LETTER_TARGET)?.decode() {
        Value::Text(target) => Some(target),
        _ => None,
    }
}

/// Iterates over the records of the `x-death` header, most recent first.
fn iter_records(message: &Envelope) -> impl Iterator<Item = RawValue<'_>> {
    let header = message.properties().header(argument::DEATH);
    header.into_iter().flat_map(RawValue::items).filter(|item| item.is_table())
}

fn has_text_field(record: RawValue<'_>, field: &str, expected: &str) -> bool {
    record.get_field(field).and_then(RawValue::as_text) == Some(expected.as_bytes())
}
