//! Converts exported definitions to a file that RabbitMQ 4 imports.

use serde_json::json;

use super::Json;
use super::Notes;
use super::restrictions::OPERATOR_POLICY;
use super::shovel::SHOVEL_COMPONENT;
use super::spec::{ARGON2, PBKDF2, SHA256};
use crate::model::argument;

/// RabbitMQ rejects a policy with any other key, unless a plugin defines it.
const POLICY_KEYS: &str = "alternate-exchange consumer-timeout dead-letter-exchange dead-letter-routing-key \
    dead-letter-strategy delivery-limit expires initial-cluster-size max-age max-in-memory-bytes \
    max-in-memory-length max-length max-length-bytes message-ttl overflow queue-leader-locator \
    queue-master-locator queue-mode queue-version stream-filter-size-bytes stream-max-segment-size-bytes \
    target-group-size";
const OPERATOR_POLICY_KEYS: &str = "delivery-limit expires max-in-memory-bytes max-in-memory-length max-length \
    max-length-bytes message-ttl overflow queue-master-locator queue-version target-group-size";

/// RabbitMQ 4.2 stores these queue arguments, but they have no effect there.
const IGNORED_ARGUMENTS: [&str; 9] = [
    argument::RETRY_MIN,
    argument::RETRY_MAX,
    argument::RETRY_MULTIPLIER,
    argument::RETRY_JITTER,
    argument::RETRY_TYPE,
    argument::DEDUPLICATION,
    argument::DEDUPLICATION_TTL,
    argument::ORDERED_GROUPS,
    argument::RATE_LIMIT,
];

/// Removes or replaces what RabbitMQ would reject in `file`, a result of `write_definitions`. Returns a note for
/// each change, and for each entry that needs a plugin or has no effect there.
pub(crate) fn convert_for_rabbitmq(file: &mut Json) -> Vec<String> {
    let mut notes = Notes::default();
    convert_section(file, "users", "user", &mut notes, convert_user);
    convert_section(file, "queues", "queue", &mut notes, convert_queue);
    convert_section(file, "exchanges", "exchange", &mut notes, convert_exchange);
    convert_section(file, "policies", "policy", &mut notes, |policy, changes| {
        convert_policy(policy, POLICY_KEYS, changes)
    });
    convert_section(file, "parameters", "parameter", &mut notes, convert_parameter);
    convert_section(file, "schedules", "schedule", &mut notes, |_, changes| {
        changes.push("it is left out, because RabbitMQ has no schedules".into());
        Retention::Remove
    });
    if let Some(sections) = file.as_object_mut() {
        sections.shift_remove("schedules");
    }
    notes.into_vec()
}

#[derive(PartialEq)]
enum Retention {
    Keep,
    Remove,
}

/// `convert_entry` edits one entry, and appends a description of each change to its second parameter.
fn convert_section(
    file: &mut Json,
    section: &str,
    entity: &str,
    notes: &mut Notes,
    convert_entry: fn(&mut Json, &mut Vec<String>) -> Retention,
) {
    let Some(Json::Array(entries)) = file.get_mut(section) else { return };
    entries.retain_mut(|entry| {
        let mut changes = Vec::new();
        let retention = convert_entry(entry, &mut changes);
        for change in changes {
            let name = entry["name"].as_str().unwrap_or_default();
            let location = entry["vhost"].as_str().map(|vhost| format!(" in vhost {vhost:?}"));
            notes.push(format!("{entity} {name:?}{}: {change}", location.unwrap_or_default()));
        }
        retention == Retention::Keep
    });
}

fn convert_user(user: &mut Json, changes: &mut Vec<String>) -> Retention {
    if user["hashing_algorithm"] == ARGON2 {
        user["hashing_algorithm"] = SHA256.into();
        user["password_hash"] = "".into();
        changes.push("RabbitMQ cannot verify its Argon2 hash, so it has no password: set one there".into());
    } else if user["hashing_algorithm"] == PBKDF2 {
        changes.push("its PBKDF2 hash requires RabbitMQ 4.4 or later".into());
    }
    Retention::Keep
}

fn convert_queue(queue: &mut Json, changes: &mut Vec<String>) -> Retention {
    let Some(Json::Object(arguments)) = queue.get_mut("arguments") else { return Retention::Keep };
    // Without an explicit type, RabbitMQ applies the vhost's default.
    let is_classic = *arguments.entry(argument::QUEUE_TYPE).or_insert(json!("classic")) == "classic";
    if is_classic && arguments.shift_remove(argument::DELIVERY_LIMIT).is_some() {
        changes.push(format!(
            "{:?} is removed, because RabbitMQ's classic queues reject it",
            argument::DELIVERY_LIMIT
        ));
    }
    for name in IGNORED_ARGUMENTS.into_iter().filter(|name| arguments.contains_key(*name)) {
        changes.push(format!("{name:?} has no effect in RabbitMQ 4.2"));
    }
    Retention::Keep
}

fn convert_exchange(exchange: &mut Json, changes: &mut Vec<String>) -> Retention {
    if exchange["type"] == "x-delayed-message" {
        let arguments = exchange["arguments"].as_object_mut();
        let routing_type = arguments.and_then(|arguments| arguments.shift_remove(argument::DELAYED_TYPE));
        exchange["type"] = routing_type.unwrap_or(json!("direct"));
        changes.push(format!(
            "its type is {} instead of \"x-delayed-message\", so it does not delay messages",
            exchange["type"]
        ));
    }
    if exchange["type"] == "x-consistent-hash" {
        changes.push("it requires the plugin rabbitmq_consistent_hash_exchange".into());
    }
    Retention::Keep
}

fn convert_policy(policy: &mut Json, accepted_keys: &str, changes: &mut Vec<String>) -> Retention {
    let Some(Json::Object(definition)) = policy.get_mut("definition") else { return Retention::Keep };
    definition.retain(|key, _| {
        let is_accepted = accepted_keys.split(' ').any(|accepted| accepted == key);
        if !is_accepted {
            changes.push(format!("{key:?} is removed, because RabbitMQ rejects it"));
        }
        is_accepted
    });
    if !definition.is_empty() {
        return Retention::Keep;
    }
    changes.push("it is left out, because it has no key that RabbitMQ accepts".into());
    Retention::Remove
}

fn convert_parameter(parameter: &mut Json, changes: &mut Vec<String>) -> Retention {
    if parameter["component"] == OPERATOR_POLICY {
        return convert_policy(&mut parameter["value"], OPERATOR_POLICY_KEYS, changes);
    }
    if parameter["component"] == SHOVEL_COMPONENT {
        // RabbitMQ imports parameters before queues, so the shovel would declare its queues with default settings.
        changes.push("this shovel is left out, because RabbitMQ would start it during the import".into());
        return Retention::Remove;
    }
    Retention::Keep
}
