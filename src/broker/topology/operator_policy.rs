//! Operator policies: the keys that they may have, and how they cap an ordinary policy.

use super::Result;
use super::policy::{CompiledPolicy, to_limit};
use crate::broker::error::TopologyError;
use crate::broker::settings::Limits;
use crate::model::{Policy, Table, Text, argument};

/// The keys that have an effect.
const EFFECTIVE_KEYS: [&str; 6] =
    ["expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit", "overflow"];
/// The other keys that RabbitMQ 3 or 4 accepts in an operator policy.
const IGNORED_KEYS: [&str; 7] = [
    "max-in-memory-length",
    "max-in-memory-bytes",
    "queue-version",
    "target-group-size",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
];

pub(in crate::broker) fn compile_operator_policy(policy: Policy, limits: &Limits) -> Result<CompiledPolicy> {
    let is_valid = |key: &Text| EFFECTIVE_KEYS.iter().chain(&IGNORED_KEYS).any(|name| key == name);
    if let Some((key, _)) = policy.definition.iter().find(|(key, _)| !is_valid(key)) {
        return Err(TopologyError::InvalidOperatorKey {
            key: key.clone(),
            expected: EFFECTIVE_KEYS.join(", "),
        });
    }
    if policy.definition.is_empty() {
        return Err(TopologyError::EmptyOperatorPolicy);
    }
    CompiledPolicy::new(policy, limits)
}

/// Merges an operator policy's settings into a policy's: the lower number applies, and the operator's `overflow`.
/// Both tables have policy keys, or both have argument names.
pub(super) fn merge_operator_settings(settings: &mut Table, operator_settings: &Table) {
    for (key, value) in operator_settings.iter() {
        let is_overflow = *key == "overflow" || *key == argument::OVERFLOW;
        if is_overflow || settings.get(key).is_none_or(|existing| to_limit(value) < to_limit(existing)) {
            settings.insert(key.clone(), value.clone());
        }
    }
}
