//! RabbitMQ's rules for each queue type: how a declaration's type is resolved, and what it rejects.

use super::Result;
use crate::broker::error::TopologyError;
use crate::model::{QueueSpec, QueueType, Table, Value, argument};
use crate::queue::{COMPARED_ARGUMENTS, QueueSettings, StreamSettings};

/// Arguments and policy keys that only streams have, without `x-`.
const STREAM_KEYS: [&str; 3] = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];

/// Sets the type of `spec` to `default`, unless it has a type or has flags that only a classic queue
/// may have. Afterwards, no `x-queue-type` means classic.
pub(in crate::broker) fn resolve_queue_type(spec: &mut QueueSpec, default: QueueType) {
    if spec.arguments.get(argument::QUEUE_TYPE).and_then(Value::as_str) == Some("undefined") {
        spec.arguments.remove(argument::QUEUE_TYPE);
    }
    if default != QueueType::Classic
        && spec.arguments.get(argument::QUEUE_TYPE).is_none()
        && find_classic_flag(spec).is_none()
    {
        spec.arguments.insert(argument::QUEUE_TYPE, default.name());
    }
}

/// Checks a new queue against its type.
pub(super) fn check_queue_type(spec: &QueueSpec) -> Result<()> {
    let queue_type = QueueType::from_arguments(&spec.arguments);
    if queue_type != QueueType::Classic
        && let Some(flag) = find_classic_flag(spec)
    {
        return Err(TopologyError::UnsupportedFlag { flag, queue: spec.name.clone(), queue_type });
    }
    check_added_arguments(spec, &[])
}

/// Checks the arguments of `spec` against its type, except those that one of the `accepted` tables
/// has with the same value. So a queue of format 1 can be redeclared and updated as it is.
pub(super) fn check_added_arguments(spec: &QueueSpec, accepted: &[&Table]) -> Result<()> {
    let queue_type = QueueType::from_arguments(&spec.arguments);
    let mut added = Table::new();
    for (name, value) in spec.arguments.iter() {
        if accepted.iter().filter_map(|table| table.get(name)).any(|other| other.is_equivalent(value)) {
            continue;
        }
        let key = name.as_bytes().strip_prefix(b"x-").unwrap_or_default();
        if is_unsupported_key(queue_type, list_unsupported_arguments(queue_type), key) {
            return Err(TopologyError::UnsupportedArgument {
                argument: name.clone(),
                queue: spec.name.clone(),
                queue_type,
            });
        }
        added.insert(name.clone(), value.clone());
    }
    if queue_type == QueueType::Stream {
        StreamSettings::validate(&added)?;
    }
    Ok(QueueSettings::validate_lenient_arguments(&added)?)
}

/// The arguments that a redeclaration must repeat.
pub(super) fn list_compared_arguments(queue_type: QueueType) -> &'static [&'static str] {
    if queue_type == QueueType::Stream { &StreamSettings::ARGUMENTS } else { &COMPARED_ARGUMENTS }
}

/// Whether a policy with `key` is skipped for every queue of `queue_type`.
pub(super) fn is_unsupported_policy_key(queue_type: QueueType, key: &[u8]) -> bool {
    is_unsupported_key(queue_type, list_unsupported_policy_keys(queue_type), key)
}

/// Whether `key` is one of `listed_keys`, or is a setting of the other kind of queue: stream or standard.
fn is_unsupported_key(queue_type: QueueType, listed_keys: &[&str], key: &[u8]) -> bool {
    let is_match = |name: &str| name.trim_start_matches("x-").as_bytes() == key;
    let is_of_other_kind = if queue_type == QueueType::Stream {
        COMPARED_ARGUMENTS.into_iter().any(is_match) && !StreamSettings::ARGUMENTS.into_iter().any(is_match)
    } else {
        STREAM_KEYS.into_iter().any(is_match)
    };
    is_of_other_kind || listed_keys.iter().copied().any(is_match)
}

/// Without `x-`. Unlike in RabbitMQ, a classic queue has the retry and delivery-limit arguments.
fn list_unsupported_arguments(queue_type: QueueType) -> &'static [&'static str] {
    match queue_type {
        QueueType::Classic => &[
            "dead-letter-strategy",
            "max-in-memory-length",
            "max-in-memory-bytes",
            "quorum-initial-group-size",
        ],
        QueueType::Quorum => &["max-priority", "queue-mode", "queue-version", "queue-master-locator"],
        QueueType::Stream => &[
            "max-in-memory-length",
            "max-in-memory-bytes",
            "queue-mode",
            "queue-version",
            "queue-master-locator",
            "quorum-initial-group-size",
        ],
    }
}

fn list_unsupported_policy_keys(queue_type: QueueType) -> &'static [&'static str] {
    match queue_type {
        QueueType::Classic => {
            &["dead-letter-strategy", "max-in-memory-length", "max-in-memory-bytes", "target-group-size"]
        }
        QueueType::Quorum => &[
            "max-priority",
            "queue-mode",
            "queue-master-locator",
            "ha-mode",
            "ha-params",
            "ha-sync-mode",
            "ha-promote-on-shutdown",
            "ha-promote-on-failure",
        ],
        QueueType::Stream => &[
            "max-in-memory-length",
            "max-in-memory-bytes",
            "queue-mode",
            "queue-master-locator",
            "target-group-size",
            "ha-mode",
            "ha-params",
            "ha-sync-mode",
            "ha-promote-on-shutdown",
            "ha-promote-on-failure",
        ],
    }
}

/// The first property of `spec` that only a classic queue may have.
fn find_classic_flag(spec: &QueueSpec) -> Option<&'static str> {
    let flags = [
        ("auto-delete", spec.auto_delete),
        ("exclusive-owner", spec.exclusive),
        ("non-durable", !spec.durable),
    ];
    flags.into_iter().find(|(_, is_set)| *is_set).map(|(name, _)| name)
}
