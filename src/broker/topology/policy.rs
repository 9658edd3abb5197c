//! One policy: its validation, the queues and exchanges that it matches, and how it is merged into a
//! queue's arguments.

use super::Result;
use super::checks::{check_arguments, check_name};
use super::queue_type::{is_unsupported_policy_key, list_compared_arguments};
use crate::broker::access::Pattern;
use crate::broker::settings::Limits;
use crate::model::{Entity, Policy, PolicyTarget, QueueType, Table, Text, Value, argument};
use crate::queue::{ArgumentReader, QueueSettings, StreamSettings};

/// If a queue and its policy both set one of these, the lower value applies. For other arguments the
/// queue's value applies, except for `delayed-retry-type` and the `overflow` of a quorum queue. On a stream,
/// the policy's value always applies.
const MINIMUM_ARGUMENTS: [&str; 9] = [
    argument::MESSAGE_TTL,
    argument::EXPIRES,
    argument::MAX_LENGTH,
    argument::MAX_LENGTH_BYTES,
    argument::DELIVERY_LIMIT,
    argument::CONSUMER_TIMEOUT,
    argument::RETRY_MIN,
    argument::RETRY_MAX,
    argument::RATE_LIMIT,
];

/// The prefixes of RabbitMQ's keys for replication, storage tuning and federation, which set nothing.
const IGNORED_KEY_PREFIXES: [&str; 7] = [
    "ha-",
    "queue-",
    "federation-",
    "stream-",
    "max-in-memory-",
    "initial-cluster-size",
    "target-group-size",
];

#[derive(Debug)]
pub(in crate::broker) struct CompiledPolicy {
    pub policy: Policy,
    /// The queue settings of the definition, keyed by argument name.
    pub arguments: Table,
    pattern: Pattern,
}

/// The result of merging a policy and an operator policy, or either, into a queue's arguments.
#[derive(PartialEq)]
pub(in crate::broker) struct AppliedPolicy {
    pub name: Option<String>,
    pub operator_name: Option<String>,
    /// The keys of both policies, whether or not they take effect.
    pub definition: Table,
    /// The effective arguments.
    pub arguments: Table,
    /// The policy's keys that are omitted, because they conflict with the queue's arguments.
    pub conflicts: Vec<String>,
}

impl AppliedPolicy {
    pub(super) fn new(
        name: Option<&str>,
        operator_name: Option<&str>,
        definition: Table,
        policy_arguments: &Table,
        mut arguments: Table,
    ) -> Self {
        let queue_type = QueueType::from_arguments(&arguments);
        let is_stream = queue_type == QueueType::Stream;
        let mut conflicts = Vec::new();
        // In this order, the minimum retry delay is lowered before the maximum is checked against it.
        for name in list_policy_arguments(queue_type) {
            let Some(value) = policy_arguments.get(name) else { continue };
            let overrides = |own| {
                is_stream
                    || (queue_type == QueueType::Quorum && name == argument::OVERFLOW)
                    || name == argument::RETRY_TYPE
                    || (MINIMUM_ARGUMENTS.contains(&name) && to_limit(value) < to_limit(own))
            };
            if arguments.get(name).is_none_or(overrides) {
                let merged = arguments.clone().with(name, value.clone());
                let parsed = if is_stream {
                    StreamSettings::parse(&merged).map(drop)
                } else {
                    QueueSettings::parse(&merged).map(drop)
                };
                match parsed {
                    Ok(()) => arguments = merged,
                    Err(_) => conflicts.push(name.trim_start_matches("x-").to_owned()),
                }
            }
        }
        Self {
            name: name.map(Into::into),
            operator_name: operator_name.map(Into::into),
            definition,
            arguments,
            conflicts,
        }
    }
}

/// A negative delivery limit means none, so it compares as the highest.
pub(super) fn to_limit(value: &Value) -> f64 {
    value.as_f64().filter(|limit| *limit >= 0.0).unwrap_or(f64::INFINITY)
}

/// The arguments that a policy can set on a queue of `queue_type`.
fn list_policy_arguments(queue_type: QueueType) -> impl Iterator<Item = &'static str> {
    let consumer_timeout = (queue_type != QueueType::Stream).then_some(argument::CONSUMER_TIMEOUT);
    list_compared_arguments(queue_type).iter().copied().chain(consumer_timeout)
}

/// The definition of a policy that sets `arguments`.
pub(super) fn to_policy_definition(arguments: &Table) -> Table {
    let entries = arguments.iter().map(|(name, value)| (name.as_bytes(), value.clone()));
    entries.map(|(name, value)| (name.strip_prefix(b"x-").unwrap_or(name), value)).collect()
}

/// The queue argument that the policy key `key` sets.
fn find_policy_argument(key: &Text) -> Option<&'static str> {
    let mut names = QueueType::ALL.into_iter().flat_map(list_policy_arguments);
    names.find(|name| name.as_bytes().strip_prefix(b"x-") == Some(key.as_bytes()))
}

