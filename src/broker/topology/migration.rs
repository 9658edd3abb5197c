//! Preserves the effective settings of a queue that was stored in data format 1.

use super::Result;
use super::queue_definition::QueueDefinition;
use super::vhost_state::VhostState;
use crate::model::{QueueType, Table, Value, argument};
use crate::queue::QueueSettings;
use crate::store::RetainedPolicy;

/// The deduplication window of a queue without `x-cache-ttl` in format 1.
const DEDUPLICATION_MILLIS: i64 = 5 * 60 * 1000;

/// The arguments for which the lower of a queue's and its policy's values applied in format 1.
const MINIMUM_ARGUMENTS: [&str; 5] = [
    argument::MESSAGE_TTL,
    argument::EXPIRES,
    argument::MAX_LENGTH,
    argument::MAX_LENGTH_BYTES,
    argument::DELIVERY_LIMIT,
];

/// Stores the defaults of format 1 as updates, and retains the queue's policy if the current rules
/// would select or merge it differently. The policies of `vhost` must be loaded.
pub(in crate::broker) fn preserve_format_1_settings(
    vhost: &VhostState,
    definition: &mut QueueDefinition,
) -> Result<()> {
    let own = definition.current_spec().arguments;
    let queue_type = QueueType::from_arguments(&own);
    let policy = vhost.policies.find_policy(|policy| policy.matches_queue(&definition.spec.name, queue_type));
    let contributed = policy.map(|policy| compute_contribution(&own, &policy.arguments)).unwrap_or_default();

    let effective = overlay_arguments(own, &contributed);
    if effective.get(argument::DEDUPLICATION) == Some(&Value::Bool(true))
        && effective.get(argument::DEDUPLICATION_TTL).is_none()
    {
        definition.updates.insert(argument::DEDUPLICATION_TTL, DEDUPLICATION_MILLIS);
    }
    if queue_type == QueueType::Quorum && effective.get(argument::DELIVERY_LIMIT).is_none() {
        definition.updates.insert(argument::DELIVERY_LIMIT, -1_i64);
    }

    let previous =
        QueueSettings::parse(&overlay_arguments(definition.current_spec().arguments, &contributed))?;
    let current = definition.compute_queue_settings(vhost.apply_policies(definition).as_ref())?;
    // `at-least-once` may take effect: it only keeps dead letters that were discarded before.
    if previous != (QueueSettings { is_at_least_once: previous.is_at_least_once, ..current }) {
        definition.retained_policy =
            policy.map(|policy| RetainedPolicy { name: policy.policy.name.clone(), arguments: contributed });
        log::warn!(
            "queue {:?} in vhost {:?} keeps the settings that its policy gave it in data format 1, until a matching policy changes",
            definition.spec.name,
            vhost.name
        );
    }
    Ok(())
}

/// The arguments of `policy` that took effect in format 1, where one conflict disabled all of them.
fn compute_contribution(own: &Table, policy: &Table) -> Table {
    let as_limit = |value: &Value| value.as_i64().map(i64::cast_unsigned);
    let mut contributed = Table::new();
    for (name, value) in policy.iter().filter(|(name, _)| **name != argument::DEAD_LETTER_STRATEGY) {
        let is_lower =
            |own| MINIMUM_ARGUMENTS.iter().any(|listed| name == listed) && as_limit(value) < as_limit(own);
        if own.get(name).is_none_or(is_lower) {
            contributed.insert(name.clone(), value.clone());
        }
    }
    match QueueSettings::parse(&overlay_arguments(own.clone(), &contributed)) {
        Ok(_) => contributed,
        Err(_) => Table::new(),
    }
}

fn overlay_arguments(mut base: Table, overrides: &Table) -> Table {
    for (name, value) in overrides.iter() {
        base.insert(name.clone(), value.clone());
    }
    base
}