/// The keys of the definition that set nothing.
fn iter_ignored_keys(policy: &Policy) -> impl Iterator<Item = &Text> {
    let keys = policy.definition.iter().map(|(key, _)| key);
    keys.filter(|key| **key != argument::ALTERNATE_EXCHANGE && find_policy_argument(key).is_none())
}

/// The first key that RabbitMQ does not define either, and so is probably a typo.
pub(super) fn find_unknown_key(policy: &Policy) -> Option<&Text> {
    iter_ignored_keys(policy)
        .find(|key| !IGNORED_KEY_PREFIXES.iter().any(|prefix| key.as_bytes().starts_with(prefix.as_bytes())))
}

/// One warning for each key of the definition that sets nothing.
pub(in crate::broker) fn describe_ignored_keys(policy: &Policy) -> impl Iterator<Item = String> {
    iter_ignored_keys(policy).map(|key| {
        let excluded_types: Vec<_> = QueueType::ALL
            .into_iter()
            .filter(|queue_type| is_unsupported_policy_key(*queue_type, key.as_bytes()))
            .map(QueueType::name)
            .collect();
        let consequence = match excluded_types.as_slice() {
            [] => String::new(),
            types => format!(", except that queues of type {} skip the policy", types.join(" or ")),
        };
        format!(
            "policy {:?} in vhost {:?}: {key:?} has no effect here{consequence}",
            policy.name, policy.vhost
        )
    })
}

/// Checks the name and the definition of `policy`, and returns its queue settings by argument name.
fn parse_policy_arguments(policy: &Policy) -> Result<Table> {
    check_name(Entity::Policy, &policy.name)?;
    let mut arguments = Table::new();
    for (key, value) in policy.definition.iter() {
        if let Some(name) = find_policy_argument(key) {
            arguments.insert(name, value.clone());
        }
    }
    QueueSettings::parse(&arguments)?;
    ArgumentReader(&policy.definition).read_name(argument::ALTERNATE_EXCHANGE)?;
    Ok(arguments)
}

impl CompiledPolicy {
    pub fn new(policy: Policy, limits: &Limits) -> Result<Self> {
        check_arguments(&policy.definition, limits)?;
        let pattern = Pattern::new("policy's", &policy.pattern)?;
        let arguments = parse_policy_arguments(&policy)?;
        QueueSettings::validate_lenient_arguments(&arguments)?;
        StreamSettings::validate(&arguments)?;
        Ok(Self { policy, arguments, pattern })
    }

    /// For a policy that was accepted earlier. A pattern that no longer compiles matches nothing.
    pub fn from_stored(policy: Policy) -> Result<Self> {
        let pattern = Pattern::from_stored("policy's", &policy.pattern)?;
        let arguments = parse_policy_arguments(&policy)?;
        Ok(Self { policy, arguments, pattern })
    }

    pub fn matches_exchange(&self, name: &str) -> bool {
        matches!(self.policy.apply_to, PolicyTarget::All | PolicyTarget::Exchanges)
            && self.pattern.matches(name)
    }

    /// Whether `apply_to` and the pattern select a queue, whatever keys the policy has.
    pub fn matches_queue(&self, name: &str, queue_type: QueueType) -> bool {
        let by_type = match queue_type {
            QueueType::Classic => PolicyTarget::ClassicQueues,
            QueueType::Quorum => PolicyTarget::QuorumQueues,
            QueueType::Stream => PolicyTarget::Streams,
        };
        [PolicyTarget::All, PolicyTarget::Queues, by_type].contains(&self.policy.apply_to)
            && self.pattern.matches(name)
    }

    /// Whether a queue with the arguments `own` supports every key. RabbitMQ skips a policy with
    /// `delivery-limit` for a classic queue, so here it applies only with a dead-letter exchange.
    pub fn is_applicable(&self, queue_type: QueueType, own: &Table) -> bool {
        let has_dead_letter_exchange =
            || [own, &self.arguments].iter().any(|table| table.get(argument::DEAD_LETTER_EXCHANGE).is_some());
        let supports_delivery_limit = || queue_type == QueueType::Quorum || has_dead_letter_exchange();
        (self.arguments.get(argument::DELIVERY_LIMIT).is_none() || supports_delivery_limit())
            && !self
                .policy
                .definition
                .iter()
                .any(|(key, _)| is_unsupported_policy_key(queue_type, key.as_bytes()))
    }

    /// Ignores the order of the keys and the width of integers.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let left = &self.policy;
        let right = &other.policy;
        let has_entry = |(key, value): (&Text, &Value)| {
            right.definition.get(key).is_some_and(|other| other.is_equivalent(value))
        };
        (&left.pattern, left.apply_to, left.priority) == (&right.pattern, right.apply_to, right.priority)
            && left.definition.len() == right.definition.len()
            && left.definition.iter().all(has_entry)
    }
}
